//! The writes to one lane's map that are in no file of its tree yet.
//!
//! They lie end to end in a log, under a hash table of their offsets. That takes a third of the
//! memory of a map with an entry for each, so flushes are rarer and a lookup has fewer files to ask.
//!
//! Most keys are never scanned, so they are put in order only when a scan or a flush asks. The keys that are new by
//! then form a sorted *run*, and a scan merges the runs.

use std::hash::BuildHasher;
use std::ops::{Bound, Range};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use itertools::Itertools;

/// What a key takes in the table and in its run.
const INDEXED: usize = 24;
/// Runs that are shorter than this are merged, so that many small stores do not make scans slow.
const LONG_RUN: usize = 4096;

#[derive(Default)]
pub(super) struct Recent {
    log: Log,
    /// The offset of each key in the log.
    index: HashTable<usize>,
    hasher: RandomState,
    /// Each offset is either in one of the runs, or unsorted.
    runs: Vec<Vec<usize>>,
    unsorted: Vec<usize>,
}

/// Each key is here once. It has a header of three numbers before it: its length, its value's length, and the offset
/// of its value. One store can be as large as the `in-flight` budget, so the log may pass 4 GiB.
#[derive(Default)]
struct Log(Vec<u8>);

impl Log {
    const KEY_LENGTH: Range<usize> = 0..4;
    const VALUE_LENGTH: Range<usize> = 4..8;
    const VALUE_OFFSET: Range<usize> = 8..16;
    const HEADER: usize = 16;

    #[inline]
    fn number(&self, offset: usize, field: Range<usize>) -> usize {
        let mut bytes = [0; 8];
        bytes[..field.len()].copy_from_slice(&self.0[offset..][field]);
        u64::from_le_bytes(bytes) as usize
    }

    #[inline]
    fn set_number(&mut self, offset: usize, field: Range<usize>, number: usize) {
        let bytes = &(number as u64).to_le_bytes()[..field.len()];
        self.0[offset..][field].copy_from_slice(bytes);
    }

    #[inline]
    fn key(&self, offset: usize) -> &[u8] {
        &self.0[offset + Self::HEADER..][..self.number(offset, Self::KEY_LENGTH)]
    }

    #[inline]
    fn value(&self, offset: usize) -> &[u8] {
        &self.0[self.number(offset, Self::VALUE_OFFSET)..]
            [..self.number(offset, Self::VALUE_LENGTH)]
    }

    /// Adds a key with an empty value, and returns its offset.
    fn push_key(&mut self, key: &[u8]) -> usize {
        let offset = self.0.len();
        self.0.extend([0; Self::HEADER]);
        self.0.extend_from_slice(key);
        self.set_number(offset, Self::KEY_LENGTH, key.len());
        offset
    }

    /// The new value takes the old one's place if it fits, so a key that is often written does not fill the log.
    fn set_value(&mut self, offset: usize, value: &[u8]) {
        if value.len() <= self.number(offset, Self::VALUE_LENGTH) {
            let start = self.number(offset, Self::VALUE_OFFSET);
            self.0[start..][..value.len()].copy_from_slice(value);
        } else {
            self.set_number(offset, Self::VALUE_OFFSET, self.0.len());
            self.0.extend_from_slice(value);
        }
        self.set_number(offset, Self::VALUE_LENGTH, value.len());
    }
}

impl Recent {
    /// About the bytes of memory that it takes.
    pub fn size(&self) -> usize {
        self.log.0.len() + self.index.len() * INDEXED
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let offset = self.index.find(self.hasher.hash_one(key), |&it| self.log.key(it) == key)?;
        Some(self.log.value(*offset))
    }

