//! Drives a flow on one thread, in virtual time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use headrace_core::{
    Arrival, Batch, Consequence, Entry, Event, Flow, FlowFileId, HostFault, LaneId, MemoryBlobs,
    MemoryState, Mirror, NodeId, NodeStatus, Note, Processor, RecordError, Report, Resources, Role,
    Scope, Session, StateStore, Step, Time, Write, Writes,
};

use super::subject::Subject;
use super::tables::{MemoryRows, TableWriter};

/// A flow that takes this many turns while no time passes is taken to be in an endless loop.
const MAX_TURNS: usize = 100_000;
/// While no record comes, hidden parts are ticked once in this fraction of the time since the last
/// one, if that is a second or more. A wait of a year then takes about ten thousand ticks.
const QUIET_TICKS: u32 = 512;

pub struct Simulation {
    flow: Flow,
    state: Arc<MemoryState>,
    tables: BTreeMap<Arc<str>, Arc<MemoryRows>>,
    now: Time,
    last_admitted: Time,
    workers: Vec<Worker>,
    /// By the name of their source.
    lanes: BTreeMap<Arc<str>, LaneId>,
    /// What each node last gave as the reason for getting nowhere.
    excuses: BTreeMap<Arc<str>, String>,
    pub seen: Seen,
    /// A node's name, and what is shown its sessions.
    pub mirror: Option<(Arc<str>, Arc<dyn Mirror>)>,
}

/// What has happened, in order.
#[derive(Default)]
pub struct Seen {
    pub outputs: Vec<Output>,
    pub penalties: Vec<Duration>,
    pub yields: Vec<Duration>,
    /// Why ticks failed, which no record shows.
    pub tick_errors: Vec<RecordError>,
}

pub struct Output {
    pub outlet: Arc<str>,
    pub batch: Batch,
    pub at: Time,
}

/// Why a simulation did not get to its end.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("`{node}` is broken: {records} records in a row trapped. The last: {error}")]
    Broken { node: Arc<str>, records: u32, error: RecordError },
    #[error("`{node}` got no record any further in {tries} tries{excuse}")]
    Stuck { node: Arc<str>, tries: u32, excuse: String },
    #[error("records go round without end, and no time passes")]
    Spinning,
    #[error(transparent)]
    Fault(#[from] HostFault),
}

struct Worker {
    id: NodeId,
    /// That of its owner, if it is a hidden part.
    name: Arc<str>,
    is_part: bool,
    job: Job,
    on_cycle: bool,
    /// It has been offered records since it was last checked for progress.
    tried: bool,
    /// A number that changes when it gets somewhere, and its tries since that last did.
    progress: u64,
    futile_tries: u32,
}

enum Job {
    Process(Box<dyn Processor>),
    /// Accepts everything, under the name of this outlet.
    Collect(Arc<str>),
    Fill(Box<TableWriter>),
}

