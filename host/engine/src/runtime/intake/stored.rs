//! The flow, as the reader of the data directory sees it. Each method is one step under the lock.

use std::sync::Arc;
use std::time::Duration;

use headrace_connectors::Phase;
use headrace_core::{Arrival, Entry, LaneId, Unfinished};

use super::Inlet;
use crate::runtime::Stage;
use crate::runtime::shared::State;
use crate::stored::{News, QueueKey};

/// How things stand, and what is new.
pub(crate) struct View {
    pub phase: Phase,
    pub news: News,
    /// The durable queues that open lanes lead to, earlier nodes first.
    pub expected: Vec<QueueKey>,
    /// For [`Inlet::wait_for_change`].
    pub stamp: Stamp,
}

/// Differs once a lane or a source has begun or ended, after a reload, or once a checkpoint is stored.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    shape: Shape,
    checkpoint: u64,
}

type Shape = (usize, Option<LaneId>, usize, bool, usize);

fn shape(state: &State) -> Shape {
    let reading = state.feeds.values().filter(|feed| feed.node.is_some() && !feed.exhausted);
    let (newest, plan) = (state.lanes.keys().next_back().copied(), Arc::as_ptr(&state.plan).addr());
    (state.lanes.len(), newest, reading.count(), state.hiring, plan)
}

/// Whether the source that the lane is named after may yet read some of it.
fn source_is_reading(state: &State, lane: &str) -> bool {
    let source = lane.split('/').next().unwrap_or_default();
    state.hiring || state.feeds.values().any(|feed| *feed.name == *source && !feed.exhausted)
}

fn is_durable(state: &State, node: &str) -> bool {
    state.flow.nodes().any(|(id, _)| state.flow.stores_for(id).is_some_and(|own| **own == *node))
}

impl Inlet {
    /// Takes the news. The run cannot end before [`wait_for_change`](Self::wait_for_change).
    pub fn view(&self) -> View {
        let mut state = self.shared.lock();
        let mut phase = Phase::Stopping { deadline: std::time::Instant::now() };
        if let Some(feed) = state.feeds.get_mut(&self.feed) {
            (feed.exhausted, phase) = (false, feed.phase);
            feed.watermarks.clear();
        }
        let feeders = state.flow.queue_feeders();
        let mut expected: Vec<_> =
            feeders.map(|(_, node, lane)| QueueKey::new(node, lane)).collect();
        expected.dedup();
        let last = state.flow.last_checkpoint();
        let checkpoint = last + u64::from(state.flow.has_checkpointed(last));
        let stamp = Stamp { shape: shape(&state), checkpoint };
        View { phase, news: std::mem::take(&mut state.stored), expected, stamp }
    }

    /// Blocks until there is news or room, or the stamp has changed. If `all_open`, whatever waits
    /// on disk has a lane, so the run may end when the lanes do.
    pub fn wait_for_change(&self, since: Stamp, all_open: bool, timeout: Option<Duration>) {
        self.with_feed(|feed| feed.exhausted = all_open);
        let own = self.feed;
        self.wait_or(timeout, move |state| {
            let has_lanes = || state.lanes.values().any(|lane| lane.feed == own);
            !state.stored.is_empty()
                || shape(state) != since.shape
                || (state.flow.has_checkpointed(since.checkpoint) && has_lanes())
        });
    }

    /// Opens a lane that enters at the queue's node, or returns `None` if there is no such node.
    /// It gets ticks if it stands in for the source's lane, which `had_last_tick` rules out
    /// unless that is being read again.
    pub fn open_queue(&self, key: &QueueKey, had_last_tick: bool) -> Option<LaneId> {
        let mut state = self.shared.lock();
        let node = state.flow.node(&key.node)?;
        let ticks = is_durable(&state, &key.node)
            && (!had_last_tick || source_is_reading(&state, &key.lane));
        let entry = if ticks { Entry::Stored(node) } else { Entry::Replay(node) };
        Some(self.open_lane(&mut state, entry, &key.lane))
    }

    pub fn source_is_reading(&self, lane: &str) -> bool {
        source_is_reading(&self.shared.lock(), lane)
    }

    pub fn has_ended(&self, lane: LaneId) -> bool {
        self.shared.lock().flow.has_ended(lane)
    }

    /// Returns false if the records did not get in, because the run or the node has ended. They
    /// would otherwise look finished.
    pub fn restore(&self, lane: LaneId, arrival: Arrival) -> bool {
        let mut state = self.shared.lock();
        let is_open = state.stage < Stage::Stopping && !state.flow.has_ended(lane);
        if is_open {
            state.flow.admit(lane, arrival, self.shared.now());
        }
        is_open
    }

    /// Ends those of the `drained` lanes, which have nothing left on disk, that can get no more.
    /// `is_all` says that no other lane has anything on disk.
    pub fn end_queues(&self, drained: &[(LaneId, &QueueKey)], is_all: bool) {
        let mut state = self.shared.lock();
        if !state.stored.is_empty() || state.stage != Stage::Running {
            return;
        }
        let fed: Vec<_> =
            state.flow.queue_feeders().map(|(_, node, lane)| QueueKey::new(node, lane)).collect();
        let mut ending = Vec::new();
        for (lane, key) in drained {
            let awaited = is_durable(&state, &key.node) && source_is_reading(&state, &key.lane);
            ending.extend((!awaited && !fed.contains(key)).then_some(*lane));
        }
        // The queues on a cycle feed each other, so one has to go first.
        if ending.is_empty() && is_all && self.is_settled(&state) {
            let lane_of = |key| drained.iter().find(|(_, own)| *own == key).map(|(lane, _)| *lane);
            ending.extend(fed.iter().find_map(lane_of));
        }
        ending.into_iter().for_each(|lane| state.flow.end(lane));
    }

    /// Whether the sources are done, and the only open lanes are these, empty and not ended.
    fn is_settled(&self, state: &State) -> bool {
        !state.hiring
            && state.feeds.iter().all(|(&id, feed)| id == self.feed || feed.exhausted)
            && state.flow.lanes().into_iter().all(|lane| {
                state.lanes.get(&lane).is_some_and(|lane| lane.feed == self.feed)
                    && state.flow.is_empty(lane)
                    && !state.flow.has_ended(lane)
            })
    }

    /// What the lane has not finished, and the checkpoint that must be stored before the rest may
    /// be forgotten, since it holds their state writes.
    pub fn unfinished(&self, lane: LaneId) -> (Vec<Unfinished>, u64) {
        let state = self.shared.lock();
        (state.flow.unfinished(lane), state.flow.last_checkpoint())
    }

    pub fn has_checkpointed(&self, checkpoint: u64) -> bool {
        self.shared.lock().flow.has_checkpointed(checkpoint)
    }
}
