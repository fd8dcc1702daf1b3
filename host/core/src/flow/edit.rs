//! Changing the graph while records are in it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Flow;
use super::health::Health;
use super::node::{Edit, Node, Reader, Route, Wiring};
use crate::queue::{HoldsBack, Rules};
use crate::{Entry, ErrorKind, FAILURE, Graph, Input, NodeId, NodeSpec, PartKind, Role, Time};

/// A node that keeps an edit waiting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub node: Arc<str>,
    /// Queued, stored or in a session; for a source, anywhere in the flow.
    pub records: usize,
    pub penalized: usize,
}

impl Flow {
    /// Works towards an edit, and returns what is still in its way. Call it again and again until
    /// that is nothing, and then [`rewire`](Self::rewire); or give up with
    /// [`cancel_edit`](Self::cancel_edit).
    ///
    /// Nodes that `graph` does away with must finish their records first, as must the sources in
    /// `restarted`, and nodes whose queue becomes durable or stops being so, since their records
    /// would be overtaken, and nodes whose records would lack a partition value or a time, or be in
    /// the wrong lanes. `stored` says how many records a node has in the data directory.
    pub fn prepare_edit(
        &mut self,
        graph: &Graph,
        restarted: &[Arc<str>],
        mut stored: impl FnMut(&str) -> usize,
        now: Time,
    ) -> Vec<Obstacle> {
        let specs = specs(graph);
        let stays = |old: &NodeSpec| {
            specs.iter().any(|(new, _)| {
                (&new.name, new.role, is_durable(new)) == (&old.name, old.role, is_durable(old))
                    && division(new) == division(old)
                    && new.rolls_after.is_some() == old.rolls_after.is_some()
            })
        };
        let leaving =
            self.nodes().filter(|(_, spec)| !stays(spec) || restarted.contains(&spec.name));
        let emptying: Vec<_> = leaving.map(|(id, _)| id).collect();
        let mut obstacles: Vec<_> = emptying
            .iter()
            .map(|&id| {
                let obstacle = self.holdings(id);
                (id, Obstacle { records: obstacle.records.max(stored(&obstacle.node)), ..obstacle })
            })
            .collect();
        obstacles.retain(|(_, obstacle)| obstacle.records > 0);

        let feeds_emptying =
            |wiring: &Wiring| wiring.readers().any(|reader| emptying.contains(&reader.node));
        // These must go on, to take the records of what is emptying before them.
        let needed: BTreeSet<_> = obstacles
            .iter()
            .flat_map(|(id, _)| {
                let wiring = &self.nodes[id].wiring;
                wiring
                    .downstream
                    .iter()
                    .copied()
                    .filter(|later| self.nodes[later].wiring.rank > wiring.rank)
            })
            .collect();
        for (id, node) in &mut self.nodes {
            node.edit = if emptying.contains(id) {
                Edit::Emptying
            } else if feeds_emptying(&node.wiring) && !needed.contains(id) {
                Edit::Frozen
            } else {
                Edit::Unaffected
            };
        }

        self.lanes().into_iter().for_each(|lane| self.release_in_order(lane, now));
        // The next save rolls the lanes that lead to a node which is emptying.
        self.dirty |= self.lanes.keys().any(|&lane| self.withholds_cut(lane));

        // A session sends by the graph that it began under, which may be older than the present one.
        let sending = self.sessions.values().filter(|running| feeds_emptying(&running.wiring));
        let sending = sending.map(|running| Obstacle {
            node: running.wiring.spec.name.clone(),
            records: running.batch.len(),
            penalized: 0,
        });
        obstacles.into_iter().map(|(_, obstacle)| obstacle).chain(sending).collect()
    }

    pub fn cancel_edit(&mut self) {
        self.nodes.values_mut().for_each(|node| node.edit = Edit::Unaffected);
    }

