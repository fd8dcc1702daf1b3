//! Avro's dates and times, which are counts of a unit, to and from ISO 8601.
//!
//! An instant is handled as its date and time in UTC. jiff's `Timestamp` ends a day before 9999-12-31, which is the
//! date that databases use for "no end".

use apache_avro::Schema;
use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const DAY_NANOS: i128 = 86_400_000_000_000;

#[derive(Clone, Copy)]
enum Kind {
    Date,
    Time,
    Instant,
    Local,
}

#[derive(Clone, Copy)]
pub(crate) struct Temporal {
    kind: Kind,
    /// How many digits follow the second.
    digits: usize,
}

impl Temporal {
    pub(crate) fn of(schema: &Schema) -> Option<Self> {
        let (kind, digits) = match schema {
            Schema::Date => (Kind::Date, 0),
            Schema::TimeMillis => (Kind::Time, 3),
            Schema::TimeMicros => (Kind::Time, 6),
            Schema::TimestampMillis => (Kind::Instant, 3),
            Schema::TimestampMicros => (Kind::Instant, 6),
            Schema::TimestampNanos => (Kind::Instant, 9),
            Schema::LocalTimestampMillis => (Kind::Local, 3),
            Schema::LocalTimestampMicros => (Kind::Local, 6),
            Schema::LocalTimestampNanos => (Kind::Local, 9),
            _ => return None,
        };
        Some(Self { kind, digits })
    }

    fn unit_nanos(self) -> i128 {
        if let Kind::Date = self.kind { DAY_NANOS } else { 10i128.pow(9 - self.digits as u32) }
    }

    /// Nothing if the calendar does not reach that far.
    pub(crate) fn format(self, count: i64) -> Option<String> {
        let (nanos, digits) = (i128::from(count) * self.unit_nanos(), self.digits);
        let moment = EPOCH.checked_add(SignedDuration::try_from_nanos_i128(nanos)?).ok()?;
        match self.kind {
            Kind::Date => Some(moment.date().to_string()),
            Kind::Time => {
                (0..DAY_NANOS).contains(&nanos).then(|| format!("{:.digits$}", moment.time()))
            }
            Kind::Instant => Some(format!("{moment:.digits$}Z")),
            Kind::Local => Some(format!("{moment:.digits$}")),
        }
    }

    pub(crate) fn parse(self, text: &str) -> Result<i64, String> {
        let since_epoch = match self.kind {
            Kind::Date | Kind::Local => {
                text.parse::<DateTime>().map(|moment| moment.duration_since(EPOCH))
            }
            Kind::Time => text.parse::<Time>().map(|time| time.duration_since(Time::MIN)),
            Kind::Instant => {
                let pieces = Pieces::parse(text).map_err(|error| error.to_string())?;
                let (time, offset) =
                    pieces.time().zip(pieces.to_numeric_offset()).ok_or_else(|| {
                        format!("{text:.60} needs a time and an offset, such as Z or +01:00")
                    })?;
                let local = pieces.date().to_datetime(time).duration_since(EPOCH);
                Ok(local - SignedDuration::from_secs(offset.seconds().into()))
            }
        };
        let nanos = since_epoch.map_err(|error| error.to_string())?.as_nanos();
        if !matches!(self.kind, Kind::Instant) && has_offset(text) {
            return Err(format!("{text:.60} has an offset, which the schema's type cannot hold"));
        }
        if nanos % self.unit_nanos() != 0 {
            return Err(format!("{text} is more precise than the schema allows"));
        }
        (nanos / self.unit_nanos()).try_into().map_err(|_| format!("{text} is out of range"))
    }
}

/// Whether a time, with or without a date, has an offset other than zero.
fn has_offset(text: &str) -> bool {
    // jiff gives the offset only of a time that has a date.
    let with_date = format!("1970-01-01T{}", text.trim_start_matches(['T', 't']));
    let pieces = Pieces::parse(text).or_else(|_| Pieces::parse(&with_date));
    pieces.is_ok_and(|it| it.to_numeric_offset().is_some_and(|offset| offset.seconds() != 0))
}
