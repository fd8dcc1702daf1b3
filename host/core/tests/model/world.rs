//! Drives a flow as threads might, in any order, and checks every step against the account.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use headrace_core::{
    Arrival, Batch, BatchBuilder, Checkpoint, Content, Entry, Event, FAILURE, Flow, FlowFileId,
    Graph, LaneId, MemoryBlobs, MemoryState, NodeId, Position, RecordError, Resources, Role,
    Session, StateStore, Time,
};

use crate::account::{Account, Debt, Token, number};
use crate::guest::{Guest, keeps_order};
use crate::shapes::{FOR_EVER, Shape};

const MAX_STEPS: usize = 400_000;

struct Partition {
    name: String,
    lane: LaneId,
    /// The next record to read, and the first that is not committed. Record `n` is at offset `2n`.
    next: u64,
    committed: u64,
    /// Of the records read in this tenure, by offset.
    debts: BTreeMap<u64, Debt>,
}

/// A lane, a node, a key and a path.
type Stream = (LaneId, Arc<str>, Vec<u8>, Vec<(String, u32)>);

pub struct World {
    shape: Shape,
    graph: Graph,
    flow: Flow,
    state: Arc<MemoryState>,
    rng: Rng,
    now: Time,
    account: Account,
    partitions: Vec<Partition>,
    sessions: Vec<Session>,
    storing: Option<Arc<Checkpoint>>,
    last_place: BTreeMap<Stream, Vec<u64>>,
    /// The nodes that have been offered a lane's last tick.
    last_ticks: BTreeSet<(LaneId, Arc<str>)>,
}

impl World {
    pub fn new(shape: Shape, rng: Rng) -> Self {
        let graph = Graph::new(shape.nodes.clone()).unwrap();
        let state = Arc::new(MemoryState::default());
        let resources = Resources {
            state: state.clone(),
            blobs: Arc::new(MemoryBlobs),
            first_flowfile: FlowFileId(0),
        };
        let now = Time::from_millis(1_000_000);
        let mut flow = Flow::new(&graph, shape.in_flight, resources, now);
        flow.tell_steps(true);
        let source = Entry::Source(flow.node("source").unwrap());
        let partition = |index| {
            let name = format!("p{index}");
            Partition {
                lane: flow.open(source, &name),
                name,
                next: 0,
                committed: 0,
                debts: BTreeMap::new(),
            }
        };
        let partitions = (0..shape.lanes).map(partition).collect();
        let (account, sessions, storing, last_place, last_ticks) = Default::default();
        Self {
            shape,
            graph,
            flow,
            state,
            rng,
            now,
            account,
            partitions,
            sessions,
            storing,
            last_place,
            last_ticks,
        }
    }

    pub fn run(mut self) {
        let give_up = self.now + FOR_EVER / 2;
        for _ in 0..MAX_STEPS {
            if self.flow.is_done() {
                let end = 2 * self.shape.records;
                assert!(self.partitions.iter().all(|partition| partition.committed == end));
                assert!(self.account.unstored.values().all(|writes| writes.is_empty()));
                return;
            }
            if !self.step() {
                let due = self.nodes().into_iter().filter_map(|node| self.flow.due(node)).min();
                let due = due.filter(|&due| due < give_up);
                self.now = due.unwrap_or_else(|| panic!("deadlock in {}", self.describe()));
            }
            self.take_events();
            if let Some(ceiling) = self.shape.ceiling {
                assert!(
                    self.flow.lane_statuses().iter().all(|lane| lane.bytes < ceiling),
                    "{}",
                    self.describe()
                );
            }
        }
        panic!("no end to {}", self.describe());
    }

    fn describe(&self) -> String {
        let nodes = self.flow.node_statuses(self.now);
        let nodes = nodes
            .iter()
            .map(|node| format!("\n{:?}\n    {:?} {:?}", node.spec, node.condition, node.queue));
        format!("{:?}{}", self.flow.lane_statuses(), nodes.collect::<String>())
    }

    fn nodes(&self) -> Vec<NodeId> {
        self.flow.nodes().filter(|(_, spec)| spec.role != Role::Source).map(|(id, _)| id).collect()
    }

