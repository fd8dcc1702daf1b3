//! The partitions that this member reads, and the records that wait for room in their lanes.

use std::collections::{HashMap, VecDeque};
use std::slice::from_ref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_connector::{Arrival, Intake, Room};
use headrace_core::{Completeness, Cut, LaneId, LaneSetup, Position};

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::fetchers::Fetchers;
use super::lag::LagProbe;
use crate::PartitionId;
use crate::client::native::Run;
use crate::client::offsets::{self, Offsets};

/// The most that is taken off the fetch queue ahead of the flow, for all lanes together.
const BACKLOG: usize = 4 * 1024 * 1024;
/// How long one lane may keep the others from being read. Pausing it costs a second fetch of the
/// same records, so short pressure is ridden out.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often a damaged batch is fetched again. The network may have been at fault, or another
/// replica may have become the leader.
const REFETCH: Duration = Duration::from_secs(2);

pub struct Lanes {
    consumer: Arc<BaseConsumer>,
    fetchers: Arc<Fetchers>,
    intake: Arc<dyn Intake>,
    lanes: HashMap<PartitionId, Lane>,
    partitions: HashMap<LaneId, PartitionId>,
    /// The lanes that have a backlog or are paused, in the order of their turns.
    waiting: VecDeque<PartitionId>,
    /// The weight of all backlogs.
    weight: usize,
    /// When to look again for a lane that keeps the others from being read.
    next_review: Instant,
    /// It reports the lags in place of [`report_lag`](Self::report_lag), if the lanes carry marks.
    probe: Option<LagProbe>,
    /// The ends that became known only after partitions had been placed.
    late_ends: Offsets,
}

struct Lane {
    id: LaneId,
    /// The offset after the last record that was fetched, which is where fetching resumes.
    next: u64,
    /// With `until: end`, the first offset that is not to be read.
    end: Option<u64>,
    /// The offset of the first record that the flow has not finished.
    finished: u64,
    has_had_last_cut: bool,
    backlog: VecDeque<Arrival>,
    /// When the arrival at the front of the backlog got there.
    stuck_since: Instant,
    fetching: Fetching,
    /// Whether it is in [`Lanes::waiting`].
    waiting: bool,
    /// Why the batch at `next` could not be read when it was last fetched.
    damage: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fetching {
    On,
    /// Fetching is paused until the lane has room, and then resumes from `next`.
    Paused,
    /// Fetching is paused at a damaged batch, which is fetched again at this time.
    Blocked(Instant),
    /// All that is to be read has been fetched.
    Done,
}

impl Lanes {
    pub fn new(
        consumer: Arc<BaseConsumer>,
        fetchers: Arc<Fetchers>,
        intake: Arc<dyn Intake>,
        probe: Option<LagProbe>,
    ) -> Self {
        Self {
            consumer,
            fetchers,
            intake,
            lanes: HashMap::new(),
            partitions: HashMap::new(),
            waiting: VecDeque::new(),
            weight: 0,
            next_review: Instant::now(),
            probe,
            late_ends: Offsets::new(),
        }
    }

    pub fn open(
        &mut self,
        partition: &PartitionId,
        setup: LaneSetup,
        end: Option<u64>,
        fetching: Fetching,
    ) -> LaneId {
        let start = setup.finished.position().0;
        let id = self.intake.open(&partition.to_string(), LaneSetup { reports_lag: true, ..setup });
        self.probe.iter().for_each(|probe| probe.set(partition, id, start));
        let end = end.or(self.late_ends.get(partition).copied());
        let fetching = if end.is_some_and(|end| end == start) { Fetching::Done } else { fetching };
        if fetching == Fetching::Done {
            self.fetchers.pause(from_ref(partition));
        }
        let lane = Lane {
            id,
            next: start,
            end,
            finished: start,
            has_had_last_cut: false,
            backlog: VecDeque::new(),
            stuck_since: Instant::now(),
            fetching,
            waiting: true,
            damage: None,
        };
        self.partitions.insert(id, partition.clone());
        self.lanes.insert(partition.clone(), lane);
        self.waiting.push_back(partition.clone());
        id
    }

    /// Gives ends to the lanes that have none, and to those that open later.
    pub fn end_at(&mut self, ends: Offsets) {
        for (partition, lane) in self.lanes.iter_mut().filter(|(_, lane)| lane.end.is_none()) {
            lane.end = ends.get(partition).map(|&end| end.max(lane.next));
            if lane.end == Some(lane.next) {
                lane.fetching = Fetching::Done;
                self.fetchers.pause(from_ref(partition));
                if !std::mem::replace(&mut lane.waiting, true) {
                    self.waiting.push_back(partition.clone());
                }
            }
        }
        self.late_ends = ends;
    }

