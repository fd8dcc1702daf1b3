//! A flow that has been read and checked, and whose plugins are compiled and configured.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use headrace_connectors::{SinkConfig, SourceConfig};
use headrace_core::{Graph, Processor};

/// The name of the sink that stands for the failure store. No node in a flow file can have it.
pub const FAILURE_STORE: &str = "(failure store)";

/// All that is needed to run a flow. Making one reads no record and changes nothing.
#[derive(Clone)]
pub struct Plan {
    /// The flow file's name, without its extension.
    pub name: String,
    /// The flow file's folder, which relative paths start from.
    pub base: PathBuf,
    /// Every `failure` has its reader here, and every node its final settings.
    pub graph: Graph,
    /// One for each node of the graph.
    pub behaviours: BTreeMap<Arc<str>, Behaviour>,
    pub in_flight: usize,
    /// The flow file, its plugins and whatever `${file:...}` read.
    pub files: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub enum Behaviour {
    Source(SourceConfig),
    /// A reload keeps the same `Arc` for a processor whose plugin, properties, limits and
    /// capabilities did not change.
    Processor(Arc<dyn Instances>),
    Sink(SinkConfig),
    FailureStore,
}

/// A configured plugin, which makes as many instances as a node's `concurrency` asks for.
pub trait Instances: Send + Sync {
    fn processor(&self) -> Box<dyn Processor>;
}
