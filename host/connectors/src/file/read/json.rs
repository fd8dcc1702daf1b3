//! `format: json`: the elements of a top-level array, or a run of values.
//!
//! A record is its value without the white space, so it is one line. Numbers, escapes and the order
//! of keys stay as they were written.

use memchr::memchr_iter;
use serde::de::IgnoredAny;

use super::framed::{Frame, Framing};

const MAX_DEPTH: usize = 256;

pub struct Json {
    nesting: Nesting,
    /// How far the window's start is indented, if only white space precedes it on its line.
    indent: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Nesting {
    Start,
    AmongValues,
    InArray(After),
    AfterArray,
}

/// What came last in the array, which decides whether a comma or a value may come next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum After {
    Bracket,
    Comma,
    Value,
    /// Its text may or may not have taken its comma along, so anything may follow.
    Malformed,
}

impl Default for Json {
    fn default() -> Self {
        Self { nesting: Nesting::Start, indent: Some(0) }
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
        let (nesting, frame) = match (self.nesting, text[0]) {
            (Nesting::Start, b'[') => (Nesting::InArray(After::Bracket), Frame::Skip(1)),
            (Nesting::InArray(After::Bracket | After::Comma), b',') => {
                (Nesting::InArray(After::Malformed), malformed(1, "a comma has no value before it"))
            }
            (Nesting::InArray(_), b',') => (Nesting::InArray(After::Comma), Frame::Skip(1)),
            (Nesting::InArray(After::Comma), b']') => {
                (Nesting::AfterArray, malformed(1, "the array's last comma has no value after it"))
            }
            (Nesting::InArray(_), b']') => (Nesting::AfterArray, Frame::Skip(1)),
            (Nesting::InArray(after), _) => match self.element(after, text, last, rewritten) {
                Frame::Incomplete => (self.nesting, Frame::Incomplete),
                frame @ Frame::Malformed(..) => (Nesting::InArray(After::Malformed), frame),
                frame => (Nesting::InArray(After::Value), frame),
            },
            (Nesting::AfterArray, _) => {
                return Err("more follows the top-level array: if each line is one record, use \
                            `format: lines`"
                    .into());
            }
            _ => (Nesting::AmongValues, self.value(text, last, rewritten)),
        };
        self.nesting = nesting;
        if !matches!(frame, Frame::Incomplete) {
            self.indent = None;
        }
        Ok(frame)
    }

    fn too_long(&mut self, _: &[u8]) -> Result<Option<Frame>, String> {
        Err("cannot find the end of this JSON value".into())
    }

    fn end(&self) -> Result<(), String> {
        match self.nesting {
            Nesting::InArray(_) => {
                Err("the file ends before its array's `]`, so it may be cut".into())
            }
            _ => Ok(()),
        }
    }
}

impl Json {
    fn element(&self, after: After, text: &[u8], last: bool, rewritten: &mut Vec<u8>) -> Frame {
        let length = match self.value(text, last, rewritten) {
            Frame::Rewritten(length) => length,
            other => return other,
        };
        if after == After::Value {
            return malformed(length, "a comma is missing before this value");
        }
        if matches!(text[0], b'{' | b'[') {
            return Frame::Rewritten(length);
        }
        // Only what follows shows that such a value is whole: `1 250` is not the number 1, and
        // `"a "b" c"` is not the text `a `.
        match text[length..].iter().find(|byte| !matches!(byte, b' ' | b'\t')) {
            Some(b',' | b']' | b'\r' | b'\n') => Frame::Rewritten(length),
            Some(_) => self.up_to_its_end(text, last, "a comma is missing between two values"),
            None if !last => Frame::Incomplete,
            None if text.len() == length && text[length - 1].is_ascii_digit() => {
                malformed(length, "the file ends within this number")
            }
            None => Frame::Rewritten(length),
        }
    }

    fn value(&self, text: &[u8], last: bool, rewritten: &mut Vec<u8>) -> Frame {
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
        if let Some(Err(error)) = values.next() {
            if error.is_eof() && !last {
                return Frame::Incomplete;
            }
            return self.up_to_its_end(text, last, &format!("{error} of the value"));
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

    /// Fails the malformed value that `text` begins with, once its end has come.
    fn up_to_its_end(&self, text: &[u8], last: bool, why: &str) -> Frame {
        match self.end_of_malformed(text).or(last.then_some(text.len())) {
            Some(length) => malformed(text[..length].trim_ascii_end().len().max(1), why),
            None => Frame::Incomplete,
        }
    }

    /// Brackets cannot be trusted in a malformed value, so where the file has lines, they decide.
    fn end_of_malformed(&self, text: &[u8]) -> Option<usize> {
        if matches!(self.nesting, Nesting::InArray(_)) && self.indent.is_none() {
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

fn malformed(length: usize, why: &str) -> Frame {
    Frame::Malformed(length, format!("not JSON: {why}"))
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
