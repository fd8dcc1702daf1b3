//! JSON objects as the rows of a CSV table.

use std::io::Write;

use headrace_filter::{Document, Value};
use headrace_sdk::{Context, Result};
use indexmap::IndexSet;

pub(crate) struct Table {
    columns: IndexSet<Vec<u8>>,
    /// The flow names the columns, so rows add none.
    fixed: bool,
    /// A row is short if columns were added after it.
    rows: Vec<Vec<Vec<u8>>>,
    delimiter: u8,
    escape_formulas: bool,
}

impl Table {
    pub(crate) fn new(columns: Vec<String>, delimiter: u8, escape_formulas: bool) -> Self {
        let columns: IndexSet<_> = columns.into_iter().map(String::into_bytes).collect();
        Self { fixed: !columns.is_empty(), columns, rows: Vec::new(), delimiter, escape_formulas }
    }

    pub(crate) fn add(&mut self, document: &Document, object: Value) -> Result {
        let mut row = Vec::new();
        for (name, value) in
            document.members(object).or_invalid("the record is not a JSON object")?
        {
            let column = match self.columns.get_index_of(&*name) {
                Some(column) => column,
                None if self.fixed => continue,
                None => self.columns.insert_full(name.into_owned()).0,
            };
            row.resize(self.columns.len(), Vec::new());
            row[column] = document.to_text(value).unwrap_or_default().into_owned();
        }
        self.rows.push(row);
        Ok(())
    }

    /// Writes the header and the rows, and starts a new table.
    pub(crate) fn drain_into(&mut self, out: impl Write) -> csv::Result<()> {
        let mut writer = csv::WriterBuilder::new().delimiter(self.delimiter).from_writer(out);
        let header = self.columns.iter().cloned().collect();
        for mut row in [header].into_iter().chain(self.rows.drain(..)) {
            row.resize(self.columns.len(), Vec::new());
            for cell in row.iter_mut().filter(|cell| self.escape_formulas && is_formula(cell)) {
                cell.insert(0, b'\'');
            }
            writer.write_record(row)?;
        }
        if !self.fixed {
            self.columns.clear();
        }
        Ok(writer.flush()?)
    }
}

fn is_formula(cell: &[u8]) -> bool {
    let is_number =
        || str::from_utf8(cell).is_ok_and(|text| text.parse().is_ok_and(f64::is_finite));
    matches!(cell, [b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r', ..]) && !is_number()
}
