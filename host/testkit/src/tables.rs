//! Tables in memory, and the rows that a case gives them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context as _;
use bytes::Bytes;
use headrace_core::{Batch, HostFault, Report, Rows, Session};
use headrace_plan::RowKeys;
use headrace_plan::yaml::{Document, Entry, Node, Problem};
use parking_lot::RwLock;

use super::by_node::read_bytes;

#[derive(Default)]
pub struct MemoryRows(RwLock<BTreeMap<Bytes, Bytes>>);

impl Rows for MemoryRows {
    fn get(&self, keys: &[&[u8]]) -> Result<Vec<Option<Bytes>>, HostFault> {
        let rows = self.0.read();
        Ok(keys.iter().map(|&key| rows.get(key).cloned()).collect())
    }
}

/// The node that turns a table's records into its rows.
pub struct TableWriter {
    pub keys: RowKeys,
    pub rows: Arc<MemoryRows>,
}

impl TableWriter {
    pub fn write(&mut self, mut session: Session) -> Report {
        let (batch, mut written) = (session.batch().clone(), Vec::new());
        if let Err(fault) = self.write_rows(&batch, &mut session, &mut written) {
            session.yield_for(None, &fault.0);
        }
        session.close_delivery(&written)
    }

    fn write_rows(
        &mut self,
        batch: &Batch,
        session: &mut Session,
        written: &mut Vec<u32>,
    ) -> Result<(), HostFault> {
        let mut rows = self.rows.0.write();
        for ((row, record), key) in (0..).zip(batch.iter()).zip(self.keys.of(batch, session.now())?)
        {
            match (key, record.content().load()?) {
                (Ok(key), Some(content)) => _ = rows.insert(key, content.into_owned().into()),
                (Ok(key), None) => _ = rows.remove(&key),
                (Err(error), _) => {
                    session.fail(row, error).map_err(|abort| HostFault(abort.to_string()))?;
                    continue;
                }
            }
            written.push(row);
        }
        Ok(())
    }
}

/// The rows that tables have when a case begins. Each table comes with the entry that names it.
pub struct GivenTables(Vec<(Entry, BTreeMap<Bytes, Bytes>)>);

impl GivenTables {
    /// Reads a map from each table's name to a map from each key to its content.
    pub fn read(node: &Node) -> Result<Self, Problem> {
        let table = |table: &Entry| {
            let rows = table.node.entries()?.iter().map(row).collect::<Result<_, _>>()?;
            Ok((table.clone(), rows))
        };
        node.entries()?.iter().map(table).collect::<Result<_, _>>().map(Self)
    }

    /// Reads `NAME=FILE` arguments. Each file has one table's rows, as a case would write them.
    pub fn of_arguments(arguments: &[String]) -> anyhow::Result<Self> {
        let table = |argument: &String| {
            let (name, path) = argument.split_once('=').context("--table takes NAME=FILE")?;
            let (document, root) = Document::read(Path::new(path))?;
            let rows = root.entries().and_then(|rows| rows.iter().map(row).collect());
            let rows = rows.map_err(|problem| document.explain(&problem))?;
            Ok((Entry::detached(name, root), rows))
        };
        arguments.iter().map(table).collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(table, _)| table.key.clone())
    }

    pub fn fill(&self, tables: &BTreeMap<Arc<str>, Arc<MemoryRows>>) -> Result<(), Problem> {
        for (Entry { key, key_span, .. }, given) in &self.0 {
            let unknown = || Problem::unknown("table", key, &Vec::from_iter(tables.keys()));
            let rows = tables.get(key.as_str()).ok_or_else(|| unknown().at(key_span))?;
            rows.0.write().clone_from(given);
        }
        Ok(())
    }
}

/// Text is the content as it is, and a map or a list is written as JSON.
fn row(entry: &Entry) -> Result<(Bytes, Bytes), Problem> {
    let key = read_bytes(&entry.key).map_err(|problem| problem.at(&entry.key_span))?;
    let content = match entry.node.text() {
        Ok(text) => read_bytes(text).map_err(|problem| problem.at(&entry.node.span))?,
        Err(_) => entry.node.parse::<serde_json::Value>()?.to_string().into(),
    };
    Ok((key, content))
}
