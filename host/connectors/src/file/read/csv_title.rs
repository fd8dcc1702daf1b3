//! Telling a title above a CSV table from the header of a single column.

use memchr::memchr_iter;

use super::csv_sample::{Kind, Sampled};

/// Words that often name a column, and seldom are a value.
const COLUMN_WORDS: &str = "account address age amount author category city code color comment \
    comments company country currency customer date department description email firstname id item \
    key label language lastname location message name names note notes number owner phone price \
    product qty quantity region role sku status street surname tags text time title total type url \
    user username value zip";
/// Words that often stand in a title, and seldom name a column.
const TITLE_WORDS: &str = "export exported generated list overview report sheet statement table";

/// The header is the first row that is as wide as most of those below it. What stands above it is
/// certainly a title if it is set apart by a blank line, or is single cells above a table. `1,5`,
/// `Lee, Ann` and `Lee,Ann` may be the values of a single column, unless the file `is_delimited`
/// for certain.
pub fn below_title<'a>(
    rows: &'a [Sampled],
    text: &[u8],
    line_end: u8,
    is_delimited: bool,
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
    let is_table = || {
        is_delimited
            || is_table(rivals, header, &rows[index + 1..])
            || is_worded_as_table(rivals, header, text)
    };
    if let Some(rival) = rivals.last().filter(|_| header.numeric || header.spaced || !is_table()) {
        return Err(format!(
            "line {} may be a title, or the header of a single column whose values have the \
             delimiter in them: for a title set `header-line` to {}, and for a single column a \
             delimiter that its values do not have, such as `delimiter: tab`",
            line(rival),
            line(header)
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

/// Whether anything shows that `header` names columns, and is not just the first of the values.
fn is_table(above: &[Sampled], header: &Sampled, below: &[Sampled]) -> bool {
    let is_lower_case = header.kinds.iter().take(header.filled).all(|it| *it == Kind::LowerCase);
    let stands_out = |(column, name): (usize, &Kind)| {
        let values = below.iter().filter_map(|row| row.kinds.get(column));
        let is_named =
            |value: &&Kind| name.names(**value) || (is_lower_case && **value == Kind::Capitalized);
        2 * values.filter(is_named).count() > below.len()
    };
    // A program that pads and quotes would have quoted a delimiter within a value too.
    above.iter().any(|row| row.padded)
        || below.iter().chain([header]).any(|row| row.quoted && row.filled > 1)
        || header.kinds.iter().enumerate().any(stands_out)
}

/// Whether the header has the words of names, or what is above it those of a title.
fn is_worded_as_table(above: &[Sampled], header: &Sampled, text: &[u8]) -> bool {
    let line = |row: &Sampled| String::from_utf8_lossy(&text[row.start..row.end]).to_lowercase();
    let count = |line: &str, list: &str| {
        words(line).filter(|word| list.split(' ').any(|known| known == *word)).count()
    };
    let top = above.first().map(line).unwrap_or_default();
    let names = count(&line(header), COLUMN_WORDS);
    // One such word can be chance, as in `address` above `High Street,Ely`.
    if count(&top, COLUMN_WORDS) > 0 || top.contains('?') {
        return names > 1 || count(&top, TITLE_WORDS) > 0;
    }
    names > 0 || count(&top, TITLE_WORDS) > 0 || words(&top).count() > 2
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
}
