//! What a sink's session knows of how its lane is committed.

use std::sync::Arc;

use super::Session;
use crate::{Position, RecordError, Refusals};

/// A processor's session, and one that belongs to no flow, has the default.
#[derive(Default)]
pub(crate) struct DeliveryTerms {
    pub takes_outputs: bool,
    pub fills_tables: bool,
    /// The lane's refusals, if it has any, and the position that each row came from.
    pub refusals: Option<(Arc<Refusals>, Vec<Option<Position>>)>,
    pub waits_for_cut: bool,
    pub is_made_again: bool,
    pub roll_place: RollPlace,
}

/// Where a session of a rolling sink stands in its lane. The records that the sink has written in a
/// lane are numbered from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RollPlace {
    /// The number that the first record written in this session gets.
    pub next: u64,
    /// The records before this one belong to rolls that have begun.
    pub rolled: u64,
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

    /// Why `destination` refused this record when its lane was read before. Only a record's first
    /// attempt gets this answer. One that is held is sent again after each penalty, and each of those
    /// refusals rewinds the lane again.
    pub fn earlier_refusal(&self, row: usize, destination: &str) -> Option<RecordError> {
        let (refusals, positions) = self.offer.terms.refusals.as_ref()?;
        let output = (self.batch().get(row), positions[row]);
        let error = refusals.find((&self.node().name, destination), output, self.now());
        error.filter(|_| self.history(row).attempts == 0).cloned()
    }

    /// Whether this sink stores into a durable queue that leads to a stateful node. Saves then count
    /// what it writes in their [`appends`](crate::Save::appends), as that joins cuts.
    pub fn waits_for_cut(&self) -> bool {
        self.offer.terms.waits_for_cut
    }

    /// Whether such a sink would get these records again if its lane went back to its last cut. It
    /// would not get what a node without state has made of a tick.
    pub fn is_made_again(&self) -> bool {
        self.offer.terms.is_made_again
    }

    pub fn roll_place(&self) -> RollPlace {
        self.offer.terms.roll_place
    }

    /// Says that a rolling sink has enough of this lane's records for a roll.
    pub fn ask_for_roll(&mut self) {
        self.full_at = Some(self.roll_place());
    }
}
