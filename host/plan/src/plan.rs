//! A flow that has been read and checked, and whose plugins are compiled and configured.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use headrace_connector::{FlowNeeds, SourceAbilities};
use headrace_connectors::{SinkConfig, SourceConfig};
use headrace_core::{Graph, Processor};
use headrace_sandbox::NodeBudget;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::loader::{Deployment, Fingerprints, InputPart, Version};
use crate::{Table, TableSet};

/// The name of the sink that stands for the failure store. No node in a flow file can have it.
pub const FAILURE_STORE: &str = "(failure store)";

/// All that is needed to run a flow. Making one reads no record and changes nothing.
#[derive(Clone)]
pub struct Plan {
    /// The top-level `name`, or else the flow file's name without its extension. It is only a label:
    /// nothing is stored under it.
    pub name: String,
    /// The flow file's folder, which relative paths start from.
    pub base: PathBuf,
    /// Every `failure` has its reader here, and every node its final settings and its hidden parts.
    pub graph: Graph,
    /// The graph before those parts were added, which is the one that users know.
    pub as_written: Graph,
    /// One for each node of the graph, except a crossing that stays on the host.
    pub behaviours: BTreeMap<Arc<str>, Behaviour>,
    pub in_flight: usize,
    /// The budget for all guests' memory, if the flow file sets one.
    pub guest_memory: Option<usize>,
    /// The flow file, its plugins and whatever `${file:...}` read.
    pub files: Vec<PathBuf>,
    pub warnings: Vec<String>,
    pub delivery: Delivery,
    /// The sinks that say `delivery: at-least-once` themselves.
    pub at_least_once: BTreeSet<Arc<str>>,
    /// How much the data directory keeps.
    pub storage: headrace_store::Limits,
    /// What each processor runs. These are the same `Arc`s as in `behaviours`.
    pub versions: BTreeMap<Arc<str>, Arc<Version>>,
    /// The same versions, each with the terms on which it runs.
    pub deployments: BTreeMap<Arc<str>, Deployment>,
    /// For each processor that was rolled back, what its files still say. A reload that finds the same
    /// leaves the node at the version that it runs.
    pub withdrawn: BTreeMap<Arc<str>, Deployment>,
    /// The filters of each processor that has `partition-by` or `event-time`.
    pub input_parts: BTreeMap<Arc<str>, Arc<InputPart>>,
    /// The processors that a reload left at their previous version, each with the cause.
    pub kept: Vec<(Arc<str>, String)>,
    /// What was written about each node. A kept processor has that of its previous version.
    pub fingerprints: Fingerprints,
}

impl Plan {
    /// What the source of this name can do, or `None` if the node is no source.
    pub fn abilities(&self, node: &str) -> Option<SourceAbilities> {
        match self.behaviours.get(node)? {
            Behaviour::Source(config, _) => Some(config.connector().abilities(&self.base)),
            _ => None,
        }
    }

    /// The table of this name, or `None` if the node is no table.
    pub fn table(&self, node: &str) -> Option<&Table> {
        match self.behaviours.get(node)? {
            Behaviour::Table(table) => Some(table),
            _ => None,
        }
    }

    /// A node that can send records to the failure store, if there is one. Those that fill tables do
    /// not count, because their sources commit nothing and keep every record.
    pub(crate) fn first_to_store_failures(&self) -> Option<&Arc<str>> {
        let store = &self.graph.nodes()[self.graph.index_of(FAILURE_STORE)?];
        let can_fail =
            |node: &&Arc<str>| !self.abilities(node).is_some_and(|it| it.never_fails_records);
        let fills_tables = |node: &str| {
            self.graph.index_of(node).is_some_and(|it| self.graph.nodes()[it].fills_tables)
        };
        store
            .inputs
            .iter()
            .map(|input| &input.node)
            .filter(|node| !fills_tables(node))
            .find(can_fail)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Delivery {
    #[default]
    AtLeastOnce,
    ExactlyOnce,
}

/// The data directory that `--data-dir` names, or else `.headrace/FILE` beside FILE.yaml. The
/// flow's `name` plays no part, so renaming a flow never parts it from its data.
pub fn data_directory(flow: &Path, given: Option<&Path>) -> PathBuf {
    let default = || flow.with_file_name(".headrace").join(flow.file_stem().unwrap_or_default());
    given.map_or_else(default, Path::to_owned)
}

#[derive(Clone)]
pub enum Behaviour {
    Source(SourceConfig, FlowNeeds),
    /// A reload keeps the same `Arc` for a processor whose plugin, properties, limits and
    /// capabilities did not change.
    Processor(Arc<dyn Instances>),
    Sink(SinkConfig, FlowNeeds),
    /// A source that feeds only tables.
    TableSource(SourceConfig, Arc<TableSet>),
    Table(Arc<Table>),
    FailureStore,
}

/// A configured plugin, which makes as many instances as a node's `concurrency` asks for.
pub trait Instances: Send + Sync {
    /// Returns at once: an instance starts at its first trigger.
    fn processor(&self) -> Box<dyn Processor>;

    /// Whether a session may spend its time waiting for a disk or a server.
    fn may_wait(&self) -> bool;

    /// Its place in the budget for all guests' memory, unless it runs no guest.
    fn budget(&self) -> Option<&NodeBudget> {
        None
    }
}
