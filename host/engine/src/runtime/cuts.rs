//! The flow as a source sees it that commits state and output together with its positions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use headrace_connectors::CuttingIntake;
use headrace_core::{Checkpoint, HostFault, LaneId, Scope, StateStore, Writes};

use super::intake::Inlet;
use super::shared::{Locked, State};
use super::{GRACE, Stage};

/// What the runtime keeps for such a source.
#[derive(Default)]
pub(super) struct Cuts {
    /// Stored writes that it has not taken yet.
    writes: Vec<Writes>,
    /// Lanes that it has stopped, and that had something unfinished at the last checkpoint.
    stopping: BTreeSet<LaneId>,
    still: BTreeSet<LaneId>,
}

impl State {
    /// The stopped lanes of which a checkpoint that is taken now leaves nothing behind.
    pub(super) fn becoming_still(&self) -> Vec<LaneId> {
        let cuts = self.feeds.values().filter_map(|feed| feed.cuts.as_ref());
        cuts.flat_map(|cuts| &cuts.stopping).copied().filter(|&lane| self.is_spent(lane)).collect()
    }

    /// Hands sources a stored checkpoint's writes, and the lanes that it has made still.
    pub(super) fn publish_cuts(&mut self, checkpoint: &Checkpoint, still: &[LaneId]) {
        for feed in self.feeds.values_mut() {
            let Some(cuts) = &mut feed.cuts else { continue };
            let before = (cuts.writes.len(), cuts.still.len());
            for Writes { scope, writes } in &checkpoint.writes {
                let lane = scope.lane.strip_prefix(&*feed.name).and_then(|it| it.strip_prefix('/'));
                let scope = lane.map(|lane| Scope { node: scope.node.clone(), lane: lane.into() });
                cuts.writes.extend(scope.map(|scope| Writes { scope, writes: writes.clone() }));
            }
            cuts.still.extend(still.iter().filter(|lane| cuts.stopping.remove(lane)));
            feed.woken |=
                before != (cuts.writes.len(), cuts.still.len()) || !checkpoint.closed.is_empty();
        }
    }

    /// A lane that has ended may still be given a last tick, so it is still only once it has closed.
    fn is_spent(&self, lane: LaneId) -> bool {
        self.flow.is_empty(lane) && !self.flow.has_ended(lane)
    }
}

impl Inlet {
    /// Stops these lanes, and waits until they get no further and that much is stored.
    pub(super) fn quiesce(&self, state: &mut Locked<'_>, lanes: &[LaneId], grace: Duration) {
        lanes.iter().for_each(|&lane| state.flow.set_stopped(lane, true));
        let lanes = lanes.to_vec();
        state.wait_until(Some(self.shared.now() + grace), move |state| {
            state.stage >= Stage::Stopping || lanes.iter().all(|&lane| state.flow.is_quiet(lane))
        });
        if state.stage != Stage::Stopped {
            let wanted = state.flow.next_checkpoint();
            state.wait_until(Some(self.shared.now() + GRACE), move |state| {
                state.stage == Stage::Stopped || state.flow.has_checkpointed(wanted)
            });
        }
    }

    /// Makes sure that no write of these withdrawn lanes is stored after the call.
    pub(super) fn forget_cuts(&self, state: &mut Locked<'_>, lanes: &[LaneId]) {
        let Some(cuts) = self.cuts(state) else { return };
        cuts.forget(lanes);
        self.quiesce(state, &[], Duration::ZERO);
    }

    fn cuts<'a>(&self, state: &'a mut State) -> Option<&'a mut Cuts> {
        state.feeds.get_mut(&self.feed)?.cuts.as_mut()
    }
}

impl Cuts {
    fn forget(&mut self, lanes: &[LaneId]) {
        for lane in lanes {
            self.stopping.remove(lane);
            self.still.remove(lane);
        }
    }
}

impl CuttingIntake for Inlet {
    fn state(&self) -> Arc<dyn StateStore> {
        let source = self.shared.lock().feeds.get(&self.feed).map(|feed| feed.name.clone());
        Arc::new(SourceState { source: source.unwrap_or_default(), all: self.shared.data.state() })
    }

    fn keep_writes(&self) {
        self.shared
            .lock()
            .feeds
            .entry(self.feed)
            .and_modify(|feed| feed.cuts = Some(Cuts::default()));
    }

    fn writes(&self) -> Vec<Writes> {
        self.cuts(&mut self.shared.lock())
            .map(|cuts| std::mem::take(&mut cuts.writes))
            .unwrap_or_default()
    }

    fn stop(&self, lanes: &[LaneId]) {
        let mut state = self.shared.lock();
        lanes.iter().for_each(|&lane| state.flow.set_stopped(lane, true));
        if let Some(cuts) = self.cuts(&mut state) {
            cuts.stopping.extend(lanes.iter().filter(|lane| !cuts.still.contains(lane)));
        }
        if state.stage != Stage::Stopped {
            state.flow.next_checkpoint();
        }
    }

    fn still(&self, lanes: &[LaneId]) -> Vec<LaneId> {
        let state = self.shared.lock();
        let Some(cuts) = state.feeds.get(&self.feed).and_then(|feed| feed.cuts.as_ref()) else {
            return Vec::new();
        };
        // After the last checkpoint there is none to say so.
        let is_final = state.stage == Stage::Stopped && state.flow.is_checkpointed();
        let is_still = |lane: &LaneId| {
            !state.lanes.contains_key(lane)
                || ((is_final || cuts.still.contains(lane)) && state.is_spent(*lane))
        };
        lanes.iter().copied().filter(is_still).collect()
    }

    fn resume(&self, lanes: &[LaneId]) {
        let mut state = self.shared.lock();
        lanes.iter().for_each(|&lane| state.flow.set_stopped(lane, false));
        self.cuts(&mut state).into_iter().for_each(|cuts| cuts.forget(lanes));
    }

    fn finish(&self, lanes: &[LaneId], grace: Duration) {
        self.stop(lanes);
        self.quiesce(&mut self.shared.lock(), lanes, grace);
    }
}

/// The stored state, under the names that one source gives its lanes.
struct SourceState {
    source: Arc<str>,
    all: Arc<dyn StateStore>,
}

impl SourceState {
    fn scope(&self, own: &Scope) -> Scope {
        Scope { node: own.node.clone(), lane: format!("{}/{}", self.source, own.lane).into() }
    }
}

impl StateStore for SourceState {
    fn get(
        &self,
        scope: &Scope,
        keys: &[&[u8]],
        now_ms: i64,
    ) -> Result<Vec<Option<Bytes>>, HostFault> {
        self.all.get(&self.scope(scope), keys, now_ms)
    }

    fn scan(
        &self,
        scope: &Scope,
        prefix: &[u8],
        after: Option<&[u8]>,
        limit: usize,
        now_ms: i64,
    ) -> Result<Vec<(Bytes, Bytes)>, HostFault> {
        self.all.scan(&self.scope(scope), prefix, after, limit, now_ms)
    }

    fn store(&self, writes: &[Writes], now_ms: i64) -> Result<(), HostFault> {
        let renamed =
            |own: &Writes| Writes { scope: self.scope(&own.scope), writes: own.writes.clone() };
        self.all.store(&writes.iter().map(renamed).collect::<Vec<_>>(), now_ms)
    }

    fn exceeds(&self, node: &str, limit: u64, now_ms: i64) -> bool {
        self.all.exceeds(node, limit, now_ms)
    }
}
