//! Runs the core's [`Transactions`] protocol for one source, on the source's thread. It feeds the protocol
//! the flow's cuts, and hands the resulting transactions to the [`Worker`].

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context as _;
use headrace_connector::{BookmarkChange, Intake, SourceState};
use headrace_core::{
    Cut, Finished, LaneId, LaneSetup, Outcome, Refusals, Sealing, Time, Transactions, Writes,
};

use super::worker::{Job, Reply, Worker};
use super::{Lease, PartitionCut};
use crate::PartitionId;
use crate::changelog::{Cache, Changelog, Uploader};
use crate::client::health::{STALL, Trouble};
use crate::client::offsets::Commit;
use crate::client::ownership::Ownership;
use crate::client::properties::Connection;
use crate::crossing::CrossingTopics;
use crate::stamp::{MAX_RANGES, Stamp};

/// While this many bytes of writes and outputs are not committed, nothing more is read.
const UNCOMMITTED: usize = 20 * 1024 * 1024;
/// A transaction writes to every partition of a crossing, and takes the broker a while for each. So with many
/// partitions, the limit is this much for each of them.
const UNCOMMITTED_FOR_PARTITION: usize = 640 * 1024;
/// The limit never grows beyond this.
const MOST_UNCOMMITTED: usize = 80 * 1024 * 1024;
/// While waiting for the last transaction, how often to see whether the partitions are still ours.
const MEMBERSHIP_CHECK: Duration = Duration::from_millis(100);

pub struct TransactionalCommitter {
    protocol: Transactions,
    /// The protocol's time counts from here.
    epoch: Instant,
    tenures: HashMap<LaneId, Tenure>,
    trouble: Trouble,
    ownership: Ownership,
    intake: Arc<dyn Intake>,
    sealing: Sealing,
    /// What Kafka has refused of each partition's records. It is forgotten when the partition's lane
    /// closes for another reason than a rewind.
    refusals: HashMap<PartitionId, Refusals>,
    /// The lanes whose stamps [must be committed first](Stamp::must_be_committed_first), and are not
    /// yet. They stay stopped.
    unstamped: HashSet<LaneId>,
    /// The lanes that have left `unstamped`, and have yet to be resumed.
    stamped: Vec<LaneId>,
    /// The stored state and its marks, if the flow has state.
    cache: Option<Cache>,
    state: Arc<dyn SourceState>,
    max_ranges: usize,
    crossings: CrossingTopics,
    jobs: Sender<Job>,
    reply: Sender<Reply>,
    replies: Receiver<Reply>,
}

/// Where one lane's cuts are committed: its partition and its changelog.
pub struct Tenure {
    pub partition: PartitionId,
    pub stamp: Stamp,
    /// The changelog, if the flow has state, and the offset in it that the stored state has reached.
    pub log: Option<(Changelog, u64)>,
    pub lease: Lease,
}

impl TransactionalCommitter {
    pub fn start(
        (connection, transactional_id): (Connection, String),
        sealing: Sealing,
        cache: Option<Cache>,
        ownership: Ownership,
        intake: Arc<dyn Intake>,
    ) -> anyhow::Result<Self> {
        let state = intake.clone().state().context("this command cannot run transactions")?;
        let ((jobs, inbox), (reply, replies), trouble) = (channel(), channel(), Trouble::default());
        let worker = Worker {
            connection,
            transactional_id,
            trouble: trouble.clone(),
            intake: intake.clone(),
        };
        headrace_threads::spawn("kafka-commit", move || worker.run(&inbox))?;
        Ok(Self {
            protocol: Transactions::new(sealing, UNCOMMITTED, Time::default()),
            epoch: Instant::now(),
            tenures: HashMap::new(),
            trouble,
            ownership,
            intake,
            sealing,
            refusals: HashMap::new(),
            unstamped: HashSet::new(),
            stamped: Vec::new(),
            cache,
            state,
            max_ranges: MAX_RANGES,
            crossings: Arc::default(),
            jobs,
            reply,
            replies,
        })
    }

    /// Makes an uploader whose transactions take turns with those of the lanes, on the same producer.
    pub fn uploader(&self, cache: Cache) -> Uploader {
        Uploader::new(cache, self.ownership.clone(), self.jobs.clone(), self.trouble.clone())
    }

