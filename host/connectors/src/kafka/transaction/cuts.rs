//! The source's side: cutting lanes, and keeping each cut until it is committed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use headrace_core::{LaneId, Position, Writes};
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::worker::{Job, Outcome, Worker};
use super::{Cut, Staging, changelog};
use crate::kafka::health::{STALL, Trouble};
use crate::kafka::properties::Connection;
use crate::kafka::{Duties, KafkaSourceConfig, PartitionId};
use crate::{CuttingIntake, Watermark};

/// How long lanes are read between two cuts.
const INTERVAL: Duration = Duration::from_millis(100);
/// Staged output of this weight ends the interval early.
const CUT_WEIGHT: usize = 12 * 1024 * 1024;
/// While uncommitted cuts weigh this much, nothing more is read. One heavy cut is less, so the next
/// is read while it commits.
const UNCOMMITTED_WEIGHT: usize = 20 * 1024 * 1024;
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// After so many aborts for an unusable topic, the records go through the flow again, since it may
/// have been edited to name another.
const ABORTS_BEFORE_REWIND: u32 = 10;
/// How often to look at the lanes while waiting for both them and a transaction.
const GLANCE: Duration = Duration::from_millis(2);

pub struct Transactions {
    trouble: Trouble,
    consumer: Arc<BaseConsumer>,
    intake: Arc<dyn CuttingIntake>,
    /// With it, lanes are cut only when they have nothing unfinished. That is exactly-once.
    staging: Option<Staging>,
    group: String,
    /// The nodes whose state goes to the changelog.
    logged: Vec<Arc<str>>,
    tenures: BTreeMap<LaneId, Tenure>,
    by_name: HashMap<Arc<str>, LaneId>,
    /// Cuts that no transaction has now, oldest first.
    ready: Vec<Cut>,
    /// The lanes of the running transaction.
    committing: Option<HashSet<LaneId>>,
    /// Since when there have been cuts, and no commit.
    pending_since: Instant,
    /// Of `ready` and of the running transaction.
    weight: usize,
    jobs: Sender<Job>,
    outcomes: Receiver<(Vec<Cut>, Outcome)>,
    next_cut: Instant,
    not_before: Instant,
    aborts: u32,
    /// Once it is set, nothing more is committed until all lanes have closed.
    rewind: Option<String>,
}

/// One lane's progress since its last cut.
struct Tenure {
    partition: PartitionId,
    position: u64,
    /// `None` while the group has no offset there.
    last_cut: Option<u64>,
    writes: Vec<Writes>,
    /// Where the state that this tenure has committed ends in the changelog, or 0.
    logged_to: u64,
    stopped: bool,
}

/// What the source is to do.
pub enum Next {
    /// Call again when woken, or at this time.
    Wait(Option<Instant>),
    /// Close every lane, and open it again at its committed offset.
    Rewind(String),
}

impl Transactions {
    pub fn start(
        connection: Connection,
        transactional_id: String,
        config: &KafkaSourceConfig,
        consumer: Arc<BaseConsumer>,
        intake: Arc<dyn CuttingIntake>,
    ) -> anyhow::Result<Self> {
        let ((jobs, inbox), (outbox, outcomes)) = (channel(), channel());
        let (trouble, Duties { staging, logged, .. }) = (Trouble::default(), config.duties.clone());
        let worker = Worker {
            connection,
            transactional_id,
            group: config.group.clone(),
            staging: staging.clone().unwrap_or_default(),
            trouble: trouble.clone(),
            intake: intake.clone(),
        };
        std::thread::Builder::new()
            .name("kafka-commit".into())
            .spawn(move || worker.run(&inbox, &outbox))?;
        intake.keep_writes();
        Ok(Self {
            trouble,
            consumer,
            intake,
            staging,
            group: config.group.clone(),
            logged,
            tenures: BTreeMap::new(),
            by_name: HashMap::new(),
            ready: Vec::new(),
            committing: None,
            pending_since: Instant::now(),
            weight: 0,
            jobs,
            outcomes,
            next_cut: Instant::now(),
            not_before: Instant::now(),
            aborts: 0,
            rewind: None,
        })
    }

    /// Call it before the lane can have a record.
    pub fn open(&mut self, lane: LaneId, partition: &PartitionId, start: u64, committed: bool) {
        if let Some(staging) = &self.staging {
            staging.open(lane, partition.clone(), self.intake.clone());
        }
        self.by_name.insert(partition.to_string().into(), lane);
        let partition = partition.clone();
        let tenure = Tenure {
            partition,
            position: start,
            last_cut: committed.then_some(start),
            writes: Vec::new(),
            logged_to: 0,
            stopped: false,
        };
        self.tenures.insert(lane, tenure);
    }

