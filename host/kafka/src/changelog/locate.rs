//! Finding the changelog of an input topic, making it if it is missing, and checking that it is fit
//! for use.
//!
//! A changelog has its [usual name](changelog::usual_name) unless another flow has that, and then
//! its [unique name](changelog::unique_name). Once the latter exists it is always the one.

use std::sync::Arc;

use anyhow::{Context as _, anyhow, bail, ensure};
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::cache::Cache;
use super::{claim, retention};
use crate::changelog::{self, Changelog};
use crate::client::health::topic_trouble;
use crate::client::native::Handle;
use crate::client::new_topic::{TopicMaker, await_served};
use crate::client::offsets::{self, Offsets};
use crate::client::properties::{Connection, describe};
use crate::client::topic_id::{self, TopicId};
use crate::config::Start;
use crate::{PartitionId, check_topic};

pub struct Locator {
    pub connection: Connection,
    /// The connection that writes the changelogs. With `state: local` it is `None`, and changelogs
    /// are only looked for, never made.
    pub writer: Option<Connection>,
    pub consumer: Arc<BaseConsumer>,
    pub cache: Cache,
}

/// Kafka refuses a topic whose name differs from another's only in dots and underscores.
#[derive(Debug, thiserror::Error)]
#[error("Kafka does not allow a topic named {0}")]
struct NameRefused(String);

impl Locator {
    /// Finds or makes the changelog of an input topic. Returns `None` only if the source has
    /// `state: local` and no changelog exists.
    pub fn locate(&self, input: &str) -> anyhow::Result<Option<Changelog>> {
        let missing = || topic_trouble(Code::UnknownTopic, input, "Read");
        let (_, needed) = self.describe(input)?.with_context(missing)?;
        if let Some(name) = &self.cache.crossing_log {
            // It was made with the crossing, and must not grow with it.
            let missing = || topic_trouble(Code::UnknownTopic, name, "Read");
            let (id, count) = self.describe(name)?.with_context(missing)?;
            return self.check(name, id, count).map(Some);
        }
        let unique = changelog::unique_name(&self.cache.group, input);
        let has_unique = match topic_id::describe(&self.client(), &unique) {
            // A login may have rights on the usual name alone.
            Err(Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed) => false,
            outcome => outcome.map(|_| true).map_err(|code| trouble(code, &unique))?,
        };
        if !has_unique && let Some(usual) = self.usual(input, needed)? {
            return Ok(Some(usual));
        }
        let id = self.provide(&unique, needed)?;
        id.map(|(id, count)| self.check(&unique, id, count)).transpose()
    }

    /// Whether the topic is known to have been deleted, even if it has been made again.
    pub fn is_gone(&self, log: &Changelog) -> bool {
        let found = self.describe(&log.name);
        found.is_ok_and(|found| found.is_none_or(|(id, _)| id.replaces(&log.id)))
    }

    /// The topic with the usual name, if this flow may use it.
    fn usual(&self, input: &str, needed: usize) -> anyhow::Result<Option<Changelog>> {
        let name = changelog::usual_name(&self.cache.group, input);
        if check_topic(&name).is_err() {
            return Ok(None);
        }
        // An existing topic is not given more partitions until it is known to be ours.
        let found = match self.describe(&name)? {
            None => self.provide(&name, needed),
            found => Ok(found),
        };
        let (id, count) = match found {
            Err(error) if error.is::<NameRefused>() => return Ok(None),
            Ok(None) => return Ok(None),
            Ok(Some(found)) => found,
            Err(error) => return Err(error),
        };
        if changelog::is_ambiguous(&self.cache.group, input)
            && !self.cache.has_used(input, &id)?
            && !self.win(&name, count, input, needed)?
        {
            return Ok(None);
        }
        self.provide(&name, needed)?.map(|(id, count)| self.check(&name, id, count)).transpose()
    }

