//! From a flow file to a [`Plan`]. Every fault that can be found without reading a record is found
//! here, and reported at its place in the file.

mod connector;
mod kafka;
mod processor;
mod properties;
mod schema;
mod settings;
mod shape;
mod storage;
mod syntax;
#[cfg(test)]
mod tests;
mod wiring;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use headrace_core::{DEFAULT_IN_FLIGHT, NodeSpec, Role, Settings};
use headrace_sandbox::Sandbox;

pub(crate) use self::connector::detached_context;
pub(crate) use self::processor::Request;
pub use self::processor::Version;
use self::processor::load_pinned;
pub use self::properties::{properties, set_arguments, with_arguments};
pub use self::schema::schema;
use self::shape::Written;
pub(crate) use self::shape::setting_keys;
use self::syntax::{FlowKeys, NodeKeys, ProcessorKeys, SinkKeys};
use self::wiring::{Unwired, wire};
use crate::yaml::{Document, Node, Problem, Variables};
use crate::{Behaviour, Delivery, FAILURE_STORE, Plan, PluginSource};

/// Whether the operator chose the data directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataDirChoice {
    Default,
    Explicit,
}

impl DataDirChoice {
    pub fn of(flag: Option<&Path>) -> Self {
        flag.map_or(Self::Default, |_| Self::Explicit)
    }
}

/// Why a flow cannot run.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct LoadError {
    /// With its place, on several lines.
    pub message: String,
    /// The files that loading had asked for. A change to any of them may mend it.
    pub files: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct Loader {
    sandbox: Sandbox,
    data_dir: DataDirChoice,
}

impl Loader {
    pub fn new(sandbox: Sandbox, data_dir: DataDirChoice) -> Self {
        Self { sandbox, data_dir }
    }

    /// Reads and checks a flow, and compiles and configures its plugins.
    ///
    /// On a reload, `previous` is the running plan. Its processors are reused where nothing
    /// changed, and [kept](Plan::kept) where the new version does not load or configure.
    pub fn load(&self, path: &Path, previous: Option<&Plan>) -> Result<Plan, LoadError> {
        let variables = &BTreeMap::new();
        Load { loader: self, path, previous, variables, with_connectors: true }.run()
    }

    /// Like [`load`](Self::load), but passes over the connectors' settings: the plan has no
    /// behaviour for sources and sinks. `variables` come before the environment.
    pub fn outline(
        &self,
        path: &Path,
        variables: &BTreeMap<String, String>,
    ) -> Result<Plan, LoadError> {
        Load { loader: self, path, previous: None, variables, with_connectors: false }.run()
    }
}

/// One reading of a flow file.
struct Load<'a> {
    loader: &'a Loader,
    path: &'a Path,
    previous: Option<&'a Plan>,
    variables: &'a BTreeMap<String, String>,
    with_connectors: bool,
}

/// What a load has found so far, which is of use even if it fails.
#[derive(Default)]
struct Findings {
    files: Vec<PathBuf>,
    kept: Vec<(Arc<str>, Problem)>,
}

