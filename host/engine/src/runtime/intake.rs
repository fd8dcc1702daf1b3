//! The flow as sources see it.

mod replays;
mod source_state;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::anyhow;
use headrace_connector::{Committer, Context, Flush, Intake, Phase, Source, SourceState};
use headrace_core::{
    Arrival, Cut, Entry, Event, LaneId, LaneName, LaneSetup, NodeId, RollId, Room, Save, Stream,
};
use headrace_plan::Delivery;
use headrace_store::Positions;

pub(crate) use self::replays::LoggerStatus;
pub(super) use self::replays::Replays;
use self::source_state::StateOfSource;
use super::masking::mask_arrival;
use super::saves::LocalCommitter;
use super::shared::{Locked, Shared};
use super::state::{Sources, State};
use super::{GRACE, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FeedId(u64);

/// The runtime's record of one running source. A source that a reload replaces gets a new feed.
pub(super) struct Feed {
    pub name: Arc<str>,
    /// The source's node, or `None` for the reader that brings records back from the data directory.
    pub node: Option<NodeId>,
    phase: Phase,
    /// The source has nothing more to read.
    pub exhausted: bool,
    /// A drain waits for the source to admit the records that it keeps.
    pub holds_drain: bool,
    /// A reload is replacing or removing the source, so the records that it admits are ignored.
    pub retired: bool,
    /// New settings from a reload, which the source has yet to take.
    update: Option<Context>,
    /// The source's lanes were opened under settings that a reload has changed, so the records that
    /// it admits are ignored until it calls `updated`.
    is_outdated: bool,
    pub waiting_for: Option<String>,
    /// The cuts that the source has not taken yet, merged into one for each lane.
    cuts: BTreeMap<LaneId, Cut>,
    committer: Option<Arc<dyn LocalCommitter>>,
    /// The source is woken when the save with this number has been stored.
    awaited: Option<u64>,
    /// The lanes that had no room when the source last asked. It is woken when one of them gets room.
    starved: BTreeSet<LaneId>,
    /// What an edit is waiting for the source to do.
    pub flush: Option<Flush>,
    pub woken: bool,
}

pub(super) struct OpenLane {
    pub feed: FeedId,
    pub lag: Option<u64>,
    /// Its source's. The lane keeps it, because its records go on finishing if the source fails.
    pub committer: Option<Arc<dyn LocalCommitter>>,
}

impl Feed {
    fn is_read(&self) -> bool {
        !self.retired && !self.is_outdated
    }

    pub fn set_phase(&mut self, phase: Phase) {
        // A source that a reload has already told to stop keeps the deadline that it was given then.
        if !matches!(self.phase, Phase::Stopping { .. }) {
            (self.phase, self.woken) = (phase, true);
        }
    }
}

impl State {
    /// Hands a stored save's cuts to their sources.
    pub(super) fn publish(&mut self, save: Save) {
        for cut in save.cuts {
            let lane = self.sources.lanes.get(&cut.lane);
            let Some(feed) = lane.and_then(|lane| self.sources.feeds.get_mut(&lane.feed)) else {
                continue;
            };
            feed.woken = true;
            match feed.cuts.get_mut(&cut.lane) {
                Some(untaken) => untaken.absorb(cut),
                None => drop(feed.cuts.insert(cut.lane, cut)),
            }
        }
        for lane in save.closed {
            self.sources.lanes.remove(&lane);
            self.sources.replays.forget(lane);
            self.rolls.forget(lane);
        }
        for feed in self.sources.feeds.values_mut() {
            let reached = feed.awaited.take_if(|number| self.flow.has_saved(*number));
            feed.woken |= reached.is_some();
        }
    }

    /// Gives a running source new settings, and stops the lanes that it opened under the old ones.
    pub(super) fn update_source(&mut self, context: Context) {
        let node = self.flow.node(&context.node);
        let Some((id, feed)) = self.sources.feeds.iter_mut().find(|(_, feed)| feed.node == node)
        else {
            return;
        };
        (feed.update, feed.is_outdated, feed.woken) = (Some(context), true, true);
        let own = self.sources.lanes.iter().filter(|(_, lane)| lane.feed == *id);
        own.for_each(|(&lane, _)| self.flow.stop(lane));
    }

    /// If there is none, the source is woken when there is.
    fn room(&mut self, feed: FeedId, lane: LaneId) -> Room {
        let Some(feed) = self.sources.feeds.get_mut(&feed).filter(|feed| feed.is_read()) else {
            return Room::default();
        };
        let room = self.flow.room(lane);
        if room.is_empty() {
            feed.starved.insert(lane);
        }
        room
    }

    /// Whether the lane's last transaction is made up already. A source can be told that there is room
    /// just before a stop drains the lane. The outputs of what it then admits would be committed with
    /// a cut that lacks their records, so those records are left for the next run.
    fn has_last_transaction(&self, lane: LaneId) -> bool {
        self.plan.delivery == Delivery::ExactlyOnce && self.flow.is_drained_for_good(lane)
    }

    pub(super) fn withdraw(&mut self, lane: LaneId) {
        for lane in self.sources.replays.logged_by(&[lane]).into_iter().chain([lane]) {
            self.flow.withdraw(lane);
            self.sources.lanes.remove(&lane);
            self.rolls.forget(lane);
        }
        self.show_outages();
        self.sources.replays.forget(lane);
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
    /// The source's name.
    name: Arc<str>,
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
        let inlet = Arc::new(Self { shared: shared.clone(), feed: id, name: name.clone() });
        if state.lifecycle.stage != Stage::Running {
            return inlet;
        }
        let feed = Feed {
            name: name.clone(),
            node,
            phase: Phase::Running,
            exhausted: false,
            holds_drain: false,
            retired: false,
            update: None,
            is_outdated: false,
            waiting_for: None,
            cuts: BTreeMap::new(),
            committer: None,
            awaited: None,
            starved: BTreeSet::new(),
            flush: None,
            woken: false,
        };
        state.sources.feeds.insert(id, feed);

        let own = inlet.clone();
        state.lifecycle.spawn_connector(shared, &name.clone(), move |shared| {
            let result = read(own);
            let mut state = shared.lock();
            state.lifecycle.connector_threads -= 1;
            let was_told =
                state.sources.feeds.remove(&id).is_none_or(|feed| feed.phase != Phase::Running);
            match result {
                Err(error) => {
                    let cause = format!("{error:#}");
                    state.lifecycle.fail(anyhow!(
                        "`{name}` stopped: {}",
                        shared.secrets.mask(Some(&name), &cause)
                    ));
                }
                Ok(()) if !was_told => {
                    state.lifecycle.fail(anyhow!("`{name}` stopped before the flow did"))
                }
                Ok(()) => {}
            }
        });
        inlet
    }

    fn with_feed<T: Default>(&self, change: impl FnOnce(&mut Feed) -> T) -> T {
        self.shared.lock().sources.feeds.get_mut(&self.feed).map(change).unwrap_or_default()
    }

    /// Like [`Intake::wait`], but also returns as soon as `other` is true.
    fn wait_or(&self, timeout: Option<Duration>, other: impl Fn(&State) -> bool + Send + 'static) {
        let (id, mut state) = (self.feed, self.shared.lock());
        state.wait_until(timeout.map(|timeout| self.shared.now() + timeout), move |state| {
            state.sources.feeds.get(&id).is_none_or(|feed| {
                feed.woken
                    || (feed.is_read()
                        && feed.starved.iter().any(|&lane| !state.flow.room(lane).is_empty()))
                    || other(state)
            })
        });
        let State { sources: Sources { feeds, lanes, .. }, flow, .. } = state.quietly();
        if let Some(feed) = feeds.get_mut(&id) {
            feed.woken = false;
            feed.starved.retain(|lane| lanes.contains_key(lane) && flow.room(*lane).is_empty());
        }
    }

    fn open_lane(
        &self,
        state: &mut State,
        entry: Entry,
        name: LaneName,
        setup: LaneSetup,
    ) -> LaneId {
        let commits_rolls = setup.roll.is_some();
        let lane = state.flow.open_with(entry, name, setup);
        if commits_rolls {
            state.rolls.keep_at_source(lane);
        }
        let committer = state.sources.feeds.get(&self.feed).and_then(|feed| feed.committer.clone());
        state.sources.lanes.insert(lane, OpenLane { feed: self.feed, lag: None, committer });
        lane
    }

    pub fn commit_locally_with(&self, committer: Arc<dyn LocalCommitter>) {
        self.with_feed(|feed| feed.committer = Some(committer));
    }
}

/// Puts the bookmarks of a source's committer under the source's name.
struct BookmarkCommitter {
    source: Arc<str>,
    committer: Arc<dyn Committer>,
}

impl LocalCommitter for BookmarkCommitter {
    fn add_position(&self, cut: &Cut, positions: &mut Positions) {
        positions.bookmarks.push((self.source.clone(), self.committer.bookmarks(cut)));
    }
}

impl Intake for Inlet {
    fn open(&self, name: &str, setup: LaneSetup) -> LaneId {
        let mut state = self.shared.lock();
        let feed = state.sources.feeds.get(&self.feed).filter(|feed| feed.is_read());
        let Some(node) = feed.and_then(|feed| feed.node) else {
            return state.flow.unused_lane_id();
        };
        let (name, is_logger) = (LaneName::new(&self.name, name), !setup.logged.is_empty());
        let lane = self.open_lane(&mut state, Entry::Source(node), name.clone(), setup);
        if is_logger {
            state.sources.replays.add_logger(lane, name);
        }
        lane
    }

    fn commit_with(&self, committer: Arc<dyn Committer>) {
        let source = self.name.clone();
        self.commit_locally_with(Arc::new(BookmarkCommitter { source, committer }));
    }

    fn room(&self, lane: LaneId) -> Room {
        self.shared.lock().quietly().room(self.feed, lane)
    }

    fn have_room(&self, lanes: &[LaneId]) -> Vec<bool> {
        let mut state = self.shared.lock();
        lanes.iter().map(|&lane| !state.quietly().room(self.feed, lane).is_empty()).collect()
    }

    fn admit(&self, lane: LaneId, mut arrival: Arrival) {
        if !arrival.failed.is_empty() {
            mask_arrival(&self.shared.secrets, &self.name, &mut arrival);
        }
        // The flow would do this too, but under the lock.
        arrival.batch = arrival.batch.unpinned();
        let mut state = self.shared.lock();
        let state = &mut *state;
        let is_open = state.lifecycle.stage < Stage::Stopping && !state.has_last_transaction(lane);
        let feed = state.sources.feeds.get_mut(&self.feed);
        if let Some(feed) = feed.filter(|feed| feed.is_read() && is_open) {
            // These records use up the room that the source was told of, so its next wait must
            // return at once and let it ask again.
            feed.woken |= !arrival.batch.is_empty();
            state.flow.admit(lane, arrival, self.shared.now());
        }
    }

    fn end(&self, lane: LaneId) {
        let mut state = self.shared.lock();
        // If the last records were ignored, the lane has not come to its end.
        let is_read = state.sources.feeds.get(&self.feed).is_some_and(Feed::is_read);
        if !is_read || state.has_last_transaction(lane) {
            return;
        }
        if state.sources.replays.put_off_end(lane) {
            state.stored.note_end_due();
        } else {
            state.flow.end(lane);
        }
    }

    fn exhausted(&self) {
        self.with_feed(|feed| feed.exhausted = true);
        // The source of a crossing may be waiting for this.
        self.shared.lock().sources.feeds.values_mut().for_each(|feed| feed.woken = true);
    }

    fn not_exhausted(&self) {
        self.with_feed(|feed| feed.exhausted = false);
    }

    fn hold_drain(&self, holds: bool) {
        self.with_feed(|feed| feed.holds_drain = holds);
    }

    fn cuts(&self) -> Vec<Cut> {
        let mut state = self.shared.lock();
        let feed = state.quietly().sources.feeds.get_mut(&self.feed);
        let taken = feed.map(|feed| std::mem::take(&mut feed.cuts));
        drop(state);
        taken.into_iter().flat_map(BTreeMap::into_values).collect()
    }

    fn roll_committed(&self, lane: LaneId, roll: RollId) {
        self.shared.lock().rolls.committed(lane, roll);
    }

    fn stop(&self, lanes: &[LaneId]) {
        let mut state = self.shared.lock();
        lanes.iter().for_each(|&lane| state.flow.stop(lane));
    }

    fn resume(&self, lanes: &[LaneId]) {
        let mut state = self.shared.lock();
        if state.sources.feeds.get(&self.feed).is_some_and(Feed::is_read) {
            lanes.iter().for_each(|&lane| state.flow.resume(lane));
        }
    }

    fn finish(&self, lanes: &[LaneId], grace: Duration) {
        let lanes = [lanes, &self.shared.lock().sources.replays.logged_by(lanes)].concat();
        self.stop(&lanes);
        let mut state = self.shared.lock();
        let (deadline, rolling) = (self.shared.now() + grace, lanes.clone());
        let have_finished = move |state: &State| {
            state.lifecycle.stage >= Stage::Stopping
                || lanes.iter().all(|&lane| state.flow.is_quiet(lane))
        };
        state.wait_until(Some(deadline), have_finished.clone());
        let mut is_late = !have_finished(&state);
        let save = |state: &mut Locked<'_>| {
            let wanted = state.flow.next_save();
            state.wait_until(Some(self.shared.now() + GRACE), move |state| {
                state.lifecycle.stage == Stage::Stopped || state.flow.has_saved(wanted)
            });
        };
        save(&mut state);
        // A lane that rolls has been cut only when its files are staged.
        let is_staging = move |state: &State| {
            let is_staging = |&lane| state.flow.withholds_cut(lane) && state.rolls.can_go_on(lane);
            state.lifecycle.stage < Stage::Stopping && rolling.iter().any(is_staging)
        };
        if is_staging(&state) {
            let staging = is_staging.clone();
            state.wait_until(Some(deadline), move |state| !staging(state));
            is_late |= is_staging(&state);
            save(&mut state);
        }
        drop(state);
        if is_late {
            tracing::warn!(
                node = &*self.name,
                "some records did not finish within {grace:?}, so they may be read again"
            );
        }
    }

    fn withdraw(&self, lanes: &[LaneId]) {
        let mut state = self.shared.lock();
        lanes.iter().for_each(|&lane| state.withdraw(lane));
    }

    fn phase(&self) -> Phase {
        let gone = || Phase::Stopping { deadline: std::time::Instant::now() };
        self.shared.lock().sources.feeds.get(&self.feed).map_or_else(gone, |feed| feed.phase)
    }

    fn take_update(&self) -> Option<Context> {
        let mut state = self.shared.lock();
        state.sources.feeds.get(&self.feed)?.update.as_ref()?;
        state.sources.feeds.get_mut(&self.feed)?.update.take()
    }

    fn updated(&self) {
        self.with_feed(|feed| feed.is_outdated = feed.update.is_some());
    }

    fn wait(&self, timeout: Option<Duration>) {
        self.wait_or(timeout, |_| false);
    }

    fn wake(&self) {
        self.with_feed(|feed| feed.woken = true);
    }

    fn waiting_for(&self, reason: Option<&str>) {
        let masked = reason.map(|reason| self.shared.secrets.mask(Some(&self.name), reason));
        let reason = masked.as_deref();
        let changed = self.with_feed(|feed| {
            let changed = feed.waiting_for.as_deref() != reason;
            feed.waiting_for = reason.map(str::to_owned);
            changed.then(|| headrace_core::shown_name(&feed.name).into())
        });
        if let Some(node) = changed {
            self.shared.publish(match reason {
                Some(reason) => Event::Waiting { node, reason: reason.into() },
                None => Event::Resumed { node },
            });
        }
    }

    fn wanted_flush(&self) -> Option<Flush> {
        self.shared.lock().sources.feeds.get(&self.feed)?.flush
    }

    fn flushed(&self, request: Flush) {
        self.with_feed(|feed| feed.flush.take_if(|wanted| *wanted == request));
    }

    fn state(self: Arc<Self>) -> Option<Arc<dyn SourceState>> {
        Some(Arc::new(StateOfSource { all: self.shared.data.state(), inlet: self }))
    }

    fn report_lag(&self, lane: LaneId, records: u64) {
        let mut state = self.shared.lock();
        let state = state.quietly();
        state.sources.lanes.entry(lane).and_modify(|lane| lane.lag = Some(records));
        state.flow.set_lag(lane, Some(records));
    }

    fn forget_lag(&self, lane: LaneId) {
        self.shared.lock().flow.set_lag(lane, None);
    }

    fn report_backlog(&self, lane: LaneId, has_backlog: bool) {
        self.shared.lock().flow.set_backlog(lane, has_backlog);
    }

    fn report_extent(&self, streams: Vec<Stream>) {
        let mut state = self.shared.lock();
        if let Some(node) = state.sources.feeds.get(&self.feed).and_then(|feed| feed.node) {
            state.flow.set_extent(node, streams);
        }
    }

    fn feeders_are_exhausted(&self) -> bool {
        self.shared.lock().are_feeders_exhausted(&self.name)
    }
}
