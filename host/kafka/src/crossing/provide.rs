//! Finding a crossing's topics, making those that are missing, and checking that they are fit for use.
//!
//! A value's lane depends on the number of partitions, so that number must never change. The changelog
//! is made first, and its number counts. So a crossing's topic that is deleted comes back as it was,
//! and partitions that someone adds to it are not used.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, anyhow, bail, ensure};
use headrace_connector::Crossing;
use headrace_core::CrossingShape;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{CrossingTopic, Names, home};
use crate::PartitionId;
use crate::changelog::retention;
use crate::client::health::topic_trouble;
use crate::client::native::Handle;
use crate::client::new_topic::{TopicMaker, await_served};
use crate::client::offsets::{self, TIMEOUT};
use crate::client::properties::{Connection, describe};
use crate::client::topic_id::{self, TopicId};
use crate::source::Topics;

/// An input of one partition can still be spread over this many hosts.
const FEWEST_PARTITIONS: usize = 4;
/// Every lane sends its mark to every partition, so more would cost more than they give.
const MOST_PARTITIONS: usize = 128;
/// A compressed input can hold records that are far larger than its own `max.message.bytes`, so the
/// topic is asked to take this much at least.
const LARGEST_MESSAGE: usize = 64 << 20;
/// The limit that is tried next. Managed clusters allow no more.
const MODEST_MESSAGE: usize = 8 << 20;
/// Kafka frees disk space by whole segments, and by default those have 1 GiB.
const SEGMENT: usize = 128 << 20;
/// More than Kafka adds to a message's value to make a batch of it.
const FRAMING: usize = 512;
const KEEPS_ALL: [(&str, &str); 3] =
    [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
const KEEPS_ALL_IN_WORDS: &str =
    "`cleanup.policy=delete`, `retention.ms=-1` and `retention.bytes=-1`";

pub struct Provider<'a> {
    pub connection: &'a Connection,
    /// The connection of the source's transactions.
    pub writer: &'a Connection,
    pub consumer: &'a Arc<BaseConsumer>,
}

