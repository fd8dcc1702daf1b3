//! The records that wait in state for partners.
//!
//! Each partition value has one key in state, its *group*, which holds a [`List`] for each side. A trigger reads the
//! groups that it needs, changes them in memory, and writes each of them once.
//!
//! Each group has an *alarm* at the time of its earliest record, which is how a mark tick finds the records to remove.
//! Alarms are stored in the agenda, many in one item. An alarm that has been replaced by an earlier one stays there,
//! and is ignored when it is due.

use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::fast::RandomState;
use headrace_agenda::{Agenda, Store, decode, keys};
use indexmap::IndexMap;
use indexmap::map::Entry;
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use crate::list::{List, PageStore};
use crate::waiting::{Details, Waiting};

/// The spaces of the keys.
const GROUPS: u8 = b'r';
const AGENDA: u8 = b'a';
const ALARMS_IN_AN_ITEM: usize = 256;
/// So many groups are read in one call to the host.
pub const READ_AHEAD: usize = 64;
/// About what the host charges for a write, besides its bytes.
const WRITE_OVERHEAD: usize = 64;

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
    /// The last number that was given to a record or to an item of the agenda, to make its key unique.
    serial: u64,
}

impl Progress {
    pub fn is_late(&self, within: i64, time: i64, mark: Option<i64>) -> bool {
        Some(time) < mark.max(self.kept_from.map(|time| time + within))
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

/// A record that has come to the node.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub value: &'a [u8],
    pub side: Side,
    pub time: i64,
    pub origin: &'a [u8],
    pub json: &'a [u8],
    /// Where to go on from, if an earlier trigger has made some of its pairs.
    pub resume: Option<&'a [u8]>,
}

#[derive(Default, Serialize, Deserialize)]
struct Group {
    sides: [List; 2],
    /// `None` if it has no records.
    alarm: Option<i64>,
    /// A record has set its alarm, which is not in the agenda yet.
    #[serde(skip)]
    has_new_alarm: bool,
}

impl Group {
    /// Its alarm changes only with its records.
    fn is_changed(&self) -> bool {
        self.sides.iter().any(List::is_changed)
    }
}

/// The part of a lane's state that is in memory.
pub struct Buffer {
    within: i64,
    /// By key. They are written in the order in which they were read, which is also their order in memory.
    groups: IndexMap<Rc<[u8]>, Group, RandomState>,
    /// The alarms that a tick has taken from the agenda or has set, each with the key of its group.
    alarms: BTreeSet<(i64, Rc<[u8]>)>,
    /// About how many bytes there are in memory, and how many there may be.
    size: usize,
    limit: usize,
    /// The key of the current record's group.
    key: Vec<u8>,
}

impl Buffer {
    /// `limit` bounds the memory that it takes, and so the size of its writes.
    pub fn new(within: i64, limit: usize) -> Self {
        let (groups, alarms, key) = Default::default();
        Self { within, groups, alarms, size: 0, limit, key }
    }

    /// Whether it must be written before it takes more.
    pub fn is_full(&self) -> bool {
        self.size > self.limit
    }

    /// Reads the groups of these partition values together, which costs less than one at a time.
    pub fn read_ahead<'a>(&mut self, store: impl Store, values: impl Iterator<Item = &'a [u8]>) {
        let mut keys = Vec::with_capacity(READ_AHEAD);
        for value in values {
            self.set_key(value);
            if !self.groups.contains_key(&self.key[..]) {
                keys.push(self.key[..].into());
            }
        }
        self.read(store, keys);
    }

