//! Keeping the records of an input part in source order.
//!
//! Penalties, groups and branches let records overtake one another. One that comes to an input part
//! waits there until no flowfile of an earlier source record is left in any node that leads to it. It
//! takes no room in the queue meanwhile, so those nodes can always go on.

use std::ops::Range;
use std::sync::Arc;

use super::Flow;
use super::node::{Edit, Node};
use super::routing::Tally;
use crate::queue::{Parcel, Tag};
use crate::runs::Runs;
use crate::{Batch, FlowFileId, LaneId, NodeId, Parents, Role, SUCCESS, Time, Transfer};

impl Flow {
    /// Queues records at an input part, to wait for their turn.
    pub(super) fn queue_in_order(
        &mut self,
        node: NodeId,
        lane: LaneId,
        parcels: Vec<Parcel>,
        now: Time,
    ) {
        let ledger = &self.lanes[&lane].ledger;
        let mut runs = Vec::new();
        for parcel in parcels {
            // The parcel is divided wherever its sequence numbers fall.
            let (mut start, mut end, mut last) = (0, 0, 0);
            let mut push = |rows: Range<usize>| {
                let first = ledger.sequence(parcel.tags.tickets.get(rows.start));
                runs.push((first, parcel.slice(rows)));
            };
            for sequences in ledger.sequences(&parcel.tags.tickets) {
                if sequences.first < last {
                    push(start..end);
                    start = end;
                }
                (end, last) = (end + sequences.len, sequences.last());
            }
            push(start..end);
        }
        if let [(_, only)] = &runs[..]
            && self.has_its_turn_at_once(node, lane, only)
        {
            let parcels = runs.into_iter().map(|(_, parcel)| parcel).collect();
            return self.queue_lined_up(node, lane, parcels, now);
        }
        self.with_queue(node, lane, |queue| {
            runs.into_iter().for_each(|(sequence, run)| queue.insert_early(sequence, run));
        });
    }

    /// Whether nothing can come before this new parcel, because the part reads only sources and nothing waits in it.
    fn has_its_turn_at_once(&self, node: NodeId, lane: LaneId, parcel: &Parcel) -> bool {
        let leads_here = |other: &&Node| other.wiring.downstream.contains(&node);
        let last_id = self.lanes[&lane].inputs.get(&node).and_then(|progress| progress.last_id);
        // The records of one arrival may come by both `success` and `failure`.
        let is_source_with_one_way = |Node { wiring, .. }: &Node| {
            wiring.spec.role == Role::Source
                && wiring.readers().filter(|reader| reader.node == node).count() == 1
        };
        self.nodes.values().filter(leads_here).all(is_source_with_one_way)
            && self.nodes[&node].queues.get(&lane).is_none_or(|it| it.first_early().is_none())
            && last_id < Some(parcel.first_id())
    }

    /// Lines up the lane's records whose turn has come, in every input part.
    pub(super) fn release_in_order(&mut self, lane: LaneId, now: Time) {
        for index in 0..self.input_parts.len() {
            let node = self.input_parts[index];
            if let Some(limit) = self.last_in_turn(node, lane) {
                self.line_up(node, lane, limit, now);
            }
        }
    }

    /// The highest sequence number that may pass now, if any record that waits has at most that.
    fn last_in_turn(&self, node_id: NodeId, lane: LaneId) -> Option<u64> {
        let node = &self.nodes[&node_id];
        let first = node.queues.get(&lane)?.first_early()?;
        // An edit that removes the part has frozen the nodes before it, so they would never deliver.
        if node.edit == Edit::Emptying {
            return Some(u64::MAX);
        }
        let leads_here = |other: &NodeId| self.nodes[other].wiring.downstream.contains(&node_id);
        let queues = self.order.iter().filter(|other| leads_here(other));
        let queued = queues.filter_map(|other| self.nodes[other].queues.get(&lane));
        let running = self.sessions.values().filter(|it| it.lane == lane && leads_here(&it.node));
        let parcels = queued.flat_map(|it| it.parcels()).chain(running.flat_map(|it| &it.parcels));
        let ledger = &self.lanes[&lane].ledger;
        let mut sequences =
            parcels.flat_map(|it| ledger.sequences(&it.tags.tickets)).map(|run| run.first);
        sequences.try_fold(u64::MAX, |lowest, it| (it >= first).then(|| lowest.min(it)))
    }

