use std::ops::Range;
use std::sync::Arc;

use crate::runs::Runs;
use crate::ticket::Ticket;
use crate::{Batch, FlowFileId, Time};

/// Queued records that have the same history. Each record has one hold on its ticket.
pub(crate) struct Parcel {
    pub batch: Batch,
    /// One for each record, in order of id. A parcel is never empty.
    pub tags: Tags,
    pub label: Label,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tag {
    pub id: FlowFileId,
    pub ticket: Ticket,
}

/// A list of [`Tag`]s.
#[derive(Clone, Default)]
pub(crate) struct Tags {
    pub ids: Runs<FlowFileId>,
    pub tickets: Runs<Ticket>,
}

#[derive(Clone, Debug)]
pub(crate) struct Label {
    pub came_by: Arc<str>,
    pub arrived: Time,
    pub attempts: u32,
    pub penalty: Option<Penalty>,
    pub isolation: Isolation,
    /// A session of this node has had the records, and gave them back.
    pub came_back: bool,
    /// A trial has shown that the record does not run out of time, so its session is not interrupted.
    pub gets_whole_time: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Penalty {
    pub until: Time,
    /// It follows an error in this node, so a new version of the node lifts it.
    pub after_error: bool,
    /// When it is over, the record is due for a trial, and stays penalized until that has ended.
    pub is_aside: bool,
}

/// Which other records may be in a session with this one. `fresh` asks for a new instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isolation {
    None,
    /// Only records of the same set: one half of a batch that failed, or a group that retries whole.
    Set {
        set: u64,
        fresh: bool,
    },
    Alone {
        fresh: bool,
    },
}

impl Tags {
    /// One for each of the tickets, with ids that count up from `first`.
    pub fn new(first: FlowFileId, tickets: Runs<Ticket>) -> Self {
        Self { ids: Runs::rising(first, tickets.len()), tickets }
    }

    pub fn one(Tag { id, ticket }: Tag) -> Self {
        Self::new(id, Runs::rising(ticket, 1))
    }

    /// Those of all the parcels, end to end.
    pub fn of(parcels: &[Parcel]) -> Self {
        Self {
            ids: parcels.iter().flat_map(|parcel| parcel.tags.ids.runs()).collect(),
            tickets: parcels.iter().flat_map(|parcel| parcel.tags.tickets.runs()).collect(),
        }
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    pub fn get(&self, row: usize) -> Tag {
        Tag { id: self.ids.get(row), ticket: self.tickets.get(row) }
    }

    pub fn last(&self) -> Tag {
        self.get(self.len() - 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = Tag> {
        self.ids.iter().zip(self.tickets.iter()).map(|(id, ticket)| Tag { id, ticket })
    }

    /// How many of the first tags pass a test that no later one passes.
    pub fn partition_point(&self, passes: impl Fn(Tag) -> bool) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if passes(self.get(middle)) { (middle + 1, high) } else { (low, middle) };
        }
        low
    }

    fn select(&self, rows: impl Iterator<Item = usize> + Clone) -> Self {
        let once = rows.map(|row| (row, 1));
        Self { ids: self.ids.select(once.clone()), tickets: self.tickets.select(once) }
    }
}

impl Label {
    pub fn new(came_by: Arc<str>, arrived: Time) -> Self {
        Self {
            came_by,
            arrived,
            attempts: 0,
            penalty: None,
            isolation: Isolation::None,
            came_back: false,
            gets_whole_time: false,
        }
    }
}

impl Parcel {
    pub fn len(&self) -> usize {
        self.tags.len()
    }

    pub fn first_id(&self) -> FlowFileId {
        self.tags.ids.get(0)
    }

    /// A copy of these rows, of which there must be at least one. It takes no holds on their tickets.
    pub fn select(&self, rows: impl Iterator<Item = usize> + Clone) -> Self {
        let tags = self.tags.select(rows.clone());
        let batch =
            if tags.len() == self.len() { self.batch.clone() } else { self.batch.select(rows) };
        Self { batch, tags, label: self.label.clone() }
    }

    /// Like [`select`](Self::select), and quick if these are all the rows.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        if rows.len() < self.len() {
            return self.select(rows);
        }
        Self { batch: self.batch.clone(), tags: self.tags.clone(), label: self.label.clone() }
    }

    /// Splits off the first `rows`, which must be at least 1. The rest come second, if there are any.
    pub fn split(self, rows: usize) -> (Self, Option<Self>) {
        if rows >= self.len() {
            return (self, None);
        }
        (self.select(0..rows), Some(self.select(rows..self.len())))
    }

    /// Sorts the rows into one parcel for each class.
    pub fn sort<C: Ord>(self, mut class_of: impl FnMut(&Self, usize) -> C) -> Vec<(C, Self)> {
        let mut classes = std::collections::BTreeMap::<C, Vec<usize>>::new();
        for row in 0..self.len() {
            classes.entry(class_of(&self, row)).or_default().push(row);
        }
        classes.into_iter().map(|(class, rows)| (class, self.select(rows.into_iter()))).collect()
    }

    /// See [`Batch::compacted`].
    pub fn compacted(self) -> Self {
        Self { batch: self.batch.compacted(), ..self }
    }
}
