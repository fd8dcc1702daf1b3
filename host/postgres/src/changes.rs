//! From the changes in the log to records.

use std::collections::HashMap;

use headrace_core::attribute::{SOURCE_PART, SOURCE_POSITION, SOURCE_STREAM};

use crate::bookmark::Ranges;
use crate::catalog::{self, Table};
use crate::client::{Connection, Message, Value};
use crate::config::{Settings, Truncate, Unchanged};
use crate::gather::{Gather, Item, attribute};
use crate::halt::{Halt, Result};
use crate::json::RowFormat;
use crate::lsn::{Lsn, Place};
use crate::pgoutput::{self, Change, Event, Relation};
use crate::progress::Part;
use crate::reader::{Decoder, Prepared};

/// Each change takes two indexes of its transaction, whatever becomes of it, so that an index means the
/// same with any settings. The first is for the tombstone, and the second for the row.
const INDEXES_PER_CHANGE: u64 = 2;

pub struct Changes<'a> {
    settings: &'a Settings,
    tables: HashMap<u32, Subscribed>,
    /// The records that finished before this connection.
    finished: Ranges<Place>,
    transaction: Option<Transaction>,
}

struct Subscribed {
    table: Table,
    /// The copy has what committed before this.
    since: Lsn,
    /// The table as it was at this point of the log, once the server has described it.
    shape: Option<(Relation, RowFormat)>,
}

struct Transaction {
    /// The place of its next change.
    next: Place,
    /// The commit's LSN, as its records have it.
    lsn_text: String,
    time_ms: i64,
    /// The last number that was used for a record's origin. That is its change's own LSN, or counts up
    /// from there if several records share one.
    origin: u64,
}

/// A record that a change gives.
struct Outcome<'a> {
    operation: &'static str,
    row: Vec<Value<'a>>,
    flaw: Option<String>,
}

impl<'a> Changes<'a> {
    pub fn new(settings: &'a Settings, database: &Prepared) -> Self {
        let tables = database.tables.iter().zip(&database.note.tables).map(|(table, followed)| {
            (table.oid, Subscribed { table: table.clone(), since: followed.since.lsn, shape: None })
        });
        let finished = database.bookmark.changes.clone();
        Self { settings, tables: tables.collect(), finished, transaction: None }
    }

    fn describe(&mut self, relation: Relation, catalog: &mut Connection) -> Result<()> {
        let Some(own) = self.tables.get_mut(&relation.oid) else { return Ok(()) };
        if own.shape.as_ref().is_some_and(|(known, _)| *known == relation) {
            return Ok(());
        }
        let mut key = key_of(&relation, &own.table.columns);
        if key.is_none() {
            own.table.columns = catalog::columns(catalog, relation.oid)?;
            key = key_of(&relation, &own.table.columns);
        }
        let columns: Vec<_> = relation.columns.iter().map(|it| (&*it.name, it.type_oid)).collect();
        let format = RowFormat::new(catalog, &columns, key.unwrap_or_default(), self.settings)?;
        own.shape = Some((relation, format));
        Ok(())
    }

    fn change(&mut self, change: Change, gather: &mut Gather) -> Result<()> {
        let transaction = self.transaction.as_mut().ok_or_else(outside_transaction)?;
        let first = transaction.advance();
        let origin = change.lsn.0.max(transaction.origin + 1);
        let own = self.tables.get(&change.table).filter(|own| first.commit >= own.since);
        let Some(Subscribed { table, shape, .. }) = own else {
            gather.read = transaction.next;
            return Ok(());
        };
        let mut rows = change.old.iter().chain(&change.new);
        let shape =
            shape.as_ref().filter(|(_, format)| rows.all(|row| row.len() == format.width()));
        let (_, format) =
            shape.ok_or_else(|| Halt::unexpected("a row that it has not described"))?;

        let outcomes = outcomes(change, format, self.settings.unchanged);
        let mut origins = origin..;
        for (index, outcome) in (first.index..).zip(outcomes) {
            let place = Place { index, ..first };
            gather.read = place;
            let Some(Outcome { operation, row, flaw }) = outcome else { continue };
            transaction.origin = origins.next().unwrap_or(origin);
            if self.finished.contains(place) {
                continue;
            }
            let is_tombstone = index == first.index;
            if !is_tombstone && self.settings.unchanged == Unchanged::Fill {
                check_whole(table, format, &row)?;
            }
            let item = Item {
                part: Part::Transaction(place.commit),
                offset: index,
                table: &table.qualified,
                format,
                row: &row,
                is_tombstone,
                time_ms: transaction.time_ms,
                flaw,
            };
            (gather.push(item)?.number(SOURCE_POSITION, transaction.origin))
                .attribute(SOURCE_STREAM, &table.qualified)
                .attribute(attribute::TABLE, &table.qualified)
                .attribute(attribute::SCHEMA, &table.schema)
                .attribute(attribute::NAME, &table.name)
                .attribute(attribute::OPERATION, operation)
                .attribute(attribute::LSN, &transaction.lsn_text);
        }
        gather.read = transaction.next;
        Ok(())
    }

