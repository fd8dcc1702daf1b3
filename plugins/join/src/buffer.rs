//! The records that wait in state for partners.
//!
//! Each has two keys. One sorts by partition value, side and time, so that a record's partners are one range and
//! finding them costs no more than writing the pairs. The other is in the agenda, by time, and says whether the record
//! has had a partner.

use headrace_agenda::{Agenda, Store, decode, is_split, keys};
use serde::{Deserialize, Serialize};

const RECORDS: u8 = b'r';
const AGENDA: u8 = b'a';
/// So much of an origin goes into a key, where it orders records that have the same time.
const LONGEST_ORIGIN: usize = 256;

/// Which of the two inputs a record is from.
pub type Side = u8;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The entry of the node's `from` that each side stands for.
    pub inputs: [String; 2],
    /// Records before this time may have been removed, even if the host's marks are lower in a later run.
    kept_from: Option<i64>,
    /// The last key that was taken from the agenda.
    position: Vec<u8>,
    /// No stored record has this serial number, or a higher one.
    pub next_serial: u64,
}

/// What is stored of a record.
#[derive(Serialize, Deserialize)]
pub struct Kept<'a> {
    #[serde(with = "serde_bytes")]
    pub json: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub value: &'a [u8],
    #[serde(borrow)]
    pub attributes: Vec<(&'a str, &'a str)>,
}

/// Where a record is in the buffer.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub value: &'a [u8],
    pub side: Side,
    pub time: i64,
}

#[derive(Serialize, Deserialize)]
struct Expiry {
    /// The length of the partition value and the side in the keys.
    group_length: usize,
    is_matched: bool,
    /// Whether the record is stored in several parts.
    is_split: bool,
}

#[derive(Clone, Copy)]
pub struct Buffer {
    pub within: i64,
}

impl Buffer {
    pub fn is_late(self, progress: &Progress, time: i64, mark: Option<i64>) -> bool {
        Some(time) < mark.max(progress.kept_from.map(|time| time + self.within))
    }

    /// Gives `pair` the time and JSON of each partner, in order of time and origin, starting after the key `resume`.
    /// If it says that it has no room for more, this returns the key to resume after.
    pub fn find_partners(
        self,
        store: impl Store,
        place: Place,
        resume: Option<Vec<u8>>,
        mut pair: impl FnMut(i64, &[u8]) -> bool,
    ) -> Option<Vec<u8>> {
        let prefix = group(Place { side: 1 - place.side, ..place });
        let time_start = prefix.len();
        let bound = |time| [&prefix[..], &keys::sortable(time)].concat();
        let (start, end) = (bound(place.time - self.within), bound(place.time + self.within + 1));
        let partners = store.scan(prefix, resume.unwrap_or(start));
        for (key, stored) in partners.take_while(|(key, _)| *key < end) {
            let bytes = store.assemble(&key, &stored);
            let has_room = pair(keys::slot_of(&key[time_start - 1..]), decode::<Kept>(&bytes).json);
            schedule(store, &key, time_start, true, is_split(&stored));
            if !has_room {
                return Some(key);
            }
        }
        None
    }

    pub fn insert(
        store: impl Store,
        place: Place,
        origin: &[u8],
        serial: u64,
        record: &Kept,
        is_matched: bool,
    ) {
        let mut key = group(place);
        let time_start = key.len();
        key.extend(keys::sortable(place.time));
        key.extend_from_slice(&origin[..origin.len().min(LONGEST_ORIGIN)]);
        key.extend(serial.to_be_bytes());
        let is_split = store.save_and_tell(&key, record);
        schedule(store, &key, time_start, is_matched, is_split);
    }

    /// Removes the records that the mark has passed by more than `within`, and gives `unmatched` the side and time of
    /// each that had no partner. It says whether that was all of them.
    pub fn expire(
        self,
        store: impl Store,
        progress: &mut Progress,
        mark: i64,
        unmatched: impl FnMut(Side, i64, Kept),
    ) -> bool {
        let limit = mark.saturating_sub(self.within);
        remove_before(store, progress, progress.kept_from.unwrap_or(limit).max(limit), unmatched)
    }

    /// Like [`Self::expire`], for all records, when the input has ended with this as its highest time.
    pub fn expire_all(
        store: impl Store,
        progress: &mut Progress,
        highest: Option<i64>,
        unmatched: impl FnMut(Side, i64, Kept),
    ) -> bool {
        progress.kept_from = progress.kept_from.max(highest.map(|time| time + 1));
        remove_before(store, progress, i64::MAX, unmatched)
    }
}

fn remove_before(
    store: impl Store,
    progress: &mut Progress,
    limit: i64,
    mut unmatched: impl FnMut(Side, i64, Kept),
) -> bool {
    let mut agenda = Agenda::<_, Expiry>::open(store, AGENDA, &mut progress.position, limit);
    while let Some((item_key, expiry)) = agenda.take_next() {
        let time = keys::slot_of(&item_key);
        progress.kept_from = progress.kept_from.max(Some(time + 1));
        let (group, rest) = item_key[keys::AT_LENGTH..].split_at(expiry.group_length);
        let key = [&[RECORDS], group, &keys::sortable(time), rest].concat();
        if !expiry.is_matched || expiry.is_split {
            store.get_each(&[&key], |_, stored| {
                if !expiry.is_matched {
                    unmatched(group[group.len() - 1], time, decode(&store.assemble(&key, stored)));
                }
                store.delete_parts(&key, stored);
            });
        }
        store.put(&key, None);
    }
    agenda.finish()
}

