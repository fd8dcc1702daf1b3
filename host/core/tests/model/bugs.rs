//! Mistakes that the model's source can be told to make, to show that the checks would find them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A save's writes are stored in one step, and its positions in the next.
    WritesBeforePositions,
    PositionsBeforeWrites,
    /// Only a cut's position is committed, and not the ranges beyond it.
    RangesForgotten,
    /// A cut's position is moved to the end of its last range.
    GapsCommitted,
    /// Outputs are committed with whatever cut there is, and no lane drains first.
    SealsWithoutDraining,
    /// A transaction that may have been committed is tried again.
    UnknownTakenForAborted,
    AbortedTakenForCommitted,
    /// Writes reach the data directory before they are in the changelog.
    StoresBeforeCommit,
    /// A partition's lane opens without the end of its changelog.
    TailNotRestored,
}

impl Bug {
    pub const ALL: [Self; 9] = [
        Self::WritesBeforePositions,
        Self::PositionsBeforeWrites,
        Self::RangesForgotten,
        Self::GapsCommitted,
        Self::SealsWithoutDraining,
        Self::UnknownTakenForAborted,
        Self::AbortedTakenForCommitted,
        Self::StoresBeforeCommit,
        Self::TailNotRestored,
    ];
}
