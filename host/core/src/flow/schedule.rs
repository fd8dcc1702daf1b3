//! What a node is offered, and when.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::time::Duration;

use super::bounds::InSessions;
use super::node::{Edit, Node};
use super::{Flow, Running};
use crate::queue::{Isolation, Parcel, Portion, Queue};
use crate::record::JoinedBatch;
use crate::session::{Histories, Offer};
use crate::settings::{BATCH_BYTES, BATCH_RECORDS};
use crate::{
    ClockOffset, History, LaneId, NodeId, Order, Role, Session, SessionId, Time, Transport,
};

/// A sink pays a sync or a round trip for each session, so it takes this many times as much.
const SINK_FACTOR: usize = 10;
/// A stateful node behind a crossing takes this many times as much. Its records come in large packs, and it
/// usually writes each key once in a session, however many records have that key.
const CROSSED_FACTOR: usize = 4;
/// A node with a `rate` is offered this much time's worth at once.
const RATE_SLICE: Duration = Duration::from_millis(100);

impl Flow {
    /// When [`offer`](Self::offer) next has something to do for the node, if nothing else happens
    /// before. A time that has passed means now.
    pub fn due(&self, node_id: NodeId) -> Option<Time> {
        let node = self.nodes.get(&node_id)?;
        if self.due_mark_ticks(node_id).next().is_some() {
            return Some(Time::default());
        }
        [self.session_due(node_id, node), self.tick_due(node_id, node), self.expiry_due(node)]
            .into_iter()
            .flatten()
            .min()
    }

    /// Like [`due`](Self::due), but only for what the node has queued, and not for its next tick.
    pub fn due_for_queue(&self, node_id: NodeId) -> Option<Time> {
        let node = self.nodes.get(&node_id)?;
        self.session_due(node_id, node).into_iter().chain(self.expiry_due(node)).min()
    }

    /// Starts a session, if the node has work that it may do now.
    pub fn offer(&mut self, node_id: NodeId, now: Time) -> Option<Session> {
        self.nodes.get(&node_id)?;
        self.give_mark_ticks(node_id, now);
        self.tick(node_id, now);
        self.expire(node_id, now);
        if self.may_start(&self.nodes[&node_id]).is_none_or(|from| now < from) {
            return None;
        }
        self.release(node_id, now);

        let node = &self.nodes[&node_id];
        let later = node.queues.range((Excluded(node.turn), Unbounded));
        let mut lanes = later.chain(node.queues.range((Unbounded, Included(node.turn))));
        let (lane, key) = lanes.find_map(|(&lane, queue)| {
            let lines = self.may_offer(node, lane, queue).then(|| queue.lines())?;
            Some((lane, lines.next(self.group_wait(node_id, node, lane), now)?.clone()))
        })?;
        let portion = self.portion(node, lane);
        let parcels = self.with_queue(node_id, lane, |queue| queue.take(&key, portion));
        Some(self.start(node_id, lane, parcels, now))
    }

    /// The reader whose full queue stops the node.
    pub(super) fn blocker(&self, node: &Node) -> Option<&Node> {
        node.wiring
            .bounding_readers()
            .map(|reader| &self.nodes[&reader])
            .find(|reader| reader.is_full())
    }

    /// Whether the node must keep this lane's records for now, though it may send those of others.
    pub(super) fn waits_for_readers(&self, node: &Node, lane: LaneId) -> bool {
        self.awaited_reader(node, lane).is_some() || self.awaits_crossing(node, lane)
    }

    /// A reader that takes no more of this lane. It is full of the lane's retries, or it has any of
    /// the lane's records queued while a split has taken the lane to twice its share of the budget.
    pub(super) fn awaited_reader(&self, node: &Node, lane_id: LaneId) -> Option<&Node> {
        let lane = &self.lanes[&lane_id];
        let is_far_over = lane.weight() >= self.share().saturating_mul(2);
        if !is_far_over && lane.load.retrying == 0 {
            return None;
        }
        node.wiring.bounding_readers().map(|reader| &self.nodes[&reader]).find(|reader| {
            (is_far_over && reader.queues.get(&lane_id).is_some_and(|it| !it.has_only_early()))
                || reader.is_full_of_retries(lane_id, self.lanes.len())
        })
    }

    fn session_due(&self, node_id: NodeId, node: &Node) -> Option<Time> {
        let from = self.may_start(node).filter(|_| !node.queues.is_empty())?;
        let mut first: Option<Time> = None;
        for (&lane, queue) in &node.queues {
            let release = queue.next_release().filter(|_| !prefers_untried(node));
            let lines = self.may_offer(node, lane, queue).then(|| queue.lines());
            let ready = lines.and_then(|lines| lines.due(self.group_wait(node_id, node, lane)));
            first = [ready, release, first].into_iter().flatten().min();
            if first.is_some_and(|first| first <= from) {
                break;
            }
        }
        Some(first?.max(from))
    }

