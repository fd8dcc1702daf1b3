//! A partition's time with this member: opening its lane, committing its cuts, and letting it go.

use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_connector::Intake;
use headrace_core::{Finished, LaneId, LaneSetup, RECEIPTS, Sealing};
use rdkafka::consumer::BaseConsumer;

use super::KafkaSource;
use super::commit::OffsetCommitter;
use super::fetchers::Fetchers;
use super::lag::LagProbe;
use super::lanes::{Fetching, Lanes};
use super::local_cuts::{LocalCuts, Settling, UnloggedCut};
use super::placement::{Placement, Placements};
use super::state::StateLoader;
use crate::PartitionId;
use crate::changelog::Cache;
use crate::client::native::Queue;
use crate::client::ownership::Ownership;
use crate::crossing::CrossingTopics;
use crate::stamp::MAX_RANGES;
use crate::transaction::{Lease, Tenure, TransactionalCommitter};

pub struct Progress {
    pub lanes: Lanes,
    node: Arc<str>,
    ownership: Ownership,
    intake: Arc<dyn Intake>,
    committer: Committer,
    /// The first step towards a lane. It is `None` unless the source feeds stateful nodes, whether
    /// behind durable queues or not.
    settling: Option<Settling>,
    /// Gets each partition's state ready. It is `None` unless some state follows the partitions.
    state: Option<StateLoader>,
    /// The nodes whose state goes to the changelog.
    logged: Vec<Arc<str>>,
    local_cuts: Arc<LocalCuts>,
    has_rolls: bool,
    /// With local cuts, the partitions whose lanes open when Kafka has confirmed their stamps.
    unstamped: Placements,
}

enum Committer {
    Offsets(OffsetCommitter),
    Transactions(Box<TransactionalCommitter>),
}

/// What the member must do after [`Progress::advance`].
pub enum Next {
    /// Call again when woken, or at this time.
    Wait(Option<Instant>),
    /// Close these partitions' lanes, and open them again at their committed offsets, for this reason.
    Rewind(Vec<PartitionId>, String),
}

/// What became of the commit that [`Progress::settle`] tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastCommit {
    /// It is done or has failed, or it has only offsets, which do no harm if they are late.
    Settled,
    /// It is a transaction that was not confirmed in time, and that Kafka may yet accept.
    MayStillLand,
}

impl Progress {
    /// `results` is a queue for the results of commits.
    pub fn new(
        source: &KafkaSource,
        (consumer, fetchers): (Arc<BaseConsumer>, Arc<Fetchers>),
        ownership: Ownership,
        intake: Arc<dyn Intake>,
        results: Queue,
    ) -> anyhow::Result<Self> {
        let KafkaSource { needs, connection, producer, bookmarks, .. } = source;
        let node = connection.node.clone();
        // The loader must be made first. It checks whether a transactional id is stored yet, and
        // `transactional_id` below stores one.
        let mut state = StateLoader::new(source, intake.clone())?;
        let mut committer = Committer::Offsets(OffsetCommitter::new(node.clone(), results));
        if let Some(producer) = producer {
            let transactions = TransactionalCommitter::start(
                (producer.clone(), source.transactional_id(producer)?),
                if needs.transaction.is_some() { Sealing::WhenDrained } else { Sealing::AtAnyCut },
                state.as_ref().map(StateLoader::cache),
                ownership.clone(),
                intake.clone(),
            )?;
            state.iter_mut().for_each(|state| state.upload_through(&transactions));
            committer = Committer::Transactions(Box::new(transactions));
        }
        let local_cuts = Arc::<LocalCuts>::default();
        intake.commit_with(local_cuts.clone());
        let has_state = !(needs.stateful.is_empty() && needs.behind_queues.is_empty());
        let settling = intake.clone().state().filter(|_| has_state);
        let probe = needs.has_marks.then(|| LagProbe::start(consumer.clone(), intake.clone()));
        Ok(Self {
            settling: settling.map(|state| Settling::new(state, bookmarks.clone())),
            lanes: Lanes::new(consumer, fetchers, intake.clone(), probe.transpose()?),
            node,
            ownership,
            intake,
            committer,
            state,
            logged: source.logged().to_vec(),
            local_cuts,
            has_rolls: needs.has_rolls,
            unstamped: Placements::new(),
        })
    }

    /// For a source that feeds or reads a crossing, says where its lanes' packs go.
    pub fn cross_by(&mut self, crossings: CrossingTopics) {
        if let Committer::Transactions(transactions) = &mut self.committer {
            transactions.cross_by(crossings);
        }
    }

    /// The partitions that have a lane, and those that are about to get one.
    pub fn partitions(&self) -> Vec<PartitionId> {
        let loading = self.state.iter().flat_map(StateLoader::loading);
        loading.chain(self.waiting()).cloned().chain(self.lanes.owned()).collect()
    }

