//! The Kafka source: one member of a consumer group, on one thread.
//!
//! The group's events and the fetched records come through separate queues. The member serves the
//! first at all times, which keeps it in its group, and reads the second only while the flow has
//! room, which stops the fetching. Each queue wakes the thread, so nothing polls.

mod commit;
mod finish;
mod lanes;
mod member;
mod offsets;

use std::sync::Arc;

use anyhow::{anyhow, ensure};
use member::Member;
use rdkafka::consumer::BaseConsumer;

use super::properties::Connection;
use super::{KafkaSourceConfig, check_topic};
use crate::{Context, Intake, Source};

struct KafkaSource {
    config: KafkaSourceConfig,
    connection: Connection,
}

impl KafkaSourceConfig {
    pub(crate) fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Source>> {
        ensure!(!self.group.trim().is_empty(), "`group` is empty");
        ensure!(!self.topics.is_empty(), "`topics` is empty");
        for (index, topic) in self.topics.iter().enumerate() {
            ensure!(!self.topics[..index].contains(topic), "`topics` has {topic} twice");
        }
        self.named_topics().try_for_each(check_topic).map_err(|cause| {
            anyhow!("`topics`: {cause}. Give several topics as a list; a pattern starts with `^`")
        })?;
        let connection = Connection::of_source(self, context)?;
        let mut without_group = connection.consumer(&self.group);
        without_group.remove("group.id");
        Connection::rehearse::<BaseConsumer>(without_group)?;
        Ok(Box::new(KafkaSource { config: self.clone(), connection }))
    }

    /// Those that are not patterns.
    fn named_topics(&self) -> impl Iterator<Item = &str> {
        self.topics.iter().map(String::as_str).filter(|topic| !topic.starts_with('^'))
    }
}

impl Source for KafkaSource {
    fn run(self: Box<Self>, intake: Arc<dyn Intake>) -> anyhow::Result<()> {
        Member::join(*self, intake)?.run()
    }
}