    /// Does one of the things that could happen now, if there is any.
    fn step(&mut self) -> bool {
        match self.rng.u8(..100) {
            0 if self.shape.revokes > 0 => self.revoke(),
            1 => self.flow.rewire(&self.graph, self.shape.in_flight, self.now),
            2 if self.rng.u8(..10) == 0 => {
                self.flow.reloaded(self.rng.choice(self.nodes()).unwrap())
            }
            3..10 => self.now = self.now + Duration::from_millis(self.rng.u64(..40)),
            _ => {}
        }
        let mut actions = [Self::read, Self::offer, Self::finish, Self::checkpoint];
        self.rng.shuffle(&mut actions);
        actions.into_iter().any(|action| action(self))
    }

    fn read(&mut self) -> bool {
        let readable = |&index: &usize| !self.flow.room(self.partitions[index].lane).is_empty();
        let readable: Vec<_> = (0..self.partitions.len()).filter(readable).collect();
        let Some(index) = self.rng.choice(readable) else { return false };
        let (lane, first) = (self.partitions[index].lane, self.partitions[index].next);
        let room = self.flow.room(lane);
        let most = room.records.min(room.bytes.div_ceil(600)).min(self.rng.usize(1..30)) as u64;
        let end = self.shape.records.min(first + most);

        let (mut builder, mut arrival) = (BatchBuilder::default(), Arrival::default());
        for record in first..end {
            let debt = self.account.debt();
            self.partitions[index].debts.insert(2 * record, debt);
            let place = Some(vec![record]);
            let token = Token {
                debts: [debt].into(),
                place,
                is_poison: record % 11 == 5,
                ..Token::default()
            };
            let key = [self.rng.u8(..self.shape.keys)];
            let key = (self.shape.keys == 1 || self.rng.u8(..8) > 0).then_some(&key[..]);
            builder.push(Content::Bytes(&self.account.mint(token)), key, None);
            builder.attribute("colour", self.rng.choice(["red", "green"]).unwrap());
            arrival.positions.push(Position(2 * record));
            if self.rng.u8(..40) == 0 {
                arrival
                    .failed
                    .push(((record - first) as usize, RecordError::invalid("unreadable")));
            } else {
                self.account.add(&[debt].into(), self.readers("source", 0));
            }
        }
        self.partitions[index].next = end;
        self.flow.admit(
            lane,
            Arrival { batch: builder.finish(), next: Position(2 * end), ..arrival },
            self.now,
        );
        if end == self.shape.records {
            self.flow.end(lane);
        }
        true
    }

    fn offer(&mut self) -> bool {
        let mut nodes = self.nodes();
        self.rng.shuffle(&mut nodes);
        for node in nodes {
            let is_due = self.flow.due(node).is_some_and(|due| due <= self.now);
            let session = self.flow.offer(node, self.now);
            assert!(is_due || session.is_none(), "its thread would have slept through this");
            if let Some(session) = session {
                self.check_ticks(&session);
                self.sessions.push(session);
            }
            if is_due {
                return true;
            }
        }
        false
    }

    fn check_ticks(&mut self, session: &Session) {
        let node = self.graph.index_of(&session.node().name).unwrap();
        let place = (session.lane(), session.node().name.clone());
        for record in session.batch().iter() {
            if record.content() == (Content::Tick { last: true }) {
                self.last_ticks.insert(place.clone());
            } else if !self.graph.downstream(node).contains(&node) {
                assert!(!self.last_ticks.contains(&place), "a record came after the last tick");
            }
        }
    }

    fn finish(&mut self) -> bool {
        let Some(index) = self.rng.choice(0..self.sessions.len()) else { return false };
        let session = self.sessions.swap_remove(index);
        if !self.partitions.iter().any(|partition| partition.lane == session.lane()) {
            let everything: Vec<_> = (0..session.batch().len() as u32).collect();
            self.flow.finish(session.close_delivery(&everything), self.now);
            assert!(self.flow.poll_event().is_none(), "a late report must do nothing");
            return true;
        }

        let (node, lane, inputs) =
            (session.node().clone(), session.lane(), session.batch().clone());
        let scope =
            headrace_core::Scope { node: node.name.clone(), lane: session.lane_name().clone() };
        let ordered: Vec<_> = (0..inputs.len()).map(|row| keeps_order(&session, row)).collect();
        let habits = self.shape.habits[&*node.name];
        let mut guest = Guest {
            habits,
            account: &mut self.account,
            rng: &mut self.rng,
            writes: BTreeMap::new(),
        };
        let report = guest.run(session);
        let mut writes = guest.writes;

        for write in report.writes() {
            let write = writes.remove(&number(write.value.as_ref().unwrap())).unwrap();
            self.account.add(&write.keeps, 1);
            self.account.unstored.entry(scope.clone()).or_default().push_back(write);
        }
        for relationship in 0..node.relationships.len() {
            self.count(&report.outputs(relationship), self.readers(&node.name, relationship));
        }
        self.count(&inputs.select(report.settled()), -1);
        for record in report.settled().filter(|&row| ordered[row]).map(|row| inputs.get(row)) {
            let Token { place: Some(place), path, .. } = self.account.token(record) else {
                continue;
            };
            let Some(key) = record.key() else { continue };
            // A sink sends on the token that it got, so two paths can look like one.
            if self
                .shape
                .nodes
                .iter()
                .any(|other| other.role == Role::Sink && self.readers(&other.name, 0) > 0)
            {
                continue;
            }
            let before =
                self.last_place.insert((lane, node.name.clone(), key.into(), path), place.clone());
            assert!(before < Some(place), "a record overtook one with its key in {}", node.name);
        }
        self.flow.finish(report, self.now);
        true
    }

