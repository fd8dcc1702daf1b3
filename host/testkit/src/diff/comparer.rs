//! Runs the candidate on one copied session after another, and tallies what comes of each record.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use headrace_core::{ErrorKind, NodeSpec, Report, ScratchState, SessionCopy, SessionResults};
use headrace_plan::{Instances, Version};
use parking_lot::Mutex;

use super::candidate::{Answers, Candidate};
use super::cases::{CaseWriter, Subject};
use super::compare::Comparison;
use super::outcome::Outcome;
use super::tally::Tally;
use super::{DiffOptions, cpu_time};

/// A candidate that runs out of time on so many records in a row is given no more.
const MAX_TIMEOUTS: u32 = 3;

/// A session of the running version that has ended.
pub struct Copied {
    pub copy: SessionCopy,
    pub results: SessionResults,
    cpu: Duration,
}

impl Copied {
    /// Call it on the session's thread before the session runs, and what it returns after that.
    pub fn begin(copy: SessionCopy) -> impl FnOnce(&Report) -> Self {
        let began = cpu_time();
        move |report| {
            let cpu = cpu_time().saturating_sub(began);
            let mut results = report.results();
            results
                .failed
                .retain(|(_, error)| !copy.had_cutoff || error.kind != ErrorKind::Timeout);
            Self { copy, results, cpu }
        }
    }
}

/// Whose state the candidate reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StateOf {
    /// The running version's, as it was when each session began. Sessions may then be skipped.
    Running,
    /// Its own, which starts empty and gets its writes. It must then be given every session.
    Candidate,
}

pub struct Comparer {
    pub tally: Arc<Mutex<Tally>>,
    candidate: Candidate,
    state_of: StateOf,
    /// With [`StateOf::Candidate`], each lane's state.
    own_state: BTreeMap<Arc<str>, ScratchState>,
    /// Likewise, what the running version has made so far of a mark tick that it has not finished.
    unfinished_ticks: BTreeMap<Arc<str>, Outcome>,
    /// How many records of a batch the candidate is given. The state that it reads is kept only for a
    /// while, so one that is too slow for whole batches would otherwise never finish any.
    most_rows: usize,
    judge: Judge,
}

struct Judge {
    ignored: Vec<String>,
    case_writer: Option<CaseWriter>,
    timeouts_in_a_row: u32,
}

impl Comparer {
    /// `running` makes only the instances that test cases are written with.
    pub fn new(
        running: (NodeSpec, Arc<Version>),
        candidate: (NodeSpec, Arc<Version>),
        state_of: StateOf,
        options: &DiffOptions,
    ) -> Self {
        let versions = [running, candidate].map(|(node, version)| (Arc::new(node), version));
        let [(running_node, running), (node, version)] = versions.clone();
        let mut tally = Tally::new(&running_node.name, [running, version.clone()], options);
        if node.stateful && !running_node.stateful && state_of == StateOf::Running {
            tally.note(
                "The running version has no state, so the candidate's is empty in each batch."
                    .into(),
            );
        }
        let finishes_ticks = state_of == StateOf::Candidate;
        Self {
            tally: Arc::new(Mutex::new(tally)),
            candidate: Candidate { node, processor: version.processor(), finishes_ticks },
            state_of,
            own_state: BTreeMap::new(),
            unfinished_ticks: BTreeMap::new(),
            most_rows: usize::MAX,
            judge: Judge {
                ignored: options.ignore.clone(),
                case_writer: options.exports.then(|| CaseWriter::new(versions)),
                timeouts_in_a_row: 0,
            },
        }
    }

