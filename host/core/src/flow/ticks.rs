//! Ticks: inputs that the host makes for a node with `every`.

use super::Flow;
use super::lane::Reading;
use super::node::{Edit, Node};
use super::routing::Tally;
use crate::queue::{Label, Parcel, Tag, Tags};
use crate::{BatchBuilder, Content, Entry, EventFields, LaneId, NodeId, Note, RecordError, Time};

const CAME_BY: &str = "tick";

impl Flow {
    pub(super) fn tick_due(&self, node_id: NodeId, node: &Node) -> Option<Time> {
        let next = node.next_tick.filter(|_| node.edit == Edit::Unaffected)?;
        let last = self.ended_lanes.iter().any(|&lane| self.is_last_tick_due(node_id, lane));
        if last { Some(Time::default()) } else { Some(next).filter(|_| !self.draining) }
    }

    pub(super) fn tick(&mut self, node_id: NodeId, now: Time) {
        let node = &self.nodes[&node_id];
        let (Some(next), Some(every), Edit::Unaffected) =
            (node.next_tick, node.settings().every, node.edit)
        else {
            return;
        };
        let lanes = if next <= now {
            self.lanes()
        } else {
            Vec::from_iter(self.ended_lanes.iter().copied())
        };
        for lane_id in lanes {
            let lane = &self.lanes[&lane_id];
            if self.is_last_tick_due(node_id, lane_id) {
                self.lane_mut(lane_id).had_last_tick.insert(node_id);
                self.push_tick(node_id, lane_id, true, now);
            } else if next <= now
                && lane.reading == Reading::On
                && !lane.ticking.contains(&node_id)
                && self.owes_last_tick(node_id, lane_id)
                && !self.is_tick_of_no_use(node_id, lane_id, now)
            {
                self.push_tick(node_id, lane_id, false, now);
            }
        }
        if next <= now {
            // Ticks that were missed are not made up for.
            self.node_mut(node_id).next_tick =
                Some(if next + every > now { next + every } else { now + every });
        }
    }

    /// Notes that the node has settled a tick, and brings the next one forward if the guest has more to do.
    pub(super) fn note_settled_tick(&mut self, node: NodeId, wants_another: bool, now: Time) {
        let node = self.node_mut(node);
        node.health.last_tick_error = None;
        if wants_another {
            node.next_tick = node.next_tick.map(|next| next.min(now));
        }
    }

    pub(super) fn drop_failed_tick(&mut self, node: NodeId, lane: LaneId, error: &RecordError) {
        self.lane_mut(lane).ticking.remove(&node);
        let node = self.node_mut(node);
        node.stats.failed_ticks += 1;
        node.health.last_tick_error = Some(error.shown().message);
    }

    /// Whether the node takes this lane's ticks and has not had the last.
    pub(super) fn owes_last_tick(&self, node: NodeId, lane: LaneId) -> bool {
        self.nodes[&node].next_tick.is_some() && {
            let lane = &self.lanes[&lane];
            !matches!(lane.entry, Entry::Replay(_))
                && lane.reading != Reading::Over
                && !lane.had_last_tick.contains(&node)
                && self.reaches(lane, node)
        }
    }

    /// Whether the lane's input to the node has ended: the source's has, and nothing on the way
    /// here has a record of it or a tick still to come.
    pub(super) fn is_last_tick_due(&self, node_id: NodeId, lane: LaneId) -> bool {
        let own = &self.lanes[&lane];
        if !own.ended || own.reading == Reading::Drained || !self.owes_last_tick(node_id, lane) {
            return false;
        }
        let node = &self.nodes[&node_id];
        let mut feeders =
            self.nodes.iter().filter(|(_, other)| other.wiring.downstream.contains(&node_id));
        !node.has(lane)
            && !self.owes_mark_tick(node_id, lane)
            && feeders.all(|(&id, feeder)| {
                let ticks_first =
                    feeder.wiring.rank < node.wiring.rank && self.owes_last_tick(id, lane);
                !feeder.has(lane) && !ticks_first && !self.owes_mark_tick(id, lane)
            })
    }

    fn push_tick(&mut self, node: NodeId, lane: LaneId, last: bool, now: Time) {
        if self.input_parts.contains(&node) {
            self.note_tick_facts(node, lane, last, now);
        }
        self.lane_mut(lane).up_to_date.remove(&node);
        self.lane_mut(lane).ticking.insert(node);
        self.queue_tick(node, lane, (Content::Tick { last }, None), now);
    }

    /// A tick with event fields is a mark tick.
    pub(super) fn queue_tick(
        &mut self,
        node: NodeId,
        lane: LaneId,
        (content, event): (Content<'_>, Option<EventFields<'_>>),
        now: Time,
    ) {
        let mut builder = BatchBuilder::default();
        builder.push(content, None, Some(self.clock_offset().to_system(now).as_millis()));
        if let Some(event) = event {
            builder.event(event);
        }
        // What a guest emits on a tick is made of the records that it had before.
        let batch =
            builder.finish().marked_sensitive_where(|_| self.nodes[&node].may_remember_sensitive);
        let id = self.flowfile_ids(1);
        let tags = Tags::one(Tag { id, ticket: self.lane_mut(lane).ledger.tick() });
        let parcel = Parcel { batch, tags, label: Label::new(CAME_BY.into(), now) };
        self.queue_new(node, lane, vec![parcel], now);

        let mut tally = Tally::new(node, self.nodes[&node].wiring.clone(), lane, now);
        // The ticks of a part are frequent, and no record comes of them. A mark tick is noted later, if
        // anything comes of it.
        if tally.wiring.spec.part_of.is_none() && event.is_none() {
            tally.notes.push((id, Note::Tick));
        }
        self.conclude(tally);
    }
}
