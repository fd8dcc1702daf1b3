//! A record that waits for partners, as it is stored.

use headrace_agenda::{decode, encode, keys};
use headrace_primitives::append;
use serde::{Deserialize, Serialize};

/// So much of an origin goes into a position, where it orders records that have the same time.
const LONGEST_ORIGIN: usize = 256;
/// Room for a record's time and serial number, and for the details of a usual one.
const USUAL_REST: usize = 128;

#[derive(Serialize, Deserialize)]
pub struct Waiting {
    position_end: usize,
    json_end: usize,
    /// Its position, then its JSON, and then its [`Details`] unless it has had a partner.
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

/// What a record needs, besides its JSON, to go to `unmatched`.
#[derive(Serialize, Deserialize)]
pub struct Details<'a> {
    #[serde(with = "serde_bytes")]
    pub value: &'a [u8],
    #[serde(borrow)]
    pub attributes: Vec<(&'a str, &'a str)>,
}

impl Waiting {
    /// `serial` tells the record from others with the same time and origin. It has `details` if it has had no partner.
    pub fn new(
        (time, origin, serial): (i64, &[u8], u64),
        json: &[u8],
        details: Option<Details>,
    ) -> Self {
        let origin = &origin[..origin.len().min(LONGEST_ORIGIN)];
        let mut bytes = Vec::with_capacity(origin.len() + json.len() + USUAL_REST);
        bytes.extend(keys::sortable(time));
        append(&mut bytes, origin);
        bytes.extend(serial.to_be_bytes());
        append(&mut bytes, json);
        let json_end = bytes.len();
        details.inspect(|details| encode(details, &mut bytes));
        Self { position_end: json_end - json.len(), json_end, bytes }
    }

    /// Bytes that sort by time and then by origin. No two records of a lane have the same.
    pub fn position(&self) -> &[u8] {
        &self.bytes[..self.position_end]
    }

    pub fn time(&self) -> i64 {
        keys::number_of(self.position())
    }

    pub fn json(&self) -> &[u8] {
        &self.bytes[self.position_end..self.json_end]
    }

    /// `None` if it has had a partner.
    pub fn details(&self) -> Option<Details<'_>> {
        (self.bytes.len() > self.json_end).then(|| decode(&self.bytes[self.json_end..]))
    }

    /// Notes that it has had a partner, and says whether that is its first.
    pub fn note_partner(&mut self) -> bool {
        let is_first = self.bytes.len() > self.json_end;
        self.bytes.truncate(self.json_end);
        is_first
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

/// The lowest position that is higher than this one.
pub fn just_after(position: &[u8]) -> Vec<u8> {
    [position, &[0]].concat()
}