    pub fn set(&mut self, key: &[u8], value: &[u8]) {
        let Self { log, index, hasher, unsorted, .. } = self;
        let hash_at = |&offset: &usize| hasher.hash_one(log.key(offset));
        let offset = match index.entry(hasher.hash_one(key), |&it| log.key(it) == key, hash_at) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                let offset = *entry.insert(log.push_key(key)).get();
                unsorted.push(offset);
                offset
            }
        };
        log.set_value(offset, value);
    }

    /// The values, in no order.
    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.index.iter().map(|&offset| self.log.value(offset))
    }

    pub fn is_sorted(&self) -> bool {
        self.unsorted.is_empty()
    }

    /// Makes a run of the new keys. It leaves each short run more than twice as long as the next, so that
    /// there are few of them.
    pub fn sort(&mut self) {
        let mut new = std::mem::take(&mut self.unsorted);
        while let Some(run) = self.runs.pop_if(|run| run.len() < LONG_RUN.min(2 * new.len() + 1)) {
            new.extend(run);
        }
        // Most comparisons are settled by the first bytes, which spares them a look into the log.
        let with_start = |&offset: &usize| {
            let (key, mut start) = (self.log.key(offset), [0; 16]);
            start.iter_mut().zip(key).for_each(|(to, from)| *to = *from);
            (u128::from_be_bytes(start), key, offset)
        };
        let mut keys: Vec<_> = new.iter().map(with_start).collect();
        keys.sort_unstable();
        new.iter_mut().zip(keys).for_each(|(offset, (.., sorted))| *offset = sorted);
        self.runs.extend((!new.is_empty()).then_some(new));
    }

    /// It keeps as much memory as it has just used, for the next writes.
    pub fn clear(&mut self) {
        let keys = self.index.len();
        self.log.0.shrink_to_fit();
        self.log.0.clear();
        self.index.clear();
        self.index.shrink_to(keys, |_| 0);
        (self.runs, self.unsorted) = Default::default();
    }

    /// Each key from `start` on with its value, in order. It must be [sorted](Self::sort).
    pub fn range<'a>(
        &'a self,
        start: Bound<&[u8]>,
    ) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        assert!(self.is_sorted(), "a scan would miss the newest keys");
        let is_before = |&offset: &usize| match start {
            Bound::Included(start) => self.log.key(offset) < start,
            Bound::Excluded(start) => self.log.key(offset) <= start,
            Bound::Unbounded => false,
        };
        let entry = |&offset: &usize| (self.log.key(offset), self.log.value(offset));
        let rest = |run: &'a Vec<usize>| run[run.partition_point(is_before)..].iter().map(entry);
        Vec::from_iter(self.runs.iter().map(rest)).into_iter().kmerge_by(|a, b| a.0 < b.0)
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
            let [end, value] = [(); 2]
                .map(|()| (0..random.usize(..5)).map(|_| random.u8(..5)).collect::<Vec<_>>());
            // Some keys differ only beyond the bytes that a sort compares first, or only in their length.
            let key = [vec![0; [0, 14][random.usize(..2)]], end].concat();
            assert_eq!(recent.get(&key), model.get(&key).map(Vec::as_slice));
            if step % 2000 == 1999 {
                recent.clear();
                model.clear();
            } else if random.u8(..50) == 0 {
                recent.sort();
                for start in
                    [Bound::Unbounded, Bound::Included(&key[..]), Bound::Excluded(&key[..])]
                {
                    let expected = model.range::<[u8], _>((start, Bound::Unbounded));
                    assert!(recent.range(start).eq(expected.map(|(k, v)| (&k[..], &v[..]))));
                }
            } else {
                recent.set(&key, &value);
                model.insert(key, value);
            }
        }
    }

    #[test]
    fn a_key_that_is_written_again_takes_no_more_memory() {
        let mut recent = Recent::default();
        recent.set(b"key", &[0; 8]);
        let size = recent.size();
        (0..1000_u64).for_each(|count| recent.set(b"key", &count.to_le_bytes()));
        assert_eq!((recent.size(), recent.get(b"key")), (size, Some(&999_u64.to_le_bytes()[..])));
    }
}
