//! Refusing to run a node whose state in Kafka was stored under another `partition-by`.
//!
//! With `lane`, a node's state is in the changelogs of its source's topics. With a filter it is in the
//! changelog of its crossing, which also has a note of the filter. So a host needs no data directory
//! to see a change. Reading changelogs is slow, and is left out if the group's stamps show that the
//! source has last run with the same crossing.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use bytes::Bytes;
use headrace_connector::Crossing;
use headrace_core::{Keying, Write};
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::KafkaSource;
use crate::PartitionId;
use crate::changelog::{self, Cache, Locator, Scanner, from_start};
use crate::client::health::topic_trouble;
use crate::client::native::Handle;
use crate::client::properties::Connection;
use crate::client::{offsets, topic_id};
use crate::crossing::{self, Names};

/// The key of the note, which reads as the state of a node with no name. Its value is the fingerprint.
const NOTE: &[u8] = b"partition-by";

/// The error that ends the run.
#[derive(Debug, thiserror::Error)]
#[error(
    "`{node}` has `partition-by: {now}`, but its state in the topic {topic} was stored with \
     `{before}`, and would be in the wrong lanes. Put the old `partition-by` back or, to start \
     afresh, give the node a new name or the source a new `group`"
)]
pub struct ChangedPartitioning {
    node: Arc<str>,
    now: String,
    topic: String,
    before: String,
}

pub struct PartitioningCheck {
    /// The crossings that the source sends to.
    sends: Vec<Crossing>,
    /// The stateful nodes whose state stays in the source's lanes.
    by_lane: Vec<Arc<str>>,
    /// It only looks for changelogs, and makes none.
    locator: Locator,
    writer: Connection,
}

impl PartitioningCheck {
    /// Returns `None` if the source logs no state.
    pub fn new(source: &KafkaSource, consumer: Arc<BaseConsumer>, cache: Cache) -> Option<Self> {
        let KafkaSource { needs, connection, producer, .. } = source;
        let is_read = |node: &Arc<str>| needs.reads.as_ref().is_some_and(|it| it.node == *node);
        Some(Self {
            sends: needs.crossings.clone(),
            by_lane: source.logged().iter().filter(|it| !is_read(it)).cloned().collect(),
            locator: Locator { connection: connection.clone(), writer: None, consumer, cache },
            writer: producer.clone()?,
        })
    }

    /// `topics` are those that the source reads. The crossings' topics must exist. Any error but
    /// [`ChangedPartitioning`] means that it should be tried again.
    pub fn run(&self, topics: &BTreeSet<String>) -> anyhow::Result<()> {
        self.by_lane.iter().try_for_each(|node| self.check_lane(node))?;
        if self.sends.iter().all(|crossing| crossing.fingerprint.is_none()) {
            return Ok(());
        }
        let mut partitions = Vec::new();
        for topic in topics {
            partitions.extend(PartitionId::all(topic, self.count(topic)?));
        }
        // If Kafka does not answer, as while a dead host's transaction is open, all is checked.
        let committed = offsets::committed(&self.locator.consumer, &partitions).unwrap_or_default();
        for crossing in &self.sends {
            let tag = crossing::tag(crossing);
            let mut stamps = committed.values().map(|it| it.stamp.as_ref());
            let is_unchanged = !committed.is_empty()
                && stamps.all(|stamp| stamp.is_some_and(|it| it.crossings.contains(&tag)));
            if let Some(fingerprint) = crossing.fingerprint.as_ref().filter(|_| !is_unchanged) {
                self.check_filter(crossing, fingerprint, topics)?;
            }
        }
        Ok(())
    }

    fn check_lane(&self, node: &Arc<str>) -> anyhow::Result<()> {
        let topic = Names::new(&self.locator.cache.group, node).changelog;
        if self.has_state(&topic, node)? {
            let before = self.noted(&topic)?.unwrap_or_else(|| "a filter".to_owned());
            let now = Keying::BY_LANE.to_owned();
            bail!(ChangedPartitioning { node: node.clone(), now, topic, before });
        }
        Ok(())
    }

    fn check_filter(
        &self,
        crossing: &Crossing,
        fingerprint: &str,
        inputs: &BTreeSet<String>,
    ) -> anyhow::Result<()> {
        let node = &crossing.node;
        let changed = |topic: &str, before: &str| ChangedPartitioning {
            node: node.clone(),
            now: fingerprint.to_owned(),
            topic: topic.to_owned(),
            before: before.to_owned(),
        };
        for input in inputs {
            if self.count(input)? > 0
                && let Some(log) = self.locator.locate(input)?
            {
                ensure!(!self.has_state(&log.name, node)?, changed(&log.name, Keying::BY_LANE));
            }
        }
        let topic = Names::of(crossing).changelog;
        match self.noted(&topic)? {
            Some(noted) if noted == fingerprint => return Ok(()),
            Some(noted) => ensure!(!self.has_state(&topic, node)?, changed(&topic, &noted)),
            None => {}
        }
        let value = Some(Bytes::copy_from_slice(fingerprint.as_bytes()));
        changelog::note(&self.writer, &topic, &Write { key: NOTE.into(), value, expires_ms: None })
    }

    /// The fingerprint that was last noted in a crossing's changelog.
    fn noted(&self, topic: &str) -> anyhow::Result<Option<String>> {
        let mut noted = None;
        if !self.is_empty(topic, 1) {
            self.scanner(true).scan(&from_start(topic, 1), |_, record| {
                if let Some(("", write)) = changelog::read(record).filter(|(_, it)| it.key == NOTE)
                {
                    noted = write.value.map(|value| String::from_utf8_lossy(&value).into_owned());
                }
                ControlFlow::<()>::Continue(())
            })?;
        }
        Ok(noted)
    }

    fn has_state(&self, topic: &str, node: &str) -> anyhow::Result<bool> {
        let count = self.count(topic)?;
        Ok(!self.is_empty(topic, count) && self.scanner(false).has_state(topic, count, node)?)
    }

    /// Whether so many partitions are known to have had no message, which saves making a consumer.
    fn is_empty(&self, topic: &str, partitions: usize) -> bool {
        let ends = offsets::ends(&self.locator.consumer, &PartitionId::all(topic, partitions));
        ends.is_ok_and(|ends| ends.values().all(|&end| end == 0))
    }

    /// A topic that does not exist has no partitions. Nor has one that is denied, since a login
    /// may have rights on only the topics that its flow needs.
    fn count(&self, topic: &str) -> anyhow::Result<usize> {
        match topic_id::find(&Handle::Consumer(self.locator.consumer.clone()), topic) {
            Ok(found) => Ok(found.map_or(0, |(_, count)| count)),
            Err(Code::TopicAuthorizationFailed) => Ok(0),
            Err(code) => Err(anyhow!(topic_trouble(code, topic, "Read"))),
        }
    }

    fn scanner(&self, sees_uncommitted: bool) -> Scanner<'_> {
        let Locator { connection, cache, .. } = &self.locator;
        Scanner { connection, group: &cache.group, sees_uncommitted }
    }
}
