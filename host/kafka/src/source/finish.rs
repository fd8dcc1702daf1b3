//! `until: end`: the end offsets seen at the start, and whether the group has reached them.
//!
//! It is the group that must get there, not this member. One that stopped when its own partitions
//! were done would leave those of a crashed member unread, or end before it was given any.
//!
//! Hosts look the ends up separately, and a look-up of several partitions is not of one moment. So each of two hosts
//! could see the higher end in the other's partition, and both would wait for ever. To rule that out, a member looks
//! twice. It *awaits* the first answer from the other members, and *reads* its own partitions up to the second. Of two
//! members, only the later one can then await more than the other reads.
//!
//! A crossing has no end at the start. Its ends are measured once the sources that feed it have all
//! got to theirs, on every host.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_connector::{Intake, Phase};
use rdkafka::Offset;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::{KafkaError, KafkaResult};

use super::KafkaSource;
use super::lanes::Lanes;
use crate::PartitionId;
use crate::client::native::Handle;
use crate::client::offsets::{self, Committed, Offsets, TIMEOUT};

/// How often to ask how far the other members are.
const INTERVAL: Duration = Duration::from_secs(1);

pub struct FinishLine {
    /// Topics whose ends are not known yet.
    unmeasured: BTreeSet<Arc<str>>,
    /// The first answer for each partition.
    ends: Offsets,
    /// The second answer.
    read_ends: Offsets,
    /// The partitions that were not in the first look-up. Each host finds them at another time, so none awaits them.
    found_later: BTreeSet<PartitionId>,
    not_before: Instant,
    /// Whether the group has answered this member. A source with crossings knows its ends before that,
    /// and must not finish yet, since replayed failures may be waiting for its lanes.
    pub has_joined: bool,
    reads_crossing: bool,
    /// If the source feeds or reads a crossing, the `crossings` of its stamps.
    crossings: Option<Vec<String>>,
}

impl FinishLine {
    /// Returns `None` if the source never ends.
    pub fn new(source: &KafkaSource) -> Option<Self> {
        source.config.until.map(|_| Self {
            unmeasured: BTreeSet::new(),
            ends: Offsets::new(),
            read_ends: Offsets::new(),
            found_later: BTreeSet::new(),
            not_before: Instant::now(),
            has_joined: false,
            reads_crossing: source.needs.reads.is_some(),
            crossings: source.has_crossings().then(|| source.crossing_tags()),
        })
    }

    pub fn update(&mut self, source: &KafkaSource) {
        self.crossings = source.has_crossings().then(|| source.crossing_tags());
    }

    /// Says which topics the source reads. It counts only before the first look-up.
    pub fn expect(&mut self, topics: &BTreeSet<String>) {
        if self.ends.is_empty() && !self.reads_crossing {
            self.unmeasured.extend(topics.iter().map(|topic| Arc::from(&**topic)));
        }
    }

    /// Looks up the end offsets that are not known yet: those of the expected topics, and of assigned
    /// partitions that have appeared since.
    pub fn measure(
        &mut self,
        consumer: &BaseConsumer,
        assigned: &[PartitionId],
    ) -> KafkaResult<()> {
        if self.reads_crossing {
            return Ok(());
        }
        let new = assigned.iter().filter(|partition| !self.ends.contains_key(partition));
        self.unmeasured.extend(new.map(|partition| partition.topic.clone()));
        let mut partitions = Vec::new();
        for topic in &self.unmeasured {
            partitions.extend(offsets::partitions_of(consumer, topic)?);
        }
        partitions.retain(|partition| !self.ends.contains_key(partition));
        self.look_twice(|| offsets::ends(consumer, &partitions))?;
        self.unmeasured.clear();
        Ok(())
    }

    fn look_twice(&mut self, look_up: impl Fn() -> KafkaResult<Offsets>) -> KafkaResult<()> {
        let (first, second) = (look_up()?, look_up()?);
        if !self.ends.is_empty() {
            self.found_later.extend(first.keys().cloned());
        }
        self.ends.extend(first);
        self.read_ends.extend(second);
        Ok(())
    }

    /// Whether the source reads a crossing, and may now try to measure its ends.
    pub fn lacks_ends_of_crossing(&self) -> bool {
        self.reads_crossing && self.ends.is_empty() && Instant::now() >= self.not_before
    }

    /// Looks up the ends of a crossing whose feeders have all finished, and returns how far this member reads.
    ///
    /// Their last transactions are committed, but may still look open, so it is the high watermarks
    /// that count. Those move when the transactions' markers arrive.
    pub fn measure_crossing(
        &mut self,
        client: &Handle,
        partitions: &[PartitionId],
    ) -> KafkaResult<Offsets> {
        self.not_before = Instant::now() + INTERVAL;
        let list = offsets::list(partitions.iter().map(|id| (id, Offset::End)));
        self.look_twice(|| {
            client.high_watermarks(&list, TIMEOUT).map_err(KafkaError::OffsetFetch)
        })?;
        self.not_before = Instant::now();
        Ok(self.read_ends.clone())
    }

    /// How far the partition will be read at least, whichever member has it.
    pub fn least_end(&self, partition: &PartitionId) -> Option<u64> {
        self.ends.get(partition).copied()
    }

    /// How far this member reads the partition, if it gets it.
    pub fn read_end(&self, partition: &PartitionId) -> Option<u64> {
        self.read_ends.get(partition).copied()
    }

    /// Whether the group has committed up to the end of every partition that this member does not
    /// read. Call this only once the member's own partitions are done.
    pub fn is_reached(&mut self, consumer: &BaseConsumer, lanes: &Lanes) -> bool {
        if self.ends.is_empty() || !self.has_joined {
            return false;
        }
        let matters = |end: u64| end > 0 || self.crossings.is_some();
        let others = self.ends.iter().filter(|(id, end)| {
            matters(**end) && lanes.id(id).is_none() && !self.found_later.contains(id)
        });
        let others: Vec<_> = others.map(|(partition, _)| partition.clone()).collect();
        if !others.is_empty() && Instant::now() < self.not_before {
            return false;
        }
        self.not_before = Instant::now() + INTERVAL;
        offsets::committed(consumer, &others).is_ok_and(|committed| {
            others.iter().all(|id| committed.get(id).is_some_and(|it| self.is_at_end(id, it)))
        })
    }

    /// With crossings, a lane that has read its last record still has its end to announce, or its last
    /// windows to close. One that has gone further than this member would is read by a host that will end later.
    fn is_at_end(&self, partition: &PartitionId, committed: &Committed) -> bool {
        let has_ended = self.crossings.as_ref().is_none_or(|own| {
            committed.stamp.as_ref().is_some_and(|stamp| stamp.ended && stamp.crossings == *own)
        });
        let position = committed.finished.position().0;
        Some(position) > self.read_end(partition) || (position >= self.ends[partition] && has_ended)
    }
}

/// Answers the flow's edits, for a source that has finished and left its group, until the flow stops.
pub fn await_stop(intake: &dyn Intake) {
    intake.waiting_for(None);
    while !matches!(intake.phase(), Phase::Stopping { .. }) {
        if intake.take_update().is_some() {
            intake.updated();
        }
        if let Some(request) = intake.wanted_flush() {
            intake.flushed(request);
        }
        intake.wait(None);
    }
}
