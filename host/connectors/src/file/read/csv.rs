//! `format: csv`: each row as a JSON object of strings, as they were typed.

use memchr::{memchr, memchr_iter, memchr2};

use super::csv_layout::{CsvOptions, Layout};
use super::csv_row::Row;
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
    names: Vec<String>,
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
            let row = Row::new(layout.delimiter, layout.spaced);
            self.table = Some(Table { row, names: layout.names, members });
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
    fn repeats_header(&self) -> bool {
        self.names.iter().zip(self.row.fields()).all(|(name, field)| {
            let field = field.strip_prefix("\u{feff}".as_bytes()).unwrap_or(field);
            field.trim_ascii() == name.as_bytes()
        })
    }

    fn write_object(&self, out: &mut Vec<u8>) -> Result<(), String> {
        let named = self.members.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        if self.row.len() < named || self.row.filled() > self.members.len() {
            return Err(format!("the row has {} fields, and the header {named}", self.row.len()));
        }
        if named > 1 && self.repeats_header() {
            return Err("the row repeats the header, as where two files were joined".into());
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

/// Old Macintosh files, which Excel still offers to write, end their lines with a lone CR.
pub fn line_end_of(text: &[u8]) -> u8 {
    let lone = memchr(b'\r', text).is_some_and(|at| text.get(at + 1).is_some_and(|&b| b != b'\n'));
    if lone && memchr_iter(b'\r', text).count() > memchr_iter(b'\n', text).count() {
        b'\r'
    } else {
        b'\n'
    }
}
