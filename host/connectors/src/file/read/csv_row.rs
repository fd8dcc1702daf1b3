//! Cutting one CSV row into its fields.
//!
//! The CSV libraries accept any quoting, so with them a lost quote joins rows unnoticed. Nor do they
//! know a quote that follows a space, as in `7, "Lee, Ann"`.

use memchr::{memchr, memchr2, memchr3};

/// The fields of the row that was read last.
pub struct Row {
    delimiter: u8,
    /// Whether the spaces after a delimiter belong to it, and not to the next value.
    spaced: bool,
    data: Vec<u8>,
    /// Where each field ends in `data`.
    ends: Vec<usize>,
    /// How many fields after the first begin with a space.
    spaced_fields: usize,
    has_quoted_field: bool,
}

/// Why a field cannot be read.
enum Stop {
    /// More text has to come first.
    Incomplete,
    BadQuotes,
}

impl Row {
    pub fn new(delimiter: u8, spaced: bool) -> Self {
        Self {
            delimiter,
            spaced,
            data: Vec::new(),
            ends: Vec::new(),
            spaced_fields: 0,
            has_quoted_field: false,
        }
    }

    /// Reads the row that `text` begins with, and returns its length without its line end, or `None`
    /// if its end has not come yet. If its quotes are wrong, the error is the length of its first
    /// line, for the others may be good rows.
    pub fn read(&mut self, text: &[u8], last: bool) -> Option<Result<usize, usize>> {
        self.data.clear();
        self.ends.clear();
        (self.spaced_fields, self.has_quoted_field) = (0, false);
        let mut at = 0;
        loop {
            match self.read_field(&text[at..], last) {
                Ok(length) => at += length,
                Err(Stop::Incomplete) => return None,
                Err(Stop::BadQuotes) => {
                    return memchr2(b'\r', b'\n', text).or(last.then_some(text.len())).map(Err);
                }
            }
            self.ends.push(self.data.len());
            if text.get(at) != Some(&self.delimiter) {
                return Some(Ok(at));
            }
            at += 1;
        }
    }

    /// Adds the value that `text` begins with to `data`. Returns the length of the field, after which
    /// comes a delimiter, a line end or the end of the file.
    #[inline]
    fn read_field(&mut self, text: &[u8], last: bool) -> Result<usize, Stop> {
        let (spaces, follows_delimiter) = (self.leading_spaces(text), !self.ends.is_empty());
        self.spaced_fields += usize::from(spaces > 0 && follows_delimiter);
        if text.get(spaces) == Some(&b'"') {
            let start = self.data.len();
            self.has_quoted_field = true;
            match self.read_quoted(text, spaces, last) {
                // Such as ` "Hi" she said`, in a file whose values keep their spaces.
                Err(Stop::BadQuotes) if spaces > 0 && !self.spaced => self.data.truncate(start),
                outcome => return outcome,
            }
        }
        let end = memchr3(self.delimiter, b'\r', b'\n', text);
        let end = end.or(last.then_some(text.len())).ok_or(Stop::Incomplete)?;
        let start = if self.spaced && follows_delimiter { spaces } else { 0 };
        self.data.extend_from_slice(&text[start..end]);
        Ok(end)
    }

    /// Like [`Self::read_field`], for a field with a quote at `opening`.
    fn read_quoted(&mut self, text: &[u8], opening: usize, last: bool) -> Result<usize, Stop> {
        let mut at = opening + 1;
        loop {
            let unclosed = if last { Stop::BadQuotes } else { Stop::Incomplete };
            let length = memchr(b'"', &text[at..]).ok_or(unclosed)?;
            self.data.extend_from_slice(&text[at..at + length]);
            at += length + 1;
            if text.get(at) != Some(&b'"') {
                break;
            }
            self.data.push(b'"');
            at += 1;
        }
        if opening > 0 || self.spaced {
            at += self.leading_spaces(&text[at..]);
        }
        match text.get(at) {
            None if !last => Err(Stop::Incomplete),
            None | Some(b'\r' | b'\n') => Ok(at),
            Some(&byte) if byte == self.delimiter => Ok(at),
            Some(_) => Err(Stop::BadQuotes),
        }
    }

    #[inline]
    fn leading_spaces(&self, text: &[u8]) -> usize {
        text.iter().take_while(|&&byte| byte == b' ' && byte != self.delimiter).count()
    }

    pub fn fields(&self) -> impl DoubleEndedIterator<Item = &[u8]> + ExactSizeIterator {
        let start = |index: usize| index.checked_sub(1).map_or(0, |before| self.ends[before]);
        (0..self.len()).map(move |index| &self.data[start(index)..self.ends[index]])
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// The number of fields, without the blank ones at the end.
    pub fn filled(&self) -> usize {
        self.fields().rposition(|field| !field.trim_ascii().is_empty()).map_or(0, |last| last + 1)
    }

    pub fn has_quoted_field(&self) -> bool {
        self.has_quoted_field
    }

    /// Whether it has a delimiter between two values, and a space after each such delimiter.
    pub fn is_spaced(&self) -> bool {
        self.filled() > 1 && self.spaced_fields >= self.filled() - 1
    }
}