    fn truncate(&mut self, tables: &[u32], gather: &mut Gather) -> Result<()> {
        let transaction = self.transaction.as_mut().ok_or_else(outside_transaction)?;
        let place = transaction.advance();
        let own = tables.iter().filter_map(|oid| self.tables.get(oid));
        let emptied = own.filter(|own| place.commit >= own.since && !self.finished.contains(place));
        for Subscribed { table, .. } in emptied {
            let what = format!("the table {} was truncated at {}", table.qualified, place.commit);
            match self.settings.truncate {
                Truncate::Stop => return Err(Halt::Emptied(what)),
                Truncate::Skip => {
                    tracing::warn!(node = %self.settings.node, "{what}, which is skipped")
                }
            }
        }
        gather.read = transaction.next;
        Ok(())
    }
}

impl Decoder for Changes<'_> {
    fn decode(
        &mut self,
        message: Message,
        gather: &mut Gather,
        catalog: &mut Connection,
    ) -> Result<bool> {
        if message.tag != b'd' {
            return Ok(matches!(message.tag, b'c' | b'C' | b'Z'));
        }
        match pgoutput::parse(message.body)? {
            Event::Keepalive(sent) if self.transaction.is_none() => {
                gather.read = gather.read.max(Place::at(sent));
            }
            Event::Begin { commit, time_ms } => {
                let (next, lsn_text) = (Place::at(commit), commit.to_string());
                self.transaction = Some(Transaction { next, lsn_text, time_ms, origin: 0 });
                gather.read = next;
            }
            Event::Commit { end } => (self.transaction, gather.read) = (None, Place::at(end)),
            Event::Relation(relation) => self.describe(relation, catalog)?,
            Event::Change(change) => self.change(change, gather)?,
            Event::Truncate { tables } => self.truncate(&tables, gather)?,
            Event::Keepalive(_) | Event::Other => {}
        }
        Ok(false)
    }

    fn label(&self, gather: &mut Gather) {
        gather.batch.share(SOURCE_PART, "log");
    }

    fn is_at_rest(&self) -> bool {
        self.transaction.is_none()
    }
}

impl Transaction {
    /// Returns the first place of the next change, and moves past that change.
    fn advance(&mut self) -> Place {
        let first = self.next;
        self.next.index += INDEXES_PER_CHANGE;
        first
    }
}

/// The indexes of the primary key's columns. The log marks them only under the default replica identity.
/// Otherwise they are found by the names that the catalog has now or, for one that has been renamed
/// since, by its place and type.
fn key_of(relation: &Relation, now: &[catalog::Column]) -> Option<Vec<usize>> {
    let then = &relation.columns;
    let marked: Vec<_> = (0..then.len()).filter(|&index| then[index].is_primary_key).collect();
    if !marked.is_empty() {
        return Some(marked);
    }
    let find = |(index, column): (usize, &catalog::Column)| {
        then.iter().position(|it| it.name == column.name).or_else(|| {
            let old = then.get(index).filter(|old| old.type_oid == column.type_oid)?;
            now.iter().all(|it| it.name != old.name).then_some(index)
        })
    };
    now.iter().enumerate().filter(|(_, column)| column.is_key).map(find).collect()
}

/// The tombstone and the row that a change gives. An update that changes the key gives both.
fn outcomes<'a>(
    change: Change<'a>,
    format: &RowFormat,
    unchanged: Unchanged,
) -> [Option<Outcome<'a>>; 2] {
    let (Change { is_update, mut old, mut new, .. }, key) = (change, format.key());
    let mut has_new_key = false;
    if let (Some(before), Some(after)) = (&old, &mut new) {
        let differs = |&it: &usize| after[it] != Value::Unchanged && after[it] != before[it];
        has_new_key = key.iter().any(differs);
        // A row under a new key has no earlier record in which an omitted value could be found.
        let fills_all = unchanged == Unchanged::Fill || has_new_key;
        for (index, (value, &former)) in after.iter_mut().zip(before).enumerate() {
            if *value == Value::Unchanged
                && former != Value::Null
                && (fills_all || key.contains(&index))
            {
                *value = former;
            }
        }
        old = old.filter(|_| has_new_key);
    }
    let outcome = |operation, row: Vec<Value<'a>>| {
        let has_key = !key.is_empty() && key.iter().all(|&it| matches!(row[it], Value::Text(_)));
        let lost =
            row.iter().position(|it| *it == Value::Unchanged).filter(|_| operation == "insert");
        let flaw = match lost {
            _ if !has_key => Some(
                "the log lacks the row's key, since the table had another primary key or replica \
                 identity at the time"
                    .to_owned(),
            ),
            Some(column) => Some(format!(
                "the row has a new key, and the log lacks its large value of `{}`. Write that value \
                 again, or give the table REPLICA IDENTITY FULL for the future",
                format.name(column)
            )),
            None => None,
        };
        Outcome { operation, row, flaw }
    };
    let operation = if is_update && !has_new_key { "update" } else { "insert" };
    [old.map(|row| outcome("delete", row)), new.map(|row| outcome(operation, row))]
}

/// The check at the start does not cover a column or a partition that is added later.
fn check_whole(table: &Table, format: &RowFormat, row: &[Value]) -> Result<()> {
    let Some(column) = row.iter().position(|it| *it == Value::Unchanged) else { return Ok(()) };
    Err(Halt::Refused(format!(
        "an update of {} left a large value of `{}` alone, and the log lacks it. Give the table, or \
         each of its partitions, REPLICA IDENTITY FULL. Then run once with `unchanged: omit`, to get \
         past the updates that are in the log already",
        table.qualified,
        format.name(column)
    )))
}

fn outside_transaction() -> Halt {
    Halt::unexpected("a change outside a transaction")
}
