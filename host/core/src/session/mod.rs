//! The session: what one trigger may do with its batch, and the rules that it must keep.
//!
//! A session only collects. It owns no tickets and touches no queue, so one that is dropped has
//! done nothing. Its methods mirror the WIT, and trust none of their arguments.

mod close;
mod copy;
mod delivery;
mod events;
mod forks;
mod inputs;
mod outputs;
mod parts;
mod report;
mod state;
mod streams;
mod tables;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use close::all_are;
pub use copy::{
    Mirror, NamedRows, OnReport, RememberedRows, ScratchState, SessionCopy, SessionResults,
};
pub(crate) use delivery::DeliveryTerms;
pub use delivery::RollPlace;
pub use inputs::History;
pub use outputs::{Outputs, REMAINDER};
pub(crate) use parts::{InputTerms, PartResult};
pub(crate) use report::{Fate, Produced};
pub use report::{Parents, Report, Reported, Rest};
pub(crate) use state::SessionWrites;

use crate::queue::HoldsBack;
use crate::record::JoinedBatch;
use crate::state::Table;
use crate::{
    Batch, Blobs, Ending, ErrorKind, HostFault, LaneId, LaneName, Malformed, MemoryBlobs, NodeSpec,
    Processor, RecordError, Scope, SessionId, StateStore, Time, Trial,
};

/// What each output, edit, write and event counts against `limits.output`, besides its bytes.
const ITEM_COST: usize = 64;
/// The most counters that a node may have, and the longest name of one.
pub const MAX_COUNTERS: usize = 100;
const MAX_COUNTER_NAME: usize = 100;
const MAX_REASON: usize = 500;

/// Why a call ends the trigger. The guest never sees it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Abort {
    #[error("{0}")]
    Contract(String),
    #[error("{0}")]
    Limit(String),
    #[error(transparent)]
    Fault(#[from] HostFault),
}

impl Abort {
    /// `what` is the call and argument, as in "emit: contents".
    pub fn malformed(what: &str, cause: Malformed) -> Self {
        Self::Contract(format!("{what} is malformed: {cause}"))
    }
}

impl From<Abort> for Ending {
    fn from(abort: Abort) -> Self {
        match abort {
            Abort::Contract(rule) => Self::Trap(RecordError::new(ErrorKind::Contract, rule)),
            Abort::Limit(limit) => Self::Trap(RecordError::new(ErrorKind::Memory, limit)),
            Abort::Fault(fault) => Self::Fault(fault),
        }
    }
}

macro_rules! require {
    ($rule:expr, $($message:tt)+) => {
        if !$rule {
            return Err($crate::Abort::Contract(format!($($message)+)));
        }
    };
}
use require;

/// What the scheduler hands to a session.
pub(crate) struct Offer {
    pub id: SessionId,
    pub node: Arc<NodeSpec>,
    pub lane: LaneId,
    pub lane_name: LaneName,
    /// In the system's time.
    pub now: Time,
    pub batch: JoinedBatch,
    pub history: inputs::Histories,
    /// The records are suspected of a trap, which proves nothing on a used instance.
    pub needs_fresh: bool,
    pub table: Option<Arc<Table>>,
    /// The tables that the node may read, by name.
    pub rows: Vec<(Arc<str>, Arc<dyn crate::Rows>)>,
    pub blobs: Arc<dyn Blobs>,
    /// Several outputs of one input are to get `fork.identifier`.
    pub marks_forks: bool,
    pub terms: DeliveryTerms,
    /// The mark of the last mark tick that the node has settled in this lane.
    pub node_mark: Option<i64>,
    pub input_terms: Option<InputTerms>,
    pub cutoff: Option<Duration>,
    pub trial: Option<Trial>,
}

pub(crate) use inputs::Histories;