    /// Takes on a new graph. Nodes keep their queues, state and counts by name, and sessions that
    /// are running finish by the old graph. Lanes of a source that is gone end.
    pub fn rewire(&mut self, graph: &Graph, in_flight: usize, now: Time) {
        self.cancel_edit();
        self.in_flight = in_flight;
        self.dirty = true;
        // New settings may give other marks.
        self.lanes.values_mut().for_each(|lane| lane.up_to_date.clear());
        let specs = specs(graph);
        let mut ids = BTreeMap::new();
        for (spec, _) in &specs {
            let kept = self.nodes().find(|(_, old)| old.name == spec.name && old.role == spec.role);
            let kept = kept.map(|(id, _)| id);
            ids.insert(spec.name.clone(), kept.unwrap_or_else(|| NodeId(self.number() as u32)));
        }
        self.order = specs.iter().map(|(spec, _)| ids[&spec.name]).collect();
        self.nodes.retain(|id, node| {
            let stays = self.order.contains(id);
            assert!(
                stays || (node.queues.is_empty() && node.running.is_empty()),
                "the edit was not prepared"
            );
            stays
        });

        let input_parts = specs.iter().filter(|(spec, _)| spec.is_part(PartKind::Input));
        self.input_parts = input_parts.map(|(spec, _)| ids[&spec.name]).collect();
        for wiring in wirings(graph, specs, &ids) {
            self.install(ids[&wiring.spec.name], Arc::new(wiring), now);
        }
        self.forget_removed_crossings();
        self.update_rosters();
        let is_timed = |node: &NodeId| self.nodes.get(node)?.wiring.spec.event_time();
        self.owed_mark_ticks.retain(|(node, _)| is_timed(node).is_some());
        for lane in self.lanes.values_mut() {
            lane.marks.retain(|node, _| is_timed(node).is_some());
        }
        for id in self.lanes() {
            let lane = &self.lanes[&id];
            let entry = self.nodes.get(&lane.entry.node()).map(|node| &node.wiring.spec);
            let is_fed = |spec: &Arc<NodeSpec>| {
                !matches!(lane.entry, Entry::Source(_))
                    || spec.role == Role::Source
                    || spec.is_tick_source()
            };
            if !entry.is_some_and(is_fed) {
                self.end(id);
            }
            self.find_rolling_lanes(id);
            self.release_in_order(id, now);
        }
    }

    /// The node has a new plugin, new properties or a new connector. What it rested or penalized
    /// records for is taken to be over.
    pub fn reloaded(&mut self, node: NodeId) {
        if self.nodes.contains_key(&node) {
            self.abandon_comparison(node);
            self.node_mut(node).version += 1;
            self.forgive(node);
        }
    }

    pub(super) fn forgive(&mut self, node_id: NodeId) {
        let node = self.node_mut(node_id);
        node.health = Health::default();
        for lane in node.queues.keys().copied().collect::<Vec<_>>() {
            self.with_queue(node_id, lane, |queue| queue.forgive());
        }
    }

    pub(super) fn install(&mut self, id: NodeId, wiring: Arc<Wiring>, now: Time) {
        let spec = wiring.spec.clone();
        let old = self.nodes.get(&id).map(|node| node.wiring.spec.clone());
        let node = self.nodes.entry(id).or_insert_with(|| Node::new(wiring.clone()));
        let becomes_sensitive =
            wiring.is_reached_by_sensitive && !node.wiring.is_reached_by_sensitive;
        node.may_remember_sensitive |= wiring.is_reached_by_sensitive;
        node.wiring = wiring.clone();
        if old.as_ref().map(|old| old.settings.every) != Some(spec.settings.every) {
            // A node that polls something should not sit out its first interval.
            let first = |every| if spec.is_tick_source() { now } else { now + every };
            node.next_tick =
                spec.settings.every.filter(|_| spec.role == Role::Processor).map(first);
        }
        if old.as_ref().is_some_and(|old| old.settings.rate != spec.settings.rate) {
            node.paced_until = Time::default();
        }
        for lane in node.queues.keys().copied().collect::<Vec<_>>() {
            self.with_queue(id, lane, |queue| queue.set_rules(&wiring.rules));
        }
        if becomes_sensitive {
            self.become_sensitive(id);
        }
        if spec.is_tick_source() && !old.is_some_and(|old| old.is_tick_source()) {
            self.open(Entry::Source(id), &spec.name);
        }
    }

    /// What a node has still to finish.
    fn holdings(&self, id: NodeId) -> Obstacle {
        let node = &self.nodes[&id];
        let running = self.sessions.values().filter(|running| running.node == id);
        let mut records =
            node.load.records() + running.map(|running| running.batch.len()).sum::<usize>();
        let mut penalized = node.load.penalized;
        if node.wiring.spec.role == Role::Source {
            for lane in self.lanes.values().filter(|lane| lane.entry == Entry::Source(id)) {
                // Unstored writes keep the source's offsets back too.
                records += lane.records().max(usize::from(!lane.ledger.is_empty()));
                penalized += lane.load.penalized;
            }
        }
        let spec = &node.wiring.spec;
        // Its packs need the crossing until they are cut, and stored ones until they have finished.
        if spec.is_part(PartKind::Input) {
            let has_packs = self.has_uncut_takes(&spec.name) || self.has_stored_packs(spec.owner());
            records = records.max(usize::from(has_packs));
        }
        records = records.max(self.records_awaiting_roll(id));
        Obstacle { node: node.name().clone(), records, penalized }
    }
}

/// The name of the sink that stores into a node's durable queue.
fn store_name(node: &str) -> Arc<str> {
    format!("{node} (queue)").into()
}

