//! Where a CSV file's header is, and what separates its fields.

use std::collections::HashSet;

use memchr::{memchr_iter, memchr2, memrchr2};

use super::csv::line_end_of;
use super::csv_row::Row;
use super::csv_sample::{SAMPLE_BYTES, sample};
use super::csv_title::below_title;
use super::framed::NOT_UTF8;

/// The delimiters that are recognized without being named.
const DELIMITERS: [u8; 4] = *b",;\t|";

/// What the flow file settles.
#[derive(Clone, Debug, Default)]
pub struct CsvOptions {
    pub delimiter: Option<u8>,
    pub header_line: Option<u64>,
    pub columns: Option<Vec<String>>,
}

pub struct Layout {
    pub delimiter: u8,
    /// The first row has a space after each delimiter, so such spaces are no part of a value.
    pub spaced: bool,
    pub line_end: u8,
    pub names: Vec<String>,
    /// The offset at which the header stops.
    pub body: usize,
}

impl Layout {
    /// Returns `None` if too little of the file has come to tell.
    pub fn find(text: &[u8], last: bool, options: &CsvOptions) -> Result<Option<Self>, String> {
        let line_end = line_end_of(text);
        let (declared, mut start) = declared_delimiter(text);
        if let Some(before) = options.header_line.and_then(|line| line.checked_sub(2)) {
            match memchr_iter(line_end, text).nth(before as usize) {
                Some(end) => start = end + 1,
                None if last => return Err("the file ends before its `header-line`".into()),
                None => return Ok(None),
            }
        }
        let delimiter = match options.delimiter.or(declared) {
            Some(delimiter) => delimiter,
            None => sniff(&text[start..], last)?,
        };

        let mut row = Row::new(delimiter, false);
        let rows = sample(text, start, last, line_end, &mut row);
        let has_header = options.columns.is_none() || options.header_line.is_some();
        // A title looks like a header until a second row has come, and only a row below the header
        // shows whether a single cell above it is a title.
        let may_be_titled = options.header_line.is_none()
            && has_header
            && matches!(&rows[..], [a, b] if a.filled == 1 && b.filled > 1 && !b.after_blank);
        if !last && (rows.len() <= usize::from(has_header) || may_be_titled) {
            return Ok(None);
        }
        let is_delimited = options.delimiter.or(declared).is_some() || delimiter == b'\t';
        let header = match options.header_line {
            Some(_) => rows.first(),
            None if has_header => below_title(&rows, text, line_end, is_delimited)?,
            None => None,
        };
        let names = match (&options.columns, header) {
            (Some(columns), _) => columns.clone(),
            (None, Some(header)) => names(&text[header.start..header.end], &mut row)?,
            (None, None) => Vec::new(),
        };
        let spaced = header.or(rows.first()).is_some_and(|row| row.spaced);
        let body = header.map_or(start, |row| row.end);
        Ok(Some(Self { delimiter, spaced, line_end, names, body }))
    }
}

/// Excel's `sep=;` line, and where it stops.
fn declared_delimiter(text: &[u8]) -> (Option<u8>, usize) {
    let length = memchr2(b'\r', b'\n', text).unwrap_or(0);
    let line = text[..length].strip_prefix(b"\"").unwrap_or(&text[..length]);
    match line.split_at_checked(4) {
        Some((key, [delimiter, rest @ ..]))
            if key.eq_ignore_ascii_case(b"sep=")
                && rest.iter().all(|byte| byte == delimiter || *byte == b'"') =>
        {
            (Some(*delimiter), length)
        }
        _ => (None, 0),
    }
}

fn sniff(text: &[u8], last: bool) -> Result<u8, String> {
    let mut sample = &text[..text.len().min(SAMPLE_BYTES)];
    if !last || sample.len() < text.len() {
        sample = &sample[..memrchr2(b'\r', b'\n', sample).unwrap_or(sample.len())];
    }
    let outside_quotes = || sample.split(|&byte| byte == b'"').step_by(2);
    let occurs = |delimiter: &u8| outside_quotes().any(|part| part.contains(delimiter));
    let candidates: Vec<u8> = DELIMITERS.into_iter().filter(occurs).collect();
    if candidates.len() <= 1 {
        return Ok(candidates.first().copied().unwrap_or(b','));
    }
    let found = csv_nose::Sniffer::new().sniff_bytes(sample).map(|found| found.dialect.delimiter);
    found.ok().filter(|found| candidates.contains(found)).ok_or_else(|| {
        let shown: Vec<_> = candidates.iter().map(|&c| format!("{:?}", char::from(c))).collect();
        format!("the fields may be separated by {}: set `delimiter`", shown.join(" or "))
    })
}

fn names(header: &[u8], row: &mut Row) -> Result<Vec<String>, String> {
    if !matches!(row.read(header, true), Some(Ok(_))) {
        return Err("the quotes in the header do not match".into());
    }
    let name = |field| str::from_utf8(field).map(|name| name.trim().to_owned());
    let names: Vec<_> = row.fields().map(name).collect::<Result<_, _>>().map_err(|_| NOT_UTF8)?;
    let mut seen = HashSet::new();
    // The name is not quoted: in a file with no header it is a record's content.
    if let Some(index) = names.iter().position(|name| !name.is_empty() && !seen.insert(name)) {
        return Err(format!(
            "column {} of the header has the name of an earlier one: name the `columns`, and set \
             `header-line` if the file has a header",
            index + 1
        ));
    }
    Ok(names)
}
