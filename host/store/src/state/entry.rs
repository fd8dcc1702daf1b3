//! Keys and values as a tree holds them, and writes as `state_writes` does.

use std::collections::BTreeMap;

use foldhash::HashSet;
use headrace_core::Write;
use serde::{Deserialize, Serialize};

use crate::codec::{self, Raw};
use crate::error::Cause;

const NEVER: i64 = i64::MAX;
/// A row ends once it has this many bytes. SQLite refuses a row of 1 GB, and copies each one whole.
const ROW_BYTES: usize = 4 << 20;
/// A row of [`Item`]s begins with this byte. A row from a data directory of format 1 has whole [`key`]s, each with its
/// stored value. It begins with the length of a key, which is never 0.
const HAS_ITEMS: u8 = 0;

#[derive(Serialize, Deserialize)]
enum Item<'a> {
    /// The lane of the writes that follow.
    Lane(&'a str),
    /// A guest's key, and its stored value.
    Write(Raw<'a>, Raw<'a>),
}

/// Writes in their order, each as a guest's key and its stored value. That value is empty if the key is deleted.
pub(super) type LaneWrites<'a> = Vec<(&'a [u8], &'a [u8])>;

/// The lane's name with its length before it, so that no lane's keys lie among another's.
pub(super) fn key(lane: &str, key: &[u8]) -> Vec<u8> {
    let mut stored = Vec::with_capacity(2 + lane.len() + key.len());
    codec::append(&mut stored, &lane);
    stored.extend_from_slice(key);
    stored
}

/// Takes the lane's name off the front of a [`key`].
pub(super) fn split_key(mut stored: &[u8]) -> Result<(&str, &[u8]), Cause> {
    Ok((codec::take(&mut stored)?, stored))
}

/// A stored value is its expiry time and then the guest's bytes. `None` once it has expired,
/// and for the empty one that stands for a deletion.
pub(super) fn value(stored: &[u8], now_ms: i64) -> Option<&[u8]> {
    let (expires, value) = stored.split_first_chunk()?;
    (now_ms < i64::from_le_bytes(*expires)).then_some(value)
}

/// When a stored value expires, if it ever does.
pub(super) fn expiry(stored: &[u8]) -> Option<i64> {
    Some(i64::from_le_bytes(*stored.first_chunk()?)).filter(|&expires| expires != NEVER)
}

/// What one store changes in one tree, by lane.
#[derive(Default)]
pub(super) struct Changes<'a>(BTreeMap<&'a str, Vec<&'a [Write]>>);

impl<'a> Changes<'a> {
    pub fn add(&mut self, lane: &'a str, writes: &'a [Write]) {
        self.0.entry(lane).or_default().push(writes);
    }

    /// Rows for `state_writes` with each key's last write.
    pub fn encode(self) -> Vec<Vec<u8>> {
        let (mut rows, mut row, mut value) = (Vec::new(), vec![HAS_ITEMS], Vec::new());
        let mut seen = HashSet::default();
        for (lane, lists) in self.0 {
            seen.clear();
            codec::append(&mut row, &Item::Lane(lane));
            let newest_first = lists.into_iter().flatten().rev();
            for write in newest_first.filter(|write| seen.insert(&write.key[..])) {
                value.clear();
                if let Some(bytes) = &write.value {
                    value.extend(write.expires_ms.unwrap_or(NEVER).to_le_bytes());
                    value.extend_from_slice(bytes);
                }
                if row.len() >= ROW_BYTES {
                    rows.push(codec::seal(std::mem::replace(&mut row, vec![HAS_ITEMS])));
                    codec::append(&mut row, &Item::Lane(lane));
                }
                codec::append(&mut row, &Item::Write(Raw(&write.key), Raw(&value)));
            }
        }
        rows.push(codec::seal(row));
        rows
    }
}

/// The writes in a row of `state_writes`, by lane.
pub(super) fn decode(row: &[u8]) -> Result<BTreeMap<&str, LaneWrites<'_>>, Cause> {
    let (mut rest, mut lanes) = (codec::unseal(row)?, BTreeMap::<_, LaneWrites<'_>>::new());
    if let Some(mut items) = rest.strip_prefix(&[HAS_ITEMS]) {
        let mut writes = &mut Vec::new();
        while !items.is_empty() {
            match codec::take(&mut items)? {
                Item::Lane(name) => writes = lanes.entry(name).or_default(),
                Item::Write(Raw(key), Raw(stored)) => writes.push((key, stored)),
            }
        }
    } else {
        while !rest.is_empty() {
            let (Raw(key), Raw(stored)) = codec::take(&mut rest)?;
            let (lane, key) = split_key(key)?;
            lanes.entry(lane).or_default().push((key, stored));
        }
    }
    lanes.retain(|_, writes| !writes.is_empty());
    Ok(lanes)
}
