//! Reading the inputs. Each column is made when it is asked for.

use std::sync::Arc;

use super::Session;
use crate::runs::Runs;
use crate::{Batch, Column, FlowFileId, Pairs, Record, SUCCESS, Time};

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

impl History {
    /// The `id` of a stored record that was no flowfile on this host, such as a dead letter. It is below
    /// every other, so the record is hidden if its node has ever become sensitive.
    pub const NO_FLOWFILE: FlowFileId = FlowFileId(0);
}

/// The histories of a batch. Neighbours mostly differ in their ids alone.
#[derive(Default)]
pub(crate) struct Histories {
    pub ids: Runs<FlowFileId>,
    /// Each run's end, and the history of its rows.
    pub runs: Vec<(usize, History)>,
}

impl Histories {
    pub fn first_try(rows: usize) -> Self {
        let history = History {
            id: FlowFileId(0),
            attempts: 0,
            came_by: SUCCESS.into(),
            arrived: Time::default(),
            penalized_until: None,
        };
        Self { ids: Runs::rising(FlowFileId(0), rows), runs: vec![(rows, history)] }
    }

    /// The first tries of records that came by these relationships.
    pub fn came_by<'a>(relationships: impl Iterator<Item = &'a Arc<str>>) -> Self {
        let (mut histories, first) = (Self::default(), Self::first_try(1).runs.remove(0).1);
        let (relationships, mut end) = (Vec::from_iter(relationships), 0);
        for run in relationships.chunk_by(|a, b| Arc::ptr_eq(a, b)) {
            end += run.len();
            histories.runs.push((end, History { came_by: run[0].clone(), ..first }));
        }
        histories.ids = Runs::rising(FlowFileId(0), end);
        histories
    }

    /// Those of these rows, which are in order.
    pub fn select(&self, rows: &[usize]) -> Self {
        let ids = self.ids.select(rows.iter().map(|&row| (row, 1)));
        let run = |(end, history): &(usize, History)| {
            (rows.partition_point(|row| row < end), history.clone())
        };
        Self { ids, runs: self.runs.iter().map(run).collect() }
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
        History { id: self.offer.history.ids.get(row), ..self.offer.history.run(row).clone() }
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
        self.batch().attribute(name)
    }

    pub fn attempts(&self) -> Vec<u32> {
        (0..self.batch().len()).map(|row| self.offer.history.run(row).attempts).collect()
    }

    pub fn came_by(&self) -> Column {
        let is_keyed = self.node().own_keying().is_some();
        let name = |(row, record)| match self.relationship_of(row) {
            // The record came from one of the node's parts, which kept its way in its `from` entry.
            SUCCESS if is_keyed => relationship_in_entry(record),
            relationship => relationship.as_bytes(),
        };
        self.batch().iter().enumerate().map(name).map(Some).collect()
    }

    pub(crate) fn relationship_of(&self, row: usize) -> &str {
        &self.offer.history.run(row).came_by
    }
}

fn relationship_in_entry(record: Record<'_>) -> &[u8] {
    let entry = record.event().unwrap_or_default().came_from;
    entry.splitn(2, |&byte| byte == b'.').nth(1).unwrap_or(SUCCESS.as_bytes())
}
