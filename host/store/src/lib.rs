//! The data directory: state, bookmarks, durable queues, blobs, failures and provenance.
//!
//! ```text
//! format               the format's number, as text; read before anything is touched
//! lock                 locked by the host that runs the flow
//! headrace.db          SQLite: bookmarks, queues, failures and the newest state writes (schema.sql)
//! headrace.db.commits  how many commits that database must have
//! provenance.db        SQLite: apart, so that it never holds up a record and can be deleted
//! state/N/             one node's state, or the rows of some tables, as an LSM tree
//! blobs/N              the content of one large record
//! signals/             how a command wakes the running host
//! damaged/             what each repair has set aside
//! ```
//!
//! What holds throughout:
//!
//! - Whatever lets a source forget a record is one synced transaction of `headrace.db`. A write
//!   that fails has changed nothing, and can be tried again.
//! - Every stored record and value has a checksum. Damage is an error, and is never repaired by
//!   starting empty.
//! - One host holds the lock. Commands work beside it, through SQLite's own locks.
//! - Nothing polls: with no work, no thread wakes.

mod blobs;
mod bookmarks;
mod codec;
mod command_access;
mod commit_counter;
mod cuts;
mod data_dir;
mod database;
mod error;
mod failures;
mod folder;
mod provenance;
mod provisional;
mod queues;
mod receipts;
mod records;
mod repair;
mod sensitive;
mod state;
mod tables;

pub use bookmarks::NodeBookmarks;
pub use command_access::{Changed, CommandAccess};
pub use cuts::Positions;
pub use data_dir::{DataDir, Limits, Options, Retention};
pub use error::Error;
pub use failures::{
    CauseGroup, Causes, Claims, Failure, Failures, Filter, Totals, UnsettledClaim, View,
};
pub use folder::{CONTROL_FOLDER, FORMAT};
pub use provenance::{
    End, Ending, Endings, Event, EventType, Line, Provenance, Reading, Recorder, Trace, Turn,
    Unfold, Wanted,
};
pub use provisional::Settlement;
pub use queues::{Appended, Entry, EntryId, Progress, Queues, Tag};
pub use receipts::{Receipt, ReceiptId};
pub use records::Parcel;
pub use repair::{Damage, Lost, Repair};
pub use sensitive::SensitiveNodes;
pub use tables::TableBuild;
