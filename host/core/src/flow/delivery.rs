//! Between a sink's sessions and their lane's cuts.

use super::lane::Lane;
use super::node::Wiring;
use super::{Flow, Running};
use crate::queue::Parcel;
use crate::runs::Runs;
use crate::session::DeliveryTerms;
use crate::ticket::Ticket;
use crate::{Batch, LaneId, NodeId, Output, Report, Role};

impl Flow {
    /// What a session with these records must know of how the lane is committed.
    pub(super) fn delivery_terms(
        &self,
        (sink, wiring): (NodeId, &Wiring),
        lane: LaneId,
        parcels: &[Parcel],
    ) -> DeliveryTerms {
        if wiring.spec.role != Role::Sink {
            return DeliveryTerms::default();
        }
        let (setup, lane) = (&self.lanes[&self.output_lane(lane)].setup, &self.lanes[&lane]);
        let tickets = parcels.iter().flat_map(|parcel| parcel.tags.tickets.iter());
        let positions = || tickets.map(|ticket| lane.source_position(ticket)).collect();
        DeliveryTerms {
            takes_outputs: setup.takes_outputs,
            fills_tables: self.fills_tables(lane),
            refusals: (!setup.refusals.is_empty()).then(|| (setup.refusals.clone(), positions())),
            waits_for_cut: wiring.queues_for_state,
            is_made_again: wiring.queues_for_state && !self.has_stateless_ticks(lane, sink),
            roll_place: lane.roll_place(&wiring.spec.name),
        }
    }

    /// Whether a node that ticks and keeps no state lies on the lane's way to `sink`.
    fn has_stateless_ticks(&self, lane: &Lane, sink: NodeId) -> bool {
        self.nodes.iter().any(|(&id, node)| {
            node.next_tick.is_some()
                && !node.wiring.spec.stateful
                && node.wiring.downstream.contains(&sink)
                && self.reaches(lane, id)
        })
    }

    /// Keeps the records that a sink has left to the source, for the lane's next cut. They count
    /// against the lane's budget until then. Call it before the inputs' holds are released.
    pub(super) fn keep_outputs(
        &mut self,
        running: &Running,
        tickets: &Runs<Ticket>,
        report: &mut Report,
    ) {
        let Some(destination) = report.destination.take() else { return };
        let lane = &self.lanes[&running.lane];
        let positions: Vec<_> =
            report.settled().map(|row| lane.source_position(tickets.get(row))).collect();
        let batch = match positions.len() {
            0 => return,
            written if written == tickets.len() => Batch::clone(&running.batch),
            _ => running.batch.select(report.settled()),
        };
        let lane = self.lane_mut(self.output_lane(running.lane));
        lane.other_bytes += batch.weight();
        let sink = running.wiring.spec.name.clone();
        lane.outputs.push(Output { sink, destination, batch, positions });
    }
}
