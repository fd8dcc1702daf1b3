//! Finding expired keys in a changelog. Compaction keeps each key's last value for ever, so
//! without tombstones for them, the changelog of a `dedupe` would only grow.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use headrace_core::Write;

use super::{changelog, now_ms};
use crate::kafka::PartitionId;
use crate::kafka::native::Run;

/// The least time between two sweeps of one partition, unless the last left some behind.
const INTERVAL: Duration = Duration::from_secs(60);
const BREATHER: Duration = Duration::from_millis(50);
/// The most keys that one sweep collects.
const KEYS: usize = 20_000;

/// Keys that were expired at one point of the changelog. They may have been written again since.
pub struct Expired {
    pub input: PartitionId,
    /// A deletion for each, by node.
    pub deletions: BTreeMap<String, Vec<Write>>,
}

/// Trails each partition's changelog, and stops at the first entry that has yet to expire.
#[derive(Default)]
pub struct Sweeper {
    /// By input partition: where to go on, and when.
    cursors: BTreeMap<PartitionId, (u64, Instant)>,
    current: Option<Expired>,
}

impl Sweeper {
    pub fn add(&mut self, input: PartitionId) {
        self.cursors.insert(input, (0, Instant::now()));
    }

    pub fn remove(&mut self, input: &PartitionId) {
        self.cursors.remove(input);
        self.current.take_if(|current| current.input == *input);
    }

    /// The input partition whose changelog is being swept.
    pub fn current(&self) -> Option<&PartitionId> {
        self.current.as_ref().map(|current| &current.input)
    }

    /// When the next sweep is due, if none is under way.
    pub fn due(&self) -> Option<Instant> {
        self.cursors.values().map(|(_, due)| *due).min().filter(|_| self.current.is_none())
    }

    /// Starts a sweep if one is due, and says where to read from.
    pub fn start(&mut self) -> Option<(PartitionId, u64)> {
        let due = self.due().filter(|&due| due <= Instant::now())?;
        let (input, (offset, _)) = self.cursors.iter().find(|(_, cursor)| cursor.1 == due)?;
        self.current = Some(Expired { input: input.clone(), deletions: BTreeMap::new() });
        Some((input.clone(), *offset))
    }

    /// Returns what the sweep has found, if this ends it.
    pub fn read(&mut self, run: &Run) -> Option<Expired> {
        let (now, current) = (now_ms(), self.current.as_mut()?);
        for (record, offset) in run.batch.iter().zip(&run.offsets) {
            let Some((node, write)) = changelog::read(record) else { continue };
            match write.expires_ms {
                Some(expiry) if expiry > now => {
                    let left = Duration::from_millis(expiry.abs_diff(now).min(u32::MAX.into()));
                    return self.finish(offset.0, left + INTERVAL);
                }
                Some(_) => {
                    let deletion = Write { key: write.key, value: None, expires_ms: None };
                    current.deletions.entry(node.to_owned()).or_default().push(deletion);
                }
                None => {}
            }
        }
        let is_full = current.deletions.values().map(Vec::len).sum::<usize>() >= KEYS;
        let next = run.offsets.last().filter(|_| is_full)?.0 + 1;
        self.finish(next, BREATHER)
    }

    pub fn reached_end(&mut self, offset: u64) -> Option<Expired> {
        self.finish(offset, INTERVAL)
    }

    fn finish(&mut self, offset: u64, rest: Duration) -> Option<Expired> {
        let expired = self.current.take()?;
        self.cursors.insert(expired.input.clone(), (offset, Instant::now() + rest));
        Some(expired)
    }
}
