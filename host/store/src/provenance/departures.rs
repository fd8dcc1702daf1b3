//! The failures that commands have replayed or dropped.
//!
//! A command works beside the host or without one, so what it does is no step of the flow. It goes
//! into a table of its own, which the first such command makes and a host of format 1 ignores.

use std::collections::{BTreeMap, BTreeSet};

use headrace_core::{FlowFileId, Time};
use rusqlite::Connection;

use super::runs::Runs;
use crate::codec;
use crate::error::Cause;

const TABLE: &str = "CREATE TABLE IF NOT EXISTS departures (
    -- In milliseconds since 1970.
    at INTEGER NOT NULL,
    -- The node that the failures were replayed to, or null if they were dropped.
    node TEXT,
    -- The lowest and the highest of their flowfile ids.
    low INTEGER NOT NULL,
    high INTEGER NOT NULL,
    flowfiles BLOB NOT NULL
)";

/// How a record left the failure store.
#[derive(Clone)]
pub(super) struct Departure {
    pub at: Time,
    /// `None` if it was dropped.
    pub replayed_to: Option<String>,
}

pub(super) fn add(
    db: &Connection,
    flowfiles: &[FlowFileId],
    replayed_to: Option<&str>,
    at: Time,
) -> Result<(), Cause> {
    let ids: BTreeSet<u64> = flowfiles.iter().map(|id| id.0).collect();
    let Some((&low, &high)) = ids.first().zip(ids.last()) else { return Ok(()) };
    let ids = codec::encode(&Runs::from_iter(ids));
    db.execute(TABLE, ())?;
    db.execute(
        "INSERT INTO departures VALUES (?, ?, ?, ?, ?)",
        (at.as_millis(), replayed_to, low as i64, high as i64, ids),
    )?;
    Ok(())
}

pub(super) fn find(
    db: &Connection,
    flowfiles: &BTreeSet<FlowFileId>,
) -> Result<BTreeMap<FlowFileId, Departure>, Cause> {
    let mut found = BTreeMap::new();
    let Some((first, last)) = flowfiles.first().zip(flowfiles.last()) else { return Ok(found) };
    if !exists(db)? {
        return Ok(found);
    }
    let mut select =
        db.prepare("SELECT at, node, flowfiles FROM departures WHERE high >= ? AND low <= ?")?;
    let mut rows = select.query((first.0 as i64, last.0 as i64))?;
    while let Some(row) = rows.next()? {
        let departure = Departure { at: Time::from_millis(row.get(0)?), replayed_to: row.get(1)? };
        let ids: Runs = codec::decode(codec::column(row, 2)?)?;
        let wanted = ids.iter().map(FlowFileId).filter(|id| flowfiles.contains(id));
        found.extend(wanted.map(|id| (id, departure.clone())));
    }
    Ok(found)
}

/// The steps up to this time are gone, so no trace can reach a record that had left by then.
pub(super) fn forget_until(db: &Connection, at_ms: i64) -> Result<(), Cause> {
    if exists(db)? {
        db.prepare_cached("DELETE FROM departures WHERE at <= ?")?.execute([at_ms])?;
    }
    Ok(())
}

fn exists(db: &Connection) -> Result<bool, Cause> {
    Ok(db.table_exists(None, "departures")?)
}
