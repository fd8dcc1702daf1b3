//! Bundled records in memory, and their index by partition value.
//!
//! In a bundle, a record is four lengths of two bytes each, then its partition value, and then its [`Waiting::bytes`].
//! The lengths are those of the value, and of the bytes up to the end of the position, of the JSON and of them all.

use std::cell::Cell;
use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use headrace_primitives::{append, are_equal};

use crate::waiting::{Side, Times, Waiting};

const HEADER: usize = 4 * size_of::<u16>();
const USUAL_RECORD: usize = 256;

/// Records are numbered in the order in which they were added.
#[derive(Default)]
pub struct Records {
    /// The records end to end, as in a bundle.
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    index: HashTable<Chain>,
    hasher: RandomState,
}

struct Entry {
    time: i64,
    /// Where it starts in [`Records::bytes`].
    start: usize,
    /// The number of the record before it in its chain, or its own if it is the first.
    earlier: usize,
    /// It has had a partner since its bytes were made.
    is_partnered: Cell<bool>,
}

/// The indexed records whose sides and partition values have one hash.
struct Chain {
    hash: u64,
    /// The number of the one that was indexed last.
    last: usize,
}

impl Records {
    /// Makes room for so many more records of the usual size, which is quicker than growing step by step.
    pub fn reserve(&mut self, records: usize) {
        self.bytes.reserve(records * USUAL_RECORD);
        self.entries.reserve(records);
        self.index.reserve(records, |it| it.hash);
    }

    /// How many bytes this record takes in a bundle.
    pub fn size_of(value: &[u8], record: Waiting<&[u8]>) -> usize {
        HEADER + value.len() + record.bytes.len()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// About how much memory they take.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.entries.len() * (size_of::<Entry>() + size_of::<Chain>())
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
        self.index.clear();
    }

    /// Adds a record that fits in a bundle.
    pub fn push(&mut self, value: &[u8], record: Waiting<&[u8]>) {
        self.push_entry(record.time(), self.bytes.len());
        write(value, record, &mut self.bytes);
    }

    /// Adds the records of a bundle.
    pub fn push_bundle(&mut self, bundle: &[u8]) {
        let mut start = self.bytes.len();
        self.bytes.extend_from_slice(bundle);
        while start < self.bytes.len() {
            let (value, record) = read(&self.bytes[start..]);
            let (time, size) = (record.time(), Self::size_of(value, record));
            self.push_entry(time, start);
            start += size;
        }
    }

    fn push_entry(&mut self, time: i64, start: usize) {
        self.entries.push(Entry { time, start, earlier: self.len(), is_partnered: false.into() });
    }

    /// Appends a record to a bundle.
    pub fn write(&self, number: usize, bundle: &mut Vec<u8>) {
        let (value, record) = self.get(number);
        write(value, record, bundle);
    }

    /// A record, after its partition value.
    pub fn get(&self, number: usize) -> (&[u8], Waiting<&[u8]>) {
        let entry = &self.entries[number];
        let (value, record) = read(&self.bytes[entry.start..]);
        (value, if entry.is_partnered.get() { record.with_partner() } else { record })
    }

    pub fn time(&self, number: usize) -> i64 {
        self.entries[number].time
    }

    /// Notes that a record has had a partner, unless its bytes say so already.
    pub fn note_partner(&self, number: usize) {
        if !self.get(number).1.has_had_partner() {
            self.entries[number].is_partnered.set(true);
        }
    }

    /// Whether [`Self::note_partner`] has changed this record.
    pub fn is_partnered(&self, number: usize) -> bool {
        self.entries[number].is_partnered.get()
    }

    /// Lets [`Self::find`] find this record.
    pub fn index(&mut self, side: Side, number: usize) {
        let hash = self.hash(read(&self.bytes[self.entries[number].start..]).0, side);
        let chain = self.index.entry(hash, |it| it.hash == hash, |it| it.hash);
        let chain = chain.or_insert(Chain { hash, last: number }).into_mut();
        self.entries[number].earlier = std::mem::replace(&mut chain.last, number);
    }

    /// Fills `found` with the numbers of the indexed records that have this value and side, and one of these times, in
    /// order of position. Returns how many other records it had to look at.
    pub fn find(
        &self,
        (value, side): (&[u8], Side),
        times: Times,
        found: &mut Vec<usize>,
    ) -> usize {
        found.clear();
        let (hash, mut passed) = (self.hash(value, side), 0);
        let last = self.index.find(hash, |it| it.hash == hash).map(|chain| chain.last);
        let earlier =
            |&number: &usize| Some(self.entries[number].earlier).filter(|&it| it != number);
        for number in std::iter::successors(last, earlier) {
            if times.contain(self.time(number)) && are_equal(self.get(number).0, value) {
                found.push(number);
            } else {
                passed += 1;
            }
        }
        let position = |number| self.get(number).1.position();
        found.sort_by(|&a, &b| {
            self.time(a).cmp(&self.time(b)).then_with(|| position(a).cmp(position(b)))
        });
        passed
    }

    /// The lowest bit is the side, so a chain never has both.
    #[inline]
    fn hash(&self, value: &[u8], side: Side) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(value);
        hasher.finish() & !1 | u64::from(side)
    }
}

#[inline]
fn write(value: &[u8], record: Waiting<&[u8]>, out: &mut Vec<u8>) {
    let lengths = [value.len(), record.position_end, record.json_end, record.bytes.len()];
    let lengths = lengths.map(|it| u16::try_from(it).expect("it fits in a bundle").to_le_bytes());
    out.extend_from_slice(lengths.as_flattened());
    append(out, value);
    out.extend_from_slice(record.bytes);
}

#[inline(always)]
fn read(bytes: &[u8]) -> (&[u8], Waiting<&[u8]>) {
    let (header, rest) = bytes.split_first_chunk::<HEADER>().expect("a record has a header");
    let length = |at: usize| usize::from(u16::from_le_bytes([header[2 * at], header[2 * at + 1]]));
    let (value, rest) = rest.split_at(length(0));
    (value, Waiting { position_end: length(1), json_end: length(2), bytes: &rest[..length(3)] })
}
