//! Avro's dates and times, which are counts of a unit, to and from ISO 8601.

use apache_avro::Schema;
use jiff::civil::{DateTime, Time};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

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
            Kind::Instant => {
                Offset::UTC.to_timestamp(moment).ok().map(|instant| format!("{instant:.digits$}"))
            }
            Kind::Local => Some(format!("{moment:.digits$}")),
        }
    }

    pub(crate) fn parse(self, text: &str) -> Result<i64, String> {
        let since_epoch = match self.kind {
            Kind::Date | Kind::Local => {
                text.parse::<DateTime>().map(|moment| moment.duration_since(EPOCH))
            }
            Kind::Time => text.parse::<Time>().map(|time| time.duration_since(Time::MIN)),
            Kind::Instant => text.parse::<Timestamp>().map(Timestamp::as_duration),
        };
        let nanos = since_epoch.map_err(|error| error.to_string())?.as_nanos();
        if nanos % self.unit_nanos() != 0 {
            return Err(format!("{text} is more precise than the schema allows"));
        }
        (nanos / self.unit_nanos()).try_into().map_err(|_| format!("{text} is out of range"))
    }
}
