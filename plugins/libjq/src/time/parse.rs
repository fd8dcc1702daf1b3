//! `strptime`.

use super::{Conversion, Fields, MONTHS, SECONDS_A_DAY, WEEKDAYS, expansion, take_while};

/// Sets the fields that `format` finds in `text`, and returns the rest of the text.
pub(super) fn parse<'a>(text: &'a [u8], format: &[u8], fields: &mut Fields) -> Option<&'a [u8]> {
    let mut parser = Parser { text, ..Parser::default() };
    parser.follow(format, fields)?;
    parser.complete(fields)?;
    Some(parser.text)
}

/// The text that is left, and the parts of a time that mean something only together with others.
#[derive(Default)]
struct Parser<'a> {
    text: &'a [u8],
    century: Option<i32>,
    year: Option<Year>,
    month: Option<i32>,
    day: Option<i32>,
    day_of_year: Option<i32>,
    weekday: Option<i32>,
    /// The week of the year, and the weekday on which weeks begin.
    week: Option<(i32, i32)>,
    counts_twelve_hours: bool,
    is_afternoon: bool,
    /// Seconds ahead of UTC.
    offset: i32,
    /// The time was given in seconds since 1970, which no offset changes.
    is_absolute: bool,
}

#[derive(Clone, Copy)]
enum Year {
    Whole(i32),
    OfCentury(i32),
}

