//! Storing state writes in one transaction with the positions that they belong to.

use std::ops::Range;
use std::sync::Arc;

use headrace_core::{HostFault, Writes};

use crate::bookmarks::{self, Change};
use crate::{DataDir, EntryId, Settlement, provisional, queues};

/// How far sources and durable queues have got.
#[derive(Default)]
pub struct Positions {
    /// The changes to each source's bookmarks, in order.
    pub bookmarks: Vec<(Arc<str>, Vec<Change>)>,
    /// For entries of queues, the rows that have finished.
    pub queued: Vec<(EntryId, Vec<Range<u32>>)>,
    /// What has become of provisional entries, in order.
    pub settled: Vec<(EntryId, Settlement)>,
}

impl Positions {
    pub fn is_empty(&self) -> bool {
        self.bookmarks.is_empty() && self.queued.is_empty() && self.settled.is_empty()
    }
}

impl DataDir {
    /// Stores all of it or nothing. When it returns, it survives a crash.
    pub fn store_cuts(
        &self,
        writes: &[Writes],
        positions: &Positions,
        now_ms: i64,
    ) -> Result<(), HostFault> {
        let blobs = self.state.store_with(writes, now_ms, |db| {
            for (source, changes) in &positions.bookmarks {
                bookmarks::apply(db, source, true, changes)?;
            }
            let mut blobs = Vec::new();
            for (entry, rows) in &positions.queued {
                blobs.extend(queues::remove_rows(db, *entry, rows)?);
            }
            for &(entry, settlement) in &positions.settled {
                blobs.extend(provisional::settle(db, entry, settlement)?);
            }
            Ok(blobs)
        })?;
        blobs.into_iter().for_each(|id| self.blobs.let_go(id));
        Ok(())
    }
}
