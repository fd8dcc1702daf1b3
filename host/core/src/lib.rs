//! Flowfiles, sessions, queues, scheduling and tickets.
//!
//! Nothing here does I/O, starts a thread or reads a clock. A [`Flow`] is a state machine that is
//! told the time, and the same one runs in production, under `headrace test` and in the model test.

mod blob;
mod error;
mod event;
mod flow;
mod graph;
mod id;
mod intake;
mod processor;
mod provenance;
mod queue;
mod record;
mod session;
mod settings;
mod state;
mod ticket;
mod time;

pub use blob::{BLOB_THRESHOLD, Blob, BlobContent, BlobWriter, Blobs, MemoryBlobs, Spool, Spooled};
pub use error::{ErrorKind, HostFault, RecordError};
pub use event::{Consequence, Event, Trouble};
pub use flow::{
    Checkpoint, Condition, Entry, Flow, LaneStatus, NodeStatus, Obstacle, Queued, Resources, Sent,
    Stats, Unfinished,
};
pub use graph::{Edge, FAILURE, Graph, GraphError, Input, NodeSpec, Role, SUCCESS};
pub use id::{FlowFileId, LaneId, NodeId, Position, SessionId};
pub use intake::{Arrival, Room};
pub use processor::{Ending, Processor};
pub use provenance::{Note, Step, Transfer, change};
pub use queue::Load;
pub use record::{
    Batch, BatchBuilder, Body, Column, Content, FlowFile, Malformed, Mark, Origin, Pairs, Record,
    attribute,
};
pub use session::{
    Abort, History, MAX_COUNTERS, Outputs, Parents, Report, Reported, Rest, Session,
};
pub use settings::{DEFAULT_IN_FLIGHT, Grouping, Limits, Order, QueueSettings, Settings};
pub use state::{MemoryState, Scope, StateStore, Write, Writes, scan_start};
pub use time::Time;
