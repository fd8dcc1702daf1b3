//! Telling that a node's records are failing, which its condition at any one moment seldom shows.

use std::time::Duration;

use crate::{RecordError, Time};

/// How long a node that works must go without an error before it no longer counts as failing.
const QUIET: Duration = Duration::from_secs(60);

/// A period of errors at one node.
///
/// It begins with an error, and is over once the node has had none for a minute. If nothing has got
/// through in all that time, it lasts until something does, however rarely records come. A new
/// version of the node ends it too.
#[derive(Clone, Debug)]
pub struct Failing {
    pub since: Time,
    pub counts: Attempts,
    /// As operators may see it.
    pub last_error: RecordError,
    pub last_error_at: Time,
}

/// What came of a node's tries, in one session or in many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attempts {
    /// Records that got through.
    pub passed: u64,
    /// Records that went to `failure`.
    pub failed: u64,
    /// Ticks that were dropped for an error.
    pub failed_ticks: u64,
    /// Times that a record was penalized for an error.
    pub retried: u64,
    /// Sessions that trapped.
    pub traps: u64,
    /// Whether anything got through, be it only a tick.
    pub has_worked: bool,
}

impl Failing {
    pub(super) fn is_over(&self, now: Time) -> bool {
        self.counts.has_worked && now.since(self.last_error_at) >= QUIET
    }

    /// The period as it stands after one more session, whose last error was `error`.
    pub(super) fn after(
        earlier: Option<Self>,
        session: Attempts,
        error: Option<RecordError>,
        now: Time,
    ) -> Option<Self> {
        let mut period = match (earlier.filter(|period| !period.is_over(now)), error) {
            (period, None) => period?,
            (Some(period), Some(last_error)) => Self { last_error, last_error_at: now, ..period },
            (None, Some(last_error)) => {
                Self { since: now, counts: Attempts::default(), last_error, last_error_at: now }
            }
        };
        period.counts.passed += session.passed;
        period.counts.failed += session.failed;
        period.counts.failed_ticks += session.failed_ticks;
        period.counts.retried += session.retried;
        period.counts.traps += session.traps;
        period.counts.has_worked |= session.has_worked;
        Some(period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quiet_minute_ends_the_period_only_once_something_has_got_through() {
        let at = |seconds| Time::default() + Duration::from_secs(seconds);
        let error = || Some(RecordError::invalid("no such column"));
        let fails = Attempts { failed: 1, ..Attempts::default() };
        let passes = Attempts { passed: 9, has_worked: true, ..Attempts::default() };
        assert!(Failing::after(None, passes, None, at(0)).is_none());

        let period = Failing::after(None, fails, error(), at(0));
        let period = Failing::after(period, fails, error(), at(3600)).unwrap();
        assert_eq!((period.since, period.counts.failed), (at(0), 2));
        assert!(!period.is_over(at(7200)));

        let period = Failing::after(Some(period), passes, None, at(3610)).unwrap();
        assert!(!period.is_over(at(3659)) && period.is_over(at(3660)));
        let next = Failing::after(Some(period), fails, error(), at(3660)).unwrap();
        assert_eq!((next.since, next.counts), (at(3660), fails));
    }
}