    /// For a source that feeds or reads a crossing. Call it before a lane opens, with the crossings
    /// that the lanes may send to. The stamp of each lane's last cut then says that it has ended.
    pub fn cross_by(&mut self, crossings: CrossingTopics) {
        let partitions: usize = crossings.values().map(|it| it.shape.partitions as usize).sum();
        let budget = partitions * UNCOMMITTED_FOR_PARTITION;
        self.protocol.set_budget(budget.clamp(UNCOMMITTED, MOST_UNCOMMITTED));
        self.crossings = crossings;
        self.protocol.commit_ends();
    }

    /// Whether a lane that begins from this set can commit it.
    pub fn has_room_for(&self, finished: &Finished) -> bool {
        finished.ranges().len() <= self.max_ranges
    }

    /// Completes the setup of a partition's new lane.
    pub fn setup(&mut self, partition: &PartitionId, setup: LaneSetup) -> LaneSetup {
        let refusals = self.refusals.get_mut(partition).map(|refusals| {
            refusals.forget_before(setup.finished.position(), SystemTime::now().into());
            Arc::new(refusals.clone())
        });
        LaneSetup {
            max_ranges: self.max_ranges,
            takes_outputs: self.sealing == Sealing::WhenDrained,
            refusals: refusals.unwrap_or_default(),
            crossings: self.crossings.iter().map(|(node, it)| (node.clone(), it.shape)).collect(),
            ..setup
        }
    }

    /// Starts to commit for a lane. Call this before the lane admits a record. `is_committed` says
    /// whether the group has `start` already.
    pub fn open(&mut self, lane: LaneId, tenure: Tenure, start: Finished, is_committed: bool) {
        if tenure.stamp.must_be_committed_first() && !is_committed {
            self.unstamped.insert(lane);
        } else if let Some(roll) = tenure.stamp.roll {
            self.intake.roll_committed(lane, roll);
        }
        self.protocol.open(lane, start, is_committed);
        self.tenures.insert(lane, tenure);
        self.mark_cache(&[lane]);
    }

    /// Forgets a lane, and all that it has not committed.
    pub fn close(&mut self, lane: LaneId) {
        // A cache is trusted only while its mark is recent, so renew the mark of a lane that may
        // have written nothing for a long time.
        self.mark_cache(&[lane]);
        if let Some(tenure) = self.tenures.remove(&lane)
            && !self.protocol.is_rewinding(lane)
        {
            self.refusals.remove(&tenure.partition);
        }
        self.protocol.close(lane);
        self.unstamped.remove(&lane);
    }

    pub fn add_cuts(&mut self, cuts: Vec<Cut>) {
        let now = self.now();
        cuts.into_iter().for_each(|cut| self.protocol.handle_cut(cut, now));
    }

    pub fn add_writes(&mut self, lane: LaneId, writes: Writes) {
        self.protocol.handle_writes(lane, writes);
    }

    /// Does what the protocol asks for. Returns when to call again, if nothing wakes the source.
    pub fn advance(&mut self) -> Option<Instant> {
        self.take_reply(Duration::ZERO);
        let mut resumed = self.protocol.poll_resume();
        resumed.retain(|lane| !self.unstamped.contains(lane));
        resumed.append(&mut self.stamped);
        if !resumed.is_empty() {
            self.intake.resume(&resumed);
        }
        let stopped = self.protocol.poll_stop(self.now());
        if !stopped.is_empty() {
            self.intake.stop(&stopped);
        }
        self.submit();
        self.protocol.deadline().map(|deadline| self.epoch + deadline.since(Time::default()))
    }

    /// Commits the last cuts of lanes that are about to close. Returns whether that succeeded.
    pub fn flush(&mut self, lanes: &[LaneId], commit_by: Instant) -> bool {
        self.protocol.seal_for_closing(lanes, self.now());
        while self.protocol.is_pending(lanes) && !self.ownership.is_lost() {
            let Some(left) = commit_by.checked_duration_since(Instant::now()) else { break };
            self.submit();
            self.take_reply(left.min(MEMBERSHIP_CHECK));
        }
        let rewinding = self.rewinding().map(|(lanes, _)| lanes).unwrap_or_default();
        !self.protocol.is_pending(lanes) && !lanes.iter().any(|lane| rewinding.contains(lane))
    }

