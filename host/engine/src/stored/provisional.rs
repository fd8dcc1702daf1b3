//! Following the provisional entries of durable queues until their records are in a cut.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use headrace_core::{Flow, LaneId, LaneName, QueueAppend};
use headrace_store::{EntryId, Settlement};

use super::QueueKey;

/// What each lane has given to each queue that leads to a stateful node, and that is in no cut yet.
/// The flow only counts those records, in the order in which the queue took them.
#[derive(Default)]
pub(crate) struct Provisional(BTreeMap<(LaneId, Arc<str>), (LaneName, VecDeque<Run>)>);

/// Consecutive records that a queue has taken.
struct Run {
    /// It is `None` if they need no decision: they were final at once, or have been released.
    entry: Option<EntryId>,
    records: usize,
    /// How many of the first of them are in a cut.
    cut: usize,
    /// The next save makes them all final, whether or not they are in a cut.
    is_released: bool,
}

impl Provisional {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Call this before the flow is told that the records are written.
    pub fn add(&mut self, lane: LaneId, queue: &QueueKey, entry: Option<EntryId>, records: usize) {
        let new = || (queue.lane.clone(), VecDeque::new());
        let (_, runs) = self.0.entry((lane, queue.node.clone())).or_insert_with(new);
        runs.push_back(Run { entry, records, cut: 0, is_released: false });
    }

    /// Whether this node's queue has entries that wait for a cut.
    pub fn holds_back(&self, node: &str) -> bool {
        let own = self.0.iter().filter(|((_, own), _)| **own == *node);
        own.flat_map(|(_, (_, runs))| runs).any(|run| run.entry.is_some())
    }

    /// Lets some queues pass on all that they have of some lanes, because the flow cannot go on
    /// otherwise. If those records are read again before they are in a cut, they are queued twice.
    /// Returns whether there were any.
    pub fn release(&mut self, is_chosen: impl Fn(LaneId, &str) -> bool) -> bool {
        let own = self.0.iter_mut().filter(|((lane, node), _)| is_chosen(*lane, node));
        let mut has_released = false;
        for run in own.flat_map(|(_, (_, runs))| runs).filter(|run| run.entry.is_some()) {
            (run.is_released, has_released) = (true, true);
        }
        has_released
    }

    /// Decides about the entries that a save has put into cuts, and those of lanes that are gone. Returns
    /// what the save must store, and the queues that may then have more to read.
    pub fn settle(
        &mut self,
        appends: &[QueueAppend],
        flow: &Flow,
    ) -> (Vec<(EntryId, Settlement)>, Vec<QueueKey>) {
        let (mut settled, mut grown) = (Vec::new(), Vec::new());
        for QueueAppend { lane, node, records } in appends {
            let (name, runs) = self.0.get_mut(&(*lane, node.clone())).expect("they were added");
            let mut left = *records;
            while left > 0 {
                let run = runs.front_mut().expect("a cut has only records that were added");
                let more = left.min(run.records - run.cut);
                (run.cut, left) = (run.cut + more, left - more);
                if run.cut < run.records {
                    settled.extend(run.entry.map(|id| (id, Settlement::Partly(run.cut as u32))));
                } else {
                    settled.extend(runs.pop_front().and_then(Run::close));
                }
            }
            grown.push(QueueKey::new(node, name));
        }
        self.0.retain(|(lane, node), (name, runs)| {
            let before = settled.len();
            for run in runs.iter_mut().filter(|run| run.is_released) {
                settled.extend(
                    run.entry.take().map(|id| (id, Settlement::Finally(run.records as u32))),
                );
            }
            if !flow.is_open(*lane) {
                settled.extend(runs.drain(..).filter_map(Run::close));
            }
            grown.extend((settled.len() > before).then(|| QueueKey::new(node, name)));
            !runs.is_empty()
        });
        (settled, grown)
    }
}

impl Run {
    fn close(self) -> Option<(EntryId, Settlement)> {
        Some((self.entry?, Settlement::Finally(self.cut as u32)))
    }
}
