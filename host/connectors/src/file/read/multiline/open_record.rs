//! The lines of a record whose end has not been seen yet.

use std::io;
use std::ops::{Range, RangeInclusive};

use headrace_core::{Content, attribute};

use super::buffer::Buffer;
use crate::file::read::framed::{NOT_UTF8, content_of};
use crate::file::read::{Gather, Options, Trouble};

pub(crate) struct OpenRecord {
    /// The lines, with LF between them. Blank ones at either edge are kept until the record is
    /// closed, because text may follow them, or precede them in another file.
    lines: Buffer,
    /// The end of the last line, blank or not.
    reach: Option<u64>,
    /// There is none while all the lines are blank.
    content: Option<Extent>,
    continues: bool,
}

/// From the first line that is not blank to the last.
struct Extent {
    first_line: u64,
    /// The ends of those two lines in their text.
    ends: RangeInclusive<u64>,
    in_buffer: Range<u64>,
}

pub(super) struct Line<'a> {
    /// What comes before `text`, in a line that was too long for memory.
    pub head: Option<Buffer>,
    pub text: &'a [u8],
    pub number: u64,
    pub end: u64,
    pub is_blank: bool,
}

impl OpenRecord {
    pub fn new(options: &Options) -> Self {
        let lines = Buffer::new(options.max_record, options.blobs.clone());
        Self { lines, reach: None, content: None, continues: false }
    }

    pub fn is_empty(&self) -> bool {
        self.reach.is_none()
    }

    /// It changes with each line that is added.
    pub fn reach(&self) -> Option<u64> {
        self.reach
    }

    /// The ends of the first and the last line that is not blank.
    pub fn ends(&self) -> Option<RangeInclusive<u64>> {
        self.content.as_ref().map(|content| content.ends.clone())
    }

    /// Whether these are the lines before a text's first start, which may be the rest of a record
    /// that began in an earlier file.
    pub fn continues(&self) -> bool {
        self.continues
    }

    pub(super) fn limit(&self) -> usize {
        self.lines.limit.as_usize()
    }

    pub(super) fn new_buffer(&self) -> Buffer {
        self.lines.another()
    }

    pub(super) fn add(&mut self, line: Line<'_>, is_at_beginning: bool) -> io::Result<()> {
        match self.reach.replace(line.end) {
            Some(_) => self.lines.write(b"\n")?,
            None => self.continues = is_at_beginning,
        }
        let start = self.lines.length();
        if let Some(head) = line.head {
            self.lines.append(head)?;
        }
        self.lines.write(line.text)?;
        if !line.is_blank {
            let content = self.content.get_or_insert(Extent {
                first_line: line.number,
                ends: line.end..=line.end,
                in_buffer: start..start,
            });
            content.ends = *content.ends.start()..=line.end;
            content.in_buffer.end = self.lines.length();
        }
        Ok(())
    }

    /// Adds the lines with which the next file continues this record. The record's [ends](Self::ends)
    /// stay those in its own file, so it needs a line of its own that is not blank.
    pub fn join(&mut self, rest: Self) -> io::Result<()> {
        self.lines.write(b"\n")?;
        if let Some((content, more)) = self.content.as_mut().zip(rest.content) {
            content.in_buffer.end = self.lines.length() + more.in_buffer.end;
        }
        self.lines.append(rest.lines)
    }

    /// Gives the record, unless all its lines are blank, and is empty again.
    pub fn close(&mut self, into: &mut Gather<'_>) -> Result<(), Trouble> {
        (self.reach, self.continues) = (None, false);
        if let Some(Extent { first_line, ends, in_buffer }) = self.content.take() {
            let limit = self.lines.limit;
            let is_too_large = in_buffer.end - in_buffer.start > limit.0;
            let spooled;
            let content = match self.lines.in_memory() {
                Some(all) => Content::Bytes(&all[in_buffer.start as usize..in_buffer.end as usize]),
                None => {
                    spooled = self.lines.take(in_buffer).map_err(Trouble::Spool)?;
                    content_of(&spooled)
                }
            };
            let position = *ends.start();
            if is_too_large {
                let why = format!(
                    "the record is larger than `max-record`, which is {limit}: if it is several \
                     records, make the `start` of `multiline` match their first lines"
                );
                into.fail(content, position, first_line, &why);
            } else if matches!(content, Content::Bytes(bytes) if str::from_utf8(bytes).is_err()) {
                into.fail(content, position, first_line, NOT_UTF8);
            } else {
                let batch = into.record(position).push(content, None, None);
                batch.number(attribute::FILE_LINE, first_line);
            }
            into.pass(*ends.end());
        }
        self.lines.clear();
        Ok(())
    }
}
