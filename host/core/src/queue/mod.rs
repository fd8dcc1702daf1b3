//! One lane's part of a node's queue.
//!
//! A record is in one of three places. It is *penalized* until a time; or *held back*, because a
//! penalized record with its key has a lower id; or *ready*, in a [`Line`]. A node without `batch`
//! has one line, and a node with it has one for each group being formed.

mod line;
mod parcel;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{AddAssign, SubAssign};

use foldhash::HashMap;
pub(crate) use line::{Line, Portion};
pub(crate) use parcel::{Company, Label, Parcel, Penalty, Tag};

use crate::{FlowFileId, Grouping, Time};

/// The settings that decide where a record belongs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rules {
    pub key_order: bool,
    pub grouping: Option<Grouping>,
    /// False in front of a durable queue, which stores a penalty rather than waiting it out.
    pub serves_penalties: bool,
}

/// How many records are in each place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub ready: usize,
    pub ready_bytes: usize,
    pub penalized: usize,
    pub held_back: usize,
    /// Of the penalized and the held back.
    pub parked_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LineKey {
    /// The value of `batch.by`, if there is one.
    Records(Option<String>),
    /// Where there are groups, ticks do not join them.
    Ticks,
}

pub(crate) struct Queue {
    rules: Rules,
    /// None is empty.
    lines: BTreeMap<LineKey, Line>,
    penalized: BTreeMap<(Time, FlowFileId), Parcel>,
    /// An entry for each key that a penalized record has.
    holds: HashMap<Box<[u8]>, Hold>,
    load: Load,
    /// No record arrived before this, though the one that did may have left.
    pub oldest: Option<Time>,
}

#[derive(Default)]
struct Hold {
    penalized: BTreeSet<FlowFileId>,
    /// By first id, which is above the lowest in `penalized`.
    behind: BTreeMap<FlowFileId, Parcel>,
}

