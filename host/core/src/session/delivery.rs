//! What a sink's session knows of how its lane is committed.

use std::sync::Arc;

use super::Session;
use crate::{Position, RecordError, Refusals};

/// A processor's session, and one that belongs to no flow, has the default.
#[derive(Default)]
pub(crate) struct DeliveryTerms {
    pub takes_outputs: bool,
    /// The lane's refusals, if it has any, and the position that each row came from.
    pub refusals: Option<(Arc<Refusals>, Vec<Option<Position>>)>,
    pub waits_for_cut: bool,
    /// For each row, whether the durable queue has it already. It is empty if the queue has none.
    pub is_queued: Vec<bool>,
}

impl Session {
    /// Has the records that this sink marks as written go into the lane's cut, for the source to
    /// write to `destination` in its transaction. Returns false if the source takes no outputs.
    pub fn leave_to_source(&mut self, destination: &Arc<str>) -> bool {
        self.destination = self.offer.terms.takes_outputs.then(|| destination.clone());
        self.destination.is_some()
    }

    /// Whether [`earlier_refusal`](Self::earlier_refusal) can find anything.
    pub fn has_earlier_refusals(&self) -> bool {
        self.offer.terms.refusals.is_some()
    }

    /// Why the destination refused this record when its lane was read before. That counts only for
    /// the first attempt, so a record that is held goes to the destination again after each penalty.
    pub fn earlier_refusal(&self, row: usize) -> Option<RecordError> {
        let (refusals, positions) = self.offer.terms.refusals.as_ref()?;
        let output = (self.batch().get(row), positions[row]);
        let error = refusals.find(&self.node().name, output, self.now());
        error.filter(|_| self.history(row).attempts == 0).cloned()
    }

    /// Whether this sink stores into a durable queue that leads to a stateful node. What it writes
    /// is then final only when a save lists it among its [`appends`](crate::Save::appends).
    pub fn waits_for_cut(&self) -> bool {
        self.offer.terms.waits_for_cut
    }

    /// Whether such a queue got this record before a crash, and must not get it again.
    pub fn is_queued_already(&self, row: usize) -> bool {
        self.offer.terms.is_queued.get(row).is_some_and(|&is_queued| is_queued)
    }
}
