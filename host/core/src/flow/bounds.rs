//! When a queue is too full for its feeders to go on.
//!
//! A session takes records out of the queue, which lets the feeders fill it again. If the session
//! then gave them back, the queue would grow by its bound at every try. So records that have come
//! back once keep counting while they are in a session.
//!
//! Penalized and held-back records do not count in a processor, where they would keep out those that
//! can pass. A sink that refuses and holds records would then take in the whole budget, so there
//! they do count, but only against the lanes that they belong to.

use std::ops::{AddAssign, SubAssign};

use super::Flow;
use super::node::Node;
use crate::queue::Parcel;
use crate::{LaneId, Role};

/// What some running sessions of one node have taken from its queue.
#[derive(Clone, Copy, Default)]
pub(super) struct InSessions {
    pub sessions: usize,
    pub records: usize,
    /// The records that an earlier session gave back, and their weight.
    returned: usize,
    returned_bytes: usize,
}

impl InSessions {
    /// Of the one session that has these parcels.
    pub fn of(parcels: &[Parcel]) -> Self {
        let returned = || parcels.iter().filter(|parcel| parcel.label.came_back);
        Self {
            sessions: 1,
            records: parcels.iter().map(Parcel::len).sum(),
            returned: returned().map(Parcel::len).sum(),
            returned_bytes: returned().map(|parcel| parcel.batch.weight()).sum(),
        }
    }
}

impl Node {
    /// Whether the queue stops its feeders, in every lane.
    pub fn is_full(&self) -> bool {
        let (bounds, load, taken) = (&self.settings().queue, self.load, self.in_sessions);
        load.ready + taken.returned >= bounds.records
            || load.ready_bytes + taken.returned_bytes >= bounds.bytes
    }

    /// Whether this is a sink that is retrying records of the lane, whose queue is at its bound with
    /// all records counted, and in which the lane has at least its equal share of that bound.
    pub fn is_full_of_retries(&self, lane: LaneId, lanes: usize) -> bool {
        let is_sink = self.wiring.spec.role == Role::Sink;
        let own = is_sink.then(|| self.queues.get(&lane)).flatten().map(|queue| queue.load());
        let Some(own) = own.filter(|own| own.retrying > 0) else { return false };
        let (bounds, (records, bytes)) = (&self.settings().queue, self.counted_against_bound());
        let is_over = |all: usize, own: usize, bound: usize| all >= bound && own * lanes >= bound;
        is_over(records, own.records(), bounds.records) || is_over(bytes, own.bytes(), bounds.bytes)
    }

    /// The records and the bytes by which the queue stops a feeder, in some lane or in all.
    pub fn counted_against_bound(&self) -> (usize, usize) {
        let (load, taken) = (self.load, self.in_sessions);
        let (records, bytes) = if self.wiring.spec.role == Role::Sink && load.retrying > 0 {
            (load.records(), load.bytes())
        } else {
            (load.ready, load.ready_bytes)
        };
        (records + taken.returned, bytes + taken.returned_bytes)
    }

    pub fn begin_session(&mut self, lane: LaneId, taken: InSessions) {
        *self.running.entry(lane).or_default() += taken;
        self.in_sessions += taken;
    }

    pub fn end_session(&mut self, lane: LaneId, taken: InSessions) {
        let own = self.running.get_mut(&lane).expect("the session began in this lane");
        *own -= taken;
        if own.sessions == 0 {
            self.running.remove(&lane);
        }
        self.in_sessions -= taken;
    }

    /// Forgets the lane's queued records and its sessions.
    pub fn withdraw(&mut self, lane: LaneId) {
        self.in_sessions -= self.running.remove(&lane).unwrap_or_default();
        self.load -= self.queues.remove(&lane).map(|queue| queue.load()).unwrap_or_default();
    }
}

impl Flow {
    /// A sink that is [full of the lane's retries](Node::is_full_of_retries). The lane is not read
    /// meanwhile, or its records would fill the queues before that sink and stop the other lanes.
    pub(super) fn sink_full_of_retries(&self, lane: LaneId) -> Option<&Node> {
        self.lanes.get(&lane).filter(|lane| lane.load.retrying > 0)?;
        let mut nodes = self.order.iter().map(|id| &self.nodes[id]);
        nodes.find(|node| node.is_full_of_retries(lane, self.lanes.len()))
    }
}

impl AddAssign for InSessions {
    fn add_assign(&mut self, other: Self) {
        self.sessions += other.sessions;
        self.records += other.records;
        self.returned += other.returned;
        self.returned_bytes += other.returned_bytes;
    }
}

impl SubAssign for InSessions {
    fn sub_assign(&mut self, other: Self) {
        self.sessions -= other.sessions;
        self.records -= other.records;
        self.returned -= other.returned;
        self.returned_bytes -= other.returned_bytes;
    }
}
