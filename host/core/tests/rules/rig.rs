//! A source, one processor and two sinks, run in virtual time with a closure for a guest.

use std::sync::Arc;
use std::time::Duration;

use headrace_core::{
    Arrival, Body, BrokenAtEnd, Column, Condition, Ending, Entry, ErrorKind, Flow, FlowFile,
    FlowFileId, Graph, Input, LaneId, Mark, MemoryBlobs, MemoryState, NodeId, NodeSpec, NodeStatus,
    Outputs, Position, Processor, RecordError, Resources, Role, Session, Settings, StateStore,
    Time,
};

pub struct Rig {
    flow: Flow,
    lane: LaneId,
    stage: NodeId,
    state: Arc<MemoryState>,
    is_fresh: bool,
    read: u64,
    /// The time and size of each.
    triggers: Vec<(Time, usize)>,
    pub now: Time,
    pub committed: u64,
    /// For each save that had state writes, the position that was stored with them.
    pub stored_positions: Vec<Option<u64>>,
    pub out: Vec<FlowFile>,
    pub dead: Vec<FlowFile>,
}

impl Rig {
    pub fn new(configure: impl FnOnce(&mut Settings)) -> Self {
        Self::with(|stage| configure(&mut stage.settings))
    }

    pub fn with(configure: impl FnOnce(&mut NodeSpec)) -> Self {
        let node = |name, role, inputs: &[(&str, &str)]| NodeSpec {
            inputs: inputs
                .iter()
                .map(|(node, relationship)| Input::new(node, relationship))
                .collect(),
            drops_failure: role != Role::Processor,
            ..NodeSpec::new(name, role)
        };
        let mut stage = node("stage", Role::Processor, &[("source", "success")]);
        stage.plugin = Some("sha256:test".into());
        configure(&mut stage);
        let nodes = vec![
            node("source", Role::Source, &[]),
            stage,
            node("out", Role::Sink, &[("stage", "success")]),
            node("dead", Role::Sink, &[("stage", "failure")]),
        ];
        let (state, now) = (Arc::new(MemoryState::default()), Time::default());
        let resources = Resources {
            state: state.clone(),
            blobs: Arc::new(MemoryBlobs),
            first_flowfile: FlowFileId(0),
        };
        let mut flow = Flow::new(&Graph::new(nodes).unwrap(), 1 << 30, resources, now);
        let lane = flow.open(Entry::Source(flow.node("source").unwrap()), "lane");
        let stage = flow.node("stage").unwrap();
        let (read, triggers, committed, stored_positions, out, dead) = Default::default();
        Self {
            flow,
            lane,
            stage,
            state,
            is_fresh: true,
            read,
            triggers,
            now,
            committed,
            stored_positions,
            out,
            dead,
        }
    }

    pub fn read(&mut self, records: Vec<FlowFile>) {
        let arrival = Arrival::consecutive(records.into_iter().collect(), Position(self.read));
        self.read = arrival.next.0;
        self.flow.admit(self.lane, arrival, self.now);
    }

    /// Ends the lane, and runs until the flow is done.
    pub fn run(&mut self, mut guest: impl FnMut(&mut Session) -> Ending + Send) {
        self.flow.end(self.lane);
        while let Some(due) = self.work(&mut guest).filter(|_| !self.flow.is_done()) {
            self.settle_broken_nodes().unwrap();
            self.now = due;
        }
        assert!(self.flow.is_done());
    }

    pub fn run_for(
        &mut self,
        duration: Duration,
        guest: &mut (impl FnMut(&mut Session) -> Ending + Send),
    ) {
        let end = self.now + duration;
        while let Some(due) = self.work(guest).filter(|&due| due <= end) {
            self.now = due;
        }
        self.now = end;
    }

    pub fn end(&mut self) {
        self.flow.end(self.lane);
    }

    pub fn settle_broken_nodes(&mut self) -> Result<(), BrokenAtEnd> {
        self.flow.settle_broken_nodes(|_| true)
    }

    /// Makes the stage's batches this small, by bounding the queue of its reader.
    pub fn limit_batches(&mut self, records: usize) {
        let mut nodes: Vec<_> = self.flow.nodes().map(|(_, spec)| NodeSpec::clone(spec)).collect();
        let out = nodes.iter_mut().find(|spec| &*spec.name == "out").unwrap();
        out.settings.queue.records = records;
        self.flow.rewire(&Graph::new(nodes).unwrap(), 1 << 30, self.now);
    }

    pub fn reload(&mut self) {
        self.flow.reloaded(self.stage);
    }

    pub fn elapsed(&self) -> Duration {
        self.now.since(Time::default())
    }

