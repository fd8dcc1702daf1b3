//! Reading the inputs. Each column is made when it is asked for.

use std::sync::Arc;

use super::Session;
use crate::{Batch, Column, FlowFileId, Pairs, Time};

/// What the host knows of a queued record, besides the record itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct History {
    pub id: FlowFileId,
    /// Tries in this node so far.
    pub attempts: u32,
    /// The relationship by which it came.
    pub came_by: Arc<str>,
    /// When it joined the queue.
    /// In the system's time, as is the next, since both may be stored.
    pub arrived: Time,
    pub penalized_until: Option<Time>,
}

/// The histories of a batch. Neighbours mostly differ in their ids alone.
#[derive(Default)]
pub(crate) struct Histories {
    pub ids: Vec<FlowFileId>,
    /// Each run's end, and the history of its rows.
    pub runs: Vec<(usize, History)>,
}

impl Histories {
    pub fn first_try(rows: usize) -> Self {
        let history = History {
            id: FlowFileId(0),
            attempts: 0,
            came_by: crate::SUCCESS.into(),
            arrived: Time::default(),
            penalized_until: None,
        };
        Self { ids: (0..rows as u64).map(FlowFileId).collect(), runs: vec![(rows, history)] }
    }

    fn run(&self, row: usize) -> &History {
        &self.runs[self.runs.partition_point(|(end, _)| *end <= row)].1
    }
}

impl Session {
    pub fn batch(&self) -> &Batch {
        &self.offer.batch
    }

    pub fn history(&self, row: usize) -> History {
        History { id: self.offer.history.ids[row], ..self.offer.history.run(row).clone() }
    }

    pub fn contents(&self) -> Column {
        self.batch().contents()
    }

    pub fn keys(&self) -> Column {
        self.batch().iter().map(|record| record.key()).collect()
    }

    pub fn timestamps(&self) -> Vec<i64> {
        self.batch().iter().map(|record| record.timestamp().unwrap_or(-1)).collect()
    }

    pub fn headers(&self) -> Pairs {
        let mut pairs = Pairs::default();
        for record in self.batch().iter() {
            pairs.push_row();
            record.headers().for_each(|(name, value)| pairs.push_entry(name, value));
        }
        pairs
    }

    pub fn attributes(&self) -> Pairs {
        let mut pairs = Pairs::default();
        for record in self.batch().iter() {
            pairs.push_row();
            record.for_each_attribute(|name, value| {
                pairs.push_entry(name.as_bytes(), Some(value.as_bytes()));
            });
        }
        pairs
    }

    pub fn attribute(&self, name: &str) -> Column {
        let mut column = Column::with_capacity(self.batch().len(), 0);
        for record in self.batch().iter() {
            column.push(record.attribute(name).as_deref().map(str::as_bytes));
        }
        column
    }

    pub fn attempts(&self) -> Vec<u32> {
        (0..self.batch().len()).map(|row| self.offer.history.run(row).attempts).collect()
    }

    pub fn came_by(&self) -> Column {
        let name = |row| Some(self.offer.history.run(row).came_by.as_bytes());
        (0..self.batch().len()).map(name).collect()
    }
}
