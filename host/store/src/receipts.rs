//! Receipts, which say what a source's log has committed of a replay.
//!
//! Replayed failures wait here, but the state that they change may be committed elsewhere, as in a
//! Kafka changelog. No step can span the two. So each commit there includes a receipt: one more state
//! write, which names the records whose writes it has. A receipt comes into the data directory with
//! the other committed state, after a crash too, and only then are its records removed.

use std::ops::Range;

use headrace_core::{HostFault, RECEIPTS, Role, Scope, Write};
use serde::{Deserialize, Serialize};

use crate::{DataDir, EntryId, Positions};

/// Says whose receipts these are. Each queue of replayed failures keeps its latest in a bookmark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReceiptId {
    /// The receipts' key in the state. It is random, since other hosts write to the same log.
    key: u64,
    /// This is new each time that the queue is read from its start. A data directory that was put
    /// back from a copy gives the ids of its entries out again, and old receipts must not count then.
    reading: u64,
}

/// The records of a queue whose state writes are committed.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    reading: u64,
    rows: Vec<(i64, Vec<Range<u32>>)>,
}

impl ReceiptId {
    pub fn key(self) -> [u8; 8] {
        self.key.to_be_bytes()
    }

    /// The state write of a receipt for these rows. It replaces the last, so it must name every row
    /// that has finished and has not been removed.
    pub fn write(self, rows: Vec<(EntryId, Vec<Range<u32>>)>) -> Write {
        let rows = rows.into_iter().map(|(entry, rows)| (entry.0, rows)).collect();
        let value = to_json(&Receipt { reading: self.reading, rows });
        Write { key: self.key().to_vec().into(), value: Some(value.into()), expires_ms: None }
    }
}

impl Receipt {
    pub fn has(&self, entry: EntryId, row: u32) -> bool {
        let own = self.rows.iter().filter(|(id, _)| *id == entry.0);
        own.flat_map(|(_, rows)| rows).any(|rows| rows.contains(&row))
    }
}

impl DataDir {
    /// The id under which a queue was last read with receipts, if it ever was.
    pub fn receipt_id(&self, node: &str, lane: &str) -> Result<Option<ReceiptId>, HostFault> {
        let (all, name) = (self.bookmarks(RECEIPTS, Role::Sink).load()?, bookmark(node, lane));
        all.iter().find(|(own, _)| *own == name).map(|(_, id)| from_json(id)).transpose()
    }

    /// Makes the id for a new reading of a queue. [`redeem`](Self::redeem) the last id first.
    pub fn renew_receipt_id(&self, node: &str, lane: &str) -> Result<ReceiptId, HostFault> {
        let key = self.receipt_id(node, lane)?.map_or_else(|| fastrand::u64(..), |last| last.key);
        let id = ReceiptId { key, reading: fastrand::u64(..) };
        self.bookmarks(RECEIPTS, Role::Sink).save(&[(bookmark(node, lane), Some(to_json(&id)))])?;
        Ok(id)
    }

    /// The latest receipt with this id in a lane's stored state. It is empty if there is none.
    pub fn receipt(&self, lane: &str, id: ReceiptId) -> Result<Receipt, HostFault> {
        let scope = Scope { node: RECEIPTS.into(), lane: lane.into() };
        let stored = self.state().get(&scope, &[&id.key()], 0)?.pop().flatten();
        let receipt = stored.map(|json| from_json::<Receipt>(&json)).transpose()?;
        Ok(receipt.filter(|receipt| receipt.reading == id.reading).unwrap_or_default())
    }

    /// Removes a receipt's records from their queue. When it returns, that survives a crash.
    pub fn redeem(&self, receipt: &Receipt, now_ms: i64) -> Result<(), HostFault> {
        if receipt.rows.is_empty() {
            return Ok(());
        }
        let queued = receipt.rows.iter().map(|(id, rows)| (EntryId(*id), rows.clone())).collect();
        self.store_cuts(&[], &Positions { queued, ..Positions::default() }, now_ms)
    }
}

fn bookmark(node: &str, lane: &str) -> String {
    format!("{node} {lane}")
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("it holds only numbers")
}

fn from_json<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, HostFault> {
    serde_json::from_slice(json)
        .map_err(|error| HostFault(format!("the receipt of a replay is damaged: {error}")))
}
