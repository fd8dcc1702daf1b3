//! Removing a queue's records in the same transaction that stores their state writes.

use std::collections::BTreeMap;
use std::ops::Range;

use headrace_core::{Cut, LaneId, Position};
use headrace_store::{EntryId, Positions};
use parking_lot::Mutex;

use crate::runtime::LocalCommitter;

/// Where each entry that is in the flow lies in its lane. A record's position is the start of its
/// entry's span plus its row.
#[derive(Default)]
pub(super) struct QueueCommitter(Mutex<BTreeMap<EntryId, (LaneId, Range<Position>)>>);

impl QueueCommitter {
    pub fn add(&self, entry: EntryId, lane: LaneId, span: Range<Position>) {
        self.0.lock().insert(entry, (lane, span));
    }

    /// Forgets an entry. Call this only once the entry is deleted from the disk, or a save could
    /// store its records' writes without removing the records.
    pub fn remove(&self, entry: EntryId) {
        self.0.lock().remove(&entry);
    }

    /// Forgets the entries of a lane that has been withdrawn.
    pub fn remove_lane(&self, lane: LaneId) {
        self.0.lock().retain(|_, (own, _)| *own != lane);
    }
}

impl LocalCommitter for QueueCommitter {
    fn add_position(&self, Cut { lane, finished, .. }: &Cut, positions: &mut Positions) {
        for (&entry, (_, span)) in self.0.lock().iter().filter(|(_, (own, _))| own == lane) {
            let row = |position: Position| (position.0 - span.start.0) as u32;
            let rows: Vec<_> =
                finished.parts_in(span.clone()).map(|it| row(it.start)..row(it.end)).collect();
            if !rows.is_empty() {
                positions.queued.push((entry, rows));
            }
        }
    }
}
