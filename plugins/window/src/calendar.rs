//! Where windows of a fixed size begin and end.
//!
//! Windows are numbered: window `n` covers `[n * step, n * step + size)` of a *reading*, which is the time on a local
//! clock, or a count of months. A reading never goes back. When a zone's clocks do, it stands still until they have
//! caught up, so the day on which summer time ends is one window of 25 hours.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

const DAY: i64 = 86_400_000;
/// The first of January 1970 was a Thursday.
const FIRST_MONDAY: i64 = 4 * DAY;
/// What the flow file's `1month` and `1year` come to. Nobody means these lengths, so they stand for the calendar's.
const MONTH: i64 = 2_630_016_000;
const YEAR: i64 = 31_557_600_000;
/// A zone's offsets are looked at from 1970 up to this time, which is in 2100.
const LAST_RULE: i64 = 130 * YEAR;

pub struct Calendar {
    /// In months if `counts_months`, and otherwise in milliseconds.
    size: i64,
    step: i64,
    counts_months: bool,
    /// The local time at which window 0 starts.
    origin: i64,
    clock: Clock,
}

enum Clock {
    /// So many milliseconds ahead of UTC.
    Steady(i64),
    Zoned(TimeZone),
}

impl Calendar {
    pub fn new(size: i64, step: i64, zone: Option<&str>) -> Result<Self, String> {
        let (size, step, counts_months) = match (months(size), months(step)) {
            (Some(size), Some(step)) => (size, step, true),
            (None, None) => (size, step, false),
            _ => return Err(
                "months differ in length, so give both `size` and `step` in months or years, or \
                             neither"
                    .to_owned(),
            ),
        };
        if step > size {
            return Err(
                "`step` is longer than `size`, so some records would be in no window".to_owned()
            );
        }
        let Some(name) = zone else {
            return Ok(Self { size, step, counts_months, origin: 0, clock: Clock::Steady(0) });
        };
        let zone = TimeZone::get(name).map_err(|_| {
            format!("`zone`: `{name}` is not a time zone; their names are like `Europe/Berlin`")
        })?;
        // If the clocks only ever move by whole steps, the windows keep their true length, and an hour that the clocks
        // show twice has its windows twice.
        let offset = millis(zone.to_offset(timestamp(LAST_RULE)));
        let changes = zone.following(Timestamp::UNIX_EPOCH);
        let changes = changes.take_while(|change| change.timestamp() < timestamp(LAST_RULE));
        let is_steady = !counts_months
            && changes
                .map(|change| change.offset())
                .chain([zone.to_offset(Timestamp::UNIX_EPOCH)])
                .all(|other| {
                    (millis(other) - offset) % step == 0 && (step < DAY || millis(other) == offset)
                });
        let clock = if is_steady { Clock::Steady(offset) } else { Clock::Zoned(zone) };
        let origin = if step % (7 * DAY) == 0 { FIRST_MONDAY } else { 0 };
        Ok(Self { size, step, counts_months, origin, clock })
    }

    /// The first and the last window that a time is in.
    #[inline]
    pub fn windows_of(&self, time: i64) -> (i64, i64) {
        let reading = self.reading(time);
        ((reading - self.size).div_euclid(self.step) + 1, reading.div_euclid(self.step))
    }

    /// The first window that ends after this mark.
    #[inline]
    pub fn first_open(&self, mark: Option<i64>) -> i64 {
        mark.map_or(i64::MIN, |mark| self.windows_of(mark).0)
    }

    /// Every time is in this many windows, or in one more.
    pub fn overlap(&self) -> i64 {
        self.size / self.step
    }

    pub fn start(&self, window: i64) -> i64 {
        self.time_of(window * self.step)
    }

    pub fn end(&self, window: i64) -> i64 {
        self.time_of(window * self.step + self.size)
    }

    #[inline]
    fn reading(&self, time: i64) -> i64 {
        let local = self.clock.local(time);
        if self.counts_months {
            let date = Offset::UTC.to_datetime(timestamp(local));
            (i64::from(date.year()) - 1970) * 12 + i64::from(date.month()) - 1
        } else {
            local - self.origin
        }
    }

    /// The earliest time that has at least this reading.
    fn time_of(&self, reading: i64) -> i64 {
        if !self.counts_months {
            return self.clock.time_of(reading + self.origin);
        }
        let (year, month) = (1970 + reading.div_euclid(12), 1 + reading.rem_euclid(12));
        let date = Date::new(year as i16, month as i8, 1).unwrap_or(Date::MAX);
        let local = Offset::UTC.to_timestamp(date.into()).unwrap_or(Timestamp::MAX);
        self.clock.time_of(local.as_millisecond())
    }
}

