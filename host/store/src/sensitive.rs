//! Hiding what was stored for a node before sensitive records could reach it.
//!
//! A record is stored with its sensitivity. That leaves out the records which were stored before an
//! edit made their node sensitive, and all those of format 1, which had no such mark. Rewriting them
//! could take minutes and more room than the disk has. But flowfile ids only rise, so one row for the
//! node says it all: its queued records, failures and provenance below that id are sensitive. No later
//! edit lowers the id.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use headrace_core::{FlowFileId, Graph};
use rusqlite::Connection;

use crate::error::Cause;

/// Format 2 adds this table.
const TABLE: &str = "CREATE TABLE IF NOT EXISTS sensitive_nodes (
    node TEXT PRIMARY KEY,
    -- The node's flowfiles with a lower id are sensitive.
    below INTEGER NOT NULL,
    -- Whether sensitive records can reach it in the flow that ran last.
    is_reached INTEGER NOT NULL,
    -- Whether they could at any time since its state was last forgotten.
    was_reached INTEGER NOT NULL
) WITHOUT ROWID";

/// Stands for each node that has no row. No flow file can give this name.
const OTHER_NODES: &str = "*";

/// The nodes of a flow, by whether sensitive records can reach them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SensitiveNodes {
    reached: BTreeSet<Arc<str>>,
    others: Vec<Arc<str>>,
}

impl SensitiveNodes {
    pub fn of(graph: &Graph) -> Self {
        let reached = graph.reached_by_sensitive();
        let names = graph.nodes().iter().map(|node| node.name.clone());
        Self { others: names.filter(|name| !reached.contains(name)).collect(), reached }
    }

    /// Prepares a database of format 1 for [`store`](Self::store). It may be repeated after a crash.
    ///
    /// Format 1 went by the flow file alone. In a flow with a sensitive node, it also hid the records
    /// of nodes that the flow did not have, since those may have been renamed.
    pub(crate) fn upgrade(&self, db: &Connection, next: FlowFileId) -> Result<(), Cause> {
        db.execute(TABLE, ())?;
        db.execute("UPDATE sensitive_nodes SET is_reached = 0", ())?;
        if !self.reached.is_empty() {
            let mut insert =
                db.prepare("INSERT OR IGNORE INTO sensitive_nodes VALUES (?, ?, 0, 0)")?;
            insert.execute((OTHER_NODES, next.0 as i64))?;
            for node in &self.others {
                insert.execute((&**node, 0))?;
            }
        }
        Ok(())
    }

    /// Notes the nodes that have become sensitive, at a time when `next` is the next flowfile's id.
    pub(crate) fn store(&self, db: &Connection, next: FlowFileId) -> Result<(), Cause> {
        let mut upsert = db.prepare(
            "INSERT INTO sensitive_nodes VALUES (?1, ?2, 1, 1) ON CONFLICT DO UPDATE
             SET below = ?2, is_reached = 1, was_reached = 1 WHERE NOT is_reached",
        )?;
        for node in &self.reached {
            upsert.execute((&**node, next.0 as i64))?;
        }
        let reached: Vec<&str> = self.reached.iter().map(|node| &**node).collect();
        db.execute(
            "UPDATE sensitive_nodes SET is_reached = 0
             WHERE node NOT IN (SELECT value FROM json_each(?))",
            [serde_json::json!(reached).to_string()],
        )?;
        Ok(())
    }
}

/// Notes that all state is gone, and with it whatever sensitive records had put there.
pub(crate) fn forget_state(db: &Connection) -> Result<(), Cause> {
    Ok(db.execute_batch("UPDATE sensitive_nodes SET was_reached = is_reached")?)
}

/// The nodes whose state, if they have any, may hold something of sensitive records.
pub(crate) fn reached_before(db: &Connection) -> Result<Vec<String>, Cause> {
    let mut select = db.prepare("SELECT node FROM sensitive_nodes WHERE was_reached")?;
    Ok(select.query_map((), |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// For each node, the flowfile id below which its stored records are sensitive.
pub(crate) struct Cutoffs(BTreeMap<String, i64>);

impl Cutoffs {
    pub fn read(db: &Connection) -> Result<Self, Cause> {
        // A command leaves a directory of format 1 as it is, since an older host may be using it.
        if !db.table_exists(None, "sensitive_nodes")? {
            return Ok(Self(BTreeMap::new()));
        }
        let mut select = db.prepare_cached("SELECT node, below FROM sensitive_nodes")?;
        let rows = select.query_map((), |row| <(String, i64)>::try_from(row))?;
        Ok(Self(rows.collect::<Result<_, _>>()?))
    }

    pub fn hides(&self, node: &str, id: FlowFileId) -> bool {
        let below = self.0.get(node).or_else(|| self.0.get(OTHER_NODES));
        below.is_some_and(|&below| id.0 < below as u64)
    }
}
