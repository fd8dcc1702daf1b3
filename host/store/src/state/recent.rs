//! The writes that are in no file of a tree yet.
//!
//! They lie end to end as they came, under a hash table of their offsets. That takes a third of the
//! memory of a map with an entry for each, so flushes are rarer and a lookup has fewer files to ask.
//!
//! Each store brings its writes in order of key. So the writes form a few sorted *runs*, which a scan merges.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::hash::BuildHasher;
use std::ops::{Bound, Range};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// What a write takes in the table and in its run.
const INDEXED: usize = 48;
/// Runs that are shorter than this are merged, so that many small stores do not make scans slow.
const LONG_RUN: usize = 4096;

#[derive(Default)]
pub(super) struct Recent {
    log: Vec<u8>,
    /// Where each key's last write lies in the log.
    index: HashTable<Offsets>,
    hasher: RandomState,
    /// The oldest comes first. Keys rise within each, and may have later writes in later runs.
    runs: Vec<Vec<Offsets>>,
    /// How many writes the runs have.
    listed: usize,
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
        self.log.len() + self.listed * INDEXED
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let is_its = |offsets: &Offsets| self.log[offsets.key()] == *key;
        Some(&self.log[self.index.find(self.hasher.hash_one(key), is_its)?.value()])
    }

    pub fn set(&mut self, key: &[u8], value: &[u8]) {
        let last = self.runs.last().and_then(|run| run.last());
        if last.is_none_or(|last| *key <= self.log[last.key()]) {
            self.merge_short_runs();
            self.runs.push(Vec::new());
        }
        let Self { log, index, hasher, runs, listed } = self;
        let [key_length, value_length] = [key, value]
            .map(|bytes| u32::try_from(bytes.len()).expect("it came from one row of the database"));
        let offsets = Offsets { start: log.len(), key_length, value_length };
        log.extend_from_slice(key);
        log.extend_from_slice(value);
        let key_at = |offsets: &Offsets| &log[offsets.key()];
        index
            .entry(hasher.hash_one(key), |old| key_at(old) == key, |it| hasher.hash_one(key_at(it)))
            .insert(offsets);
        runs.last_mut().expect("a run was begun above").push(offsets);
        *listed += 1;
    }

    /// Leaves each short run more than twice as long as the next, so that there are few of them.
    fn merge_short_runs(&mut self) {
        while let [.., earlier, last] = &mut self.runs[..]
            && earlier.len() < LONG_RUN
            && earlier.len() <= 2 * last.len()
        {
            self.listed -= earlier.len() + last.len();
            *earlier = merged(&self.log, vec![earlier, last]).collect();
            self.listed += earlier.len();
            self.runs.pop();
        }
    }

    /// It keeps its memory for the next writes, unless one large store has made that more than `keep`.
    pub fn clear(&mut self, keep: usize) {
        if self.size() > keep {
            *self = Self::default();
        }
        self.log.clear();
        self.index.clear();
        self.runs.clear();
        self.listed = 0;
    }

    /// Each key from `start` on with its value, in order.
    pub fn range<'a>(
        &'a self,
        start: Bound<&[u8]>,
    ) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let is_before = |offsets: &Offsets| match start {
            Bound::Included(start) => self.log[offsets.key()] < *start,
            Bound::Excluded(start) => self.log[offsets.key()] <= *start,
            Bound::Unbounded => false,
        };
        let rests = self.runs.iter().map(|run| &run[run.partition_point(is_before)..]);
        let writes = merged(&self.log, rests.collect());
        writes.map(|offsets| (&self.log[offsets.key()], &self.log[offsets.value()]))
    }
}

/// The last write to each key of these runs, in order of key.
fn merged<'a>(log: &'a [u8], mut runs: Vec<&'a [Offsets]>) -> impl Iterator<Item = Offsets> {
    // The heap gives the lowest key first, and of equal keys that of the latest run.
    let entry = |index: usize, run: &[Offsets]| Some((Reverse(&log[run.first()?.key()]), index));
    let mut heap: BinaryHeap<_> =
        runs.iter().enumerate().filter_map(|(index, run)| entry(index, run)).collect();
    let mut last_key = None;
    std::iter::from_fn(move || {
        loop {
            let mut first = heap.peek_mut()?;
            let (key, index) = *first;
            let offsets = *runs[index].split_off_first()?;
            match entry(index, runs[index]) {
                Some(next) => *first = next,
                None => _ = PeekMut::pop(first),
            }
            if last_key.replace(key) != Some(key) {
                return Some(offsets);
            }
        }
    })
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
                assert_eq!(
                    recent.range(Bound::Unbounded).collect::<Vec<_>>(),
                    expected(Vec::new())
                );
                recent.clear(step % 4000);
                model.clear();
            } else if step % 700 == 0 {
                let found: Vec<_> = recent.range(Bound::Included(&key)).collect();
                assert_eq!(found, expected(key.clone()));
                let found: Vec<_> = recent.range(Bound::Excluded(&key)).collect();
                assert_eq!(found, expected([&key[..], &[0]].concat()));
            } else {
                recent.set(&key, &value);
                model.insert(key, value);
            }
        }
    }
}
