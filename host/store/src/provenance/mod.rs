//! Provenance: what each session did, kept for a while, and one record's tree read back from it.
//!
//! A session is stored as its columns of parent ids, which come in runs and shrink to a few bytes.
//! Events for single records are worked out only when someone asks.

mod ancestry;
mod departures;
mod endings;
mod event;
mod outline;
mod recorder;
mod runs;
mod step;
mod trace;
mod tree;

pub use endings::{Ending, Endings};
pub use event::{End, Event, EventType, Reading, Trace};
pub use outline::{Line, Unfold};
pub use recorder::{Recorder, Turn};
pub use trace::{Provenance, Wanted};
