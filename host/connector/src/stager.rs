//! How a rolling sink turns the records that it has taken into files, in step with the lanes' cuts.

use std::any::Any;
use std::ops::Range;

use headrace_core::{LaneId, RollId};

/// The part of a [rolling](crate::SinkConnector::rolls_after) sink that talks to its destination.
/// Several threads call it at once, and it may block. A call that fails is made again.
pub trait Stager: Any + Send + Sync {
    /// Two stagers with the same place can finish each other's rolls.
    fn place(&self) -> &str;

    /// Stores these records at the destination, where no reader sees them yet. They are numbered as
    /// in [`RollPlace`](headrace_core::RollPlace). Once it has succeeded, they must survive the loss of
    /// this host, and the sink is not asked for them again.
    fn stage(&self, roll: RollId, records: &[(LaneId, Range<u64>)]) -> anyhow::Result<()>;

    /// Shows readers what is staged under `committed`, whichever host staged it, and only then removes
    /// what is staged under the ids that are `needless`. Another host may be doing the same.
    fn settle(
        &self,
        committed: Option<RollId>,
        needless: &dyn Fn(RollId) -> bool,
    ) -> anyhow::Result<()>;

    /// The lane is gone, and its records are not needed. This must not block.
    fn forget(&self, lane: LaneId);
}
