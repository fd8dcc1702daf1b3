//! From a flow file to a [`Plan`]. Every fault that can be found without reading a record is found
//! here, and reported at its place in the file.

mod connector;
mod dead_letters;
mod delivery;
mod deployment;
mod fingerprints;
mod guest_memory;
mod keying;
mod needs;
mod processor;
mod properties;
mod schema;
pub mod secrets;
mod settings;
mod shape;
mod storage;
mod syntax;
mod tables;
#[cfg(test)]
mod tests;
mod variant;
mod wiring;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use headrace_core::{DEFAULT_IN_FLIGHT, Graph, NodeSpec, Role, Settings};
use headrace_sandbox::{Cancellation, GuestBudget, Sandbox, Secrets, Setup};

use self::connector::Checks;
pub use self::dead_letters::{DeadLetterSink, LaneHome};
pub use self::deployment::Deployment;
pub use self::fingerprints::Fingerprints;
pub use self::keying::{Candidate, Expansion, InputPart};
use self::processor::load_pinned;
pub use self::processor::{Request, Version};
pub use self::properties::{properties, set_arguments, with_arguments};
pub use self::schema::schema;
use self::shape::Written;
pub use self::shape::setting_keys;
use self::syntax::{FlowKeys, NodeKeys, ProcessorKeys, SinkKeys};
pub use self::variant::Variant;
use self::wiring::{Unwired, wire};
use crate::yaml::{Document, Node, Problem, Substitution, Variables};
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
pub struct LoadError {
    /// With its place, on several lines.
    pub cause: String,
    /// On a reload, the processors whose new version had failed to load by then, each with the cause.
    pub kept: Vec<(Arc<str>, String)>,
    /// What the file says about each node, if it could be read that far.
    pub fingerprints: Option<Fingerprints>,
    /// The files that loading had asked for. A change to any of them may mend it.
    pub files: Vec<PathBuf>,
    /// Whether the same files may load later, as when a registry is down.
    pub is_transient: bool,
}

impl std::fmt::Display for LoadError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The flow may have been written for a version that did not load, so that comes first.
        self.kept.iter().try_for_each(|(_, cause)| writeln!(f, "{cause}"))?;
        f.write_str(&self.cause)
    }
}

#[derive(Clone)]
pub struct Loader {
    sandbox: Sandbox,
    data_dir: DataDirChoice,
    secrets: Secrets,
    least_ahead: Duration,
    forbids_effects: bool,
    before_plugin: Option<OnFiles>,
}

type OnFiles = Arc<dyn Fn(&[PathBuf]) + Send + Sync>;

impl Loader {
    pub fn new(sandbox: Sandbox, data_dir: DataDirChoice) -> Self {
        Self {
            sandbox,
            data_dir,
            secrets: Secrets::default(),
            least_ahead: Duration::ZERO,
            forbids_effects: false,
            before_plugin: None,
        }
    }

    /// The same loader, whose compiles `cancellation` can interrupt. Before each plugin is read,
    /// `watch` is given the files that the load has asked for so far, that plugin's included.
    pub fn cancellable(
        &self,
        cancellation: Cancellation,
        watch: impl Fn(&[PathBuf]) + Send + Sync + 'static,
    ) -> Self {
        let sandbox = self.sandbox.cancellable(cancellation);
        Self { sandbox, before_plugin: Some(Arc::new(watch)), ..self.clone() }
    }

    /// Gives the plugins that it loads no HTTP and no writable folder, whatever the flow allows.
    pub fn forbid_effects(&mut self) {
        self.forbids_effects = true;
    }

    /// Raises each `event-time.ahead` to at least this, for a test whose clock is not the real one.
    pub fn set_least_ahead(&mut self, least: Duration) {
        self.least_ahead = least;
    }

    /// The budget for the memory of the plugins that it loads.
    pub fn budget(&self) -> &GuestBudget {
        self.sandbox.budget()
    }

    /// What `${...}` has stood for in each load so far, refused ones included.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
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
    fingerprints: Option<Fingerprints>,
    withdrawn: BTreeMap<Arc<str>, Deployment>,
}

