//! The copy of a table's rows, as the transaction of the replication connection sees them.
//!
//! A second attempt has a later snapshot than the first. It leaves out the rows that would otherwise
//! come twice: those that the first attempt finished, and those that the log has, since they were written
//! after the first snapshot.

use headrace_core::attribute::{SOURCE_PART, SOURCE_POSITION, SOURCE_STREAM};
use serde::Deserialize;

use crate::bookmark::{Bookmark, Heap, Ranges};
use crate::catalog::{self, Table};
use crate::client::{Connection, Message, Value, identifier};
use crate::config::{Settings, Unchanged};
use crate::gather::{Gather, Item, attribute};
use crate::halt::{Halt, Result};
use crate::json::RowFormat;
use crate::progress::Part;
use crate::publication::Since;
use crate::reader::Decoder;
use crate::snapshot::Snapshot;

pub struct TableCopy {
    table: Table,
    since: Since,
    format: RowFormat,
    /// Each heap of the table, with the addresses of its rows that an earlier attempt finished.
    heaps: Vec<(Heap, Ranges<u64>)>,
    /// The index of the last row's heap, and the address after that row.
    last: (usize, u64),
    rows: u64,
}

#[derive(Deserialize)]
struct File {
    table: u32,
    file: u32,
    is_current: bool,
    /// Whether the table has not been altered since the first snapshot. A rewrite can make all its rows
    /// look new, with nothing in the log.
    is_unaltered: bool,
}

/// Keeps the tables from being rewritten until the copy ends. Their rows can still be changed.
pub fn lock<'a>(
    data: &mut Connection,
    control: &mut Connection,
    tables: impl Iterator<Item = &'a Table>,
) -> Result<()> {
    let list = Vec::from_iter(tables.map(rows_of)).join(", ");
    let statement = format!("LOCK TABLE {list} IN ACCESS SHARE MODE");
    // The server ends an idle control connection, to free the slot for another host.
    data.execute_slow(&statement, &mut |_| control.execute("").map(drop)).map(drop)
}

/// The table with its partitions, and without the tables that inherit from it.
fn rows_of(table: &Table) -> String {
    format!("{}{}", if table.is_partitioned { "" } else { "ONLY " }, table.qualified)
}

impl TableCopy {
    /// Sends the query. Its rows begin with their address and, if there are partitions, with which one.
    pub fn begin(
        data: &mut Connection,
        settings: &Settings,
        table: Table,
        since: Since,
        finished: &Bookmark,
    ) -> Result<Self> {
        // The log cannot stand in for the copy of a row if its large values are omitted. Then no row is
        // left out, not even at a finished address, to which an update may have moved another row.
        let log_has_whole_rows = settings.unchanged == Unchanged::Fill || !table.has_large_values;
        let is_old =
            since.snapshot.saw_row(&Snapshot::current(data)?).filter(|_| log_has_whole_rows);
        let files: Vec<File> = data.select(&format!(
            "SELECT oid::int8 AS table, relfilenode::int8 AS file,
                    (relfilenode = pg_relation_filenode(oid)) IS TRUE AS is_current, {} AS is_unaltered
             FROM pg_class c WHERE relkind = 'r' AND {}",
            is_old.as_deref().unwrap_or("false"),
            catalog::is_part_of(table.oid)
        ))?;
        // A table that was rewritten between the snapshot and the lock can look empty to that snapshot.
        if files.iter().any(|file| !file.is_current) {
            let name = &table.qualified;
            return Err(Halt::Unavailable(format!("{name} was rewritten as its copy began")));
        }
        let altered: Vec<_> =
            files.iter().filter(|it| !it.is_unaltered).map(|it| it.table).collect();
        let filter = is_old.map_or_else(String::new, |is_old| {
            format!("WHERE {is_old} OR tableoid = ANY (ARRAY{altered:?}::oid[])")
        });
        let heap = |File { table, file, .. }| {
            let heap = Heap { since: since.lsn, table, file };
            (
                heap,
                finished.rows_of(heap).filter(|_| log_has_whole_rows).cloned().unwrap_or_default(),
            )
        };
        let heaps = files.into_iter().map(heap).collect();

        let columns = catalog::columns(data, table.oid)?;
        let typed: Vec<_> = columns.iter().map(|it| (&*it.name, it.type_oid)).collect();
        let key = (0..columns.len()).filter(|&index| columns[index].is_key).collect();
        let format = RowFormat::new(data, &typed, key, settings)?;
        let names = Vec::from_iter(columns.iter().map(|it| identifier(&it.name))).join(", ");
        let place = if table.is_partitioned { "ctid, tableoid" } else { "ctid" };
        data.begin(&format!("SELECT {place}, {names} FROM {} {filter}", rows_of(&table)))?;
        Ok(Self { table, since, format, heaps, last: (0, 0), rows: 0 })
    }

