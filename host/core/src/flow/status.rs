//! What the flow looks like from outside.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::node::{Edit, Node};
use super::{Failing, Flow, Holder, MarkStatus, Rollback};
use crate::queue::Parcel;
use crate::{
    Batch, Entry, FAILURE, FlowFileId, LaneId, Load, NodeId, NodeSpec, Origin, PartKind, Position,
    Role, Time,
};

/// Counts since the node joined the flow. Ticks are not records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Read by a source, or settled or failed by another node.
    pub records_in: u64,
    pub bytes_in: u64,
    /// By relationship, `failure` included.
    pub sent: BTreeMap<Arc<str>, Sent>,
    /// Settled with no output, unless the plugin works in event time and so has it in a window or the like.
    pub removed: u64,
    /// The records that a sink has written which had failed before they came to it.
    pub dead_letters: u64,
    /// The ticks of `every` that ended in an error or a trap, and were dropped.
    pub failed_ticks: u64,
    pub sessions: u64,
    /// The time spent in sessions.
    pub busy: Duration,
    pub rollbacks: u64,
    pub traps: u64,
    /// How often it has gone back to its previous version.
    pub version_rollbacks: u64,
    pub yields: u64,
    /// How often it has penalized a record.
    pub penalties: u64,
    /// The guest's own.
    pub counters: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sent {
    pub records: u64,
    /// Of content.
    pub bytes: u64,
    /// Those of the records that nothing read. What a sink has written is not dropped.
    pub dropped: u64,
}

impl Stats {
    pub fn failed(&self) -> u64 {
        self.sent.get(FAILURE).map_or(0, |sent| sent.records)
    }

    /// To every relationship but `failure`.
    pub fn records_out(&self) -> u64 {
        self.sent.values().map(|sent| sent.records).sum::<u64>() - self.failed()
    }

    /// The records that were removed, or sent to a relationship that nothing read. Failures are
    /// not among them, read or not.
    pub fn dropped(&self) -> u64 {
        let own = self.sent.iter().filter(|(name, _)| ***name != *FAILURE);
        self.removed + own.map(|(_, sent)| sent.dropped).sum::<u64>()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    Idle,
    Running,
    Paused,
    /// `reason` is what the guest or the sink said that it is waiting for.
    Yielding {
        until: Time,
        reason: Option<Arc<str>>,
    },
    BackingOff {
        until: Time,
        cause: Arc<str>,
        broken: bool,
    },
    /// By a reader whose queue is full, or that has too much of a lane that is over its budget.
    Blocked {
        by: Arc<str>,
    },
    /// All that it has is penalized, or held back by a penalty. The first ends at `until`.
    Penalized {
        until: Time,
    },
    /// Its last tick failed, and it has no records to work on.
    TickFailed {
        cause: Arc<str>,
    },
}

#[derive(Clone, Debug)]
pub struct NodeStatus {
    pub id: NodeId,
    pub spec: Arc<NodeSpec>,
    /// Set for the sink in front of a durable queue, which the flow file does not have.
    pub stores_for: Option<Arc<str>>,
    pub condition: Condition,
    pub failing: Option<Failing>,
    pub queue: Load,
    /// The records and the bytes that count against `queue.records` and `queue.bytes`.
    pub counted_against_bound: (usize, usize),
    /// When the record that has been queued longest arrived.
    pub oldest: Option<Time>,
    pub in_sessions: usize,
    pub stats: Stats,
    /// It is set for a node with `event-time`.
    pub mark: Option<MarkStatus>,
    /// For a node with `partition-by` or `event-time`, a record that keeps a lane from getting on.
    pub holder: Option<Holder>,
    /// While the node's version is on probation, when that ends.
    pub probation_until: Option<Time>,
    /// It is set while the node runs the version that it has fallen back to.
    pub rollback: Option<Rollback>,
}

#[derive(Clone, Debug)]
pub struct LaneStatus {
    pub id: LaneId,
    pub name: Arc<str>,
    pub entry: Entry,
    /// Source records that have not finished, and would be read again after a restart.
    pub unfinished: usize,
    pub position: Option<Position>,
    /// When the oldest unfinished record was read.
    pub oldest: Option<Time>,
    /// What counts against its share of the budget.
    pub bytes: usize,
}

/// A look at one record in a queue.
#[derive(Clone, Debug)]
pub struct Queued {
    pub id: FlowFileId,
    pub lane: Arc<str>,
    /// Of one row.
    pub record: Batch,
    pub attempts: u32,
    pub arrived: Time,
    pub penalized_until: Option<Time>,
}

impl Flow {
    /// In the order in which records flow. Parts have their own, which [`NodeStatus::absorb`] folds.
    pub fn node_statuses(&self, now: Time) -> Vec<NodeStatus> {
        let status = |&id: &NodeId| {
            let node = &self.nodes[&id];
            let parcels = node.queues.values().flat_map(|queue| queue.parcels());
            let sessions = self.sessions.values().filter(|running| running.node == id);
            let is_shown = |parcel: &&Parcel| !is_tick_of_part(node, parcel);
            let running = sessions.flat_map(|running| &running.parcels).filter(is_shown);
            let mark = self.mark_status(id);
            NodeStatus {
                id,
                spec: node.wiring.spec.clone(),
                stores_for: node.wiring.stores_for.clone(),
                condition: self.condition(id, node, now),
                failing: node.health.failing.clone().filter(|period| !period.is_over(now)),
                queue: shown_load(node),
                counted_against_bound: node.counted_against_bound(),
                oldest: parcels.filter(is_shown).map(|parcel| parcel.label.arrived).min(),
                in_sessions: running.map(Parcel::len).sum(),
                stats: node.stats.clone(),
                holder: self.holder(
                    id,
                    mark.as_ref().and_then(|mark| mark.waits_for.as_ref()),
                    now,
                ),
                mark,
                probation_until: node.probation_until(now),
                rollback: node.rollback.clone(),
            }
        };
        self.order.iter().map(status).collect()
    }