    pub fn delivered(&self) -> Vec<String> {
        let text = |record: &FlowFile| match &record.content {
            Body::Bytes(bytes) => String::from_utf8(bytes.clone()).unwrap(),
            other => panic!("{other:?}"),
        };
        self.out.iter().map(text).collect()
    }

    /// In milliseconds.
    pub fn trigger_times(&self) -> Vec<i64> {
        self.triggers.iter().map(|(at, _)| at.as_millis()).collect()
    }

    pub fn trigger_sizes(&self) -> Vec<usize> {
        self.triggers.iter().map(|(_, size)| *size).collect()
    }

    pub fn status(&self) -> NodeStatus {
        self.flow.node_statuses(self.now).into_iter().find(|node| node.id == self.stage).unwrap()
    }

    pub fn condition(&self) -> Condition {
        self.status().condition
    }

    pub fn stored_state(&self) -> Vec<String> {
        let entries = self.state.entries(0).into_iter();
        entries
            .map(|(_, key, value)| format!("{}={}", key.escape_ascii(), value.escape_ascii()))
            .collect()
    }

    /// Does all that is due now, and returns when the next thing is.
    fn work(&mut self, guest: &mut (dyn FnMut(&mut Session) -> Ending + Send)) -> Option<Time> {
        let [out, dead] = ["out", "dead"].map(|name| self.flow.node(name).unwrap());
        loop {
            if let Some(session) = self.flow.offer(self.stage, self.now) {
                self.triggers.push((self.now, session.batch().len()));
                let report = session.run(&mut Instance { guest, is_fresh: &mut self.is_fresh });
                self.flow.finish(report, self.now);
            }
            for (sink, records) in [(out, &mut self.out), (dead, &mut self.dead)] {
                while let Some(session) = self.flow.offer(sink, self.now) {
                    assert!(session.batch().iter().all(|record| !record.is_tick()));
                    records.extend(session.batch().iter().map(FlowFile::from));
                    let all: Vec<_> = (0..session.batch().len() as u32).collect();
                    self.flow.finish(session.close_delivery(&all), self.now);
                }
            }
            if let Some(save) = self.flow.save(self.now) {
                self.state.store(&save.writes, 0).unwrap();
                self.flow.stored();
                let position = save.cuts.first().map(|cut| cut.finished.position().0);
                self.committed = position.unwrap_or(self.committed);
                if !save.writes.is_empty() {
                    self.stored_positions.push(position);
                }
            }
            let due =
                [self.stage, out, dead].into_iter().filter_map(|node| self.flow.due(node)).min();
            if due.is_none_or(|due| due > self.now) {
                return due;
            }
        }
    }
}

struct Instance<'a> {
    guest: &'a mut (dyn FnMut(&mut Session) -> Ending + Send),
    is_fresh: &'a mut bool,
}

impl Processor for Instance<'_> {
    fn trigger(&mut self, mut session: Session) -> (Session, Ending) {
        let ending = (self.guest)(&mut session);
        *self.is_fresh = matches!(ending, Ending::Trap(_) | Ending::Fault(_));
        (session, ending)
    }

    fn is_fresh(&self) -> bool {
        *self.is_fresh
    }

    fn discard(&mut self) {
        *self.is_fresh = true;
    }

    fn memory(&self) -> usize {
        0
    }
}

/// A guest made of one function per record, as an SDK makes it.
pub fn each(
    mut process: impl FnMut(&mut Session, u32) -> Result<(), RecordError>,
) -> impl FnMut(&mut Session) -> Ending {
    move |session| {
        for row in 0..session.batch().len() as u32 {
            if let Err(error) = process(session, row)
                && session.fail(row, error).unwrap()
            {
                break;
            }
        }
        Ending::Returned
    }
}

pub fn pass(session: &mut Session, row: u32) -> Result<(), RecordError> {
    let mut contents = Column::default();
    contents.push_mark(Mark::Inherited);
    session.emit(Outputs { parents: vec![row], contents, ..Outputs::default() }).unwrap();
    session.settle(&[row]).unwrap();
    Ok(())
}

pub fn trap(kind: ErrorKind) -> Ending {
    Ending::Trap(RecordError::new(kind, "on purpose"))
}

pub fn text(session: &Session, row: u32) -> String {
    String::from_utf8(session.batch().get(row as usize).content().load().unwrap().unwrap().into())
        .unwrap()
}

pub fn column<const N: usize>(rows: [&str; N]) -> Column {
    rows.into_iter().map(|row| Some(row.as_bytes())).collect()
}

pub fn keyed(key: &str, content: &str) -> FlowFile {
    FlowFile { key: Some(key.into()), ..FlowFile::new(content) }
}
