//! The logs that the model's sources read, and all that survives a crash.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use headrace_core::{
    Arrival, BatchBuilder, Completeness, Content, CrossingShape, Entry, Finished, Flow, Graph,
    LaneId, LaneName, LaneSetup, MemoryState, Outcome, Pack, PartKind, Position, Save, SealedCut,
    Sealing, StateStore, Stream, Time, Transactions, Writes,
};

use crate::guests::text;

/// Mistakes that the logs can be told to make, to show that the checks would find them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    AbortedPacksAreRead,
    PacksAreReordered,
    /// A source reports only the first of its lanes.
    LanesAreNotReported,
    /// A lane opens without the state in its changelog.
    MarksAreNotRestored,
}

impl Bug {
    pub const ALL: [Self; 4] = [
        Self::AbortedPacksAreRead,
        Self::PacksAreReordered,
        Self::LanesAreNotReported,
        Self::MarksAreNotRestored,
    ];
}

/// A file, or a partition of a topic.
pub struct Log {
    name: LaneName,
    messages: Vec<Vec<u8>>,
    committed: Finished,
    changelog: Vec<Writes>,
    /// Its lane, or the number of the save after which it gets a new one.
    lane: Result<LaneId, u64>,
    /// The last lane that it had. That lane's transaction can outlast a revoke.
    owner: Option<LaneId>,
    next: usize,
    has_last_cut: bool,
}

impl Log {
    pub fn new(name: LaneName, messages: Vec<Vec<u8>>) -> Self {
        let (committed, changelog, owner, next, has_last_cut) = Default::default();
        Self { name, messages, committed, changelog, lane: Err(0), owner, next, has_last_cut }
    }
}

pub struct Logs {
    logs: Vec<Log>,
    pub state: Arc<MemoryState>,
    /// The outputs that are committed, or else written.
    pub outputs: Vec<String>,
    /// It is `None` if cuts are stored locally, and not committed in transactions.
    pub sealing: Option<Sealing>,
    bug: Option<Bug>,
    protocol: Option<Transactions>,
    transaction: Option<Vec<Arc<SealedCut>>>,
    storing: Option<Save>,
}

impl Logs {
    pub fn new(logs: Vec<Log>, sealing: Option<Sealing>, bug: Option<Bug>) -> Self {
        let (state, outputs, protocol, transaction, storing) = Default::default();
        Self { logs, state, outputs, sealing, bug, protocol, transaction, storing }
    }

    /// Forgets all that a host has only in memory. What it was storing may or may not have been stored.
    pub fn restart(&mut self, rng: &mut Rng, now: Time) {
        if let Some(save) = self.storing.take().filter(|_| rng.bool()) {
            self.store(&save);
        }
        if let Some(cuts) = self.transaction.take().filter(|_| rng.bool()) {
            self.commit(&cuts);
        }
        self.protocol = self.sealing.map(|sealing| Transactions::new(sealing, 20_000, now));
        self.logs
            .iter_mut()
            .for_each(|log| (log.lane, log.owner, log.has_last_cut) = (Err(0), None, false));
    }

    pub fn deadline(&self) -> Option<Time> {
        self.protocol.as_ref()?.deadline()
    }

    /// Whether all that the source has is read and committed.
    pub fn is_exhausted(&self, source: &str) -> bool {
        self.of(source).all(|log| self.has_finished(log))
    }

    pub fn are_all_finished(&self) -> bool {
        self.logs.iter().all(|log| self.has_finished(log))
    }

    fn has_finished(&self, log: &Log) -> bool {
        let is_committed = |protocol: &Transactions| {
            log.lane.is_ok_and(|lane| !protocol.is_pending(&[lane]) && !protocol.is_rewinding(lane))
        };
        log.has_last_cut && self.protocol.as_ref().is_none_or(is_committed)
    }

    fn of(&self, source: &str) -> impl Iterator<Item = &Log> {
        self.logs.iter().filter(move |log| log.name.source() == source)
    }

