//! A row as a record: its JSON and its key, written straight from the server's text. The copy and the
//! log both come through here, so a row looks the same from either.

mod array;
mod types;
mod value;

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use self::value::{Kind, write_string};
use crate::client::{Connection, Value};
use crate::config::Settings;
use crate::halt::Result;

/// How the rows of one table are written.
pub struct RowFormat {
    columns: Vec<Column>,
    /// The indexes of the key's columns, in order of name. That is how tables and `partition-by` write
    /// an object, so a key that a filter has made finds its row.
    key: Vec<usize>,
    feeds_tables: bool,
}

struct Column {
    name: String,
    /// `"name":`
    label: Vec<u8>,
    kind: Kind,
}

impl RowFormat {
    /// `columns` has each column's name and the OID of its type, which is looked up.
    pub fn new(
        catalog: &mut Connection,
        columns: &[(&str, u32)],
        mut key: Vec<usize>,
        settings: &Settings,
    ) -> Result<Self> {
        let oids = columns.iter().map(|(_, oid)| *oid).collect();
        let kinds = types::kinds(catalog, oids, settings.json)?;
        key.sort_by_key(|&index| columns[index].0);
        let column = |(&(name, _), kind): (&(&str, u32), Kind)| {
            let mut label = Vec::new();
            write_string(name.as_bytes(), &mut label);
            label.push(b':');
            Column { name: name.into(), label, kind }
        };
        let columns = columns.iter().zip(kinds).map(column).collect();
        Ok(Self { columns, key, feeds_tables: settings.feeds_tables })
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn name(&self, column: usize) -> &str {
        &self.columns[column].name
    }

    pub fn key(&self) -> &[usize] {
        &self.key
    }

    /// Replaces `out` with the row's JSON, which leaves out the values that are unchanged.
    pub fn write_row(&self, row: &[Value], out: &mut Vec<u8>) {
        write_object(self.columns.iter().zip(row), out);
    }

    /// Replaces `out` with the row's key: one column's text, or a JSON object of several.
    pub fn write_key(&self, row: &[Value], out: &mut Vec<u8>) {
        if let &[only] = &self.key[..] {
            out.clear();
            if let Value::Text(text) = row[only] {
                self.columns[only].kind.write_bare(text, out);
            }
            // The `sql` sink would take text that spells an object for the key's columns, and might
            // delete another row. A table only compares keys.
            if self.feeds_tables || !spells_object(out) {
                return;
            }
        }
        write_object(self.key.iter().map(|&it| (&self.columns[it], &row[it])), out);
    }
}

fn spells_object(text: &[u8]) -> bool {
    text.trim_ascii_start().starts_with(b"{")
        && serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(text).is_ok()
}

fn write_object<'a>(members: impl Iterator<Item = (&'a Column, &'a Value<'a>)>, out: &mut Vec<u8>) {
    out.clear();
    out.push(b'{');
    for (column, value) in members.filter(|(_, value)| !matches!(value, Value::Unchanged)) {
        out.extend_from_slice(&column.label);
        match value {
            Value::Text(text) => column.kind.write(text, out),
            _ => out.extend_from_slice(b"null"),
        }
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}