impl Load<'_> {
    fn run(&self) -> Result<Plan, LoadError> {
        let mut found = Findings { files: vec![self.path.to_owned()], ..Findings::default() };
        let (document, root) = Document::read(self.path).map_err(|error| LoadError {
            message: error.to_string(),
            files: found.files.clone(),
        })?;
        let plan = self.plan(root, &mut found);

        let explain = |problem: &Problem| document.explain(problem).to_string();
        let kept = found.kept.iter().map(|(node, cause)| (node.clone(), explain(cause)));
        let files: indexmap::IndexSet<_> = found.files.into_iter().collect();
        let files = files.into_iter().collect();
        match plan {
            Ok(plan) => Ok(Plan { files, kept: kept.collect(), ..plan }),
            // The flow may have been written for a version that did not load, so that comes first.
            Err(problem) => {
                let causes: Vec<_> =
                    kept.map(|(_, cause)| cause).chain([explain(&problem)]).collect();
                Err(LoadError { message: causes.join("\n"), files })
            }
        }
    }

    fn base(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    fn plan(&self, mut root: Node, found: &mut Findings) -> Result<Plan, Problem> {
        if !self.with_connectors {
            shape::clear_connectors(&mut root);
        }
        Variables { base: self.base(), overrides: self.variables, files: &mut found.files }
            .replace_in(&mut root)?;
        let nodes = shape::nodes(&root)?;
        let keys: FlowKeys = root.part()?;
        let in_flight = settings::bytes(keys.in_flight, &root, "in-flight")?;
        let storage = storage::limits(&root)?;
        let defaults = root.or_null("defaults");
        settings::apply(&defaults, &mut Settings::default())?;
        settings::apply_to_guest(&defaults, &mut Settings::default())?;

        // Connectors come first: they are checked at once, and plugins may take a while.
        let base = std::path::absolute(Path::new(".").join(self.base())).map_err(Problem::new)?;
        let mut behaviours = BTreeMap::new();
        for node in nodes.iter().filter(|node| self.with_connectors && node.role != Role::Processor)
        {
            behaviours.insert(node.name.into(), connector::behaviour(node, &base)?);
        }

        let (mut unwired, mut versions) = (Vec::new(), BTreeMap::new());
        let (mut sensitive, mut at_least_once) = (BTreeSet::new(), BTreeSet::new());
        for node in &nodes {
            let mut spec = NodeSpec::new(node.name, node.role);
            match node.role {
                Role::Source => {}
                Role::Processor => {
                    let version;
                    (spec, version) = self.processor(node, &defaults, found)?;
                    behaviours.insert(spec.name.clone(), Behaviour::Processor(version.clone()));
                    versions.insert(spec.name.clone(), version);
                }
                Role::Sink => {
                    settings::apply(&defaults, &mut spec.settings)?;
                    settings::apply(node.node, &mut spec.settings)?;
                    if opts_out_of_transactions(node.node)? {
                        at_least_once.insert(spec.name.clone());
                    }
                }
            }
            if node.node.part::<NodeKeys>()?.sensitive {
                sensitive.insert(spec.name.clone());
            }
            unwired.push(Unwired { spec, written: node.node });
        }

        let mut warnings = Vec::new();
        let graph = wire(unwired, keys.failures.and(root.get("failures")), &mut warnings)?;
        if graph.index_of(FAILURE_STORE).is_some() {
            behaviours.insert(FAILURE_STORE.into(), Behaviour::FailureStore);
        }
        let mut plan = Plan {
            name: self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            base,
            graph,
            behaviours,
            in_flight: in_flight.unwrap_or(DEFAULT_IN_FLIGHT),
            files: Vec::new(),
            warnings,
            delivery: keys.delivery.unwrap_or_default(),
            at_least_once,
            sensitive,
            storage,
            versions,
            kept: Vec::new(),
        };
        if self.with_connectors {
            kafka::link(&mut plan, &nodes, self.previous)?;
            self.check_guarantees(&plan, &nodes)?;
        }
        Ok(plan)
    }

    /// The rules that connectors set for the whole flow.
    fn check_guarantees(&self, plan: &Plan, nodes: &[Written]) -> Result<(), Problem> {
        storage::check_durable_readers(plan, nodes)?;
        if self.loader.data_dir == DataDirChoice::Default {
            storage::check_default_directory(plan, nodes)?;
        }
        Ok(())
    }

    fn processor(
        &self,
        &Written { name, node, .. }: &Written,
        defaults: &Node,
        found: &mut Findings,
    ) -> Result<(NodeSpec, Arc<Version>), Problem> {
        let ProcessorKeys { plugin, sha256 } = node.part()?;
        let source = PluginSource::new(&plugin, self.base());
        if let PluginSource::File(path) = &source {
            found.files.push(path.clone());
        }
        let (with, layers) = (node.or_null("with"), &[defaults, node]);
        let request = Request { name, base: self.base(), with, layers };
        let setup = request.setup()?;

        let previous = self.previous.and_then(|plan| plan.versions.get(name));
        let version = load_pinned(&self.loader.sandbox, &source, node, sha256.as_deref())
            .and_then(|plugin| request.configure(source, plugin, setup, previous));
        let version = match (version, previous) {
            (Err(cause), Some(previous)) => {
                found.kept.push((name.into(), cause));
                previous.clone()
            }
            (version, _) => version?,
        };
        Ok((request.spec(&version)?, version))
    }
}

fn opts_out_of_transactions(sink: &Node) -> Result<bool, Problem> {
    match sink.part::<SinkKeys>()?.delivery {
        Some(Delivery::ExactlyOnce) => Err(sink
            .near("delivery")
            .problem("`exactly-once` is for a whole flow, not for one sink")
            .help("write `delivery: exactly-once` at the top of the file")),
        delivery => Ok(delivery.is_some()),
    }
}