    /// Whether a failed record leaves its node is the flow's decision, which it tells in a step.
    fn take_events(&mut self) {
        while let Some(event) = self.flow.poll_event() {
            let Event::Step(step) = event else { continue };
            for failed in
                step.transfers.iter().filter(|transfer| *transfer.relationship == *FAILURE)
            {
                let node = &self.graph.nodes()[self.graph.index_of(&step.node).unwrap()];
                let readers = self.readers(&step.node, node.relationships.len());
                assert!(readers > 0 && node.settings.hold.is_empty());
                self.count(&failed.batch, readers - i64::from(step.role != Role::Source));
            }
        }
    }

    fn count(&mut self, batch: &Batch, copies: i64) {
        for record in batch.iter() {
            self.account.add(&self.account.token(record).debts, copies);
        }
    }

    fn readers(&self, node: &str, relationship: usize) -> i64 {
        let node = self.graph.index_of(node).unwrap();
        self.graph
            .edges()
            .iter()
            .filter(|edge| (edge.from, edge.relationship) == (node, relationship))
            .count() as i64
    }

    fn checkpoint(&mut self) -> bool {
        if let Some(checkpoint) = self.storing.take() {
            self.state.store(&checkpoint.writes, 0).unwrap();
            self.flow.stored();
            for &(lane, Position(offset)) in &checkpoint.watermarks {
                let partition = self.partitions.iter_mut().find(|partition| partition.lane == lane);
                partition.into_iter().for_each(|partition| partition.committed = offset);
            }
            return true;
        }
        let wanted = self.flow.wants_checkpoint();
        self.storing = self.flow.checkpoint(self.now);
        if let Some(checkpoint) = self.storing.clone() {
            self.check(&checkpoint);
        }
        wanted
    }

    fn check(&mut self, checkpoint: &Checkpoint) {
        let mut taken = Vec::new();
        for writes in &checkpoint.writes {
            for write in &writes.writes {
                let oldest =
                    self.account.unstored.get_mut(&writes.scope).unwrap().pop_front().unwrap();
                assert_eq!(
                    oldest.debt,
                    number(write.value.as_ref().unwrap()),
                    "stored out of order"
                );
                self.account.stored.insert((writes.scope.clone(), oldest.key), oldest.debt);
                self.account.add(&oldest.keeps, -1);
                taken.push(oldest.debt);
            }
        }
        assert!(
            taken.iter().all(|&write| self.account.is_paid(write)),
            "stored before its record finished"
        );
        for &(lane, Position(offset)) in &checkpoint.watermarks {
            let partition =
                self.partitions.iter().find(|partition| partition.lane == lane).unwrap();
            assert!(offset >= partition.committed && offset <= 2 * partition.next);
            let mut passed = partition.debts.range(..offset);
            assert!(
                passed.all(|(_, &debt)| self.account.is_paid(debt)),
                "an offset passed unfinished work"
            );
        }
    }

    /// Takes a partition away at once, and gives it back at its committed offset.
    fn revoke(&mut self) {
        self.shape.revokes -= 1;
        let source = Entry::Source(self.flow.node("source").unwrap());
        let partition = self.rng.choice(&mut self.partitions).unwrap();
        self.flow.withdraw(partition.lane);
        self.account.unstored.retain(|scope, _| *scope.lane != partition.name);
        partition.lane = self.flow.open(source, &partition.name);
        partition.next = partition.committed / 2;
        partition.debts.clear();
    }
}
