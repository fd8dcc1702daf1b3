//! The threads that stage and publish rolls. A step that fails is tried again for as long as it takes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use headrace_core::{Role, RollId, RollShare, Save, Time};

use super::{BOOKMARK, Keeper, OWNER, Stagers, Step};
use crate::runtime::shared::Shared;
use crate::runtime::state::State;
use crate::runtime::{Stage, system_time};

const FIRST_RETRY: Duration = Duration::from_millis(250);
/// Each attempt to stage encodes records anew, so an outage is not asked about more often than this.
const LONGEST_RETRY: Duration = Duration::from_secs(8);

/// One attempt at a job's step, with all that it needs outside the lock.
struct Attempt {
    job: u64,
    step: Step,
    stagers: Stagers,
    /// Those that are not staged yet.
    shares: Vec<RollShare>,
}

/// The sink at which an attempt failed, and why.
type Fault = (Arc<str>, anyhow::Error);

pub(super) fn run(shared: &Arc<Shared>) {
    loop {
        let mut state = shared.lock();
        state.wait(|state| match state.lifecycle.stage {
            Stage::Stopped => Some(Time::default()),
            _ => state.rolls.runnable().map(|job| job.not_before).min(),
        });
        if state.lifecycle.stage == Stage::Stopped {
            return;
        }
        let Some(mut attempt) = state.begin_attempt(shared.now()) else { continue };
        drop(state);
        let outcome = attempt.make(shared).map_err(|(sink, error)| {
            let reason = shared.secrets.mask(Some(&sink), &format!("{error:#}")).to_string();
            (sink, reason)
        });
        shared.lock().end_attempt(&attempt, outcome, shared.now());
    }
}

impl Attempt {
    /// Returns the start of the data directory's new chain, if the step was to begin one.
    fn make(&mut self, shared: &Shared) -> Result<Option<RollId>, Fault> {
        match self.step {
            Step::Resume => return self.resume(shared).map(Some),
            Step::Stage(Some(roll)) => self.stage(roll)?,
            Step::Publish(roll) => self.settle(Some(roll), &|other| roll.supersedes(other))?,
            Step::Discard(roll) => self.settle(None, &|other| other == roll)?,
            Step::Stage(None) | Step::AwaitCommit(_) | Step::AwaitStore(_) => {}
        }
        Ok(None)
    }

    /// Each run has a chain of its own, or hosts with copies of one data directory would take each
    /// other's files for leftovers.
    fn resume(&self, shared: &Shared) -> Result<RollId, Fault> {
        let bookmarks = shared.data.bookmarks(OWNER, Role::Source);
        let any_sink = self.stagers.keys().next().cloned().unwrap_or_else(|| OWNER.into());
        let blame = |error| (any_sink.clone(), error);
        let stored = bookmarks.load().context("cannot read the last roll").map_err(blame)?;
        let last = stored.first().and_then(|(_, name)| RollId::of_name(str::from_utf8(name).ok()?));
        if let Some(last) = last {
            self.settle(Some(last), &|other| last.supersedes(other) || other.follows(last))?;
        }
        let first = RollId::first(system_time(), fastrand::u64(..));
        let saved = bookmarks.save(&[(BOOKMARK.to_owned(), Some(first.to_string().into_bytes()))]);
        saved.context("cannot store the first roll").map_err(blame)?;
        Ok(first)
    }

    fn stage(&mut self, roll: RollId) -> Result<(), Fault> {
        while let Some(sink) = self.shares.first().map(|share| share.sink.clone()) {
            let own = self.shares.iter().filter(|share| share.sink == sink);
            let records: Vec<_> = own.map(|share| (share.lane, share.records.clone())).collect();
            let stager = self.stagers.get(&sink).context("the sink is gone");
            let staged = stager.and_then(|stager| stager.stage(roll, &records));
            staged.map_err(|error| (sink.clone(), error))?;
            self.shares.retain(|share| share.sink != sink);
        }
        Ok(())
    }

    fn settle(
        &self,
        committed: Option<RollId>,
        needless: &dyn Fn(RollId) -> bool,
    ) -> Result<(), Fault> {
        self.stagers.iter().try_for_each(|(sink, stager)| {
            stager.settle(committed, needless).map_err(|error| (sink.clone(), error))
        })
    }
}

impl State {
    fn begin_attempt(&mut self, now: Time) -> Option<Attempt> {
        let rolls = &mut self.rolls;
        let (number, keeper) = rolls
            .runnable()
            .find(|job| job.not_before <= now)
            .map(|job| (job.number, job.keeper))?;
        let last = rolls.last_committed(keeper);
        let job = rolls.jobs.iter_mut().find(|job| job.number == number)?;
        if job.step == Step::Stage(None) {
            job.step = Step::Stage(Some(last?.next(fastrand::u32(..))));
        }
        // Files are published where they were staged, with the newest settings for that place.
        for (sink, newest) in &rolls.stagers {
            let is_unstaged = job.shares.iter().any(|share| share.sink == *sink);
            if is_unstaged || job.used.get(sink).is_some_and(|used| used.place() == newest.place())
            {
                job.used.insert(sink.clone(), newest.clone());
            }
        }
        // The files of an earlier owner may be at any sink.
        let stagers = if job.used.is_empty() { &rolls.stagers } else { &job.used }.clone();
        job.is_running = true;
        Some(Attempt { job: number, step: job.step, stagers, shares: job.shares.clone() })
    }

    fn end_attempt(
        &mut self,
        attempt: &Attempt,
        outcome: Result<Option<RollId>, (Arc<str>, String)>,
        now: Time,
    ) {
        let index = self.rolls.jobs.iter().position(|job| job.number == attempt.job);
        let index = index.expect("a job stays while it runs");
        let job = &mut self.rolls.jobs[index];
        job.is_running = false;
        job.shares.retain(|share| attempt.shares.contains(share));
        let is_done = match (outcome, attempt.step) {
            // What is left is removed with the chain's next roll.
            (Err(_), Step::Discard(_)) => true,
            (Err(fault), _) => {
                job.not_before = now + LONGEST_RETRY.min(FIRST_RETRY * (1 << job.failures.min(10)));
                (job.failures, job.fault) = (job.failures + 1, Some(fault));
                !job.is_still_needed()
            }
            (Ok(_), Step::Stage(Some(roll))) => {
                (job.failures, job.fault) = (0, None);
                job.lanes.iter().for_each(|&lane| self.flow.roll_staged(lane, roll));
                job.step = if job.lanes.is_empty() {
                    Step::Discard(roll)
                } else {
                    Step::AwaitCommit(roll)
                };
                false
            }
            (Ok(first), _) => {
                self.rolls.committed.extend(first.map(|it| (Keeper::DataDirectory, Some(it))));
                true
            }
        };
        if is_done {
            let job = self.rolls.jobs.remove(index);
            job.lanes.iter().for_each(|&lane| self.flow.roll_published(lane));
            self.publish(Save { cuts: job.cuts, ..Save::default() });
        }
        self.show_outages();
    }
}
