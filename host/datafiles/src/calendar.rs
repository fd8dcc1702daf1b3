//! Dates and times, which files keep as counts of a unit since 1970, to and from ISO 8601.
//!
//! A 64-bit count reaches far beyond the years that chrono knows. The calendar repeats every 400
//! years, so chrono is only asked about the first 400.

use chrono::{Datelike, NaiveDate};

const DAYS_IN_400_YEARS: i64 = 146_097;
/// 1970-01-01, where 0001-01-01 is day 1.
const EPOCH_DAY: i64 = 719_163;
pub const DAY_SECONDS: i64 = 86_400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
}

impl Unit {
    /// How many digits follow the second.
    pub fn digits(self) -> u8 {
        match self {
            Self::Millis => 3,
            Self::Micros => 6,
            Self::Nanos => 9,
        }
    }

    pub fn per_second(self) -> i64 {
        match self {
            Self::Millis => 1_000,
            Self::Micros => 1_000_000,
            Self::Nanos => 1_000_000_000,
        }
    }
}

pub fn write_date(days: i64, out: &mut Vec<u8>) {
    let days = days + EPOCH_DAY;
    let date = NaiveDate::from_num_days_from_ce_opt(days.rem_euclid(DAYS_IN_400_YEARS) as i32)
        .expect("it is within the first 400 years");
    let year = i64::from(date.year()) + days.div_euclid(DAYS_IN_400_YEARS) * 400;
    if (0..=9999).contains(&year) {
        write_digits(year, 4, out);
    } else {
        out.extend_from_slice(format!("{year:+07}").as_bytes());
    }
    out.push(b'-');
    write_digits(date.month().into(), 2, out);
    out.push(b'-');
    write_digits(date.day().into(), 2, out);
}

/// `count` is since midnight, and at most a day.
pub fn write_time(count: i64, unit: Unit, out: &mut Vec<u8>) {
    let seconds = count / unit.per_second();
    for (part, after) in [(seconds / 3600, b':'), (seconds / 60 % 60, b':'), (seconds % 60, b'.')] {
        write_digits(part, 2, out);
        out.push(after);
    }
    write_digits(count % unit.per_second(), unit.digits().into(), out);
}

fn write_digits(mut number: i64, width: usize, out: &mut Vec<u8>) {
    let mut digits = [0; 9];
    for digit in digits[..width].iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
    out.extend_from_slice(&digits[..width]);
}

/// A time as its text gives it, before any offset is applied.
pub struct Reading {
    /// Since midnight, or since 1970 if there was a date.
    pub seconds: i64,
    nanos: u32,
    /// Whether a digit after the ninth was not zero.
    is_finer: bool,
    /// In seconds east of UTC.
    pub offset: Option<i64>,
}

impl Reading {
    /// `None` if it would have to be rounded.
    pub fn count(&self, unit: Unit) -> Option<i128> {
        let step = (1_000_000_000 / unit.per_second()) as u32;
        let whole = i128::from(self.seconds) * i128::from(unit.per_second());
        (!self.is_finer && self.nanos.is_multiple_of(step))
            .then(|| whole + i128::from(self.nanos / step))
    }
}

/// Gives the days since 1970.
pub fn parse_date(text: &str) -> Option<i64> {
    let mut text = Text(text.as_bytes());
    text.date().filter(|_| text.0.is_empty())
}

/// It takes 24:00:00 too, which SQL databases have for the end of a day.
pub fn parse_time(text: &str) -> Option<Reading> {
    Text(text.as_bytes()).time()
}

/// A date alone is its midnight, with no offset.
pub fn parse_timestamp(text: &str) -> Option<Reading> {
    let mut text = Text(text.as_bytes());
    let midnight = text.date()? * DAY_SECONDS;
    if text.0.is_empty() {
        return Some(Reading { seconds: midnight, nanos: 0, is_finer: false, offset: None });
    }
    text.one_of(b"Tt ")?;
    text.time().map(|time| Reading { seconds: midnight + time.seconds, ..time })
}

/// What is left to parse.
struct Text<'a>(&'a [u8]);

impl Text<'_> {
    fn date(&mut self) -> Option<i64> {
        let year = match self.one_of(b"+-") {
            None => self.number(4)?,
            Some(sign) => {
                let width = Some(self.count_digits()).filter(|width| (4..=9).contains(width))?;
                self.number(width)? * if sign == b'-' { -1 } else { 1 }
            }
        };
        self.one_of(b"-")?;
        let month = self.number(2)?;
        self.one_of(b"-")?;
        let day = self.number(2)?;
        let date = NaiveDate::from_ymd_opt(year.rem_euclid(400) as i32, month as u32, day as u32)?;
        let days = i64::from(date.num_days_from_ce()) + year.div_euclid(400) * DAYS_IN_400_YEARS;
        Some(days - EPOCH_DAY)
    }

    /// Takes all the rest.
    fn time(&mut self) -> Option<Reading> {
        let mut seconds = self.number(2)? * 3600;
        self.one_of(b":")?;
        seconds += self.below_60()? * 60;
        let (mut nanos, mut is_finer) = (0, false);
        if self.one_of(b":").is_some() {
            seconds += self.below_60()?;
            if self.one_of(b".,").is_some() {
                let width = Some(self.count_digits()).filter(|width| *width > 0)?;
                let kept = width.min(9);
                nanos = self.number(kept)? as u32 * 10u32.pow(9 - kept as u32);
                let (finer, rest) = self.0.split_at(width - kept);
                (is_finer, self.0) = (finer.iter().any(|digit| *digit != b'0'), rest);
            }
        }
        let offset = if self.0.is_empty() { None } else { Some(self.offset()?) };
        (self.0.is_empty() && (seconds, nanos) <= (DAY_SECONDS, 0)).then_some(Reading {
            seconds,
            nanos,
            is_finer,
            offset,
        })
    }

    fn offset(&mut self) -> Option<i64> {
        let sign = match self.one_of(b"Zz+-")? {
            b'+' => 1,
            b'-' => -1,
            _ => return Some(0),
        };
        let mut seconds = self.number(2).filter(|hours| *hours < 24)? * 3600;
        for step in [60, 1] {
            if !self.0.is_empty() {
                self.one_of(b":");
                seconds += self.below_60()? * step;
            }
        }
        Some(sign * seconds)
    }

    #[inline]
    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first()?;
        bytes.iter().find(|byte| **byte == first)?;
        self.0 = rest;
        Some(first)
    }

    fn count_digits(&self) -> usize {
        self.0.iter().take_while(|byte| byte.is_ascii_digit()).count()
    }

    fn below_60(&mut self) -> Option<i64> {
        self.number(2).filter(|number| *number < 60)
    }

    #[inline]
    fn number(&mut self, width: usize) -> Option<i64> {
        let (digits, rest) = self.0.split_at_checked(width)?;
        self.0 = rest;
        digits.iter().try_fold(0, |number, digit| {
            digit.is_ascii_digit().then(|| number * 10 + i64::from(digit - b'0'))
        })
    }
}
