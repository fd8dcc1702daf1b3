//! The writes to one map that are committed and not stored yet.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::Bound;
use std::sync::OnceLock;

use bytes::Bytes;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::Write;

/// It pays for the order of its keys only from its first scan on. Most processors never scan, and
/// finding a random key in a tree takes several times as long as in a hash table.
#[derive(Default)]
pub struct Unstored {
    keys: HashTable<Key>,
    hasher: RandomState,
    order: OnceLock<BTreeSet<Bytes>>,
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
                self.order.get_mut().map(|order| order.insert(write.key.clone()));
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
            self.order.get_mut().map(|order| order.remove(key));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// The latest write to each key, in order of key, from `start` on.
    pub fn range<'a>(&'a self, start: Bound<&[u8]>) -> impl Iterator<Item = &'a Write> + use<'a> {
        let all = || self.keys.iter().map(|it| it.latest.key.clone()).collect();
        let keys = self.order.get_or_init(all).range::<[u8], _>((start, Bound::Unbounded));
        keys.filter_map(|key| self.get(key))
    }
}
