//! What is tested: a flow without its connectors, or one plugin in a flow made for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use headrace_core::{
    DEFAULT_IN_FLIGHT, ErrorKind, FAILURE, Graph, GraphError, Input, NodeSpec, Role, SUCCESS,
};
use headrace_plan::yaml::Problem;
use headrace_plan::{Behaviour, FAILURE_STORE, Instances, Plan, Table, Version};

use super::keying::Keying;

pub struct Subject {
    pub graph: Graph,
    pub in_flight: usize,
    pub versions: BTreeMap<Arc<str>, Arc<Version>>,
    /// What runs each processor, and each of their hidden parts.
    pub instances: BTreeMap<Arc<str>, Arc<dyn Instances>>,
    /// For each sink, the name under which its records are reported.
    pub outlets: BTreeMap<Arc<str>, Arc<str>>,
    /// A flow's tables. Those that a lone plugin reads are no nodes, and are not here.
    pub tables: BTreeMap<Arc<str>, Arc<Table>>,
}

impl Subject {
    /// Each relationship is an outlet.
    pub fn plugin(
        mut processor: NodeSpec,
        version: Arc<Version>,
        keying: &Keying,
    ) -> Result<Self, Problem> {
        let sources = keying.inputs(&version)?;
        processor.inputs = sources.iter().map(|source| Input::new(source, SUCCESS)).collect();
        let name = processor.name.clone();
        let mut nodes = Vec::from_iter(sources.iter().map(|it| NodeSpec::new(it, Role::Source)));
        let mut outlets = BTreeMap::new();
        for relationship in processor.relationships.iter().cloned().chain([FAILURE.into()]) {
            let mut sink = NodeSpec::new(&format!("{name}.{relationship}"), Role::Sink);
            sink.settings.hold = ErrorKind::ALL.into();
            sink.inputs.push(Input::new(&name, &relationship));
            if *relationship == *FAILURE {
                sink.inputs.extend(sources.iter().map(|source| Input::new(source, FAILURE)));
            }
            outlets.insert(sink.name.clone(), relationship);
            nodes.push(sink);
        }
        nodes.push(processor);
        let graph = in_memory(nodes).map_err(Problem::new)?;
        let (graph, mut instances) = keying.expand(&graph, &name, &version)?;
        instances.insert(name.clone(), version.clone());
        let versions = [(name, version)].into();
        Ok(Self {
            graph,
            in_flight: DEFAULT_IN_FLIGHT,
            versions,
            instances,
            outlets,
            tables: BTreeMap::new(),
        })
    }

    /// Each sink is an outlet, and the failure store is one named `failure`.
    pub fn flow(plan: Plan) -> Result<Self, GraphError> {
        let nodes = plan.graph.nodes().iter().map(|node| NodeSpec::clone(node));
        let table = |(name, behaviour): (&Arc<str>, &Behaviour)| match behaviour {
            Behaviour::Table(table) => Some((name.clone(), table.clone())),
            _ => None,
        };
        let tables: BTreeMap<_, _> = plan.behaviours.iter().filter_map(table).collect();
        let sinks = nodes.clone().filter(|node| node.role == Role::Sink).map(|sink| sink.name);
        let sinks = sinks.filter(|sink| !tables.contains_key(sink));
        let outlet = |sink: Arc<str>| match &*sink {
            FAILURE_STORE => (sink, FAILURE.into()),
            _ => (sink.clone(), sink),
        };
        let (outlets, graph) = (sinks.map(outlet).collect(), in_memory(nodes.collect())?);
        let instances = plan.behaviours.iter().filter_map(|(name, behaviour)| match behaviour {
            Behaviour::Processor(instances) => Some((name.clone(), instances.clone())),
            _ => None,
        });
        let instances = instances.collect();
        Ok(Self {
            graph,
            in_flight: plan.in_flight,
            versions: plan.versions,
            instances,
            outlets,
            tables,
        })
    }

    /// Whether the source feeds tables.
    pub fn fills_tables(&self, source: &str) -> bool {
        self.graph.index_of(source).is_some_and(|index| self.graph.nodes()[index].fills_tables)
    }

    pub fn sources(&self) -> Vec<Arc<str>> {
        let sources = self.graph.nodes().iter().filter(|node| node.role == Role::Source);
        sources
            .filter(|source| source.part_of.is_none())
            .map(|source| source.name.clone())
            .collect()
    }
}

fn in_memory(mut nodes: Vec<NodeSpec>) -> Result<Graph, GraphError> {
    for node in &mut nodes {
        (node.settings.queue.durable, node.rolls_after) = (false, None);
        // A test's records are written in its file, and its report has to show them.
        (node.sensitive, node.reads_sensitive_rows) = (None, false);
    }
    Graph::new(nodes)
}