    /// Returns whether this flow owns the topic. It first claims the topic, if nobody has and its
    /// contents may be ours.
    fn win(&self, name: &str, count: usize, input: &str, inputs: usize) -> anyhow::Result<bool> {
        let group = &self.cache.group;
        // The offsets are looked up before the claims are read. Another host of this flow changes them only
        // after it has written its claim, so if they have changed, that claim is found below.
        let all = PartitionId::all(name, count);
        let is_empty = self.beginnings(&all)? == asked(offsets::ends(&self.consumer, &all))?;
        // Headrace 0.1.0 wrote neither claims nor stamps, so an offset without a stamp means that
        // this group may have filled the topic.
        let committed =
            asked(offsets::committed(&self.consumer, &PartitionId::all(input, inputs)))?;
        let may_be_ours = is_empty || committed.values().any(|offset| offset.stamp.is_none());

        let us = claim::claimant(group, input);
        let mut owner = if is_empty { None } else { claim::owner(&self.connection, group, name)? };
        if let Some(writer) = self.writer.as_ref().filter(|_| owner.is_none() && may_be_ours) {
            claim::write(writer, name, us.clone())?;
            owner = claim::owner(&self.connection, group, name)?;
            ensure!(owner.is_some(), "the changelog topic {name} is not ready yet");
        }
        let is_ours = owner == Some(us);
        if !is_ours && self.writer.is_some() {
            tracing::warn!(
                node = &*self.connection.node,
                "the topic {name} holds the state of another group or input whose names are \
                 alike, so this source gets a changelog of its own"
            );
        }
        Ok(is_ours)
    }

    /// Makes sure that the topic is there, with enough partitions. Returns its id and their number.
    fn provide(&self, name: &str, needed: usize) -> anyhow::Result<Option<(TopicId, usize)>> {
        let found = self.describe(name)?;
        let is_enough = |found: &(TopicId, usize)| found.1 >= needed;
        if self.writer.is_none() || found.as_ref().is_some_and(is_enough) {
            return Ok(found);
        }
        self.create(name, needed, found.is_some())?;
        let served = await_served(&self.consumer, name, needed).map_err(|it| trouble(it, name))?;
        ensure!(served.is_some(), "the changelog topic {name} is not ready yet");
        tracing::info!(node = &*self.connection.node, "state is kept in the topic {name}");
        Ok(served)
    }

    /// Creates the topic, or adds partitions to it if it exists.
    fn create(&self, name: &str, partitions: usize, exists: bool) -> anyhow::Result<()> {
        let maker = TopicMaker::new(&self.connection)?;
        let outcome = if exists {
            maker.grow(name, partitions)
        } else {
            maker.create(name, partitions, &[("cleanup.policy", "compact")])
        };
        match outcome {
            Ok(()) => Ok(()),
            Err(refusal) if refusal.code == Some(Code::InvalidTopic) => {
                bail!(NameRefused(name.to_owned()))
            }
            Err(cause) => bail!(
                "cannot make the changelog topic {name}: {cause}. It needs {partitions} partitions \
                 and `cleanup.policy=compact`"
            ),
        }
    }

    /// Refuses to write state to a topic from which Kafka would delete it.
    fn check(&self, name: &str, id: TopicId, count: usize) -> anyhow::Result<Changelog> {
        let mut log = Changelog { name: name.into(), id, cache_life_ms: retention::CACHE_LIFE_MS };
        let is_written = self.writer.is_some();
        match self.client().topic_config(name, offsets::TIMEOUT) {
            Ok(settings) => {
                if let Some(cause) = retention::deletes(&settings).filter(|_| is_written) {
                    bail!(
                        "the changelog topic {name} has {cause}, so Kafka would delete state that \
                         is still needed. Give it `cleanup.policy=compact`"
                    );
                }
                log.cache_life_ms = retention::cache_life_ms(&settings);
            }
            // This login may not read the topic's settings, so look for signs of deletion instead.
            // Compaction leaves a partition's first offset at 0, and deletion moves it.
            Err(Code::TopicAuthorizationFailed) => ensure!(
                !is_written
                    || self.beginnings(&PartitionId::all(name, count))?.values().all(|&it| it == 0),
                "Kafka has deleted messages of the changelog topic {name}, which needs \
                 `cleanup.policy=compact`. To see that it has that, this login needs the right \
                 DescribeConfigs on it"
            ),
            Err(code) => return Err(trouble(code, name)),
        }
        Ok(log)
    }

    fn describe(&self, topic: &str) -> anyhow::Result<Option<(TopicId, usize)>> {
        topic_id::find(&self.client(), topic).map_err(|code| trouble(code, topic))
    }

    fn beginnings(&self, partitions: &[PartitionId]) -> anyhow::Result<Offsets> {
        asked(offsets::starts(&self.consumer, partitions, Start::Earliest))
    }

    fn client(&self) -> Handle {
        Handle::Consumer(self.consumer.clone())
    }
}

/// Explains the failure of a question about a changelog's offsets.
pub fn asked<T>(answer: Result<T, KafkaError>) -> anyhow::Result<T> {
    answer.map_err(|error| anyhow!("cannot read a changelog: {}", describe(error)))
}

fn trouble(code: Code, topic: &str) -> anyhow::Error {
    anyhow!(topic_trouble(code, topic, "Read and Write (and Create, if it is missing)"))
}
