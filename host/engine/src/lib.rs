//! The threads that drive a flow: its sources and sinks, the pool of processors, saves and reloads.

mod first_load;
mod runtime;
mod stored;
mod watch;

pub use first_load::load_latest;
pub use runtime::{
    CrossingStatus, Handle, Lane, Node, Observer, Refusal, Reload, RunOptions, Runtime, Snapshot,
    Stage, StepWatch, Summary, TableStatus,
};
pub use watch::Watcher;