    /// Gives one log a lane, at its committed cut.
    pub fn open(&mut self, flow: &mut Flow, graph: &Graph, rng: &mut Rng) -> bool {
        let in_doubt: Vec<_> =
            self.transaction.iter().flatten().map(|cut| Some(cut.lane)).collect();
        let is_ready = |index: &usize| {
            let log = &self.logs[*index];
            log.lane.is_err_and(|number| flow.has_saved(number)) && !in_doubt.contains(&log.owner)
        };
        let Some(index) = rng.choice(Vec::from_iter((0..self.logs.len()).filter(is_ready))) else {
            return false;
        };
        let Log { name, committed, changelog, .. } = &self.logs[index];
        let (source, mut setup) = (flow.node(name.source()).unwrap(), LaneSetup::default());
        setup.finished = committed.clone();
        if self.sealing.is_some() {
            self.complete_setup(&mut setup, graph, name.source());
            let ends = self.of(name.source()).map(|log| Some(log.messages.len() as u64));
            let reported = if self.bug == Some(Bug::LanesAreNotReported) { 1 } else { usize::MAX };
            flow.set_extent(
                source,
                vec![Stream { name: "topic".into(), ends: ends.take(reported).collect() }],
            );
            let is_restored = |writes: &&Writes| {
                self.bug != Some(Bug::MarksAreNotRestored) || !writes.scope.node.contains('(')
            };
            self.state
                .store(&Vec::from_iter(changelog.iter().filter(is_restored).cloned()), 0)
                .unwrap();
        }
        let lane = flow.open_with(Entry::Source(source), name.clone(), setup);
        self.protocol.iter_mut().for_each(|protocol| protocol.open(lane, committed.clone(), true));
        let log = &mut self.logs[index];
        (log.lane, log.owner, log.next) =
            (Ok(lane), Some(lane), log.committed.position().0 as usize);
        true
    }

    fn complete_setup(&self, setup: &mut LaneSetup, graph: &Graph, source: &str) {
        (setup.takes_outputs, setup.reports_lag) =
            (self.sealing == Some(Sealing::WhenDrained), true);
        for &node in graph.downstream(graph.index_of(source).unwrap()) {
            let spec = &graph.nodes()[node];
            setup.logged.extend(spec.stateful.then(|| spec.name.clone()));
            if let Some(crossing) = graph.crossing_of(node) {
                let partitions = self.of(&graph.nodes()[crossing].name).count() as u32;
                // This leaves room for a few records in each pack.
                setup
                    .crossings
                    .insert(spec.owner().clone(), CrossingShape { partitions, largest_pack: 4200 });
            }
        }
    }

    /// Admits some messages of one log, or ends its lane. A crossing ends after its feeders have.
    pub fn read(&mut self, flow: &mut Flow, graph: &Graph, rng: &mut Rng, now: Time) -> bool {
        let can_go_on = |index: &usize| {
            let log = &self.logs[*index];
            let Some(lane) = log.lane.ok().filter(|&lane| !flow.has_ended(lane)) else {
                return false;
            };
            let keying = &graph.nodes()[graph.index_of(log.name.source()).unwrap()].keying;
            match log.next < log.messages.len() {
                true => !flow.room(lane).is_empty(),
                false => {
                    keying.iter().flat_map(|it| &it.feeders).all(|it| self.is_exhausted(&it.origin))
                }
            }
        };
        let Some(index) = rng.choice(Vec::from_iter((0..self.logs.len()).filter(can_go_on))) else {
            return false;
        };
        let log = &mut self.logs[index];
        let (lane, mut batch) = (log.lane.unwrap(), BatchBuilder::default());
        for message in
            log.messages[log.next..].iter().take(flow.room(lane).records.min(rng.usize(1..10)))
        {
            batch.push(Content::Bytes(message), None, None);
        }
        match batch.len() {
            0 => flow.end(lane),
            count => {
                flow.admit(
                    lane,
                    Arrival::consecutive(batch.finish(), Position(log.next as u64)),
                    now,
                );
                log.next += count;
            }
        }
        true
    }

    /// Takes a log away at once. It comes back by `open`.
    pub fn revoke_any(&mut self, flow: &mut Flow, rng: &mut Rng) {
        if let Ok(lane) = rng.choice(&self.logs).unwrap().lane {
            self.revoke(lane, flow);
        }
    }

    fn revoke(&mut self, lane: LaneId, flow: &mut Flow) {
        flow.withdraw(lane);
        self.protocol.iter_mut().for_each(|protocol| protocol.close(lane));
        let log = self.owned_by(lane).unwrap();
        (log.lane, log.has_last_cut) = (Err(flow.next_save()), false);
    }