impl Queue {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            lines: BTreeMap::new(),
            penalized: BTreeMap::new(),
            holds: HashMap::default(),
            load: Load::default(),
            oldest: None,
        }
    }

    pub fn load(&self) -> Load {
        self.load
    }

    pub fn lines(&self) -> impl Iterator<Item = (&LineKey, &Line)> {
        self.lines.iter()
    }

    pub fn penalized(&self) -> impl Iterator<Item = &Parcel> {
        self.penalized.values()
    }

    pub fn parcels(&self) -> impl Iterator<Item = &Parcel> {
        let held_back = self.holds.values().flat_map(|hold| hold.behind.values());
        self.penalized().chain(self.lines.values().flat_map(Line::parcels)).chain(held_back)
    }

    /// When the first penalty ends.
    pub fn next_release(&self) -> Option<Time> {
        self.penalized.keys().next().map(|&(until, _)| until)
    }

    /// Puts each record in its place, whether it is new or comes back.
    pub fn insert(&mut self, parcels: impl IntoIterator<Item = Parcel>) {
        let mut ready = Vec::new();
        let mut lowest_hold = None;
        for parcel in parcels {
            self.oldest =
                Some(self.oldest.map_or(parcel.label.arrived, |at| at.min(parcel.label.arrived)));
            match parcel.label.penalty.filter(|_| self.rules.serves_penalties) {
                Some(penalty) => {
                    let first = parcel.first_id();
                    if self.penalize(parcel, penalty.until) {
                        lowest_hold = Some(lowest_hold.map_or(first, |lowest| first.min(lowest)));
                    }
                }
                None => ready.push(parcel),
            }
        }
        if let Some(lowest) = lowest_hold {
            ready.extend(self.take_newly_held(lowest));
        }
        ready.into_iter().for_each(|parcel| self.screen(parcel));
    }

    pub fn take(&mut self, key: &LineKey, portion: Portion) -> Vec<Parcel> {
        self.take_from(key, |line| line.take(portion))
    }

    /// Ends the penalties that are over, or only that of the first record or group.
    pub fn release(&mut self, now: Time, only_first: bool) {
        let over = self.penalized.iter().take_while(|((until, _), _)| *until <= now);
        let group = self
            .penalized()
            .next()
            .map(|first| first.label.company)
            .filter(|company| matches!(company, Company::Set { .. }));
        let wanted = over.enumerate().filter(|(nth, (_, parcel))| {
            !only_first || *nth == 0 || Some(parcel.label.company) == group
        });
        self.end_penalties(wanted.map(|(_, (&place, _))| place).collect());
    }

    /// Ends the penalties that this node's errors caused.
    pub fn forgive(&mut self) {
        let caused =
            |parcel: &Parcel| parcel.label.penalty.is_some_and(|penalty| penalty.after_error);
        let places =
            self.penalized.iter().filter(|(_, parcel)| caused(parcel)).map(|(&place, _)| place);
        self.end_penalties(places.collect());
    }

    /// Takes the records that arrived by `time`, wherever they are.
    pub fn take_arrived_by(&mut self, time: Time) -> Vec<Parcel> {
        let (mut old, young): (Vec<_>, Vec<_>) = self
            .reset(self.rules.clone())
            .into_iter()
            .partition(|parcel| parcel.label.arrived <= time);
        self.insert(young);
        old.sort_by_key(Parcel::first_id);
        old
    }

    pub fn set_rules(&mut self, rules: &Rules) {
        if self.rules != *rules {
            let parcels = self.reset(rules.clone());
            self.insert(parcels);
        }
    }

    fn reset(&mut self, rules: Rules) -> Vec<Parcel> {
        let Self { lines, penalized, holds, .. } = std::mem::replace(self, Self::new(rules));
        let ready = lines.into_values().flat_map(Line::into_parcels);
        let held_back = holds.into_values().flat_map(|hold| hold.behind.into_values());
        penalized.into_values().chain(ready).chain(held_back).collect()
    }

    /// Returns whether the parcel holds any key back.
    fn penalize(&mut self, parcel: Parcel, until: Time) -> bool {
        let parcel = parcel.unpinned();
        let mut holds_back = false;
        for (id, key) in keyed(&parcel).filter(|_| self.rules.key_order) {
            self.holds.entry(key.into()).or_default().penalized.insert(id);
            holds_back = true;
        }
        self.load.penalized += parcel.len();
        self.load.parked_bytes += parcel.batch.weight();
        self.penalized.insert((until, parcel.first_id()), parcel);
        holds_back
    }

    fn end_penalties(&mut self, places: Vec<(Time, FlowFileId)>) {
        let mut freed = Vec::new();
        for place in places {
            let mut parcel = self.penalized.remove(&place).expect("the caller has just seen it");
            self.load.penalized -= parcel.len();
            self.load.parked_bytes -= parcel.batch.weight();
            for (id, key) in keyed(&parcel) {
                self.lift_hold(key, id, &mut freed);
            }
            parcel.label.penalty = None;
            freed.push(parcel);
        }
        freed.into_iter().for_each(|parcel| self.screen(parcel));
    }

    fn lift_hold(&mut self, key: &[u8], id: FlowFileId, freed: &mut Vec<Parcel>) {
        let Some(hold) = self.holds.get_mut(key) else { return };
        hold.penalized.remove(&id);
        let next = hold.penalized.first().copied();
        while let Some(first) = hold.behind.first_entry()
            && next.is_none_or(|next| *first.key() < next)
        {
            let parcel = first.remove();
            self.load.held_back -= parcel.len();
            self.load.parked_bytes -= parcel.batch.weight();
            freed.push(parcel);
        }
        if next.is_none() {
            self.holds.remove(key);
        }
    }

    /// The key behind which the row must wait.
    fn held_by<'a>(&self, parcel: &'a Parcel, row: usize) -> Option<&'a [u8]> {
        let key = parcel.batch.get(row).key()?;
        (*self.holds.get(key)?.penalized.first()? < parcel.tags[row].id).then_some(key)
    }

    fn is_partly_held(&self, parcel: &Parcel) -> bool {
        !self.holds.is_empty() && (0..parcel.len()).any(|row| self.held_by(parcel, row).is_some())
    }

    /// Takes the ready parcels of which a penalty at `lowest` or above now holds a part back.
    fn take_newly_held(&mut self, lowest: FlowFileId) -> Vec<Parcel> {
        let mut found = Vec::new();
        for (key, line) in &self.lines {
            let later = line.parcels().filter(|parcel| parcel.tags[parcel.len() - 1].id > lowest);
            let held = later.filter(|parcel| self.is_partly_held(parcel));
            found.extend(held.map(|parcel| (key.clone(), parcel.first_id())));
        }
        let take = |(key, first)| self.take_from(&key, |line| vec![line.remove(first)]);
        found.into_iter().flat_map(take).collect()
    }

    fn take_from(
        &mut self,
        key: &LineKey,
        take: impl FnOnce(&mut Line) -> Vec<Parcel>,
    ) -> Vec<Parcel> {
        let line = self.lines.get_mut(key).expect("the caller has just seen it");
        let taken = take(line);
        if line.is_empty() {
            self.lines.remove(key);
        }
        for parcel in &taken {
            self.load.ready -= parcel.len();
            self.load.ready_bytes -= parcel.batch.weight();
        }
        taken
    }

    /// Holds back what must wait behind a penalty, and lines up the rest.
    fn screen(&mut self, parcel: Parcel) {
        if !self.is_partly_held(&parcel) {
            return self.line_up(parcel);
        }
        for (key, part) in
            parcel.sort(|parcel, row| self.held_by(parcel, row).map(<Box<[u8]>>::from))
        {
            let Some(hold) = key.and_then(|key| self.holds.get_mut(&key)) else {
                self.line_up(part);
                continue;
            };
            let part = part.unpinned();
            self.load.held_back += part.len();
            self.load.parked_bytes += part.batch.weight();
            hold.behind.insert(part.first_id(), part);
        }
    }

    fn line_up(&mut self, parcel: Parcel) {
        let parts = match self.rules.grouping.as_ref().map(|grouping| &grouping.by) {
            // Each tick is a parcel of its own.
            Some(_) if parcel.batch.get(0).is_tick() => vec![(LineKey::Ticks, parcel)],
            Some(Some(by)) => parcel.sort(|parcel, row| {
                LineKey::Records(parcel.batch.get(row).attribute(by).map(String::from))
            }),
            _ => vec![(LineKey::Records(None), parcel)],
        };

        for (key, part) in parts {
            self.load.ready += part.len();
            self.load.ready_bytes += part.batch.weight();
            self.lines.entry(key).or_default().insert(part);
        }
    }
}

fn keyed(parcel: &Parcel) -> impl Iterator<Item = (FlowFileId, &[u8])> {
    parcel
        .tags
        .iter()
        .zip(parcel.batch.iter())
        .filter_map(|(tag, record)| Some((tag.id, record.key()?)))
}

impl Load {
    pub fn records(self) -> usize {
        self.ready + self.penalized + self.held_back
    }

    pub fn bytes(self) -> usize {
        self.ready_bytes + self.parked_bytes
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.ready += other.ready;
        self.ready_bytes += other.ready_bytes;
        self.penalized += other.penalized;
        self.held_back += other.held_back;
        self.parked_bytes += other.parked_bytes;
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        self.ready -= other.ready;
        self.ready_bytes -= other.ready_bytes;
        self.penalized -= other.penalized;
        self.held_back -= other.held_back;
        self.parked_bytes -= other.parked_bytes;
    }
}
