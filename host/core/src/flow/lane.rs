//! Lanes: opening them, admitting records within the budget, and ending or withdrawing them.

use std::collections::{BTreeMap, BTreeSet};

use super::Flow;
use super::errors::Failure;
use super::input_parts::InputProgress;
use super::mark_ticks::LaneMarks;
use super::node::Edit;
use super::rolls::Rolling;
use super::routing::{Shipment, Tally};
use super::uncommitted::Uncommitted;
use crate::queue::{Label, Parcel, Penalty, Tags};
use crate::settings::{BATCH_BYTES, BATCH_RECORDS};
use crate::ticket::{Issue, Ledger, Ticket};
use crate::{
    Arrival, Batch, Event, History, LaneId, LaneName, LaneSetup, Load, NodeId, Output, Parents,
    PartKind, Position, Role, Room, Time, Transfer,
};

/// Where a lane's records come into the flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Source(NodeId),
    /// Records come from the node's durable queue, and go straight into its queue in memory.
    Stored(NodeId),
    /// Records come from the failure store, and go into the node's queue or, if the node is a
    /// source, out of its `success`. Such a lane gets no ticks.
    Replay(NodeId),
}

impl Entry {
    pub fn node(self) -> NodeId {
        let (Self::Source(node) | Self::Stored(node) | Self::Replay(node)) = self;
        node
    }
}

/// A record that the lane has admitted and the flow has not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unfinished {
    pub position: Position,
    /// How many attempts the record has had in the node that the lane enters at.
    pub attempts: u32,
    /// When the record's penalty ends, by the system clock.
    pub penalized_until: Option<Time>,
}

pub(super) struct Lane {
    pub name: LaneName,
    /// Another lane with this name has been open at the same time.
    pub shares_name: bool,
    pub entry: Entry,
    pub is_crossing: bool,
    pub ledger: Ledger,
    /// The total load of the lane's queues in all nodes.
    pub load: Load,
    pub running_records: usize,
    /// The weight of the lane's records that are in sessions, of its state writes that are not
    /// stored yet, and of its `outputs`.
    pub other_bytes: usize,
    pub ended: bool,
    pub reading: Reading,
    /// How the source commits the lane. Each save updates `setup.finished` to the lane's latest cut.
    pub setup: LaneSetup,
    pub uncommitted: Uncommitted,
    /// What sinks have left for the source since the last save.
    pub outputs: Vec<Output>,
    /// The lane whose cuts take this one's outputs, if this one is a replay in an exactly-once flow.
    pub attached_to: Option<LaneId>,
    /// The lanes that have been attached to this one. Some may have closed since.
    pub attached: Vec<LaneId>,
    /// It is set if the lane's cuts wait for its rolls.
    pub rolling: Option<Box<Rolling>>,
    /// The nodes that have a tick of this lane still to finish, and those that were given its last.
    pub ticking: BTreeSet<NodeId>,
    pub had_last_tick: BTreeSet<NodeId>,
    /// The parts that have passed on all that a tick would have them pass on, as far as the lane's records go.
    pub up_to_date: BTreeSet<NodeId>,
    /// For each input part that the lane has reached, and for each such node with `event-time`.
    pub inputs: BTreeMap<NodeId, InputProgress>,
    pub marks: BTreeMap<NodeId, LaneMarks>,
    /// The lag that the source has reported.
    pub lag: Option<u64>,
    pub last_admitted: Time,
    /// The weight of the lane's heavier arrivals of late.
    pub usual_arrival: usize,
}

/// Whether anything new may enter a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reading {
    On,
    /// The lane has been stopped for a shutdown, a revoke or a transaction, and its records are finishing.
    Stopping,
    /// A cut has told the source that nothing is left. Not even a last tick may run until the lane
    /// is resumed, since its outputs would be taken for part of that cut.
    Drained,
    /// The lane's input has ended, and a save has made its last cut.
    Over,
}

impl Lane {
    pub fn weight(&self) -> usize {
        self.load.bytes() + self.load.overhead + self.other_bytes + self.ledger.weight()
    }

