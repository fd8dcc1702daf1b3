//! Between a sink's sessions and their lane's cuts.

use super::node::Wiring;
use super::{Flow, Running};
use crate::queue::{Parcel, Tag};
use crate::session::DeliveryTerms;
use crate::{LaneId, Output, Report, Role};

impl Flow {
    /// What a session with these records must know of how the lane is committed.
    pub(super) fn delivery_terms(
        &self,
        wiring: &Wiring,
        lane: LaneId,
        parcels: &[Parcel],
    ) -> DeliveryTerms {
        if wiring.spec.role != Role::Sink {
            return DeliveryTerms::default();
        }
        let (setup, ledger) = (&self.lanes[&lane].setup, &self.lanes[&lane].ledger);
        let tickets = || parcels.iter().flat_map(|parcel| &parcel.tags).map(|tag| tag.ticket);
        let positions = || tickets().map(|ticket| ledger.root(ticket)).collect();
        let may_repeat = wiring.queues_for_state && setup.finished.position() < setup.queued.end();
        let is_queued = |ticket| ledger.descends_only_from(ticket, &setup.queued);
        DeliveryTerms {
            takes_outputs: setup.takes_outputs,
            refusals: (!setup.refusals.is_empty()).then(|| (setup.refusals.clone(), positions())),
            waits_for_cut: wiring.queues_for_state,
            is_queued: if may_repeat { tickets().map(is_queued).collect() } else { Vec::new() },
        }
    }

    /// Keeps the records that a sink has left to the source, for the lane's next cut. They count
    /// against the lane's budget until then. It comes before the inputs' holds are released.
    pub(super) fn keep_outputs(&mut self, running: &Running, tags: &[Tag], report: &mut Report) {
        let Some(destination) = report.destination.take() else { return };
        let lane = self.lane_mut(running.lane);
        let positions: Vec<_> =
            report.settled().map(|row| lane.ledger.root(tags[row].ticket)).collect();
        let batch = match positions.len() {
            0 => return,
            written if written == tags.len() => running.batch.clone(),
            _ => running.batch.select(report.settled()),
        };
        lane.other_bytes += batch.weight();
        let sink = running.wiring.spec.name.clone();
        lane.outputs.push(Output { sink, destination, batch, positions });
    }
}
