//! A partition's tenure: opening its lane, committing its progress, and letting it go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use headrace_core::LaneId;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::KafkaSource;
use super::commit::Committer;
use super::lanes::{Fetching, Lanes};
use crate::kafka::PartitionId;
use crate::kafka::health::STALL;
use crate::kafka::native::Queue;
use crate::kafka::offsets::Offsets;
use crate::kafka::transaction::{Next, Restorer, Transactions};
use crate::{Intake, Watermark};

/// Where a lane is to begin and end.
#[derive(Clone, Copy)]
pub struct Placement {
    pub start: u64,
    /// Whether `start` is the group's offset. If not it must become so, or a restart would choose
    /// a later `latest` and skip what came in between.
    pub committed: bool,
    pub end: Option<u64>,
}

pub type Placements = BTreeMap<PartitionId, Placement>;

pub struct Progress {
    pub lanes: Lanes,
    node: Arc<str>,
    consumer: Arc<BaseConsumer>,
    intake: Arc<dyn Intake>,
    commits: Commits,
    restorer: Option<Restorer>,
    /// Paused partitions whose lanes open when their state is there.
    restoring: Placements,
    last_restore: Instant,
}

enum Commits {
    Plain(Committer),
    Transactional(Box<Transactions>),
}

impl Progress {
    /// `results` is a queue for the results of commits.
    pub fn new(
        source: &KafkaSource,
        consumer: Arc<BaseConsumer>,
        intake: Arc<dyn Intake>,
        results: Queue,
    ) -> anyhow::Result<Self> {
        let KafkaSource { config, connection, bookmarks, producer } = source;
        let (node, logged) = (connection.node.clone(), &config.duties.logged);
        let (mut commits, mut restorer) =
            (Commits::Plain(Committer::new(node.clone(), results)), None);
        if let Some(producer) = producer {
            let intake =
                intake.clone().cutting().context("this command cannot run transactions")?;
            if !logged.is_empty() {
                restorer = Some(Restorer::start(
                    connection,
                    &config.group,
                    logged,
                    bookmarks.clone(),
                    intake.clone(),
                )?);
            }
            let id = source.transactional_id(producer)?;
            let transactions =
                Transactions::start(producer.clone(), id, config, consumer.clone(), intake)?;
            commits = Commits::Transactional(Box::new(transactions));
        }
        let lanes = Lanes::new(consumer.clone(), intake.clone());
        Ok(Self {
            lanes,
            node,
            consumer,
            intake,
            commits,
            restorer,
            restoring: Placements::new(),
            last_restore: Instant::now(),
        })
    }

    /// Whether a partition must be paused until its state is restored.
    pub fn restores(&self) -> bool {
        self.restorer.is_some()
    }

    /// `fetching` says whether the consumer is at each start, or paused.
    pub fn begin(&mut self, placements: Placements, fetching: Fetching) {
        match &mut self.restorer {
            Some(restorer) => {
                restorer.restore(placements.keys().cloned().collect());
                self.restoring.extend(placements);
                self.last_restore = Instant::now();
            }
            None => placements
                .into_iter()
                .for_each(|(id, placement)| self.open(id, placement, fetching)),
        }
    }

    fn open(&mut self, partition: PartitionId, placement: Placement, fetching: Fetching) {
        let Placement { start, committed, end } = placement;
        let lane = self.lanes.open(&partition, start, end, fetching);
        match &mut self.commits {
            Commits::Transactional(transactions) => {
                transactions.open(lane, &partition, start, committed)
            }
            Commits::Plain(committer) if !committed => committer.want(partition, start),
            Commits::Plain(_) => {}
        }
    }

