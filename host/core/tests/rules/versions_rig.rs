//! A processor with versions, whose sessions take virtual time and run side by side, as on threads.

use std::sync::Arc;
use std::time::Duration;

use headrace_core::{
    Arrival, Column, Ending, Entry, ErrorKind, Flow, FlowFile, FlowFileId, Graph, Input, LaneId,
    MemoryBlobs, MemoryState, NodeId, NodeSpec, NodeStatus, Position, Processor, RecordError,
    Report, Resources, Role, RollbackError, Session, StateStore, Time, Trial,
};

use crate::rig::{pass, text, trap};

/// What any session costs, and what each of its records adds.
const SESSION: Duration = Duration::from_micros(100);
const RECORD: Duration = Duration::from_micros(2);

/// What a version does with a record.
#[derive(Clone, Copy)]
pub enum Act {
    Pass,
    PassAfter(Duration),
    WriteState,
    Invalid,
    Trap,
    Spin,
    Yield,
}

/// A version, as a function of the number in a record.
pub type Plugin = Arc<dyn Fn(usize) -> Act + Send + Sync>;

struct Running {
    ends: Time,
    is_trial: bool,
    report: Report,
}

pub struct VersionsRig {
    pub flow: Flow,
    pub stage: NodeId,
    pub now: Time,
    /// For each lane, the numbers that were delivered.
    pub out: Vec<Vec<usize>>,
    pub dead: Vec<usize>,
    /// How many records the previous version was given in trials.
    pub compared: usize,
    nodes: Vec<NodeSpec>,
    state: Arc<MemoryState>,
    /// Each with the number of records that it has read, and its committed position.
    lanes: Vec<(LaneId, usize, usize)>,
    current: Plugin,
    previous: Option<Plugin>,
    is_fresh: bool,
    running: Vec<Running>,
}

impl VersionsRig {
    pub fn new(
        lanes: usize,
        configure: impl FnOnce(&mut NodeSpec),
        plugin: impl Fn(usize) -> Act + Send + Sync + 'static,
    ) -> Self {
        let node = |name, role, input: Option<Input>| NodeSpec {
            inputs: input.into_iter().collect(),
            drops_failure: role != Role::Processor,
            ..NodeSpec::new(name, role)
        };
        let mut stage = node("stage", Role::Processor, Some(Input::new("source", "success")));
        stage.plugin = Some("first".into());
        configure(&mut stage);
        let nodes = vec![
            stage,
            node("source", Role::Source, None),
            node("out", Role::Sink, Some(Input::new("stage", "success"))),
            node("dead", Role::Sink, Some(Input::new("stage", "failure"))),
        ];
        let (state, now) = (Arc::new(MemoryState::default()), Time::default());
        let (blobs, first_flowfile) = (Arc::new(MemoryBlobs), FlowFileId(0));
        let resources = Resources { state: state.clone(), blobs, first_flowfile };
        let mut flow = Flow::new(&Graph::new(nodes.clone()).unwrap(), 1 << 30, resources, now);
        let (source, stage) = (flow.node("source").unwrap(), flow.node("stage").unwrap());
        flow.set_free_of_side_effects(stage, true);
        let open = |lane: usize| (flow.open(Entry::Source(source), &lane.to_string()), 0, 0);
        Self {
            lanes: (0..lanes).map(open).collect(),
            flow,
            stage,
            now,
            out: vec![Vec::new(); lanes],
            dead: Vec::new(),
            compared: 0,
            nodes,
            state,
            current: Arc::new(plugin),
            previous: None,
            is_fresh: true,
            running: Vec::new(),
        }
    }

    /// Each lane reads so many more numbers, with the remainder by `keys` for a key unless that is 0.
    pub fn read(&mut self, count: usize, keys: usize) {
        (0..self.lanes.len()).for_each(|lane| self.read_lane(lane, count, keys));
    }

    fn read_lane(&mut self, lane: usize, count: usize, keys: usize) {
        let (id, read, _) = &mut self.lanes[lane];
        let record = |number: usize| FlowFile {
            key: number.checked_rem(keys).map(|key| key.to_string().into()),
            ..FlowFile::new(number.to_string())
        };
        let batch = (*read..*read + count).map(record).collect();
        self.flow.admit(*id, Arrival::consecutive(batch, Position(*read as u64)), self.now);
        *read += count;
    }

    /// Withdraws a lane, and reads it again from its committed position. Outputs beyond that are
    /// forgotten, as those of an aborted transaction are.
    pub fn rewind(&mut self, lane: usize, keys: usize) {
        let (id, read, committed) = self.lanes[lane];
        self.flow.withdraw(id);
        let entry = Entry::Source(self.flow.node("source").unwrap());
        self.lanes[lane] = (self.flow.open(entry, &lane.to_string()), committed, committed);
        self.out[lane].retain(|&number| number < committed);
        if read > committed {
            self.read_lane(lane, read - committed, keys);
        }
    }