    pub fn records(&self) -> usize {
        self.load.records() + self.running_records
    }

    /// The position of the one source record that a ticket descends from. In the lane of a crossing
    /// there is none, since a position there stands for all the records of a pack. Nor is there one in
    /// an attached lane, whose positions would be taken for those of its source.
    pub fn source_position(&self, ticket: Ticket) -> Option<Position> {
        self.ledger.root(ticket).filter(|_| !self.is_crossing && self.attached_to.is_none())
    }
}

impl Flow {
    /// Opens the one lane of a source, with the default setup.
    pub fn open(&mut self, entry: Entry, source: &str) -> LaneId {
        self.open_with(entry, LaneName::new(source, ""), LaneSetup::default())
    }

    /// Opens a lane. Nodes keep its state under `name`.
    pub fn open_with(&mut self, entry: Entry, name: LaneName, mut setup: LaneSetup) -> LaneId {
        // A stored record has no partition value or time, so it must pass the node's input part.
        let entry = match entry {
            Entry::Replay(node) => Entry::Replay(self.input_part(node).unwrap_or(node)),
            entry => entry,
        };
        let id = LaneId(self.number());
        let unlogged = setup.unlogged.as_mut().map(std::mem::take).unwrap_or_default();
        let mut shares_name = false;
        for other in self.lanes.values_mut().filter(|other| other.name == name) {
            (other.shares_name, shares_name) = (true, true);
        }
        let lane = Lane {
            name,
            shares_name,
            entry,
            is_crossing: (self.nodes.get(&entry.node()))
                .is_some_and(|node| node.wiring.spec.is_part(PartKind::Crossing)),
            ledger: Ledger::default(),
            load: Load::default(),
            running_records: 0,
            other_bytes: 0,
            ended: false,
            reading: if self.draining || setup.is_stopped {
                Reading::Stopping
            } else {
                Reading::On
            },
            setup,
            uncommitted: Uncommitted::default(),
            outputs: Vec::new(),
            attached_to: None,
            attached: Vec::new(),
            rolling: None,
            ticking: BTreeSet::new(),
            had_last_tick: BTreeSet::new(),
            up_to_date: BTreeSet::new(),
            inputs: BTreeMap::new(),
            marks: BTreeMap::new(),
            lag: None,
            last_admitted: Time::default(),
            usual_arrival: 0,
        };
        self.lanes.insert(id, lane);
        self.find_rolling_lanes(id);
        self.note_if_save_is_awaited(id);
        unlogged.into_iter().for_each(|writes| self.take_up_unlogged(id, writes));
        id
    }

    /// An id that no lane has or will have, so that whatever is done with it does nothing.
    pub fn unused_lane_id(&mut self) -> LaneId {
        LaneId(self.number())
    }

    pub fn room(&self, id: LaneId) -> Room {
        let Some(lane) = self.lanes.get(&id).filter(|lane| self.is_being_read(lane)) else {
            return Room::default();
        };
        if self.sink_full_of_retries(id).is_some() {
            return Room::default();
        }
        let Some(node) = self.nodes.get(&lane.entry.node()) else {
            return Room::default();
        };
        if self.missing_table_from(node).is_some() {
            return Room::default();
        }
        let mut room =
            Room { records: BATCH_RECORDS, bytes: BATCH_BYTES.min(self.share() - lane.weight()) };
        let mut fit = |node: NodeId| {
            let node = &self.nodes[&node];
            let bounds = &node.settings().queue;
            room.records = if node.is_full() { 0 } else { room.records.min(bounds.records) };
            room.bytes = room.bytes.min(bounds.bytes);
        };
        match node.wiring.spec.role {
            Role::Source if node.paused || node.edit != Edit::Unaffected => return Room::default(),
            Role::Source => node.wiring.bounding_readers().for_each(fit),
            Role::Processor | Role::Sink => fit(lane.entry.node()),
        }
        room
    }

