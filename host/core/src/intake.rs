//! What a source and the flow say to each other about new records.

use crate::{Batch, History, Position, RecordError};

/// Records that a source has read from one lane.
#[derive(Clone, Debug, Default)]
pub struct Arrival {
    pub batch: Batch,
    /// One for each record. They rise, here and from one arrival to the next.
    pub positions: Vec<Position>,
    /// Where reading goes on: after the last record, or further if the lane has a hole there.
    pub next: Position,
    /// The rows that hold input which could not be read, in order. They go to `failure`.
    pub failed: Vec<(usize, RecordError)>,
    /// Empty, or one for each record that comes back from the data directory.
    pub history: Vec<History>,
}

impl Arrival {
    /// Records at consecutive positions from `first`.
    pub fn consecutive(batch: Batch, first: Position) -> Self {
        let next = first.0 + batch.len() as u64;
        let positions = (first.0..next).map(Position).collect();
        Self { batch, positions, next: Position(next), ..Self::default() }
    }

    /// Drops the records whose positions fail the test. Reading still goes on at `next`.
    pub fn retain(&mut self, keep: impl Fn(Position) -> bool) {
        let rows: Vec<_> = (0..self.batch.len()).filter(|&row| keep(self.positions[row])).collect();
        if rows.len() == self.batch.len() {
            return;
        }
        self.batch = self.batch.select(rows.iter().copied());
        self.positions.retain(|&position| keep(position));
        self.failed.retain_mut(|(row, _)| rows.binary_search(row).map(|new| *row = new).is_ok());
        self.history = rows.iter().filter_map(|&row| self.history.get(row).cloned()).collect();
    }
}

/// How much a lane may admit now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub records: usize,
    /// Of [`Batch::weight`], which adds about 100 to each record's bytes. The last record may
    /// overshoot it.
    pub bytes: usize,
}

impl Room {
    pub fn is_empty(self) -> bool {
        self.records == 0
    }
}
