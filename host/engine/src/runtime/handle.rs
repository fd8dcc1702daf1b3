//! Looking at a running flow and steering it, from any thread.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context as _;
use headrace_core::{ClockOffset, Entry, Event, LaneStatus, Mirror, NodeStatus, Queued, Time};
use headrace_plan::{Plan, Version};
use headrace_sandbox::BudgetUse;
use headrace_store::DataDir;

use super::pool::MemoryWait;
use super::shared::Shared;
use super::{CrossingStatus, Refusal, Reload, TableStatus};

const NO_ROOM: &str = "guest-memory has no room for its instance";

/// Receives the flow's events. It is called outside the lock by the thread that caused each event,
/// so it must be quick.
pub trait Observer: Send + Sync {
    fn observe(&self, event: &Event);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Running,
    /// No source is read, and what is in flight is being finished.
    Draining,
    /// No session starts, and the last save is being stored.
    Stopping,
    /// Sources commit their last cuts.
    Stopped,
}

/// The flow at one moment. The hidden parts of a node are folded into it.
#[derive(Clone)]
pub struct Snapshot {
    pub at: Time,
    /// Converts the times in this snapshot, which are by the steady clock, to the system clock.
    pub clock_offset: ClockOffset,
    pub stage: Stage,
    pub plan: Arc<Plan>,
    /// In the order in which records flow.
    pub nodes: Vec<Node>,
    pub lanes: Vec<Lane>,
    pub guest_memory: BudgetUse,
    /// The CPU time that has been used under the flow's lock in this run.
    pub time_locked: Duration,
    /// Why state cannot be stored.
    pub storage_fault: Option<String>,
    /// The most recent reloads, oldest first.
    pub reloads: Vec<Reload>,
    /// The parts of the flow's files, as they were last read, that could not be applied.
    pub refusals: Vec<Refusal>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub status: NodeStatus,
    /// What a source has said that it is waiting for, or else the table or the memory that the node waits for.
    pub waiting_for: Option<String>,
    /// What the failures that were replayed into the node are waiting for.
    pub replays_wait_for: Option<String>,
    /// The bytes of memory that a processor's instances use together.
    pub memory: usize,
    /// Some of its work waits for room in `guest-memory`.
    pub awaits_memory: bool,
    /// It is set if the node is a table.
    pub table: Option<TableStatus>,
    /// It is set if records cross to the node from other lanes.
    pub crossing: Option<CrossingStatus>,
}

#[derive(Clone, Debug)]
pub struct Lane {
    pub status: LaneStatus,
    /// The records at its origin beyond the committed position, if the source knows.
    pub lag: Option<u64>,
}

impl Snapshot {
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| *node.status.spec.name == *name)
    }
}

/// While one of these exists, observers are told each [`Event::Step`], even with provenance off.
pub struct StepWatch(Arc<Shared>);

impl Drop for StepWatch {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.step_watches -= 1;
        state.tell_steps_if_wanted();
    }
}

#[derive(Clone)]
pub struct Handle(Arc<Shared>);

impl Handle {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self(shared)
    }

    /// Starts a drain. Called again, it ends the drain at once.
    pub fn stop(&self) {
        self.0.lock().lifecycle.stop_requests += 1;
    }

    /// Reads the flow file and its plugins again, in the background.
    pub fn reload(&self) {
        self.0.lock().reloads.is_requested = true;
    }

    pub fn set_paused(&self, node: &str, paused: bool) -> anyhow::Result<()> {
        let mut state = self.0.lock();
        let id = state.flow.node(node).with_context(|| format!("the flow has no node `{node}`"))?;
        // The crossing is left to run. It stops by itself when the node's queue is full.
        for id in state.flow.input_part(id).into_iter().chain([id]) {
            state.flow.set_paused(id, paused);
        }
        Ok(())
    }

    /// The names of the lanes that sources and crossings are reading on this host.
    pub fn source_lanes(&self) -> Vec<String> {
        let lanes = self.0.lock().flow.lane_statuses().into_iter();
        lanes
            .filter(|lane| matches!(lane.entry, Entry::Source(_)))
            .map(|it| it.name.to_string())
            .collect()
    }

    /// Puts a processor back on its previous version, and returns that.
    pub fn roll_back(&self, node: &str) -> anyhow::Result<Arc<Version>> {
        let mut state = self.0.lock();
        let id = state.flow.node(node).with_context(|| format!("the flow has no node `{node}`"))?;
        state.roll_back(&self.0, id)?;
        Ok(state.plan.versions[node].clone())
    }

    pub fn observe(&self, observer: Arc<dyn Observer>) {
        self.0.observe(observer);
    }

    pub fn watch_steps(&self) -> StepWatch {
        let mut state = self.0.lock();
        state.step_watches += 1;
        state.tell_steps_if_wanted();
        StepWatch(self.0.clone())
    }

    /// Shows the processor's sessions to `mirror` for as long as that exists, in the place of any other.
    pub fn mirror(&self, node: &str, mirror: Weak<dyn Mirror>) {
        self.0.lock().mirrors.insert(node.into(), mirror);
    }

    pub fn stage(&self) -> Stage {
        self.0.lock().lifecycle.stage
    }

    /// The plan that is running, which each successful reload replaces.
    pub fn plan(&self) -> Arc<Plan> {
        self.0.lock().plan.clone()
    }

    pub fn data(&self) -> &DataDir {
        &self.0.data
    }

    /// Up to `limit` of the node's queued records, the penalized ones first.
    pub fn peek(&self, node: &str, limit: usize) -> Vec<Queued> {
        let state = self.0.lock();
        state.flow.node(node).map(|node| state.flow.peek(node, limit)).unwrap_or_default()
    }

    pub fn snapshot(&self) -> Snapshot {
        let (state, at) = (self.0.lock(), self.0.now());
        let node = |status: NodeStatus| {
            let feed = state.sources.feeds.values().find(|feed| feed.node == Some(status.id));
            let memory = state.pool.memory(status.id);
            let awaited = state.flow.awaited_table(status.id);
            let memory_wait = state.pool.memory_wait(&state.flow, status.id, at);
            let waiting_for = (feed.and_then(|feed| feed.waiting_for.clone()))
                .or_else(|| awaited.map(|table| format!("the table {table} is loading")))
                .or_else(|| (memory_wait == Some(MemoryWait::All)).then(|| NO_ROOM.to_owned()));
            let awaits_memory = memory_wait.is_some();
            let replays_wait_for = state.sources.replays.waiting_for(&status.spec.name);
            let table = state.table_status(&status.spec.name);
            Node {
                status,
                waiting_for,
                replays_wait_for,
                memory,
                awaits_memory,
                table,
                crossing: None,
            }
        };
        let lane = |status: LaneStatus| Lane {
            lag: state.sources.lanes.get(&status.id).and_then(|lane| lane.lag),
            status,
        };
        Snapshot {
            at,
            clock_offset: state.flow.clock_offset(),
            stage: state.lifecycle.stage,
            plan: state.plan.clone(),
            nodes: state.flow.node_statuses(at).into_iter().map(node).collect(),
            lanes: state.flow.lane_statuses().into_iter().map(lane).collect(),
            guest_memory: self.0.guest_budget.current_use(),
            time_locked: state.time_locked(),
            storage_fault: state.storage_fault.clone(),
            reloads: state.reloads.history.clone(),
            refusals: state.reloads.refusals.clone(),
        }
        .with_parts_folded()
    }
}
