//! Reads an event time from text or a number, and says what is wrong with one that cannot be right.

use std::borrow::Cow;
use std::time::Duration;

use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::{SignedDuration, Timestamp};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
/// The start of 1973. Any time in seconds, up to the year 4970, is a lower number than this.
const YEAR_1973: i64 = 94_694_400_000;
/// The start of the year 1.
const EARLIEST: i64 = -62_135_596_800_000;
/// The start of the year 9999. It leaves a window room to end within the years that RFC 3339 can write.
const LATEST: i64 = 253_370_764_800_000;
/// The most characters of a value that a message quotes.
const LONGEST_QUOTE: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Milliseconds,
    Seconds,
}

/// The settings of `event-time` that decide what a time means, and whether it is valid.
#[derive(Clone, Copy)]
pub struct TimeRules {
    pub unit: Option<Unit>,
    pub ahead: Duration,
}

impl TimeRules {
    /// Milliseconds since 1970, rounded down. `text` is a string's bytes, or any other value's JSON.
    pub fn read(self, text: &[u8], now: i64) -> Result<i64, String> {
        let text = text.trim_ascii();
        let places = if self.unit == Some(Unit::Seconds) { 3 } else { 0 };
        let checked = match scaled(text, places) {
            Some(time) => self.check_number(time, now),
            None => rfc3339(text).and_then(|time| self.check_range(time, now, "")),
        };
        checked.map_err(|cause| format!("{} {cause}", quote(text)))
    }

    /// Like [`Self::read`], for a number.
    #[inline]
    pub fn of_integer(self, number: i64, now: i64) -> Result<i64, String> {
        // A usual time is in the past, and passes every check.
        if self.unit != Some(Unit::Seconds) && (YEAR_1973..now.min(LATEST)).contains(&number) {
            return Ok(number);
        }
        let factor = if self.unit == Some(Unit::Seconds) { 1000 } else { 1 };
        self.check_number(number.saturating_mul(factor), now)
            .map_err(|cause| format!("`{number}` {cause}"))
    }

    fn check_number(self, time: i64, now: i64) -> Result<i64, String> {
        if self.unit.is_none() && time < YEAR_1973 {
            return Err(
                "is before 1973 as milliseconds; if it is seconds, as `fromdate` gives, set \
                        `event-time.unit: s`, and if it is milliseconds, set `event-time.unit: ms`"
                    .to_owned(),
            );
        }
        let hint = match self.unit {
            _ if time / 100 < now.max(YEAR_1973) => "",
            Some(Unit::Seconds) => "; if it is milliseconds, set `event-time.unit: ms`",
            _ => "; if it is microseconds or nanoseconds, divide it in `event-time.from`",
        };
        self.check_range(time, now, hint)
    }

    /// `hint` is the way out for a time that is too high, if there is a likelier one than `ahead`.
    fn check_range(self, time: i64, now: i64, hint: &str) -> Result<i64, String> {
        let ahead = i64::try_from(self.ahead.as_millis()).unwrap_or(i64::MAX);
        if !(EARLIEST..LATEST).contains(&time) {
            return Err(format!("is not within the years 1 to 9998{hint}"));
        }
        if time > now.saturating_add(ahead) {
            let hint = if hint.is_empty() { "; if the time is right, raise `ahead`" } else { hint };
            let show = |ms| Timestamp::from_millisecond(ms).unwrap_or_default();
            return Err(format!(
                "is {}, which is more than `event-time.ahead` ({:#}) past the clock ({}){hint}",
                show(time),
                SignedDuration::from_millis(ahead),
                show(now),
            ));
        }
        Ok(time)
    }
}

/// A decimal number times ten to the power of `places`, rounded down. A double would lose the last millisecond of
/// some times in seconds. A number that is too large gives the largest integer of its sign.
fn scaled(text: &[u8], places: i32) -> Option<i64> {
    let (is_negative, text) = text.strip_prefix(b"-").map_or((false, text), |rest| (true, rest));
    let (whole, rest) = digits(text);
    let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), digits);
    let exponent: i32 = match rest {
        _ if whole.is_empty() => return None,
        [] => 0,
        [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse().ok()?,
        _ => return None,
    };
    let kept = (whole.len() as i64 + i64::from(exponent) + i64::from(places)).max(0) as usize;
    let mut all = whole.iter().chain(fraction);
    let push =
        |number: i64, digit: &u8| number.saturating_mul(10).saturating_add((digit - b'0').into());
    let number = all.by_ref().take(kept).fold(0, push);
    let zeros = kept.saturating_sub(whole.len() + fraction.len());
    let number = number.saturating_mul(10_i64.saturating_pow(zeros as u32));
    Some(if is_negative { -number - i64::from(all.any(|&digit| digit != b'0')) } else { number })
}

fn digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

