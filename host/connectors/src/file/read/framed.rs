//! What the text formats share: lines are counted, limits are kept, and a bad record fails alone.

use std::io::{Read, Write};
use std::sync::Arc;

use headrace_connector::envelope;
use headrace_connector::units::Size;
use headrace_core::{Blobs, Content, Spool, Spooled, attribute};
use memchr::{memchr, memchr_iter};

use super::text::Text;
use super::{Compression, Format, Gather, Options, Reader, Status, Trouble, decompress};

pub const NOT_UTF8: &str = "this is not UTF-8 text: set `encoding` to the file's, such as \
                            `windows-1252`";

/// Finds the records of one format.
pub trait Framing {
    /// Says what `text` begins with. `text` is not empty; with `last`, no more will come. An error
    /// is about the whole file.
    fn next(&mut self, text: &[u8], last: bool, rewritten: &mut Vec<u8>) -> Result<Frame, String>;

    /// `text` is all one record so far, and past the limit. Says how much of it to give up on: with
    /// `None`, the rest of the line.
    fn too_long(&mut self, _text: &[u8]) -> Result<Option<Frame>, String> {
        Ok(None)
    }

    /// Checks that the input did not stop short.
    fn end(&self) -> Result<(), String> {
        Ok(())
    }

    fn line_end(&self) -> u8 {
        b'\n'
    }

    /// How many line ends there are in the text of one frame.
    fn count_line_ends(&self, frame: &[u8]) -> usize {
        memchr_iter(self.line_end(), frame).count()
    }
}

/// The lengths are of the text, and at least 1.
pub enum Frame {
    /// Never with `last`.
    Incomplete,
    Skip(usize),
    Verbatim(usize),
    /// The record's content is in `rewritten`.
    Rewritten(usize),
    Malformed(usize, String),
}

pub struct Framed<F> {
    text: Text,
    framing: F,
    envelopes: bool,
    max_record: Size,
    blobs: Arc<dyn Blobs>,
    /// Of the window's start.
    line: u64,
    rewritten: Vec<u8>,
    /// The start of a line that is past the limit, on its way to `failure`.
    overlong: Option<Spool>,
}

impl<F: Framing> Framed<F> {
    pub fn new(input: Box<dyn Read>, framing: F, options: &Options) -> Self {
        Self {
            text: Text::new(input, options.encoding),
            framing,
            envelopes: options.format == Format::Envelope,
            max_record: options.max_record,
            blobs: options.blobs.clone(),
            line: 1,
            rewritten: Vec::new(),
            overlong: None,
        }
    }

    /// Deals with the start of the window. Returns false if that takes more text.
    fn step(&mut self, into: &mut Gather<'_>) -> Result<bool, Trouble> {
        if self.overlong.is_some() {
            return self.spill(into);
        }
        let (text, line) = (self.text.window(), self.line);
        let trouble = |message| Trouble::Content { line, message };
        if text.is_empty() {
            return Ok(false);
        }
        if self.text.offset() == 0 {
            require_text(text).map_err(trouble)?;
        }

        self.rewritten.clear();
        let next = self.framing.next(text, self.text.ended(), &mut self.rewritten);
        let frame = match next.map_err(trouble)? {
            // The byte to spare may be half of a line end.
            Frame::Incomplete if text.len() > self.max_record.as_usize() + 1 => {
                let given_up = self.framing.too_long(text);
                match given_up.map_err(|why| trouble(format!("{why}: {}", self.limit())))? {
                    Some(frame) => frame,
                    None => {
                        self.overlong = Some(Spool::new(self.blobs.clone()));
                        return Ok(true);
                    }
                }
            }
            frame => frame,
        };

        let (length, content) = match &frame {
            Frame::Incomplete => return Ok(false),
            Frame::Skip(length) => (*length, None),
            Frame::Verbatim(length) => (*length, Some(Ok(&text[..*length]))),
            Frame::Rewritten(length) => (*length, Some(Ok(&self.rewritten[..]))),
            Frame::Malformed(length, why) => (*length, Some(Err(why.as_str()))),
        };
        let (original, end) = (&text[..length], self.text.offset() + length as u64);
        if let Some(content) = content.filter(|_| into.wants(end))
            && let Err(why) = self.push(original, content, end, into)
        {
            into.fail(Content::Bytes(original), end, line, &why);
        }
        self.line += self.framing.count_line_ends(original) as u64;
        self.text.consume(length);
        Ok(true)
    }