    /// The lanes that must be read again from their committed offsets, and why.
    pub fn rewinding(&self) -> Option<(Vec<LaneId>, &str)> {
        self.protocol.rewinding()
    }

    /// Why the sealed cuts are not being committed, if there are any and something is wrong.
    pub fn trouble(&self) -> Option<String> {
        let stalled = self.now().since(self.protocol.pending_since()?) >= STALL;
        let stall = || stalled.then(|| format!("no transaction has been committed for {STALL:?}"));
        self.trouble.get().or_else(stall)
    }

    /// Whether the lanes may be given more records.
    pub fn may_read(&self) -> bool {
        !self.protocol.is_full() && self.unstamped.is_empty()
    }

    pub fn is_all_committed(&self) -> bool {
        self.protocol.is_all_committed()
    }

    pub fn has_finished(&self) -> bool {
        self.protocol.has_finished()
    }

    fn now(&self) -> Time {
        Time::default() + self.epoch.elapsed()
    }

    fn submit(&mut self) {
        let Some(cuts) = self.protocol.poll_transaction(self.now()) else { return };
        let Some(member) = self.ownership.identity() else {
            let aborted = Outcome::Aborted { is_destination_unusable: false };
            self.protocol.handle_outcome(aborted, self.now());
            return;
        };
        let cuts = cuts.into_iter().map(|sealed| {
            let Tenure { partition, stamp, log, lease } = &self.tenures[&sealed.lane];
            let cut = stamp.series.map(|_| sealed.number);
            let roll = sealed.roll.or(stamp.roll);
            let stamp = Stamp { cut, roll, ended: sealed.is_last, ..stamp.clone() };
            PartitionCut {
                partition: partition.clone(),
                commit: Commit::new(&stamp, &sealed.finished),
                log: log.as_ref().map(|(log, _)| log.partition(partition)),
                sealed,
                lease: lease.watch(),
            }
        });
        let (crossings, reply) = (self.crossings.clone(), self.reply.clone());
        self.jobs
            .send(Job { cuts: cuts.collect(), crossings, member, reply })
            .expect("the worker runs as long as we do");
    }

    fn take_reply(&mut self, timeout: Duration) {
        let Ok(Reply { outcome, logged_to, metadata_too_large, refusals }) =
            self.replies.recv_timeout(timeout)
        else {
            return;
        };
        if metadata_too_large {
            self.max_ranges = 0;
        }
        for (lane, refusal) in refusals {
            if let Some(Tenure { partition, .. }) = self.tenures.get(&lane) {
                let known = self.refusals.entry(partition.clone()).or_default();
                known.add(refusal, SystemTime::now().into());
            }
        }
        let mut logged = Vec::new();
        for cut in self.protocol.handle_outcome(outcome, self.now()) {
            let Some(Tenure { stamp, log, .. }) = self.tenures.get(&cut.lane) else { continue };
            if let Some(roll) = cut.roll.or(stamp.roll) {
                self.intake.roll_committed(cut.lane, roll);
            }
            self.stamped.extend(self.unstamped.take(&cut.lane));
            if log.is_some() && !cut.writes.is_empty() {
                logged.push((cut.lane, cut.number));
            }
        }
        let grown = self.state.committed(&logged);
        for lane in &grown {
            if let Some(Tenure { partition, log: Some((log, stored_to)), .. }) =
                self.tenures.get_mut(lane)
            {
                *stored_to =
                    logged_to.get(&log.partition(partition)).copied().unwrap_or(*stored_to);
            }
        }
        self.mark_cache(&grown);
    }

    /// Has the data directory remember how much of each lane's changelog its state holds.
    fn mark_cache(&self, lanes: &[LaneId]) {
        let Some(cache) = self.cache.as_ref().filter(|_| !lanes.is_empty()) else { return };
        let mark = |lane| -> Option<[BookmarkChange; 2]> {
            let Tenure { partition, log, .. } = self.tenures.get(lane)?;
            log.as_ref().map(|(log, offset)| cache.mark_of_copy(partition, log, *offset))
        };
        self.state.save_after_writes(lanes.iter().filter_map(mark).flatten().collect());
    }
}
