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

    /// Whether the lane has records that wait for something other than room in a durable queue: for
    /// a penalty to end, or in a node that leads to no such queue.
    pub fn waits_elsewhere(&self, lane: LaneId) -> bool {
        let is_queue = |node| self.stores_for(node).is_some();
        self.lanes.get(&lane).is_some_and(|lane| lane.load.penalized > 0)
            || self.nodes.iter().any(|(&id, node)| {
                node.has(lane) && !node.wiring.downstream.iter().copied().chain([id]).any(is_queue)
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