    /// Forgets a lane that has been revoked.
    pub fn close(&mut self, partition: &PartitionId) {
        let Some(lane) = self.lanes.remove(partition) else { return };
        self.partitions.remove(&lane.id);
        self.probe.iter().for_each(|probe| probe.remove(partition));
        self.waiting.retain(|waiting| waiting != partition);
        self.weight -= lane.backlog.iter().map(|arrival| arrival.batch.weight()).sum::<usize>();
    }

    pub fn id(&self, partition: &PartitionId) -> Option<LaneId> {
        self.lanes.get(partition).map(|lane| lane.id)
    }

    pub fn partition(&self, lane: LaneId) -> Option<&PartitionId> {
        self.partitions.get(&lane)
    }

    pub fn owned(&self) -> Vec<PartitionId> {
        self.lanes.keys().cloned().collect()
    }

    /// Whether all of every partition has been handed to the flow.
    pub fn have_ended(&self) -> bool {
        self.lanes.values().all(|lane| lane.fetching == Fetching::Done && !lane.waiting)
    }

    /// Whether the flow has finished with each of these partitions that has a lane, to its end.
    pub fn have_had_last_cuts(&self, partitions: &[PartitionId]) -> bool {
        partitions.iter().filter_map(|id| self.lanes.get(id)).all(|lane| lane.has_had_last_cut)
    }

    /// Notes how far a lane has finished. Returns its partition, unless the lane is closed.
    pub fn note_cut(&mut self, cut: &Cut) -> Option<&PartitionId> {
        let partition = self.partitions.get(&cut.lane)?;
        let lane = self.lanes.get_mut(partition)?;
        lane.finished = cut.finished.position().0;
        lane.has_had_last_cut |= cut.completeness == Completeness::Last;
        self.probe.iter().for_each(|probe| probe.set(partition, cut.lane, lane.finished));
        Some(partition)
    }

