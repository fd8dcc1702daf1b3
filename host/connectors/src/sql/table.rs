//! Tables, their names, and the parts of statements that both databases spell alike.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::ensure;
use headrace_connector::Template;
use headrace_core::{Record, RecordError};

use super::Fault;

/// Only a dot in the flow file's own text separates a schema, so that an attribute cannot pick one.
#[derive(Clone)]
pub struct TableTemplate {
    schema: Option<Template>,
    table: Template,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableName {
    pub schema: Option<String>,
    pub table: String,
}

impl TableTemplate {
    pub fn new(template: &Template) -> anyhow::Result<Self> {
        let text = template.as_str();
        let is_outside = |&at: &usize| text[..at].parse::<Template>().is_ok();
        let dot = text.match_indices('.').map(|(at, _)| at).find(is_outside);
        let part = |text: &str| {
            ensure!(!text.is_empty(), "`table` must be a name, or `schema.name`");
            text.parse().map_err(anyhow::Error::msg)
        };
        Ok(Self {
            schema: dot.map(|dot| part(&text[..dot])).transpose()?,
            table: part(&text[dot.map_or(0, |dot| dot + 1)..])?,
        })
    }

    pub fn render(&self, record: Record<'_>) -> Result<TableName, RecordError> {
        let part = |template: &Template| match template.render(record)? {
            name if name.is_empty() || name.contains('\0') => {
                Err(RecordError::invalid(format!("`{template}` gives {name:?}, which is no name")))
            }
            name => Ok(name.into_owned()),
        };
        Ok(TableName {
            schema: self.schema.as_ref().map(part).transpose()?,
            table: part(&self.table)?,
        })
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{}.", schema.escape_debug()))?;
        self.table.escape_debug().fmt(f)
    }
}

/// What a database says about a table.
pub struct Description {
    pub quoted: String,
    pub columns: Vec<Column>,
    /// Whether row-level security may leave a row in place, without an error, when it is deleted.
    pub policy_limits_deletes: bool,
}

/// A [`Description`], with the sink's key columns looked up in it.
pub struct Table {
    pub name: TableName,
    pub quoted: String,
    pub columns: Vec<Column>,
    pub policy_limits_deletes: bool,
    /// Indexes into `columns`.
    pub key: Vec<usize>,
}

pub struct Column {
    pub name: String,
    /// As the database spells it.
    pub declared_type: String,
    pub kind: Kind,
}

/// A column's type, as far as it matters to how a JSON value is read. A domain has its base's kind.
#[derive(PartialEq)]
pub enum Kind {
    /// Text, or a type that is written as text and may be empty.
    Text,
    Json,
    Bytes,
    Hstore,
    /// A date, a time, a timestamp or an interval.
    Time,
    Array(Box<Kind>),
    Composite(BTreeMap<String, Kind>),
    /// A number, a boolean, or any other type that the database reads unaided.
    Other,
}

impl Column {
    /// Whether an empty string is a value of this column, rather than the lack of one.
    pub fn can_be_empty(&self) -> bool {
        matches!(self.kind, Kind::Text | Kind::Json | Kind::Bytes | Kind::Hstore)
    }

    /// Names this column in the reason why its value is refused.
    pub fn blame(&self, why: impl fmt::Display) -> String {
        format!("column `{}`: {why}", self.name)
    }
}

impl Table {
    pub fn new(name: TableName, description: Description, key: &[String]) -> Result<Self, Fault> {
        let Description { quoted, columns, policy_limits_deletes } = description;
        let mut table = Self { name, quoted, columns, policy_limits_deletes, key: Vec::new() };
        for column in key {
            table.key.push(table.column(column).ok_or_else(|| {
                Fault::Unavailable(format!("table `{}` has no `key` column `{column}`", table.name))
            })?);
        }
        Ok(table)
    }

    /// The column of exactly this name or, failing that, of this name in another letter case.
    pub fn column(&self, name: &str) -> Option<usize> {
        let names = || self.columns.iter().map(|column| &column.name);
        let exact = names().position(|own| own == name);
        exact.or_else(|| names().position(|own| own.eq_ignore_ascii_case(name)))
    }

    /// What `each` makes of these columns' quoted names, joined by `separator`.
    pub fn join(
        &self,
        columns: impl IntoIterator<Item = usize>,
        separator: &str,
        each: impl Fn(String, &Column) -> String,
    ) -> String {
        let columns = columns.into_iter().map(|index| &self.columns[index]);
        let parts: Vec<_> = columns.map(|column| each(quote(&column.name), column)).collect();
        parts.join(separator)
    }

    /// Takes these columns from `rows`. A row that is there keeps its other columns.
    pub fn upsert(&self, columns: impl Iterator<Item = usize> + Clone, rows: &str) -> String {
        let names = self.join(columns.clone(), ", ", |name, _| name);
        let insert = format!("INSERT INTO {} ({names}) {rows}", self.quoted);
        let key = self.join(self.key.iter().copied(), ", ", |name, _| name);
        let others = columns.filter(|column| !self.key.contains(column));
        match self.join(others, ", ", |name, _| format!("{name} = excluded.{name}")) {
            _ if key.is_empty() => insert,
            none if none.is_empty() => format!("{insert} ON CONFLICT ({key}) DO NOTHING"),
            updates => format!("{insert} ON CONFLICT ({key}) DO UPDATE SET {updates}"),
        }
    }
}

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
