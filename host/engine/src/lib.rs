//! From a flow file to a checked graph to running tasks.

mod flowfile;
mod plan;
mod plugins;
pub mod rehearsal;
mod runtime;
mod stored;
mod watch;
pub mod yaml;

pub use flowfile::{
    DataDirChoice, LoadError, Loader, Version, properties, schema, set_arguments, with_arguments,
};
pub use plan::{Behaviour, Delivery, FAILURE_STORE, Instances, Plan, data_directory};
pub use plugins::{PluginSource, bundled_plugins, cache_directory, open_sandbox};
pub use runtime::{
    Handle, Lane, Node, Observer, Reload, RunOptions, Runtime, Snapshot, Stage, StepWatch, Summary,
};
pub use watch::Watcher;
