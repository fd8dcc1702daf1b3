//! `strftime`.

use super::{Conversion, Fields, MONTHS, WEEKDAYS, expansion};

/// What the clocks of a zone show.
pub(super) struct ZonedTime<'a> {
    pub(super) fields: Fields,
    /// Seconds ahead of UTC.
    pub(super) offset: i32,
    /// An abbreviation, such as `CET`.
    pub(super) zone: &'a [u8],
}

impl ZonedTime<'_> {
    pub(super) fn format(&self, mut format: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        while let Some(&byte) = format.split_off_first() {
            match byte {
                b'%' => out.extend(self.convert(&Conversion::take(&mut format))),
                _ => out.push(byte),
            }
        }
        out
    }

    /// A conversion that means nothing is copied as it stands.
    fn convert(&self, conversion: &Conversion) -> Vec<u8> {
        let &Conversion { source, flags, width, modifier, letter } = conversion;
        let is_meaningful = match modifier {
            Some(b'E') => !b"aAbBdDeFgGhHIjklmMSUVwW".contains(&letter),
            Some(_) => !b"aAcDFxXY".contains(&letter),
            None => true,
        };
        let padding = flags.iter().rev().copied().find(|flag| b"_-0".contains(flag));

        if let Some((number, digits, usual_padding)) = self.number(letter).filter(|_| is_meaningful)
        {
            let padded = width.max(digits);
            let text = match padding.unwrap_or(usual_padding) {
                b'0' => format!("{number:0padded$}"),
                b'_' => format!("{number:padded$}"),
                _ => format!("{number:width$}"),
            };
            return text.into_bytes();
        }

        let mut text =
            self.text(letter).filter(|_| is_meaningful).unwrap_or_else(|| [b"%", source].concat());
        let swaps_case = flags.contains(&b'#');
        if letter == b'P' || (swaps_case && b"pZ".contains(&letter)) {
            text.make_ascii_lowercase();
        } else if flags.contains(&b'^') || (swaps_case && b"aAbBh".contains(&letter)) {
            text.make_ascii_uppercase();
        }
        let filler = if padding == Some(b'0') { b'0' } else { b' ' };
        [vec![filler; width.saturating_sub(text.len())], text].concat()
    }

    /// The conversion's value, its least number of digits, and the flag that says how it is usually padded.
    fn number(&self, letter: u8) -> Option<(i64, usize, u8)> {
        let Fields { second, minute, hour, day, month, weekday, day_of_year, .. } = self.fields;
        let year = |fields: Fields| i64::from(fields.years_since_1900) + 1900;
        let since_monday = (weekday + 6) % 7;
        // A week of ISO 8601 belongs to the year of its Thursday.
        let thursday = || self.fields.on_day_of_year(day_of_year - since_monday + 3);
        let two_digits = |number: i32| (number.into(), 2, b'0');
        Some(match letter {
            b'C' => (year(self.fields).div_euclid(100), 1, b'0'),
            b'd' => two_digits(day),
            b'e' => (day.into(), 2, b'_'),
            b'g' => (year(thursday()).rem_euclid(100), 2, b'0'),
            b'G' => (year(thursday()), 1, b'0'),
            b'H' => two_digits(hour),
            b'I' => two_digits((hour + 11) % 12 + 1),
            b'j' => ((day_of_year + 1).into(), 3, b'0'),
            b'k' => (hour.into(), 2, b'_'),
            b'l' => (((hour + 11) % 12 + 1).into(), 2, b'_'),
            b'm' => two_digits(month + 1),
            b'M' => two_digits(minute),
            b's' => (self.fields.seconds() - i64::from(self.offset), 1, b'_'),
            b'S' => two_digits(second),
            b'u' => ((since_monday + 1).into(), 1, b'0'),
            b'U' => two_digits((day_of_year + 7 - weekday) / 7),
            b'V' => two_digits(thursday().day_of_year / 7 + 1),
            b'w' => (weekday.into(), 1, b'0'),
            b'W' => two_digits((day_of_year + 7 - since_monday) / 7),
            b'y' => (year(self.fields).rem_euclid(100), 2, b'0'),
            b'Y' => (year(self.fields), 1, b'0'),
            _ => return None,
        })
    }

    fn text(&self, letter: u8) -> Option<Vec<u8>> {
        let weekday = WEEKDAYS.get(self.fields.weekday as usize).unwrap_or(&"???");
        let month = MONTHS.get(self.fields.month as usize).unwrap_or(&"???");
        Some(match letter {
            b'a' => weekday[..3].into(),
            b'A' => (*weekday).into(),
            b'b' | b'h' => month[..3].into(),
            b'B' => (*month).into(),
            b'n' => b"\n".into(),
            b'p' | b'P' => if self.fields.hour < 12 { "AM" } else { "PM" }.into(),
            b't' => b"\t".into(),
            b'z' => {
                let (sign, minutes) =
                    (if self.offset < 0 { '-' } else { '+' }, self.offset.abs() / 60);
                format!("{sign}{:02}{:02}", minutes / 60, minutes % 60).into()
            }
            b'Z' => self.zone.into(),
            b'%' => b"%".into(),
            _ => self.format(expansion(letter)?),
        })
    }
}