    /// Forgets a lane that has been withdrawn. If all of its stored state is committed, returns
    /// where its last write ends in the changelog, or 0 if it made none.
    pub fn close(&mut self, lane: LaneId) -> Option<u64> {
        self.gather();
        self.staging.iter().for_each(|staging| staging.close(lane));
        let tenure = self.tenures.remove(&lane)?;
        self.by_name.remove(tenure.partition.to_string().as_str());
        let dropped: Vec<_> = self.ready.extract_if(.., |cut| cut.lane == lane).collect();
        self.weight -= dropped.iter().map(Cut::weight).sum::<usize>();
        let in_doubt = self.committing.as_ref().is_some_and(|lanes| lanes.contains(&lane));
        let clean =
            tenure.writes.is_empty() && dropped.is_empty() && !in_doubt && self.rewind.is_none();
        self.rewind.take_if(|_| self.tenures.is_empty());
        clean.then_some(tenure.logged_to)
    }

    /// Watermarks come first, so that the writes cover at least them.
    fn gather(&mut self) {
        for Watermark { lane, position } in self.intake.watermarks() {
            self.tenures.entry(lane).and_modify(|tenure| tenure.position = position.0);
        }
        self.log(self.intake.writes());
    }

    /// Adds writes to their lanes' next cuts.
    pub fn log(&mut self, writes: Vec<Writes>) {
        for writes in writes.into_iter().filter(|it| self.logged.contains(&it.scope.node)) {
            let lane = self.by_name.get(&writes.scope.lane);
            if let Some(tenure) = lane.and_then(|lane| self.tenures.get_mut(lane)) {
                tenure.writes.push(writes);
            }
        }
    }

    /// How far each lane has finished, committed or not.
    pub fn positions(&self) -> impl Iterator<Item = Watermark> {
        self.tenures.iter().map(|(&lane, it)| Watermark { lane, position: Position(it.position) })
    }

    /// What keeps a cut from being committed.
    pub fn trouble(&self) -> Option<String> {
        let stalled = self.pending_since.elapsed() >= STALL;
        let stall = || stalled.then(|| format!("no transaction has been committed for {STALL:?}"));
        self.trouble.get().or_else(stall).filter(|_| self.is_pending())
    }

    fn is_pending(&self) -> bool {
        self.committing.is_some() || !self.ready.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.weight >= UNCOMMITTED_WEIGHT
    }

    /// Whether these lanes, which have ended, are finished and committed.
    pub fn has_finished(&mut self) -> bool {
        let lanes: Vec<_> = self.tenures.keys().copied().collect();
        let all_still = self.intake.still(&lanes).len() == lanes.len();
        self.gather();
        all_still && self.rewind.is_none() && self.is_committed(&lanes)
    }

    pub fn advance(&mut self) -> Next {
        self.take_outcome(Duration::ZERO);
        if let Some(reason) = &self.rewind {
            return Next::Rewind(reason.clone());
        }
        self.gather();
        let open = self
            .tenures
            .iter()
            .filter(|(lane, tenure)| !tenure.stopped && self.has_progress(**lane));
        let mut touched: Vec<_> = open.map(|(&lane, _)| lane).collect();
        let staged =
            self.staging.as_ref().map_or(0, |it| touched.iter().map(|&lane| it.weight(lane)).sum());
        if !touched.is_empty() && (Instant::now() >= self.next_cut || staged >= CUT_WEIGHT) {
            self.next_cut = Instant::now() + INTERVAL;
            self.stop(&std::mem::take(&mut touched));
        }
        // A lane that stays stopped gets no ticks either, so an outage piles nothing up.
        if !self.is_full() {
            let cut = self.cut_still_lanes();
            cut.iter()
                .for_each(|lane| _ = self.tenures.entry(*lane).and_modify(|it| it.stopped = false));
            if self.staging.is_some() && !cut.is_empty() {
                self.intake.resume(&cut);
            }
        }
        self.submit();
        let retry =
            (self.committing.is_none() && !self.ready.is_empty()).then_some(self.not_before);
        Next::Wait((!touched.is_empty()).then_some(self.next_cut).into_iter().chain(retry).min())
    }

    /// Cuts these lanes for the last time, as far as they get in `grace`, and commits that.
    /// Returns whether it all is committed.
    pub fn flush(&mut self, lanes: &[LaneId], grace: Duration, commit_by: Instant) -> bool {
        self.intake.finish(lanes, grace);
        let still = if self.staging.is_some() { self.intake.still(lanes) } else { lanes.to_vec() };
        self.gather();
        still.iter().for_each(|&lane| self.cut(lane));
        while self.rewind.is_none() && self.has_cuts(lanes) && !self.consumer.assignment_lost() {
            let Some(left) = commit_by.checked_duration_since(Instant::now()) else { break };
            self.submit();
            self.take_outcome(left.min(if self.committing.is_some() { INTERVAL } else { GLANCE }));
        }
        self.rewind.is_none() && !self.has_cuts(lanes)
    }

