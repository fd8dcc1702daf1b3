//! `until: end`: the end offsets seen at the start, and whether the group has reached them.
//!
//! It is the group that must get there, not this member. One that stopped when its own partitions
//! were done would leave those of a crashed member unread, or end before it was given any.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::BaseConsumer;
use rdkafka::error::KafkaResult;

use super::lanes::Lanes;
use crate::PartitionId;
use crate::client::offsets::{self, Offsets};

/// How often to ask how far the other members are.
const INTERVAL: Duration = Duration::from_secs(1);

pub struct FinishLine {
    /// Topics whose ends are not known yet.
    unmeasured: BTreeSet<Arc<str>>,
    ends: Offsets,
    not_before: Instant,
}

impl FinishLine {
    pub fn new<'a>(topics: impl Iterator<Item = &'a str>) -> Self {
        let unmeasured = topics.map(Arc::from).collect();
        Self { unmeasured, ends: Offsets::new(), not_before: Instant::now() }
    }

    /// Looks up the end offsets that are not known yet: those of the named topics, and of assigned
    /// topics that matched a pattern.
    pub fn measure(
        &mut self,
        consumer: &BaseConsumer,
        assigned: &[PartitionId],
    ) -> KafkaResult<()> {
        let new = assigned.iter().filter(|partition| !self.ends.contains_key(partition));
        self.unmeasured.extend(new.map(|partition| partition.topic.clone()));
        while let Some(topic) = self.unmeasured.first() {
            let mut partitions = offsets::partitions_of(consumer, topic)?;
            partitions.retain(|partition| !self.ends.contains_key(partition));
            self.ends.extend(offsets::ends(consumer, &partitions)?);
            self.unmeasured.pop_first();
        }
        Ok(())
    }

    pub fn end(&self, partition: &PartitionId) -> Option<u64> {
        self.ends.get(partition).copied()
    }

    /// Whether the group has committed up to the end of every partition that this member does not
    /// read. Call this only once the member's own partitions are done.
    pub fn is_reached(&mut self, consumer: &BaseConsumer, lanes: &Lanes) -> bool {
        if self.ends.is_empty() {
            return false;
        }
        let others = self.ends.iter().filter(|(id, end)| **end > 0 && lanes.id(id).is_none());
        let others: Vec<_> = others.map(|(partition, _)| partition.clone()).collect();
        if !others.is_empty() && Instant::now() < self.not_before {
            return false;
        }
        self.not_before = Instant::now() + INTERVAL;
        offsets::committed(consumer, &others).is_ok_and(|committed| {
            others
                .iter()
                .all(|id| committed.get(id).map(|it| it.finished.position().0) >= self.end(id))
        })
    }
}
