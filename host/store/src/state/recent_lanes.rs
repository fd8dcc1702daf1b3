//! The recent writes of one tree, by lane.
//!
//! A key in a file begins with its lane's name, which is often longer than the rest. Here the name is kept once. Each
//! lane has a lock of its own, so a store holds up only the readers of the lane that it has got to.

use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::entry;
use super::recent::Recent;
use crate::error::Cause;

/// A row is shared among threads that each get at least so many of its lanes, and so many writes. Every save waits for
/// this work, which grows with the records, so one thread would limit a host with many cores.
const LANES_FOR_THREAD: usize = 8;
const WRITES_FOR_THREAD: usize = 2048;

/// Only one thread at a time may [`apply`](Self::apply) or [`clear`](Self::clear).
#[derive(Default)]
pub(super) struct RecentLanes {
    lanes: RwLock<HashMap<Box<str>, RwLock<Recent>>>,
    memory: AtomicU64,
    applied: AtomicU64,
}

impl RecentLanes {
    /// About the bytes of memory that the writes take.
    pub fn memory(&self) -> u64 {
        self.memory.load(Ordering::Relaxed)
    }

    /// The size of the rows that the writes came in, which a start would have to apply again.
    pub fn applied(&self) -> u64 {
        self.applied.load(Ordering::Relaxed)
    }

    /// Takes in a row of `state_writes`.
    pub fn apply(&self, row: &[u8]) -> Result<(), Cause> {
        self.applied.fetch_add(row.len() as u64, Ordering::Relaxed);
        let changed = entry::decode(row)?;
        for &name in changed.keys() {
            if !self.lanes.read().contains_key(name) {
                self.lanes.write().insert(name.into(), RwLock::default());
            }
        }
        let writes: usize = changed.values().map(Vec::len).sum();
        let threads = (changed.len() / LANES_FOR_THREAD).min(writes / WRITES_FOR_THREAD);
        let lanes = self.lanes.read();
        headrace_threads::share_out(changed.into_iter(), threads, |(name, writes)| {
            let mut recent = lanes[name].write();
            let before = recent.size();
            writes.into_iter().for_each(|(key, stored)| recent.set(key, stored));
            self.memory.fetch_add((recent.size() - before) as u64, Ordering::Relaxed);
        });
        Ok(())
    }

    /// Looks at a lane's writes, if it has any.
    pub fn read<T>(&self, lane: &str, look: impl FnOnce(&Recent) -> T) -> Option<T> {
        Some(look(&self.lanes.read().get(lane)?.read()))
    }

    /// Whether any lane has a stored value that passes the test.
    pub fn has_value(&self, test: impl Fn(&[u8]) -> bool) -> bool {
        self.lanes.read().values().any(|recent| recent.read().values().any(&test))
    }

    /// Like [`read`](Self::read), with the keys in order.
    pub fn read_sorted<T>(&self, lane: &str, look: impl FnOnce(&Recent) -> T) -> Option<T> {
        Some(look(&sorted(self.lanes.read().get(lane)?)))
    }

    /// Looks at every write, in the order of the keys in a file, each as the two parts of that key and its stored
    /// value.
    pub fn read_all<T>(&self, look: impl FnOnce(&mut dyn Iterator<Item = [&[u8]; 3]>) -> T) -> T {
        let lanes = self.lanes.read();
        let mut lanes =
            Vec::from_iter(lanes.iter().map(|(name, it)| (entry::key(name, &[]), sorted(it))));
        lanes.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        look(&mut lanes.iter().flat_map(|(prefix, recent)| {
            let writes = recent.range(std::ops::Bound::Unbounded);
            writes.map(move |(key, stored)| [&prefix[..], key, stored])
        }))
    }

    /// Forgets all writes. The lanes that had any keep their memory, up to `keep` bytes in all.
    pub fn clear(&self, keep: u64) {
        let may_keep = self.memory.swap(0, Ordering::Relaxed) <= keep;
        self.applied.store(0, Ordering::Relaxed);
        let mut lanes = self.lanes.write();
        lanes.retain(|_, recent| may_keep && recent.get_mut().size() > 0);
        lanes.values_mut().for_each(|recent| recent.get_mut().clear());
    }
}

fn sorted(lock: &RwLock<Recent>) -> RwLockReadGuard<'_, Recent> {
    let recent = lock.read();
    if recent.is_sorted() {
        return recent;
    }
    drop(recent);
    let mut recent = lock.write();
    recent.sort();
    RwLockWriteGuard::downgrade(recent)
}
