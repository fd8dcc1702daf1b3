//! Keys and values as a tree holds them, and writes as `state_writes` does.

use std::collections::BTreeMap;

use headrace_core::Write;

use crate::codec::{self, Raw};
use crate::error::Cause;

const NEVER: i64 = i64::MAX;

/// The lane's name with its length before it, so that no lane's keys lie among another's.
pub(super) fn key(lane: &str, key: &[u8]) -> Vec<u8> {
    let mut stored = Vec::new();
    codec::append(&mut stored, &lane);
    stored.extend_from_slice(key);
    stored
}

/// A stored value is its expiry time and then the guest's bytes. `None` once it has expired,
/// and for the empty one that stands for a deletion.
pub(super) fn value(stored: &[u8], now_ms: i64) -> Option<&[u8]> {
    let (expires, value) = stored.split_first_chunk()?;
    (now_ms < i64::from_le_bytes(*expires)).then_some(value)
}

/// What one store changes in one tree, by lane.
#[derive(Default)]
pub(super) struct Changes<'a>(BTreeMap<&'a str, Vec<&'a Write>>);

impl<'a> Changes<'a> {
    pub fn add(&mut self, lane: &'a str, writes: &'a [Write]) {
        self.0.entry(lane).or_default().extend(writes);
    }

    /// Each key's last write, in order of key, which makes the sort before a flush quick.
    pub fn encode(self) -> Vec<u8> {
        let (mut row, mut value) = (Vec::new(), Vec::new());
        for (lane, mut writes) in self.0 {
            writes.reverse();
            writes.sort_by(|a, b| a.key.cmp(&b.key));
            writes.dedup_by(|a, b| a.key == b.key);
            let mut key = key(lane, &[]);
            let lane_length = key.len();
            for write in writes {
                key.truncate(lane_length);
                key.extend_from_slice(&write.key);
                value.clear();
                if let Some(bytes) = &write.value {
                    value.extend(write.expires_ms.unwrap_or(NEVER).to_le_bytes());
                    value.extend_from_slice(bytes);
                }
                codec::append(&mut row, &(Raw(&key), Raw(&value)));
            }
        }
        codec::seal(row)
    }
}

/// Visits each stored key of a row with its stored value, which is empty if it is deleted.
pub(super) fn for_each_change(
    row: &[u8],
    mut visit: impl FnMut(&[u8], &[u8]),
) -> Result<(), Cause> {
    let mut rest = codec::unseal(row)?;
    while !rest.is_empty() {
        let (Raw(key), Raw(value)) = codec::take(&mut rest)?;
        visit(key, value);
    }
    Ok(())
}