    /// Takes records in, whether or not there is room. On a lane that is gone it does nothing.
    pub fn admit(&mut self, lane_id: LaneId, mut arrival: Arrival, now: Time) {
        assert_eq!(arrival.batch.len(), arrival.positions.len(), "each record needs a position");
        let Some(entry) = self.lanes.get(&lane_id).map(|lane| lane.entry) else { return };
        let Some(wiring) = self.nodes.get(&entry.node()).map(|node| node.wiring.clone()) else {
            return;
        };
        let finished = &self.lanes[&lane_id].setup.finished;
        if arrival.positions.first().is_some_and(|&first| first < finished.end()) {
            arrival.retain(|position| !finished.contains(position));
        }
        self.mark_arrival(entry.node(), &mut arrival);
        let Arrival { batch, positions, next, failed, history } = arrival;
        self.dirty = true;
        let Some(issue) = self.lane_mut(lane_id).ledger.read(positions, next, now) else { return };
        let lane = self.lane_mut(lane_id);
        lane.last_admitted = now;
        lane.usual_arrival = batch.weight().max(lane.usual_arrival / 8 * 7);

        let mut tally = Tally::new(entry.node(), wiring, lane_id, now);
        if tally.role == Role::Source {
            self.read(&mut tally, &batch, issue, failed, &history);
        } else {
            self.restore(&mut tally, batch, issue, history);
        }
        self.conclude(tally);
    }

    /// Notes that the lane has no more input. The lane closes when a save finds it finished.
    pub fn end(&mut self, id: LaneId) {
        if let Some(lane) = self.lanes.get_mut(&id) {
            lane.ended = true;
            self.ended_lanes.insert(id);
            self.note_if_save_is_awaited(id);
            self.dirty = true;
        }
    }

    /// Stops a lane: it has no room for new records and gets no ticks, and its partial batches are
    /// sent on. Once its records have all finished, the next save gives a
    /// [`Drained`](crate::Completeness::Drained) cut.
    pub fn stop(&mut self, lane: LaneId) {
        self.attached(lane).into_iter().for_each(|attached| self.stop(attached));
        self.keep_stopped_after_roll(lane);
        if let Some(lane) = self.lanes.get_mut(&lane).filter(|lane| lane.reading == Reading::On) {
            lane.reading = Reading::Stopping;
            self.dirty = true;
        }
        self.note_if_save_is_awaited(lane);
    }

    /// Undoes [`stop`](Self::stop), unless the whole flow is draining.
    pub fn resume(&mut self, lane: LaneId) {
        self.attached(lane).into_iter().for_each(|attached| self.resume(attached));
        if let Some(lane) = self.lanes.get_mut(&lane).filter(|lane| lane.reading != Reading::Over)
            && !self.draining
        {
            lane.reading = Reading::On;
        }
    }

    pub fn is_stopped(&self, lane: LaneId) -> bool {
        self.lanes.get(&lane).is_none_or(|lane| lane.reading != Reading::On)
    }

    /// Stops every lane, for good.
    pub fn drain(&mut self) {
        self.draining = true;
        self.lanes().into_iter().for_each(|lane| self.stop(lane));
    }

    /// Forgets the lane, with its records and its uncommitted writes. Reports of its sessions will do
    /// nothing.
    pub fn withdraw(&mut self, lane: LaneId) {
        let Some(withdrawn) = self.lanes.remove(&lane) else { return };
        self.ended_lanes.remove(&lane);
        self.owed_mark_ticks.retain(|(_, owed)| *owed != lane);
        self.sessions.retain(|_, running| running.lane != lane);
        self.nodes.values_mut().for_each(|node| node.withdraw(lane));
        self.withdraw_writes(lane, &withdrawn);
    }

    /// The lanes that are open, oldest first.
    pub fn lanes(&self) -> Vec<LaneId> {
        let mut lanes: Vec<_> = self.lanes.keys().copied().collect();
        lanes.sort_unstable();
        lanes
    }

    /// Whether every lane has closed, but for those that fill tables.
    pub fn is_done(&self) -> bool {
        self.lanes.values().all(|lane| self.fills_tables(lane))
            && self.storable.is_empty()
            && self.storing.is_none()
    }

