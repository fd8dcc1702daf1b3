//! The model's source: its partitions, and what survives a crash.
//!
//! It commits in one of the ways that real sources do. Whenever something is made to last, the
//! account checks that a crash at that point would count each record once.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use headrace_core::{
    Entry, Finished, Flow, LaneId, LaneName, LaneSetup, MemoryState, Outcome, Position, Save,
    SealedCut, Sealing, StateStore, Time, Transactions, Writes,
};

use crate::account::{Account, Debt, Debts};
use crate::bugs::Bug;
use crate::shapes::Shape;

pub struct Partition {
    pub name: String,
    /// Its lane, or the number of the save after which it is restored and gets a new one.
    pub lane: Result<LaneId, u64>,
    /// The next record to read. Record `n` is at offset `2n`.
    pub next: u64,
    /// What had been committed when the lane opened.
    pub start: Finished,
    /// The records that the lane has read and that are not committed, by offset.
    pub debts: BTreeMap<u64, Debt>,
    /// The lane that `debts` are of. It outlasts a revoke, as its last commit may.
    owner: Option<LaneId>,
    committed: Finished,
    /// The changelog, and how much of it the stored state is known to have.
    log: Vec<Writes>,
    stored_to: usize,
}

/// A save, and the changelog offsets that are stored with it.
struct Storing(Save, BTreeMap<usize, usize>);

pub struct Source {
    pub partitions: Vec<Partition>,
    pub state: Arc<MemoryState>,
    setup: LaneSetup,
    sealing: Option<Sealing>,
    budget: usize,
    bug: Option<Bug>,
    protocol: Option<Transactions>,
    transaction: Option<Vec<Arc<SealedCut>>>,
    storing: Option<Storing>,
    /// The changelog offsets for the next save, by partition.
    marks: BTreeMap<usize, usize>,
}

impl Source {
    pub fn new(shape: &Shape, now: Time) -> Self {
        let partition = |index| Partition {
            name: format!("p{index}"),
            lane: Err(0),
            next: 0,
            start: Finished::default(),
            debts: BTreeMap::new(),
            owner: None,
            committed: Finished::default(),
            log: Vec::new(),
            stored_to: 0,
        };
        let logged = shape.nodes.iter().filter(|node| node.stateful && shape.sealing.is_some());
        let sealing = shape.sealing.map(|sealing| match shape.bug {
            Some(Bug::SealsWithoutDraining) => Sealing::AtAnyCut,
            _ => sealing,
        });
        Self {
            partitions: (0..shape.lanes).map(partition).collect(),
            state: Arc::default(),
            setup: LaneSetup {
                max_ranges: shape.max_ranges,
                logged: logged.map(|node| node.name.clone()).collect(),
                takes_outputs: shape.sealing == Some(Sealing::WhenDrained),
                ..LaneSetup::default()
            },
            sealing,
            budget: shape.uncommitted,
            bug: shape.bug,
            protocol: sealing.map(|sealing| Transactions::new(sealing, shape.uncommitted, now)),
            transaction: None,
            storing: None,
            marks: BTreeMap::new(),
        }
    }

    pub fn has(&self, lane: LaneId) -> bool {
        self.partitions.iter().any(|partition| partition.lane == Ok(lane))
    }

    pub fn has_committed(&self, end: u64) -> bool {
        let all = Finished::before(Position(end));
        self.partitions.iter().all(|partition| partition.lane.is_ok() && partition.committed == all)
            && self.protocol.as_ref().is_none_or(Transactions::has_finished)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.protocol.as_ref()?.deadline()
    }

    /// A sink has written a record. Under exactly-once, its debts stay open until it is committed.
    pub fn written(&self, debts: &Debts, account: &mut Account) {
        account.add(debts, i64::from(self.setup.takes_outputs));
    }

    /// Restores a partition from its changelog's tail, and opens a lane at its committed cut.
    pub fn open(&mut self, flow: &mut Flow, account: &mut Account) -> bool {
        let in_doubt: Vec<_> =
            self.transaction.iter().flatten().map(|cut| Some(cut.lane)).collect();
        let is_ready = |partition: &&mut Partition| {
            partition.lane.is_err_and(|number| flow.has_saved(number))
                && !in_doubt.contains(&partition.owner)
        };
        let Some(partition) = self.partitions.iter_mut().find(is_ready) else { return false };
        if self.bug != Some(Bug::TailNotRestored) {
            self.state.store(&partition.log[partition.stored_to..], 0).unwrap();
        }
        partition.stored_to = partition.log.len();
        account.restart(&partition.name);

        let (source, finished) = (flow.node("source").unwrap(), partition.committed.clone());
        let setup = LaneSetup { finished: finished.clone(), ..self.setup.clone() };
        let lane = flow.open_with(Entry::Source(source), LaneName::new(&partition.name, ""), setup);
        self.protocol.iter_mut().for_each(|protocol| protocol.open(lane, finished.clone(), true));
        (partition.lane, partition.owner) = (Ok(lane), Some(lane));
        (partition.next, partition.start) = (finished.position().0.div_ceil(2), finished);
        partition.debts.clear();
        true
    }

    /// Takes a partition away at once. It comes back by `open`.
    pub fn revoke(&mut self, lane: LaneId, flow: &mut Flow) {
        flow.withdraw(lane);
        self.protocol.iter_mut().for_each(|protocol| protocol.close(lane));
        let partition = self.partitions.iter_mut().find(|partition| partition.lane == Ok(lane));
        partition.unwrap().lane = Err(flow.next_save());
    }

