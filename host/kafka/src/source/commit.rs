//! Committing offsets: one request at a time, and again until each partition has succeeded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_core::Finished;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::PartitionId;
use crate::client::health::{STALL, text};
use crate::client::native::{Event, Queue};
use crate::client::offsets::{self, Commit};
use crate::stamp::Stamp;

/// The least time between commits. After a crash, a busy flow reads about this much again.
const INTERVAL: Duration = Duration::from_millis(200);
/// The pause between tries during a flush, when a stop or a rebalance is waiting for the commit.
const HURRIED: Duration = Duration::from_millis(50);

/// For which partitions a commit includes the finished ranges beyond the offset.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ranges {
    /// Only the partitions whose offsets have not moved since the last commit. Records of a busy
    /// flow often finish out of order, and ranges in every commit would only burden the broker.
    WhereHeldUp,
    All,
}

pub struct OffsetCommitter {
    node: Arc<str>,
    results: Queue,
    /// For each partition that we own, the stamp that its offsets are committed with, and the last
    /// offset that the broker has confirmed.
    owned: BTreeMap<PartitionId, (Stamp, Option<u64>)>,
    /// Each partition's latest finished set, until the broker has confirmed it.
    wanted: BTreeMap<PartitionId, Finished>,
    /// The finished sets in the request that has no answer yet, except those of partitions that
    /// were forgotten since.
    in_flight: Option<BTreeMap<PartitionId, Finished>>,
    /// The broker allows too little metadata for ranges.
    omits_ranges: bool,
    not_before: Instant,
    /// Why the last commit failed. A run of failures with one cause is reported once.
    failure: Option<Code>,
}

impl OffsetCommitter {
    pub fn new(node: Arc<str>, results: Queue) -> Self {
        Self {
            node,
            results,
            owned: BTreeMap::new(),
            wanted: BTreeMap::new(),
            in_flight: None,
            omits_ranges: false,
            not_before: Instant::now(),
            failure: None,
        }
    }

    /// Starts to commit for a partition. `is_committed` says whether the group already has `start`
    /// with this stamp. If not, the next commit includes it.
    pub fn open(
        &mut self,
        partition: &PartitionId,
        stamp: Stamp,
        start: &Finished,
        is_committed: bool,
    ) {
        self.owned.insert(partition.clone(), (stamp, is_committed.then_some(start.position().0)));
        if !is_committed {
            self.want(partition, start.clone());
        }
    }

    /// Whether the group has an offset with the partition's stamp.
    pub fn has_stamped(&self, partition: &PartitionId) -> bool {
        self.owned.get(partition).is_some_and(|(_, confirmed)| confirmed.is_some())
    }

    pub fn want(&mut self, partition: &PartitionId, finished: Finished) {
        if self.owned.contains_key(partition) {
            self.wanted.insert(partition.clone(), finished);
        }
    }

    /// Stops committing for a partition. The broker does not check that a member owns the
    /// partitions that it commits, so a late commit could overwrite the next owner's.
    pub fn forget(&mut self, partition: &PartitionId) {
        self.owned.remove(partition);
        self.wanted.remove(partition);
        self.in_flight.iter_mut().for_each(|sent| drop(sent.remove(partition)));
    }

    /// Takes a result and starts a commit, as far as either is due. Returns when to call again.
    pub fn advance(&mut self) -> Option<Instant> {
        self.take_result(Duration::ZERO);
        if Instant::now() >= self.not_before {
            self.start(Ranges::WhereHeldUp);
        }
        (self.in_flight.is_none() && !self.wanted.is_empty()).then_some(self.not_before)
    }

    pub fn is_all_committed(&self) -> bool {
        self.wanted.is_empty()
    }

    /// Describes a commit that has had no answer for too long. One that fails is logged instead.
    pub fn trouble(&self) -> Option<String> {
        (self.in_flight.is_some() && self.not_before.elapsed() >= STALL)
            .then(|| format!("Kafka has not answered an offset commit for {STALL:?}"))
    }

    /// Tries until everything is committed or the deadline has come, and logs a warning if anything
    /// is left.
    pub fn flush(&mut self, deadline: Instant) {
        while !self.wanted.is_empty()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            self.start(Ranges::All);
            self.take_result(left.min(HURRIED));
            match self.failure {
                _ if self.in_flight.is_some() => {}
                // The group has moved on without us, and trying again will not change that.
                Some(Code::UnknownMemberId | Code::FencedInstanceId | Code::AssignmentLost) => {
                    break;
                }
                Some(_) => std::thread::sleep(left.min(HURRIED)),
                None => {}
            }
        }
        if !self.wanted.is_empty() {
            tracing::warn!(
                node = &*self.node,
                "could not commit the offsets of {} partitions ({}); the records since their last \
                 commit will be read again",
                self.wanted.len(),
                self.failure.map_or_else(|| "no answer from Kafka".to_owned(), text),
            );
        }
    }

    fn start(&mut self, ranges: Ranges) {
        if self.in_flight.is_some() || self.wanted.is_empty() {
            return;
        }
        self.not_before = Instant::now() + INTERVAL;
        let (mut sent, mut commits) = (BTreeMap::new(), BTreeMap::new());
        for (partition, wanted) in &mut self.wanted {
            let (stamp, confirmed) = &self.owned[partition];
            let offset_alone = Finished::before(wanted.position());
            if self.omits_ranges {
                *wanted = offset_alone.clone();
            }
            let has_moved = confirmed.is_some_and(|offset| offset != wanted.position().0);
            let set =
                if has_moved && ranges != Ranges::All { offset_alone } else { wanted.clone() };
            commits.insert(partition.clone(), Commit::new(stamp, &set));
            sent.insert(partition.clone(), set);
        }
        match self.results.commit(&offsets::stamped(&commits)) {
            Ok(()) => self.in_flight = Some(sent),
            Err(code) => self.note(Some(code)),
        }
    }

    fn take_result(&mut self, timeout: Duration) {
        if self.in_flight.is_none() {
            return;
        }
        let Some(Event::Committed(results)) = self.results.poll(timeout) else { return };
        let (mut sent, mut failure) = (self.in_flight.take().unwrap_or_default(), None);
        for (partition, result) in results {
            match (result, sent.remove(&partition)) {
                (Ok(offset), Some(set)) => {
                    if self.wanted.get(&partition) == Some(&set) {
                        self.wanted.remove(&partition);
                    }
                    self.owned.entry(partition).and_modify(|(_, last)| *last = Some(offset));
                }
                (Ok(_), None) => {}
                (Err(code), _) => {
                    self.omits_ranges |= code == Code::OffsetMetadataTooLarge;
                    failure = Some(code);
                }
            }
        }
        self.note(failure);
    }

    fn note(&mut self, failure: Option<Code>) {
        let node = &*self.node;
        match (std::mem::replace(&mut self.failure, failure), failure) {
            (before, now) if before == now => {}
            (_, Some(code)) => {
                tracing::warn!(
                    node,
                    "an offset commit failed, and will be tried again: {}",
                    text(code)
                );
            }
            (_, None) => tracing::info!(node, "offsets are being committed again"),
        }
    }
}
