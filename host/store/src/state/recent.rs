//! The writes that are in no file of a tree yet.
//!
//! They lie end to end as they came, under a hash table of their places. That takes a third of the
//! memory of a map with an entry for each, so flushes are rarer and a lookup has fewer files to ask.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::{Bound, Range};
use std::sync::OnceLock;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// What a key takes in the table, and in the list that a flush sorts.
const INDEXED: usize = 40;
/// What a key takes in the order, besides its bytes.
const ORDERED: usize = 48;

#[derive(Default)]
pub(super) struct Recent {
    log: Vec<u8>,
    /// Of each key's last write.
    places: HashTable<Place>,
    hasher: RandomState,
    /// Kept from the first scan on. Most processors never scan.
    order: OnceLock<BTreeSet<Box<[u8]>>>,
}

/// Where a key starts in the log, where its value does, and where that ends.
#[derive(Clone, Copy)]
struct Place([u32; 3]);

impl Place {
    fn key(self) -> Range<usize> {
        self.0[0] as usize..self.0[1] as usize
    }

    fn value(self) -> Range<usize> {
        self.0[1] as usize..self.0[2] as usize
    }
}

impl Recent {
    /// About the bytes of memory that it takes.
    pub fn size(&self) -> usize {
        let ordered = self.order.get().map_or(0, |order| self.log.len() + order.len() * ORDERED);
        self.log.len() + self.places.len() * INDEXED + ordered
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let is_its = |place: &Place| self.log[place.key()] == *key;
        Some(&self.log[self.places.find(self.hasher.hash_one(key), is_its)?.value()])
    }

    pub fn set(&mut self, key: &[u8], value: &[u8]) {
        let Self { log, places, hasher, order } = self;
        let place = Place([&[], key, value].map(|bytes| {
            log.extend_from_slice(bytes);
            u32::try_from(log.len()).expect("a flush is due long before, and a row is under 1 GiB")
        }));
        let key_at = |place: &Place| &log[place.key()];
        places
            .entry(hasher.hash_one(key), |old| key_at(old) == key, |it| hasher.hash_one(key_at(it)))
            .insert(place);
        if let Some(order) = order.get_mut().filter(|order| !order.contains(key)) {
            order.insert(key.into());
        }
    }

    /// It keeps its memory for the next writes.
    pub fn clear(&mut self) {
        self.log.clear();
        self.places.clear();
        self.order.take();
    }

    /// Every key with its value, in order.
    pub fn sorted(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut places: Vec<_> = self.places.iter().copied().collect();
        // Each store's writes came in order. From there a stable sort only merges, and reads the
        // log in sequence where any other would wait for memory at each comparison.
        places.sort_unstable_by_key(|place| place.0[0]);
        places.sort_by_key(|place| &self.log[place.key()]);
        places.into_iter().map(|place| (&self.log[place.key()], &self.log[place.value()]))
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
                recent.clear();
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
