//! Takes each roll from its beginning in the flow to its files in their places.
//!
//! A roll is staged, then committed, and then published. Its id is committed by the lane's source if
//! that can, and otherwise by the save that stores the lane's cut. A source of the second kind gets the
//! cut only once the files are published, since its place may outlast the data directory.
//!
//! This file keeps the books, under the runtime's lock. `worker` has the threads that do the I/O.

mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;

use headrace_connector::{Sink, Stager};
use headrace_core::{Cut, LaneId, RollId, RollShare, Save, Time};
use headrace_store::Positions;

use super::shared::Shared;
use super::state::State;

/// The owner and the name of the bookmark that has the data directory's last roll.
const OWNER: &str = "(rolls)";
const BOOKMARK: &str = "last";
/// While one thread waits for a slow destination or encodes a large file, the other can publish.
const WORKERS: usize = 2;

type Stagers = BTreeMap<Arc<str>, Arc<dyn Stager>>;

#[derive(Default)]
pub(super) struct Rolls {
    /// By the name of their sinks.
    stagers: Stagers,
    /// The last roll that each keeper has committed. A lane that keeps its own has an entry from the
    /// time that it opens, which is `None` until its source has confirmed where it begins.
    committed: BTreeMap<Keeper, Option<RollId>>,
    /// Those of one keeper are done strictly in this order.
    jobs: Vec<Job>,
    jobs_made: u64,
    has_workers: bool,
}

/// What commits a chain of rolls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Keeper {
    DataDirectory,
    Source(LaneId),
}

struct Job {
    number: u64,
    keeper: Keeper,
    step: Step,
    /// The open lanes that wait for it, and those of their records that are not staged yet.
    lanes: Vec<LaneId>,
    shares: Vec<RollShare>,
    /// The stagers that have been given some of its records.
    used: Stagers,
    /// Cuts that their sources get when the files are published.
    cuts: Vec<Cut>,
    is_running: bool,
    failures: u32,
    not_before: Time,
    /// The sink at which the last attempt failed, and why.
    fault: Option<(Arc<str>, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// Finish what the last run left, and begin the data directory's next chain.
    Resume,
    /// The id is chosen at the first attempt.
    Stage(Option<RollId>),
    AwaitCommit(RollId),
    /// A save that has the roll is being stored.
    AwaitStore(RollId),
    Publish(RollId),
    /// Remove the files of a roll that nothing can commit any more.
    Discard(RollId),
}

impl Rolls {
    /// Whether nothing is left that the run should wait for.
    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Whether a thread is at work, or about to be, and has had no trouble.
    fn is_getting_on(&self) -> bool {
        self.runnable()
            .chain(self.jobs.iter().filter(|job| job.is_running))
            .any(|job| job.failures == 0)
    }

    /// Whether the lane's rolls can go on without its source, and have had no trouble.
    pub fn can_go_on(&self, lane: LaneId) -> bool {
        let keeper = self.keeper_of(lane);
        let is_stuck = |job: &Job| {
            job.failures > 0
                || matches!((job.keeper, job.step), (Keeper::Source(_), Step::AwaitCommit(_)))
        };
        (keeper == Keeper::DataDirectory || self.last_committed(keeper).is_some())
            && !self.jobs.iter().any(|job| job.keeper == keeper && is_stuck(job))
    }

    /// Notes that the lane's source commits its rolls.
    pub fn keep_at_source(&mut self, lane: LaneId) {
        self.committed.insert(Keeper::Source(lane), None);
    }

    /// The lane's source has committed this roll, which an earlier owner may have staged.
    pub fn committed(&mut self, lane: LaneId, roll: RollId) {
        let keeper = Keeper::Source(lane);
        // A lane that had nothing to read may have closed already.
        let last = self.committed.get_mut(&keeper).and_then(|last| last.replace(roll));
        if last == Some(roll) || !self.has_workers {
            return;
        }
        match self.jobs.iter_mut().find(|job| job.step == Step::AwaitCommit(roll)) {
            Some(job) if job.keeper == keeper => job.step = Step::Publish(roll),
            _ => {
                let job = self.job(keeper, Step::Publish(roll));
                self.jobs.insert(0, job);
            }
        }
    }

    /// Drops the records of a lane that has been withdrawn or has closed.
    pub fn forget(&mut self, lane: LaneId) {
        self.committed.remove(&Keeper::Source(lane));
        self.stagers.values().for_each(|stager| stager.forget(lane));
        self.jobs.retain_mut(|job| {
            job.lanes.retain(|&own| own != lane);
            job.shares.retain(|share| share.lane != lane);
            job.is_running || job.is_still_needed()
        });
    }

    /// If the save has the cut of a roll that the data directory keeps, adds the roll to what it
    /// stores, and returns true.
    pub fn add_position(&mut self, save: &Save, positions: &mut Positions) -> bool {
        let Some(job) = self.local_job() else { return false };
        let Step::AwaitCommit(roll) = job.step else { return false };
        if !save.cuts.iter().any(|cut| cut.roll == Some(roll)) {
            return false;
        }
        job.step = Step::AwaitStore(roll);
        let bookmark = (BOOKMARK.to_owned(), Some(roll.to_string().into_bytes()));
        positions.bookmarks.push((OWNER.into(), vec![bookmark]));
        true
    }