    /// Gives `pair` the time and JSON of each of the record's partners, in order of time and origin, and then keeps the
    /// record. If `pair` returns false or the buffer is full, this stops and returns the record's [`Arrival::resume`].
    pub fn add<'a>(
        &mut self,
        store: impl Store,
        progress: &mut Progress,
        arrival: Arrival,
        attributes: impl Iterator<Item = (&'a str, &'a str)>,
        mut pair: impl FnMut(i64, &[u8]) -> bool,
    ) -> Option<Vec<u8>> {
        let Arrival { value, side, time, origin, json, resume } = arrival;
        self.set_key(value);
        let Self { within, groups, size, limit, key, .. } = self;
        let Some(group) = groups.get_mut(&key[..]) else {
            self.read_ahead(store, [value].into_iter());
            return self.add(store, progress, arrival, attributes, pair);
        };

        let (earliest, mut is_matched) = (keys::sortable(time - *within), resume.is_some());
        let range = (resume.unwrap_or(&earliest), time + *within);
        let mut pages = PageStore { store, list: (key, 1 - side), read: size };
        let unfinished = group.sides[usize::from(1 - side)].pair(&mut pages, range, |it, size| {
            is_matched = true;
            pair(it.time(), it.json()) && size <= *limit
        });
        if unfinished.is_some() {
            return unfinished;
        }

        let details =
            (!is_matched).then(|| Details { value, attributes: attributes.collect::<Vec<_>>() });
        let record = Waiting::new((time, origin, progress.next_serial()), json, details);
        *size += record.size();
        let mut pages = PageStore { store, list: (key, side), read: size };
        group.sides[usize::from(side)].insert(&mut pages, record);
        if group.alarm.is_none_or(|alarm| time < alarm) {
            (group.alarm, group.has_new_alarm) = (Some(time), true);
        }
        None
    }

    /// Removes the records that the mark has passed by more than `within`, in order of time, and gives `unmatched` each
    /// that had no partner. It says whether that was all of them. The buffer must be written before and after.
    pub fn expire(
        &mut self,
        store: impl Store,
        progress: &mut Progress,
        mark: i64,
        unmatched: impl FnMut(Side, &Waiting, Details),
    ) -> bool {
        let end = mark.saturating_sub(self.within);
        self.remove_before(store, progress, progress.kept_from.unwrap_or(end).max(end), unmatched)
    }

    /// Like [`Self::expire`], for all records, when the input has ended with this as its highest time.
    pub fn expire_all(
        &mut self,
        store: impl Store,
        progress: &mut Progress,
        highest: Option<i64>,
        unmatched: impl FnMut(Side, &Waiting, Details),
    ) -> bool {
        progress.kept_from = progress.kept_from.max(highest.map(|time| time + 1));
        self.remove_before(store, progress, i64::MAX, unmatched)
    }

    fn remove_before(
        &mut self,
        store: impl Store,
        progress: &mut Progress,
        end: i64,
        mut unmatched: impl FnMut(Side, &Waiting, Details),
    ) -> bool {
        let mut agenda =
            Agenda::<_, Vec<(i64, ByteBuf)>>::open(store, AGENDA, &mut progress.position, end);
        // The first step is always taken, so that every tick gets on.
        let (mut is_first, limit) = (true, self.limit);
        let mut may_go_on =
            |size| std::mem::take(&mut is_first) || (size <= limit && store.has_room());
        loop {
            // An item's key starts with its earliest alarm, so an item is taken only when that alarm comes next.
            let next = self.alarms.first().filter(|(time, _)| *time < end);
            let item = agenda.next_key().map(|key| (keys::slot_of(key), &key[keys::AT_LENGTH..]));
            if item.is_some_and(|item| next.is_none_or(|(time, key)| item < (*time, &key[..]))) {
                let Some((_, alarms)) = agenda.take_next() else { break };
                self.size +=
                    alarms.iter().map(|(_, key)| key.len() + size_of::<i64>()).sum::<usize>();
                self.alarms.extend(alarms.into_iter().map(|(time, key)| (time, key[..].into())));
                continue;
            }
            let Some((time, key)) = next.cloned() else { break };
            progress.kept_from = progress.kept_from.max(Some(time + 1));
            if !self.groups.contains_key(&key) {
                let due = self.alarms.iter().take(READ_AHEAD).take_while(|(time, _)| *time < end);
                self.read(store, due.map(|(_, key)| key.clone()).collect());
            }
            self.alarms.pop_first();
            if !self.handle_alarm(store, (time, key), &mut may_go_on, &mut unmatched) {
                return false;
            }
        }
        agenda.finish()
    }

    /// Removes the records at an alarm's time from its group, which has been read, and sets the group's next alarm.
    /// Before each step `may_go_on` is told the buffer's size. This returns false if that has refused one.
    fn handle_alarm(
        &mut self,
        store: impl Store,
        (time, key): (i64, Rc<[u8]>),
        mut may_go_on: impl FnMut(usize) -> bool,
        mut unmatched: impl FnMut(Side, &Waiting, Details),
    ) -> bool {
        let group = self.groups.get_mut(&key).expect("it has been read");
        if group.alarm != Some(time) {
            return may_go_on(self.size);
        }
        let mut goes_on = true;
        let earliest_left = [0, 1].map(|side| {
            let mut pages = PageStore { store, list: (&key, side), read: &mut self.size };
            group.sides[usize::from(side)].remove_at(&mut pages, time, |record, size| {
                goes_on = goes_on && may_go_on(size);
                if let Some(details) = record.details().filter(|_| goes_on) {
                    unmatched(side, record, details);
                }
                goes_on
            })
        });
        group.alarm = earliest_left.into_iter().flatten().min();
        self.alarms.extend(group.alarm.map(|alarm| (alarm, key)));
        goes_on
    }

    /// Reads those of these groups that are not in memory. A group that is not stored is an empty one.
    fn read(&mut self, store: impl Store, mut keys: Vec<Rc<[u8]>>) {
        let first = self.groups.len();
        keys.retain(|key| match self.groups.entry(key.clone()) {
            Entry::Occupied(_) => false,
            Entry::Vacant(entry) => {
                entry.insert(Group::default());
                self.size += key.len() + WRITE_OVERHEAD;
                true
            }
        });
        store.get_each(&keys, |index, stored| {
            self.size += stored.len();
            self.groups[first + index] = decode(&store.assemble(&keys[index], stored));
        });
    }

    fn set_key(&mut self, value: &[u8]) {
        self.key.clear();
        self.key.push(GROUPS);
        keys::push_value(&mut self.key, Some(value));
    }

    /// Writes all that has changed, and leaves the buffer empty.
    pub fn write(&mut self, store: impl Store, progress: &mut Progress) {
        // Those that were replaced before they were written need not be.
        let is_current = |(time, key): &(i64, Rc<[u8]>)| {
            self.groups.get(key).is_none_or(|group| group.alarm == Some(*time))
        };
        let of_ticks = std::mem::take(&mut self.alarms).into_iter().filter(is_current);
        let of_records = self.groups.iter().filter(|(_, group)| group.has_new_alarm);
        let of_records = of_records.filter_map(|(key, group)| Some((group.alarm?, key.clone())));
        let mut alarms = Vec::from_iter(of_ticks.chain(of_records));
        alarms.sort();
        for alarms in alarms.chunks(ALARMS_IN_AN_ITEM) {
            let mut key = keys::at(AGENDA, alarms[0].0);
            key.extend_from_slice(&alarms[0].1);
            key.extend(progress.next_serial().to_be_bytes());
            store.save(
                &key,
                &Vec::from_iter(alarms.iter().map(|(time, key)| (time, Bytes::new(key)))),
            );
        }
        for (key, mut group) in self.groups.drain(..).filter(|(_, group)| group.is_changed()) {
            for (side, list) in (0..).zip(&mut group.sides) {
                list.write_pages(&PageStore { store, list: (&key, side), read: &mut 0 });
            }
            if group.sides.iter().all(List::is_empty) {
                store.put(&key, None);
            } else {
                store.save(&key, &group);
            }
        }
        self.size = 0;
    }
}