    /// Whether the flow is draining, and a cut has already said that nothing of the lane is left.
    pub fn is_drained_for_good(&self, lane: LaneId) -> bool {
        self.draining && self.lanes.get(&lane).is_some_and(|lane| lane.reading == Reading::Drained)
    }

    pub fn has_ended(&self, lane: LaneId) -> bool {
        self.lanes.get(&lane).is_none_or(|lane| lane.ended)
    }

    /// Whether none of the lane's flowfiles is left. Its state writes may be, until a save.
    pub fn is_empty(&self, lane: LaneId) -> bool {
        self.lanes.get(&lane).is_none_or(|lane| lane.records() == 0)
    }

    /// Whether the lane can get no further until a penalty is over, a table has loaded, or a
    /// version that failed its probation is replaced.
    pub fn is_quiet(&self, lane_id: LaneId) -> bool {
        self.lanes.get(&lane_id).is_none_or(|lane| {
            lane.running_records == 0
                && self.nodes.iter().all(|(&id, node)| {
                    let is_idle = (node.ready(lane_id) == 0
                        || self.waits_for_readers(node, lane_id))
                        && !self.is_last_tick_due(id, lane_id);
                    is_idle
                        || node.failed_probation().is_some()
                        || self.missing_table_from(node).is_some()
                })
        })
    }

    /// The lane's unfinished records, in order of position. This is for a source that forgets
    /// records one by one, and not up to a position.
    pub fn unfinished(&self, lane_id: LaneId) -> Vec<Unfinished> {
        let Some(lane) = self.lanes.get(&lane_id) else { return Vec::new() };
        let entry = lane.entry.node();
        let queued = self.nodes.get(&entry).and_then(|node| node.queues.get(&lane_id));
        let running = self
            .sessions
            .values()
            .filter(|running| (running.node, running.lane) == (entry, lane_id));
        let parcels = queued.into_iter().flat_map(|queue| queue.parcels());
        let mut tried = BTreeMap::new();
        for Parcel { tags, label, .. } in
            parcels.chain(running.flat_map(|running| &running.parcels))
        {
            if label.attempts > 0 || label.penalty.is_some() {
                let history = (label.attempts, label.penalty.map(|penalty| penalty.until));
                tried.extend(
                    tags.iter()
                        .filter_map(|tag| Some((lane.ledger.position(tag.ticket)?, history))),
                );
            }
        }
        let unfinished = |position| {
            let (attempts, penalized_until) = tried.get(&position).copied().unwrap_or_default();
            let penalized_until = penalized_until.map(|until| self.clock_offset().to_system(until));
            Unfinished { position, attempts, penalized_until }
        };
        lane.ledger.unfinished().map(unfinished).collect()
    }

    /// Each lane's part of the in-flight budget. It is at least 1, so that a lane with nothing in
    /// flight can always be read.
    pub(super) fn share(&self) -> usize {
        (self.in_flight / self.lanes.len().max(1)).max(1)
    }

    pub(super) fn is_being_read(&self, lane: &Lane) -> bool {
        let share = self.share();
        // While a session or a save is about to make more room, the lane waits until a whole arrival fits. Filling what
        // is left would split arrivals, and every piece costs about as much as a whole one.
        let frees_soon = lane.other_bytes > 0 && lane.load.penalized == 0 && lane.rolling.is_none();
        let wanted = if frees_soon { lane.usual_arrival.min(share / 2) } else { 0 };
        !lane.ended && lane.reading == Reading::On && lane.weight() + wanted < share
    }

    pub(super) fn reaches(&self, lane: &Lane, node: NodeId) -> bool {
        let entry = lane.entry.node();
        entry == node
            || self.nodes.get(&entry).is_some_and(|entry| entry.wiring.downstream.contains(&node))
    }

    pub(super) fn tell_finished(&mut self, lane: LaneId, now: Time) {
        let Some(lane) = self.lanes.get_mut(&lane) else { return };
        // The records of a crossing's lane are packs, which no source has read.
        let finished = lane.ledger.finished.drain(..).filter(|_| !lane.is_crossing);
        self.events.extend(
            finished.map(|(records, at)| Event::Finished { records, latency: now.since(at) }),
        );
    }