/// The start of the keys of one side's records with one partition value.
fn group(place: Place) -> Vec<u8> {
    let mut key = Vec::with_capacity(96);
    key.push(RECORDS);
    keys::push_value(&mut key, Some(place.value));
    key.push(place.side);
    key
}

/// Writes the agenda's item for the record with this key, whose time is at `time_start`.
fn schedule(store: impl Store, key: &[u8], time_start: usize, is_matched: bool, is_split: bool) {
    let (group, (time, rest)) = (&key[1..time_start], key[time_start..].split_at(size_of::<i64>()));
    let expiry = Expiry { group_length: group.len(), is_matched, is_split };
    store.save(&[&[AGENDA], time, group, rest].concat(), &expiry);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use headrace_agenda::Memory;

    use super::*;

    /// Adds a record, and returns its partners' JSON. It finds at most `room` at a time.
    fn add(
        buffer: Buffer,
        memory: &Memory,
        place: Place,
        serial: u64,
        json: &[u8],
        room: usize,
    ) -> Vec<Vec<u8>> {
        let (mut partners, mut resume) = (Vec::new(), None);
        loop {
            resume = buffer.find_partners(memory, place, resume, |_, json| {
                partners.push(json.to_vec());
                partners.len() % room != 0
            });
            if resume.is_none() {
                let record = Kept { json, value: place.value, attributes: Vec::new() };
                Buffer::insert(memory, place, b"", serial, &record, !partners.is_empty());
                return partners;
            }
        }
    }

    #[test]
    fn random_runs_give_the_pairs_of_a_nested_loop() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (buffer, memory) = (Buffer { within: random.i64(0..12) }, Memory::default());
            let (mut progress, mut mark) = (Progress::default(), -100);
            let (mut taken, mut pairs, mut unmatched) = (Vec::new(), Vec::new(), Vec::new());
            for serial in 0..200_u8 {
                let value = [&b""[..], b"\0", b"a", b"a\0"][random.usize(..4)];
                let time = i64::from(serial) - 50 - random.i64(0..20);
                let place = Place { value, side: random.u8(..2), time };
                assert_eq!(buffer.is_late(&progress, time, Some(mark)), time < mark);
                if time >= mark {
                    let partners =
                        add(buffer, &memory, place, serial.into(), &[serial], random.usize(1..4));
                    pairs.extend(partners.iter().map(|partner| (partner[0], serial)));
                    taken.push((serial, place));
                }
                mark = mark.max(time - 10);
                memory.room.set(random.usize(..4));
                buffer.expire(&memory, &mut progress, mark, |side, time, record| {
                    assert!(mark - time > buffer.within);
                    unmatched.push((record.json[0], side, time));
                });
            }
            let mut note = |side, time, record: Kept| unmatched.push((record.json[0], side, time));
            while !Buffer::expire_all(&memory, &mut progress, Some(150), &mut note) {}

            let meet = |a: Place, b: Place| {
                a.value == b.value && a.side != b.side && (a.time - b.time).abs() <= buffer.within
            };
            let all = taken.iter().flat_map(|a| taken.iter().map(move |b| (a, b)));
            let expected =
                all.filter(|(a, b)| a.0 < b.0 && meet(a.1, b.1)).map(|(a, b)| (a.0, b.0));
            pairs.sort_unstable();
            assert_eq!(pairs, Vec::from_iter(expected), "seed {seed}");
            let paired: BTreeSet<_> = pairs.iter().flat_map(|&(a, b)| [a, b]).collect();
            let alone = taken.iter().filter(|(serial, _)| !paired.contains(serial));
            unmatched.sort_unstable();
            assert!(
                alone.map(|(serial, place)| (*serial, place.side, place.time)).eq(unmatched),
                "seed {seed}"
            );
            assert!(memory.entries.borrow().is_empty());
            assert!(buffer.is_late(&progress, 150 + buffer.within, None));
            assert!(!buffer.is_late(&progress, 151 + buffer.within, None));
        }
    }

    #[test]
    fn a_hot_key_costs_no_more_than_its_records_and_pairs() {
        let (buffer, memory) = (Buffer { within: 10 }, Memory::default());
        for serial in 0..4000 {
            let side = (serial % 2) as Side;
            let place = Place { value: b"hot", side, time: 11 * i64::from(side) };
            assert!(add(buffer, &memory, place, serial, b"1", usize::MAX).is_empty());
        }
        assert!(memory.accesses.get() < 4000 * 10);
    }

    #[test]
    fn a_record_may_be_larger_than_a_value_of_state() {
        let (buffer, memory, large) =
            (Buffer { within: 10 }, Memory::default(), vec![b'1'; 3 << 20]);
        let place = |side, time| Place { value: &large[..9000], side, time };
        add(buffer, &memory, place(0, 0), 0, &large, 1);
        add(buffer, &memory, place(0, 50), 1, &large, 1);
        assert!(add(buffer, &memory, place(1, 5), 2, b"2", 1) == [large.clone()]);
        let (mut progress, mut unmatched) = (Progress::default(), Vec::new());
        let mut note = |_, time, record: Kept| unmatched.push((time, record.json == large));
        while !Buffer::expire_all(&memory, &mut progress, None, &mut note) {}
        assert_eq!((unmatched, memory.entries.borrow().len()), (vec![(50, true)], 0));
    }
}
