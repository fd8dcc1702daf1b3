//! From a flow file to a checked plan, whose plugins are compiled and configured.
//!
//! It asks connectors what they can do, and knows none by name.

mod loader;
mod plan;
mod plugins;
mod registry;
mod table;
pub mod yaml;

pub use loader::{
    Candidate, DataDirChoice, Deployment, Expansion, Fingerprints, LoadError, Loader, Request,
    Variant, Version, properties, schema, secrets, set_arguments, setting_keys, with_arguments,
};
pub use loader::{DeadLetterSink, LaneHome};
pub use plan::{Behaviour, Delivery, FAILURE_STORE, Instances, Plan, data_directory};
pub use plugins::{PluginSource, bundled_plugins, cache_directory, open_sandbox};
pub use registry::{registry_problem, resolve_tags_again};
pub use table::{RowKey, RowKeys, Table, TableSet};
