//! `format: json`: the elements of a top-level array, or a run of values.
//!
//! A record is its value without the white space, so it is one line. Numbers, escapes and the order
//! of keys stay as they were written.

use memchr::memchr_iter;
use serde::de::IgnoredAny;

use super::framed::{Frame, Framing};

const MAX_DEPTH: usize = 256;

pub struct Json {
    place: Place,
    /// How far the window's start is indented, if only white space precedes it on its line.
    indent: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Start,
    AmongValues,
    InArray,
    AfterArray,
}

impl Default for Json {
    fn default() -> Self {
        Self { place: Place::Start, indent: Some(0) }
    }
}

impl Framing for Json {
    fn next(&mut self, text: &[u8], last: bool, rewritten: &mut Vec<u8>) -> Result<Frame, String> {
        let space = text.len() - text.trim_ascii_start().len();
        if space > 0 {
            let since_line_end = text[..space].iter().rev().position(|&byte| byte == b'\n');
            self.indent = since_line_end.or(self.indent.map(|indent| indent + space));
            return Ok(Frame::Skip(space));
        }
        let (place, frame) = match (self.place, text[0]) {
            (Place::Start, b'[') | (Place::InArray, b',') => (Place::InArray, Frame::Skip(1)),
            (Place::InArray, b']') => (Place::AfterArray, Frame::Skip(1)),
            (Place::InArray, _) => (Place::InArray, self.value(text, last, rewritten)),
            (Place::AfterArray, _) => {
                return Err("more follows the top-level array: if each line is one record, use \
                            `format: lines`"
                    .into());
            }
            _ => (Place::AmongValues, self.value(text, last, rewritten)),
        };
        self.place = place;
        if !matches!(frame, Frame::Incomplete) {
            self.indent = None;
        }
        Ok(frame)
    }

    fn too_long(&mut self, _: &[u8]) -> Result<Option<Frame>, String> {
        Err("cannot find the end of this JSON value".into())
    }

    fn end(&self) -> Result<(), String> {
        match self.place {
            Place::InArray => Err("the file ends before its array's `]`, so it may be cut".into()),
            _ => Ok(()),
        }
    }
}

impl Json {
    fn value(&self, text: &[u8], last: bool, rewritten: &mut Vec<u8>) -> Frame {
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
        if let Some(Err(error)) = values.next() {
            // Whatever is wrong with a value, more text may put it right until its end is seen.
            let length = self.end_of_malformed(text).filter(|_| last || !error.is_eof());
            return match length.or(last.then_some(text.len())) {
                Some(length) => Frame::Malformed(
                    text[..length].trim_ascii_end().len().max(1),
                    format!("not JSON: {error} of the value"),
                ),
                None => Frame::Incomplete,
            };
        }
        let length = values.byte_offset();
        if length == text.len() && !last && text[length - 1].is_ascii_digit() {
            return Frame::Incomplete;
        }
        let mut scan = Scan::default();
        let significant = |&&byte: &&u8| scan.is_quoted(byte) || !byte.is_ascii_whitespace();
        rewritten.extend(text[..length].iter().filter(significant));
        if scan.deepest > MAX_DEPTH {
            return Frame::Malformed(length, format!("it is nested more than {MAX_DEPTH} deep"));
        }
        Frame::Rewritten(length)
    }

    /// Brackets cannot be trusted in a malformed value, so where the file has lines, they decide.
    fn end_of_malformed(&self, text: &[u8]) -> Option<usize> {
        if self.place == Place::InArray && self.indent.is_none() {
            let mut scan = Scan::default();
            let ends = |&byte| {
                let outermost = scan.depth == 0;
                !scan.is_quoted(byte) && outermost && matches!(byte, b',' | b']')
            };
            return text.iter().position(ends);
        }
        let (indent, spans_lines) = (self.indent.unwrap_or(0), matches!(text[0], b'{' | b'['));
        memchr_iter(b'\n', text).find(|&line_end| {
            let line = &text[line_end + 1..];
            let own = line.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
            match line.get(own) {
                _ if !spans_lines => true,
                Some(b']') => own < indent,
                next => own <= indent && next == Some(&text[0]),
            }
        })
    }
}

/// Follows strings and brackets, a byte at a time.
#[derive(Default)]
struct Scan {
    quoted: bool,
    escaped: bool,
    depth: usize,
    deepest: usize,
}

impl Scan {
    #[inline]
    fn is_quoted(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.quoted = !self.quoted,
            b'\\' => self.escaped = self.quoted,
            _ if self.quoted => {}
            b'{' | b'[' => {
                self.depth += 1;
                self.deepest = self.deepest.max(self.depth);
            }
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.quoted
    }
}
