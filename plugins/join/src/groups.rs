//! Waiting records that are stored by their partition value.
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
use crate::progress::Progress;
use crate::waiting::{Side, Times, Unmatched, Waiting};

/// The spaces of the keys.
const GROUPS: u8 = b'r';
const AGENDA: u8 = b'a';
const ALARMS_IN_AN_ITEM: usize = 256;
/// So many groups are read in one call to the host.
const READ_AHEAD: usize = 64;
/// About what the host charges for a write, besides its bytes.
const WRITE_OVERHEAD: usize = 64;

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

/// The groups that are in memory.
#[derive(Default)]
pub struct Groups {
    /// By key. They are written in the order in which they were read, which is also their order in memory.
    groups: IndexMap<Rc<[u8]>, Group, RandomState>,
    /// The alarms that a tick has taken from the agenda or has set, each with the key of its group.
    alarms: BTreeSet<(i64, Rc<[u8]>)>,
    /// About how many bytes there are in memory.
    size: usize,
    /// The key of the last group that was asked for.
    key: Vec<u8>,
}

/// A group that is in memory, until [`Groups::write`].
#[derive(Clone, Copy)]
pub struct GroupId(usize);

impl Groups {
    pub fn size(&self) -> usize {
        self.size
    }

    /// The group of this partition value. If that must be read, the groups of some of the `upcoming` values are read
    /// with it, which costs less than one at a time.
    pub fn open<'a>(
        &mut self,
        store: impl Store,
        value: &'a [u8],
        upcoming: impl Iterator<Item = &'a [u8]>,
    ) -> GroupId {
        self.set_key(value);
        if let Some(index) = self.groups.get_index_of(&self.key[..]) {
            return GroupId(index);
        }
        let (id, mut keys) = (GroupId(self.groups.len()), Vec::with_capacity(READ_AHEAD));
        for value in [value].into_iter().chain(upcoming).take(READ_AHEAD) {
            self.set_key(value);
            if !self.groups.contains_key(&self.key[..]) {
                keys.push(self.key[..].into());
            }
        }
        self.read(store, keys);
        id
    }

    /// Does [`List::pair`] on one side of a group. `visit` is told the size of all that is in memory.
    pub fn pair(
        &mut self,
        store: impl Store,
        (GroupId(index), side): (GroupId, Side),
        positions: (&[u8], &[u8]),
        visit: impl FnMut(Waiting<&[u8]>, usize) -> bool,
    ) -> Option<Vec<u8>> {
        let (key, group) = self.groups.get_index_mut(index).expect("the group is in memory");
        let mut pages = PageStore { store, list: (key, side), read: &mut self.size };
        group.sides[usize::from(side)].pair(&mut pages, positions, visit)
    }

    pub fn insert(
        &mut self,
        store: impl Store,
        progress: &mut Progress,
        (GroupId(index), side): (GroupId, Side),
        record: Waiting<&[u8]>,
    ) {
        let (key, group) = self.groups.get_index_mut(index).expect("the group is in memory");
        self.size += record.bytes.len();
        let mut pages = PageStore { store, list: (key, side), read: &mut self.size };
        group.sides[usize::from(side)].insert(&mut pages, record);
        let (time, grouped) = (record.time(), &mut progress.grouped[usize::from(side)]);
        *grouped = Some(Times::covering(*grouped, time));
        if group.alarm.is_none_or(|alarm| time < alarm) {
            (group.alarm, group.has_new_alarm) = (Some(time), true);
        }
    }

    /// Removes the records before the time `end`, in order, for as long as there are at most `limit` bytes in memory.
    /// `unmatched` gets each that had no partner, and can stop this by returning false, which leaves that record.
    /// It says whether all were removed. The groups must be written before and after.
    pub fn remove_before(
        &mut self,
        store: impl Store,
        progress: &mut Progress,
        (end, limit): (i64, usize),
        mut unmatched: impl FnMut(Unmatched) -> bool,
    ) -> bool {
        let Progress { position, kept_from, grouped, .. } = progress;
        if grouped.iter().flatten().all(|times| end <= times.first) {
            return true;
        }
        let mut agenda = Agenda::<_, Vec<(i64, ByteBuf)>>::open(store, AGENDA, position, end);
        // The first step is always taken, so that every tick gets on.
        let mut is_first = true;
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
            *kept_from = (*kept_from).max(Some(time + 1));
            if !self.groups.contains_key(&key) {
                let due = self.alarms.iter().take(READ_AHEAD).take_while(|(time, _)| *time < end);
                self.read(store, due.map(|(_, key)| key.clone()).collect());
            }
            self.alarms.pop_first();
            if !self.handle_alarm(store, (time, key), &mut may_go_on, &mut unmatched) {
                return false;
            }
        }
        let is_finished = agenda.finish();
        for times in grouped.iter_mut().filter(|_| is_finished) {
            let left = times.filter(|times| end <= times.last);
            *times = left.map(|Times { first, last }| Times { first: first.max(end), last });
        }
        is_finished
    }

    /// Removes the records at an alarm's time from its group, which has been read, and sets the group's next alarm.
    /// Before each step `may_go_on` is told the size in memory. This returns false if either function has refused.
    fn handle_alarm(
        &mut self,
        store: impl Store,
        (time, key): (i64, Rc<[u8]>),
        mut may_go_on: impl FnMut(usize) -> bool,
        mut unmatched: impl FnMut(Unmatched) -> bool,
    ) -> bool {
        let group = self.groups.get_mut(&key).expect("it has been read");
        if group.alarm != Some(time) {
            return may_go_on(self.size);
        }
        let mut goes_on = true;
        let earliest_left = [0, 1].map(|side| {
            let mut pages = PageStore { store, list: (&key, side), read: &mut self.size };
            group.sides[usize::from(side)].remove_at(&mut pages, time, |record, size| {
                goes_on =
                    goes_on && may_go_on(size) && record.unmatched(side).is_none_or(&mut unmatched);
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

    /// Writes all that has changed, and leaves nothing in memory.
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
        // A record that comes from a bundle can be earlier than the alarms that a tick has taken.
        if let Some(start) = alarms.first().map(|(time, _)| keys::at(AGENDA, *time)) {
            progress.position = start.min(std::mem::take(&mut progress.position));
        }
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
