//! Waiting records that are stored many to a value of state.
//!
//! A *bundle* has records of one side that came in one trigger, in order of time, whatever their partition values. It
//! is written once and deleted once. A trigger reads the bundles whose times are near those of its own records, and
//! indexes them in memory.

mod directory;
mod economy;
mod records;

use std::ops::Range;

use headrace_agenda::Store;

use self::directory::{DIRECTORY, Listing};
pub use self::economy::Economy;
use self::economy::Usage;
pub use self::records::Records;
use crate::progress::Progress;
use crate::waiting::{Side, Times, Unmatched, Waiting};

/// A bundle is ended when it has so many bytes.
const BUNDLE_BYTES: usize = 48 << 10;
/// A larger record gains little from a bundle.
const LARGEST_RECORD: usize = 16 << 10;
/// Every trigger reads the directory, so no records are bundled while it has so many listings.
const MOST_BUNDLES: usize = 2048;
/// More than a listing takes in the directory.
const LARGEST_LISTING: usize = 256;
/// The records of one trigger are divided at so many gaps in time at most.
const MOST_GAPS: i64 = 32;

/// A lane's directory of bundles, and those bundles that are in memory.
pub struct Bundles {
    within: i64,
    /// About how many bytes of bundles may be in memory. It bounds the directory too.
    limit: usize,
    directory: Vec<Bundle>,
    is_directory_changed: bool,
    records: Records,
    /// For each side, the numbers of the records that are not in a bundle yet.
    new: [Vec<usize>; 2],
    /// For each side, times for which all the bundles have been read and indexed.
    indexed: [Option<Times>; 2],
    usage: Usage,
}

struct Bundle {
    listing: Listing,
    /// The numbers of all its records, the removed ones too, once it has been read.
    numbers: Option<Range<usize>>,
}

impl Bundle {
    /// The numbers of its records that are left, or none if it has not been read.
    fn left(&self) -> Range<usize> {
        self.numbers.as_ref().map_or(0..0, |all| all.start + self.listing.removed..all.end)
    }
}

impl Bundles {
    pub fn load(store: impl Store, within: i64, limit: usize) -> Self {
        let listings: Vec<Listing> = store.load(DIRECTORY).unwrap_or_default();
        let directory = listings.into_iter().map(|listing| Bundle { listing, numbers: None });
        let (is_directory_changed, records, new, indexed, usage) = Default::default();
        Self {
            within,
            limit,
            directory: directory.collect(),
            is_directory_changed,
            records,
            new,
            indexed,
            usage,
        }
    }

    /// Makes room in memory for so many records.
    pub fn reserve(&mut self, records: usize) {
        self.records.reserve(records);
    }

    /// About how many bytes there are in memory.
    pub fn size(&self) -> usize {
        self.records.size()
    }

    pub fn records(&self) -> &Records {
        &self.records
    }

    /// Keeps a record for a new bundle, or returns false if it belongs in a group.
    pub fn insert(
        &mut self,
        progress: &mut Progress,
        (value, side): (&[u8], Side),
        record: Waiting<&[u8]>,
    ) -> bool {
        let is_kept = progress.economy.admit_record()
            && self.directory.len() < MOST_BUNDLES.min(self.limit / LARGEST_LISTING)
            && Records::size_of(value, record) <= LARGEST_RECORD;
        if is_kept {
            let number = self.records.len();
            self.records.push(value, record);
            self.records.index(side, number);
            self.new[usize::from(side)].push(number);
            self.usage.records += 1;
        }
        is_kept
    }

    /// Does [`Records::find`] on all the bundled records. It gives up, and returns false, if it would have to read more
    /// than the limit.
    pub fn find(
        &mut self,
        store: impl Store,
        (value, side, times): (&[u8], Side, Times),
        found: &mut Vec<usize>,
    ) -> bool {
        let is_indexed = self.index(store, side, times);
        if is_indexed {
            self.usage.passed =
                self.usage.passed.saturating_add(self.records.find((value, side), times, found));
        }
        is_indexed
    }

    /// Reads and indexes the bundles of this side that overlap these times, unless that takes more than the limit.
    fn index(&mut self, store: impl Store, side: Side, times: Times) -> bool {
        let indexed = self.indexed[usize::from(side)];
        if indexed.is_some_and(|it| it.first <= times.first && times.last <= it.last) {
            return true;
        }
        let (before, mut indexed) = (self.size(), Times { first: i64::MIN, last: i64::MAX });
        for place in 0..self.directory.len() {
            let Bundle { listing, numbers } = &self.directory[place];
            if listing.side != side || numbers.is_some() {
                continue;
            } else if listing.times.last < times.first {
                indexed.first = indexed.first.max(listing.times.last + 1);
            } else if listing.times.first > times.last {
                indexed.last = indexed.last.min(listing.times.first - 1);
            } else if self.size() - before > self.limit {
                return false;
            } else {
                self.read(store, place);
                self.directory[place].left().for_each(|number| self.records.index(side, number));
            }
        }
        self.indexed[usize::from(side)] = Some(indexed);
        true
    }

    /// Reads the bundles that have records before the time `end`, the earliest first, until those in memory pass
    /// the limit. It returns a time, at most `end`, before which all records are then in memory.
    pub fn read_before(&mut self, store: impl Store, end: i64) -> i64 {
        let starts = self.directory.iter().map(|bundle| bundle.listing.times.first).zip(0..);
        let mut due = Vec::from_iter(starts.filter(|&(first, _)| first < end));
        due.sort_unstable();
        let mut reach = end;
        for (first, place) in due {
            if self.size() > self.limit {
                reach = first;
                break;
            }
            self.read(store, place);
        }
        // They count even if the tick has no room for them all, which is no fault of the bundles.
        let numbers = self.directory.iter().flat_map(Bundle::left);
        self.usage.records += numbers.filter(|&number| self.records.time(number) < reach).count();
        reach
    }

