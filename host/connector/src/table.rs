//! How a source feeds tables.
//!
//! Such a source shares its input with no other host, and commits nothing outside the data directory.
//! It reads in *passes*. Each pass goes on from the place that is stored with the rows, or reads
//! everything if the rows are new.

use std::sync::Arc;

use headrace_core::{HostFault, LaneId, Position};

use crate::Intake;

/// Reads all that a source has, and then follows it.
pub trait TableSource: Send {
    /// Makes one pass, on the source's own thread. After an error, the operator is shown the cause and
    /// another pass follows.
    fn read(&self, pass: &dyn TablePass) -> anyhow::Result<PassEnd>;

    /// Whether its records can have keys.
    fn has_keys(&self) -> bool;
}

/// The tables, as one pass of one source sees them.
pub trait TablePass {
    /// For room, arrivals, cuts and waiting. Lanes are opened with [`open`](Self::open), and are
    /// withdrawn for the source when the pass ends.
    fn intake(&self) -> &Arc<dyn Intake>;

    /// Opens a lane, whose records before `start` are in the tables already.
    fn open(&self, name: &str, start: Position) -> LaneId;

    /// What was last saved with these rows, or `None` if the source has put nothing into them.
    fn place(&self) -> Option<Vec<u8>>;

    /// Stores how far the source has got. The rows of every record in a cut are stored already.
    /// Save a place before the first record is admitted, so that no rows are of unknown origin.
    fn save_place(&self, place: &[u8]) -> Result<(), HostFault>;

    /// Says that all the records which the source had when the pass began have finished.
    fn loaded(&self);

    /// Whether the source must save its place and return. [`Intake::wait`] returns when this changes.
    fn is_over(&self) -> bool;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PassEnd {
    /// The pass [is over](TablePass::is_over).
    Interrupted,
    /// Reading on cannot make the rows right, so they must be built again. The text says why, as in
    /// "countries.csv has changed".
    Outdated(String),
}
