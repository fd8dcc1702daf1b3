//! The flow as sources see it.

mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::anyhow;
use headrace_connectors::{CuttingIntake, Intake, Phase, Source, Watermark};
use headrace_core::{Arrival, Checkpoint, Entry, LaneId, NodeId, Position, Room};

use super::Stage;
use super::cuts::Cuts;
use super::shared::{Shared, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FeedId(u64);

/// One run of one source.
pub(super) struct Feed {
    pub name: Arc<str>,
    /// `None` for what comes back from the data directory.
    pub node: Option<NodeId>,
    phase: Phase,
    /// It has nothing more to read.
    pub exhausted: bool,
    /// A reload is replacing it, so what it admits is ignored.
    pub retired: bool,
    pub waiting_for: Option<String>,
    /// Those that it has not taken yet.
    watermarks: BTreeMap<LaneId, Position>,
    /// The lanes that had no room when it last asked.
    starved: BTreeSet<LaneId>,
    pub woken: bool,
    /// For a source that commits in transactions.
    pub cuts: Option<Cuts>,
}

pub(super) struct OpenLane {
    pub feed: FeedId,
    pub lag: Option<u64>,
    /// The last one published.
    watermark: Option<Position>,
}

impl Feed {
    pub fn set_phase(&mut self, phase: Phase) {
        // One that a reload has told to stop keeps its deadline.
        if !matches!(self.phase, Phase::Stopping { .. }) {
            (self.phase, self.woken) = (phase, true);
        }
    }
}

impl State {
    /// Hands a stored checkpoint's watermarks to their sources.
    pub(super) fn publish(&mut self, checkpoint: &Checkpoint) {
        for &(id, position) in &checkpoint.watermarks {
            let Some(lane) = self.lanes.get_mut(&id) else { continue };
            lane.watermark = Some(position);
            if let Some(feed) = self.feeds.get_mut(&lane.feed) {
                feed.watermarks.insert(id, position);
                feed.woken = true;
            }
        }
        checkpoint.closed.iter().for_each(|lane| _ = self.lanes.remove(lane));
    }

    pub(super) fn withdraw(&mut self, lane: LaneId) -> Option<Watermark> {
        self.flow.withdraw(lane);
        let OpenLane { feed, watermark, .. } = self.lanes.remove(&lane)?;
        self.feeds.entry(feed).and_modify(|feed| _ = feed.watermarks.remove(&lane));
        watermark.map(|position| Watermark { lane, position })
    }
}

pub(super) fn start(
    shared: &Arc<Shared>,
    state: &mut State,
    name: Arc<str>,
    source: Box<dyn Source>,
) {
    let node = state.flow.node(&name);
    Inlet::start(shared, state, name, node, |inlet| source.run(inlet));
}

/// One source's way into the flow.
pub(crate) struct Inlet {
    pub(super) shared: Arc<Shared>,
    pub(super) feed: FeedId,
}

impl Inlet {
    /// Runs `read` on a thread of its own, as [`Source::run`] describes.
    pub fn start(
        shared: &Arc<Shared>,
        state: &mut State,
        name: Arc<str>,
        node: Option<NodeId>,
        read: impl FnOnce(Arc<Self>) -> anyhow::Result<()> + Send + 'static,
    ) -> Arc<Self> {
        static FEEDS: AtomicU64 = AtomicU64::new(0);
        let id = FeedId(FEEDS.fetch_add(1, Ordering::Relaxed));
        let inlet = Arc::new(Self { shared: shared.clone(), feed: id });
        if state.stage != Stage::Running {
            return inlet;
        }
        let feed = Feed {
            name: name.clone(),
            node,
            phase: Phase::Running,
            exhausted: false,
            retired: false,
            waiting_for: None,
            watermarks: BTreeMap::new(),
            starved: BTreeSet::new(),
            woken: false,
            cuts: None,
        };
        state.feeds.insert(id, feed);
        state.connectors += 1;

        let own = inlet.clone();
        shared.spawn(&name.clone(), move |shared| {
            let result = read(own);
            let mut state = shared.lock();
            state.connectors -= 1;
            let was_told = state.feeds.remove(&id).is_none_or(|feed| feed.phase != Phase::Running);
            match result {
                Err(error) => state.fail(error.context(format!("`{name}` stopped"))),
                Ok(()) if !was_told => state.fail(anyhow!("`{name}` stopped before the flow did")),
                Ok(()) => {}
            }
        });
        inlet
    }

    fn with_feed<T: Default>(&self, change: impl FnOnce(&mut Feed) -> T) -> T {
        self.shared.lock().feeds.get_mut(&self.feed).map(change).unwrap_or_default()
    }

    /// [`Intake::wait`], which also ends when `other` is true.
    fn wait_or(&self, timeout: Option<Duration>, other: impl Fn(&State) -> bool + Send + 'static) {
        let (id, mut state) = (self.feed, self.shared.lock());
        state.wait_until(timeout.map(|timeout| self.shared.now() + timeout), move |state| {
            state.feeds.get(&id).is_none_or(|feed| {
                feed.woken
                    || (!feed.retired
                        && feed.starved.iter().any(|&lane| !state.flow.room(lane).is_empty()))
                    || other(state)
            })
        });
        let State { feeds, flow, lanes, .. } = &mut *state;
        if let Some(feed) = feeds.get_mut(&id) {
            feed.woken = false;
            feed.starved.retain(|lane| lanes.contains_key(lane) && flow.room(*lane).is_empty());
        }
    }

    fn open_lane(&self, state: &mut State, entry: Entry, name: &str) -> LaneId {
        let lane = state.flow.open(entry, name);
        state.lanes.insert(lane, OpenLane { feed: self.feed, lag: None, watermark: None });
        lane
    }
}

impl Intake for Inlet {
    fn open(&self, name: &str) -> LaneId {
        let mut state = self.shared.lock();
        let feed = state.feeds.get(&self.feed).filter(|feed| !feed.retired);
        let Some((node, source)) = feed.and_then(|feed| Some((feed.node?, &feed.name))) else {
            // No lane has this id, so whatever is done with it does nothing.
            return LaneId(0);
        };
        let name = if name.is_empty() { source.to_string() } else { format!("{source}/{name}") };
        self.open_lane(&mut state, Entry::Source(node), &name)
    }

    fn room(&self, lane: LaneId) -> Room {
        let mut state = self.shared.lock();
        let Some(feed) = state.feeds.get(&self.feed).filter(|feed| !feed.retired) else {
            return Room::default();
        };
        let room = state.flow.room(lane);
        if room.is_empty() && !feed.starved.contains(&lane) {
            state.feeds.entry(self.feed).and_modify(|feed| _ = feed.starved.insert(lane));
        }
        room
    }

    fn admit(&self, lane: LaneId, arrival: Arrival) {
        let mut state = self.shared.lock();
        let state = &mut *state;
        let feed = state.feeds.get_mut(&self.feed);
        if let Some(feed) = feed.filter(|feed| !feed.retired && state.stage < Stage::Stopping) {
            // The room that it was told of is used up, and it must ask again.
            feed.woken |= !arrival.batch.is_empty();
            state.flow.admit(lane, arrival, self.shared.now());
        }
    }

    fn end(&self, lane: LaneId) {
        self.shared.lock().flow.end(lane);
    }

    fn exhausted(&self) {
        self.with_feed(|feed| feed.exhausted = true);
    }

    fn watermarks(&self) -> Vec<Watermark> {
        let mut state = self.shared.lock();
        if state.feeds.get(&self.feed).is_none_or(|feed| feed.watermarks.is_empty()) {
            return Vec::new();
        }
        let taken =
            state.feeds.get_mut(&self.feed).map(|feed| std::mem::take(&mut feed.watermarks));
        taken.into_iter().flatten().map(|(lane, position)| Watermark { lane, position }).collect()
    }

    fn revoke(&self, lanes: &[LaneId], grace: Duration) -> Vec<Watermark> {
        let mut state = self.shared.lock();
        // The lanes' next owner must find the state of all that is committed.
        self.quiesce(&mut state, lanes, grace);
        let untaken =
            state.feeds.get(&self.feed).map(|feed| feed.watermarks.clone()).unwrap_or_default();
        let last = |&lane: &LaneId| {
            // A lane that has closed meanwhile is known by its untaken watermark alone.
            state
                .withdraw(lane)
                .or(untaken.get(&lane).map(|&position| Watermark { lane, position }))
        };
        let last = lanes.iter().filter_map(last).collect();
        self.forget_cuts(&mut state, lanes);
        last
    }

    fn phase(&self) -> Phase {
        let gone = || Phase::Stopping { deadline: std::time::Instant::now() };
        self.shared.lock().feeds.get(&self.feed).map_or_else(gone, |feed| feed.phase)
    }

    fn wait(&self, timeout: Option<Duration>) {
        self.wait_or(timeout, |_| false);
    }

    fn wake(&self) {
        self.with_feed(|feed| feed.woken = true);
    }

    fn waiting_for(&self, reason: Option<&str>) {
        let changed = self.with_feed(|feed| {
            let changed = feed.waiting_for.as_deref() != reason;
            feed.waiting_for = reason.map(str::to_owned);
            changed.then(|| feed.name.clone())
        });
        if let Some(node) = changed {
            self.shared.journal.waiting(&node, reason);
        }
    }

    fn cutting(self: Arc<Self>) -> Option<Arc<dyn CuttingIntake>> {
        Some(self)
    }

    fn report_lag(&self, lane: LaneId, records: u64) {
        self.shared.lock().lanes.entry(lane).and_modify(|lane| lane.lag = Some(records));
    }
}
