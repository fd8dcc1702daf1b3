//! The records that have come before their turn, and wait for earlier ones. They count as held back,
//! so they take part of their lane's budget and never make the queue full.

use super::{Load, Parcel, Queue, Tag};

impl Queue {
    /// `sequence` is that of the parcel's first record, and no later record has a lower one.
    pub fn insert_early(&mut self, sequence: u64, parcel: Parcel) {
        self.load += Load::of_held_back(&parcel);
        self.early.insert((sequence, parcel.first_id()), parcel);
    }

    /// The lowest sequence number among the early records.
    pub fn first_early(&self) -> Option<u64> {
        self.early.keys().next().map(|&(sequence, _)| sequence)
    }

    pub fn has_only_early(&self) -> bool {
        self.load.ready + self.load.penalized == 0
    }

    /// Takes the early records whose sequence numbers are at most `limit`.
    pub fn take_early(&mut self, limit: u64, sequence: impl Fn(Tag) -> u64) -> Vec<Parcel> {
        let mut taken = Vec::new();
        while let Some(first) = self.early.first_entry().filter(|first| first.key().0 <= limit) {
            let parcel = first.remove();
            self.load -= Load::of_held_back(&parcel);
            let rows = parcel.tags.partition_point(|tag| sequence(tag) <= limit);
            let (front, rest) = parcel.split(rows);
            taken.push(front);
            rest.into_iter().for_each(|rest| self.insert_early(sequence(rest.tags.get(0)), rest));
        }
        taken
    }
}
