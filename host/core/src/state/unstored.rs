//! The writes to one map that are committed and not stored yet.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::Bound;

use bytes::Bytes;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::{Write, scan_start};

/// It keeps in order only the keys that start with a byte that some scan has asked for. Most keys are never
/// scanned, and finding a random key in a tree takes several times as long as in a hash table.
#[derive(Default)]
pub struct Unstored {
    keys: HashTable<Key>,
    hasher: RandomState,
    scanned: FirstBytes,
    order: BTreeSet<Bytes>,
}

/// A set of keys, by their first bytes. The empty key counts as if it began with zero.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct FirstBytes([u128; 2]);

impl FirstBytes {
    fn with_prefix(mut self, prefix: &[u8]) -> Self {
        match prefix.first() {
            Some(byte) => self.0[usize::from(byte / 128)] |= 1 << (byte % 128),
            None => self.0 = [u128::MAX; 2],
        }
        self
    }

    #[inline]
    fn has(self, key: &[u8]) -> bool {
        let byte = key.first().copied().unwrap_or(0);
        self.0[usize::from(byte / 128)] >> (byte % 128) & 1 == 1
    }
}

struct Key {
    latest: Write,
    /// How many unstored writes the key has.
    writes: usize,
    /// It is kept so that the table can grow without reading every key again.
    hash: u64,
}

impl Unstored {
    /// The latest write to the key.
    pub fn get(&self, key: &[u8]) -> Option<&Write> {
        let found = self.keys.find(self.hasher.hash_one(key), |it| it.latest.key == key);
        found.map(|it| &it.latest)
    }

    pub fn add(&mut self, write: &Write) {
        let (hash, latest) = (self.hasher.hash_one(&write.key[..]), write.clone());
        match self.keys.entry(hash, |it| it.latest.key == write.key, |it| it.hash) {
            Entry::Occupied(mut entry) => {
                let writes = entry.get().writes + 1;
                *entry.get_mut() = Key { latest, writes, hash };
            }
            Entry::Vacant(entry) => {
                entry.insert(Key { latest, writes: 1, hash });
                if self.scanned.has(&write.key) {
                    self.order.insert(write.key.clone());
                }
            }
        }
    }

    /// Forgets the oldest write to the key.
    pub fn remove_oldest(&mut self, key: &[u8]) {
        let found = self.keys.find_entry(self.hasher.hash_one(key), |it| it.latest.key == key);
        let Ok(mut entry) = found else { return };
        entry.get_mut().writes -= 1;
        if entry.get().writes == 0 {
            entry.remove();
            if self.scanned.has(key) {
                self.order.remove(key);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// The latest write to each key that starts with `prefix` and sorts after `after`, in order of key.
    pub fn scan<'a>(
        &'a mut self,
        prefix: &'a [u8],
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = &'a Write> + use<'a> {
        let (before, scanned) = (self.scanned, self.scanned.with_prefix(prefix));
        if scanned != before {
            let keys = self.keys.iter().map(|it| &it.latest.key);
            self.order.extend(keys.filter(|key| scanned.has(key) && !before.has(key)).cloned());
            self.scanned = scanned;
        }
        let keys = self.order.range::<[u8], _>((scan_start(prefix, after), Bound::Unbounded));
        keys.take_while(move |key| key.starts_with(prefix)).filter_map(|key| self.get(key))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, VecDeque};

    use super::*;
    use crate::state::scan_range;

    #[test]
    fn scans_agree_with_an_ordered_map_whichever_prefixes_came_before() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut unstored, mut writes) = (Unstored::default(), VecDeque::<Write>::new());
            for step in 0..100_u8 {
                let length = random.usize(..3);
                let key =
                    Bytes::from_iter((0..length).map(|_| [0, 1, 128, 255][random.usize(..4)]));
                if random.u8(..8) == 0 {
                    let latest: BTreeMap<_, _> =
                        writes.iter().map(|it| (it.key.clone(), it)).collect();
                    let expected = scan_range(&latest, &key, None).map(|(_, write)| *write);
                    assert!(unstored.scan(&key, None).eq(expected), "seed {seed}");
                } else if let Some(oldest) = writes.pop_front_if(|_| random.u8(..3) == 0) {
                    unstored.remove_oldest(&oldest.key);
                } else {
                    let write = Write { key, value: Some(vec![step].into()), expires_ms: None };
                    unstored.add(&write);
                    writes.push_back(write);
                }
            }
        }
    }
}
