//! The writes that a lane has handed to its source in cuts, and that the source has not committed yet.

use std::collections::VecDeque;

use crate::Writes;

#[derive(Default)]
pub(super) struct Uncommitted {
    /// Each with the number of its cut, oldest first.
    all: VecDeque<(u64, Writes)>,
    count: usize,
}

impl Uncommitted {
    pub fn push(&mut self, cut: u64, writes: Writes) {
        self.count += writes.writes.len();
        self.all.push_back((cut, writes));
    }

    /// Takes the oldest writes, if they are in a cut up to the one with this number.
    pub fn pop_up_to(&mut self, cut: u64) -> Option<Writes> {
        let (_, writes) = self.all.pop_front_if(|(own, _)| *own <= cut)?;
        self.count -= writes.writes.len();
        Some(writes)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Writes> {
        self.all.iter().map(|(_, writes)| writes)
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// How many single writes there are.
    pub fn count(&self) -> usize {
        self.count
    }
}
