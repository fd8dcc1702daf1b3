//! Flowfiles, sessions, queues, scheduling and tickets.
//!
//! Nothing here does I/O, starts a thread or reads a clock. A [`Flow`] is a state machine that is
//! told the time, and the same one runs in production, under `headrace test` and in the model test.

mod blob;
mod commit;
mod error;
mod event;
mod flow;
mod gist;
mod graph;
mod id;
mod intake;
mod keyed;
mod lane_name;
mod processor;
mod provenance;
mod queue;
mod record;
mod rows;
mod runs;
mod session;
mod settings;
mod state;
mod system_clock;
mod ticket;
mod time;

pub use blob::{BLOB_THRESHOLD, Blob, BlobContent, BlobWriter, Blobs, MemoryBlobs, Spool, Spooled};
pub use commit::{
    Completeness, Cut, Finished, Flaw, LaneSetup, Outcome, Output, Refusal, Refusals, RollId,
    SealedCut, Sealing, Transactions,
};
pub use error::{ErrorKind, HostFault, RecordError};
pub use event::{Consequence, Event, Trouble};
pub use flow::{
    Attempts, Barrier, BrokenAtEnd, Condition, Entry, Failing, Flow, Holder, LaneStatus,
    MarkStatus, NodeStatus, Obstacle, QueueAppend, Queued, Resources, Roll, RollShare, Rollback,
    RollbackError, Save, Score, Sent, Stats, Trial, Unfinished,
};
pub use gist::gist;
pub use graph::{Edge, FAILURE, Graph, GraphError, Input, NodeSpec, Role, SUCCESS};
pub use id::{FlowFileId, LaneId, NodeId, Position, SessionId};
pub use intake::{Arrival, Room};
pub use keyed::{
    CrossingShape, EventTime, Feeder, InputProcessor, Keying, Pack, Part, PartKind, Stream,
    Transport, UnpackProcessor, add_parts, feeders, packs_have_records, shown_name,
};
pub use lane_name::LaneName;
pub use processor::{Ending, Processor, Shortage};
pub use provenance::{Note, Step, Transfer, change};
pub use queue::Load;
pub use record::{
    Batch, BatchBuilder, Body, Column, Content, EventFields, FlowFile, HIDDEN, Malformed, Mark,
    NO_TIME, Origin, OriginScheme, Pairs, Record, Sensitivity, attribute,
};
pub use rows::Rows;
pub use session::{
    Abort, History, MAX_COUNTERS, Mirror, NamedRows, OnReport, Outputs, Parents, REMAINDER,
    RememberedRows, Report, Reported, Rest, RollPlace, ScratchState, Session, SessionCopy,
    SessionResults,
};
pub use settings::{DEFAULT_IN_FLIGHT, Grouping, Limits, Order, QueueSettings, Settings};
pub use state::{
    FormerValues, MemoryState, RECEIPTS, Scope, StateStore, Write, WriteList, Writes, scan_start,
};
pub use system_clock::ClockOffset;
pub use time::Time;