impl Simulation {
    pub fn new(subject: &Subject, start: Time) -> Self {
        let state = Arc::new(MemoryState::default());
        let blobs = Arc::new(MemoryBlobs);
        let resources = Resources { state: state.clone(), blobs, first_flowfile: FlowFileId(0) };
        let mut flow = Flow::new(&subject.graph, subject.in_flight, resources, start);
        flow.tell_steps(true);
        flow.open_local_crossings(start).expect("state in memory can be read");

        let read = subject.graph.nodes().iter().flat_map(|spec| &spec.tables);
        let tables: BTreeMap<_, Arc<MemoryRows>> =
            subject.tables.keys().chain(read).map(|name| (name.clone(), Arc::default())).collect();
        tables.iter().for_each(|(name, rows)| flow.set_rows(name, Some(rows.clone())));

        let (mut workers, mut lanes) = (Vec::new(), BTreeMap::new());
        for (index, spec) in subject.graph.nodes().iter().enumerate() {
            let name = spec.name.clone();
            let id = flow.node(&name).expect("the flow was made from this graph");
            let job = match spec.role {
                Role::Processor => Job::Process(subject.instances[&name].processor()),
                Role::Sink if let Some(table) = subject.tables.get(&name) => {
                    Job::Fill(Box::new(TableWriter {
                        keys: table.row_keys(),
                        rows: tables[&name].clone(),
                    }))
                }
                Role::Sink => Job::Collect(subject.outlets[&name].clone()),
                Role::Source if spec.part_of.is_some() => continue,
                Role::Source => {
                    lanes.insert(name.clone(), flow.open(Entry::Source(id), &name));
                    continue;
                }
            };
            let on_cycle = subject.graph.downstream(index).contains(&index);
            let (tried, progress, futile_tries) = Default::default();
            let (name, is_part) = (spec.owner().clone(), spec.part_of.is_some());
            workers.push(Worker {
                id,
                name,
                is_part,
                job,
                on_cycle,
                tried,
                progress,
                futile_tries,
            });
        }
        let (excuses, seen) = Default::default();
        Self {
            flow,
            state,
            tables,
            now: start,
            last_admitted: start,
            workers,
            lanes,
            excuses,
            seen,
            mirror: None,
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// Gives a processor these keys and values as its state, in every lane.
    pub fn remember(&mut self, node: &str, entries: &[(Bytes, Bytes)]) -> Result<(), HostFault> {
        let write = |(key, value)| Write { key, value: Some(value), expires_ms: None };
        let writes = self.flow.lane_statuses().into_iter().map(|lane| Writes {
            scope: Scope { node: node.into(), lane: lane.name },
            writes: entries.iter().cloned().map(write).collect(),
        });
        self.state.store(&writes.collect::<Vec<_>>(), self.now.as_millis())
    }

    /// The rows of each table that the subject has or reads.
    pub fn tables(&self) -> &BTreeMap<Arc<str>, Arc<MemoryRows>> {
        &self.tables
    }

    pub fn admit(&mut self, source: &str, arrival: Arrival) {
        self.last_admitted = self.now;
        self.flow.admit(self.lanes[source], arrival, self.now);
    }

    /// Ends every lane, those of processors that are sources too.
    pub fn end_input(&mut self) {
        let mut lanes = self.flow.lanes();
        lanes.retain(|&lane| !self.flow.is_local_crossing(lane));
        lanes.into_iter().for_each(|lane| self.flow.end(lane));
    }

    /// When something next happens by itself.
    pub fn due(&self) -> Option<Time> {
        let pause = self.now.since(self.last_admitted) / QUIET_TICKS;
        let next_tick = self.now + Duration::from_secs(pause.as_secs());
        let due = |&Worker { id, is_part, .. }: &Worker| match self.flow.due(id)? {
            due if !is_part => Some(due),
            due => self.flow.due_for_queue(id).into_iter().chain([due.max(next_tick)]).min(),
        };
        self.workers.iter().filter_map(due).min()
    }

    /// Does all that is due up to and including `end`.
    pub fn run_until(&mut self, end: Time) -> Result<(), Halt> {
        self.work()?;
        while self.jump(Some(end)) {
            self.work()?;
        }
        if !self.flow.is_done() {
            self.now = self.now.max(end);
        }
        Ok(())
    }

    /// Runs until every lane has closed. A node gets `patience` tries in a row to get somewhere.
    pub fn finish(&mut self, patience: u32) -> Result<(), Halt> {
        self.run_while(patience, |_| true)
    }

    /// Like [`finish`](Self::finish), but only until the source may admit more.
    pub fn make_room(&mut self, source: &str, patience: u32) -> Result<(), Halt> {
        let lane = self.lanes[source];
        self.run_while(patience, |flow| flow.room(lane).is_empty())
    }

    pub fn statuses(&self) -> Vec<NodeStatus> {
        self.flow.node_statuses(self.now)
    }

    /// The state of records that have finished, as a restart would find it.
    pub fn state(&self) -> Vec<(Scope, Bytes, Bytes)> {
        self.state.entries(self.now.as_millis())
    }

    fn run_while(&mut self, patience: u32, goes_on: impl Fn(&Flow) -> bool) -> Result<(), Halt> {
        loop {
            self.work()?;
            if !goes_on(&self.flow) {
                return Ok(());
            }
            self.check_progress(patience)?;
            if !self.jump(None) {
                return Ok(());
            }
        }
    }

    /// Moves the clock to what is due next, if there is such a thing by `end`.
    fn jump(&mut self, end: Option<Time>) -> bool {
        let next = self.due().map(|due| due.max(self.now + Duration::from_nanos(1)));
        let next = next.filter(|&next| !self.flow.is_done() && end.is_none_or(|end| next <= end));
        next.inspect(|&next| self.now = next).is_some()
    }

    /// Does all that can be done without time passing.
    fn work(&mut self) -> Result<(), Halt> {
        for _ in 0..MAX_TURNS {
            let mut worked = false;
            for worker in &mut self.workers {
                if let Some(mut session) = self.flow.offer(worker.id, self.now) {
                    // A mark tick that fails is tried again for ever, as a held record is.
                    worker.tried |= session.batch().iter().any(|it| {
                        !it.is_tick() || (it.is_mark_tick() && session.history(0).attempts > 0)
                    });
                    let mirror =
                        self.mirror.clone().filter(|(name, _)| *name == session.node().name);
                    let on_report = mirror.map(|(_, it)| it.begin(&self.flow, &mut session));
                    let report = worker.job.run(session, &mut self.seen);
                    on_report.into_iter().for_each(|tell| tell(&report));
                    self.flow.finish(report, self.now);
                    worked = true;
                }
            }
            if let Some(save) = self.flow.save(self.now) {
                self.state.store(&save.writes, self.now.as_millis())?;
                self.flow.stored();
                worked = true;
            }
            if self.flow.may_end_local_crossings(|_| true) {
                self.flow.end_local_crossings(|_| true);
                worked = true;
            }
            while let Some(event) = self.flow.poll_event() {
                self.note(event)?;
                worked = true;
            }
            if !worked {
                return Ok(());
            }
        }
        Err(Halt::Spinning)
    }

    fn note(&mut self, event: Event) -> Result<(), Halt> {
        let (node, excuse) = match event {
            Event::Broken { node, records, error } => {
                return Err(Halt::Broken { node, records, error });
            }
            Event::Step(step) => {
                self.seen.penalties.extend(penalties(&step));
                return Ok(());
            }
            Event::Trouble(trouble) => {
                if trouble.consequence == Consequence::TickDropped {
                    self.seen.tick_errors.push(trouble.error.clone());
                }
                (trouble.node, trouble.error.to_string())
            }
            Event::Waiting { node, reason } => (node, reason.to_string()),
            Event::Fault { node, fault } => (node, fault.to_string()),
            _ => return Ok(()),
        };
        self.excuses.insert(node, excuse);
        Ok(())
    }

    fn check_progress(&mut self, patience: u32) -> Result<(), Halt> {
        let statuses = self.statuses();
        let unfinished: usize = self.flow.lane_statuses().iter().map(|lane| lane.unfinished).sum();
        for worker in self.workers.iter_mut().filter(|worker| worker.tried) {
            // On a cycle, a record can be passed on for ever.
            let status = statuses.iter().find(|status| status.id == worker.id && !worker.on_cycle);
            let progress = status.map_or(unfinished as u64, |status| status.stats.records_in);
            let tries = if progress == worker.progress { worker.futile_tries + 1 } else { 0 };
            (worker.tried, worker.progress, worker.futile_tries) = (false, progress, tries);
            if tries >= patience {
                let excuse = self.excuses.get(&worker.name).map(|excuse| format!(": {excuse}"));
                let (node, excuse) = (worker.name.clone(), excuse.unwrap_or_default());
                return Err(Halt::Stuck { node, tries, excuse });
            }
        }
        Ok(())
    }
}

impl Job {
    fn run(&mut self, session: Session, seen: &mut Seen) -> Report {
        match self {
            Self::Process(processor) => {
                let report = session.run(&mut **processor);
                seen.yields.extend(report.rest().map(|rest| rest.duration));
                report
            }
            Self::Fill(table) => table.write(session),
            Self::Collect(outlet) => {
                let (batch, at) = (session.batch().clone(), session.now());
                let rows: Vec<u32> = (0..batch.len() as u32).collect();
                seen.outputs.push(Output { outlet: outlet.clone(), batch, at });
                session.close_delivery(&rows)
            }
        }
    }
}

/// Those of outputs, and then those of inputs that stay queued.
fn penalties(step: &Step) -> impl Iterator<Item = Duration> {
    let outputs = step.transfers.iter().flat_map(|transfer| transfer.penalties.values().copied());
    outputs.chain(step.notes.iter().filter_map(|(_, note)| match note {
        Note::Retry { until, .. } => Some(until.since(step.at)),
        _ => None,
    }))
}
