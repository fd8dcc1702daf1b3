//! From a flow file to a checked graph to running tasks.

mod loader;
mod plan;
mod plugins;
mod runtime;
mod stored;
pub mod testkit;
mod watch;
pub mod yaml;

pub use loader::{
    DataDirChoice, Fingerprints, LoadError, Loader, Version, properties, schema, set_arguments,
    with_arguments,
};
pub use plan::{Behaviour, Delivery, FAILURE_STORE, Instances, Plan, data_directory};
pub use plugins::{PluginSource, bundled_plugins, cache_directory, open_sandbox};
pub use runtime::{
    Handle, Lane, Node, Observer, Refusal, Reload, RunOptions, Runtime, Snapshot, Stage, StepWatch,
    Summary,
};
pub use watch::Watcher;
