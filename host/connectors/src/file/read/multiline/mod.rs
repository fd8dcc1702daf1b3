//! `multiline`: a record is a line that matches a pattern, with the lines up to the next such line.
//!
//! Progress is kept by lines, so that it means the same with another pattern or with none. A
//! record's position is the end of its first line, and reading goes on after its last line. So a
//! record that has not finished is read again whole, and a line that has finished is in no later
//! record.

mod buffer;
mod open_record;

use std::io::Read;
use std::time::Duration;

use headrace_connector::units::Span;
use memchr::memchr;
use regex::bytes::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use self::buffer::Buffer;
use self::open_record::Line;
pub(crate) use self::open_record::OpenRecord;
use super::framed::{leading_line_ends, require_text};
use super::text::Text;
use super::{Gather, Options, Reader, Status, Trouble};

/// Makes one record of several lines, such as a stack trace.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Multiline {
    /// A regular expression that matches the first line of each record, such as `^\d{4}-`.
    #[schemars(with = "String")]
    start: StartPattern,
    /// How long the last record of a followed file or a pipe waits for another line. Default: 2s.
    wait: Option<Span>,
}

impl Multiline {
    pub(crate) fn wait(&self) -> Duration {
        self.wait.map_or(Duration::from_secs(2), |span| span.0)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct StartPattern(Regex);

impl TryFrom<String> for StartPattern {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        if pattern.is_empty() {
            return Err("`start` is empty: write a pattern for the first line of a record".into());
        }
        Regex::new(&pattern).map(Self).map_err(|error| {
            // The lines before the last only draw the pattern.
            let message = error.to_string();
            let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("`start` is not a valid regular expression: {cause}")
        })
    }
}

impl PartialEq for StartPattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

/// The open record of a caller that decides for itself when the last record is over. The reader
/// adds to this record, and leaves it open even at the end of the input.
pub(crate) struct Lent<'a> {
    pub record: &'a mut OpenRecord,
    /// Has the reader stop before a line that ends the record, because the record may have begun in
    /// another file.
    pub stops: bool,
    /// Set by the reader when it has stopped for that reason.
    pub has_stopped: bool,
}

impl<'a> Lent<'a> {
    pub fn new(record: &'a mut OpenRecord, stops: bool) -> Self {
        Self { record, stops, has_stopped: false }
    }
}

pub(super) struct MultilineReader {
    lines: Lines,
    /// It is used unless the caller lends one.
    own: OpenRecord,
}

struct Lines {
    text: Text,
    start: Regex,
    /// The number of the line at the window's start.
    number: u64,
    /// How much of the window is known to have no line end.
    scanned: usize,
    /// Whether no record has begun in this text so far.
    is_at_beginning: bool,
    overlong: Option<Overlong>,
}

/// The part of a line past the limit that has left the window.
struct Overlong {
    head: Buffer,
    is_start: bool,
    is_blank: bool,
}

enum Step {
    TookLine,
    NeedsText,
    Stopped,
}

impl MultilineReader {
    pub fn new(input: Box<dyn Read>, multiline: &Multiline, options: &Options) -> Self {
        let lines = Lines {
            text: Text::new(input, options.encoding),
            start: multiline.start.0.clone(),
            number: 1,
            scanned: 0,
            is_at_beginning: true,
            overlong: None,
        };
        Self { lines, own: OpenRecord::new(options) }
    }
}

impl Reader for MultilineReader {
    fn read(&mut self, into: &mut Gather<'_>) -> Result<Status, Trouble> {
        if let Some(mut lent) = into.lent.take() {
            let status = self.lines.read(&mut lent, into);
            into.lent = Some(lent);
            return status;
        }
        let status = self.lines.read(&mut Lent::new(&mut self.own, false), into)?;
        if status == Status::Ended {
            self.own.close(into)?;
        }
        Ok(status)
    }

    fn holds_part(&self) -> bool {
        !self.lines.text.window().is_empty() || !self.own.is_empty()
    }
}

