//! Reading text without its escapes, so that a secret is found however it was quoted.
//!
//! A message mixes prose with pieces of URLs, JSON and HTML, which no one parser reads, and a match
//! has to be traced back to the bytes that spelled it.

use std::ops::Range;

/// A URL in JSON in a quoted string is escaped three times.
const ROUNDS: usize = 3;
const ENTITIES: [(&str, char); 5] =
    [("amp;", '&'), ("lt;", '<'), ("gt;", '>'), ("quot;", '"'), ("apos;", '\'')];

pub(super) struct Decoded {
    /// Escapes are undone, and each run of white space and `+` is one space.
    pub text: String,
    /// For each byte of `text` and for its end, the place in the source where that began.
    starts: Vec<usize>,
}

impl Decoded {
    pub fn of(source: &str) -> Self {
        let mut decoded = Self { text: source.to_owned(), starts: (0..=source.len()).collect() };
        for _ in 0..ROUNDS {
            if decoded.text.contains(['%', '\\', '&']) {
                decoded = decoded.rewrite(escape);
            }
        }
        decoded.rewrite(|text| {
            let rest = text.trim_start_matches(|c: char| c.is_whitespace() || c == '+');
            (rest.len() < text.len()).then_some((' ', rest))
        })
    }

    /// The bytes of the source that spell this part of the text.
    pub fn source(&self, place: Range<usize>) -> Range<usize> {
        self.starts[place.start]..self.starts[place.end]
    }

    /// `read` gives the character that a text begins with in another spelling, and what follows it.
    fn rewrite(&self, read: impl Fn(&str) -> Option<(char, &str)>) -> Self {
        let (mut text, mut starts) = (String::new(), Vec::with_capacity(self.starts.len()));
        let mut rest = self.text.as_str();
        while let Some((character, after)) = read(rest).or_else(|| first(rest)) {
            text.push(character);
            starts.resize(text.len(), self.starts[self.text.len() - rest.len()]);
            rest = after;
        }
        starts.push(self.starts[self.text.len()]);
        Self { text, starts }
    }
}

fn first(text: &str) -> Option<(char, &str)> {
    let mut characters = text.chars();
    Some((characters.next()?, characters.as_str()))
}

fn escape(text: &str) -> Option<(char, &str)> {
    match first(text)? {
        ('%', _) => percent(text),
        ('\\', rest) => backslash(rest),
        ('&', rest) => entity(rest),
        _ => None,
    }
}

/// As in a URL, where each byte of a character has an escape of its own.
fn percent(mut text: &str) -> Option<(char, &str)> {
    let mut bytes = Vec::new();
    while bytes.len() < char::MAX_LEN_UTF8 {
        let byte;
        (byte, text) = hexadecimal(text.strip_prefix('%')?, 2)?;
        bytes.push(byte as u8);
        if let Ok(character) = str::from_utf8(&bytes) {
            return Some((first(character)?.0, text));
        }
    }
    None
}

/// As in JSON, and in the quoted strings of the guests' languages.
fn backslash(text: &str) -> Option<(char, &str)> {
    let (code, rest) = match first(text)? {
        ('n' | 'r' | 't', rest) => return Some((' ', rest)),
        ('x', rest) => hexadecimal(rest, 2)?,
        ('u', rest) if let Some(braced) = rest.strip_prefix('{') => number(braced, '}', 16)?,
        ('u', rest) => match hexadecimal(rest, 4)? {
            (high @ 0xd800..0xdc00, rest) => {
                let (low, rest) = hexadecimal(rest.strip_prefix("\\u")?, 4)?;
                return Some((char::decode_utf16([high as u16, low as u16]).next()?.ok()?, rest));
            }
            other => other,
        },
        (quoted, rest) => return quoted.is_ascii_punctuation().then_some((quoted, rest)),
    };
    Some((char::from_u32(code)?, rest))
}

/// As in HTML, such as a server's error page.
fn entity(text: &str) -> Option<(char, &str)> {
    let Some(digits) = text.strip_prefix('#') else {
        return ENTITIES.iter().find_map(|(name, meant)| Some((*meant, text.strip_prefix(name)?)));
    };
    let (code, rest) = match digits.strip_prefix(['x', 'X']) {
        Some(digits) => number(digits, ';', 16)?,
        None => number(digits, ';', 10)?,
    };
    Some((char::from_u32(code)?, rest))
}

fn hexadecimal(text: &str, length: usize) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_at_checked(length)?;
    Some((u32::from_str_radix(digits, 16).ok()?, rest))
}

/// Digits that `end` follows.
fn number(text: &str, end: char, radix: u32) -> Option<(u32, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_digit(radix));
    let code = u32::from_str_radix(&text[..text.len() - rest.len()], radix).ok()?;
    Some((code, rest.strip_prefix(end)?))
}