impl Load<'_> {
    fn run(&self) -> Result<Plan, LoadError> {
        let mut found = Findings { files: vec![self.path.to_owned()], ..Findings::default() };
        let (document, root) = Document::read(self.path).map_err(|error| LoadError {
            cause: error.to_string(),
            kept: Vec::new(),
            fingerprints: None,
            files: found.files.clone(),
            is_transient: false,
        })?;
        let plan = self.plan(root, &mut found);

        let explain = |problem: &Problem| {
            let mask = |text: &String| self.loader.secrets.mask(None, text).into_owned();
            let (message, help) = (mask(&problem.message), problem.help.as_ref().map(mask));
            document.explain(&Problem { message, help, ..problem.clone() }).to_string()
        };
        let kept = found.kept.iter().map(|(node, cause)| (node.clone(), explain(cause)));
        let files: indexmap::IndexSet<_> = found.files.into_iter().collect();
        let files = files.into_iter().collect();
        match plan {
            Ok(plan) => Ok(Plan { files, kept: kept.collect(), ..plan }),
            Err(problem) => {
                let (cause, fingerprints) = (explain(&problem), found.fingerprints);
                let is_transient = problem.is_transient;
                Err(LoadError { cause, kept: kept.collect(), fingerprints, files, is_transient })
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
        let substitutions =
            Variables { base: self.base(), overrides: self.variables, files: &mut found.files }
                .replace_in(&mut root)?;
        let mut fingerprints = found.fingerprints.insert(Fingerprints::of(&root)).clone();
        let nodes = shape::nodes(&root)?;
        secrets::add_of_nodes(&self.loader.secrets, &nodes, &substitutions);
        let keys: FlowKeys = root.part()?;
        let name = shape::flow_name(keys.name, &root, self.path)?;
        let in_flight = settings::bytes(keys.in_flight, &root, "in-flight")?;
        let guest_memory = settings::bytes(keys.guest_memory, &root, "guest-memory")?;
        let _budget =
            guest_memory::use_for_load(self.loader.budget(), guest_memory, self.previous.is_some());
        let storage = storage::limits(&root)?;
        let defaults = root.or_null("defaults");
        settings::apply(&defaults, &mut Settings::default())?;
        settings::apply_to_guest(&defaults, &mut Settings::default())?;

        // Connectors come first: their own settings are checked at once, and plugins may take a while.
        let base = std::path::absolute(Path::new(".").join(self.base())).map_err(Problem::new)?;
        let mut behaviours = BTreeMap::new();
        let filling = tables::filling(&nodes)?;
        let is_connector = |it: &&Written| it.role != Role::Processor && !filling.contains(it.name);
        for node in nodes.iter().filter(is_connector).filter(|_| self.with_connectors) {
            let behaviour = connector::behaviour(node)?;
            connector::check(node, &behaviour, &base, Checks::OwnSettings)?;
            behaviours.insert(node.name.into(), behaviour);
        }

        let (mut unwired, mut versions) = (Vec::new(), BTreeMap::new());
        let (mut deployments, mut at_least_once) = (BTreeMap::new(), BTreeSet::new());
        for node in &nodes {
            let mut spec = NodeSpec::new(node.name, node.role);
            match node.role {
                Role::Source => {}
                Role::Processor => {
                    let deployment;
                    (spec, deployment) = self.processor(node, &defaults, &substitutions, found)?;
                    let version = deployment.version.clone();
                    deployments.insert(spec.name.clone(), deployment);
                    behaviours.insert(spec.name.clone(), Behaviour::Processor(version.clone()));
                    versions.insert(spec.name.clone(), version);
                }
                // Nothing that a table refuses in a record would be different at another attempt.
                Role::Sink if node.is_table => spec.settings.attempts = 1,
                Role::Sink => {
                    settings::apply(&defaults, &mut spec.settings)?;
                    settings::apply(node.node, &mut spec.settings)?;
                    if let Some(Behaviour::Sink(config, ..)) = behaviours.get(node.name) {
                        spec.replaces_by_name = config.connector().replaces_by_name();
                        spec.rolls_after = config.connector().rolls_after();
                    }
                    if opts_out_of_transactions(node.node)? {
                        at_least_once.insert(spec.name.clone());
                    }
                }
            }
            spec.fills_tables = filling.contains(node.name);
            spec.sensitive = node.node.part::<NodeKeys>()?.sensitive;
            unwired.push(Unwired { spec, written: node.node });
        }

        if let Some(previous) = self.previous {
            found.kept.iter().for_each(|(node, _)| fingerprints.keep(node, &previous.fingerprints));
        }

        let mut warnings = Vec::from_iter(guest_memory::warning(guest_memory));
        let graph = wire(unwired, keys.failures.and(root.get("failures")), &mut warnings)?;
        let graph = tables::check(graph, &nodes, &mut warnings)?;
        if graph.index_of(FAILURE_STORE).is_some() {
            behaviours.insert(FAILURE_STORE.into(), Behaviour::FailureStore);
        }
        let expansion = self.expand(&graph, &nodes, &versions, &behaviours)?;
        let expanded = expansion.finish(&mut behaviours)?;
        let Expansion { input_parts, homes, .. } = expansion;
        let mut plan = Plan {
            name,
            base,
            graph: expanded,
            as_written: graph,
            behaviours,
            in_flight: in_flight.unwrap_or(DEFAULT_IN_FLIGHT),
            guest_memory,
            files: Vec::new(),
            warnings,
            delivery: keys.delivery.unwrap_or_default(),
            at_least_once,
            storage,
            versions,
            deployments,
            withdrawn: std::mem::take(&mut found.withdrawn),
            input_parts,
            kept: Vec::new(),
            fingerprints,
        };
        tables::add_behaviours(&mut plan, &nodes, &self.loader.sandbox, self.with_connectors)?;
        if self.with_connectors {
            needs::add_crossings(&mut plan, &homes);
            if plan.delivery == Delivery::ExactlyOnce {
                delivery::check_exactly_once(&plan, &nodes)?;
            }
            plan.warnings.extend(needs::unshared_state(&plan, &nodes));
            needs::assign(&mut plan, &nodes)?;
            self.check_guarantees(&plan, &nodes)?;
        }
        Ok(plan)
    }

    /// Works out the parts of the processors that have `partition-by` or `event-time`.
    fn expand<'a>(
        &'a self,
        graph: &'a Graph,
        nodes: &[Written],
        versions: &BTreeMap<Arc<str>, Arc<Version>>,
        behaviours: &BTreeMap<Arc<str>, Behaviour>,
    ) -> Result<Expansion<'a>, Problem> {
        let carries = |node: &&Written| match behaviours.get(node.name) {
            Some(Behaviour::Source(config, _)) => config.connector().crossing_home().is_some(),
            _ => false,
        };
        let carriers = nodes.iter().filter(carries).map(|node| node.name.into()).collect();
        let Loader { sandbox, secrets, .. } = self.loader;
        let mut expansion = Expansion::new(sandbox, secrets, graph, carriers);
        expansion.least_ahead = self.loader.least_ahead;
        for name in graph.nodes().iter().map(|spec| &spec.name) {
            let written = nodes.iter().find(|node| *node.name == **name);
            if let Some((written, version)) = written.zip(versions.get(name)) {
                let previous = self.previous.and_then(|plan| plan.input_parts.get(name));
                let (written, demands) = (written.node, version.demands());
                expansion.add(&Candidate { name, written, demands, previous })?;
            }
        }
        Ok(expansion)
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
        substitutions: &[Substitution],
        found: &mut Findings,
    ) -> Result<(NodeSpec, Deployment), Problem> {
        let ProcessorKeys { plugin, sha256 } = node.part()?;
        let source = PluginSource::new(&plugin, self.base());
        if let PluginSource::File(path) = &source {
            found.files.push(path.clone());
        }
        let (with, layers) = (node.or_null("with"), &[defaults, node]);
        let request = Request { name, base: self.base(), with, layers };
        let mut setup = Setup { secrets: self.loader.secrets.clone(), ..request.setup()? };
        if self.loader.forbids_effects {
            setup.allow = setup.allow.without_effects();
        }

        let running = self.previous.and_then(|plan| plan.deployments.get(name));
        let withdrawn = self.previous.and_then(|plan| plan.withdrawn.get(name));
        let known = running.into_iter().chain(withdrawn).map(|it| &it.version);
        self.loader.before_plugin.iter().for_each(|watch| watch(&found.files));
        let version = load_pinned(&self.loader.sandbox, &source, node, sha256.as_deref())
            .and_then(|plugin| request.configure(source, plugin, setup, known));
        let written =
            version.map(|it| Deployment::new(it, sha256.is_some(), &request.with, substitutions));
        let deployment = match (written, running) {
            (Ok(written), Some(running)) if withdrawn.is_some_and(|it| it.is_same_as(&written)) => {
                found.withdrawn.insert(name.into(), written);
                running.clone()
            }
            (Err(cause), Some(running)) => {
                found.kept.push((name.into(), cause));
                // A file that is half written may yet turn out to be the withdrawn one.
                found.withdrawn.extend(withdrawn.map(|it| (name.into(), it.clone())));
                running.clone()
            }
            (written, _) => written?,
        };
        Ok((request.spec(&deployment.version)?, deployment))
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