    /// From when the node may start a session, unless that waits on something other than time.
    fn may_start(&self, node: &Node) -> Option<Time> {
        let has_instance = node.wiring.spec.role == Role::Sink
            || node.in_sessions.sessions < node.settings().concurrency;
        let is_free = !node.is_halted()
            && node.outage.is_none()
            && self.comparison(node).is_none()
            && self.missing_table(node).is_none();
        (has_instance && is_free && self.blocker(node).is_none())
            .then(|| node.health.rests_until().max(node.paced_until))
    }

    fn release(&mut self, node_id: NodeId, now: Time) {
        let node = &self.nodes[&node_id];
        if node.load.penalized == 0 {
            return;
        }
        let over =
            node.queues.iter().filter_map(|(&lane, queue)| Some((queue.next_release()?, lane)));
        let over = over.filter(|(until, _)| *until <= now);
        let only_first = node.health.is_broken();
        let lanes: Vec<_> = if only_first {
            over.min().filter(|_| !prefers_untried(node)).into_iter().collect()
        } else {
            over.collect()
        };
        for (_, lane) in lanes {
            self.with_queue(node_id, lane, |queue| queue.release(now, only_first));
        }
    }

    /// Whether the lane has ready records here, and nothing but a group's wait keeps them back.
    fn may_offer(&self, node: &Node, lane: LaneId, queue: &Queue) -> bool {
        queue.load().ready > 0
            && !self.is_occupied(node, lane)
            && !self.waits_for_readers(node, lane)
            && !self.is_a_roll_ahead(node, lane)
    }

    /// How long the lane's partial groups wait for more records, unless they go out at once.
    fn group_wait(&self, node_id: NodeId, node: &Node, lane: LaneId) -> Option<Duration> {
        let grouping = node.settings().batch.as_ref()?;
        (!self.must_flush(node_id, node, lane)).then_some(grouping.wait)
    }

    /// Whether a session that is running keeps this lane from starting another.
    fn is_occupied(&self, node: &Node, lane: LaneId) -> bool {
        if node.wiring.logs_takes() {
            let name = &self.lanes[&lane].name;
            return node.running.keys().any(|other| self.lanes[other].name == *name);
        }
        let Some(own) = node.running.get(&lane) else { return false };
        // A sink may confirm its writes later, and has any number of sessions meanwhile. Without a
        // limit on their records, one whose server is down would take in the whole budget.
        let settings = node.settings();
        settings.order == Order::Key
            || settings.grows_on_demand
            || (own.sessions >= settings.concurrency
                && node.in_sessions.records >= settings.queue.records)
    }

    /// Whether partial groups go out now, because nothing more can come to fill them.
    fn must_flush(&self, node_id: NodeId, node: &Node, lane_id: LaneId) -> bool {
        if node.is_full() || node.edit == Edit::Emptying {
            return true;
        }
        let lane = &self.lanes[&lane_id];
        !self.is_being_read(lane)
            && lane.running_records == 0
            && self.nodes.iter().all(|(&other_id, other)| {
                let feeds = other.wiring.rank < node.wiring.rank
                    && other.wiring.downstream.contains(&node_id);
                let stays = other.ready(lane_id) == 0
                    || self.waits_for_readers(other, lane_id)
                    || (other.settings().batch.is_some() && !feeds);
                stays && !(feeds && self.is_last_tick_due(other_id, lane_id))
            })
    }

    fn portion(&self, node: &Node, lane: LaneId) -> Portion {
        let settings = node.settings();
        let mut portion = if let Some(grouping) = &settings.batch {
            let content_bytes = grouping.bytes.map(|bytes| bytes as u64);
            let records = grouping.records.unwrap_or(usize::MAX);
            Portion { records, weight: crate::Limits::MAX_OUTPUT, content_bytes, ..Portion::ALL }
        } else {
            let spec = &node.wiring.spec;
            let factor = match spec.role {
                Role::Sink => SINK_FACTOR,
                _ if spec.stateful
                    && spec.own_keying().is_some_and(|it| it.transport != Transport::SameLane) =>
                {
                    CROSSED_FACTOR
                }
                _ => 1,
            };
            let readers = node
                .wiring
                .bounding_readers()
                .map(|reader| self.nodes[&reader].settings().queue.records);
            let slice = settings.rate.map(|rate| (rate * RATE_SLICE.as_secs_f64()) as usize);
            let limits = readers.chain(slice).chain(share_of_one_instance(node, lane));
            let records = limits.fold(factor * BATCH_RECORDS, usize::min);
            // Half the limit, since the SDKs stop claiming there.
            let weight = (factor * BATCH_BYTES).min(settings.limits.output / 2);
            // A part's session costs less than splitting a parcel to fill it.
            let enough = if spec.part_of.is_some() { 1 } else { records.div_ceil(2) };
            Portion { records, weight, content_bytes: None, enough }
        };
        portion.records = portion.records.min(node.health.batch_limit.unwrap_or(usize::MAX)).max(1);
        portion
    }