    /// Splits a row into the index of its heap, its address there, and its values.
    fn locate<'a>(&self, row: &'a [Value<'a>]) -> Option<(usize, u64, &'a [Value<'a>])> {
        let (heap, ctid, values) = match (row, self.table.is_partitioned) {
            ([Value::Text(ctid), values @ ..], false) => (0, ctid, values),
            ([Value::Text(ctid), Value::Text(oid), values @ ..], true) => {
                let (oid, last) = (number(oid), self.last.0);
                let is_it = |(heap, _): &(Heap, _)| u64::from(heap.table) == oid;
                let same = self.heaps.get(last).is_some_and(is_it).then_some(last);
                (same.or_else(|| self.heaps.iter().position(is_it))?, ctid, values)
            }
            _ => return None,
        };
        // It is written `(page,item)`.
        let (page, item) = ctid.split_at(ctid.iter().position(|&byte| byte == b',')?);
        let address = number(page) << 16 | number(item);
        let is_in_order = heap != self.last.0 || address >= self.last.1;
        let fits = heap < self.heaps.len() && values.len() == self.format.width();
        (is_in_order && fits).then_some((heap, address, values))
    }
}

impl Decoder for TableCopy {
    fn decode(
        &mut self,
        mut message: Message,
        gather: &mut Gather,
        _: &mut Connection,
    ) -> Result<bool> {
        if message.tag != b'D' {
            return Ok(message.tag == b'Z');
        }
        let row = message.body.row()?;
        let Some((index, address, values)) = self.locate(&row) else {
            let name = &self.table.qualified;
            return Err(Halt::unexpected(&format!("a row of {name} out of its stored order")));
        };
        (self.last, self.rows) = ((index, address + 1), self.rows + 1);
        let (heap, finished) = &self.heaps[index];
        if !finished.contains(address) {
            let item = Item {
                part: Part::Heap(*heap),
                offset: address,
                table: &self.table.qualified,
                format: &self.format,
                row: values,
                is_tombstone: false,
                time_ms: self.since.time_ms,
                flaw: None,
            };
            gather.push(item)?.number(SOURCE_POSITION, self.rows);
        }
        Ok(false)
    }

    fn label(&self, gather: &mut Gather) {
        let Table { qualified, schema, name, .. } = &self.table;
        (gather.batch.share(SOURCE_STREAM, qualified).share(SOURCE_PART, "copy"))
            .share(attribute::TABLE, qualified)
            .share(attribute::SCHEMA, schema)
            .share(attribute::NAME, name)
            .share(attribute::OPERATION, "copy")
            .share(attribute::LSN, &self.since.lsn.to_string());
    }

    fn is_at_rest(&self) -> bool {
        false
    }
}

/// The number that the digits in `text` spell.
fn number(text: &[u8]) -> u64 {
    let digits = text.iter().filter(|byte| byte.is_ascii_digit());
    digits
        .fold(0u32, |number, digit| number.wrapping_mul(10).wrapping_add((digit - b'0').into()))
        .into()
}
