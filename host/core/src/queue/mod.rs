//! One lane's part of a node's queue.
//!
//! A record is in one of three places. It is *penalized* until a time; or *held back*, because a
//! penalized record with its key has a lower id; or *ready*, in a [`Line`]. A node without `batch`
//! has one line, and a node with it has one for each group being formed. The input part of a node with
//! `partition-by` or `event-time` has a fourth place, where records wait for earlier ones to arrive.

mod early;
mod line;
mod lines;
mod load;
mod parcel;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
pub(crate) use line::{Line, Portion};
pub(crate) use lines::{LineKey, Lines};
pub use load::Load;
pub(crate) use parcel::{Isolation, Label, Parcel, Penalty, Tag, Tags};

use crate::{FlowFileId, Grouping, NodeSpec, Order, Record, Time};

/// The settings that decide where a record belongs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rules {
    pub holds_back: HoldsBack,
    pub grouping: Option<Grouping>,
    /// False in front of a durable queue, which stores a penalty rather than waiting it out.
    pub serves_penalties: bool,
    /// Every record that joins the queue becomes sensitive.
    pub is_sensitive: bool,
}

/// Which later records must wait behind a penalized one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HoldsBack {
    Nothing,
    SameKey,
    SameValue,
    All,
}

impl HoldsBack {
    pub fn of(node: &NodeSpec) -> Self {
        match node.own_keying() {
            _ if node.part_of.is_some() => Self::All,
            Some(keying) if keying.event_time.is_some() => Self::All,
            _ if node.settings.order == Order::Any => Self::Nothing,
            Some(_) => Self::SameValue,
            None => Self::SameKey,
        }
    }

    /// A record holds back the later ones for which this is equal, if it is not `None`.
    #[inline]
    pub fn key(self, record: Record<'_>) -> Option<&[u8]> {
        match self {
            Self::Nothing => None,
            Self::SameKey => record.key(),
            Self::SameValue => record.event()?.value,
            Self::All => Some(&[]),
        }
    }
}

pub(crate) struct Queue {
    rules: Rules,
    lines: Lines,
    penalized: BTreeMap<PenaltyPlace, Parcel>,
    /// An entry for each key that a penalized record has.
    holds: HashMap<Box<[u8]>, Hold>,
    /// The records that wait for earlier ones, by their first sequence number and id. Sequence numbers
    /// never fall within a parcel.
    early: BTreeMap<(u64, FlowFileId), Parcel>,
    load: Load,
    /// No queued record arrived before this time. It is not moved forward when records leave.
    pub oldest: Option<Time>,
}

/// Orders the penalized parcels by the end of the penalty, with those that are set aside last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PenaltyPlace {
    is_aside: bool,
    until: Time,
    first: FlowFileId,
}

#[derive(Default)]
struct Hold {
    penalized: BTreeSet<FlowFileId>,
    /// The held-back records with this key, by first id. Each id is above the lowest in `penalized`.
    behind: BTreeMap<FlowFileId, Box<Parcel>>,
}