    fn start(
        &mut self,
        node_id: NodeId,
        lane_id: LaneId,
        parcels: Vec<Parcel>,
        now: Time,
    ) -> Session {
        let batch = JoinedBatch::new(parcels.iter().map(|parcel| &parcel.batch));
        let taken = InSessions::of(&parcels);
        let lane = self.lane_mut(lane_id);
        lane.running_records += taken.records;
        lane.other_bytes += parcels.iter().map(|parcel| parcel.batch.weight()).sum::<usize>();

        let node = self.node_mut(node_id);
        node.begin_session(lane_id, taken);
        node.turn = lane_id;
        if let Some(rate) = node.settings().rate {
            node.paced_until = now + pace(taken.records, rate);
        }
        let (wiring, version) = (node.wiring.clone(), node.version);
        let cutoff = node.cutoff(&parcels, now);

        let offer = self.make_offer(node_id, lane_id, &parcels, batch.clone(), now);
        let (node, lane, began) = (node_id, lane_id, now);
        let running = Running { node, lane, wiring, version, parcels, batch, began, cutoff };
        self.sessions.insert(offer.id, running);
        Session::new(Offer { cutoff, ..offer })
    }

    /// What a session of the node is given for these parcels, which `batch` has all together.
    pub(super) fn make_offer(
        &mut self,
        node_id: NodeId,
        lane_id: LaneId,
        parcels: &[Parcel],
        batch: JoinedBatch,
        now: Time,
    ) -> Offer {
        let (wiring, lane_name) =
            (self.nodes[&node_id].wiring.clone(), self.lanes[&lane_id].name.clone());
        let isolation = parcels[0].label.isolation;
        Offer {
            id: SessionId(self.number()),
            node: wiring.spec.clone(),
            lane: lane_id,
            table: wiring.spec.stateful.then(|| self.table(&wiring, lane_name.text())),
            lane_name,
            now: self.clock_offset().to_system(now),
            batch,
            history: histories(parcels, self.clock_offset()),
            needs_fresh: matches!(
                isolation,
                Isolation::Set { fresh: true, .. } | Isolation::Alone { fresh: true }
            ),
            rows: self.rows_for(&wiring.spec),
            blobs: self.resources.blobs.clone(),
            marks_forks: wiring.marks_forks,
            terms: self.delivery_terms((node_id, &wiring), lane_id, parcels),
            node_mark: self.lanes[&lane_id].marks.get(&node_id).and_then(|marks| marks.settled),
            input_terms: self.input_terms(node_id, lane_id, parcels, now),
            cutoff: None,
            trial: None,
        }
    }
}

/// With `order: any`, a lane's ready records are shared among a sink's idle instances. One session
/// would otherwise take them all, and leave the other instances nothing to write.
fn share_of_one_instance(node: &Node, lane: LaneId) -> Option<usize> {
    let settings = node.settings();
    let idle = settings.concurrency.saturating_sub(node.in_sessions.sessions).max(1);
    (node.wiring.spec.role == Role::Sink && settings.order == Order::Any)
        .then(|| node.ready(lane).div_ceil(idle))
}

/// The time that so many records take at `rate`.
pub(super) fn pace(records: usize, rate: f64) -> Duration {
    Duration::try_from_secs_f64(records as f64 / rate).unwrap_or(Duration::MAX)
}

/// A broken plugin retries only one record for each backoff. Records that it has not tried go
/// first, since they are more likely to get through than those that have trapped.
fn prefers_untried(node: &Node) -> bool {
    node.health.is_broken() && node.load.ready > 0
}

fn histories(parcels: &[Parcel], offset: ClockOffset) -> Histories {
    let mut histories = Histories::default();
    for Parcel { tags, label, .. } in parcels {
        tags.ids.runs().for_each(|run| histories.ids.push(run));
        let history = History {
            id: tags.ids.get(0),
            attempts: label.attempts,
            came_by: label.came_by.clone(),
            arrived: offset.to_system(label.arrived),
            penalized_until: label.penalty.map(|penalty| offset.to_system(penalty.until)),
        };
        histories.runs.push((histories.ids.len(), history));
    }
    histories
}
