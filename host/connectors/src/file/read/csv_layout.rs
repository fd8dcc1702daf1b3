//! Where a CSV file's header is, and what separates its fields.

use std::collections::HashSet;

use memchr::{memchr_iter, memchr2, memrchr2};

use super::csv::line_end_of;
use super::csv_row::Row;
use super::framed::{NOT_UTF8, leading_line_ends};

/// The delimiters that are recognized without being named.
const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 100;
const SAMPLE_BYTES: usize = 32 * 1024;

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

/// One of the first rows that are not blank.
struct Sampled {
    start: usize,
    end: usize,
    /// See [`Row::filled`]. It is 1 for a line with wrong quotes.
    filled: usize,
    after_blank: bool,
    bad_quotes: bool,
    /// See [`Row::is_spaced`].
    spaced: bool,
    /// Its first field has digits and no letters, as a value has and a name seldom does.
    numeric: bool,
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
        // A title looks like a header until a second row has come.
        if !last && rows.len() <= usize::from(has_header) {
            return Ok(None);
        }
        let header = match options.header_line {
            Some(_) => rows.first(),
            None if has_header => below_title(&rows, text, line_end)?,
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

fn sample(text: &[u8], mut at: usize, last: bool, line_end: u8, row: &mut Row) -> Vec<Sampled> {
    let mut rows: Vec<Sampled> = Vec::new();
    loop {
        at += leading_line_ends(&text[at..]);
        if at == text.len() || rows.len() == SAMPLE_ROWS {
            return rows;
        }
        let read = row.read(&text[at..], last);
        let (length, filled) = match read {
            Some(Ok(length)) => (length, row.filled()),
            Some(Err(length)) => (length, 1),
            // The quote may never close, and the rows that were seen are enough to go on.
            None if text.len() - at > SAMPLE_BYTES && !rows.is_empty() => (text.len() - at, 1),
            None => return rows,
        };
        if filled > 0 {
            let gap = &text[rows.last().map_or(at, |before| before.end)..at];
            let after_blank = memchr_iter(line_end, gap).count() > 1;
            let bad_quotes = !matches!(read, Some(Ok(_)));
            let numeric = row.fields().next().map(String::from_utf8_lossy).is_some_and(|field| {
                field.contains(char::is_numeric) && !field.contains(char::is_alphabetic)
            });
            rows.push(Sampled {
                start: at,
                end: at + length,
                filled,
                after_blank,
                bad_quotes,
                spaced: row.is_spaced(),
                numeric,
            });
        }
        at += length;
    }
}

/// The header is the first row that is as wide as most of those below it. What stands above it is
/// certainly a title if it is set apart by a blank line, or is single cells above what look like
/// names. `1,5` and `Lee, Ann` look more like the values of a single column.
fn below_title<'a>(
    rows: &'a [Sampled],
    text: &[u8],
    line_end: u8,
) -> Result<Option<&'a Sampled>, String> {
    let is_wide = |&index: &usize| {
        let below = &rows[index + 1..];
        2 * below.iter().filter(|row| row.filled > rows[index].filled).count() <= below.len()
    };
    let Some(index) = (0..rows.len()).find(is_wide) else { return Ok(None) };
    let line = |row: &Sampled| 1 + memchr_iter(line_end, &text[..row.start]).count();
    let header = &rows[index];
    let rivals = if header.after_blank { &[] } else { &rows[..index] };
    if let Some(rival) = rivals.iter().find(|row| row.bad_quotes) {
        return Err(format!(
            "the quotes in line {} do not match: mend them if it is the header, or else set \
             `header-line`",
            line(rival)
        ));
    }
    if let Some(rival) = rivals.iter().find(|row| row.filled > 1) {
        return Err(format!(
            "the header may be line {}, with {} fields, or line {}, with {} like the rows below \
             it: set `header-line`",
            line(rival),
            rival.filled,
            line(header),
            header.filled
        ));
    }
    if let Some(rival) = rivals.last().filter(|_| header.numeric || header.spaced) {
        return Err(format!(
            "line {} may be a title or the header of a single column: set `header-line`, and for \
             a single column a `delimiter` that its values do not have",
            line(rival)
        ));
    }
    if index > 0 {
        tracing::info!(
            "taking line {} for the CSV header and what is above it for a title; `header-line` \
             overrules this",
            line(header)
        );
    }
    Ok(Some(header))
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
