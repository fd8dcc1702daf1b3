use std::sync::Arc;

use crate::ticket::Ticket;
use crate::{Batch, FlowFileId, Time};

/// Queued records that have the same history. Each holds its ticket once.
pub(crate) struct Parcel {
    pub batch: Batch,
    /// One for each record, and at least one. The ids rise.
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
    pub company: Company,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Penalty {
    pub until: Time,
    /// It follows an error in this node, so a new version of the node lifts it.
    pub after_error: bool,
}

/// Whom a record may share a session with. `fresh` asks for a new instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Company {
    Any,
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
        Self { came_by, arrived, attempts: 0, penalty: None, company: Company::Any }
    }
}

impl Parcel {
    pub fn len(&self) -> usize {
        self.tags.len()
    }

    pub fn first_id(&self) -> FlowFileId {
        self.tags[0].id
    }

    /// A copy of some rows, of which there must be one. The caller sees to their holds.
    pub fn select(&self, rows: impl Iterator<Item = usize> + Clone) -> Self {
        let tags: Vec<_> = rows.clone().map(|row| self.tags[row]).collect();
        let batch =
            if tags.len() == self.len() { self.batch.clone() } else { self.batch.select(rows) };
        Self { batch, tags, label: self.label.clone() }
    }

    /// The first `rows`, which must be some, and the others if there are any.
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

    /// For a long wait, in which the rows should keep no large buffer alive.
    pub fn unpinned(self) -> Self {
        Self { batch: self.batch.unpinned(), ..self }
    }
}