    /// The partitions that wait for a save or for Kafka to confirm their stamps.
    fn waiting(&self) -> impl Iterator<Item = &PartitionId> {
        self.settling.iter().flat_map(|it| it.placements.keys()).chain(self.unstamped.keys())
    }

    /// Whether a partition must be paused until its state is ready.
    pub fn restores(&self) -> bool {
        self.settling.is_some()
    }

    /// Whether the lanes' cuts wait for files to be staged.
    pub fn has_rolls(&self) -> bool {
        self.has_rolls
    }

    pub fn deleted_changelog(&self) -> Option<&str> {
        self.state.as_ref()?.deleted_changelog()
    }

    /// Opens a lane for each placement, or first loads its state if the source has any. `fetching`
    /// says whether the consumer is already fetching from each start, or is paused.
    pub fn begin(&mut self, placements: Placements, fetching: Fetching) {
        match &mut self.settling {
            Some(settling) => settling.add(placements),
            None => placements
                .into_iter()
                .for_each(|(id, placement)| self.open(id, placement, fetching)),
        }
    }

    fn open(&mut self, partition: PartitionId, mut placement: Placement, fetching: Fetching) {
        let mut writes = Vec::new();
        if let Some(cut) = placement.unlogged.take().and_then(|cut| self.take_up(cut)) {
            (placement.finished, placement.committed, writes) = (cut.finished, false, cut.writes);
            placement.stamp.roll = cut.roll.or(placement.stamp.roll);
        }
        let Placement { finished, stamp, committed, end, .. } = placement.clone();
        let setup = setup(finished.clone(), &self.logged);
        match &mut self.committer {
            Committer::Transactions(transactions) => {
                let has_local_cuts = stamp.series.is_some() || !writes.is_empty();
                let unlogged = has_local_cuts.then(|| writes.clone());
                // Not even a tick may be cut until Kafka has the stamp that makes a local cut count.
                let is_stopped = stamp.must_be_committed_first() && !committed;
                let setup = LaneSetup { unlogged, is_stopped, roll: stamp.roll, ..setup };
                let setup = transactions.setup(&partition, setup);
                let lane = self.lanes.open(&partition, setup, end, fetching);
                self.local_cuts.open(lane, &partition, &placement);
                let log = self.state.as_ref().and_then(|state| state.log_of(&partition));
                let tenure = Tenure { partition, stamp, log, lease: Lease::default() };
                transactions.open(lane, tenure, finished, committed);
                writes.into_iter().for_each(|writes| transactions.add_writes(lane, writes));
            }
            Committer::Offsets(offsets) => {
                offsets.open(&partition, stamp, &finished, committed);
                if placement.stamp.series.is_some() {
                    self.unstamped.insert(partition, placement);
                } else {
                    self.lanes.open(&partition, setup, end, fetching);
                }
            }
        }
    }

    /// Prepares for a lane to begin from this cut, and returns what the lane must commit of it. The
    /// writes of nodes that an edit has removed, or whose state it has made local, are only stored.
    /// If this returns `None`, the cut's records are read again.
    fn take_up(&self, UnloggedCut { finished, writes, roll }: UnloggedCut) -> Option<UnloggedCut> {
        if let Committer::Transactions(transactions) = &self.committer
            && !transactions.has_room_for(&finished)
        {
            return None;
        }
        let (writes, local): (Vec<_>, Vec<_>) = writes.into_iter().partition(|writes| {
            let node = &writes.scope.node;
            self.logged.contains(node) || (**node == *RECEIPTS && !self.logged.is_empty())
        });
        self.settling.as_ref()?.store(&local).ok()?;
        Some(UnloggedCut { finished, writes, roll })
    }

    /// Gives the flow what it has room for, and commits what it has finished.
    pub fn advance(&mut self) -> Next {
        let settled = self.settling.as_mut().map(Settling::take).unwrap_or_default();
        let (ready, deletions) = match &mut self.state {
            Some(state) => {
                state.load(settled);
                state.advance()
            }
            None => (settled, Vec::new()),
        };
        for (partition, placement) in ready {
            self.open(partition, placement, Fetching::Paused);
        }
        // The deletions go before the cuts, which may have written the same keys again by now.
        for (partition, writes) in deletions {
            if let (Committer::Transactions(transactions), Some(lane)) =
                (&mut self.committer, self.lanes.id(&partition))
            {
                transactions.add_writes(lane, writes);
            }
        }
        self.take_cuts();
        let lanes = &mut self.lanes;
        match &mut self.committer {
            Committer::Offsets(offsets) => {
                let due = offsets.advance();
                let stamped = self.unstamped.extract_if(.., |id, _| offsets.has_stamped(id));
                for (partition, placement) in stamped {
                    let setup = setup(placement.finished.clone(), &self.logged);
                    let lane = lanes.open(&partition, setup, placement.end, Fetching::Paused);
                    self.local_cuts.open(lane, &partition, &placement);
                }
                lanes.admit();
                Next::Wait(due)
            }
            Committer::Transactions(transactions) => {
                let due = transactions.advance();
                if let Some((rewinding, reason)) = transactions.rewinding() {
                    let partitions = rewinding.iter().filter_map(|&lane| lanes.partition(lane));
                    return Next::Rewind(partitions.cloned().collect(), reason.to_owned());
                }
                if transactions.may_read() {
                    lanes.admit();
                }
                Next::Wait(due)
            }
        }
    }