pub struct Session {
    offer: Offer,
    /// One for each input.
    status: Vec<Status>,
    /// The inputs before this are claimed.
    claimed: usize,
    /// Inputs that are settled or failed, and not yet in a checkpoint.
    decided: Vec<u32>,
    errors: BTreeMap<u32, RecordError>,
    outputs: outputs::Staged,
    writes: state::Staged,
    streams: streams::Staged,
    counters: BTreeMap<String, Count>,
    reported: Vec<Reported>,
    /// Set by `rollback`: the penalty, if one was asked for.
    rolled_back: Option<Option<Duration>>,
    rest: Option<Rest>,
    /// What has been counted against `limits.output`.
    spent: usize,
    /// Set by a sink that leaves its records for the source to write.
    destination: Option<Arc<str>>,
    /// Set by a rolling sink that asks for a roll.
    full_at: Option<RollPlace>,
    wants_tick_again: bool,
    part_result: Option<PartResult>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Status {
    decision: Option<Decision>,
    checkpointed: bool,
    /// Its content has been inherited once, which is free.
    inherited: bool,
    has_child: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Decision {
    Settled,
    Failed,
}

#[derive(Default)]
struct Count {
    checkpointed: u64,
    since: u64,
}

impl Session {
    pub(crate) fn new(offer: Offer) -> Self {
        let mut outputs = outputs::Staged::default();
        outputs.timestamps_are_marks = offer.node.event_time().is_some();
        Self {
            status: vec![Status::default(); offer.history.ids.len()],
            offer,
            claimed: 0,
            decided: Vec::new(),
            errors: BTreeMap::new(),
            outputs,
            writes: state::Staged::default(),
            streams: streams::Staged::default(),
            counters: BTreeMap::new(),
            reported: Vec::new(),
            rolled_back: None,
            rest: None,
            spent: 0,
            destination: None,
            full_at: None,
            wants_tick_again: false,
            part_result: None,
        }
    }

    /// A session that belongs to no flow, for testing a processor or a sink by itself. Its
    /// writes are in its [`Report`], and are not applied to `state`.
    pub fn detached(node: NodeSpec, batch: Batch, state: Arc<dyn StateStore>, now: Time) -> Self {
        let lane_name = LaneName::new("detached", "");
        let scope = Scope { node: node.name.clone(), lane: lane_name.text().clone() };
        Self::new(Offer {
            id: SessionId(u64::MAX),
            table: node.stateful.then(|| Arc::new(Table::new(scope, state))),
            node: Arc::new(node),
            lane: LaneId(u64::MAX),
            lane_name,
            now,
            history: Histories::first_try(batch.len()),
            batch: batch.into(),
            needs_fresh: false,
            rows: Vec::new(),
            blobs: Arc::new(MemoryBlobs),
            marks_forks: false,
            terms: DeliveryTerms::default(),
            node_mark: None,
            input_terms: None,
            cutoff: None,
            trial: None,
        })
    }

    /// Runs the trigger and closes the session.
    pub fn run(self, processor: &mut dyn Processor) -> Report {
        if self.offer.needs_fresh && !processor.is_fresh() {
            processor.discard();
        }
        let fresh = processor.is_fresh();
        let (session, ending) = processor.trigger(self);
        let mut report = session.close(ending);
        report.fresh = fresh;
        // A rule can turn out broken after the guest has returned.
        if matches!(report.ending, Ending::Trap(_)) {
            processor.discard();
        }
        report
    }

    pub fn id(&self) -> SessionId {
        self.offer.id
    }

    /// The version of the node that this session runs on.
    pub fn node(&self) -> &Arc<NodeSpec> {
        &self.offer.node
    }

    /// If it is set, the trigger must end in a timeout after this long, which is less than
    /// `limits.time`. The guest is not told of it.
    pub fn cutoff(&self) -> Option<Duration> {
        self.offer.cutoff
    }

    /// What the session is for, if it is a trial.
    pub fn trial(&self) -> Option<Trial> {
        self.offer.trial
    }

    pub fn lane(&self) -> LaneId {
        self.offer.lane
    }

    pub fn lane_name(&self) -> &LaneName {
        &self.offer.lane_name
    }

    /// When the session began, in the system's time, which is what state expires by.
    pub fn now(&self) -> Time {
        self.offer.now
    }

    pub fn claim(&mut self, count: u32) -> Result<(), Abort> {
        let (count, offered) = (count as usize, self.status.len());
        require!(count <= offered, "claim: {count} inputs are claimed, but {offered} were offered");
        require!(
            self.rolled_back.is_none() || count <= self.claimed,
            "claim: called after rollback"
        );
        self.claimed = self.claimed.max(count);
        Ok(())
    }

    pub fn settle(&mut self, inputs: &[u32]) -> Result<(), Abort> {
        if let Some(run) = self.claim_run(inputs, |status| status.decision.is_none()) {
            run.iter_mut().for_each(|status| status.decision = Some(Decision::Settled));
            self.decided.extend_from_slice(inputs);
            return Ok(());
        }
        inputs.iter().try_for_each(|&input| self.decide("settle", input, Decision::Settled))
    }

    /// Returns whether a later input with the same key must now wait for this one.
    pub fn fail(&mut self, input: u32, error: RecordError) -> Result<bool, Abort> {
        self.spend(ITEM_COST + error.message.len())?;
        self.decide("fail", input, Decision::Failed)?;
        let row = input as usize;
        let holds_back = self.will_retry(row, &error)
            && self.ordering_key(row).is_some_and(|key| {
                (row + 1..self.status.len()).any(|later| self.ordering_key(later) == Some(key))
            });
        self.errors.insert(input, error);
        Ok(holds_back)
    }

    pub fn commit(&mut self) -> Result<(), Abort> {
        if self.rolled_back.is_some() {
            return Ok(());
        }
        self.outputs.checkpoint(&self.status)?;
        for input in self.decided.drain(..) {
            self.status[input as usize].checkpointed = true;
        }
        for count in self.counters.values_mut() {
            count.checkpointed =
                count.checkpointed.saturating_add(std::mem::take(&mut count.since));
        }
        Ok(())
    }

    pub fn rollback(&mut self, penalize: bool, penalty: Option<Duration>) {
        let penalty = penalize.then(|| self.penalty_or_default(penalty));
        self.rolled_back.get_or_insert(penalty);
    }

    pub fn yield_for(&mut self, duration: Option<Duration>, reason: &str) {
        let duration = duration.unwrap_or(self.offer.node.settings.yield_for);
        let reason = &reason[..reason.floor_char_boundary(MAX_REASON)];
        self.rest = Some(Rest { duration, reason: (!reason.is_empty()).then(|| reason.into()) });
    }

    pub fn add_count(&mut self, name: &str, amount: u64) -> Result<(), Abort> {
        if !self.counters.contains_key(name) {
            require!(
                (1..=MAX_COUNTER_NAME).contains(&name.len()),
                "add-count: a name has 1 to {MAX_COUNTER_NAME} bytes"
            );
            require!(
                self.counters.len() < MAX_COUNTERS,
                "add-count: more than {MAX_COUNTERS} counters"
            );
        }
        let count = self.counters.entry(name.to_owned()).or_default();
        count.since = count.since.saturating_add(amount);
        Ok(())
    }

    pub fn report(
        &mut self,
        input: u32,
        event: &str,
        uri: &str,
        forced: bool,
    ) -> Result<(), Abort> {
        self.name_input("report", input)?;
        let Some(event) = ["SEND", "RECEIVE"].into_iter().find(|&known| known == event) else {
            return Err(Abort::Contract("report: the event must be SEND or RECEIVE".into()));
        };
        self.spend(ITEM_COST + uri.len())?;
        let forced = forced && event == "SEND";
        self.reported.push(Reported { input, event, uri: uri.into(), forced });
        Ok(())
    }

    /// What has been counted against `limits.output` so far.
    pub fn output_bytes(&self) -> usize {
        self.spent
    }

    /// Refuses `bytes` that would pass `limits.output`. Call it before copying them from a guest.
    pub fn check_room(&self, bytes: usize) -> Result<(), Abort> {
        let limit = self.offer.node.settings.limits.output;
        if self.spent.saturating_add(bytes) > limit {
            return Err(Abort::Limit(format!(
                "the session's output passed limits.output ({limit} bytes)"
            )));
        }
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Abort> {
        self.check_room(bytes)?;
        self.spent += bytes;
        Ok(())
    }

    /// The short way for what SDKs mostly do: if these inputs follow one another, may all be acted
    /// on and are all `fit`, claims them and returns their status. Otherwise it does nothing.
    fn claim_run(
        &mut self,
        inputs: &[u32],
        fit: impl Fn(&Status) -> bool,
    ) -> Option<&mut [Status]> {
        let first = *inputs.first()? as usize;
        let run = self.status.get_mut(first..first + inputs.len())?;
        let is_open = run.iter().fold(true, |all, status| all & !status.checkpointed & fit(status));
        (is_open && self.rolled_back.is_none() && counts_up_from(inputs, inputs[0])).then(|| {
            self.claimed = self.claimed.max(first + inputs.len());
            run
        })
    }

    /// Checks that `call` may still act on the input, and claims it.
    #[inline]
    fn name_input(&mut self, call: &str, input: u32) -> Result<(), Abort> {
        let row = input as usize;
        if self.status.get(row).is_none_or(|status| status.checkpointed)
            || self.rolled_back.is_some()
        {
            return Err(self.refusal(call, input));
        }
        self.claimed = self.claimed.max(row + 1);
        Ok(())
    }

    #[inline]
    fn decide(&mut self, call: &str, input: u32, decision: Decision) -> Result<(), Abort> {
        self.name_input(call, input)?;
        let status = &mut self.status[input as usize];
        if status.decision.is_some() {
            return Err(self.refusal(call, input));
        }
        status.decision = Some(decision);
        self.decided.push(input);
        Ok(())
    }

    /// Why `call` cannot act on the input. Apart, so that the checks on each record stay small.
    #[cold]
    fn refusal(&self, call: &str, input: u32) -> Abort {
        Abort::Contract(match self.status.get(input as usize) {
            None => format!("{call}: there is no input {input} among {}", self.status.len()),
            Some(status) if status.checkpointed => {
                format!("{call}: input {input} is already committed")
            }
            Some(_) if self.rolled_back.is_some() => format!("{call}: called after rollback"),
            Some(_) => format!("{call}: input {input} is already settled or failed"),
        })
    }

    fn penalty_or_default(&self, penalty: Option<Duration>) -> Duration {
        penalty.unwrap_or_else(|| self.offer.node.settings.penalty_after(1))
    }

    fn will_retry(&self, row: usize, error: &RecordError) -> bool {
        let attempt = self.history(row).attempts.saturating_add(1);
        let record = self.offer.batch.get(row);
        record.is_mark_tick()
            || (!record.is_tick() && self.offer.node.settings.retries(error.kind, attempt))
    }

    /// The key by which the input holds later ones back.
    fn ordering_key(&self, row: usize) -> Option<&[u8]> {
        HoldsBack::of(&self.offer.node).key(self.offer.batch.get(row))
    }
}

/// It has no early exit, so that it is vectorized.
pub(crate) fn counts_up_from(numbers: &[u32], first: u32) -> bool {
    let numbered = numbers.iter().enumerate();
    numbered.fold(true, |all, (nth, &number)| all & (number == first.wrapping_add(nth as u32)))
}