    fn read(
        &mut self,
        tally: &mut Tally,
        batch: &Batch,
        issue: Issue,
        failed: Vec<(usize, crate::RecordError)>,
        history: &[History],
    ) {
        let stats = &mut self.node_mut(tally.node).stats;
        stats.records_in += batch.len() as u64;
        stats.bytes_in += batch.content_size();

        let ids = history.iter().map(|history| history.id);
        let (good, tickets, parents) = if failed.is_empty() {
            (batch.clone(), issue.tickets(batch.len()), ids.collect())
        } else {
            let mut bad = failed.iter().map(|(row, _)| *row).peekable();
            let rows =
                Vec::from_iter((0..batch.len()).filter(|&row| bad.next_if_eq(&row).is_none()));
            (
                batch.select(rows.iter().copied()),
                rows.iter().map(|&row| issue.ticket(row)).collect(),
                rows.iter().filter_map(|&row| Some(history.get(row)?.id)).collect(),
            )
        };
        tally.attempts.passed += good.len() as u64;
        tally.attempts.has_worked |= !good.is_empty();
        let parents = Parents::single(parents);
        let shipment =
            Shipment { batch: good, tickets, gives_holds: true, parents, ..Shipment::default() };
        self.ship(tally, 0, shipment);
        if failed.is_empty() {
            return;
        }

        let failure = |(row, error)| Failure {
            row,
            id: None,
            ticket: issue.ticket(row),
            error,
            attempts: 1,
            came_by: None,
        };
        self.fail(tally, batch, failed.into_iter().map(failure).collect());
    }

    /// Queues records from the data directory, with the attempts and penalties that they were stored with.
    fn restore(&mut self, tally: &mut Tally, batch: Batch, issue: Issue, history: Vec<History>) {
        assert!(history.is_empty() || history.len() == batch.len(), "each record needs a history");
        let first = self.flowfile_ids(batch.len());
        let label = Label::new(crate::SUCCESS.into(), tally.now);
        let all = Parcel { tags: Tags::new(first, issue.tickets(batch.len())), batch, label };

        let mut parcels = Vec::new();
        let mut start = 0;
        let alike = |a: &History, b: &History| {
            (a.attempts, &a.came_by, a.arrived, a.penalized_until)
                == (b.attempts, &b.came_by, b.arrived, b.penalized_until)
        };
        for run in history.chunk_by(alike) {
            let History { attempts, came_by, arrived, penalized_until, .. } = run[0].clone();
            let (arrived, penalized_until) = self.steady_times(arrived, penalized_until, tally.now);
            let penalty = penalized_until.filter(|&until| until > tally.now);
            let penalty =
                penalty.map(|until| Penalty { until, after_error: attempts > 0, is_aside: false });
            let label = Label { attempts, penalty, ..Label::new(came_by, arrived) };
            parcels.push(Parcel { label, ..all.select(start..start + run.len()) });
            start += run.len();
        }

        tally.role = Role::Source;
        if self.tells_steps {
            let known = history.iter().map(|it| it.id).filter(|&id| id != History::NO_FLOWFILE);
            tally.transfers.push(Transfer {
                relationship: all.label.came_by.clone(),
                readers: [tally.wiring.spec.name.clone()].into(),
                batch: all.batch.clone(),
                first,
                parents: Parents::single(known.collect()),
                changes: Vec::new(),
                penalties: BTreeMap::new(),
            });
        }
        if history.is_empty() {
            parcels.push(all);
        }
        self.queue_new(tally.node, tally.lane, parcels, tally.now);
    }

    /// Converts a stored record's time of arrival and the end of its penalty to the steady clock.
    fn steady_times(&self, arrived: Time, until: Option<Time>, now: Time) -> (Time, Option<Time>) {
        let offset = self.system_clock.offset_when_it_showed(arrived, now);
        // An arrival in the future means that the clock was set back while no host ran. The penalty
        // moves back with the arrival, or it would last until the clock had caught up.
        let steady = offset.to_steady(arrived).min(now);
        (steady, until.map(|until| steady + until.since(arrived)))
    }
}
