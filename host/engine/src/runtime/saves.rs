//! The thread that stores each save, and only then hands its cuts to their sources.

use std::sync::Arc;
use std::time::Duration;

use headrace_core::{Cut, LaneId, Pack, Save, Time, Writes};
use headrace_store::Positions;

use super::shared::Shared;
use super::state::State;
use super::{Stage, system_time};

/// The least time between two saves, unless a lane is waiting for one. It is longer after a save
/// with state writes, because storing many at once is cheaper.
const INTERVAL: Duration = Duration::from_millis(10);
const INTERVAL_WITH_WRITES: Duration = Duration::from_millis(100);
/// After a save with many packs. They wait in memory until they are cut, and gain nothing by it.
const INTERVAL_WITH_PACKS: Duration = Duration::from_millis(30);
/// Cutting holds the lock, and takes long when many records have finished and cannot join a cut. The
/// next save waits at least this many times as long as the last took to cut.
const REST_FACTOR: u32 = 10;
const RETRY: Duration = Duration::from_secs(1);

/// Records a lane's cut in the data directory, for a source or queue that keeps its position there.
pub(crate) trait LocalCommitter: Send + Sync {
    /// Adds the cut's position to what the save stores. This is called outside the lock, and only
    /// if the save has state writes or makes entries of a queue final.
    fn add_position(&self, cut: &Cut, positions: &mut Positions);
}

pub(super) fn run(shared: &Arc<Shared>) {
    let mut not_before = Time::default();
    loop {
        let mut state = shared.lock();
        state.wait(move |state| {
            let is_urgent = || state.lifecycle.stage == Stage::Stopping || state.flow.awaits_save();
            match state.lifecycle.stage {
                Stage::Stopped => Some(Time::default()),
                _ if !state.flow.wants_save() => state.flow.roll_alarm(),
                _ if is_urgent() => Some(Time::default()),
                _ => Some(not_before),
            }
        });
        if state.lifecycle.stage == Stage::Stopped || state.lifecycle.has_panicked {
            return;
        }
        let began = shared.now();
        let Some(mut save) = state.flow.save(began) else { continue };
        state.add_receipts(&mut save);
        state.take_up_rolls();
        let mut positions = state.take_positions();
        let has_roll = state.rolls.add_position(&save, &mut positions);
        let State { provisional, flow, .. } = &mut *state;
        let grown;
        (positions.settled, grown) = provisional.settle(&save.appends, flow);
        let has_writes =
            !save.writes.is_empty() || save.cuts.iter().any(|it| !it.unlogged.is_empty());
        let interval = match has_writes {
            _ if Pack::are_many(save.cuts.iter().flat_map(|cut| &cut.packs)) => INTERVAL_WITH_PACKS,
            true => INTERVAL_WITH_WRITES,
            false => INTERVAL,
        };
        not_before = began + interval.max(shared.now().since(began) * REST_FACTOR);

        let needs_positions = has_roll || !(save.writes.is_empty() && positions.settled.is_empty());
        if needs_positions || !positions.is_empty() {
            let committers: Vec<_> = save
                .cuts
                .iter()
                .filter_map(|cut| Some((state.committer(cut.lane)?, cut)))
                .collect();
            let former_values = state.flow.former_values();
            drop(state);
            former_values.fetch();
            for (committer, cut) in committers.into_iter().filter(|_| needs_positions) {
                committer.add_position(cut, &mut positions);
            }
            if !store(shared, &save.writes, &positions) {
                return;
            }
            state = shared.lock();
        }
        state.stored.note_growth(grown);
        let unneeded = state.flow.stored();
        state.discard(unneeded);
        state.rolls.stored(&mut save);
        state.discard(save.writes.clone());
        state.publish(save);
    }
}

/// Stores what sources committed to their logs as they stopped. If that fails, the next run reads it
/// from those logs.
pub(super) fn store_last_writes(shared: &Shared) {
    let mut state = shared.lock();
    let last = if state.lifecycle.has_panicked { None } else { state.flow.last_writes() };
    let Some(Save { writes, .. }) = last else { return };
    let positions = state.take_positions();
    drop(state);
    if !(writes.is_empty() && positions.is_empty())
        && let Err(fault) = shared.data.store_cuts(&writes, &positions, system_time().as_millis())
    {
        tracing::debug!("the last committed state is not stored: {fault}");
    }
    shared.lock().flow.stored();
}

impl State {
    fn take_positions(&mut self) -> Positions {
        Positions { bookmarks: std::mem::take(&mut self.sources.bookmarks), ..Positions::default() }
    }

    fn committer(&self, lane: LaneId) -> Option<Arc<dyn LocalCommitter>> {
        self.sources.lanes.get(&lane)?.committer.clone()
    }

    /// Whether the lane can go back to its last stored cut. It can if its source records cuts here, or
    /// if it has no source, because it has only ticks or has been withdrawn.
    pub(crate) fn can_read_again(&self, lane: LaneId) -> bool {
        !self.sources.lanes.contains_key(&lane) || self.committer(lane).is_some()
    }
}

/// Stores a save, trying again until it succeeds or the run stops, and returns whether it succeeded.
/// Meanwhile no position moves, and unstored writes use up the budget, which stops intake.
fn store(shared: &Shared, writes: &[Writes], positions: &Positions) -> bool {
    loop {
        let result = shared.data.store_cuts(writes, positions, system_time().as_millis());
        let fault = result.err().map(|fault| fault.to_string());
        let before = std::mem::replace(&mut shared.lock().storage_fault, fault.clone());
        match &fault {
            None if before.is_some() => tracing::info!("state is being stored again"),
            Some(cause) if before != fault => {
                tracing::error!(
                    "cannot store state, so nothing is committed until it can be: {cause}"
                );
            }
            _ => {}
        }
        if fault.is_none() {
            return true;
        }
        let mut state = shared.lock();
        state.wait_until(Some(shared.now() + RETRY), |state| {
            state.lifecycle.stage == Stage::Stopped
        });
        if state.lifecycle.stage == Stage::Stopped {
            return false;
        }
    }
}
