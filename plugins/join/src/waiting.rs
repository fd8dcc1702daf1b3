//! A record that waits for partners, as it is stored.

use std::cmp::Ordering;

use headrace_agenda::{decode, encode, keys};
use headrace_primitives::append;
use serde::{Deserialize, Serialize};

/// So much of an origin goes into a position, where it orders records that have the same time.
const LONGEST_ORIGIN: usize = 256;

/// Which of the two inputs a record is from.
pub type Side = u8;

/// The event times from `first` to `last`, both included.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Times {
    pub first: i64,
    pub last: i64,
}

impl Times {
    pub fn contain(self, time: i64) -> bool {
        (self.first..=self.last).contains(&time)
    }

    pub fn overlap(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    /// The shortest times that cover `known` and `time`.
    pub fn covering(known: Option<Self>, time: i64) -> Self {
        let Self { first, last } = known.unwrap_or(Self { first: time, last: time });
        Self { first: first.min(time), last: last.max(time) }
    }
}

/// A waiting record, which owns its bytes or borrows them.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(bound(serialize = "B: serde_bytes::Serialize"))]
#[serde(bound(deserialize = "B: serde_bytes::Deserialize<'de>"))]
pub struct Waiting<B = Vec<u8>> {
    pub position_end: usize,
    pub json_end: usize,
    /// Its position, then its JSON, and then its [`Details`] unless it has had a partner.
    #[serde(with = "serde_bytes")]
    pub bytes: B,
}

/// What a record needs, besides its JSON, to go to `unmatched`.
#[derive(Serialize, Deserialize)]
pub struct Details<'a> {
    #[serde(with = "serde_bytes")]
    pub value: &'a [u8],
    #[serde(borrow)]
    pub attributes: Vec<(&'a str, &'a str)>,
}

/// A record whose time is up, and which has had no partner.
pub struct Unmatched<'a> {
    pub side: Side,
    pub record: Waiting<&'a [u8]>,
    pub details: Details<'a>,
}

impl<'a> Waiting<&'a [u8]> {
    /// Makes a record in `bytes`. `serial` tells it from others with the same time and origin. It has `details` if it
    /// has had no partner.
    pub fn new(
        bytes: &'a mut Vec<u8>,
        (time, origin, serial): (i64, &[u8], u64),
        json: &[u8],
        details: Option<Details>,
    ) -> Self {
        bytes.clear();
        bytes.extend(keys::sortable(time));
        append(bytes, &origin[..origin.len().min(LONGEST_ORIGIN)]);
        bytes.extend(serial.to_be_bytes());
        append(bytes, json);
        let json_end = bytes.len();
        details.inspect(|details| encode(details, bytes));
        Self { position_end: json_end - json.len(), json_end, bytes }
    }

    /// Bytes that sort by time and then by origin. No two records of a lane have the same.
    pub fn position(self) -> &'a [u8] {
        &self.bytes[..self.position_end]
    }

    pub fn time(self) -> i64 {
        keys::number_of(self.bytes)
    }

    pub fn json(self) -> &'a [u8] {
        &self.bytes[self.position_end..self.json_end]
    }

    pub fn has_had_partner(self) -> bool {
        self.bytes.len() == self.json_end
    }

    /// The record as it is once it has had a partner.
    pub fn with_partner(self) -> Self {
        Self { bytes: &self.bytes[..self.json_end], ..self }
    }

    /// `None` if it has had a partner.
    pub fn unmatched(self, side: Side) -> Option<Unmatched<'a>> {
        let details = (!self.has_had_partner()).then(|| decode(&self.bytes[self.json_end..]))?;
        Some(Unmatched { side, record: self, details })
    }

    pub fn into_owned(self) -> Waiting {
        let Self { position_end, json_end, bytes } = self;
        Waiting { position_end, json_end, bytes: bytes.to_vec() }
    }
}

impl Waiting {
    pub fn view(&self) -> Waiting<&[u8]> {
        Waiting { position_end: self.position_end, json_end: self.json_end, bytes: &self.bytes }
    }

    /// Notes that it has had a partner, and says whether that is its first.
    pub fn note_partner(&mut self) -> bool {
        let is_first = !self.view().has_had_partner();
        self.bytes.truncate(self.json_end);
        is_first
    }
}

impl Unmatched<'_> {
    /// The order in which records go to `unmatched`, which is the same however they were stored.
    pub fn order(&self, other: &Unmatched) -> Ordering {
        (self.record.time().cmp(&other.record.time()))
            .then_with(|| keys::compare_values(self.details.value, other.details.value))
            .then_with(|| self.side.cmp(&other.side))
            .then_with(|| self.record.position().cmp(other.record.position()))
    }
}

/// The lowest position that is higher than this one.
pub fn just_after(position: &[u8]) -> Vec<u8> {
    [position, &[0]].concat()
}