    pub fn report_lag(&self, known_end: impl Fn(&PartitionId) -> Option<u64>) {
        for (partition, lane) in self.lanes.iter().filter(|_| self.probe.is_none()) {
            if let Some(end) = known_end(partition) {
                self.intake.report_lag(lane.id, end.saturating_sub(lane.finished));
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.weight >= BACKLOG
    }

    /// Whether the consumer has gone back to `offset` by itself, as it does when a topic is replaced.
    pub fn went_back(&self, partition: &PartitionId, offset: u64) -> bool {
        self.lanes.get(partition).is_some_and(|it| it.fetching == Fetching::On && offset < it.next)
    }

    pub fn push_records(&mut self, partition: &PartitionId, run: Run) {
        let Run { batch, offsets: positions } = run;
        let next = Position(positions.last().map_or(0, |last| last.0 + 1));
        self.push(partition, Arrival { batch, positions, next, ..Arrival::default() });
    }

    /// Advances the lane to `offset`, past offsets that hold no record for us, such as the marker
    /// that ends a transaction.
    pub fn push_end(&mut self, partition: &PartitionId, offset: u64) {
        if self
            .lanes
            .get(partition)
            .is_some_and(|lane| offset > lane.next || lane.end.is_some_and(|end| offset >= end))
        {
            self.push(partition, Arrival { next: Position(offset), ..Arrival::default() });
        }
    }

    /// Has every lane that is fetching seek to where it is, at the next [`admit`](Self::admit).
    ///
    /// Before a rebalance, librdkafka pauses all partitions at the positions that it last noted. It
    /// notes one only after a batch has been taken, so a partition that this member keeps could
    /// otherwise fetch its last batch again, and seem to have gone back.
    pub fn reposition(&mut self) {
        let mut paused = Vec::new();
        for (partition, lane) in self.lanes.iter_mut().filter(|it| it.1.fetching == Fetching::On) {
            lane.fetching = Fetching::Paused;
            if !std::mem::replace(&mut lane.waiting, true) {
                self.waiting.push_back(partition.clone());
            }
            paused.push(partition.clone());
        }
        self.fetchers.pause(&paused);
    }

    /// Stops the lane before a damaged batch. What it has fetched so far still goes to the flow.
    pub fn block(&mut self, partition: &PartitionId, cause: &str) {
        if let Some(lane) = self.lanes.get_mut(partition).filter(|it| it.fetching == Fetching::On) {
            self.fetchers.pause(from_ref(partition));
            lane.fetching = Fetching::Blocked(Instant::now() + REFETCH);
            lane.damage = Some(format!(
                "Kafka sent a batch that cannot be read ({cause}). The partition stops at offset \
                 {} until the batch is intact, or the group's offset is moved past it",
                lane.next
            ));
        }
    }

    /// Lets each blocked lane fetch its damaged batch again, once its wait is over.
    pub fn unblock(&mut self) {
        for (partition, lane) in &mut self.lanes {
            if matches!(lane.fetching, Fetching::Blocked(until) if until <= Instant::now()) {
                lane.fetching = Fetching::Paused;
                if !std::mem::replace(&mut lane.waiting, true) {
                    self.waiting.push_back(partition.clone());
                }
            }
        }
    }

    /// Describes the damaged batch that a lane is stopped at, once the lane has handed the flow all
    /// the records before it.
    pub fn damage(&self) -> Option<&str> {
        let stopped = self.lanes.values().filter(|lane| lane.backlog.is_empty());
        stopped.filter_map(|lane| lane.damage.as_deref()).min()
    }

    fn push(&mut self, partition: &PartitionId, mut arrival: Arrival) {
        let Some(lane) = self.lanes.get_mut(partition).filter(|it| it.fetching == Fetching::On)
        else {
            return;
        };
        if let Some(end) = lane.end.filter(|&end| arrival.next.0 >= end) {
            let wanted = arrival.positions.partition_point(|position| position.0 < end);
            arrival = split_off(&mut arrival, wanted);
            arrival.next = Position(end.max(lane.next));
            lane.fetching = Fetching::Done;
            self.fetchers.pause(from_ref(partition));
        }
        if lane.backlog.is_empty() {
            lane.stuck_since = Instant::now();
        }
        (lane.next, lane.damage) = (arrival.next.0, None);
        self.weight += arrival.batch.weight();
        match lane.backlog.back_mut().filter(|_| arrival.batch.is_empty()) {
            Some(last) => last.next = arrival.next,
            None => lane.backlog.push_back(arrival),
        }
        if !std::mem::replace(&mut lane.waiting, true) {
            self.waiting.push_back(partition.clone());
        }
    }

    /// Gives the flow as much as it has room for. A lane that got some goes to the back of the line.
    pub fn admit(&mut self) {
        if self.waiting.is_empty() {
            return;
        }
        let (mut served, mut resumed_at_zero) = (Vec::new(), Vec::new());
        let ids = Vec::from_iter(self.waiting.iter().map(|partition| self.lanes[partition].id));
        let have_room = self.intake.have_room(&ids);
        for (partition, has_room) in std::mem::take(&mut self.waiting).into_iter().zip(have_room) {
            let lane = self.lanes.get_mut(&partition).expect("a lane that closes leaves the line");
            let admitted =
                if has_room || lane.starts_empty() { lane.admit(&*self.intake) } else { 0 };
            self.weight -= admitted;
            if lane.backlog.is_empty() {
                match lane.fetching {
                    Fetching::On | Fetching::Blocked(_) => {}
                    Fetching::Done => self.intake.end(lane.id),
                    Fetching::Paused if self.intake.room(lane.id).is_empty() => {}
                    Fetching::Paused => {
                        let resume = || lane.resume(&self.consumer, &partition);
                        self.fetchers.reposition(from_ref(&partition), resume);
                        if lane.fetching == Fetching::On && lane.next == 0 {
                            resumed_at_zero.push(partition.clone());
                        }
                    }
                }
            }
            lane.waiting = !lane.backlog.is_empty() || lane.fetching == Fetching::Paused;
            match (lane.waiting, admitted) {
                (false, _) => {}
                (true, 0) => self.waiting.push_back(partition),
                (true, _) => served.push(partition),
            }
        }
        self.waiting.extend(served);
        wake_fetchers(&self.consumer, resumed_at_zero);
    }

    /// Pauses the lanes that have filled the backlog and do not move, if another could be read.
    pub fn make_way(&mut self) {
        if !self.is_full() || Instant::now() < self.next_review {
            return;
        }
        self.next_review = Instant::now() + PATIENCE / 4;
        let starved = |lane: &Lane| {
            !lane.waiting && lane.fetching == Fetching::On && !self.intake.room(lane.id).is_empty()
        };
        if !self.lanes.values().any(starved) {
            return;
        }
        // Paused lanes keep at most half of the backlog's limit between them, so they can never fill it.
        let share = BACKLOG / 2 / self.lanes.len();
        for (partition, lane) in &mut self.lanes {
            if !lane.backlog.is_empty() && lane.stuck_since.elapsed() >= PATIENCE {
                self.weight -= lane.set_aside(&self.fetchers, partition, share);
            }
        }
    }
}

impl Lane {
    /// Whether the first arrival of the backlog has no records, and so needs no room.
    fn starts_empty(&self) -> bool {
        self.backlog.front().is_some_and(|first| first.batch.is_empty())
    }

    /// Gives the flow as much of the backlog as it has room for, and returns the weight of that.
    fn admit(&mut self, intake: &dyn Intake) -> usize {
        let mut admitted = 0;
        while let Some(first) = self.backlog.front_mut() {
            let rows = rows_within(first, intake.room(self.id));
            let arrival = if rows == first.batch.len() {
                self.stuck_since = Instant::now();
                self.backlog.pop_front().unwrap_or_default()
            } else if rows > 0 {
                split_off(first, rows)
            } else {
                break;
            };
            admitted += arrival.batch.weight();
            intake.admit(self.id, arrival);
        }
        admitted
    }

    /// Stops fetching, and drops all of the backlog past `keep` bytes. Returns the weight dropped.
    fn set_aside(&mut self, fetchers: &Fetchers, partition: &PartitionId, keep: usize) -> usize {
        let mut kept = 0;
        let past_share = |arrival: &Arrival| {
            kept += arrival.batch.weight();
            kept > keep
        };
        let Some(first) = self.backlog.iter().position(past_share) else { return 0 };
        if self.fetching == Fetching::On {
            fetchers.pause(from_ref(partition));
        }
        (self.fetching, self.damage) = (Fetching::Paused, None);
        self.next = self.backlog[first].positions[0].0;
        self.backlog.drain(first..).map(|arrival| arrival.batch.weight()).sum()
    }

    /// Resumes fetching at `next`. If this fails, the lane stays paused and the next `admit` tries again.
    fn resume(&mut self, consumer: &BaseConsumer, partition: &PartitionId) {
        let next = offsets::at(self.next);
        let seek = || consumer.seek(&partition.topic, partition.number, next, offsets::TIMEOUT);
        let resumed = seek()
            .and_then(|()| consumer.resume(&offsets::list_of([partition])))
            // An idle fetcher sleeps through a resume for up to a second. A seek wakes it, unless
            // it is to offset 0.
            .and_then(|()| seek());
        match resumed {
            Ok(()) => self.fetching = Fetching::On,
            Err(error) => tracing::debug!("cannot resume {partition} yet: {error}"),
        }
    }
}

/// Wakes the threads that fetch these partitions, by giving each a request to send.
///
/// A seek to `Offset::Beginning` would wake them too, but is not safe. If another seek or a pause
/// overtakes its look-up, librdkafka repeats the look-up later, and fetches from the beginning again.
fn wake_fetchers(consumer: &Arc<BaseConsumer>, partitions: Vec<PartitionId>) {
    if !partitions.is_empty() {
        let consumer = consumer.clone();
        // If this fails, the fetchers wake by themselves.
        let _ = headrace_threads::spawn("kafka-wake", move || {
            drop(offsets::ends(&consumer, &partitions))
        });
    }
}

/// How many of the first records fit. The last of them may overshoot the bytes.
fn rows_within(arrival: &Arrival, room: Room) -> usize {
    let rows = arrival.batch.len().min(room.records);
    if arrival.batch.weight() <= room.bytes {
        return rows;
    }
    let mut weight = 0;
    let filled = arrival.batch.iter().take(rows).position(|record| {
        weight += record.weight();
        weight >= room.bytes
    });
    filled.map_or(rows, |last| last + 1)
}

/// Removes the first `rows` records from `arrival`, and returns them as an arrival of their own.
fn split_off(arrival: &mut Arrival, rows: usize) -> Arrival {
    let next = arrival.positions.get(rows).copied().unwrap_or(arrival.next);
    let positions = arrival.positions.drain(..rows).collect();
    let batch = arrival.batch.select(0..rows);
    arrival.batch = arrival.batch.select(rows..arrival.batch.len());
    Arrival { batch, positions, next, ..Arrival::default() }
}