    pub fn lane_statuses(&self) -> Vec<LaneStatus> {
        let status = |id| {
            let lane = &self.lanes[&id];
            LaneStatus {
                id,
                name: lane.name.text().clone(),
                entry: lane.entry,
                unfinished: lane.ledger.unfinished().count() + lane.withheld_records(),
                position: match lane.withheld_records() {
                    0 => lane.ledger.first_position(),
                    _ => Some(lane.setup.finished.position()),
                },
                oldest: lane.ledger.oldest(),
                bytes: lane.weight(),
            }
        };
        self.lanes().into_iter().map(status).collect()
    }

    /// Where the record at the lane's position was read, if a flowfile of it still tells.
    pub fn first_unfinished(&self, lane: LaneId) -> Option<Origin> {
        let ledger = &self.lanes.get(&lane).filter(|lane| lane.withheld_records() == 0)?.ledger;
        let first = ledger.unfinished().next()?;
        let queues = self.nodes.values().filter_map(|node| node.queues.get(&lane));
        let running = self.sessions.values().filter(|running| running.lane == lane);
        let parcels = queues.flat_map(|queue| queue.parcels());
        parcels
            .chain(running.flat_map(|running| &running.parcels))
            .flat_map(|parcel| parcel.tags.iter().zip(parcel.batch.iter()))
            .filter(|(tag, _)| ledger.root(tag.ticket) == Some(first))
            .find_map(|(_, record)| record.shown_origin())
    }

    /// Up to `limit` of the node's queued records, the penalized ones first. Those that wait in its
    /// input part are among them.
    pub fn peek(&self, node: NodeId, limit: usize) -> Vec<Queued> {
        let ids = [Some(node), self.input_part(node)];
        let nodes = || ids.iter().flatten().filter_map(|id| self.nodes.get(id));
        let parcels = || {
            nodes().flat_map(|node| {
                let queues = node.queues.iter();
                let all = queues.flat_map(|(lane, it)| it.parcels().map(move |it| (lane, it)));
                all.filter(move |(_, parcel)| !is_tick_of_part(node, parcel))
            })
        };
        let penalized = parcels().filter(|(_, parcel)| parcel.label.penalty.is_some());
        let others = parcels().filter(|(_, parcel)| parcel.label.penalty.is_none());
        let records = penalized.chain(others).flat_map(|(lane, parcel)| {
            (0..parcel.len()).map(move |row| Queued {
                id: parcel.tags.ids.get(row),
                lane: self.lanes[lane].name.text().clone(),
                record: parcel.batch.select([row]),
                attempts: parcel.label.attempts,
                arrived: parcel.label.arrived,
                penalized_until: parcel.label.penalty.map(|penalty| penalty.until),
            })
        });
        records.take(limit).collect()
    }

