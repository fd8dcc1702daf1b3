//! The system clock, as an offset from the steady clock.
//!
//! A flow schedules by a steady clock, which starts at the system's time and is never set. So a
//! penalty, a backoff or a tick takes as long as it should, whatever happens to the system clock.
//! But a time that a guest, an operator, another host or a later run will see must be the system's,
//! with every correction made to it. The flow converts such times as they leave it and come back.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::Time;

/// A smaller correction is followed too, but it is not worth remembering.
const STEP: Duration = Duration::from_millis(100);
/// How many steps are remembered.
const STEPS: usize = 256;

/// How many nanoseconds the system clock is ahead of the steady one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClockOffset(i64);

impl ClockOffset {
    fn between(steady: Time, system: Time) -> Self {
        Self(system.as_nanos().wrapping_sub(steady.as_nanos()).cast_signed())
    }

    pub fn to_system(self, steady: Time) -> Time {
        Time::from_nanos(steady.as_nanos().saturating_add_signed(self.0))
    }

    pub(crate) fn to_steady(self, system: Time) -> Time {
        Time::from_nanos(system.as_nanos().saturating_sub_signed(self.0))
    }
}

#[derive(Debug)]
pub(crate) struct SystemClock {
    offset: ClockOffset,
    /// The steady time of the last step, or of the start.
    since: Time,
    /// The offsets before that, the latest first, each with the steady times at which it held.
    earlier: VecDeque<(ClockOffset, RangeInclusive<Time>)>,
}

impl SystemClock {
    /// The two clocks agree at first.
    pub fn new(now: Time) -> Self {
        Self { offset: ClockOffset::default(), since: now, earlier: VecDeque::new() }
    }

    pub fn offset(&self) -> ClockOffset {
        self.offset
    }

    /// Takes a reading of the system clock, which was made at some moment within `steady`.
    ///
    /// The offset moves only as far as the reading proves it wrong. So it stays the same while
    /// nobody sets the clock, even if the thread was interrupted between the readings.
    pub fn observe(&mut self, system: Time, steady: RangeInclusive<Time>) {
        let (before, after) = steady.into_inner();
        let [least, most] = [after, before].map(|steady| ClockOffset::between(steady, system));
        let offset = self.offset.max(least).min(most);
        if u128::from(offset.0.abs_diff(self.offset.0)) >= STEP.as_nanos() {
            self.earlier.push_front((self.offset, self.since..=after));
            self.earlier.truncate(STEPS);
            self.since = after;
        }
        self.offset = offset;
    }

    /// The offset at the latest moment up to `now` when the system clock showed `system`. If it has
    /// not shown that in this run, the present offset is the best guess.
    pub fn offset_when_it_showed(&self, system: Time, now: Time) -> ClockOffset {
        let present = (self.offset, self.since..=now);
        let mut all = std::iter::once(&present).chain(&self.earlier);
        all.find(|(offset, held)| held.contains(&offset.to_steady(system))).unwrap_or(&present).0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Time {
        Time::from_millis(seconds * 1000)
    }

    #[test]
    fn a_slow_reading_is_not_taken_for_a_step() {
        let mut clock = SystemClock::new(at(1000));
        clock.observe(at(1002), at(1001)..=at(1009));
        assert_eq!(clock.offset(), ClockOffset::default());
    }

    #[test]
    fn a_time_from_before_a_step_is_converted_as_it_was_then() {
        let mut clock = SystemClock::new(at(1000));
        clock.observe(at(5010), at(1010)..=at(1010));
        clock.observe(at(520), at(1020)..=at(1020));
        assert_eq!(clock.offset().to_system(at(1030)), at(530));

        let steady =
            |system| clock.offset_when_it_showed(at(system), at(1030)).to_steady(at(system));
        assert_eq!([1005, 5015, 525].map(steady), [1005, 1015, 1025].map(at));
        assert_eq!(steady(100), at(600), "an earlier run's time goes by the corrected clock");
    }
}