    #[inline]
    fn push(
        &self,
        original: &[u8],
        content: Result<&[u8], &str>,
        end: u64,
        into: &mut Gather<'_>,
    ) -> Result<(), String> {
        if original.len() > self.max_record.as_usize() {
            return Err(self.limit());
        }
        str::from_utf8(original).map_err(|_| NOT_UTF8)?;
        let batch = if self.envelopes {
            let flowfile = envelope::read(content?).map_err(|error| error.to_string())?;
            into.record(end).push_flowfile(&flowfile)
        } else {
            let content = Content::Bytes(content?);
            into.record(end).push(content, None, None)
        };
        batch.number(attribute::FILE_LINE, self.line);
        Ok(())
    }

    /// Moves more of an overlong line out of memory, and fails it at its end.
    fn spill(&mut self, into: &mut Gather<'_>) -> Result<bool, Trouble> {
        let text = self.text.window();
        let line_end = memchr(self.framing.line_end(), text);
        let length = line_end.unwrap_or(text.len());
        if let Some(spool) = &mut self.overlong {
            spool.write_all(&text[..length]).map_err(Trouble::Spool)?;
        }
        self.text.consume(length);
        let complete = line_end.is_some() || self.text.ended();
        let end = self.text.offset();
        if let Some(spool) = self.overlong.take_if(|_| complete).filter(|_| into.wants(end)) {
            let spooled = spool.finish().map_err(Trouble::Spool)?;
            into.fail(content_of(&spooled), end, self.line, &self.limit());
        }
        Ok(complete)
    }

    fn limit(&self) -> String {
        format!("the record is larger than `max-record`, which is {}", self.max_record)
    }
}

impl<F: Framing> Reader for Framed<F> {
    fn read(&mut self, into: &mut Gather<'_>) -> Result<Status, Trouble> {
        let mut filled = false;
        while !into.is_full() {
            if self.step(into)? {
                continue;
            }
            if self.text.ended() {
                let line = self.line;
                self.framing.end().map_err(|message| Trouble::Content { line, message })?;
                return Ok(Status::Ended);
            }
            if std::mem::replace(&mut filled, true) {
                break;
            }
            if !self.text.fill()? {
                return Ok(Status::Waiting);
            }
        }
        Ok(Status::More)
    }

    fn holds_part(&self) -> bool {
        !self.text.window().is_empty() || self.overlong.is_some()
    }
}

/// Refuses a file by its start if it is not text, since some of its pieces would pass for lines.
pub fn require_text(start: &[u8]) -> Result<(), String> {
    if let Some(format) = headrace_datafiles::Format::of_content(start) {
        return Err(format.advice().into());
    }
    let compression = match Compression::of_content(start) {
        _ if decompress::is_zip_or_lzw(start) => Compression::Gzip,
        compression => compression,
    };
    if compression != Compression::None {
        let name = compression.name();
        return Err(format!(
            "this is compressed data, not text: a `file` source reads it with `compression: {name}`"
        ));
    }
    if start.iter().take(2).any(|&byte| byte == 0) {
        return Err("the file has zero bytes where text should be: if it is UTF-16 with no \
                    byte-order mark, set `encoding` to `utf-16le` or `utf-16be`; if it is binary, \
                    use `format: whole`"
            .into());
    }
    Ok(())
}

pub fn content_of(spooled: &Spooled) -> Content<'_> {
    match spooled {
        Spooled::Bytes(bytes) => Content::Bytes(bytes),
        Spooled::Blob(blob) => Content::Blob(blob),
    }
}

/// How many line ends `text` begins with, in bytes.
#[inline]
pub fn leading_line_ends(text: &[u8]) -> usize {
    text.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count()
}