    fn read(&mut self, store: impl Store, place: usize) {
        let Self { directory, records, usage, .. } = self;
        let (Bundle { listing, numbers }, start) = (&mut directory[place], records.len());
        let size = records.size();
        store.get_each(&[listing.key()], |_, bundle| records.push_bundle(bundle));
        assert!(records.len() > start, "every bundle in the directory is in state");
        let all = numbers.insert(start..records.len()).clone();
        all.filter(|it| listing.is_partnered(it - start)).for_each(|it| records.note_partner(it));
        usage.bundles_read += 1;
        usage.bytes += records.size() - size;
    }

    /// The records in memory that are before the time `end` and have had no partner, in order, with their numbers.
    pub fn unmatched_before(&self, end: i64) -> Vec<(usize, Unmatched<'_>)> {
        let mut found = Vec::new();
        for bundle in &self.directory {
            for number in bundle.left().take_while(|&number| self.records.time(number) < end) {
                let record = self.records.get(number).1.unmatched(bundle.listing.side);
                found.extend(record.map(|record| (number, record)));
            }
        }
        found.sort_by(|(_, left), (_, right)| left.order(right));
        found
    }

    /// Removes the records in memory that are before the time `end`.
    pub fn remove_before(&mut self, progress: &mut Progress, end: i64) {
        for bundle in &mut self.directory {
            let due = bundle.left().take_while(|&number| self.records.time(number) < end);
            if let Some(last) = due.last() {
                progress.note_removed(self.records.time(last));
                bundle.listing.removed += last + 1 - bundle.left().start;
                self.is_directory_changed = true;
            }
        }
    }

    /// If bundles have cost more than half the limit beyond their savings, this moves the records of those that have
    /// been read to groups. `regroup` gets the numbers of a bundle's records that are left, takes the first, and says
    /// whether there is room for another.
    pub fn regroup_if_costly(
        &mut self,
        progress: &mut Progress,
        mut regroup: impl FnMut(&mut Progress, Side, &Records, Range<usize>) -> bool,
    ) {
        let mut usage = std::mem::take(&mut self.usage);
        if usage.records > 0 {
            usage.bytes += self.directory.len() * size_of::<Listing>();
        }
        if !progress.economy.is_loss(&usage, self.limit / 2) {
            return;
        }
        progress.economy.note_bundled_in_vain(self.new.iter().map(Vec::len).sum());
        for bundle in &mut self.directory {
            while !bundle.left().is_empty() {
                let goes_on = regroup(progress, bundle.listing.side, &self.records, bundle.left());
                bundle.listing.removed += 1;
                self.is_directory_changed = true;
                progress.economy.note_bundled_in_vain(1);
                if !goes_on {
                    return;
                }
            }
        }
    }

    /// Writes all that has changed, and leaves only the directory in memory.
    pub fn write(&mut self, store: impl Store, progress: &mut Progress) {
        self.update_listings(store);
        for side in [0, 1] {
            self.write_new(store, progress, side);
        }
        if std::mem::take(&mut self.is_directory_changed) {
            // Its listings are too few for it to be split into parts, which would have to be deleted too.
            match &Vec::from_iter(self.directory.iter().map(|bundle| &bundle.listing))[..] {
                [] => store.put(DIRECTORY, None),
                listings => store.save(DIRECTORY, &listings),
            }
        }
        self.records.clear();
        self.indexed = Default::default();
    }

    /// Brings the listings of the bundles in memory up to date, and deletes the bundles that have no records left.
    fn update_listings(&mut self, store: impl Store) {
        let Self { directory, records, is_directory_changed, .. } = self;
        directory.retain_mut(|bundle| {
            let (left, listing) = (bundle.left(), &mut bundle.listing);
            let Some(all) = bundle.numbers.take() else { return true };
            if left.is_empty() {
                store.put(&listing.key(), None);
                return false;
            }
            listing.times.first = records.time(left.start);
            for number in left.filter(|&number| records.is_partnered(number)) {
                *is_directory_changed |= !listing.is_partnered(number - all.start);
                listing.note_partnered(number - all.start);
            }
            true
        });
    }

    fn write_new(&mut self, store: impl Store, progress: &mut Progress, side: Side) {
        let mut new = std::mem::take(&mut self.new[usize::from(side)]);
        let time = |&number: &usize| self.records.time(number);
        new.sort_by_key(time);
        let Some((first, last)) = new.first().zip(new.last()) else { return };
        // Records come from several lanes, which can be far apart in time. A bundle that reached across the gap would
        // be read by every trigger in between.
        let longest_gap = self.within.max((time(last) - time(first)) / MOST_GAPS);
        let (mut bytes, mut times) = (Vec::with_capacity(BUNDLE_BYTES + LARGEST_RECORD), None);
        for (place, number) in new.iter().enumerate() {
            self.records.write(*number, &mut bytes);
            times = Some(Times::covering(times, time(number)));
            let is_followed =
                new.get(place + 1).is_some_and(|next| time(next) - time(number) <= longest_gap);
            if let Some(times) = times.take_if(|_| !is_followed || bytes.len() >= BUNDLE_BYTES) {
                let listing = Listing::new(progress.next_serial(), side, times);
                store.put(&listing.key(), Some(&bytes));
                bytes.clear();
                self.directory.push(Bundle { listing, numbers: None });
                self.is_directory_changed = true;
            }
        }
    }
}