    /// The save has been stored. Takes out the cuts that must wait until files are published.
    pub fn stored(&mut self, save: &mut Save) {
        let Some(job) = self.local_job() else { return };
        let (Step::AwaitStore(roll) | Step::Publish(roll)) = job.step else { return };
        job.step = Step::Publish(roll);
        job.cuts.extend(save.cuts.extract_if(.., |cut| job.lanes.contains(&cut.lane)));
        self.committed.insert(Keeper::DataDirectory, Some(roll));
    }

    fn local_job(&mut self) -> Option<&mut Job> {
        self.jobs.iter_mut().find(|job| job.keeper == Keeper::DataDirectory)
    }

    fn keeper_of(&self, lane: LaneId) -> Keeper {
        let own = Keeper::Source(lane);
        if self.committed.contains_key(&own) { own } else { Keeper::DataDirectory }
    }

    fn last_committed(&self, keeper: Keeper) -> Option<RollId> {
        *self.committed.get(&keeper)?
    }

    /// The jobs that a thread may take up, each once its `not_before` has come.
    fn runnable(&self) -> impl Iterator<Item = &Job> {
        let is_runnable = |&(index, job): &(usize, &Job)| {
            let has_work = match job.step {
                Step::Stage(_) => self.last_committed(job.keeper).is_some(),
                Step::AwaitCommit(_) | Step::AwaitStore(_) => false,
                Step::Resume | Step::Publish(_) | Step::Discard(_) => true,
            };
            has_work
                && !job.is_running
                && self.jobs[..index].iter().all(|it| it.keeper != job.keeper)
        };
        self.jobs.iter().enumerate().filter(is_runnable).map(|(_, job)| job)
    }

    fn job(&mut self, keeper: Keeper, step: Step) -> Job {
        self.jobs_made += 1;
        Job {
            number: self.jobs_made,
            keeper,
            step,
            lanes: Vec::new(),
            shares: Vec::new(),
            used: Stagers::new(),
            cuts: Vec::new(),
            is_running: false,
            failures: 0,
            not_before: Time::default(),
            fault: None,
        }
    }
}

impl Job {
    /// Adjusts a job whose lanes may all have gone, and returns whether it has anything left to do.
    fn is_still_needed(&mut self) -> bool {
        match (self.step, self.keeper) {
            _ if !self.lanes.is_empty() => {}
            // The source may have committed it after all, which the lane's next owner will see.
            (Step::Stage(None), _) | (Step::AwaitCommit(_), Keeper::Source(_)) => return false,
            (Step::Stage(Some(roll)) | Step::AwaitCommit(roll), _) => {
                self.step = Step::Discard(roll)
            }
            _ => {}
        }
        true
    }
}

impl State {
    /// Takes up the stager of a sink that is about to write, if it has one.
    pub(super) fn add_stager(
        &mut self,
        shared: &Arc<Shared>,
        name: &Arc<str>,
        sink: &mut dyn Sink,
    ) {
        let rolls = &mut self.rolls;
        let previous = rolls.stagers.remove(name);
        let Some(stager) = sink.stager(previous.as_deref()) else { return };
        rolls.stagers.insert(name.clone(), stager);
        // The new settings may be what a job was waiting for.
        rolls.jobs.iter_mut().for_each(|job| job.not_before = Time::default());
        if !std::mem::replace(&mut rolls.has_workers, true) {
            let job = rolls.job(Keeper::DataDirectory, Step::Resume);
            rolls.jobs.push(job);
            if let Err(error) = (0..WORKERS).try_for_each(|_| shared.spawn("rolls", worker::run)) {
                self.lifecycle.abort(error);
            }
        }
    }

    pub(super) fn drop_stagers_of_removed_sinks(&mut self) {
        let is_rolling =
            |name| self.flow.nodes().any(|(_, it)| it.name == name && it.rolls_after.is_some());
        self.rolls.stagers.retain(|name, _| is_rolling(name.clone()));
    }

    /// Makes a job for each keeper of each roll that the flow has begun.
    pub(super) fn take_up_rolls(&mut self) {
        while let Some(roll) = self.flow.poll_roll() {
            let mut by_keeper: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for share in roll.shares {
                by_keeper.entry(self.rolls.keeper_of(share.lane)).or_default().push(share);
            }
            for (keeper, shares) in by_keeper {
                let mut lanes: Vec<_> = shares.iter().map(|share| share.lane).collect();
                lanes.dedup();
                let job = Job { lanes, shares, ..self.rolls.job(keeper, Step::Stage(None)) };
                self.rolls.jobs.push(job);
            }
        }
    }

    /// Whether a drain must wait for a roll. Records that have just finished show only after a save.
    pub(super) fn has_rolls_to_finish(&self) -> bool {
        self.rolls.has_workers
            && (!self.flow.is_saved()
                || self.rolls.is_getting_on()
                || self.flow.lanes().into_iter().any(|lane| self.flow.awaits_roll(lane)))
    }

    /// Has each sink yield for as long as one of its jobs fails.
    pub(super) fn show_outages(&mut self) {
        for sink in self.rolls.stagers.keys() {
            let mut faults = self.rolls.jobs.iter().filter_map(|job| job.fault.as_ref());
            let reason = faults.find(|(at, _)| at == sink).map(|(_, reason)| reason.as_str());
            self.flow.node(sink).into_iter().for_each(|node| self.flow.set_outage(node, reason));
        }
    }

    /// Says what a run that is ending leaves for the next.
    pub(super) fn report_unfinished_rolls(&self) {
        if self.rolls.jobs.iter().any(|job| matches!(job.step, Step::Publish(_) | Step::Resume)) {
            tracing::warn!(
                "some files may be staged and not published, which the next run will do"
            );
        }
    }
}
