//! The running flow, as a state machine.
//!
//! Its driver has three jobs. For sources, it opens lanes and admits records while there is
//! [`room`](Flow::room). For each other node, it takes an [`offer`](Flow::offer) when one is
//! [`due`](Flow::due), runs the session, and hands the report to [`finish`](Flow::finish). And it
//! stores each [`save`](Flow::save), whose cuts the sources may then commit.
//!
//! A driver that has rolling sinks also stages and publishes each [roll](Flow::poll_roll).
//!
//! A driver that reloads nodes, or lets them be interrupted, also runs their [trials](Flow::offer_trial).
//!
//! Any call may change what is due, so the driver asks again after each. Nothing needs polling.

mod attached_lanes;
mod bounds;
mod broken;
mod copies;
mod delivery;
mod edit;
mod errors;
mod failing;
mod fallback;
mod finish;
mod folding;
mod health;
mod holders;
mod input_parts;
mod lane;
mod local_crossings;
mod mark_ticks;
mod node;
mod probation;
mod rolls;
mod routing;
mod save;
mod schedule;
mod sensitivity;
mod slow_records;
mod source_order;
mod states;
mod status;
mod steps;
mod stored;
mod tables;
mod ticks;
mod trials;
mod uncommitted;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

pub use broken::BrokenAtEnd;
pub use edit::Obstacle;
pub use failing::{Attempts, Failing};
pub use fallback::{Rollback, RollbackError};
use foldhash::HashMap;
pub use holders::Holder;
pub use lane::{Entry, Unfinished};
pub use mark_ticks::MarkStatus;
pub use probation::{Barrier, Score};
pub use rolls::{Roll, RollShare};
pub use save::{QueueAppend, Save};
pub use status::{Condition, LaneStatus, NodeStatus, Queued, Sent, Stats};
pub use trials::Trial;

use crate::queue::{Parcel, Queue};
use crate::record::JoinedBatch;
use crate::system_clock::SystemClock;
use crate::{
    Blobs, ClockOffset, Event, FlowFileId, Graph, LaneId, NodeId, NodeSpec, SessionId, StateStore,
    Time, Writes,
};

/// What a flow keeps outside memory.
#[derive(Clone)]
pub struct Resources {
    pub state: Arc<dyn StateStore>,
    pub blobs: Arc<dyn Blobs>,
    /// Ids count up from here, so that they need not repeat after a restart.
    pub first_flowfile: FlowFileId,
}

pub struct Flow {
    resources: Resources,
    /// The tables that have loaded.
    rows: BTreeMap<Arc<str>, Arc<dyn crate::Rows>>,
    nodes: HashMap<NodeId, node::Node>,
    /// Each node comes after those that feed it, cycles aside.
    order: Vec<NodeId>,
    /// The input parts of the nodes with `partition-by` or `event-time`, in that order.
    input_parts: Vec<NodeId>,
    /// By the name of the node that each leads to.
    local_crossings: BTreeMap<Arc<str>, local_crossings::LocalCrossing>,
    lanes: HashMap<LaneId, lane::Lane>,
    /// The lanes whose input has ended, and the mark ticks that are owed. They are needed after every change, so they
    /// are kept as sets and not found by looking through all the lanes.
    ended_lanes: BTreeSet<LaneId>,
    owed_mark_ticks: BTreeSet<(NodeId, LaneId)>,
    sessions: HashMap<SessionId, Running>,
    /// By lane name, so a replay shares the state of the lane that it came from.
    states: HashMap<Arc<str>, states::LaneStates>,
    /// The writes for the next save, each with the lane that it counts against.
    storable: Vec<(LaneId, Writes)>,
    storing: Option<save::Storing>,
    rolls: rolls::Rolls,
    /// Something has happened that the next save may want to carry.
    dirty: bool,
    /// Some lane has had nothing to do but wait for a save, at some time since the last was stored.
    is_save_awaited: bool,
    /// How many saves have been taken, empty ones included.
    saves: u64,
    in_flight: usize,
    draining: bool,
    /// The next unused flowfile id, and the next unused number for every other kind of id.
    next_flowfile: u64,
    next_number: u64,
    events: VecDeque<Event>,
    tells_steps: bool,
    host_number: u64,
    system_clock: SystemClock,
}

