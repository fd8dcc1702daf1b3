//! `format: csv`: each row as a JSON object of strings, exactly as they were typed.

use csv_core::{ReadRecordResult, ReaderBuilder};
use memchr::{memchr, memchr_iter, memchr2};

use super::csv_layout::{CsvOptions, Layout};
use super::framed::{Frame, Framing, NOT_UTF8, leading_line_ends};

const BAD_QUOTE: &str = "a quoted field is not closed, or has more text after its closing quote";

pub struct Csv {
    options: CsvOptions,
    /// Known once the top of the file has been seen.
    table: Option<Table>,
    line_end: u8,
}

struct Table {
    row: Row,
    /// Each name as the start of a JSON member. Those that the header leaves empty are `None`.
    members: Vec<Option<String>>,
}

impl Csv {
    pub fn new(options: CsvOptions) -> Self {
        Self { options, table: None, line_end: b'\n' }
    }
}

impl Framing for Csv {
    fn next(&mut self, text: &[u8], last: bool, rewritten: &mut Vec<u8>) -> Result<Frame, String> {
        let Some(table) = &mut self.table else {
            let Some(layout) = Layout::find(text, last, &self.options)? else {
                return Ok(Frame::Incomplete);
            };
            let member = |name: &String| {
                (!name.is_empty()).then(|| format!("{}:", serde_json::Value::from(name.as_str())))
            };
            let members = layout.names.iter().map(member).collect();
            self.table = Some(Table { row: Row::new(layout.delimiter), members });
            self.line_end = layout.line_end;
            return match layout.body {
                0 => self.next(text, last, rewritten),
                body => Ok(Frame::Skip(body)),
            };
        };
        if let length @ 1.. = leading_line_ends(text) {
            return Ok(Frame::Skip(length));
        }
        Ok(match table.row.read(text, last) {
            None => Frame::Incomplete,
            Some(Err(length)) => Frame::Malformed(length, BAD_QUOTE.into()),
            Some(Ok(length)) if table.row.filled() == 0 => Frame::Skip(length),
            Some(Ok(length)) => match table.write_object(rewritten) {
                Ok(()) => Frame::Rewritten(length),
                Err(why) => Frame::Malformed(length, why),
            },
        })
    }

    fn too_long(&mut self, text: &[u8]) -> Result<Option<Frame>, String> {
        if self.table.is_none() {
            return Err("cannot find a header and a first row".into());
        }
        let why = "a quoted field is not closed within `max-record`";
        Ok(memchr2(b'\r', b'\n', text).map(|length| Frame::Malformed(length, why.into())))
    }

    fn line_end(&self) -> u8 {
        self.line_end
    }
}

impl Table {
    fn write_object(&self, out: &mut Vec<u8>) -> Result<(), String> {
        let named = self.members.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        if self.row.len() < named || self.row.filled() > self.members.len() {
            return Err(format!("the row has {} fields, and the header {named}", self.row.len()));
        }
        out.push(b'{');
        for (index, (member, field)) in self.members.iter().zip(self.row.fields()).enumerate() {
            if member.is_none() && field.is_empty() {
                continue;
            }
            if out.len() > 1 {
                out.push(b',');
            }
            match member {
                Some(member) => out.extend_from_slice(member.as_bytes()),
                None => out.extend_from_slice(format!("\"column{}\":", index + 1).as_bytes()),
            }
            let field = str::from_utf8(field).map_err(|_| NOT_UTF8)?;
            serde_json::to_writer(&mut *out, field).map_err(|error| error.to_string())?;
        }
        out.push(b'}');
        Ok(())
    }
}

/// The fields of the row that was read last.
pub struct Row {
    parser: csv_core::Reader,
    data: Vec<u8>,
    ends: Vec<usize>,
    count: usize,
}

impl Row {
    pub fn new(delimiter: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(delimiter).build();
        Self { parser, data: vec![0; 1024], ends: vec![0; 64], count: 0 }
    }

    /// Reads the row that `text` begins with, and returns its length without its line end. If its
    /// quotes are wrong, the error is the length of its first line, for the others may be good rows.
    pub fn read(&mut self, text: &[u8], last: bool) -> Option<Result<usize, usize>> {
        self.parser.reset();
        let (mut read, mut written) = (0, 0);
        self.count = 0;
        loop {
            let (data, ends) = (&mut self.data[written..], &mut self.ends[self.count..]);
            let (result, input, output, fields) =
                self.parser.read_record(&text[read..], data, ends);
            (read, written, self.count) = (read + input, written + output, self.count + fields);
            match result {
                ReadRecordResult::Record | ReadRecordResult::End => break,
                _ if read == text.len() && !last => return None,
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.data.resize(2 * self.data.len(), 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
            }
        }
        let length = self.well_quoted_length(&text[..read]).filter(|&length| length > 0);
        Some(length.ok_or_else(|| memchr2(b'\r', b'\n', text).unwrap_or(text.len())))
    }

    /// The parser accepts any quoting, so a lost quote would join rows unnoticed. Where the quotes
    /// are right, the fields account for each byte of the row.
    fn well_quoted_length(&self, row: &[u8]) -> Option<usize> {
        let mut at = 0;
        for field in self.fields() {
            if row.get(at) == Some(&b'"') {
                at += 2 + memchr_iter(b'"', field).count();
                row.get(at + field.len() - 1).filter(|&&byte| byte == b'"')?;
            }
            at += field.len() + 1;
        }
        let length = at.checked_sub(1)?;
        let rest = row.get(length..)?;
        (leading_line_ends(rest) == rest.len()).then_some(length)
    }

    pub fn fields(&self) -> impl DoubleEndedIterator<Item = &[u8]> + ExactSizeIterator {
        let start = |index: usize| index.checked_sub(1).map_or(0, |before| self.ends[before]);
        (0..self.count).map(move |index| &self.data[start(index)..self.ends[index]])
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// The number of fields, without the blank ones at the end.
    pub fn filled(&self) -> usize {
        self.fields().rposition(|field| !field.trim_ascii().is_empty()).map_or(0, |last| last + 1)
    }
}

/// Old Macintosh files, which Excel still offers to write, end their lines with a lone CR.
pub fn line_end_of(text: &[u8]) -> u8 {
    let lone = memchr(b'\r', text).is_some_and(|at| text.get(at + 1).is_some_and(|&b| b != b'\n'));
    if lone && memchr_iter(b'\r', text).count() > memchr_iter(b'\n', text).count() {
        b'\r'
    } else {
        b'\n'
    }
}
