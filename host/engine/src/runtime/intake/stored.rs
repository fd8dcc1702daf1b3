//! The flow, as the reader of the data directory sees it. Each method is one step under the lock.

use std::sync::Arc;
use std::time::Duration;

use headrace_connector::Phase;
use headrace_core::{Arrival, Entry, Finished, LaneId, LaneName, LaneSetup, Unfinished};

use super::Inlet;
use crate::runtime::Stage;
use crate::runtime::state::State;
use crate::stored::{News, QueueKey};

/// What the reader needs to know of the flow for one round of its work.
pub(crate) struct View {
    pub phase: Phase,
    pub news: News,
    /// The durable queues that open lanes lead to, earlier nodes first.
    pub expected: Vec<QueueKey>,
    /// For [`Inlet::wait_for_change`].
    pub stamp: Stamp,
}

/// Lets the reader notice a change since its last [`View`]: a lane or a source that has begun or
/// ended, a reload, or a save that has been stored.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    shape: Shape,
    save: u64,
}

type Shape = (usize, Option<LaneId>, usize, bool, usize);

fn shape(state: &State) -> Shape {
    let reading =
        state.sources.feeds.values().filter(|feed| feed.node.is_some() && !feed.exhausted);
    let (newest, plan) =
        (state.sources.lanes.keys().next_back().copied(), Arc::as_ptr(&state.plan).addr());
    (state.sources.lanes.len(), newest, reading.count(), state.sources.are_starting, plan)
}

/// Whether the source that the lane is named after may yet read some of it.
fn source_is_reading(state: &State, lane: &LaneName) -> bool {
    state.sources.are_starting
        || state.sources.feeds.values().any(|feed| *feed.name == *lane.source() && !feed.exhausted)
}

fn is_durable(state: &State, node: &str) -> bool {
    state.flow.nodes().any(|(id, _)| state.flow.stores_for(id).is_some_and(|own| **own == *node))
}

impl Inlet {
    /// Returns the current view, and takes the news out of the state. The reader then counts as
    /// busy, so the run cannot finish before it calls [`wait_for_change`](Self::wait_for_change).
    pub fn view(&self) -> View {
        let mut state = self.shared.lock();
        let mut phase = Phase::Stopping { deadline: std::time::Instant::now() };
        if let Some(feed) = state.sources.feeds.get_mut(&self.feed) {
            (feed.exhausted, phase) = (false, feed.phase);
            feed.cuts.clear();
        }
        let feeders = state.flow.queue_feeders();
        let mut expected: Vec<_> =
            feeders.map(|(_, node, lane)| QueueKey::new(node, lane)).collect();
        expected.dedup();
        let last = state.flow.last_save();
        let save = last + u64::from(state.flow.has_saved(last));
        let stamp = Stamp { shape: shape(&state), save };
        View { phase, news: std::mem::take(&mut state.stored), expected, stamp }
    }

    /// Blocks until there is news or room, or the stamp has changed. `all_open` says that every
    /// queue with records on disk has a lane, so that the run may end when the lanes do.
    pub fn wait_for_change(&self, since: Stamp, all_open: bool, timeout: Option<Duration>) {
        self.with_feed(|feed| feed.exhausted = all_open);
        // A lane that opens or closes changes the shape, so this need not be asked again.
        let has_lanes = self.shared.lock().sources.lanes.values().any(|it| it.feed == self.feed);
        self.wait_or(timeout, move |state| {
            !state.stored.is_empty()
                || shape(state) != since.shape
                || (state.flow.has_saved(since.save) && has_lanes)
        });
    }

    /// Opens a lane that enters at the queue's node, or returns `None` if there is no such node.
    /// The lane gets ticks if the node's queue is durable, because it then continues the source's
    /// lane. After `had_last_tick` it gets them only if the source is reading again.
    pub fn open_queue(&self, key: &QueueKey, had_last_tick: bool) -> Option<LaneId> {
        let mut state = self.shared.lock();
        let node = state.flow.node(&key.node)?;
        let ticks = is_durable(&state, &key.node)
            && (!had_last_tick || source_is_reading(&state, &key.lane));
        let entry = if ticks { Entry::Stored(node) } else { Entry::Replay(node) };
        let setup = LaneSetup { has_backlog: true, ..LaneSetup::default() };
        Some(self.open_lane(&mut state, entry, key.lane.clone(), setup))
    }

    pub fn source_is_reading(&self, lane: &LaneName) -> bool {
        source_is_reading(&self.shared.lock(), lane)
    }

    pub fn has_ended(&self, lane: LaneId) -> bool {
        self.shared.lock().flow.has_ended(lane)
    }

    /// Admits stored records. Returns false if the run or the lane has ended, or the lane has stopped
    /// for a transaction. The caller must not take records that never got in for finished ones.
    pub fn restore(&self, lane: LaneId, arrival: Arrival) -> bool {
        let mut state = self.shared.lock();
        let is_open = state.lifecycle.stage < Stage::Stopping
            && !state.flow.has_ended(lane)
            && !state.flow.is_stopped_with_source(lane);
        if is_open {
            state.flow.admit(lane, arrival, self.shared.now());
        }
        is_open
    }

    /// Ends each of the `drained` lanes that can get no more records. These lanes have nothing left
    /// to read on disk, and `is_all` says that no other lane has either.
    pub fn end_queues(&self, drained: &[(LaneId, &QueueKey)], is_all: bool) {
        let mut state = self.shared.lock();
        if !state.stored.is_empty() || state.lifecycle.stage != Stage::Running {
            return;
        }
        let fed: Vec<_> =
            state.flow.queue_feeders().map(|(_, node, lane)| QueueKey::new(node, lane)).collect();
        let mut ending = Vec::new();
        for (lane, key) in drained {
            let awaited = is_durable(&state, &key.node) && source_is_reading(&state, &key.lane);
            ending.extend((!awaited && !fed.contains(key)).then_some(*lane));
        }
        // The queues on a cycle feed each other, so none would ever end unless one is ended first.
        if ending.is_empty() && is_all && self.is_settled(&state) {
            let lane_of = |key| drained.iter().find(|(_, own)| *own == key).map(|(lane, _)| *lane);
            ending.extend(fed.iter().find_map(lane_of));
        }
        ending.into_iter().for_each(|lane| state.flow.end(lane));
    }

    /// Whether the sources are done, and the only open lanes are these, empty and not ended.
    fn is_settled(&self, state: &State) -> bool {
        !state.sources.are_starting
            && state.provisional.is_empty()
            && state.flow.has_saved(state.flow.last_save())
            && state.sources.feeds.iter().all(|(&id, feed)| id == self.feed || feed.exhausted)
            && state.flow.lanes().into_iter().all(|lane| {
                state.sources.lanes.get(&lane).is_some_and(|lane| lane.feed == self.feed)
                    && state.flow.is_empty(lane)
                    && !state.flow.has_ended(lane)
            })
    }

    /// Returns the lane's unfinished records, and the number of a save. The lane's other records
    /// may be deleted only once that save is stored, because it may hold their state writes.
    /// If the lane rolls, they must also be in the set that is returned.
    pub fn unfinished(&self, lane: LaneId) -> (Vec<Unfinished>, Option<Finished>, u64) {
        let State { flow, .. } = &*self.shared.lock();
        (flow.unfinished(lane), flow.rolled_records(lane).cloned(), flow.last_save())
    }

    pub fn has_saved(&self, save: u64) -> bool {
        self.shared.lock().flow.has_saved(save)
    }
}
