//! The writes that are in no file of a tree yet.
//!
//! They lie end to end as they came, under a hash table of their offsets. That takes a third of the
//! memory of a map with an entry for each, so flushes are rarer and a lookup has fewer files to ask.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::{Bound, Range};
use std::sync::OnceLock;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// What a key takes in the table, and in the list that a flush sorts.
const INDEXED: usize = 48;
/// What a key takes in the order, besides its bytes.
const ORDERED: usize = 48;

#[derive(Default)]
pub(super) struct Recent {
    log: Vec<u8>,
    /// Where each key's last write lies in the log.
    index: HashTable<Offsets>,
    hasher: RandomState,
    /// The keys in order. It is built by the first scan, since most processors never scan.
    order: OnceLock<BTreeSet<Box<[u8]>>>,
}

/// Where a write lies in the log: its key, and right after that its value. One store can be as large
/// as the `in-flight` budget, so the log may pass 4 GiB.
#[derive(Clone, Copy)]
struct Offsets {
    start: usize,
    key_length: u32,
    value_length: u32,
}

impl Offsets {
    fn key(self) -> Range<usize> {
        self.start..self.start + self.key_length as usize
    }

    fn value(self) -> Range<usize> {
        self.key().end..self.key().end + self.value_length as usize
    }
}

impl Recent {
    /// About the bytes of memory that it takes.
    pub fn size(&self) -> usize {
        let ordered = self.order.get().map_or(0, |order| self.log.len() + order.len() * ORDERED);
        self.log.len() + self.index.len() * INDEXED + ordered
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let is_its = |offsets: &Offsets| self.log[offsets.key()] == *key;
        Some(&self.log[self.index.find(self.hasher.hash_one(key), is_its)?.value()])
    }

    pub fn set(&mut self, key: &[u8], value: &[u8]) {
        let Self { log, index, hasher, order } = self;
        let [key_length, value_length] = [key, value]
            .map(|bytes| u32::try_from(bytes.len()).expect("it came from one row of the database"));
        let offsets = Offsets { start: log.len(), key_length, value_length };
        log.extend_from_slice(key);
        log.extend_from_slice(value);
        let key_at = |offsets: &Offsets| &log[offsets.key()];
        index
            .entry(hasher.hash_one(key), |old| key_at(old) == key, |it| hasher.hash_one(key_at(it)))
            .insert(offsets);
        if let Some(order) = order.get_mut().filter(|order| !order.contains(key)) {
            order.insert(key.into());
        }
    }

    /// It keeps its memory for the next writes, unless one large store has made that more than `keep`.
    pub fn clear(&mut self, keep: usize) {
        if self.size() > keep {
            *self = Self::default();
        }
        self.log.clear();
        self.index.clear();
        self.order.take();
    }

    /// Every key with its value, in order.
    pub fn sorted(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut index: Vec<_> = self.index.iter().copied().collect();
        // Each store's writes came in order. From there a stable sort only merges, and reads the
        // log in sequence where any other would wait for memory at each comparison.
        index.sort_unstable_by_key(|offsets| offsets.start);
        index.sort_by_key(|offsets| &self.log[offsets.key()]);
        index.into_iter().map(|offsets| (&self.log[offsets.key()], &self.log[offsets.value()]))
    }

    /// In order, from `start` on.
    pub fn range<'a>(
        &'a self,
        start: Bound<&[u8]>,
    ) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let order = self.order.get_or_init(|| self.sorted().map(|(key, _)| key.into()).collect());
        let keys = order.range::<[u8], _>((start, Bound::Unbounded));
        keys.filter_map(|key| Some((&key[..], self.get(key)?)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_an_ordered_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut recent, mut model) = (Recent::default(), BTreeMap::<Vec<u8>, Vec<u8>>::new());
        for step in 0..20_000 {
            let [key, value] = [(); 2]
                .map(|()| (0..random.usize(..5)).map(|_| random.u8(..5)).collect::<Vec<_>>());
            assert_eq!(recent.get(&key), model.get(&key).map(Vec::as_slice));
            let expected = |start: Vec<u8>| {
                model.range(start..).map(|(key, value)| (&key[..], &value[..])).collect::<Vec<_>>()
            };
            if step % 2000 == 1999 {
                assert_eq!(recent.sorted().collect::<Vec<_>>(), expected(Vec::new()));
                recent.clear(step % 4000);
                model.clear();
            } else if step % 700 == 0 {
                let found: Vec<_> = recent.range(Bound::Included(&key)).collect();
                assert_eq!(found, expected(key));
            } else {
                recent.set(&key, &value);
                model.insert(key, value);
            }
        }
    }
}