    /// Whether every partition that we have has been read to its end, and none can be rewound.
    pub fn has_finished(&self) -> bool {
        !self.state.as_ref().is_some_and(StateLoader::is_loading)
            && self.waiting().next().is_none()
            && self.lanes.have_ended()
            && match &self.committer {
                Committer::Offsets(_) => true,
                Committer::Transactions(transactions) => transactions.has_finished(),
            }
    }

    /// Whether no commit is owed for the cuts that have been taken.
    pub fn is_all_committed(&self) -> bool {
        match &self.committer {
            Committer::Offsets(offsets) => offsets.is_all_committed(),
            Committer::Transactions(transactions) => transactions.is_all_committed(),
        }
    }

    /// It is `None` unless some state follows the partitions.
    pub fn cache(&self) -> Option<Cache> {
        self.state.as_ref().map(StateLoader::cache)
    }

    pub fn trouble(&self) -> Option<String> {
        let damage = self.lanes.damage().map(str::to_owned);
        let loading =
            || self.settling.as_ref()?.fault.clone().or_else(|| self.state.as_ref()?.trouble());
        damage.or_else(loading).or_else(|| match &self.committer {
            Committer::Offsets(offsets) => offsets.trouble(),
            Committer::Transactions(transactions) => transactions.trouble(),
        })
    }

    /// Gives these partitions' records `grace` to finish, and then commits those that have, trying
    /// until `deadline`.
    pub fn settle(
        &mut self,
        partitions: &[PartitionId],
        grace: Duration,
        deadline: Instant,
    ) -> LastCommit {
        // If the assignment is lost, another member may be reading the partitions already, and a
        // commit would set its offsets back.
        if self.ownership.is_lost() {
            return LastCommit::Settled;
        }
        let lanes = self.lanes_of(partitions);
        self.intake.finish(&lanes, grace);
        self.take_cuts();
        match &mut self.committer {
            Committer::Offsets(offsets) => offsets.flush(deadline),
            Committer::Transactions(transactions) => {
                if !transactions.flush(&lanes, deadline) {
                    tracing::warn!(
                        node = &*self.node,
                        "the last transaction was not confirmed, so its records may be read again"
                    );
                    return LastCommit::MayStillLand;
                }
            }
        }
        LastCommit::Settled
    }

    /// Withdraws these partitions' records from the flow, and forgets the partitions.
    pub fn withdraw(&mut self, partitions: &[PartitionId]) {
        self.intake.withdraw(&self.lanes_of(partitions));
        self.forget(partitions);
    }

    pub fn forget(&mut self, partitions: &[PartitionId]) {
        for partition in partitions {
            match (&mut self.committer, self.lanes.id(partition)) {
                (Committer::Offsets(offsets), _) => offsets.forget(partition),
                (Committer::Transactions(transactions), Some(lane)) => transactions.close(lane),
                (Committer::Transactions(_), None) => {}
            }
            self.settling.iter_mut().for_each(|it| drop(it.placements.remove(partition)));
            self.unstamped.remove(partition);
            self.lanes.close(partition);
        }
        self.state.iter_mut().for_each(|state| state.forget(partitions));
    }

    /// Stops restoring state, so that a successor in this source can take over.
    pub fn retire(&mut self) {
        self.state.take().into_iter().for_each(StateLoader::stop);
    }

    fn take_cuts(&mut self) {
        let cuts = self.intake.cuts();
        for cut in &cuts {
            let partition = self.lanes.note_cut(cut);
            if let (Committer::Offsets(offsets), Some(partition)) = (&mut self.committer, partition)
            {
                offsets.want(partition, cut.finished.clone());
            }
        }
        if let Committer::Transactions(transactions) = &mut self.committer {
            transactions.add_cuts(cuts);
        }
    }

    fn lanes_of(&self, partitions: &[PartitionId]) -> Vec<LaneId> {
        partitions.iter().filter_map(|partition| self.lanes.id(partition)).collect()
    }
}

fn setup(finished: Finished, logged: &[Arc<str>]) -> LaneSetup {
    LaneSetup { finished, max_ranges: MAX_RANGES, logged: logged.to_vec(), ..LaneSetup::default() }
}