/// How the node's records are divided among lanes, and whether they have times.
pub(super) fn division(spec: &NodeSpec) -> Option<(&str, bool)> {
    spec.keying.as_ref().map(|keying| (&*keying.fingerprint, keying.event_time.is_some()))
}

fn is_durable(spec: &NodeSpec) -> bool {
    spec.settings.queue.durable && !spec.inputs.is_empty()
}

/// The graph's nodes, with a sink in front of each durable queue and the node that it stores for.
fn specs(graph: &Graph) -> Vec<(Arc<NodeSpec>, Option<Arc<str>>)> {
    let mut specs = Vec::new();
    for spec in graph.nodes() {
        if is_durable(spec) {
            let mut store = NodeSpec::new(&store_name(&spec.name), Role::Sink);
            store.settings.hold = ErrorKind::ALL.into();
            store.sensitive = spec.sensitive;
            specs.push((Arc::new(store), Some(spec.name.clone())));
        }
        specs.push((spec.clone(), None));
    }
    specs
}

fn wirings(
    graph: &Graph,
    specs: Vec<(Arc<NodeSpec>, Option<Arc<str>>)>,
    ids: &BTreeMap<Arc<str>, NodeId>,
) -> Vec<Wiring> {
    let route = |spec: &NodeSpec, index: usize, relationship: Arc<str>| {
        let from = graph.index_of(&spec.name);
        let edges = graph
            .edges()
            .iter()
            .filter(|edge| Some(edge.from) == from && edge.relationship == index);
        let (readers, names): (Vec<_>, Vec<_>) = edges
            .map(|edge| {
                let to = &graph.nodes()[edge.to];
                let name = if is_durable(to) { store_name(&to.name) } else { to.name.clone() };
                let penalizes = edge.on_cycle && *relationship == *FAILURE;
                let entry = to
                    .is_part(PartKind::Input)
                    .then(|| Input::new(spec.owner(), &relationship).entry());
                (
                    Reader { node: ids[&name], closes_cycle: edge.closes_cycle, penalizes, entry },
                    name,
                )
            })
            .unzip();
        Route { relationship, readers, reader_names: names.into() }
    };
    let leads_to_state = |node: &str| {
        graph.index_of(node).is_some_and(|it| graph.stateful_from(it).next().is_some())
    };
    let leads_to_replacing = |node: &str| {
        let mut reached = graph.index_of(node).into_iter().flat_map(|it| graph.downstream(it));
        reached.any(|&index| graph.nodes()[index].replaces_by_name)
    };
    let reached_by_sensitive = graph.reached_by_sensitive();
    let reached_only_by_failures = graph.reached_only_by_failures();
    let wiring = |(rank, (spec, stores_for)): (usize, (Arc<NodeSpec>, Option<Arc<str>>))| {
        let relationships = spec.relationships.iter().cloned().chain([FAILURE.into()]);
        Wiring {
            rules: Rules {
                holds_back: HoldsBack::of(&spec),
                grouping: spec.settings.batch.clone(),
                serves_penalties: stores_for.is_none(),
                is_sensitive: spec.is_sensitive(),
            },
            is_reached_by_sensitive: reached_by_sensitive
                .contains(stores_for.as_ref().unwrap_or(&spec.name)),
            gets_only_failures: reached_only_by_failures.contains(&spec.name),
            own_crossing: (graph.index_of(&spec.name).and_then(|index| graph.crossing_of(index)))
                .map(|crossing| graph.nodes()[crossing].name.clone()),
            routes: relationships
                .enumerate()
                .map(|(index, name)| route(&spec, index, name))
                .collect(),
            downstream: BTreeSet::new(),
            later_table_readers: Vec::new(),
            queues_for_state: stores_for.as_deref().is_some_and(leads_to_state),
            marks_forks: spec.role == Role::Processor && leads_to_replacing(&spec.name),
            spec,
            rank,
            stores_for,
        }
    };
    let mut wirings: Vec<_> = specs.into_iter().enumerate().map(wiring).collect();

    let readers: BTreeMap<_, Vec<_>> = wirings
        .iter()
        .map(|wiring| {
            (ids[&wiring.spec.name], wiring.readers().map(|reader| reader.node).collect())
        })
        .collect();
    for wiring in &mut wirings {
        wiring.downstream =
            crate::graph::reachable(ids[&wiring.spec.name], |node| readers[&node].clone());
        let table_readers = graph.nodes().iter().filter(|spec| !spec.tables.is_empty());
        let table_readers = table_readers.map(|spec| ids[&spec.name]);
        wiring.later_table_readers =
            table_readers.filter(|reader| wiring.downstream.contains(reader)).collect();
    }
    wirings
}