impl Queue {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            lines: Lines::default(),
            penalized: BTreeMap::new(),
            holds: HashMap::default(),
            early: BTreeMap::new(),
            load: Load::default(),
            oldest: None,
        }
    }

    pub fn load(&self) -> Load {
        self.load
    }

    pub fn lines(&self) -> &Lines {
        &self.lines
    }

    pub fn penalized(&self) -> impl Iterator<Item = &Parcel> {
        self.penalized.values()
    }

    pub fn parcels(&self) -> impl Iterator<Item = &Parcel> {
        let held_back = self.holds.values().flat_map(|hold| hold.behind.values());
        let held_back = held_back.map(|parcel| &**parcel);
        self.penalized()
            .chain(self.lines.iter().flat_map(|(_, line)| line.parcels()))
            .chain(held_back)
            .chain(self.early.values())
    }

    /// When the first penalty ends, of the records that are not set aside.
    pub fn next_release(&self) -> Option<Time> {
        self.penalized.keys().next().filter(|place| !place.is_aside).map(|place| place.until)
    }

    /// The first record that is set aside, and when it is due for a trial.
    pub fn first_aside(&self) -> Option<(Time, &Parcel)> {
        let start = PenaltyPlace { is_aside: true, until: Time::default(), first: FlowFileId(0) };
        self.penalized.range(start..).next().map(|(place, parcel)| (place.until, parcel))
    }

    /// Takes a record that is set aside, if it is still there.
    pub fn take_aside(&mut self, (until, first): (Time, FlowFileId)) -> Option<Parcel> {
        let mut freed = Vec::new();
        let parcel = self.end_penalty(PenaltyPlace { is_aside: true, until, first }, &mut freed);
        freed.into_iter().for_each(|parcel| self.screen(parcel));
        parcel
    }

    /// Puts each record in its place, whether it is new or comes back.
    pub fn insert(&mut self, parcels: impl IntoIterator<Item = Parcel>) {
        let mut ready = Vec::new();
        let mut lowest_hold = None;
        for mut parcel in parcels {
            if self.rules.is_sensitive {
                parcel.batch = parcel.batch.marked_sensitive();
            }
            self.oldest =
                Some(self.oldest.map_or(parcel.label.arrived, |at| at.min(parcel.label.arrived)));
            match parcel.label.penalty.filter(|_| self.rules.serves_penalties) {
                Some(penalty) => {
                    let first = parcel.first_id();
                    if self.penalize(parcel, penalty) {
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
        self.change_line(key, |line| line.take(portion))
    }

    /// Ends the penalties that are over, or only that of the first record or group.
    pub fn release(&mut self, now: Time, only_first: bool) {
        let over = self.penalized.iter().take_while(|(at, _)| !at.is_aside && at.until <= now);
        let group = self
            .penalized()
            .next()
            .map(|first| first.label.isolation)
            .filter(|isolation| matches!(isolation, Isolation::Set { .. }));
        let wanted = over.enumerate().filter(|(nth, (_, parcel))| {
            !only_first || *nth == 0 || Some(parcel.label.isolation) == group
        });
        self.end_penalties(wanted.map(|(_, (&place, _))| place).collect());
    }

    /// Ends the penalties that this node's errors caused.
    pub fn forgive(&mut self) {
        let caused =
            |parcel: &Parcel| parcel.label.penalty.is_some_and(|penalty| penalty.after_error);
        let places =
            self.penalized.iter().filter(|(_, parcel)| caused(parcel)).map(|(&place, _)| place);
        let places: Vec<_> = places.collect();
        // A new version may not trap at all, and a new instance for each record would be slow.
        for place in &places {
            if let Some(Parcel { label, .. }) = self.penalized.get_mut(place)
                && matches!(label.isolation, Isolation::Alone { .. })
            {
                label.isolation = Isolation::None;
            }
        }
        self.end_penalties(places);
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

    /// Makes every record that is queued now sensitive.
    pub fn mark_sensitive(&mut self) {
        let marked = |parcel: Parcel| Parcel { batch: parcel.batch.marked_sensitive(), ..parcel };
        let parcels = self.reset(self.rules.clone());
        self.insert(parcels.into_iter().map(marked));
        self.early.values_mut().for_each(|parcel| parcel.batch = parcel.batch.marked_sensitive());
    }

    /// Takes all the records but the early ones.
    fn reset(&mut self, rules: Rules) -> Vec<Parcel> {
        let Self { lines, penalized, holds, early, .. } = std::mem::replace(self, Self::new(rules));
        early.into_iter().for_each(|((sequence, _), parcel)| self.insert_early(sequence, parcel));
        let ready = lines.into_parcels();
        let held_back = holds.into_values().flat_map(|hold| hold.behind.into_values());
        let held_back = held_back.map(|parcel| *parcel);
        penalized.into_values().chain(ready).chain(held_back).collect()
    }

    /// Returns whether the parcel holds any key back.
    fn penalize(&mut self, parcel: Parcel, Penalty { until, is_aside, .. }: Penalty) -> bool {
        let parcel = parcel.compacted();
        let mut holds_back = false;
        for (id, key) in keyed(&parcel, self.rules.holds_back) {
            self.holds.entry(key.into()).or_default().penalized.insert(id);
            holds_back = true;
        }
        self.load += Load::of_penalized(&parcel, self.rules.holds_back);
        self.penalized.insert(PenaltyPlace { is_aside, until, first: parcel.first_id() }, parcel);
        holds_back
    }

    fn end_penalties(&mut self, places: Vec<PenaltyPlace>) {
        let mut freed = Vec::new();
        for place in places {
            let parcel = self.end_penalty(place, &mut freed);
            freed.extend(parcel);
        }
        freed.into_iter().for_each(|parcel| self.screen(parcel));
    }

    /// Takes a penalized parcel, and adds the records that it held back to `freed`.
    fn end_penalty(&mut self, place: PenaltyPlace, freed: &mut Vec<Parcel>) -> Option<Parcel> {
        let mut parcel = self.penalized.remove(&place)?;
        self.load -= Load::of_penalized(&parcel, self.rules.holds_back);
        for (id, key) in keyed(&parcel, self.rules.holds_back) {
            self.lift_hold(key, id, freed);
        }
        parcel.label.penalty = None;
        Some(parcel)
    }

    fn lift_hold(&mut self, key: &[u8], id: FlowFileId, freed: &mut Vec<Parcel>) {
        let Some(hold) = self.holds.get_mut(key) else { return };
        hold.penalized.remove(&id);
        let next = hold.penalized.first().copied();
        while let Some(first) = hold.behind.first_entry()
            && next.is_none_or(|next| *first.key() < next)
        {
            let parcel = *first.remove();
            self.load -= Load::of_held_back(&parcel);
            freed.push(parcel);
        }
        if next.is_none() {
            self.holds.remove(key);
        }
    }

    /// The key behind which the row must wait.
    fn held_by<'a>(&self, parcel: &'a Parcel, row: usize) -> Option<&'a [u8]> {
        let key = self.rules.holds_back.key(parcel.batch.get(row))?;
        (*self.holds.get(key)?.penalized.first()? < parcel.tags.ids.get(row)).then_some(key)
    }

    fn is_partly_held(&self, parcel: &Parcel) -> bool {
        !self.holds.is_empty() && (0..parcel.len()).any(|row| self.held_by(parcel, row).is_some())
    }

    /// Takes the ready parcels of which a penalty at `lowest` or above now holds a part back.
    fn take_newly_held(&mut self, lowest: FlowFileId) -> Vec<Parcel> {
        let mut found = Vec::new();
        for (key, line) in self.lines.iter() {
            let later = line.parcels().filter(|parcel| parcel.tags.last().id > lowest);
            let held = later.filter(|parcel| self.is_partly_held(parcel));
            found.extend(held.map(|parcel| (key.clone(), parcel.first_id())));
        }
        let take = |(key, first)| self.change_line(&key, |line| line.remove(first));
        found.into_iter().map(take).collect()
    }

    fn change_line<T>(&mut self, key: &LineKey, change: impl FnOnce(&mut Line) -> T) -> T {
        self.lines.change(key, self.rules.grouping.as_ref(), |line| {
            self.load -= line.load();
            let result = change(line);
            self.load += line.load();
            result
        })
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
            let part = part.compacted();
            self.load += Load::of_held_back(&part);
            hold.behind.insert(part.first_id(), Box::new(part));
        }
    }

    fn line_up(&mut self, parcel: Parcel) {
        let parts = match self.rules.grouping.as_ref().map(|grouping| &grouping.by) {
            // Each tick is a parcel of its own.
            Some(_) if parcel.batch.get(0).is_tick() => vec![(LineKey::Ticks, parcel)],
            Some(Some(by)) => parcel.sort(|parcel, row| {
                LineKey::Records(parcel.batch.get(row).attribute(by).map(Arc::from))
            }),
            _ => vec![(LineKey::Records(None), parcel)],
        };

        for (key, part) in parts {
            self.change_line(&key, |line| line.insert(part));
        }
    }
}

fn keyed(parcel: &Parcel, holds_back: HoldsBack) -> impl Iterator<Item = (FlowFileId, &[u8])> {
    parcel
        .tags
        .iter()
        .zip(parcel.batch.iter())
        .filter_map(move |(tag, record)| Some((tag.id, holds_back.key(record)?)))
}