fn rfc3339(text: &[u8]) -> Result<i64, String> {
    let pieces = Pieces::parse(text).or_else(|_| {
        let tidy = without_space_before_offset(text);
        Pieces::parse(&*tidy).map(Pieces::into_owned)
    });
    let Ok(pieces) = pieces else {
        return Err("is neither a number nor a time in RFC 3339, such as 2026-01-31T10:00:00Z; convert it in \
                    the filter, for example with `strptime`"
            .to_owned());
    };
    let Some(clock) = pieces.time() else {
        return Err(
            "has no time of day; add one in the filter, as in `.day + \"T00:00:00Z\"`".to_owned()
        );
    };
    let Some(offset) = pieces.to_numeric_offset() else {
        return Err(
            "has no offset, such as Z or +01:00; if it is UTC, add that in the filter, as in \
                    `.at + \"Z\"`"
                .to_owned(),
        );
    };
    let shown =
        pieces.date().to_datetime(clock.with().subsec_nanosecond(0).build().unwrap_or(clock));
    let seconds = shown.duration_since(EPOCH).as_secs() - i64::from(offset.seconds());
    Ok(seconds * 1000 + i64::from(clock.millisecond()))
}

/// Databases and several languages print `10:00:00 UTC`, `10:00:00 +0100` or `10:00:00 +0000 UTC`.
fn without_space_before_offset(text: &[u8]) -> Cow<'_, [u8]> {
    let is_offset = |word: &[u8]| matches!(word, [b'+' | b'-', ..]);
    let words: Vec<_> = text.split(|&byte| byte == b' ').collect();
    let (time, offset): (_, &[u8]) = match words.as_slice() {
        [time @ .., offset] | [time @ .., offset, _] if is_offset(offset) => (time, offset),
        [time @ .., b"UTC" | b"GMT" | b"Z"] => (time, b"Z"),
        _ => return text.into(),
    };
    [&time.join(&b' '), offset].concat().into()
}

fn quote(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    match text.char_indices().nth(LONGEST_QUOTE) {
        _ if text.is_empty() => "an empty string".to_owned(),
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2026-01-01T10:00:00Z, by `date -d 2026-01-01T10:00:00Z +%s`.
    const TEN: i64 = 1_767_261_600_000;

    fn read(text: &str, unit: Option<Unit>) -> Result<i64, String> {
        TimeRules { unit, ahead: Duration::from_secs(3600) }.read(text.as_bytes(), TEN)
    }

    #[test]
    fn the_usual_spellings_of_a_time_are_read() {
        for text in [
            "2026-01-01T10:00:00Z",
            "2026-01-01t10:00:00z",
            "2026-01-01T10:00Z",
            "2026-01-01 10:00:00+00",
            "2026-01-01T11:00:00+01:00",
            "2026-01-01T04:30:00.000000-0530",
            "2026-01-01T11:00:00+01:00[Europe/Berlin]",
            "2026-01-01 10:00:00 UTC",
            "2026-01-01 11:00:00 +0100",
            "2026-01-01 11:00:00 +0100 CET",
            "1767261600000",
            " 1767261600000.9 ",
            "1.7672616E+12",
        ] {
            assert_eq!(read(text, None), Ok(TEN), "{text}");
        }
    }

    #[test]
    fn fractions_are_rounded_down_exactly() {
        assert_eq!(read("2026-01-01T09:59:59.999999999Z", None), Ok(TEN - 1));
        assert_eq!(read("1969-12-31T23:59:59.9985Z", None), Ok(-2));
        assert_eq!(read("-0.0015", Some(Unit::Seconds)), Ok(-2));
        assert_eq!(read("1e-999", Some(Unit::Seconds)), Ok(0));
        for ms in 0..1000 {
            assert_eq!(read(&format!("1767261600.{ms:03}"), Some(Unit::Seconds)), Ok(TEN + ms));
        }
    }

    #[test]
    fn a_time_may_be_exactly_as_far_ahead_as_allowed() {
        assert_eq!(read("2026-01-01T11:00:00Z", None), Ok(TEN + 3_600_000));
        assert_eq!(
            read("2026-01-01T11:00:00.001Z", None).unwrap_err(),
            "`2026-01-01T11:00:00.001Z` is 2026-01-01T11:00:00.001Z, which is more than `event-time.ahead` (1h) \
             past the clock (2026-01-01T10:00:00Z); if the time is right, raise `ahead`"
        );
    }

    #[test]
    fn each_refusal_gives_its_way_out() {
        for (text, unit, hint) in [
            ("1767261600", None, "`event-time.unit: s`"),
            ("1767261600000", Some(Unit::Seconds), "`event-time.unit: ms`"),
            ("1767261600000000", None, "microseconds"),
            ("1e999", None, "years 1 to 9998"),
            ("-1e999", Some(Unit::Milliseconds), "years 1 to 9998"),
            ("2026-01-01T10:00:00", None, "no offset"),
            ("2026-01-01", None, "no time of day"),
            ("2026-02-30T10:00:00Z", None, "RFC 3339"),
            ("2026-01-01 10:00:00 CET", None, "RFC 3339"),
            ("true", None, "RFC 3339"),
            ("", None, "an empty string"),
        ] {
            let message = read(text, unit).unwrap_err();
            assert!(message.contains(hint), "{message}");
        }
        assert_eq!(read("5", Some(Unit::Milliseconds)), Ok(5));
    }
}
