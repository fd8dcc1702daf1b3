use std::sync::Arc;

use crate::ticket::Ticket;
use crate::{Batch, FlowFileId, Time};

/// Queued records that have the same history. Each record has one hold on its ticket.
pub(crate) struct Parcel {
    pub batch: Batch,
    /// One for each record, in order of id. A parcel is never empty.
    pub tags: Vec<Tag>,
    pub label: Label,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tag {
    pub id: FlowFileId,
    pub ticket: Ticket,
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
        self.tags[0].id
    }

    /// A copy of these rows, of which there must be at least one. It takes no holds on their tickets.
    pub fn select(&self, rows: impl Iterator<Item = usize> + Clone) -> Self {
        let tags: Vec<_> = rows.clone().map(|row| self.tags[row]).collect();
        let batch =
            if tags.len() == self.len() { self.batch.clone() } else { self.batch.select(rows) };
        Self { batch, tags, label: self.label.clone() }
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
