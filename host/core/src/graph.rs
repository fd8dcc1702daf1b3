//! The shape of a flow: its nodes, who reads whom, and where the cycles are.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::{EventTime, Keying, Part, PartKind, Settings};

pub const SUCCESS: &str = "success";
pub const FAILURE: &str = "failure";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Source,
    /// With `every` and no inputs, it is the source of a lane of its own.
    Processor,
    Sink,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Input {
    pub node: Arc<str>,
    pub relationship: Arc<str>,
}

impl Input {
    pub fn new(node: &str, relationship: &str) -> Self {
        Self { node: node.into(), relationship: relationship.into() }
    }

    /// The shortest way to write it in `from`, which leaves out `.success`.
    pub fn entry(&self) -> Arc<str> {
        match &*self.relationship {
            SUCCESS => self.node.clone(),
            relationship => format!("{}.{relationship}", self.node).into(),
        }
    }

    /// An entry of `from` as a user wrote it, in the form that [`Self::entry`] gives.
    pub fn shorten(entry: &str) -> &str {
        entry.strip_suffix(SUCCESS).and_then(|rest| rest.strip_suffix('.')).unwrap_or(entry)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeSpec {
    pub name: Arc<str>,
    pub role: Role,
    /// All but `failure`. Sources and sinks have only `success`. Records sent to one that nobody
    /// reads end there.
    pub relationships: Vec<Arc<str>>,
    pub inputs: Vec<Input>,
    pub settings: Settings,
    pub stateful: bool,
    /// `failure` is in the node's `drop`, so it needs no reader.
    pub drops_failure: bool,
    /// It is a sink in which a record can take the place of an earlier one that has the same name.
    pub replaces_by_name: bool,
    /// It is set for a *rolling* sink, whose records last only once their lane has rolled. A lane does
    /// so at most this long after the sink has taken a record.
    pub rolls_after: Option<Duration>,
    /// The digest of a processor's plugin.
    pub plugin: Option<Arc<str>>,
    /// `true` makes the node's records sensitive, and `false` says that the content which it makes
    /// is not. With neither, each output is as sensitive as its parents.
    pub sensitive: Option<bool>,
    /// The tables that a processor may read.
    pub tables: Vec<Arc<str>>,
    /// One of those has sensitive rows, so every record that the node is given becomes sensitive.
    pub reads_sensitive_rows: bool,
    /// The node is a table, or its records can get to one.
    pub fills_tables: bool,
    /// It is set for a node with a `partition-by` filter or `event-time`, and for that node's parts.
    pub keying: Option<Arc<Keying>>,
    pub part_of: Option<Part>,
}

impl NodeSpec {
    /// A node with `success`, no inputs and the default settings.
    pub fn new(name: &str, role: Role) -> Self {
        Self {
            name: name.into(),
            role,
            relationships: vec![SUCCESS.into()],
            inputs: Vec::new(),
            settings: Settings::default(),
            stateful: false,
            drops_failure: false,
            replaces_by_name: false,
            rolls_after: None,
            plugin: None,
            sensitive: None,
            tables: Vec::new(),
            reads_sensitive_rows: false,
            fills_tables: false,
            keying: None,
            part_of: None,
        }
    }

    /// The index of a relationship. `failure` comes after all the others.
    pub fn relationship(&self, name: &str) -> Option<usize> {
        let own = self.relationships.iter().position(|own| **own == *name);
        own.or((name == FAILURE).then_some(self.relationships.len()))
    }

    /// The name in the flow file of the node that this is, or is a part of.
    pub fn owner(&self) -> &Arc<str> {
        self.part_of.as_ref().map_or(&self.name, |part| &part.owner)
    }

    /// The node's own `partition-by` and `event-time`. The parts of a node have none.
    pub fn own_keying(&self) -> Option<&Keying> {
        self.keying.as_deref().filter(|_| self.part_of.is_none())
    }

    pub fn is_part(&self, kind: PartKind) -> bool {
        self.part_of.as_ref().is_some_and(|part| part.kind == kind)
    }

    pub fn event_time(&self) -> Option<EventTime> {
        self.own_keying()?.event_time
    }

    /// Whether every record that the node reads, is given or sends is sensitive.
    pub fn is_sensitive(&self) -> bool {
        self.sensitive == Some(true) || self.reads_sensitive_rows
    }

    /// Whether its outputs with new content are not sensitive, whatever their parents are.
    pub(crate) fn clears_sensitivity(&self) -> bool {
        self.role == Role::Processor && self.sensitive == Some(false)
    }

    /// Whether a record that is settled with no output is in the node's state, for an output that comes later.
    pub(crate) fn keeps_inputs(&self) -> bool {
        self.event_time().is_some_and(|rules| rules.takes_ticks)
    }

    pub(crate) fn is_tick_source(&self) -> bool {
        self.role == Role::Processor && self.inputs.is_empty() && self.settings.every.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GraphError {
    #[error("there are two nodes named `{node}`")]
    DuplicateName { node: Arc<str> },
    #[error("`{node}` reads `{}.{}`, which does not exist", input.node, input.relationship)]
    UnknownInput { node: Arc<str>, input: Input },
    #[error("`{node}` is a source, so it cannot read another node")]
    SourceWithInput { node: Arc<str> },
    #[error("no records can reach `{node}` from any source")]
    Unreachable { node: Arc<str> },
    #[error("nothing reads `{node}.failure`, and the node does not hold all its errors")]
    UnreadFailure { node: Arc<str> },
    #[error("`{node}` keeps state, so it cannot lie on a cycle with `{other}`")]
    StatefulOnCycle { node: Arc<str>, other: Arc<str> },
}

impl GraphError {
    pub fn node(&self) -> &str {
        match self {
            Self::DuplicateName { node }
            | Self::UnknownInput { node, .. }
            | Self::SourceWithInput { node }
            | Self::Unreachable { node }
            | Self::UnreadFailure { node }
            | Self::StatefulOnCycle { node, .. } => node,
        }
    }
}

/// Its ends are indexes into [`Graph::nodes`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edge {
    pub from: usize,
    /// See [`NodeSpec::relationship`].
    pub relationship: usize,
    pub to: usize,
    /// Without these edges the graph has no cycle. They ignore their queue's bound.
    pub closes_cycle: bool,
    /// `from` can be reached again from `to`.
    pub on_cycle: bool,
}

/// Nodes that fit together.
#[derive(Clone, Debug)]
pub struct Graph {
    /// Each comes after those that feed it, edges that close a cycle aside.
    nodes: Vec<Arc<NodeSpec>>,
    edges: Vec<Edge>,
    /// For each node, those that its records can get to.
    downstream: Vec<BTreeSet<usize>>,
}

impl Graph {
    pub fn new(nodes: Vec<NodeSpec>) -> Result<Self, GraphError> {
        let order = feeding_order(&nodes, &edges(&nodes)?)?;
        let nodes: Vec<_> = order.into_iter().map(|index| nodes[index].clone()).collect();
        let mut edges = edges(&nodes)?;
        let readers =
            |node| edges.iter().filter(|edge| edge.from == node).map(|edge| edge.to).collect();
        let downstream: Vec<_> = (0..nodes.len()).map(|node| reachable(node, readers)).collect();
        for edge in &mut edges {
            edge.closes_cycle = edge.to <= edge.from;
            edge.on_cycle = downstream[edge.to].contains(&edge.from);
        }

        for (index, node) in nodes.iter().enumerate() {
            let name = node.name.clone();
            let mut own = edges.iter().filter(|edge| edge.from == index);
            let holds_all = node.role != Role::Source
                && crate::ErrorKind::ALL.iter().all(|kind| node.settings.hold.contains(kind));
            let is_read = own.clone().any(|edge| edge.relationship == node.relationships.len());
            if !(is_read || holds_all || node.drops_failure) {
                return Err(GraphError::UnreadFailure { node: name });
            }
            if let Some(edge) = own.find(|edge| node.stateful && edge.on_cycle && edge.to != index)
            {
                return Err(GraphError::StatefulOnCycle {
                    node: name,
                    other: nodes[edge.to].name.clone(),
                });
            }
        }
        Ok(Self { nodes: nodes.into_iter().map(Arc::new).collect(), edges, downstream })
    }

    pub fn nodes(&self) -> &[Arc<NodeSpec>] {
        &self.nodes
    }

    pub fn edges(&self) -> &[Edge] {
        &self.edges
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.nodes.iter().position(|node| *node.name == *name)
    }

    /// The nodes that this one's records can get to: itself too, if it lies on a cycle.
    pub fn downstream(&self, node: usize) -> &BTreeSet<usize> {
        &self.downstream[node]
    }

    /// The stateful nodes among this one and those that its records can get to.
    pub fn stateful_from(&self, node: usize) -> impl Iterator<Item = &Arc<str>> {
        let reached =
            self.downstream[node].iter().copied().filter(move |&it| it != node).chain([node]);
        reached.map(|it| &self.nodes[it]).filter(|spec| spec.stateful).map(|spec| &spec.name)
    }

    /// Whether this node's records can get to a rolling sink without passing through a durable queue.
    pub fn feeds_rolling_sink(&self, node: usize) -> bool {
        let readers = |node| {
            let own = self.edges.iter().filter(|edge| edge.from == node).map(|edge| edge.to);
            own.filter(|&reader| !self.nodes[reader].settings.queue.durable).collect()
        };
        reachable(node, readers).into_iter().any(|it| self.nodes[it].rolls_after.is_some())
    }

    /// The crossing that an input part sends its packs to. No edge leads there, since a lane ends
    /// with its packs.
    pub fn crossing_of(&self, node: usize) -> Option<usize> {
        let input = Some(&self.nodes[node]).filter(|spec| spec.is_part(PartKind::Input))?;
        self.index_of(&PartKind::Crossing.name(input.owner()))
    }

    /// The names of the nodes that are sensitive, and of those that their records can reach
    /// without a node on the way that says `sensitive: false`.
    pub fn reached_by_sensitive(&self) -> BTreeSet<Arc<str>> {
        let readers = |node: usize| {
            let spec = &self.nodes[node];
            let keeps_mark = |edge: &&Edge| {
                !spec.clears_sensitivity() || edge.relationship == spec.relationships.len()
            };
            let own = self.edges.iter().filter(|edge| edge.from == node);
            own.filter(keeps_mark).map(|edge| edge.to).chain(self.crossing_of(node)).collect()
        };
        let sensitive = (0..self.nodes.len()).filter(|&node| self.nodes[node].is_sensitive());
        let reached = sensitive.flat_map(|node| reachable(node, readers).into_iter().chain([node]));
        reached.map(|node| self.nodes[node].name.clone()).collect()
    }

    /// The names of the nodes that a record can reach only after it has failed somewhere.
    pub(crate) fn reached_only_by_failures(&self) -> BTreeSet<Arc<str>> {
        let readers = |node: usize| {
            let failure = self.nodes[node].relationships.len();
            let own = self.edges.iter().filter(|edge| edge.from == node);
            let own = own.filter(|edge| edge.relationship != failure);
            own.map(|edge| edge.to).chain(self.crossing_of(node)).collect()
        };
        let all = 0..self.nodes.len();
        let is_start = |node: &NodeSpec| node.inputs.is_empty() && node.part_of.is_none();
        let starts = all.clone().filter(|&node| is_start(&self.nodes[node]));
        let reached: BTreeSet<_> =
            starts.flat_map(|node| reachable(node, readers).into_iter().chain([node])).collect();
        all.filter(|node| !reached.contains(node))
            .map(|node| self.nodes[node].name.clone())
            .collect()
    }
}

fn edges(nodes: &[NodeSpec]) -> Result<Vec<Edge>, GraphError> {
    let index_of = |name: &str| nodes.iter().position(|node| *node.name == *name);
    let mut edges = Vec::new();
    for (to, reader) in nodes.iter().enumerate() {
        let node = reader.name.clone();
        if index_of(&node) != Some(to) {
            return Err(GraphError::DuplicateName { node });
        }
        if reader.role == Role::Source && !reader.inputs.is_empty() {
            return Err(GraphError::SourceWithInput { node });
        }
        for input in reader.inputs.iter().collect::<BTreeSet<_>>() {
            let found = index_of(&input.node)
                .and_then(|from| Some((from, nodes[from].relationship(&input.relationship)?)));
            let Some((from, relationship)) = found else {
                return Err(GraphError::UnknownInput { node, input: input.clone() });
            };
            edges.push(Edge { from, relationship, to, closes_cycle: false, on_cycle: false });
        }
    }
    Ok(edges)
}

/// Reverse postorder from the sources, in which only the edges that close a cycle point backwards.
fn feeding_order(nodes: &[NodeSpec], edges: &[Edge]) -> Result<Vec<usize>, GraphError> {
    fn visit(node: usize, edges: &[Edge], seen: &mut [bool], order: &mut Vec<usize>) {
        if !std::mem::replace(&mut seen[node], true) {
            for edge in edges.iter().rev().filter(|edge| edge.from == node) {
                visit(edge.to, edges, seen, order);
            }
            order.push(node);
        }
    }

    let (mut seen, mut order) = (vec![false; nodes.len()], Vec::new());
    for (index, node) in nodes.iter().enumerate().rev() {
        if node.role == Role::Source || node.is_tick_source() {
            visit(index, edges, &mut seen, &mut order);
        }
    }
    if let Some(index) = seen.iter().position(|seen| !seen) {
        return Err(GraphError::Unreachable { node: nodes[index].name.clone() });
    }
    order.reverse();
    Ok(order)
}

/// What can be reached from `start` in one step or more.
pub(crate) fn reachable<N: Copy + Ord>(start: N, readers: impl Fn(N) -> Vec<N>) -> BTreeSet<N> {
    let (mut found, mut next) = (BTreeSet::new(), vec![start]);
    while let Some(node) = next.pop() {
        next.extend(readers(node).into_iter().filter(|&reader| found.insert(reader)));
    }
    found
}
