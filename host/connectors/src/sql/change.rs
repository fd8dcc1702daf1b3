//! What one record does to its table.

use std::collections::BTreeMap;
use std::rc::Rc;

use headrace_connector::units::Size;
use headrace_core::Record;
use serde_json::value::{RawValue, to_raw_value};

use super::Fault;
use super::table::Table;

const MAX_RECORD: Size = Size::mib(64);

/// Values stay JSON text until the database reads them, so no digit is lost on the way.
type Object = BTreeMap<String, Box<RawValue>>;

pub struct Change {
    pub table: Rc<Table>,
    pub deletes: bool,
    /// In the order of the table's columns. A delete has those of the key.
    pub values: Vec<(usize, Box<RawValue>)>,
    /// The number that a tombstone's bare key spells. Such a key does not say which it means.
    pub key_as_number: Option<Box<RawValue>>,
}

impl Change {
    pub fn new(table: Rc<Table>, record: Record<'_>) -> Result<Self, Fault> {
        if record.content().size() > MAX_RECORD.0 {
            return Err(Fault::Refused(format!("a row may have at most {MAX_RECORD}")));
        }
        let content = record.content().load();
        let content = content.map_err(|error| Fault::Unavailable(error.to_string()))?;
        let object = match &content {
            Some(json) => serde_json::from_slice(json)
                .map_err(|error| format!("the record is not a JSON object of columns: {error}")),
            None => key_of_tombstone(&table, record.key()),
        };
        let values = object.and_then(|object| values(&table, object)).map_err(Fault::Refused)?;
        let deletes = content.is_none();
        let key_as_number = record.key().filter(|_| deletes).and_then(number);
        Ok(Self { table, deletes, values, key_as_number })
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> + Clone {
        self.values.iter().map(|(column, _)| *column)
    }

    /// Whether it is an upsert that leaves out a column. A database checks the row that it would
    /// insert before it looks for the key, so such a change must be tried as an update first: else
    /// a NOT NULL column that the stored row has a value for would make it fail.
    pub fn is_partial(&self) -> bool {
        !self.deletes && !self.table.key.is_empty() && self.values.len() < self.table.columns.len()
    }

    /// Whether one statement serves for both.
    pub fn is_like(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.table, &other.table)
            && self.deletes == other.deletes
            && self.columns().eq(other.columns())
    }

    pub fn key(&self) -> Vec<&str> {
        let key = self.values.iter().filter(|(column, _)| self.table.key.contains(column));
        key.map(|(_, value)| value.get()).collect()
    }
}

fn number(key: &[u8]) -> Option<Box<RawValue>> {
    let json: Box<RawValue> = serde_json::from_slice(key).ok()?;
    (matches!(key, [b'-' | b'0'..=b'9', ..]) && json.get().len() == key.len()).then_some(json)
}

fn key_of_tombstone(table: &Table, key: Option<&[u8]>) -> Result<Object, String> {
    if table.key.is_empty() {
        return Err("a tombstone deletes a row, and for that the sink needs `key` columns".into());
    }
    let key = key.ok_or("the tombstone has no key to name the row to delete")?;
    let key = str::from_utf8(key).map_err(|_| "the tombstone's key is not text")?;
    match (serde_json::from_str::<Object>(key), &table.key[..]) {
        (Ok(mut object), _) => {
            object.retain(|name, _| table.column(name).is_some_and(|at| table.key.contains(&at)));
            Ok(object)
        }
        (Err(_), &[only]) => {
            let value = to_raw_value(key).map_err(|error| error.to_string())?;
            Ok([(table.columns[only].name.clone(), value)].into())
        }
        (Err(_), _) => Err("the tombstone's key is not a JSON object of the key columns".into()),
    }
}

fn values(table: &Table, object: Object) -> Result<Vec<(usize, Box<RawValue>)>, String> {
    let value = |(name, value): (String, Box<RawValue>)| {
        let unknown = || format!("table `{}` has no column `{}`", table.name, name.escape_debug());
        let column = table.column(&name).ok_or_else(unknown)?;
        // That is how CSV says that a number or a date is missing.
        let missing = value.get() == r#""""# && !table.columns[column].can_be_empty();
        Ok((column, if missing { RawValue::NULL.to_owned() } else { value }))
    };
    let mut values = object.into_iter().map(value).collect::<Result<Vec<_>, String>>()?;
    values.sort_by_key(|(column, _)| *column);

    let has = |key| values.iter().any(|(column, value)| *column == key && value.get() != "null");
    if let Some(&key) = table.key.iter().find(|&&key| !has(key)) {
        return Err(format!("there is no value for the key column `{}`", table.columns[key].name));
    }
    if let Some(pair) = values.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(format!("two fields name the column `{}`", table.columns[pair[0].0].name));
    }
    if values.is_empty() { Err("the record has no columns".into()) } else { Ok(values) }
}
