//! Sending flowfiles to the readers of a relationship.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::node::Wiring;
use super::{Attempts, Failing, Flow};
use crate::keyed::SentAs;
use crate::queue::{Label, Parcel, Penalty, Tags};
use crate::runs::Runs;
use crate::ticket::Ticket;
use crate::{
    Batch, Event, FlowFileId, LaneId, NodeId, Note, Parents, RecordError, Role, Time, Transfer,
};

/// Taking from a parcel costs its length, so a wide split is queued in pieces.
const MAX_PARCEL: usize = 4096;

/// What one session or one intake has done so far.
pub(super) struct Tally {
    pub node: NodeId,
    pub wiring: Arc<Wiring>,
    pub role: Role,
    pub lane: LaneId,
    pub now: Time,
    pub transfers: Vec<Transfer>,
    pub removed: Vec<FlowFileId>,
    pub notes: Vec<(FlowFileId, Note)>,
    /// It covers all the outputs, if they come out of packs.
    pub sent_as: Vec<SentAs>,
    pub troubles: usize,
    /// The records of the troubles that were too many to tell of.
    pub untold_failed: usize,
    pub untold_penalized: usize,
    pub attempts: Attempts,
    /// The last error that was told of.
    pub last_error: Option<RecordError>,
}

impl Tally {
    pub fn new(node: NodeId, wiring: Arc<Wiring>, lane: LaneId, now: Time) -> Self {
        let role = wiring.spec.role;
        let (transfers, removed, notes) = Default::default();
        let (troubles, untold_failed, untold_penalized) = (0, 0, 0);
        Self {
            node,
            wiring,
            role,
            lane,
            now,
            transfers,
            removed,
            notes,
            sent_as: Vec::new(),
            troubles,
            untold_failed,
            untold_penalized,
            attempts: Attempts::default(),
            last_error: None,
        }
    }
}

/// New flowfiles for one relationship.
#[derive(Default)]
pub(super) struct Shipment {
    pub batch: Batch,
    /// One for each row.
    pub tickets: Runs<Ticket>,
    /// The caller's holds on the tickets go with them. Otherwise it keeps them.
    pub gives_holds: bool,
    pub penalties: BTreeMap<usize, Duration>,
    pub parents: Parents<FlowFileId>,
    pub changes: Vec<u8>,
}

impl Flow {
    pub(super) fn ship(&mut self, tally: &mut Tally, relationship: usize, shipment: Shipment) {
        let Shipment { mut batch, tickets, gives_holds, penalties, parents, changes } = shipment;
        if batch.is_empty() {
            return;
        }
        let route = &tally.wiring.routes[relationship];
        let first = self.flowfile_ids(batch.len());
        let sent =
            self.node_mut(tally.node).stats.sent.entry(route.relationship.clone()).or_default();
        sent.records += batch.len() as u64;
        sent.bytes += batch.content_size();
        let is_written =
            tally.wiring.spec.role == Role::Sink && relationship != tally.wiring.failure();
        if route.readers.is_empty() && !is_written {
            sent.dropped += batch.len() as u64;
        }

        if !route.readers.is_empty() {
            batch = batch.unpinned();
        }
        let ledger = &mut self.lane_mut(tally.lane).ledger;
        match route.readers.len().checked_sub(usize::from(gives_holds)) {
            None => ledger.release_all(&tickets),
            Some(0) => {}
            Some(more) => ledger.hold_all(&tickets, more),
        }
        for reader in &route.readers {
            let tags = Tags::new(first, tickets.clone());
            let label =
                Label::new(reader.entry.as_ref().unwrap_or(&route.relationship).clone(), tally.now);
            let parcel = Parcel { batch: batch.clone(), tags, label };
            let for_all = reader.penalizes.then(|| tally.wiring.spec.settings.penalty_after(1));
            let parts = if penalties.is_empty() {
                vec![(for_all, parcel)]
            } else {
                parcel.sort(|_, row| penalties.get(&row).copied().or(for_all))
            };

            let mut parcels = Vec::new();
            for (penalty, mut part) in parts {
                part.label.penalty = penalty.map(|wait| Penalty {
                    until: tally.now + wait,
                    after_error: false,
                    is_aside: false,
                });
                self.node_mut(tally.node).stats.penalties +=
                    penalty.map_or(0, |_| part.len() as u64);
                if part.len() <= MAX_PARCEL {
                    parcels.push(part);
                } else {
                    let piece = |start| part.select(start..part.len().min(start + MAX_PARCEL));
                    parcels.extend((0..part.len()).step_by(MAX_PARCEL).map(piece));
                }
            }
            self.queue_new(reader.node, tally.lane, parcels, tally.now);
        }

        if self.tells_steps {
            let (relationship, readers) = (route.relationship.clone(), route.reader_names.clone());
            tally.transfers.push(Transfer {
                relationship,
                readers,
                batch,
                first,
                parents,
                changes,
                penalties,
            });
        }
    }

    /// Queues records that the node has not had before.
    pub(super) fn queue_new(
        &mut self,
        node: NodeId,
        lane: LaneId,
        parcels: Vec<Parcel>,
        now: Time,
    ) {
        if self.input_parts.contains(&node) {
            self.queue_in_order(node, lane, parcels, now);
        } else {
            self.with_queue(node, lane, |queue| queue.insert(parcels));
        }
    }

    /// The first of `count` new ids.
    pub(super) fn flowfile_ids(&mut self, count: usize) -> FlowFileId {
        self.next_flowfile += count as u64;
        FlowFileId(self.next_flowfile - count as u64)
    }

    pub(super) fn conclude(&mut self, mut tally: Tally) {
        let (lane, now) = (tally.lane, tally.now);
        let (failed, penalized) = (tally.untold_failed, tally.untold_penalized);
        self.dirty = true;
        let failing = &mut self.node_mut(tally.node).health.failing;
        *failing = Failing::after(failing.take(), tally.attempts, tally.last_error.take(), now);
        if failed + penalized > 0 {
            let node = tally.wiring.spec.owner().clone();
            self.events.push_back(Event::Untold { node, failed, penalized });
        }
        self.tell_step(tally);
        self.release_in_order(lane, now);
        self.tell_finished(lane, now);
        self.note_if_save_is_awaited(lane);
    }
}
