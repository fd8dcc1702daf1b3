//! The list of a lane's bundles, which is one value in state.

use serde::{Deserialize, Serialize};

use crate::waiting::{Side, Times};

pub const DIRECTORY: &[u8] = b"d";
/// The space of the bundles' keys.
const BUNDLES: u8 = b'b';

/// All about a bundle that can change after it has been written.
#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub serial: u64,
    pub side: Side,
    /// The times of the records that are left.
    pub times: Times,
    /// How many records have been removed. They are always the first ones.
    pub removed: usize,
    /// One bit for each record, which is set if it has had its first partner since the bundle was written. Zero bytes
    /// at the end are left out.
    #[serde(with = "serde_bytes")]
    pub partnered: Vec<u8>,
}

impl Listing {
    pub fn new(serial: u64, side: Side, times: Times) -> Self {
        Self { serial, side, times, removed: 0, partnered: Vec::new() }
    }

    pub fn key(&self) -> [u8; 9] {
        let mut key = [BUNDLES; 9];
        key[1..].copy_from_slice(&self.serial.to_be_bytes());
        key
    }

    pub fn is_partnered(&self, record: usize) -> bool {
        self.partnered.get(record / 8).is_some_and(|byte| byte >> (record % 8) & 1 == 1)
    }

    pub fn note_partnered(&mut self, record: usize) {
        self.partnered.resize(self.partnered.len().max(record / 8 + 1), 0);
        self.partnered[record / 8] |= 1 << (record % 8);
    }
}