    /// Takes a save, or stores the one that was taken.
    pub fn save(&mut self, flow: &mut Flow, now: Time) -> bool {
        let Some(save) = self.storing.take() else {
            self.storing = flow.save(now);
            return self.storing.is_some();
        };
        self.store(&save);
        flow.stored();
        for cut in save.cuts {
            if let Some(log) = self.logs.iter_mut().find(|log| log.lane == Ok(cut.lane)) {
                log.has_last_cut |= cut.completeness == Completeness::Last;
            }
            self.protocol.iter_mut().for_each(|protocol| protocol.handle_cut(cut.clone(), now));
        }
        true
    }

    /// Does what the protocol asks for, if anything.
    pub fn poll(&mut self, flow: &mut Flow, now: Time) -> bool {
        let Some(protocol) = &mut self.protocol else { return false };
        if let Some((lanes, _)) = protocol.rewinding() {
            lanes.into_iter().for_each(|lane| self.revoke(lane, flow));
            return true;
        }
        let was_due = protocol.deadline().is_some_and(|deadline| deadline <= now);
        let (resumed, stopped) = (protocol.poll_resume(), protocol.poll_stop(now));
        resumed.iter().for_each(|&lane| flow.resume(lane));
        stopped.iter().for_each(|&lane| flow.stop(lane));
        let begun = protocol.poll_transaction(now).map(|cuts| self.transaction = Some(cuts));
        was_due || begun.is_some() || !resumed.is_empty() || !stopped.is_empty()
    }

    /// Ends the running transaction, if there is one. An unknown outcome uses up a fault.
    pub fn end_transaction(
        &mut self,
        flow: &mut Flow,
        (rng, faults): (&mut Rng, &mut usize),
        now: Time,
    ) -> bool {
        let Some(cuts) = self.transaction.take() else { return false };
        let (outcome, is_committed) = match rng.u8(..12) {
            0 => (Outcome::Aborted { is_destination_unusable: false }, false),
            1 if *faults > 0 => {
                *faults -= 1;
                (Outcome::Unknown { reason: String::new() }, rng.bool())
            }
            _ => (Outcome::Committed, true),
        };
        if is_committed {
            self.commit(&cuts);
        } else if self.bug == Some(Bug::AbortedPacksAreRead) {
            cuts.iter().for_each(|cut| self.append(cut.packs.iter()));
        }
        for cut in self.protocol.as_mut().unwrap().handle_outcome(outcome, now) {
            flow.committed(cut.lane, cut.number);
        }
        true
    }

    fn store(&mut self, save: &Save) {
        self.state.store(&save.writes, 0).unwrap();
        for cut in &save.cuts {
            let is_local = self.sealing.is_none();
            if let Some(log) = self.owned_by(cut.lane).filter(|_| is_local) {
                log.committed = cut.finished.clone();
            }
        }
    }

    fn commit(&mut self, cuts: &[Arc<SealedCut>]) {
        for cut in cuts {
            let log = self.owned_by(cut.lane).unwrap();
            log.committed = cut.finished.clone();
            log.changelog.extend(cut.writes.iter().cloned());
            let outputs = cut.outputs.iter().flat_map(|output| output.batch.iter());
            self.outputs.extend(outputs.map(|record| text(record).to_owned()));
            match self.bug {
                Some(Bug::PacksAreReordered) => self.append(cut.packs.iter().rev()),
                _ => self.append(cut.packs.iter()),
            }
        }
    }

    /// The packs for one partition become one message.
    fn append<'a>(&mut self, packs: impl Iterator<Item = &'a Pack>) {
        let mut messages = BTreeMap::<_, Vec<u8>>::new();
        for Pack { node, partition, bytes } in packs {
            let name = LaneName::new(&PartKind::Crossing.name(node), &format!("topic/{partition}"));
            messages.entry(name).or_default().extend_from_slice(bytes);
        }
        self.logs.iter_mut().for_each(|log| log.messages.extend(messages.remove(&log.name)));
        assert!(messages.is_empty(), "a pack is for a partition that does not exist");
    }

    fn owned_by(&mut self, lane: LaneId) -> Option<&mut Log> {
        self.logs.iter_mut().find(|log| log.owner == Some(lane))
    }
}