impl Provider<'_> {
    pub fn provide(&self, crossing: &Crossing) -> anyhow::Result<CrossingTopic> {
        let Names { packs, changelog } = Names::of(crossing);
        let (found, log) = (self.find(&packs)?, self.find(&changelog)?);
        let partitions = match (&log, &found) {
            (Some((_, count)), _) => *count,
            (None, Some((_, count))) => self.make_changelog(&changelog, *count)?,
            (None, None) => self.make_changelog(&changelog, self.first_count(crossing)?)?,
        };
        let (id, count) = match found {
            Some(found) => found,
            None => {
                // Another source may have made both topics, and written to them, since the first look.
                let was_used = log.is_some()
                    && self.has_messages(&changelog, partitions)
                    && self.find(&packs)?.is_none();
                self.make(&packs, partitions, was_used)?
            }
        };
        ensure!(
            count >= partitions,
            "the crossing topic {packs} has {count} partitions, and needs {partitions}, as its \
             changelog has"
        );
        let largest = self.check(&packs)?.unwrap_or(usize::MAX).min(self.writer.largest_message());
        let largest_pack = largest.saturating_sub(FRAMING);
        let shape = CrossingShape { partitions: partitions as u32, largest_pack };
        Ok(CrossingTopic {
            name: packs.into(),
            id,
            shape,
            compression: self.connection.compression(),
        })
    }

    /// The number of partitions for a new crossing, from that of its home's topics.
    fn first_count(&self, crossing: &Crossing) -> anyhow::Result<usize> {
        let topics = Topics::of_config(home(crossing))?;
        let mut existing = Vec::new();
        if topics.has_patterns() {
            let all = self.consumer.fetch_metadata(None, TIMEOUT);
            let all = all.map_err(|it| anyhow!("cannot list topics: {}", describe(it)))?;
            existing.extend(all.topics().iter().map(|topic| topic.name().to_owned()));
        }
        let mut count = 0;
        for topic in topics.select(&existing) {
            let found = topic_id::find(&self.client(), &topic);
            let found = found.map_err(|code| anyhow!(topic_trouble(code, &topic, "Read")))?;
            count += found.map_or(0, |(_, partitions)| partitions);
        }
        ensure!(
            count > 0,
            "the crossing of `{}` gets as many partitions as the topic {}, which does not exist",
            crossing.node,
            home(crossing).topics.join(" or ")
        );
        Ok(count.clamp(FEWEST_PARTITIONS, MOST_PARTITIONS))
    }

    /// Returns the number of partitions that it has, which another host may have chosen.
    fn make_changelog(&self, name: &str, partitions: usize) -> anyhow::Result<usize> {
        let maker = TopicMaker::new(self.connection)?;
        if let Err(cause) = maker.create(name, partitions, &[("cleanup.policy", "compact")]) {
            bail!(
                "cannot make the changelog topic {name}: {cause}. It needs {partitions} partitions \
                 and `cleanup.policy=compact`"
            );
        }
        Ok(self.await_served(name)?.1)
    }

    fn make(&self, name: &str, count: usize, was_used: bool) -> anyhow::Result<(TopicId, usize)> {
        let largest = self.writer.largest_message().max(LARGEST_MESSAGE);
        let [segment, largest, modest] =
            [SEGMENT.max(largest), largest, MODEST_MESSAGE].map(|bytes| bytes.to_string());
        let sizes: [&[(&str, &str)]; 3] = [
            &[("max.message.bytes", &largest), ("segment.bytes", &segment)],
            &[("max.message.bytes", &modest)],
            &[],
        ];
        let (maker, mut outcome) = (TopicMaker::new(self.connection)?, Ok(()));
        for sizes in sizes {
            outcome = maker.create(name, count, &[&KEEPS_ALL, sizes].concat());
            let code = outcome.as_ref().err().and_then(|refusal| refusal.code);
            if !matches!(code, Some(Code::PolicyViolation | Code::InvalidConfig)) {
                break;
            }
        }
        if let Err(cause) = outcome {
            bail!(
                "cannot make the crossing topic {name}: {cause}. It needs {count} partitions, \
                 {KEEPS_ALL_IN_WORDS}"
            );
        }
        let node = &*self.connection.node;
        if was_used {
            tracing::error!(
                node,
                "the crossing topic {name} was deleted, and is made again. Records that had been \
                 written to it and not read are lost"
            );
        } else {
            tracing::info!(node, "records cross by the topic {name}");
        }
        self.await_served(name)
    }

    /// Refuses a topic from which Kafka would delete unread packs. Returns its `max.message.bytes`, if
    /// this login may see that.
    fn check(&self, name: &str) -> anyhow::Result<Option<usize>> {
        let settings = match self.client().topic_config(name, TIMEOUT) {
            Err(Code::TopicAuthorizationFailed) => return Ok(None),
            outcome => outcome.map_err(|code| trouble(code, name))?,
        };
        if let Some(cause) = loses_packs(&settings) {
            bail!(
                "the crossing topic {name} has {cause}, so Kafka could delete records that have \
                 not been read. Give it {KEEPS_ALL_IN_WORDS}"
            );
        }
        Ok(settings.get("max.message.bytes").and_then(|bytes| bytes.parse().ok()))
    }

    fn has_messages(&self, topic: &str, partitions: usize) -> bool {
        let ends = offsets::ends(self.consumer, &PartitionId::all(topic, partitions));
        ends.is_ok_and(|ends| ends.values().any(|&end| end > 0))
    }

    fn await_served(&self, name: &str) -> anyhow::Result<(TopicId, usize)> {
        let served = await_served(self.consumer, name, 1).map_err(|code| trouble(code, name))?;
        served.with_context(|| format!("the topic {name} is not ready yet"))
    }

    fn find(&self, name: &str) -> anyhow::Result<Option<(TopicId, usize)>> {
        topic_id::find(&self.client(), name).map_err(|code| trouble(code, name))
    }

    fn client(&self) -> Handle {
        Handle::Consumer(self.consumer.clone())
    }
}

fn loses_packs(settings: &BTreeMap<String, String>) -> Option<String> {
    let compacts = settings.get("cleanup.policy").filter(|policy| policy.contains("compact"));
    compacts.map(|it| format!("`cleanup.policy={it}`")).or_else(|| retention::deletes(settings))
}

fn trouble(code: Code, topic: &str) -> anyhow::Error {
    anyhow!(topic_trouble(code, topic, "Read and Write (and Create, if it is missing)"))
}
