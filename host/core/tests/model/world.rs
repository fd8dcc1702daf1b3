//! Drives a flow as threads might, in any order, and checks every step against the account.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use headrace_core::{
    Arrival, Batch, BatchBuilder, Content, Event, FAILURE, Flow, FlowFileId, Graph, LaneId,
    MemoryBlobs, NodeId, Position, RecordError, Resources, Role, Session, Time,
};

use crate::account::{Account, Token, number};
use crate::guest::{Guest, keeps_order};
use crate::shapes::{FOR_EVER, Shape};
use crate::source::Source;

const MAX_STEPS: usize = 400_000;

/// A lane, a node, a key and a path.
type Stream = (LaneId, Arc<str>, Vec<u8>, Vec<(String, u32)>);

pub struct World {
    shape: Shape,
    graph: Graph,
    flow: Flow,
    source: Source,
    rng: Rng,
    now: Time,
    account: Account,
    sessions: Vec<Session>,
    last_place: BTreeMap<Stream, Vec<u64>>,
    /// The nodes that have been offered a lane's last tick.
    last_ticks: BTreeSet<(LaneId, Arc<str>)>,
}

impl World {
    pub fn new(shape: Shape, rng: Rng) -> Self {
        let graph = Graph::new(shape.nodes.clone()).unwrap();
        let now = Time::from_millis(1_000_000);
        let source = Source::new(&shape, now);
        let flow = start_flow(&graph, &shape, &source, now);
        let (account, sessions, last_place, last_ticks) = Default::default();
        Self { shape, graph, flow, source, rng, now, account, sessions, last_place, last_ticks }
    }

    pub fn run(mut self) {
        let give_up = self.now + FOR_EVER / 2;
        for _ in 0..MAX_STEPS {
            if self.flow.is_done() && self.source.has_committed(2 * self.shape.records) {
                assert!(self.account.unstored.values().all(|writes| writes.is_empty()));
                return;
            }
            if !self.step() {
                let due = self.nodes().into_iter().filter_map(|node| self.flow.due(node));
                let due = due.chain(self.source.deadline()).min().filter(|&due| due < give_up);
                self.now = due.unwrap_or_else(|| panic!("deadlock in {}", self.describe()));
            }
            self.take_events();
            if let Some(ceiling) = self.shape.ceiling {
                // The ceiling is for records, which with so small a budget weigh less than their parcels.
                let nodes = self.flow.node_statuses(self.now);
                let ceiling = ceiling + nodes.iter().map(|node| node.queue.overhead).sum::<usize>();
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
            0 if self.shape.faults > 0 && self.rng.bool() => self.revoke(),
            0 if self.shape.faults > 0 => self.crash(),
            1 => self.flow.rewire(&self.graph, self.shape.in_flight, self.now),
            2 if self.rng.u8(..10) == 0 => {
                self.flow.reloaded(self.rng.choice(self.nodes()).unwrap())
            }
            3..10 => self.now = self.now + Duration::from_millis(self.rng.u64(..40)),
            _ => {}
        }
        let mut actions = [
            Self::open,
            Self::read,
            Self::offer,
            Self::finish,
            Self::save,
            Self::poll_source,
            Self::end_transaction,
        ];
        self.rng.shuffle(&mut actions);
        actions.into_iter().any(|action| action(self))
    }

    fn read(&mut self) -> bool {
        let lanes = self.source.partitions.iter().enumerate();
        let lanes = lanes.filter_map(|(index, partition)| Some((index, partition.lane.ok()?)));
        let readable: Vec<_> =
            lanes.filter(|(_, lane)| !self.flow.room(*lane).is_empty()).collect();
        let Some((index, lane)) = self.rng.choice(readable) else { return false };
        let first = self.source.partitions[index].next;
        let room = self.flow.room(lane);
        let most = room.records.min(room.bytes.div_ceil(600)).min(self.rng.usize(1..30)) as u64;
        let end = self.shape.records.min(first + most);

        let (mut builder, mut arrival) = (BatchBuilder::default(), Arrival::default());
        for record in first..end {
            let debt = self.account.debt();
            let partition = &mut self.source.partitions[index];
            let is_committed = partition.start.contains(Position(2 * record));
            partition.debts.insert(2 * record, debt);
            let place = Some(vec![record]);
            let token = Token {
                debts: [debt].into(),
                place,
                is_poison: record % 11 == 5,
                is_committed,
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
            } else if !is_committed {
                self.account.add(&[debt].into(), self.readers("source", 0));
            }
        }
        self.source.partitions[index].next = end;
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
        if !self.source.has(session.lane()) {
            let everything: Vec<_> = (0..session.batch().len() as u32).collect();
            self.flow.finish(session.close_delivery(&everything), self.now);
            assert!(self.flow.poll_event().is_none(), "a late report must do nothing");
            return true;
        }

        let (node, lane, inputs) =
            (session.node().clone(), session.lane(), session.batch().clone());
        let scope = headrace_core::Scope {
            node: node.name.clone(),
            lane: session.lane_name().text().clone(),
        };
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
        for row in report.taken().filter(|_| node.stateful) {
            let debts = self.account.token(inputs.get(row as usize)).debts;
            self.account.taken.entry(scope.clone()).or_default().push_back(debts);
        }
        for row in report.settled().filter(|_| node.role == Role::Sink) {
            let debts = self.account.token(inputs.get(row)).debts;
            self.source.written(&debts, &mut self.account);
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

    fn open(&mut self) -> bool {
        self.source.open(&mut self.flow, &mut self.account)
    }

    fn save(&mut self) -> bool {
        self.source.save(&mut self.flow, &mut self.account, self.now)
    }

    fn poll_source(&mut self) -> bool {
        self.source.poll(&mut self.flow, self.now)
    }

    fn end_transaction(&mut self) -> bool {
        let chance = (&mut self.rng, &mut self.shape.faults);
        self.source.end_transaction((&mut self.flow, &mut self.account), chance, self.now)
    }

    fn revoke(&mut self) {
        if let Ok(lane) = self.rng.choice(&self.source.partitions).unwrap().lane {
            self.shape.faults -= 1;
            self.source.revoke(lane, &mut self.flow);
        }
    }

    fn crash(&mut self) {
        self.shape.faults -= 1;
        self.source.crash(&mut self.account, &mut self.rng, self.now);
        self.flow = start_flow(&self.graph, &self.shape, &self.source, self.now);
        (self.sessions, self.last_place, self.last_ticks) = Default::default();
    }
}

fn start_flow(graph: &Graph, shape: &Shape, source: &Source, now: Time) -> Flow {
    let (state, blobs) = (source.state.clone(), Arc::new(MemoryBlobs));
    let resources = Resources { state, blobs, first_flowfile: FlowFileId(0) };
    let mut flow = Flow::new(graph, shape.in_flight, resources, now);
    flow.tell_steps(true);
    flow
}
