//! Queue entries that count only once their source's position is stored.
//!
//! A source reads its last records again after a crash. If a durable queue had kept them, it would
//! get them twice, and a stateful node behind it would count them twice. So an entry of such a queue
//! starts as *provisional*, and is not read. Its records become final in the transaction that stores
//! their cut, and those that are not final at the next start are deleted.

use std::ops::Range;

use rusqlite::Connection;

use crate::error::Cause;
use crate::{EntryId, queues};

/// Format 2 adds this table.
pub(crate) const TABLE: &str = "CREATE TABLE IF NOT EXISTS provisional_entries (
    -- That of the entry in queue_entries.
    id INTEGER PRIMARY KEY,
    -- So many of its first records are final.
    final_records INTEGER NOT NULL
)";

/// What a save has decided about a provisional entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// So many of its first records are final, and the others are still undecided.
    Partly(u32),
    /// So many of its first records are final, and any others are deleted.
    Finally(u32),
}

pub(crate) fn add(db: &Connection, EntryId(id): EntryId) -> Result<(), Cause> {
    db.prepare_cached("INSERT INTO provisional_entries VALUES (?, 0)")?.execute([id])?;
    Ok(())
}

pub(crate) fn contains(db: &Connection, EntryId(id): EntryId) -> Result<bool, Cause> {
    Ok(db.prepare_cached("SELECT 1 FROM provisional_entries WHERE id = ?")?.exists([id])?)
}

/// Returns the blob that nothing refers to any more, if there is one.
pub(crate) fn settle(
    db: &Connection,
    entry: EntryId,
    settlement: Settlement,
) -> Result<Option<u64>, Cause> {
    match settlement {
        Settlement::Partly(records) => {
            db.prepare_cached("UPDATE provisional_entries SET final_records = ? WHERE id = ?")?
                .execute((records, entry.0))?;
            Ok(None)
        }
        Settlement::Finally(records) => {
            db.prepare_cached("DELETE FROM provisional_entries WHERE id = ?")?
                .execute([entry.0])?;
            queues::remove_rows(db, entry, &[Range { start: records, end: u32::MAX }])
        }
    }
}

/// Deletes the records that an earlier run left undecided. The flow will make them again.
pub(crate) fn discard(db: &Connection) -> Result<(), Cause> {
    let mut select = db.prepare("SELECT id, final_records FROM provisional_entries")?;
    let left: Vec<(i64, u32)> =
        select.query_map((), |row| row.try_into())?.collect::<Result<_, _>>()?;
    for (id, records) in left {
        settle(db, EntryId(id), Settlement::Finally(records))?;
    }
    Ok(())
}