    /// The input part of a node that has one.
    pub fn input_part(&self, node: NodeId) -> Option<NodeId> {
        self.node(&PartKind::Input.name(self.nodes.get(&node)?.name()))
    }

    fn condition(&self, id: NodeId, node: &Node, now: Time) -> Condition {
        let health = &node.health;
        let is_source = node.wiring.spec.role == Role::Source;
        if node.paused {
            return Condition::Paused;
        }
        if node.outage.is_some() {
            return Condition::Yielding { until: now, reason: node.outage.clone() };
        }
        let broken = node.is_broken();
        let has_records = node.load.records() + node.in_sessions.records > 0;
        let is_backing_off = now < health.backoff_until || (broken && has_records);
        if let Some(cause) = health.backoff_cause.clone().filter(|_| is_backing_off) {
            return Condition::BackingOff { until: health.backoff_until.max(now), cause, broken };
        }
        // A node that is trying again is still waiting, until it gets somewhere.
        let retries = health.waiting_for.is_some() && !node.running.is_empty();
        if now < health.yield_until || retries {
            return Condition::Yielding {
                until: health.yield_until,
                reason: health.waiting_for.clone(),
            };
        }
        // A source whose requests time out spends most of its time in the ticks that fail.
        if let Some(cause) = &health.last_tick_error
            && node.wiring.spec.is_tick_source()
        {
            return Condition::TickFailed { cause: cause.clone() };
        }
        if !node.running.is_empty() {
            return Condition::Running;
        }
        if (is_source || node.load.ready > 0) && node.edit != Edit::Emptying {
            let awaited = node.queues.keys().find_map(|&lane| self.awaited_reader(node, lane));
            let mut read = self
                .lanes
                .iter()
                .filter(|(_, lane)| is_source && lane.entry == Entry::Source(id) && !lane.ended);
            let refusing = read.find_map(|(&lane, _)| self.sink_full_of_retries(lane));
            if let Some(reader) = self.blocker(node).or(awaited).or(refusing) {
                return Condition::Blocked { by: reader.name().clone() };
            }
        }
        let mut own =
            self.lanes.values().filter(|lane| is_source && lane.entry == Entry::Source(id));
        if node.load.ready > 0 || own.any(|lane| !lane.ended && lane.records() > 0) {
            return Condition::Running;
        }
        if node.aside_trial.is_some() {
            return Condition::Running;
        }
        let trials = node.queues.values().filter_map(|queue| Some(queue.first_aside()?.0));
        let release = node.queues.values().filter_map(|it| it.next_release()).chain(trials).min();
        match (release, health.last_tick_error.clone()) {
            (Some(until), _) => Condition::Penalized { until },
            (None, Some(cause)) => Condition::TickFailed { cause },
            (None, None) => Condition::Idle,
        }
    }
}

/// The host gives its own parts these several times a second, and they are of no concern to users.
fn is_tick_of_part(node: &Node, parcel: &Parcel) -> bool {
    node.wiring.spec.part_of.is_some() && parcel.batch.get(0).is_tick()
}

/// The node's load without the ticks of a part. Those stay queued only while they are held back.
fn shown_load(node: &Node) -> Load {
    let mut load = node.load;
    if node.wiring.spec.part_of.is_none() {
        return load;
    }
    let parcels = node.queues.values().flat_map(|queue| queue.parcels());
    for tick in parcels.filter(|parcel| is_tick_of_part(node, parcel)) {
        let (records, bytes) = match load.held_back {
            0 => (&mut load.ready, &mut load.ready_bytes),
            _ => (&mut load.held_back, &mut load.parked_bytes),
        };
        (*records, *bytes) = (records.saturating_sub(1), bytes.saturating_sub(tick.batch.weight()));
    }
    load
}
