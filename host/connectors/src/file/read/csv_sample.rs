//! The first rows of a CSV file, and what they look like.

use memchr::memchr_iter;

use super::csv_row::Row;
use super::framed::leading_line_ends;

const SAMPLE_ROWS: usize = 100;
const SAMPLE_COLUMNS: usize = 100;
pub const SAMPLE_BYTES: usize = 32 * 1024;

/// One of the first rows that are not blank.
pub struct Sampled {
    pub start: usize,
    pub end: usize,
    /// See [`Row::filled`]. It is 1 for a line with wrong quotes.
    pub filled: usize,
    pub after_blank: bool,
    pub bad_quotes: bool,
    /// See [`Row::is_spaced`].
    pub spaced: bool,
    /// Its first field has digits and no letters, as a value has and a name seldom does.
    pub numeric: bool,
    /// It has blank fields at its end.
    pub padded: bool,
    pub quoted: bool,
    pub kinds: Vec<Kind>,
}

/// What a field looks like.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    LowerCase,
    Capitalized,
    Year,
    /// A number, a date or a code, but not a phrase such as `5 High St`.
    WithDigits,
    Other,
}

impl Kind {
    fn of(field: &[u8]) -> Self {
        let field = String::from_utf8_lossy(field.trim_ascii());
        let is_phrase = field.contains(' ') && field.contains(char::is_alphabetic);
        match field.parse() {
            Ok(1900..2100u16) => Self::Year,
            _ if field.contains(char::is_numeric) && !is_phrase => Self::WithDigits,
            _ if field.starts_with(char::is_lowercase) => Self::LowerCase,
            _ if field.starts_with(char::is_uppercase) => Self::Capitalized,
            _ => Self::Other,
        }
    }

    /// Whether a field of this kind looks like the name of a column that has the `value`.
    pub fn names(self, value: Self) -> bool {
        match value {
            Self::WithDigits => self != value,
            Self::Year => !matches!(self, Self::Year | Self::WithDigits),
            _ => false,
        }
    }
}

pub fn sample(text: &[u8], mut at: usize, last: bool, line_end: u8, row: &mut Row) -> Vec<Sampled> {
    let mut rows: Vec<Sampled> = Vec::new();
    loop {
        at += leading_line_ends(&text[at..]);
        if at == text.len() || rows.len() == SAMPLE_ROWS {
            return rows;
        }
        let read = row.read(&text[at..], last);
        let (length, filled) = match read {
            Some(Ok(length)) => (length, row.filled()),
            Some(Err(length)) => (length, 1),
            // The quote may never close, and the rows that were seen are enough to go on.
            None if text.len() - at > SAMPLE_BYTES && !rows.is_empty() => (text.len() - at, 1),
            None => return rows,
        };
        if filled > 0 {
            let gap = &text[rows.last().map_or(at, |before| before.end)..at];
            let after_blank = memchr_iter(line_end, gap).count() > 1;
            let bad_quotes = !matches!(read, Some(Ok(_)));
            let numeric = row.fields().next().map(String::from_utf8_lossy).is_some_and(|field| {
                field.contains(char::is_numeric) && !field.contains(char::is_alphabetic)
            });
            rows.push(Sampled {
                start: at,
                end: at + length,
                filled,
                after_blank,
                bad_quotes,
                spaced: row.is_spaced(),
                numeric,
                padded: row.len() > filled,
                quoted: row.has_quoted_field(),
                kinds: row.fields().take(SAMPLE_COLUMNS).map(Kind::of).collect(),
            });
        }
        at += length;
    }
}
