//! The writes to one map that are committed and not stored yet.

use std::collections::{BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::ops::Bound;

use bytes::Bytes;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::{Write, WriteList, scan_start};

/// It keeps in order only the keys that start with a byte that some scan has asked for. Most keys are never
/// scanned, and finding a random key in a tree takes several times as long as in a hash table.
#[derive(Default)]
pub struct Unstored {
    lists: Lists,
    /// Where each key's latest write is.
    latest: HashTable<Place>,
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

/// The lists that have been added, oldest first. They are numbered, and the numbers wrap around.
#[derive(Default)]
struct Lists {
    all: VecDeque<List>,
    first_number: u32,
}

struct List {
    writes: WriteList,
    /// The hash of each write's key, so that no key is read again to grow the table or to leave it.
    hashes: Vec<u64>,
    /// How many of the writes are not stored.
    left: usize,
}

/// A write, by the number of its list and its index there.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    list: u32,
    index: u32,
}

impl Lists {
    #[inline]
    fn of(&self, place: Place) -> &List {
        &self.all[place.list.wrapping_sub(self.first_number) as usize]
    }

    #[inline]
    fn write(&self, place: Place) -> &Write {
        &self.of(place).writes[place.index as usize]
    }

    fn number(&self, position: usize) -> u32 {
        self.first_number.wrapping_add(position as u32)
    }
}

impl Unstored {
    /// The latest write to the key.
    pub fn get(&self, key: &[u8]) -> Option<&Write> {
        let is_its = |&place: &Place| self.lists.write(place).key == key;
        Some(self.lists.write(*self.latest.find(self.hasher.hash_one(key), is_its)?))
    }

    pub fn add(&mut self, writes: WriteList) {
        let Self { lists, latest, hasher, scanned, order } = self;
        let hashes = writes.iter().map(|write| hasher.hash_one(&write.key[..])).collect();
        let list = lists.number(lists.all.len());
        lists.all.push_back(List { left: writes.len(), writes, hashes });
        let List { writes, hashes, .. } = &lists.all[lists.all.len() - 1];
        for (index, (Write { key, .. }, &hash)) in (0..).zip(writes.iter().zip(hashes)) {
            let hash_at = |&place: &Place| lists.of(place).hashes[place.index as usize];
            let entry = latest.entry(hash, |&place| lists.write(place).key == key, hash_at);
            if matches!(entry, Entry::Vacant(_)) && scanned.has(key) {
                order.insert(key.clone());
            }
            entry.insert(Place { list, index });
        }
    }

    /// Forgets writes that the store now has. They are one of the lists that were added, or a part of one.
    pub fn remove(&mut self, stored: &WriteList) {
        let Self { lists, latest, scanned, order, .. } = self;
        let mut all = lists.all.iter().enumerate();
        let (position, indexes) = all
            .find_map(|(position, list)| Some((position, list.writes.place_of(stored)?)))
            .expect("only writes that were committed are stored");
        let number = lists.number(position);
        let list = &mut lists.all[position];
        list.left -= indexes.len();
        for index in indexes {
            let place = Place { list: number, index: index as u32 };
            // A key that has been written again since has another place, and stays.
            let Ok(entry) = latest.find_entry(list.hashes[index], |it| *it == place) else {
                continue;
            };
            entry.remove();
            if !order.is_empty() && scanned.has(&list.writes[index].key) {
                order.remove(&list.writes[index].key);
            }
        }
        while lists.all.pop_front_if(|list| list.left == 0).is_some() {
            lists.first_number = lists.number(1);
        }
    }

    /// The latest write to each key that starts with `prefix` and sorts after `after`, in order of key.
    pub fn scan<'a>(
        &'a mut self,
        prefix: &'a [u8],
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = &'a Write> + use<'a> {
        let (before, scanned) = (self.scanned, self.scanned.with_prefix(prefix));
        if scanned != before {
            let keys = self.latest.iter().map(|&place| &self.lists.write(place).key);
            self.order.extend(keys.filter(|key| scanned.has(key) && !before.has(key)).cloned());
            self.scanned = scanned;
        }
        let keys = self.order.range::<[u8], _>((scan_start(prefix, after), Bound::Unbounded));
        keys.take_while(move |key| key.starts_with(prefix)).filter_map(|key| self.get(key))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::state::scan_range;

    fn key(random: &mut fastrand::Rng) -> Bytes {
        (0..random.usize(..3)).map(|_| [0, 1, 128, 255][random.usize(..4)]).collect()
    }

    #[test]
    fn reads_agree_with_an_ordered_map_whichever_prefixes_came_before() {
        for seed in 0..200 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let (mut unstored, mut lists) = (Unstored::default(), VecDeque::<WriteList>::new());
            unstored.lists.first_number = u32::MAX - 10;
            for step in 0..100_u8 {
                if random.u8(..8) == 0 {
                    let (key, all) = (key(random), lists.iter().flatten());
                    let latest: BTreeMap<_, _> = all.map(|it| (it.key.clone(), it)).collect();
                    assert_eq!(unstored.get(&key), latest.get(&key).copied(), "seed {seed}");
                    let expected = scan_range(&latest, &key, None).map(|(_, write)| *write);
                    assert!(unstored.scan(&key, None).eq(expected), "seed {seed}");
                } else if let Some(oldest) = lists.front_mut().filter(|_| random.bool()) {
                    unstored.remove(&oldest.split_off_first(random.usize(1..=oldest.len())));
                    lists.pop_front_if(|oldest| oldest.is_empty());
                } else {
                    let count = random.u8(1..4);
                    let write = |nth| Write {
                        key: key(random),
                        value: Some(vec![step, nth].into()),
                        expires_ms: None,
                    };
                    let writes: WriteList = (0..count).map(write).collect();
                    unstored.add(writes.clone());
                    lists.push_back(writes);
                }
                assert_eq!(unstored.lists.all.len(), lists.len());
            }
        }
    }
}