impl Lines {
    fn read(&mut self, lent: &mut Lent<'_>, into: &mut Gather<'_>) -> Result<Status, Trouble> {
        let mut filled = false;
        while !into.is_full() {
            match self.step(lent.record, lent.stops, into)? {
                Step::TookLine => {}
                Step::Stopped => {
                    lent.has_stopped = true;
                    break;
                }
                Step::NeedsText if self.text.ended() => return Ok(Status::Ended),
                Step::NeedsText if filled => break,
                Step::NeedsText => {
                    filled = true;
                    if !self.text.fill()? {
                        return Ok(Status::Waiting);
                    }
                }
            }
        }
        Ok(Status::More)
    }

    /// Deals with the first line of the window.
    fn step(
        &mut self,
        open: &mut OpenRecord,
        stops: bool,
        into: &mut Gather<'_>,
    ) -> Result<Step, Trouble> {
        let window = self.text.window();
        if window.is_empty() {
            return Ok(Step::NeedsText);
        }
        if self.text.offset() == 0 {
            require_text(window).map_err(|message| Trouble::Content { line: 1, message })?;
        }
        let line_end = memchr(b'\n', &window[self.scanned..]).map(|at| self.scanned + at);
        let Some(length) = line_end.or(self.text.ended().then_some(window.len())) else {
            self.keep_partial_line(open)?;
            return Ok(Step::NeedsText);
        };
        // The line and its end are the same as without `multiline`.
        let text = window[..length].strip_suffix(b"\r").unwrap_or(&window[..length]);
        let end = self.text.offset() + text.len() as u64;
        let text = if self.overlong.is_some() { text } else { &text[leading_line_ends(text)..] };
        let is_blank = is_blank(text) && self.overlong.as_ref().is_none_or(|line| line.is_blank);

        // A reader that begins the text again passes over the lines that the open record has.
        if into.wants(end) && open.reach() < Some(end) {
            let is_start = match &self.overlong {
                Some(line) => line.is_start,
                None => self.is_start(text, open),
            };
            let has_finished = !is_blank && into.has_finished(end);
            if is_start || has_finished {
                if stops {
                    return Ok(Step::Stopped);
                }
                open.close(into)?;
                self.is_at_beginning = false;
            }
            if has_finished {
                into.pass(end);
            } else if !is_blank || !open.is_empty() || self.is_at_beginning {
                let head = self.overlong.take().map(|line| line.head);
                let line = Line { head, text, number: self.number, end, is_blank };
                open.add(line, self.is_at_beginning).map_err(Trouble::Spool)?;
            }
        }
        self.is_at_beginning &= is_blank;
        (self.number, self.scanned, self.overlong) = (self.number + 1, 0, None);
        self.text.consume(length + usize::from(line_end.is_some()));
        Ok(Step::TookLine)
    }

    /// Moves a line that has no end so far out of the window, once it is past the limit.
    fn keep_partial_line(&mut self, open: &OpenRecord) -> Result<(), Trouble> {
        let window = self.text.window();
        // The last byte stays, because it may be half of a line end.
        let piece = &window[..window.len() - 1];
        if self.overlong.is_none() && piece.len() > open.limit() {
            let is_start = self.is_start(piece, open);
            self.overlong = Some(Overlong { head: open.new_buffer(), is_start, is_blank: true });
        }
        if let Some(line) = &mut self.overlong {
            line.is_blank &= is_blank(piece);
            line.head.write(piece).map_err(Trouble::Spool)?;
            self.text.consume(piece.len());
        }
        self.scanned = self.text.window().len();
        Ok(())
    }

    /// A line past the limit is judged by as much of it as is sure to have been in the window.
    fn is_start(&self, line: &[u8], open: &OpenRecord) -> bool {
        self.start.is_match(&line[..line.len().min(open.limit() + 1)])
    }
}

fn is_blank(text: &[u8]) -> bool {
    text.trim_ascii_start().is_empty()
}
