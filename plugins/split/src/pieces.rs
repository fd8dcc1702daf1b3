//! Finding the pieces in a stream of bytes, with only a little of it in memory.

use std::io::Read;
use std::ops::Range;

use headrace_sdk::{Error, Result};
use memchr::memchr;
use memchr::memmem::Finder;

/// The least that is read at a time.
const CHUNK: usize = 64 * 1024;

pub(crate) enum Cut {
    Lines,
    Json,
    At(Box<Finder<'static>>),
}

pub(crate) struct Pieces<'a, R> {
    input: R,
    cut: &'a Cut,
    buffer: &'a mut Vec<u8>,
    /// Where the part of `buffer` that is not yet cut begins.
    start: usize,
    /// How much of the input lies before that.
    offset: u64,
    ended: bool,
    place: Place,
}

/// Where the reading is in a JSON array.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Before,
    AtFirstElement,
    AfterComma,
    After,
}

/// What the bytes that are not yet cut begin with: perhaps a piece, and how many bytes to go on by.
type Found = (Option<Range<usize>>, usize);

impl<'a, R: Read> Pieces<'a, R> {
    /// Unless it is `at_start`, the input begins at an [`offset`](Self::offset) of an earlier reading.
    pub(crate) fn new(input: R, cut: &'a Cut, at_start: bool, buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        let place = if at_start { Place::Before } else { Place::AfterComma };
        Self { input, cut, buffer, start: 0, offset: 0, ended: false, place }
    }

    /// How much of the input the pieces so far have taken.
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// An array's element is not checked here: it is whatever stands between its commas.
    pub(crate) fn next(&mut self) -> Result<Option<&[u8]>> {
        loop {
            let (start, text) = (self.start, &self.buffer[self.start..]);
            let found = match self.cut {
                Cut::Lines => line(text, self.ended),
                Cut::At(delimiter) => up_to(delimiter, text, self.ended),
                Cut::Json => element(text, self.ended, &mut self.place)?,
            };
            match found {
                Some((piece, length)) => {
                    self.start += length;
                    self.offset += length as u64;
                    if let Some(piece) = piece {
                        return Ok(Some(&self.buffer[start..][piece]));
                    }
                }
                None if self.ended => return Ok(None),
                None => self.read_more(),
            }
        }
    }

    fn read_more(&mut self) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        // Doubling keeps the searches through one long piece linear.
        let wanted = CHUNK.max(self.buffer.len());
        let read = self.input.by_ref().take(wanted as u64).read_to_end(self.buffer);
        self.ended = read.expect("streams do not fail") < wanted;
    }
}

fn line(text: &[u8], ended: bool) -> Option<Found> {
    let (end, length) = cut_at(memchr(b'\n', text), 1, text, ended)?;
    let line = text[..end].strip_suffix(b"\r").unwrap_or(&text[..end]);
    Some(((!line.trim_ascii().is_empty()).then_some(0..line.len()), length))
}

fn up_to(delimiter: &Finder, text: &[u8], ended: bool) -> Option<Found> {
    let (end, length) = cut_at(delimiter.find(text), delimiter.needle().len(), text, ended)?;
    Some((Some(0..end), length))
}

/// Where a piece ends, and where the delimiter after it does. The last piece needs no delimiter.
fn cut_at(found: Option<usize>, width: usize, text: &[u8], ended: bool) -> Option<(usize, usize)> {
    match found {
        Some(end) => Some((end, end + width)),
        None => (ended && !text.is_empty()).then_some((text.len(), text.len())),
    }
}

fn element(text: &[u8], ended: bool, place: &mut Place) -> Result<Option<Found>> {
    let space = text.len() - text.trim_ascii_start().len();
    let (next, found) = match (*place, text.first()) {
        _ if space > 0 => (*place, (None, space)),
        (_, None) if !ended => return Ok(None),
        (Place::Before, Some(b'[')) => (Place::AtFirstElement, (None, 1)),
        (Place::Before, _) => return Err(Error::invalid("the record is not a JSON array")),
        (Place::AtFirstElement, Some(b']')) => (Place::After, (None, 1)),
        (Place::After, None) => return Ok(None),
        (Place::After, Some(_)) => return Err(Error::invalid("not JSON: more follows the array")),
        _ => match end_of_element(text) {
            Some(end) if text[end] == b',' => (Place::AfterComma, (Some(0..end), end + 1)),
            Some(end) => (Place::After, (Some(0..end), end + 1)),
            None if ended => return Err(Error::invalid("not JSON: the array is not closed")),
            None => return Ok(None),
        },
    };
    *place = next;
    Ok(Some(found))
}

/// The first comma or `]` that is in no string, array or object.
fn end_of_element(text: &[u8]) -> Option<usize> {
    let (mut depth, mut quoted, mut escaped) = (0_usize, false, false);
    text.iter().position(|&byte| {
        match byte {
            _ if escaped => escaped = false,
            b'"' => quoted = !quoted,
            b'\\' => escaped = quoted,
            _ if quoted => {}
            b',' | b']' if depth == 0 => return true,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        false
    })
}