impl Clock {
    /// The highest that the clock has shown by this time.
    #[inline]
    fn local(&self, time: i64) -> i64 {
        match self {
            Self::Steady(offset) => time + offset,
            Self::Zoned(zone) => {
                // Clocks change at whole seconds, and jiff would round a time before 1970 towards 1970.
                let second = |time: i64| timestamp(time.div_euclid(1000) * 1000);
                let shown = |time| time + millis(zone.to_offset(second(time)));
                let change = zone.preceding(second(time + 1000)).next();
                let before_change = change.map(|it| shown(it.timestamp().as_millisecond() - 1));
                shown(time).max(before_change.unwrap_or(i64::MIN))
            }
        }
    }

    /// The earliest time at which the clock shows at least this.
    fn time_of(&self, local: i64) -> i64 {
        let zone = match self {
            Self::Steady(offset) => return local - offset,
            Self::Zoned(zone) => zone,
        };
        match zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(timestamp(local))).offset() {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Fold { before: offset, .. } => local - millis(offset),
            AmbiguousOffset::Gap { after, .. } => {
                let change = zone.following(timestamp(local - millis(after) - 1000)).next();
                change.expect("a gap comes from a change").timestamp().as_millisecond()
            }
        }
    }
}

fn months(length: i64) -> Option<i64> {
    let whole = |unit| (length % unit == 0).then_some(length / unit);
    whole(YEAR).map(|years| years * 12).or_else(|| whole(MONTH))
}

fn millis(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * 1000
}

/// The nearest time that jiff can hold.
pub fn timestamp(time: i64) -> Timestamp {
    Timestamp::from_millisecond(time).unwrap_or(if time < 0 {
        Timestamp::MIN
    } else {
        Timestamp::MAX
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;

    /// The bounds were worked out with `TZ=ZONE date`.
    #[test]
    fn windows_follow_the_calendar_of_their_zone() {
        let (berlin, havana) = (Some("Europe/Berlin"), Some("America/Havana"));
        for (size, zone, time, start, end) in [
            (DAY, berlin, "2025-03-30T12:00", "2025-03-29T23:00", "2025-03-30T22:00"),
            (DAY, berlin, "2025-10-26T22:59", "2025-10-25T22:00", "2025-10-26T23:00"),
            (HOUR, berlin, "2025-10-26T00:30", "2025-10-26T00:00", "2025-10-26T01:00"),
            (HOUR, berlin, "2025-10-26T01:30", "2025-10-26T01:00", "2025-10-26T02:00"),
            (6 * HOUR, berlin, "2025-10-26T01:30", "2025-10-25T22:00", "2025-10-26T05:00"),
            (2 * HOUR, berlin, "2025-03-30T01:00", "2025-03-30T01:00", "2025-03-30T02:00"),
            (
                HOUR,
                Some("Asia/Kolkata"),
                "2025-01-01T00:00",
                "2024-12-31T23:30",
                "2025-01-01T00:30",
            ),
            // Havana skips a midnight in March, and has one twice in November.
            (DAY, havana, "2025-03-09T05:00", "2025-03-09T05:00", "2025-03-10T04:00"),
            (DAY, havana, "2025-11-02T05:30", "2025-11-02T04:00", "2025-11-03T05:00"),
            (7 * DAY, berlin, "2025-01-01T00:00", "2024-12-29T23:00", "2025-01-05T23:00"),
            (7 * DAY, None, "2025-01-01T00:00", "2024-12-26T00:00", "2025-01-02T00:00"),
            (MONTH, None, "2024-02-29T23:59", "2024-02-01T00:00", "2024-03-01T00:00"),
            (3 * MONTH, berlin, "2025-03-31T22:00", "2025-03-31T22:00", "2025-06-30T22:00"),
            (YEAR, None, "1969-06-01T00:00", "1969-01-01T00:00", "1970-01-01T00:00"),
        ] {
            let parse = |text| format!("{text}Z").parse::<Timestamp>().unwrap().as_millisecond();
            let calendar = Calendar::new(size, size, zone).unwrap();
            let (first, last) = calendar.windows_of(parse(time));
            let found = (last, calendar.start(first), calendar.end(first));
            assert_eq!(found, (first, parse(start), parse(end)), "{time} in {zone:?}");
        }
    }

    #[test]
    fn a_time_is_in_exactly_the_windows_whose_bounds_hold_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for name in ["Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia"] {
            let zone = TimeZone::get(name).unwrap();
            for change in zone.following(timestamp(-30 * YEAR)).take(90) {
                let step = [HOUR / 4, HOUR * 3 / 4, HOUR, 2 * HOUR, DAY][random.usize(..5)];
                let calendar =
                    Calendar::new(step * random.i64(2..8) / 2, step, Some(name)).unwrap();
                for distance in [-HOUR, -1, 0, 1, HOUR - 1, HOUR, random.i64(-DAY..DAY)] {
                    let time = change.timestamp().as_millisecond() + distance;
                    let (first, last) = calendar.windows_of(time);
                    assert!(
                        calendar.end(first - 1) <= time && time < calendar.end(first),
                        "{name} {time}"
                    );
                    assert!(
                        calendar.start(last) <= time && time < calendar.start(last + 1),
                        "{name} {time}"
                    );
                }
            }
        }
    }
}
