//! Drives a flow as threads might, in any order, and compares its outputs with the expected ones.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use headrace_core::{
    Flow, FlowFileId, Graph, InputProcessor, LaneName, MemoryBlobs, NodeId, PartKind, Report,
    Resources, Role, Sealing, Session, Time, Transport, UnpackProcessor,
};

use crate::guests::{Filters, for_each, split, text, window};
use crate::input::{LARGE, SMALL, SourceRecord, expected, random_lane};
use crate::logs::{Bug, Log, Logs};

const MAX_STEPS: usize = 300_000;

pub struct World {
    graph: Graph,
    in_flight: usize,
    flow: Flow,
    logs: Logs,
    rng: Rng,
    now: Time,
    /// How many more revokes, crashes and rewinds there may be.
    faults: usize,
    sessions: Vec<Session>,
    expected: Vec<String>,
}

impl World {
    pub fn new(mut rng: Rng, transport: Transport, bug: Option<Bug>) -> Self {
        let count = if transport == Transport::SameLane { 1 } else { rng.usize(2..=4) };
        let lanes: Vec<_> = (0..count).map(|_| random_lane(&mut rng)).collect();
        // Lanes that commit in transactions are the partitions of two sources.
        let name = |index: usize| match transport {
            Transport::Source => {
                LaneName::new(&format!("in{}", index % 2), &format!("topic/{}", index / 2))
            }
            _ => LaneName::new(&format!("in{index}"), ""),
        };
        let log =
            |(index, records): (usize, &Vec<_>)| Log::new(name(index), messages(index, records));
        let mut logs: Vec<_> = lanes.iter().enumerate().map(log).collect();
        let mut sources: Vec<_> = (0..count).map(|index| name(index).source().to_owned()).collect();
        sources.sort();
        sources.dedup();
        let mut sealing = None;
        if transport == Transport::Source {
            sealing = rng.choice([Sealing::AtAnyCut, Sealing::WhenDrained]);
            for crossing in ["small", "large"].map(|node| PartKind::Crossing.name(node)) {
                let partition = |index| LaneName::new(&crossing, &format!("topic/{index}"));
                logs.extend(
                    (0..rng.usize(1..=3)).map(|index| Log::new(partition(index), Vec::new())),
                );
            }
        }

        let (graph, now) =
            (crate::flows::graph(&mut rng, &sources, transport), Time::from_millis(1_000_000));
        let (in_flight, faults) = (*rng.choice(&[1, 30_000, 1 << 30]).unwrap(), rng.usize(..8));
        let mut logs = Logs::new(logs, sealing, bug);
        logs.restart(&mut rng, now);
        let flow = start_flow(&graph, in_flight, &logs, FlowFileId(0), now);
        Self {
            graph,
            in_flight,
            flow,
            logs,
            rng,
            now,
            faults,
            sessions: Vec::new(),
            expected: expected(&lanes),
        }
    }

    pub fn run(mut self) {
        for _ in 0..MAX_STEPS {
            if self.flow.is_done() && self.logs.are_all_finished() {
                return self.check();
            }
            if !self.step() {
                let due = self.nodes().into_iter().filter_map(|node| self.flow.due(node));
                self.now = due.chain(self.logs.deadline()).min().expect("nothing can happen");
            }
            while self.flow.poll_event().is_some() {}
        }
        panic!(
            "no end to {:#?}\n{:#?}",
            self.flow.lane_statuses(),
            self.flow.node_statuses(self.now)
        );
    }

    fn check(mut self) {
        self.logs.outputs.sort();
        // At least once, an output can repeat, but only with the same value.
        if self.logs.sealing != Some(Sealing::WhenDrained) {
            self.logs.outputs.dedup();
        }
        assert_eq!(self.logs.outputs, self.expected);
        let entries = self.logs.state.entries(0);
        assert!(
            entries.iter().all(|(scope, ..)| !scope.node.ends_with("(crossing)")),
            "a pack was left"
        );
    }

    fn nodes(&self) -> Vec<NodeId> {
        self.flow.nodes().filter(|(_, spec)| spec.role != Role::Source).map(|(id, _)| id).collect()
    }

