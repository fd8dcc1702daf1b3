//! The bound of a sink's queue, while the sink gets nowhere.

use std::sync::Arc;
use std::time::Duration;

use headrace_core::{
    Arrival, Condition, Entry, ErrorKind, Flow, FlowFile, FlowFileId, Graph, Input, LaneId,
    MemoryBlobs, MemoryState, NodeSpec, Order, Position, RecordError, Report, Resources, Role,
    Session, Time,
};

const BOUND: usize = 50;

/// A source that never ends, a processor and a sink that holds what it refuses.
struct Pipe {
    flow: Flow,
    /// Each lane, with the number of records that it has read.
    lanes: Vec<(LaneId, u64)>,
    keys: Option<u64>,
    now: Time,
    /// The most records that the sink has had at once, queued or in sessions.
    most: usize,
}

impl Pipe {
    fn new(lanes: usize, order: Order, keys: Option<u64>) -> Self {
        let node = |name, role, from: Option<&str>| NodeSpec {
            inputs: from.map(|from| Input::new(from, "success")).into_iter().collect(),
            drops_failure: true,
            ..NodeSpec::new(name, role)
        };
        let mut stage = node("stage", Role::Processor, Some("source"));
        stage.settings.queue.records = 4 * BOUND;
        let mut sink = node("sink", Role::Sink, Some("stage"));
        (sink.settings.queue.records, sink.settings.order) = (BOUND, order);
        (sink.settings.hold, sink.settings.penalty) =
            (ErrorKind::ALL.into(), vec![Duration::from_secs(3)]);
        let graph = Graph::new(vec![node("source", Role::Source, None), stage, sink]).unwrap();
        let (state, blobs) = (Arc::new(MemoryState::default()), Arc::new(MemoryBlobs));
        let resources = Resources { state, blobs, first_flowfile: FlowFileId(0) };
        let mut flow = Flow::new(&graph, 8 << 20, resources, Time::default());
        let source = Entry::Source(flow.node("source").unwrap());
        let lanes = (0..lanes).map(|lane| (flow.open(source, &lane.to_string()), 0)).collect();
        Self { flow, lanes, keys, now: Time::default(), most: 0 }
    }

    /// Each second, the sink takes what it is offered while its feeders send all that they may, and
    /// only then does it answer.
    fn run(&mut self, seconds: usize, answer: impl Fn(Session) -> Report) {
        let sink = self.flow.node("sink").unwrap();
        for _ in 0..seconds {
            let mut sessions = Vec::new();
            loop {
                let before = sessions.len();
                sessions.extend(self.flow.offer(sink, self.now));
                if !self.feed() && sessions.len() == before {
                    break;
                }
            }
            let status = self.flow.node_statuses(self.now).pop().unwrap();
            self.most = self.most.max(status.queue.records() + status.in_sessions);
            sessions.into_iter().for_each(|session| self.flow.finish(answer(session), self.now));
            self.now = self.now + Duration::from_secs(1);
        }
    }

    /// Returns whether anything moved.
    fn feed(&mut self) -> bool {
        let mut has_moved = false;
        for (lane, read) in &mut self.lanes {
            if !self.flow.room(*lane).is_empty() {
                let key = |number: u64| self.keys.map(|keys| (number % keys).to_string().into());
                let record = |number| FlowFile { key: key(number), ..FlowFile::new("record") };
                let batch = (*read..*read + 10).map(record).collect();
                self.flow.admit(*lane, Arrival::consecutive(batch, Position(*read)), self.now);
                (*read, has_moved) = (*read + 10, true);
            }
            if let Some(session) = self.flow.offer(self.flow.node("stage").unwrap(), self.now) {
                self.flow.finish(writes(session), self.now);
                has_moved = true;
            }
        }
        has_moved
    }

    fn written(&self) -> u64 {
        self.flow.node_statuses(self.now).pop().unwrap().stats.records_in
    }
}

fn writes(session: Session) -> Report {
    let all: Vec<_> = (0..session.batch().len() as u32).collect();
    session.close_delivery(&all)
}

fn writes_one(session: Session) -> Report {
    session.close_delivery(&[0])
}

fn is_down(mut session: Session) -> Report {
    session.yield_for(None, "the server is down");
    session.close_delivery(&[])
}

fn refuses(mut session: Session) -> Report {
    for row in 0..session.batch().len() as u32 {
        session.fail(row, RecordError::invalid("refused")).unwrap();
    }
    session.close_delivery(&[])
}

#[test]
fn a_sink_that_is_down_slow_or_refusing_keeps_its_bound_and_then_recovers() {
    let answers: [fn(Session) -> Report; 3] = [is_down, writes_one, refuses];
    for (which, answer) in answers.into_iter().enumerate() {
        for order in [Order::Key, Order::Any] {
            for (lanes, keys) in [(1, None), (1, Some(3)), (3, None), (3, Some(3))] {
                let mut pipe = Pipe::new(lanes, order, keys);
                pipe.run(100, answer);
                // The queue, a session of the feeder, and what each lane's first session took.
                let case = (which, order, lanes, keys);
                assert!(pipe.most <= (2 + lanes) * BOUND, "{} records in {case:?}", pipe.most);

                let before = pipe.written();
                pipe.run(20, writes);
                assert!(pipe.written() > before + 10 * BOUND as u64, "{case:?}");
            }
        }
    }
}

#[test]
fn a_lane_that_a_sink_refuses_is_stopped_and_the_other_goes_on() {
    let mut pipe = Pipe::new(2, Order::Key, None);
    let refused = pipe.lanes[0].0;
    let answer = |it: Session| if it.lane() == refused { refuses(it) } else { writes(it) };
    pipe.run(20, answer);
    let (read, written) = (pipe.lanes[0].1, pipe.written());
    pipe.run(100, answer);
    assert_eq!(pipe.lanes[0].1, read);
    assert!(pipe.written() > written + 1000, "{} after {written}", pipe.written());
}

#[test]
fn the_feeders_of_a_refusing_sink_say_that_it_blocks_them() {
    let mut pipe = Pipe::new(1, Order::Key, None);
    pipe.run(2, refuses);
    for status in &pipe.flow.node_statuses(pipe.now)[..2] {
        assert!(matches!(status.condition, Condition::Blocked { .. }), "{status:?}");
    }
}

#[test]
fn a_lane_waits_for_room_for_a_whole_arrival_only_while_more_room_is_on_its_way() {
    // Each lane has a share of 1 MiB, which holds three of these arrivals and part of a fourth.
    let Pipe { mut flow, lanes, now, .. } = Pipe::new(8, Order::Key, None);
    let (lane, stage) = (lanes[0].0, flow.node("stage").unwrap());
    for position in 0..3 {
        let batch = [FlowFile::new("x".repeat(300_000))].into_iter().collect();
        flow.admit(lane, Arrival::consecutive(batch, Position(position)), now);
    }
    assert!((100_000..300_000).contains(&flow.room(lane).bytes));

    let session = flow.offer(stage, now).unwrap();
    assert!(flow.room(lane).is_empty());
    flow.finish(writes(session), now);
    assert!(!flow.room(lane).is_empty());
}