    fn line_up(&mut self, node: NodeId, lane_id: LaneId, limit: u64, now: Time) {
        // The ledger is taken out of the lane, which `with_queue` borrows.
        let ledger = std::mem::take(&mut self.lane_mut(lane_id).ledger);
        let sequence = |tag: Tag| ledger.sequence(tag.ticket);
        let mut parcels = self.with_queue(node, lane_id, |queue| queue.take_early(limit, sequence));
        let last = |parcel: &Parcel| parcel.tags.last();
        let is_in_order = |a: &Parcel, b: &Parcel| {
            last(a).id < b.first_id() && sequence(last(a)) <= sequence(b.tags.get(0))
        };
        let last_id = self.lane_mut(lane_id).inputs.entry(node).or_default().last_id;
        if last_id >= Some(parcels[0].first_id()) || !parcels.is_sorted_by(is_in_order) {
            parcels = interleaved(&parcels, sequence);
            self.renumber(node, lane_id, &mut parcels, now);
        }

        self.lane_mut(lane_id).ledger = ledger;
        self.queue_lined_up(node, lane_id, parcels, now);
    }

    fn queue_lined_up(&mut self, node: NodeId, lane_id: LaneId, parcels: Vec<Parcel>, now: Time) {
        let progress = self.lane_mut(lane_id).inputs.entry(node).or_default();
        progress.last_id = parcels.last().map(|parcel| parcel.tags.last().id);
        if parcels.iter().any(|parcel| !parcel.batch.get(0).is_tick()) {
            progress.last_arrival = Some(now);
        }
        self.with_queue(node, lane_id, |queue| queue.insert(parcels));
    }

    /// A queue offers records in the order of their ids, so these get new ones. Provenance is told, since
    /// it follows records by their ids.
    fn renumber(&mut self, node: NodeId, lane: LaneId, parcels: &mut [Parcel], now: Time) {
        let first = self.flowfile_ids(parcels.iter().map(Parcel::len).sum());
        let mut old_ids = Vec::new();
        for Parcel { tags, .. } in parcels.iter_mut() {
            let new = Runs::rising(FlowFileId(first.0 + old_ids.len() as u64), tags.len());
            std::mem::replace(&mut tags.ids, new).append_to(&mut old_ids);
        }
        if self.tells_steps {
            let mut tally = Tally::new(node, self.nodes[&node].wiring.clone(), lane, now);
            tally.transfers.push(Transfer {
                relationship: SUCCESS.into(),
                readers: Arc::new([tally.wiring.spec.name.clone()]),
                batch: Batch::concat(parcels.iter().map(|parcel| &parcel.batch)),
                first,
                parents: Parents::single(old_ids),
                changes: Vec::new(),
                penalties: Default::default(),
            });
            self.tell_step(tally);
        }
    }
}

/// The records of all the parcels in source order, with neighbours from one parcel kept together.
fn interleaved(parcels: &[Parcel], sequence: impl Fn(Tag) -> u64) -> Vec<Parcel> {
    let mut rows = Vec::new();
    for (index, parcel) in parcels.iter().enumerate() {
        let tags = parcel.tags.iter().enumerate();
        rows.extend(tags.map(|(row, tag)| (sequence(tag), tag.id, index, row)));
    }
    rows.sort();
    let runs = rows.chunk_by(|a, b| a.2 == b.2);
    runs.map(|run| parcels[run[0].2].select(run.iter().map(|&(.., row)| row))).collect()
}