    /// Gives the flow what it has room for, and commits what it has finished.
    pub fn advance(&mut self) -> Next {
        let (restored, deletions) = self.restorer.as_mut().map(Restorer::take).unwrap_or_default();
        for partition in restored {
            if let Some(placement) = self.restoring.remove(&partition) {
                self.open(partition, placement, Fetching::Paused);
            }
        }
        let lanes = &mut self.lanes;
        match &mut self.commits {
            Commits::Plain(committer) => {
                lanes.admit();
                want(committer, lanes, &self.intake.watermarks());
                Next::Wait(committer.advance())
            }
            Commits::Transactional(transactions) => {
                transactions.log(deletions);
                let next = transactions.advance();
                transactions.positions().for_each(|it| _ = lanes.finished(it.lane, it.position));
                if !transactions.is_full() {
                    lanes.admit();
                }
                next
            }
        }
    }

    /// Whether every partition that we have has been read to its end, and none can be rewound.
    pub fn has_finished(&mut self) -> bool {
        self.restoring.is_empty()
            && self.lanes.have_ended()
            && match &mut self.commits {
                Commits::Plain(_) => true,
                Commits::Transactional(transactions) => transactions.has_finished(),
            }
    }

    pub fn trouble(&self) -> Option<String> {
        let restoring = self.restorer.as_ref().filter(|_| !self.restoring.is_empty());
        let slow = self.last_restore.elapsed() >= STALL;
        let slow = || slow.then(|| "state is still being read from the changelog".to_owned());
        let restoring = restoring.and_then(|restorer| restorer.trouble.get().or_else(slow));
        restoring.or_else(|| match &self.commits {
            Commits::Plain(committer) => committer.trouble(),
            Commits::Transactional(transactions) => transactions.trouble(),
        })
    }

    /// Gives these partitions' records `grace` to finish, and commits what has.
    pub fn settle(&mut self, partitions: &[PartitionId], grace: Duration, deadline: Instant) {
        // Another member may be reading them already, and a commit would set it back.
        if self.consumer.assignment_lost() {
            return;
        }
        let lanes = self.lanes_of(partitions);
        match &mut self.commits {
            Commits::Plain(committer) => {
                // Once the run has stopped the watermarks are final, and the lanes are left for its summary.
                let last =
                    if grace.is_zero() { Vec::new() } else { self.intake.revoke(&lanes, grace) };
                want(committer, &mut self.lanes, &self.intake.watermarks());
                want(committer, &mut self.lanes, &last);
                committer.flush(deadline);
            }
            Commits::Transactional(transactions) => {
                if !transactions.flush(&lanes, grace, deadline) {
                    tracing::warn!(
                        node = &*self.node,
                        "the last transaction was not confirmed, so its records may be read again"
                    );
                }
            }
        }
    }

    /// Withdraws these partitions' records from the flow, and forgets the partitions.
    pub fn withdraw(&mut self, partitions: &[PartitionId]) {
        self.intake.revoke(&self.lanes_of(partitions), Duration::ZERO);
        self.forget(partitions);
    }

    /// No more of their state may be stored.
    pub fn forget(&mut self, partitions: &[PartitionId]) {
        let mut clean = Offsets::new();
        for partition in partitions {
            match (&mut self.commits, self.lanes.id(partition)) {
                (Commits::Plain(committer), _) => committer.forget(partition),
                (Commits::Transactional(transactions), Some(lane)) => {
                    clean.extend(transactions.close(lane).map(|end| (partition.clone(), end)));
                }
                (Commits::Transactional(_), None) => {}
            }
            self.lanes.close(partition);
            self.restoring.remove(partition);
        }
        if let Some(restorer) = self.restorer.as_mut() {
            restorer.keep(&clean);
            partitions.iter().for_each(|partition| restorer.cancel(partition));
        }
    }

    fn lanes_of(&self, partitions: &[PartitionId]) -> Vec<LaneId> {
        partitions.iter().filter_map(|partition| self.lanes.id(partition)).collect()
    }
}

fn want(committer: &mut Committer, lanes: &mut Lanes, watermarks: &[Watermark]) {
    for &Watermark { lane, position } in watermarks {
        if let Some(partition) = lanes.finished(lane, position) {
            committer.want(partition.clone(), position.0);
        }
    }
}