    pub fn compare(&mut self, Copied { copy, results, cpu }: &Copied) {
        let all_rows = Vec::from_iter(0..copy.batch.len());
        let mut running = Outcome::of_each(&copy.node, results, &copy.batch, &all_rows);
        add_cpu(&mut self.tally.lock().cpu[0], *cpu, running.len());

        let may_divide = self.candidate.node.settings.batch.is_none();
        let most_rows = match self.state_of {
            StateOf::Running if copy.has_lost_state() => 0,
            StateOf::Running if may_divide => self.most_rows,
            _ => usize::MAX,
        };
        if let Some(&row) = running.keys().nth(most_rows) {
            self.tally.lock().report.skipped += running.split_off(&row).len() as u64;
        }
        let given = running.len();
        if most_rows == 0 {
            return;
        }

        let (lane, past);
        let state = match self.state_of {
            StateOf::Running => {
                past = ScratchState::over(copy.state());
                &past
            }
            StateOf::Candidate => {
                self.gather_ticks(copy, &mut running);
                lane = self.own_state.entry(copy.lane_name.text().clone());
                &*lane.or_insert_with(ScratchState::empty)
            }
        };

        let (rows, judge, tally) =
            (running.keys().copied().collect(), &mut self.judge, &self.tally);
        let ran = self.candidate.run(copy, rows, state, |Answers { outcomes, cpu, trap }| {
            add_cpu(&mut tally.lock().cpu[1], cpu, outcomes.len());
            trap.into_iter().for_each(|kind| *tally.lock().traps.entry(kind).or_default() += 1);
            for (row, candidate) in outcomes {
                let Some(running) = running.remove(&row) else { continue };
                let subject =
                    Subject { copy, results, row, running: &running, candidate: &candidate };
                judge.judge(&subject, tally);
            }
            if tally.lock().is_over() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        match ran {
            Ok(()) => self.most_rows = self.most_rows.saturating_add(1 + given / 8),
            Err(_) if copy.has_lost_state() => {
                self.most_rows = (given / 2).max(1);
                tally.lock().report.skipped += running.len() as u64;
            }
            Err(fault) => tally.lock().abort(&format!("the candidate could not be run: {fault}")),
        }
    }

    /// Two versions with states of their own may need a mark tick a different number of times. So the
    /// candidate gets it only once the running version has finished with it, and then to its own end.
    fn gather_ticks(&mut self, copy: &SessionCopy, running: &mut BTreeMap<usize, Outcome>) {
        let lane = copy.lane_name.text();
        let ticks: Vec<_> =
            running.extract_if(.., |&row, _| copy.batch.get(row).is_mark_tick()).collect();
        for (row, mut outcome) in ticks {
            self.unfinished_ticks.remove(lane).into_iter().for_each(|it| outcome.prepend(it));
            match outcome.is_partial {
                true => self.unfinished_ticks.insert(lane.clone(), outcome),
                false => running.insert(row, outcome),
            };
        }
    }
}

fn add_cpu(total: &mut (Duration, usize), cpu: Duration, inputs: usize) {
    *total = (total.0 + cpu, total.1 + inputs);
}

impl Judge {
    /// The tally is not locked while contents are compared or a guest runs, since others read it.
    fn judge(&mut self, subject: &Subject, tally: &Mutex<Tally>) {
        let &Subject { copy, row, running, candidate, .. } = subject;
        let input = copy.batch.get(row);
        let is_empty = |outcome: &Outcome| outcome.relationships().is_empty();
        if input.is_tick() && is_empty(running) && is_empty(candidate) {
            return;
        }
        let own_error = candidate.error.as_ref().filter(|_| running.error.is_none());
        let comparison = match own_error {
            Some(_) => Ok(Comparison::default()),
            None => Comparison::of([running, candidate], &self.ignored),
        };

        let mut counts = tally.lock();
        let comparison = match comparison {
            _ if counts.is_over() => return,
            Ok(comparison) => comparison,
            Err(error) => return counts.abort(&format!("an output could not be read: {error}")),
        };
        counts.report.compared += 1;
        counts.report.ticks += u64::from(input.is_tick());
        let is_example = if let Some(error) = own_error {
            counts.add_failed(input, running, error)
        } else if !comparison.mismatches.is_empty() {
            counts.add_different(input, &comparison.mismatches)
        } else {
            counts.report.same += 1;
            counts.respelled += u64::from(comparison.is_respelled);
            counts.other_state += u64::from(running.writes != candidate.writes);
            false
        };

        let has_timed_out = own_error.is_some_and(|error| error.kind == ErrorKind::Timeout);
        self.timeouts_in_a_row = if has_timed_out { self.timeouts_in_a_row + 1 } else { 0 };
        if self.timeouts_in_a_row == MAX_TIMEOUTS {
            counts
                .stop(&format!("the candidate ran out of time on {MAX_TIMEOUTS} records in a row"));
        }
        let Some(writer) = self.case_writer.as_mut().filter(|_| is_example) else { return };
        counts.is_writing_case = true;
        drop(counts);

        let case = writer.write(subject, &comparison.mismatches, &|text| tally.lock().mask(text));
        let mut counts = tally.lock();
        counts.is_writing_case = false;
        match case {
            Ok(case) => counts.cases.push(case),
            Err(why) => counts.note(format!("An example is not exported if {why}.")),
        }
    }
}
