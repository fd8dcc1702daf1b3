//! Finding the record that keeps a lane from crossing, or a mark from moving.

use std::sync::Arc;

use super::Flow;
use super::lane::Lane;
use crate::{Entry, FlowFileId, LaneId, NodeId, Origin, PartKind, Time, Transport, shown_name};

/// A record that is penalized, or that waits for a node which is paused or resting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub lane: Arc<str>,
    /// The node that has it, by the name that users know.
    pub node: Arc<str>,
    pub flowfile: FlowFileId,
    pub origin: Option<Origin>,
}

impl Flow {
    /// What holds up a lane on its way to this node. The lane that its mark waits for comes first.
    pub(super) fn holder(
        &self,
        node: NodeId,
        awaited: Option<&Arc<str>>,
        now: Time,
    ) -> Option<Holder> {
        let keying = self.nodes[&node].wiring.spec.own_keying()?;
        let input = self.input_part(node)?;
        let crosses = keying.transport != Transport::SameLane;
        // Packs leave in a cut, which a record in any branch of the lane can keep later ones from joining.
        let matters = |other: NodeId| {
            crosses || other == node || self.nodes[&other].wiring.downstream.contains(&node)
        };
        let feeds = |lane: &Lane| {
            !matches!(lane.entry, Entry::Replay(_))
                && (self.reaches(lane, input)
                    || (keying.event_time.is_some() && self.reaches(lane, node)))
        };
        let mut lanes: Vec<_> = self.lanes.iter().filter(|(_, lane)| feeds(lane)).collect();
        lanes.sort_by_key(|(_, lane)| (Some(lane.name.text()) != awaited, &lane.name));
        lanes.into_iter().find_map(|(&id, lane)| {
            // In a lane that has crossed, only the node's own records keep its mark ticks back.
            let has_crossed = crosses && !self.reaches(lane, input);
            self.first_stuck(
                id,
                |other| if has_crossed { other == node } else { matters(other) },
                now,
            )
        })
    }

    /// The earliest of the lane's records that cannot go on now, among those in the nodes that matter.
    fn first_stuck(
        &self,
        lane_id: LaneId,
        matters: impl Fn(NodeId) -> bool,
        now: Time,
    ) -> Option<Holder> {
        let lane = &self.lanes[&lane_id];
        let nodes = self.order.iter().filter(|&&id| matters(id)).map(|id| &self.nodes[id]);
        let stuck = nodes.flat_map(|node| {
            let is_stopped = node.paused || now < node.health.rests_until();
            let queue = node.queues.get(&lane_id);
            let queue = queue.filter(|queue| is_stopped || queue.load().penalized > 0);
            let parcels = queue.into_iter().flat_map(|queue| queue.parcels());
            let stuck = parcels.filter(move |it| is_stopped || it.label.penalty.is_some());
            stuck.filter(|parcel| !parcel.batch.get(0).is_tick()).map(move |parcel| (node, parcel))
        });
        // An unpack part has only packs, and those are not records.
        let stuck = stuck.filter(|(node, _)| !node.wiring.spec.is_part(PartKind::Unpack));
        let (node, parcel) = stuck
            .min_by_key(|(_, it)| (lane.ledger.sequence(it.tags.tickets.get(0)), it.first_id()))?;
        Some(Holder {
            lane: lane.name.text().clone(),
            node: shown_name(node.name()).into(),
            flowfile: parcel.first_id(),
            origin: parcel.batch.get(0).shown_origin(),
        })
    }
}
