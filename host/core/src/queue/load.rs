//! What a queue holds, in records and in memory.
//!
//! A batch's weight covers its rows, and takes its fixed costs to be shared among many of them.
//! Penalties, holds and groups can leave each record in a parcel of its own, whose fixed costs are
//! ten times a small record's weight. So those are counted too, as overhead. The sizes here are
//! rounded, and `tests/memory.rs` compares them with what is really allocated.

use std::ops::{AddAssign, SubAssign};

use super::{HoldsBack, Parcel};

/// A parcel whose rows point into buffers that other parcels share, and the line that it may be alone in.
const SHARING_PARCEL: usize = 1280;
/// A parcel that has waited for a penalty, and so may have been copied into buffers of its own.
const COPIED_PARCEL: usize = 2048;
/// The entry that holds back later records with a penalized record's key, besides the key's bytes.
const HOLD: usize = 256;

/// How many records are in each place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub ready: usize,
    pub ready_bytes: usize,
    pub penalized: usize,
    /// Those of the penalized records that this node has failed, and will try again.
    pub retrying: usize,
    pub held_back: usize,
    /// The weight of the penalized and the held-back records.
    pub parked_bytes: usize,
    /// The memory that it takes to keep track of the records. Only the `in-flight` budget counts it.
    pub overhead: usize,
}

impl Load {
    pub fn records(self) -> usize {
        self.ready + self.penalized + self.held_back
    }

    pub fn bytes(self) -> usize {
        self.ready_bytes + self.parked_bytes
    }

    pub(super) fn of_ready(parcel: &Parcel) -> Self {
        let overhead = if parcel.label.attempts > 0 { COPIED_PARCEL } else { SHARING_PARCEL };
        Self {
            ready: parcel.len(),
            ready_bytes: parcel.batch.weight(),
            overhead,
            ..Self::default()
        }
    }

    pub(super) fn of_penalized(parcel: &Parcel, holds_back: HoldsBack) -> Self {
        let keys = parcel.batch.iter().filter_map(|record| holds_back.key(record));
        let overhead = COPIED_PARCEL + keys.map(|key| HOLD + key.len()).sum::<usize>();
        let (penalized, parked_bytes) = (parcel.len(), parcel.batch.weight());
        let has_failed = parcel.label.penalty.is_some_and(|penalty| penalty.after_error);
        let retrying = if has_failed { penalized } else { 0 };
        Self { penalized, retrying, parked_bytes, overhead, ..Self::default() }
    }

    pub(super) fn of_held_back(parcel: &Parcel) -> Self {
        let (held_back, parked_bytes) = (parcel.len(), parcel.batch.weight());
        Self { held_back, parked_bytes, overhead: COPIED_PARCEL, ..Self::default() }
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.ready += other.ready;
        self.ready_bytes += other.ready_bytes;
        self.penalized += other.penalized;
        self.retrying += other.retrying;
        self.held_back += other.held_back;
        self.parked_bytes += other.parked_bytes;
        self.overhead += other.overhead;
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        self.ready -= other.ready;
        self.ready_bytes -= other.ready_bytes;
        self.penalized -= other.penalized;
        self.retrying -= other.retrying;
        self.held_back -= other.held_back;
        self.parked_bytes -= other.parked_bytes;
        self.overhead -= other.overhead;
    }
}
