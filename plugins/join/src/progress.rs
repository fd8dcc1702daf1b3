//! What a lane remembers besides its waiting records.

use serde::{Deserialize, Serialize};

use crate::bundles::Economy;
use crate::waiting::Times;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The entry of the node's `from` that each side stands for.
    pub inputs: [String; 2],
    /// Records before this time may have been removed, even if the host's marks are lower in a later run.
    pub kept_from: Option<i64>,
    /// The last key that was taken from the agenda of the groups.
    pub position: Vec<u8>,
    /// For each side, times that cover all its records in groups.
    pub grouped: [Option<Times>; 2],
    pub economy: Economy,
    /// The last number that was given to a record, a bundle or an item of the agenda, to make its key unique.
    serial: u64,
}

impl Progress {
    pub fn is_late(&self, within: i64, time: i64, mark: Option<i64>) -> bool {
        Some(time) < mark.max(self.kept_from.map(|time| time + within))
    }

    /// Notes that a record with this time has been removed.
    pub fn note_removed(&mut self, time: i64) {
        self.kept_from = self.kept_from.max(Some(time + 1));
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
