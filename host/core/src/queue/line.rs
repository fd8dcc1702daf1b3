use std::collections::BTreeMap;

use super::{Isolation, Load, Parcel};
use crate::{FlowFileId, Grouping, Record};

#[cfg(test)]
thread_local! {
    /// Counts the calls of [`Line::head`], without which nothing is learned of when a line is due.
    pub(super) static LINES_LOOKED_AT: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// Records that are ready to be offered, in order of id.
#[derive(Default)]
pub(crate) struct Line {
    /// By first id. Records that come back from a penalty or a session can have ids between those
    /// of another parcel, so `take` splits parcels where it must. They are boxed because a node of
    /// the map has room for eleven, and most groups of `batch.by` have one.
    parcels: BTreeMap<FlowFileId, Box<Parcel>>,
    load: Load,
    content_bytes: u64,
}

/// The most that one session is offered. One record is offered whatever its size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Portion {
    pub records: usize,
    pub weight: usize,
    pub content_bytes: Option<u64>,
    /// Once it has so many records, it need not take a part of a parcel to fill up. It is at least 1.
    pub enough: usize,
}

impl Line {
    pub fn is_empty(&self) -> bool {
        self.parcels.is_empty()
    }

    pub fn load(&self) -> Load {
        self.load
    }

    pub fn parcels(&self) -> impl Iterator<Item = &Parcel> {
        self.parcels.values().map(|parcel| &**parcel)
    }

    pub fn into_parcels(self) -> impl Iterator<Item = Parcel> {
        self.parcels.into_values().map(|parcel| *parcel)
    }

    pub fn head(&self) -> &Parcel {
        #[cfg(test)]
        LINES_LOOKED_AT.set(LINES_LOOKED_AT.get() + 1);
        self.parcels().next().expect("a line that is empty is removed")
    }

    /// Whether the line has enough for a whole group.
    pub fn fills(&self, grouping: &Grouping) -> bool {
        grouping.records.is_some_and(|most| self.load.ready >= most)
            || grouping.bytes.is_some_and(|most| self.content_bytes >= most as u64)
    }

    pub fn insert(&mut self, parcel: Parcel) {
        self.load += Load::of_ready(&parcel);
        self.content_bytes += parcel.batch.content_size();
        self.parcels.insert(parcel.first_id(), Box::new(parcel));
    }

    pub fn remove(&mut self, first: FlowFileId) -> Parcel {
        let parcel = *self.parcels.remove(&first).expect("the caller has just seen it");
        self.load -= Load::of_ready(&parcel);
        self.content_bytes -= parcel.batch.content_size();
        parcel
    }

    /// Takes the oldest records that may share a session.
    pub fn take(&mut self, mut left: Portion) -> Vec<Parcel> {
        let isolation = self.head().label.isolation;
        match isolation {
            Isolation::None => {}
            Isolation::Alone { .. } => left.records = 1,
            Isolation::Set { .. } => left = Portion::ALL,
        }

        let (mut taken, mut count) = (Vec::new(), 0);
        while !self.is_empty() && self.head().label.isolation == isolation {
            let head = self.head();
            let in_order = match self.parcels.keys().nth(1) {
                Some(&next) => head.tags.partition_point(|tag| tag.id < next),
                None => head.len(),
            };
            let fitting = left.deduct(head, in_order);
            let rows = if taken.is_empty() { fitting.max(1) } else { fitting };
            // Splitting a parcel copies all its rows, which is not worth it to fill up a session.
            if rows < head.len() && !taken.is_empty() && count >= left.enough {
                break;
            }
            count += rows;
            if rows > 0 {
                let (front, rest) = self.remove(head.first_id()).split(rows);
                taken.push(front);
                rest.into_iter().for_each(|rest| self.insert(rest));
            }
            if fitting < in_order {
                break;
            }
        }
        taken
    }
}

impl Portion {
    pub const ALL: Self =
        Self { records: usize::MAX, weight: usize::MAX, content_bytes: None, enough: usize::MAX };

    /// Makes room for as many of the parcel's first `rows` as fit, and returns their number.
    fn deduct(&mut self, parcel: &Parcel, rows: usize) -> usize {
        let rows = rows.min(self.records);
        let fitting = if rows == parcel.len()
            && self.content_bytes.is_none()
            && parcel.batch.weight() <= self.weight
        {
            self.weight -= parcel.batch.weight();
            rows
        } else {
            parcel
                .batch
                .iter()
                .take(rows)
                .take_while(|&record| self.deduct_one(record).is_some())
                .count()
        };
        self.records -= fitting;
        fitting
    }

    fn deduct_one(&mut self, record: Record<'_>) -> Option<()> {
        self.weight = self.weight.checked_sub(record.weight())?;
        if let Some(left) = &mut self.content_bytes {
            *left = left.checked_sub(record.content().size())?;
        }
        Some(())
    }
}
