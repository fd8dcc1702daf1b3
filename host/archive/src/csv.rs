//! JSON objects as the rows of a CSV file.

use std::borrow::Cow;

use foldhash::HashMap;
use headrace_datafiles::Columns;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::config::Formulas;

/// A JSON string, which is copied only if it has escapes.
#[derive(PartialEq, Eq, Hash, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

pub fn write_header(columns: &Columns, formulas: Formulas, out: &mut Vec<u8>) {
    write_cells(columns.names().map(Cow::from), formulas, out);
}

/// A string is written as its text, null as nothing, and any other value as the JSON that it is.
pub fn write_row(
    json: &[u8],
    columns: &Columns,
    formulas: Formulas,
    out: &mut Vec<u8>,
) -> serde_json::Result<()> {
    let members: HashMap<Text<'_>, &RawValue> = serde_json::from_slice(json)?;
    let mut cells = Vec::new();
    for name in columns.names() {
        cells.push(match members.get(&Text(name.into())).map(|value| value.get()) {
            None | Some("null") => Cow::from(""),
            Some(string) if string.starts_with('"') => serde_json::from_str::<Text<'_>>(string)?.0,
            Some(other) => other.into(),
        });
    }
    write_cells(cells.into_iter(), formulas, out);
    Ok(())
}

fn write_cells<'a>(
    cells: impl Iterator<Item = Cow<'a, str>>,
    formulas: Formulas,
    out: &mut Vec<u8>,
) {
    let start = out.len();
    for (index, mut cell) in cells.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        if formulas == Formulas::Escape && is_formula(&cell) {
            cell.to_mut().insert(0, '\'');
        }
        // Spreadsheets in many countries split at a semicolon or a tab, and what follows one would then
        // be a cell of its own.
        if cell.contains(['"', ',', ';', '\t', '\r', '\n']) || cell.starts_with(' ') {
            out.push(b'"');
            out.extend(cell.replace('"', "\"\"").bytes());
            out.push(b'"');
        } else {
            out.extend(cell.bytes());
        }
    }
    // Readers pass over an empty line.
    if out.len() == start {
        out.extend(b"\"\"");
    }
    out.push(b'\n');
}

fn is_formula(cell: &str) -> bool {
    cell.starts_with(['=', '+', '-', '@', '\t', '\r']) && !cell.parse().is_ok_and(f64::is_finite)
}