    fn has_progress(&self, lane: LaneId) -> bool {
        self.tenures
            .get(&lane)
            .is_some_and(|it| Some(it.position) != it.last_cut || !it.writes.is_empty())
            || self.staging.as_ref().is_some_and(|staging| staging.weight(lane) > 0)
    }

    fn has_cuts(&self, lanes: &[LaneId]) -> bool {
        let running = self.committing.iter().flatten().copied();
        running.chain(self.ready.iter().map(|cut| cut.lane)).any(|lane| lanes.contains(&lane))
    }

    fn is_committed(&self, lanes: &[LaneId]) -> bool {
        !self.has_cuts(lanes) && !lanes.iter().any(|&lane| self.has_progress(lane))
    }

    fn stop(&mut self, lanes: &[LaneId]) {
        lanes
            .iter()
            .for_each(|lane| _ = self.tenures.entry(*lane).and_modify(|it| it.stopped = true));
        if self.staging.is_some() {
            self.intake.stop(lanes);
        }
    }

    fn cut_still_lanes(&mut self) -> Vec<LaneId> {
        let mut lanes: Vec<_> =
            self.tenures.iter().filter(|(_, it)| it.stopped).map(|(&lane, _)| lane).collect();
        if self.staging.is_some() && !lanes.is_empty() {
            lanes = self.intake.still(&lanes);
            // Only what is gathered after a lane was seen to be still is all of it.
            self.gather();
        }
        lanes.iter().for_each(|&lane| self.cut(lane));
        lanes
    }

    fn cut(&mut self, lane: LaneId) {
        let has_progress = self.has_progress(lane);
        let Some(tenure) = self.tenures.get_mut(&lane).filter(|_| has_progress) else { return };
        tenure.last_cut = Some(tenure.position);
        let cut = Cut {
            lane,
            partition: tenure.partition.clone(),
            offset: tenure.position,
            outputs: self.staging.as_ref().map(|staging| staging.take(lane)).unwrap_or_default(),
            writes: std::mem::take(&mut tenure.writes),
        };
        if !self.is_pending() {
            self.pending_since = Instant::now();
        }
        self.weight += cut.weight();
        self.ready.push(cut);
    }

    fn submit(&mut self) {
        if self.committing.is_some() || self.ready.is_empty() || Instant::now() < self.not_before {
            return;
        }
        // A member that has lost its place has no id, and the broker lets anyone without one commit.
        // So the order matters: first the identity, then the check that it was still good.
        let Some(member) =
            self.consumer.group_metadata().filter(|_| !self.consumer.assignment_lost())
        else {
            self.not_before = Instant::now() + INTERVAL;
            return;
        };
        let cuts = std::mem::take(&mut self.ready);
        self.committing = Some(cuts.iter().map(|cut| cut.lane).collect());
        self.jobs
            .send(Job { cuts, member: member.into() })
            .expect("the worker runs as long as we do");
    }

    fn take_outcome(&mut self, timeout: Duration) {
        let Ok((mut cuts, outcome)) = self.outcomes.recv_timeout(timeout) else { return };
        self.committing = None;
        self.weight -= cuts.iter().map(Cut::weight).sum::<usize>();
        cuts.retain(|cut| self.tenures.contains_key(&cut.lane));
        match outcome {
            Outcome::Committed(ends) => {
                for cut in cuts.iter().filter(|cut| !cut.writes.is_empty()) {
                    if let Some(&end) = ends.get(&changelog::partition(&self.group, &cut.partition))
                    {
                        self.tenures.entry(cut.lane).and_modify(|tenure| tenure.logged_to = end);
                    }
                }
                (self.aborts, self.pending_since) = (0, Instant::now());
                if let Some(staging) = &self.staging {
                    cuts.iter().for_each(|cut| staging.committed(&cut.partition, cut.offset));
                }
            }
            _ if cuts.is_empty() => {}
            Outcome::Rewind(reason) => self.rewind = Some(reason),
            Outcome::Aborted { topic_unusable: true } if self.aborts >= ABORTS_BEFORE_REWIND => {
                (self.aborts, self.rewind) = (0, Some("a topic cannot be written".to_owned()));
            }
            Outcome::Aborted { .. } => {
                let rest = Duration::from_millis(10 << self.aborts.min(10));
                (self.aborts, self.not_before) =
                    (self.aborts + 1, Instant::now() + rest.min(LONGEST_RETRY));
                self.weight += cuts.iter().map(Cut::weight).sum::<usize>();
                self.ready.splice(..0, cuts);
            }
        }
    }
}

impl Drop for Transactions {
    fn drop(&mut self) {
        if let Some(staging) = &self.staging {
            self.tenures.keys().for_each(|&lane| staging.close(lane));
        }
    }
}
