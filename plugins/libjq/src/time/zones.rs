//! The functions for times in a named zone, and for RFC 3339. The plugin carries the IANA database of zones.
//!
//! An instant is handled as the time since 1970. jiff's `Timestamp` ends a day before 9999-12-31, which is the date
//! that databases use for "no end".

use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::format::ZonedTime;
use super::{Fields, SECONDS_A_DAY};
use crate::Json;
use crate::functions::{Outcome, text, wrong_type};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
/// The seconds since 1970 by which the year 9999 has ended in every zone.
const END: i64 = 253_402_300_800 + SECONDS_A_DAY;

fn zone_named(name: &Json) -> Result<TimeZone, String> {
    let name = text("a time zone", name)?;
    TimeZone::get(name)
        .map_err(|_| format!("{name:?} is not a time zone; their names are like \"Europe/Berlin\""))
}

/// Rounds to microseconds, since a double cannot hold today's times more exactly.
fn instant(seconds: &Json) -> Result<SignedDuration, String> {
    let seconds =
        seconds.as_number().ok_or_else(|| wrong_type("a time", "a number of seconds", seconds))?;
    if !(Timestamp::MIN.as_second() as f64..END as f64).contains(&seconds) {
        return Err(format!(
            "{seconds} seconds since 1970 is out of range; if it is milliseconds, divide by 1000"
        ));
    }
    // The fraction is taken as it is printed. In the year 9999, the double that is nearest to .999 is .998993.
    let printed = seconds.to_string();
    let fraction = printed.find('.').and_then(|point| printed[point..].parse::<f64>().ok());
    let micros = (fraction.unwrap_or(0.0).copysign(seconds) * 1e6).round();
    Ok(SignedDuration::from_secs(seconds as i64) + SignedDuration::from_micros(micros as i64))
}

/// The nearest double within the same second, so that the last microsecond of 9999 stays in that year.
fn seconds(instant: SignedDuration) -> Json {
    let micros = instant.as_micros();
    let nearest: f64 = format!("{micros}e-6").parse().expect("it is written as a number");
    let next_second = (micros.div_euclid(1_000_000) + 1) as f64;
    Json::number(nearest.min(next_second.next_down()))
}

/// The timestamp by which to look up a zone's rules. No zone changes its clocks after the last one that jiff has.
fn for_rules(instant: SignedDuration) -> Timestamp {
    Timestamp::from_duration(instant).unwrap_or(Timestamp::MAX)
}

/// How many seconds the zone is ahead of UTC at this time.
pub(crate) fn offset(time: &Json, zone: &Json) -> Outcome {
    Ok(Json::number(zone_named(zone)?.to_offset(for_rules(instant(time)?)).seconds().into()))
}

/// The time at which the zone's clocks show what UTC's show at `time`.
pub(crate) fn from_wall_clock(time: &Json, zone: &Json) -> Outcome {
    let shown = instant(time)?;
    let (AmbiguousOffset::Unambiguous { offset }
    | AmbiguousOffset::Gap { before: offset, .. }
    | AmbiguousOffset::Fold { before: offset, .. }) =
        zone_named(zone)?.to_ambiguous_timestamp(EPOCH.saturating_add(shown)).offset();
    Ok(seconds(shown - offset.duration_since(Offset::UTC)))
}

pub(crate) fn strftime(time: &Json, format: &Json, zone: &Json) -> Outcome {
    let (instant, zone) = (instant(time)?, zone_named(zone)?);
    let rules = zone.to_offset_info(for_rules(instant));
    let offset = rules.offset().seconds();
    let fields =
        Fields::at(instant.as_secs() + i64::from(offset)).expect("a year of at most five digits");
    let time = ZonedTime { fields, offset, zone: rules.abbreviation().as_bytes() };
    Ok(Json::string(&time.format(text("the format of strftime", format)?.as_bytes())))
}

pub(crate) fn from_rfc3339(time: &Json) -> Outcome {
    let time = text("fromrfc3339", time)?;
    let wrong = |cause: &str| format!("{time:?} is not a time in RFC 3339: {cause}");
    let pieces = Pieces::parse(time).map_err(|error| wrong(&error.to_string()))?;
    let (clock, offset) = pieces
        .time()
        .zip(pieces.to_numeric_offset())
        .ok_or_else(|| wrong("it needs a time and an offset, such as Z or +01:00"))?;
    let shown = pieces.date().to_datetime(clock).duration_since(EPOCH);
    Ok(seconds(shown - offset.duration_since(Offset::UTC)))
}

pub(crate) fn to_rfc3339(time: &Json, zone: Option<&Json>) -> Outcome {
    let instant = instant(time)?;
    if let Some(zone) = zone {
        let offset = zone_named(zone)?.to_offset(for_rules(instant));
        // RFC 3339 has no year 10000. If the zone has reached it, the time is written in UTC instead.
        if let Ok(shown) = EPOCH.checked_add(instant + offset.duration_since(Offset::UTC)) {
            return Ok(Json::text(&Pieces::from(shown).with_offset(offset).to_string()));
        }
    }
    let in_utc =
        EPOCH.checked_add(instant).map_err(|_| "RFC 3339 has no year after 9999".to_owned())?;
    Ok(Json::text(&format!("{in_utc}Z")))
}
