//! When a node rests: yields, backoff, and the verdict that its plugin is broken.

use std::sync::Arc;
use std::time::Duration;

use super::Failing;
use super::slow_records::Timing;
use crate::{ErrorKind, Time};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
/// This many records in a row that trap alone on their first attempt mean a broken plugin.
pub(super) const BROKEN_AFTER: u32 = 100;
/// A broken plugin rests after this many traps, even if it has records that it has not tried. Finding
/// each record of a burst takes two.
const TRAPS_BETWEEN_RESTS: u32 = 2000;
/// A batch size that was cut is doubled after this many sessions that filled it.
const REGROW_AFTER: u32 = 16;

#[derive(Default)]
pub(super) struct Health {
    pub yield_until: Time,
    /// The reason for the last yield, until the node gets on again.
    pub waiting_for: Option<Arc<str>>,
    pub backoff_until: Time,
    /// The cause of the last backoff.
    pub backoff_cause: Option<Arc<str>>,
    /// The latest period of errors, which may be over.
    pub failing: Option<Failing>,
    /// Why the last tick of `every` failed, until one succeeds.
    pub last_tick_error: Option<Arc<str>>,
    last_backoff: Option<Duration>,
    /// Records that have trapped alone on their first attempt, since one last got through.
    streak: u32,
    /// The kind of the last error for which the node is broken.
    pub broken_by: Option<ErrorKind>,
    /// The traps of a broken plugin since it last rested.
    traps_since_rest: u32,
    /// The records that this version has passed.
    pub passed: u64,
    /// The input has ended, and no number of traps makes this version broken any more.
    is_trusted: bool,
    pub timing: Timing,
    /// The most records in a batch, after one hit a limit.
    pub batch_limit: Option<usize>,
    full_batches: u32,
}

impl Health {
    pub fn rests_until(&self) -> Time {
        self.yield_until.max(self.backoff_until)
    }

    pub fn is_broken(&self) -> bool {
        self.streak >= BROKEN_AFTER
    }

    /// Returns how long the node now rests.
    pub fn back_off(&mut self, now: Time, longest: Duration, cause: Arc<str>) -> Duration {
        let next = self.last_backoff.map_or(FIRST_BACKOFF, |last| last.saturating_mul(2));
        let duration = if self.is_broken() { longest } else { next.min(longest) };
        self.last_backoff = Some(duration);
        self.traps_since_rest = 0;
        self.backoff_until = now + duration;
        self.backoff_cause = Some(cause);
        duration
    }

    /// Counts a trap of a broken plugin, and returns whether it may go on without a rest.
    pub fn may_search_on(&mut self) -> bool {
        self.traps_since_rest += 1;
        self.traps_since_rest < TRAPS_BETWEEN_RESTS
    }

    pub fn trust(&mut self) {
        (self.is_trusted, self.streak, self.backoff_until) = (true, 0, Time::default());
    }

    pub fn reset_backoff(&mut self) {
        self.last_backoff = None;
    }

    /// Returns whether the plugin was taken to be broken.
    pub fn got_through(&mut self, records: usize) -> bool {
        self.passed += records as u64;
        std::mem::take(&mut self.streak) >= BROKEN_AFTER
    }

    /// Returns whether this is the record that shows the plugin to be broken.
    pub fn trapped_on_first_attempt(&mut self) -> bool {
        self.streak = self.streak.saturating_add(u32::from(!self.is_trusted));
        self.streak == BROKEN_AFTER
    }

    pub fn hit_limit(&mut self, records: usize) {
        self.batch_limit = Some((records / 2).clamp(1, self.batch_limit.unwrap_or(usize::MAX)));
        self.full_batches = 0;
    }

    /// The limit may have been one record's fault, so it does not last.
    pub fn completed_batch(&mut self, records: usize) {
        if let Some(limit) = self.batch_limit.filter(|&limit| records >= limit) {
            self.full_batches += 1;
            if self.full_batches == REGROW_AFTER {
                self.batch_limit = Some(limit * 2);
                self.full_batches = 0;
            }
        }
    }
}
