//! A node of the running flow.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::bounds::InSessions;
use super::health::Health;
use super::probation::Probation;
use super::slow_records::AsideTrial;
use super::{Rollback, Stats};
use crate::keyed::Roster;
use crate::queue::{Queue, Rules};
use crate::{FlowFileId, LaneId, Load, NodeId, NodeSpec, Settings, Stream, Time};

pub(super) struct Node {
    pub wiring: Arc<Wiring>,
    /// Counts the reloads of the node's plugin or connector.
    pub version: u64,
    /// Only a lane that has records queued here has an entry.
    pub queues: BTreeMap<LaneId, Queue>,
    /// The sum over `queues`.
    pub load: Load,
    /// Only a lane that has a session running here has an entry.
    pub running: BTreeMap<LaneId, InSessions>,
    /// The sum over `running`.
    pub in_sessions: InSessions,
    /// The lane that was offered last, so that lanes take turns.
    pub turn: LaneId,
    pub health: Health,
    /// Its plugin can affect nothing outside a session, so one may be interrupted or repeated.
    pub is_free_of_side_effects: bool,
    pub aside_trial: Option<AsideTrial>,
    /// It is set while the node has a previous version.
    pub probation: Option<Probation>,
    /// It is set while the node runs the version that it has fallen back to.
    pub rollback: Option<Rollback>,
    /// The version that it last fell back from. Sessions of it that were still running commit nothing.
    pub withdrawn_version: Option<u64>,
    /// Until then the node has used up its `rate`.
    pub paced_until: Time,
    pub next_tick: Option<Time>,
    pub paused: bool,
    /// Why a rolling sink's files cannot be staged or published. It takes no records meanwhile.
    pub outage: Option<Arc<str>>,
    pub edit: Edit,
    pub stats: Stats,
    /// Sensitive records may have left something in the guest's memory or state. No edit undoes it.
    pub may_remember_sensitive: bool,
    /// The first flowfile id after the last edit that made the node one that sensitive records reach.
    pub sensitive_below: FlowFileId,
    /// For a source, its lanes on all hosts, if it has reported them.
    pub extent: Option<Vec<Stream>>,
    /// For an input part that sends marks to a crossing, all the lanes that do so.
    pub roster: Option<Arc<Roster>>,
}

/// The node's part in an edit that is waiting to be applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Edit {
    Unaffected,
    /// It must finish what it has.
    Emptying,
    /// It feeds a node that is emptying, and so starts nothing.
    Frozen,
}

/// What the graph says about a node.
#[derive(Clone)]
pub(super) struct Wiring {
    pub spec: Arc<NodeSpec>,
    pub rules: Rules,
    /// One for each relationship, with `failure` last.
    pub routes: Vec<Route>,
    /// The nodes that its records can get to without passing through a durable queue.
    pub downstream: BTreeSet<NodeId>,
    /// Those of them that may read tables.
    pub later_table_readers: Vec<NodeId>,
    /// Its place in the flow's order.
    pub rank: usize,
    pub stores_for: Option<Arc<str>>,
    /// It stores into the durable queue of a node that keeps state, or that leads to one.
    pub queues_for_state: bool,
    /// It is a processor whose records can get to a sink that replaces by name.
    pub marks_forks: bool,
    /// See [`Graph::reached_by_sensitive`](crate::Graph::reached_by_sensitive).
    pub is_reached_by_sensitive: bool,
    /// Every way to it leads through a `failure` relationship.
    pub gets_only_failures: bool,
    /// For an input part that makes packs, the name of the crossing that they go to.
    pub own_crossing: Option<Arc<str>>,
}

#[derive(Clone)]
pub(super) struct Route {
    pub relationship: Arc<str>,
    pub readers: Vec<Reader>,
    pub reader_names: Arc<[Arc<str>]>,
}

#[derive(Clone)]
pub(super) struct Reader {
    pub node: NodeId,
    pub closes_cycle: bool,
    /// The edge is a `failure` that loops back.
    pub penalizes: bool,
    /// For an input part, or the durable queue of one, the `from` entry that the edge stands for.
    pub entry: Option<Arc<str>>,
}

impl Node {
    pub fn new(wiring: Arc<Wiring>) -> Self {
        Self {
            wiring,
            version: 0,
            queues: BTreeMap::new(),
            load: Load::default(),
            running: BTreeMap::new(),
            in_sessions: InSessions::default(),
            turn: LaneId(0),
            health: Health::default(),
            is_free_of_side_effects: false,
            aside_trial: None,
            probation: None,
            rollback: None,
            withdrawn_version: None,
            paced_until: Time::default(),
            next_tick: None,
            paused: false,
            outage: None,
            edit: Edit::Unaffected,
            stats: Stats::default(),
            may_remember_sensitive: false,
            sensitive_below: FlowFileId(0),
            extent: None,
            roster: None,
        }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.wiring.spec.name
    }

    pub fn settings(&self) -> &Settings {
        &self.wiring.spec.settings
    }

    pub fn is_halted(&self) -> bool {
        self.paused || self.edit == Edit::Frozen
    }

    pub fn has(&self, lane: LaneId) -> bool {
        self.queues.contains_key(&lane) || self.running.contains_key(&lane)
    }

    pub fn ready(&self, lane: LaneId) -> usize {
        self.queues.get(&lane).map_or(0, |queue| queue.load().ready)
    }
}

impl Wiring {
    /// Whether the order in which the node takes records decides which of them may join a cut.
    pub fn logs_takes(&self) -> bool {
        self.spec.stateful || self.queues_for_state || self.spec.rolls_after.is_some()
    }

    pub fn failure(&self) -> usize {
        self.routes.len() - 1
    }

    pub fn readers(&self) -> impl Iterator<Item = &Reader> {
        self.routes.iter().flat_map(|route| &route.readers)
    }

    /// The readers whose queues can make this node wait.
    pub fn bounding_readers(&self) -> impl Iterator<Item = NodeId> {
        self.readers().filter(|reader| !reader.closes_cycle).map(|reader| reader.node)
    }
}
