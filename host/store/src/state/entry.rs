//! Keys and values as a tree holds them, and writes as `state_writes` does.

use std::collections::BTreeMap;

use headrace_core::Write;

use crate::codec::{self, Raw};
use crate::error::Cause;

const NEVER: i64 = i64::MAX;
/// A row ends once it has this many bytes. SQLite refuses a row of 1 GB, and copies each one whole.
const ROW_BYTES: usize = 4 << 20;

/// The lane's name with its length before it, so that no lane's keys lie among another's.
pub(super) fn key(lane: &str, key: &[u8]) -> Vec<u8> {
    let mut stored = Vec::with_capacity(2 + lane.len() + key.len());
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

/// When a stored value expires, if it ever does.
pub(super) fn expiry(stored: &[u8]) -> Option<i64> {
    Some(i64::from_le_bytes(*stored.first_chunk()?)).filter(|&expires| expires != NEVER)
}

/// What one store changes in one tree, by lane.
#[derive(Default)]
pub(super) struct Changes<'a>(BTreeMap<&'a str, Vec<&'a Write>>);

impl<'a> Changes<'a> {
    pub fn add(&mut self, lane: &'a str, writes: &'a [Write]) {
        self.0.entry(lane).or_default().extend(writes);
    }

    /// Rows for `state_writes` with each key's last write. They are in order of key within each
    /// lane, which makes scans and flushes quick.
    pub fn encode(self) -> Vec<Vec<u8>> {
        let (mut rows, mut row, mut value) = (Vec::new(), Vec::new(), Vec::new());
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
                if row.len() >= ROW_BYTES {
                    rows.push(codec::seal(std::mem::take(&mut row)));
                }
                codec::append(&mut row, &(Raw(&key), Raw(&value)));
            }
        }
        rows.push(codec::seal(row));
        rows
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