    /// Forgets all that a host has only in memory. What it was storing may or may not have been stored.
    pub fn crash(&mut self, account: &mut Account, rng: &mut Rng, now: Time) {
        if let Some(storing) = self.storing.take().filter(|_| rng.bool()) {
            self.store(&storing, account);
        }
        if let Some(cuts) = self.transaction.take().filter(|_| rng.bool()) {
            self.commit(&cuts, account);
        }
        self.marks.clear();
        self.protocol = self.sealing.map(|sealing| Transactions::new(sealing, self.budget, now));
        self.partitions.iter_mut().for_each(|it| (it.lane, it.owner) = (Err(0), None));
    }

    /// Takes a save, or stores the one that was taken.
    pub fn save(&mut self, flow: &mut Flow, account: &mut Account, now: Time) -> bool {
        let Some(storing) = self.storing.take() else {
            let save = flow.save(now);
            self.storing = save.map(|it| Storing(it, std::mem::take(&mut self.marks)));
            return self.storing.is_some();
        };
        self.store(&storing, account);
        flow.stored();
        if self.bug == Some(Bug::StoresBeforeCommit) {
            storing.0.cuts.iter().for_each(|cut| _ = flow.committed(cut.lane, cut.number));
        }
        if let Some(protocol) = &mut self.protocol {
            storing.0.cuts.into_iter().for_each(|cut| protocol.handle_cut(cut, now));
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

    /// Ends the running transaction, if there is one. An outcome that rewinds uses up a fault.
    pub fn end_transaction(
        &mut self,
        (flow, account): (&mut Flow, &mut Account),
        (rng, faults): (&mut Rng, &mut usize),
        now: Time,
    ) -> bool {
        let Some(cuts) = self.transaction.take() else { return false };
        let reason = String::new();
        let outcome = match rng.u8(..12) {
            0 | 1 => Outcome::Aborted { is_destination_unusable: false },
            2 if *faults > 0 => Outcome::Unknown { reason },
            3 if *faults > 0 => {
                Outcome::Refused { lanes: vec![rng.choice(&cuts).unwrap().lane], reason }
            }
            _ => Outcome::Committed,
        };
        let is_unknown = matches!(outcome, Outcome::Unknown { .. });
        *faults -= usize::from(is_unknown || matches!(outcome, Outcome::Refused { .. }));
        if outcome == Outcome::Committed || (is_unknown && rng.bool()) {
            self.commit(&cuts, account);
        }
        let outcome = match (self.bug, outcome) {
            (Some(Bug::UnknownTakenForAborted), Outcome::Unknown { .. }) => {
                Outcome::Aborted { is_destination_unusable: false }
            }
            (Some(Bug::AbortedTakenForCommitted), Outcome::Aborted { .. }) => Outcome::Committed,
            (_, outcome) => outcome,
        };
        for cut in self.protocol.as_mut().unwrap().handle_outcome(outcome, now) {
            if flow.committed(cut.lane, cut.number) {
                let index = self.index_of(cut.lane);
                self.marks.insert(index, self.partitions[index].log.len());
                flow.next_save();
            }
        }
        true
    }

    fn store(&mut self, Storing(save, marks): &Storing, account: &mut Account) {
        self.state.store(&save.writes, 0).unwrap();
        marks.iter().for_each(|(&index, &offset)| self.partitions[index].stored_to = offset);
        if self.protocol.is_some() {
            return;
        }
        let commit_writes = |account: &mut Account| {
            save.writes.iter().for_each(|writes| account.commit_writes(writes));
        };
        if self.bug == Some(Bug::WritesBeforePositions) {
            commit_writes(account);
            account.check_exactness();
        }
        save.cuts.iter().for_each(|cut| self.commit_set(cut.lane, &cut.finished, account));
        if self.bug == Some(Bug::PositionsBeforeWrites) {
            account.check_exactness();
        }
        if self.bug != Some(Bug::WritesBeforePositions) {
            commit_writes(account);
        }
        account.check_exactness();
    }

    fn commit(&mut self, cuts: &[Arc<SealedCut>], account: &mut Account) {
        for cut in cuts {
            cut.writes.iter().for_each(|writes| account.commit_writes(writes));
            let index = self.index_of(cut.lane);
            for (record, position) in
                cut.outputs.iter().flat_map(|it| it.batch.iter().zip(&it.positions))
            {
                let debts = account.token(record).debts;
                let source = position.and_then(|it| self.partitions[index].debts.get(&it.0));
                assert!(
                    source.is_none_or(|it| debts.contains(it)),
                    "an output has another's position"
                );
                account.commit_output(&debts);
            }
            self.commit_set(cut.lane, &cut.finished, account);
            self.partitions[index].log.extend(cut.writes.iter().cloned());
        }
        account.check_exactness();
    }

    fn commit_set(&mut self, lane: LaneId, finished: &Finished, account: &mut Account) {
        let finished = &match self.bug {
            Some(Bug::RangesForgotten) => Finished::before(finished.position()),
            Some(Bug::GapsCommitted) => Finished::before(finished.end()),
            _ => finished.clone(),
        };
        let index = self.index_of(lane);
        let Partition { committed, debts, .. } = &mut self.partitions[index];
        assert!(finished.ranges().len() <= self.setup.max_ranges, "{finished:?} does not fit");
        assert_eq!(committed.union(finished), *finished, "a cut took a record back");
        *committed = finished.clone();
        let passed = debts.extract_if(.., |&offset, _| finished.contains(Position(offset)));
        passed.for_each(|(_, debt)| account.commit_record(debt));
        let (read, start) =
            (Position(2 * self.partitions[index].next), &self.partitions[index].start);
        let unread = finished.parts_in(read..finished.end()).flat_map(|part| start.gaps_in(part));
        assert_eq!(unread.count(), 0, "a cut has records that were never read");
    }

    fn index_of(&self, lane: LaneId) -> usize {
        self.partitions.iter().position(|partition| partition.owner == Some(lane)).unwrap()
    }
}
