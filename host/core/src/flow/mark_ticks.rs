//! Telling a node with `event-time` that its mark has moved, and passing that mark on.
//!
//! A mark tick is a root of its own, like a tick of `every`. So a guest that closes a million windows
//! in many ticks commits them in many cuts. Nothing about a tick is stored: after a restart the
//! node's parts give it the stored mark again.

use std::sync::Arc;

use super::Flow;
use super::lane::{Lane, Reading};
use super::node::Edit;
use crate::keyed::NodeMark;
use crate::{Content, EventFields, LaneId, NodeId, Time};

/// About how many bytes a write takes while its source has yet to commit it.
const UNCOMMITTED_WRITE: usize = 200;

/// The marks of one node in one lane.
#[derive(Default)]
pub(super) struct LaneMarks {
    /// The latest that the node's parts have given.
    current: NodeMark,
    /// The mark of the tick that is queued or in a session.
    ticking: Option<NodeMark>,
    /// The mark of the last tick that was settled.
    pub settled: Option<i64>,
    /// The mark that all the node's later outputs will respect.
    pub passed: NodeMark,
}

/// A node's mark, over all the lanes of this host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MarkStatus {
    /// The lowest among them, in milliseconds since 1970, or `None` while one has no mark.
    pub mark: Option<i64>,
    /// The lane that keeps that mark from moving. There is none if all are idle or have ended.
    pub waits_for: Option<Arc<str>>,
}

impl LaneMarks {
    pub fn mark(&self) -> Option<i64> {
        self.current.mark
    }
}

impl Lane {
    pub(super) fn has_mark_tick(&self, node: NodeId) -> bool {
        self.marks.get(&node).is_some_and(|marks| marks.ticking.is_some())
    }
}

impl Flow {
    pub(super) fn set_mark(&mut self, node: NodeId, lane: LaneId, new: NodeMark) {
        let Some(rules) = self.nodes[&node].wiring.spec.event_time() else { return };
        let marks = self.lane_mut(lane).marks.entry(node).or_default();
        let has_moved = (new.mark, new.closing) != (marks.current.mark, marks.current.closing);
        marks.current = new;
        if rules.takes_ticks && tick_time(&marks.current).is_some() {
            self.owed_mark_ticks.extend(has_moved.then_some((node, lane)));
        } else {
            // A later node's ticks wait for all that is in the lane now, which includes every record
            // that came before this mark.
            let current = marks.current.clone();
            self.pass_on(node, lane, current);
        }
    }

    /// Whether the node has yet to be given a mark tick of this lane.
    pub(super) fn owes_mark_tick(&self, node: NodeId, lane: LaneId) -> bool {
        self.owed_mark_ticks.contains(&(node, lane))
    }

    /// The lanes in which the node may be given a mark tick now, oldest first.
    pub(super) fn due_mark_ticks(&self, node: NodeId) -> impl Iterator<Item = LaneId> {
        let owed = self.owed_mark_ticks.range((node, LaneId(0))..=(node, LaneId(u64::MAX)));
        owed.map(|(_, lane)| *lane).filter(move |&lane| self.may_give_mark_tick(node, lane))
    }

    pub(super) fn give_mark_ticks(&mut self, node: NodeId, now: Time) {
        for id in Vec::from_iter(self.due_mark_ticks(node)) {
            self.owed_mark_ticks.remove(&(node, id));
            let marks = self.lane_mut(id).marks.get_mut(&node).expect("a tick is due");
            let mark = marks.ticking.insert(marks.current.clone());
            let event = EventFields { time: tick_time(mark), ..EventFields::default() };
            let content = Content::Tick { last: mark.closing.is_some() };
            self.queue_tick(node, id, (content, Some(event)), now);
        }
    }

    /// The node's mark tick has left its queue. `is_done` says that the guest has done all that was due.
    pub(super) fn end_mark_tick(&mut self, node: NodeId, lane: LaneId, is_done: bool) {
        let Some(marks) = self.lane_mut(lane).marks.get_mut(&node) else { return };
        let Some(mark) = marks.ticking.take() else { return };
        marks.settled = mark.mark;
        if is_done {
            self.pass_on(node, lane, mark);
        } else {
            self.owed_mark_ticks.insert((node, lane));
        }
    }

    pub(super) fn mark_status(&self, node: NodeId) -> Option<MarkStatus> {
        self.nodes[&node].wiring.spec.event_time()?;
        let marks =
            self.lanes.values().filter_map(|lane| Some((lane, &lane.marks.get(&node)?.current)));
        let lowest = marks.min_by_key(|(lane, current)| (current.mark, &lane.name));
        Some(lowest.map_or_else(MarkStatus::default, |(lane, current)| {
            let is_waiting = !current.is_idle && current.closing.is_none() && !lane.is_crossing;
            let own = || is_waiting.then(|| lane.name.text().clone());
            MarkStatus { mark: current.mark, waits_for: current.waits_for.clone().or_else(own) }
        }))
    }

    fn pass_on(&mut self, node: NodeId, lane: LaneId, mut mark: NodeMark) {
        let lag = self.nodes[&node].wiring.spec.event_time().map_or(0, |it| it.lag.as_millis());
        mark.mark = mark.mark.map(|mark| mark.saturating_sub_unsigned(lag as u64));
        self.lane_mut(lane).marks.entry(node).or_default().passed = mark;
    }

    /// A tick waits while earlier ones have half of the lane's budget in writes that are not stored.
    fn may_give_mark_tick(&self, node: NodeId, lane: LaneId) -> bool {
        let lane = &self.lanes[&lane];
        !lane.has_mark_tick(node)
            && lane.reading == Reading::On
            && self.nodes[&node].edit == Edit::Unaffected
            && lane.other_bytes + lane.uncommitted.count() * UNCOMMITTED_WRITE <= self.share() / 2
    }
}

/// The time that a tick for this mark has. There is no tick without one.
fn tick_time(mark: &NodeMark) -> Option<i64> {
    mark.mark.max(mark.closing.and_then(|closing| closing.highest))
}