impl Parser<'_> {
    fn follow(&mut self, mut format: &[u8], fields: &mut Fields) -> Option<()> {
        while let Some(&byte) = format.split_off_first() {
            match byte {
                b'%' => self.convert(&Conversion::take(&mut format), fields)?,
                _ if is_space(&byte) => self.skip_spaces(),
                _ => self.text = self.text.strip_prefix(&[byte])?,
            }
        }
        Some(())
    }

    fn convert(&mut self, conversion: &Conversion, fields: &mut Fields) -> Option<()> {
        let &Conversion { modifier, letter, .. } = conversion;
        match letter {
            _ if modifier == Some(b'E') && !b"cCxXY".contains(&letter) => return None,
            _ if modifier == Some(b'O') && !b"bBdehHImMSUVwWy".contains(&letter) => return None,
            b'a' | b'A' => self.weekday = Some(self.name(&WEEKDAYS)?),
            b'b' | b'B' | b'h' => self.month = Some(self.name(&MONTHS)?),
            b'C' => self.century = Some(self.number(0, 99)?),
            b'd' | b'e' => self.day = Some(self.number(1, 31)?),
            // The years and weeks of ISO 8601 are read and not used.
            b'g' => _ = self.number(0, 99)?,
            b'G' => _ = take_while(&mut self.text, u8::is_ascii_digit).first()?,
            b'V' => _ = self.number(0, 53)?,
            b'H' | b'k' => (fields.hour, self.counts_twelve_hours) = (self.number(0, 23)?, false),
            b'I' | b'l' => {
                (fields.hour, self.counts_twelve_hours) = (self.number(1, 12)? % 12, true)
            }
            b'j' => self.day_of_year = Some(self.number(1, 366)? - 1),
            b'm' => self.month = Some(self.number(1, 12)? - 1),
            b'M' => fields.minute = self.number(0, 59)?,
            b'n' | b't' => self.skip_spaces(),
            b'p' => self.is_afternoon = self.name(&["AM", "PM"])? == 1,
            b's' => {
                let digits = take_while(&mut self.text, u8::is_ascii_digit);
                *fields = Fields::at(str::from_utf8(digits).ok()?.parse().ok()?)?;
                self.is_absolute = true;
            }
            b'S' => fields.second = self.number(0, 61)?,
            b'u' => self.weekday = Some(self.number(1, 7)? % 7),
            b'U' => self.week = Some((self.number(0, 53)?, 0)),
            b'w' => self.weekday = Some(self.number(0, 6)?),
            b'W' => {
                self.week = Some((self.number(0, 53)?, self.week.map_or(1, |(_, first)| first)))
            }
            b'y' => self.year = Some(Year::OfCentury(self.number(0, 99)?)),
            b'Y' => self.year = Some(Year::Whole(self.number(0, 9999)?)),
            b'z' => self.offset = self.offset()?,
            // A zone's abbreviation can mean several offsets, so it is skipped.
            b'Z' => {
                self.skip_spaces();
                take_while(&mut self.text, |byte| !is_space(byte));
            }
            b'%' => self.text = self.text.strip_prefix(b"%")?,
            _ => self.follow(expansion(letter)?, fields)?,
        }
        Some(())
    }

    fn skip_spaces(&mut self) {
        take_while(&mut self.text, is_space);
    }

    /// Takes as many digits as `most` has, or fewer if one more would be sure to exceed it.
    fn number(&mut self, least: i32, most: i32) -> Option<i32> {
        self.skip_spaces();
        let mut number = self.digit()?;
        for _ in 0..most.ilog10() {
            match (number * 10 <= most).then(|| self.digit()).flatten() {
                Some(digit) => number = number * 10 + digit,
                None => break,
            }
        }
        (least..=most).contains(&number).then_some(number)
    }

    fn digit(&mut self) -> Option<i32> {
        let (digit, rest) = self.text.split_first().filter(|(digit, _)| digit.is_ascii_digit())?;
        self.text = rest;
        Some((digit - b'0').into())
    }

    /// Takes one of these names or its first three letters, in any case, and returns its index.
    fn name(&mut self, names: &[&str]) -> Option<i32> {
        names.iter().zip(0..).find_map(|(name, index)| {
            let spellings = [name.as_bytes(), &name.as_bytes()[..name.len().min(3)]];
            let starts_with = |name: &&[u8]| {
                self.text.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
            };
            self.text = &self.text[spellings.into_iter().find(starts_with)?.len()..];
            Some(index)
        })
    }

    /// Takes `Z`, `+02`, `+0200` or `+02:00`.
    fn offset(&mut self) -> Option<i32> {
        self.skip_spaces();
        let sign = match self.text.split_off_first()? {
            b'Z' => return Some(0),
            b'+' => 1,
            b'-' => -1,
            _ => return None,
        };
        let hours = self.digit()? * 10 + self.digit()?;
        self.text = self.text.strip_prefix(b":").unwrap_or(self.text);
        let minutes = match self.digit() {
            Some(tens) => tens * 10 + self.digit()?,
            None => 0,
        };
        (minutes < 60).then_some(sign * (hours * 60 + minutes) * 60)
    }

    /// Works out the fields that follow from those that were read.
    fn complete(&self, fields: &mut Fields) -> Option<()> {
        if self.counts_twelve_hours && self.is_afternoon {
            fields.hour += 12;
        }
        let year = match (self.century, self.year) {
            (Some(century), Some(Year::OfCentury(year))) => Some(century * 100 + year),
            (Some(century), _) => Some(century * 100),
            (None, Some(Year::OfCentury(year))) => Some(year + if year < 69 { 2000 } else { 1900 }),
            (None, Some(Year::Whole(year))) => Some(year),
            (None, None) => None,
        };
        fields.years_since_1900 = year.map_or(fields.years_since_1900, |year| year - 1900);
        let has_date = year.or(self.month).or(self.day).is_some();

        let new_year = fields.on_day_of_year(0);
        let by_week = self.week.zip(self.weekday).map(|((week, first), weekday)| {
            (7 + first - new_year.weekday) % 7 + (week - 1) * 7 + (7 + weekday - first) % 7
        });
        let day_of_year = self.day_of_year.or(by_week);
        // As in glibc, a weekday without a week keeps the day of the year from setting the date.
        let sets_date = if self.weekday.is_some() { by_week.is_some() } else { has_date };
        if let Some(day) = day_of_year.filter(|_| sets_date) {
            let date = fields.on_day_of_year(day);
            (fields.month, fields.day) = (date.month, date.day);
        }
        fields.month = self.month.unwrap_or(fields.month);
        fields.day = self.day.unwrap_or(fields.day);
        if has_date {
            let midnight = Fields { hour: 0, minute: 0, second: 0, ..*fields }.seconds();
            fields.weekday = Fields::at(midnight)?.weekday;
            fields.day_of_year = ((midnight - new_year.seconds()) / SECONDS_A_DAY) as i32;
        }
        fields.weekday = self.weekday.unwrap_or(fields.weekday);
        fields.day_of_year = day_of_year.unwrap_or(fields.day_of_year);

        if self.offset != 0 && !self.is_absolute {
            *fields = Fields::at(fields.seconds() - i64::from(self.offset))?;
        }
        Some(())
    }
}

fn is_space(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || *byte == 0x0b
}
