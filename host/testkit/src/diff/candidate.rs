//! Getting the candidate's answer for each record of a copied session.
//!
//! One trigger may not give them all. So this does what the flow would, without its waits: it offers
//! again what was left, and narrows a trap down to its record.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use headrace_core::{
    Ending, ErrorKind, HostFault, NodeSpec, Processor, RecordError, Report, ScratchState,
    SessionCopy, Shortage,
};

use super::cpu_time;
use super::outcome::Outcome;

/// So many triggers in a row may decide nothing, before their records count as failed.
const PATIENCE: u32 = 5;
/// A mark tick is repeated at most so many times.
const MAX_REPEATS: u32 = 100_000;

pub struct Candidate {
    pub node: Arc<NodeSpec>,
    pub processor: Box<dyn Processor>,
    /// Whether a mark tick is repeated until the guest has finished with it.
    pub finishes_ticks: bool,
}

/// What one trigger came to.
pub struct Answers {
    /// By the row in the copy's batch.
    pub outcomes: BTreeMap<usize, Outcome>,
    pub cpu: Duration,
    pub trap: Option<ErrorKind>,
}

impl Candidate {
    /// Tells `take` of each trigger, until every row has its outcome or `take` has had enough.
    pub fn run(
        &mut self,
        copy: &SessionCopy,
        rows: Vec<usize>,
        state: &ScratchState,
        mut take: impl FnMut(Answers) -> ControlFlow<()>,
    ) -> Result<(), HostFault> {
        // The last of these is offered next, so the records keep their order.
        let mut offers = vec![rows];
        let (mut futile, mut repeats) = (0, 0);
        let mut unfinished_ticks = BTreeMap::<usize, Outcome>::new();
        while let Some(rows) = offers.pop() {
            if rows.is_empty() {
                continue;
            }
            let began = cpu_time();
            let session = copy.session(&self.node, &rows, state, &copy.tables);
            let report = session.run(&mut *self.processor);
            let cpu = cpu_time().saturating_sub(began);
            state.write(report.writes());

            let mut outcomes = Outcome::of_each(&self.node, &report.results(), &copy.batch, &rows);
            futile = if outcomes.is_empty() { futile + 1 } else { 0 };
            for (row, outcome) in &mut outcomes {
                unfinished_ticks.remove(row).into_iter().for_each(|it| outcome.prepend(it));
            }
            if self.finishes_ticks && repeats < MAX_REPEATS {
                let is_unfinished =
                    |row: &usize, it: &mut Outcome| it.is_partial && copy.batch.get(*row).is_tick();
                unfinished_ticks.extend(outcomes.extract_if(.., is_unfinished));
                repeats += u32::from(!unfinished_ticks.is_empty());
            }

            let left: Vec<_> =
                rows.iter().copied().filter(|it| !outcomes.contains_key(it)).collect();
            match self.plan_rest(&report, left, rows.len(), &mut futile)? {
                Rest::Offer(sets) => offers.extend(sets.into_iter().rev()),
                Rest::Fail(rows, error) => {
                    outcomes.extend(rows.iter().map(|&row| (row, Outcome::failure(error.clone()))));
                }
            }
            let trap = match report.ending() {
                Ending::Trap(error) => Some(error.kind),
                _ => None,
            };
            if take(Answers { outcomes, cpu, trap }).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Decides what becomes of the rows that a trigger has `left`, of the number that it was `offered`.
    fn plan_rest(
        &self,
        report: &Report,
        left: Vec<usize>,
        offered: usize,
        futile: &mut u32,
    ) -> Result<Rest, HostFault> {
        let error = match report.ending() {
            Ending::Fault(fault) => return Err(fault.clone()),
            Ending::Shortage(shortage) => {
                *futile = 0;
                let size = match shortage {
                    Shortage::Displaced => left.len(),
                    Shortage::NoRoom(fault) if offered == 1 => return Err(fault.clone()),
                    Shortage::NoRoom(_) => left.len().div_ceil(2),
                };
                return Ok(Rest::Offer(left.chunks(size.max(1)).map(<[usize]>::to_vec).collect()));
            }
            Ending::Returned if *futile < PATIENCE => return Ok(Rest::Offer(vec![left])),
            Ending::Returned => {
                *futile = 0;
                let reason = report.rest().and_then(|rest| rest.reason.as_deref());
                let reason = reason.map(|text| format!(": {text}")).unwrap_or_default();
                let message = format!("it left the record queued {PATIENCE} times{reason}");
                return Ok(Rest::Fail(left, RecordError::transient(message)));
            }
            Ending::Error(error) | Ending::Trap(error) => error,
        };
        *futile = 0;
        let is_group = self.node.settings.batch.as_ref().is_some_and(|batch| batch.by.is_some());
        let is_timeout = error.kind == ErrorKind::Timeout;
        Ok(if is_group || (is_timeout && offered == 1) {
            Rest::Fail(left, error.clone())
        } else {
            // Each halving would take the whole time limit again. A lone record that is left has
            // trapped on a used instance or with others, and gets a fresh one to itself.
            let size = if is_timeout { 1 } else { left.len().div_ceil(2).max(1) };
            Rest::Offer(left.chunks(size).map(<[usize]>::to_vec).collect())
        })
    }
}

enum Rest {
    /// Sets of rows, each for a trigger of its own, in order.
    Offer(Vec<Vec<usize>>),
    Fail(Vec<usize>, RecordError),
}
