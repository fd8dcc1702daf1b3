//! What the driver of durable queues needs to know.

use std::sync::Arc;

use super::Flow;
use crate::{LaneId, LaneName};

impl Flow {
    /// The durable queues that open lanes can still add to: each lane, the queue's node and the
    /// lane's name. Earlier nodes come first.
    pub fn queue_feeders(&self) -> impl Iterator<Item = (LaneId, &Arc<str>, &LaneName)> {
        let queues = self.order.iter().filter_map(|&sink| Some((sink, self.stores_for(sink)?)));
        queues.flat_map(move |(sink, node)| {
            let feeders = self.lanes.iter().filter(move |(_, lane)| self.reaches(lane, sink));
            feeders.map(move |(&id, lane)| (id, node, &lane.name))
        })
    }

    pub fn is_open(&self, lane: LaneId) -> bool {
        self.lanes.contains_key(&lane)
    }

    /// The number of the latest save. What [`unfinished`](Self::unfinished) leaves out may be
    /// forgotten once [`has_saved`](Self::has_saved) is true of it.
    pub fn last_save(&self) -> u64 {
        self.saves
    }
}