    pub fn end(&mut self) {
        self.lanes.iter().for_each(|&(lane, ..)| self.flow.end(lane));
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut NodeSpec)) {
        change(&mut self.nodes[0]);
        self.flow.rewire(&Graph::new(self.nodes.clone()).unwrap(), 1 << 30, self.now);
    }

    pub fn deploy(&mut self, plugin: impl Fn(usize) -> Act + Send + Sync + 'static) {
        self.deploy_with(|_| {}, plugin);
    }

    pub fn deploy_with(
        &mut self,
        change: impl FnOnce(&mut NodeSpec),
        plugin: impl Fn(usize) -> Act + Send + Sync + 'static,
    ) {
        let replaced = self.status().spec;
        self.nodes[0].plugin = Some("new".into());
        self.edit(change);
        self.flow.reloaded(self.stage);
        let old = std::mem::replace(&mut self.current, Arc::new(plugin));
        if self.flow.begin_probation(self.stage, replaced, self.now) {
            self.previous = Some(old);
        }
    }

    pub fn roll_back(&mut self) -> Result<(), RollbackError> {
        self.flow.roll_back(self.stage, self.now)?;
        self.current = self.previous.take().unwrap();
        Ok(())
    }

    pub fn status(&self) -> NodeStatus {
        self.flow.node_statuses(self.now).into_iter().find(|node| node.id == self.stage).unwrap()
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        loop {
            self.work();
            let due = [self.flow.due(self.stage), self.flow.trial_due(self.stage)];
            let ends = self.running.iter().map(|running| running.ends);
            match due.into_iter().flatten().chain(ends).min().filter(|&next| next <= end) {
                Some(next) => self.now = self.now.max(next),
                None => break self.now = end,
            }
        }
    }

    fn work(&mut self) {
        while let Some(index) = self.running.iter().position(|it| it.ends <= self.now) {
            let Running { is_trial, report, .. } = self.running.remove(index);
            if !is_trial {
                self.flow.finish(report, self.now);
            } else if self.flow.finish_trial(self.stage, report, self.now) {
                self.current = self.previous.take().unwrap();
            }
        }
        self.deliver();
        while let Some(session) = (self.flow.offer_trial(self.stage, self.now))
            .or_else(|| self.flow.offer(self.stage, self.now))
        {
            let (is_trial, mut plugin) = (session.trial().is_some(), self.current.clone());
            if session.trial() == Some(Trial::PreviousVersion) {
                self.compared += session.batch().len();
                plugin = self.previous.clone().unwrap();
            }
            let mut instance =
                Instance { plugin, is_fresh: is_trial || self.is_fresh, took: SESSION };
            let report = session.run(&mut instance);
            if !is_trial {
                self.is_fresh = instance.is_fresh;
            }
            self.running.push(Running { ends: self.now + instance.took, is_trial, report });
        }
    }

    fn deliver(&mut self) {
        for name in ["out", "dead"] {
            while let Some(session) = self.flow.offer(self.flow.node(name).unwrap(), self.now) {
                let lane = self.lanes.iter().position(|it| it.0 == session.lane()).unwrap();
                let rows: Vec<_> = (0..session.batch().len() as u32).collect();
                let numbers = if name == "out" { &mut self.out[lane] } else { &mut self.dead };
                numbers.extend(rows.iter().map(|&it| text(&session, it).parse::<usize>().unwrap()));
                self.flow.finish(session.close_delivery(&rows), self.now);
            }
        }
        if let Some(save) = self.flow.save(self.now) {
            self.state.store(&save.writes, 0).unwrap();
            self.flow.stored();
            for cut in &save.cuts {
                let lanes = self.lanes.iter_mut().filter(|lane| lane.0 == cut.lane);
                lanes.for_each(|lane| lane.2 = cut.finished.position().0 as usize);
            }
        }
    }
}

struct Instance {
    plugin: Plugin,
    is_fresh: bool,
    took: Duration,
}

impl Instance {
    fn process(&mut self, session: &mut Session) -> Ending {
        let limit = session.cutoff().unwrap_or(session.node().settings.limits.time);
        for row in 0..session.batch().len() as u32 {
            let act = (self.plugin)(text(session, row).parse().unwrap());
            self.took += match act {
                Act::PassAfter(duration) => duration,
                Act::Spin => limit,
                _ => RECORD,
            };
            if self.took >= limit {
                self.took = limit;
                return trap(ErrorKind::Timeout);
            }
            match act {
                Act::Trap => return trap(ErrorKind::Trap),
                Act::Yield => break,
                Act::Invalid => _ = session.fail(row, RecordError::invalid("no")).unwrap(),
                Act::WriteState => {
                    let one = || Column::from_iter([Some(&b"1"[..])]);
                    session.state_put(&[row], one(), one(), &[]).unwrap();
                    pass(session, row).unwrap();
                }
                _ => pass(session, row).unwrap(),
            }
        }
        Ending::Returned
    }
}

impl Processor for Instance {
    fn trigger(&mut self, mut session: Session) -> (Session, Ending) {
        let ending = self.process(&mut session);
        self.is_fresh = ending != Ending::Returned;
        (session, ending)
    }

    fn is_fresh(&self) -> bool {
        self.is_fresh
    }

    fn discard(&mut self) {
        self.is_fresh = true;
    }

    fn memory(&self) -> usize {
        0
    }
}
