//! The thread that stores state, and only then lets sources commit.

use std::sync::Arc;
use std::time::Duration;

use headrace_core::{Checkpoint, Time};

use super::Stage;
use super::shared::Shared;

/// The least time between two checkpoints, unless a lane is waiting for one. Writes cost a sync.
const INTERVAL: Duration = Duration::from_millis(10);
const INTERVAL_WITH_WRITES: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);

pub(super) fn run(shared: &Arc<Shared>) {
    let mut not_before = Time::default();
    loop {
        let mut state = shared.lock();
        state.wait(move |state| {
            let is_urgent = || state.stage == Stage::Stopping || state.flow.awaits_checkpoint();
            match state.stage {
                Stage::Stopped => Some(Time::default()),
                _ if !state.flow.wants_checkpoint() => None,
                _ if is_urgent() => Some(Time::default()),
                _ => Some(not_before),
            }
        });
        if state.stage == Stage::Stopped || state.panicked {
            return;
        }
        let still = state.becoming_still();
        let checkpoint = state.flow.checkpoint(shared.now());
        not_before = shared.now() + INTERVAL;
        let Some(checkpoint) = checkpoint else {
            state.publish_cuts(&Checkpoint::default(), &still);
            continue;
        };

        if !checkpoint.writes.is_empty() {
            drop(state);
            not_before = shared.now() + INTERVAL_WITH_WRITES;
            if !store(shared, &checkpoint) {
                return;
            }
            state = shared.lock();
        }
        state.flow.stored();
        state.publish(&checkpoint);
        state.publish_cuts(&checkpoint, &still);
    }
}

/// Tries until it succeeds or the run stops. Meanwhile no offset moves, and unstored writes use up
/// the budget, which stops intake.
fn store(shared: &Shared, checkpoint: &Checkpoint) -> bool {
    loop {
        let result = shared.data.state().store(&checkpoint.writes, shared.now().as_millis());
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
        state.wait_until(Some(shared.now() + RETRY), |state| state.stage == Stage::Stopped);
        if state.stage == Stage::Stopped {
            return false;
        }
    }
}
