//! Steps through one JSON text, and gives its strings and numbers without copying them.
//!
//! serde_json shows a number's digits only by parsing the value twice, and decimals need them.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::misfit::Misfit;
use super::number::Number;

pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// Passes over white space, and gives the next byte, or 0 at the end.
    #[inline]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.text.as_bytes().get(self.at) {
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.at += 1,
                next => return next.copied().unwrap_or(0),
            }
        }
    }

    /// Takes this text if it comes next.
    #[inline]
    pub fn take(&mut self, expected: &[u8]) -> bool {
        self.peek();
        let found = self.text.as_bytes()[self.at..].starts_with(expected);
        if found {
            self.at += expected.len();
        }
        found
    }

    #[inline]
    pub fn expect(&mut self, byte: u8) -> Result<(), Misfit> {
        if self.take(&[byte]) { Ok(()) } else { Err(malformed()) }
    }

    /// Takes an array or object, and calls `each` at the start of each of its items or members.
    #[inline]
    pub fn sequence(
        &mut self,
        [open, close]: [u8; 2],
        mut each: impl FnMut(&mut Self) -> Result<(), Misfit>,
    ) -> Result<(), Misfit> {
        self.expect(open)?;
        if self.take(&[close]) {
            return Ok(());
        }
        loop {
            each(self)?;
            if !self.take(b",") {
                return self.expect(close);
            }
        }
    }

    #[inline]
    pub fn string(&mut self) -> Result<Cow<'a, str>, Misfit> {
        self.expect(b'"')?;
        let start = self.at;
        let end = start + plain_length(&self.text.as_bytes()[start..]);
        if self.text.as_bytes().get(end) == Some(&b'"') {
            self.at = end + 1;
            return Ok(Cow::Borrowed(&self.text[start..end]));
        }
        self.at -= 1;
        self.by_serde().map(Cow::Owned)
    }

    #[inline]
    pub fn number(&mut self) -> Option<Number<'a>> {
        self.peek();
        let number = Number::at_start_of(&self.text[self.at..])?;
        self.at += number.text.len();
        Some(number)
    }

    /// Takes a value of any kind, and gives its text.
    pub fn raw_value(&mut self) -> Result<&'a str, Misfit> {
        self.by_serde().map(RawValue::get)
    }

    pub fn position(&self) -> usize {
        self.at
    }

    pub fn rewind(&mut self, position: usize) {
        self.at = position;
    }

    pub fn end(&mut self) -> Result<(), Misfit> {
        self.peek();
        if self.at == self.text.len() { Ok(()) } else { Err(malformed()) }
    }

    fn by_serde<T: serde::Deserialize<'a>>(&mut self) -> Result<T, Misfit> {
        let mut values = serde_json::Deserializer::from_str(&self.text[self.at..]).into_iter();
        let value = values.next().ok_or_else(malformed)?;
        self.at += values.byte_offset();
        // This is the only fault that a check of the whole record's syntax lets pass.
        value
            .map_err(|_| Misfit::new("a string has half of a surrogate pair, so it is not Unicode"))
    }
}

/// The caller finds out what exactly is wrong.
fn malformed() -> Misfit {
    Misfit::new("the record is not JSON")
}

/// How many bytes come before the first quote, backslash or control character.
#[inline]
fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        // It sets the top bit of the first byte that is below `limit`, and of none before that.
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = below(word, 0x20) | equal(b'"') | equal(b'\\');
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}
