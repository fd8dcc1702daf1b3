//! Deciding whether bundles are worth their cost.
//!
//! A bundle saves several reads and writes of state for each of its records. But every trigger that may have a partner
//! in it must read all of it. That is cheap when a trigger covers a good part of `within`, as when a lane catches up,
//! and ever dearer when many triggers fit in `within`. So a lane counts both, and turns to groups when reading has cost
//! more than bundling has saved. Either way, the results are the same.

use serde::{Deserialize, Serialize};

/// What is saved by keeping one record out of the groups, as the number of bytes of bundles that may be read for it.
/// It is about half of the measured saving.
const SAVING: usize = 8192;
/// Reading a bundle counts as so many bytes besides its own.
const READ_OVERHEAD: usize = 4096;
/// Passing over a record in a search counts as so many bytes.
const PASSING: usize = 16;
/// For each record that was bundled in vain, so many go straight to groups before bundles are tried again.
const PAUSE: u64 = 16;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Economy {
    /// By how many bytes the costs have exceeded the savings of late.
    debt: usize,
    /// How many more records go straight to groups.
    pause: u64,
}

/// What has been done with bundles since they were last written.
#[derive(Default)]
pub struct Usage {
    pub bundles_read: usize,
    pub bytes: usize,
    /// The records that searches have passed over.
    pub passed: usize,
    /// The records that were added to bundles, or found in them when their time was up.
    pub records: usize,
}

impl Economy {
    /// Counts a record, and says whether it may go into a bundle.
    pub fn admit_record(&mut self) -> bool {
        let is_paused = self.is_paused();
        self.pause -= u64::from(is_paused);
        !is_paused
    }

    /// Counts the usage, and says whether the debt is now above `allowed`. If so, it starts again from nothing.
    pub fn is_loss(&mut self, usage: &Usage, allowed: usize) -> bool {
        let reading = usage.bundles_read * READ_OVERHEAD + usage.bytes;
        let debt = (self.debt + reading).saturating_add(usage.passed.saturating_mul(PASSING));
        let debt = debt.saturating_sub(usage.records.saturating_mul(SAVING));
        self.debt = if debt > allowed { 0 } else { debt };
        debt > allowed
    }

    /// Whether the next records go straight to groups.
    pub fn is_paused(&self) -> bool {
        self.pause > 0
    }

    pub fn note_bundled_in_vain(&mut self, records: usize) {
        self.pause += PAUSE * records as u64;
    }
}