/// A session that has been offered and not finished.
struct Running {
    node: NodeId,
    lane: LaneId,
    /// The node as it was at the offer, which a reload does not change.
    wiring: Arc<node::Wiring>,
    version: u64,
    parcels: Vec<Parcel>,
    /// All the parcels together.
    batch: JoinedBatch,
    began: Time,
    /// The session is interrupted after this long, which is no fault of its records.
    cutoff: Option<Duration>,
}

impl Flow {
    /// `in_flight` is the budget in bytes.
    pub fn new(graph: &Graph, in_flight: usize, resources: Resources, now: Time) -> Self {
        let mut flow = Self {
            next_flowfile: resources.first_flowfile.0,
            resources,
            rows: BTreeMap::new(),
            nodes: HashMap::default(),
            order: Vec::new(),
            input_parts: Vec::new(),
            local_crossings: BTreeMap::new(),
            lanes: HashMap::default(),
            ended_lanes: BTreeSet::new(),
            owed_mark_ticks: BTreeSet::new(),
            sessions: HashMap::default(),
            states: HashMap::default(),
            storable: Vec::new(),
            storing: None,
            rolls: rolls::Rolls::default(),
            dirty: false,
            is_save_awaited: false,
            saves: 0,
            in_flight,
            draining: false,
            next_number: 0,
            events: VecDeque::new(),
            tells_steps: false,
            host_number: 0,
            system_clock: SystemClock::new(now),
        };
        flow.rewire(graph, in_flight, now);
        flow
    }

    /// The graph's nodes, and in front of each durable queue the sink that stores into it.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Arc<NodeSpec>)> {
        self.order.iter().map(|id| (*id, &self.nodes[id].wiring.spec))
    }

    pub fn node(&self, name: &str) -> Option<NodeId> {
        self.nodes().find(|(_, spec)| *spec.name == *name).map(|(id, _)| id)
    }

    /// The node whose durable queue this sink stores into, if it is such a sink.
    pub fn stores_for(&self, node: NodeId) -> Option<&Arc<str>> {
        self.nodes.get(&node)?.wiring.stores_for.as_ref()
    }

    /// Whether the node has a session that has not finished.
    pub fn is_running(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(|node| !node.running.is_empty())
    }

    /// A paused node starts no session, and a paused source has no room.
    pub fn set_paused(&mut self, node: NodeId, paused: bool) {
        if let Some(node) = self.nodes.get_mut(&node) {
            node.paused = paused;
        }
    }

    /// Whether to make an [`Event::Step`] for each session. Off at first.
    pub fn tell_steps(&mut self, on: bool) {
        self.tells_steps = on;
    }

    /// Gives the flow a number that no other host has. Packs carry it, so that provenance can follow a
    /// record that crosses to another lane of the same host.
    pub fn set_host_number(&mut self, number: u64) {
        self.host_number = number;
    }

    /// Says what the system clock showed at some moment within `steady`. A flow that is never told
    /// takes the two clocks to agree.
    pub fn observe_system_clock(&mut self, system: Time, steady: RangeInclusive<Time>) {
        self.system_clock.observe(system, steady);
    }

    pub fn clock_offset(&self) -> ClockOffset {
        self.system_clock.offset()
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }

    fn node_mut(&mut self, node: NodeId) -> &mut node::Node {
        self.nodes.get_mut(&node).expect("a node is removed only when nothing refers to it")
    }

    fn lane_mut(&mut self, lane: LaneId) -> &mut lane::Lane {
        self.lanes.get_mut(&lane).expect("a lane's sessions and queues end with it")
    }

    /// The only way to change a queue, since it keeps the node's and the lane's totals right.
    fn with_queue<T>(
        &mut self,
        node_id: NodeId,
        lane_id: LaneId,
        change: impl FnOnce(&mut Queue) -> T,
    ) -> T {
        let node = self.nodes.get_mut(&node_id).expect("routes lead to nodes that exist");
        let lane = self.lanes.get_mut(&lane_id).expect("a lane's sessions and queues end with it");
        let queue =
            node.queues.entry(lane_id).or_insert_with(|| Queue::new(node.wiring.rules.clone()));
        let before = queue.load();
        let result = change(queue);
        let after = queue.load();
        for total in [&mut node.load, &mut lane.load] {
            *total += after;
            *total -= before;
        }
        if after.records() == 0 {
            node.queues.remove(&lane_id);
        }
        result
    }
}