    /// Does one of the things that could happen now, if there is any.
    fn step(&mut self) -> bool {
        match self.rng.u16(..300) {
            0 if self.faults > 0 => self.crash(),
            1 if self.faults > 0 && self.logs.sealing.is_some() => {
                self.faults -= 1;
                self.logs.revoke_any(&mut self.flow, &mut self.rng);
            }
            2 => self.flow.rewire(&self.graph, self.in_flight, self.now),
            3..20 => self.now = self.now + Duration::from_millis(self.rng.u64(..40)),
            _ => {}
        }
        let mut actions: [fn(&mut Self) -> bool; 8] = [
            |it| it.logs.open(&mut it.flow, &it.graph, &mut it.rng),
            |it| it.logs.read(&mut it.flow, &it.graph, &mut it.rng, it.now),
            |it| it.logs.save(&mut it.flow, it.now),
            |it| it.logs.poll(&mut it.flow, it.now),
            |it| it.logs.end_transaction(&mut it.flow, (&mut it.rng, &mut it.faults), it.now),
            Self::offer,
            Self::finish,
            Self::end_local_crossings,
        ];
        self.rng.shuffle(&mut actions);
        actions.into_iter().any(|action| action(self))
    }

    fn offer(&mut self) -> bool {
        let mut nodes = self.nodes();
        self.rng.shuffle(&mut nodes);
        nodes.into_iter().any(|node| {
            let is_due = self.flow.due(node).is_some_and(|due| due <= self.now);
            let session = self.flow.offer(node, self.now);
            assert!(is_due || session.is_none(), "its thread would have slept through this");
            self.sessions.extend(session);
            is_due
        })
    }

    fn finish(&mut self) -> bool {
        let Some(index) = self.rng.choice(0..self.sessions.len()) else { return false };
        let session = self.sessions.swap_remove(index);
        // What a withdrawn lane's session reads of state is no longer that lane's, and its report is ignored.
        let report = match self.flow.is_open(session.lane()) {
            true => self.run_session(session),
            false => session.close_delivery(&[]),
        };
        self.flow.finish(report, self.now);
        true
    }

    fn run_session(&mut self, mut session: Session) -> Report {
        let (node, rng) = (session.node().clone(), &mut self.rng);
        let ending = match &*node.name {
            _ if node.is_part(PartKind::Input) => {
                return session.run(&mut InputProcessor::new(Box::new(Filters)));
            }
            _ if node.is_part(PartKind::Unpack) => return session.run(&mut UnpackProcessor),
            "split" => for_each(&mut session, rng, |session, row, rng| split(session, row, rng, 2)),
            "detour" => {
                for_each(&mut session, rng, |session, row, rng| split(session, row, rng, 1))
            }
            "small" => for_each(&mut session, rng, |session, row, _| window(session, row, SMALL)),
            "large" => for_each(&mut session, rng, |session, row, _| window(session, row, LARGE)),
            _ => {
                if !session.leave_to_source(&"there".into()) {
                    self.logs.outputs.extend(session.batch().iter().map(|it| text(it).to_owned()));
                }
                let rows = Vec::from_iter(0..session.batch().len() as u32);
                return session.close_delivery(&rows);
            }
        };
        session.close(ending)
    }

    fn end_local_crossings(&mut self) -> bool {
        let has_ended = |source: &str| self.logs.is_exhausted(source);
        let may_end = self.flow.may_end_local_crossings(has_ended);
        self.flow.end_local_crossings(has_ended);
        may_end
    }

    fn crash(&mut self) {
        self.faults -= 1;
        self.logs.restart(&mut self.rng, self.now);
        self.flow = start_flow(
            &self.graph,
            self.in_flight,
            &self.logs,
            self.flow.next_flowfile_id(),
            self.now,
        );
        self.sessions.clear();
    }
}

fn start_flow(
    graph: &Graph,
    in_flight: usize,
    logs: &Logs,
    first_flowfile: FlowFileId,
    now: Time,
) -> Flow {
    let resources =
        Resources { state: logs.state.clone(), blobs: Arc::new(MemoryBlobs), first_flowfile };
    let mut flow = Flow::new(graph, in_flight, resources, now);
    flow.tell_steps(true);
    flow.open_local_crossings(now).unwrap();
    flow
}

/// Each source record, as one line for each of its events.
fn messages(lane: usize, records: &[SourceRecord]) -> Vec<Vec<u8>> {
    let message = |(position, events): (usize, &SourceRecord)| {
        let line = |(child, (value, time))| format!("{value} {time} 1 {lane}.{position}.{child}\n");
        events.iter().copied().enumerate().flat_map(|event| line(event).into_bytes()).collect()
    };
    records.iter().enumerate().map(message).collect()
}
