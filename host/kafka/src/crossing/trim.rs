//! Deleting the packs that the home group has finished. Kafka itself deletes none.

use std::sync::Arc;

use rdkafka::consumer::BaseConsumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::CrossingTopic;
use crate::client::native::Handle;
use crate::client::offsets::{self, Offsets, TIMEOUT};

pub struct Trimmer {
    node: Arc<str>,
    topic: CrossingTopic,
    /// A member of the home group.
    consumer: Arc<BaseConsumer>,
    /// The offsets up to which the last successful request deleted.
    trimmed: Offsets,
    /// Whether the last request was denied, which has then been reported.
    is_denied: bool,
}

impl Trimmer {
    pub fn new(node: Arc<str>, topic: CrossingTopic, consumer: Arc<BaseConsumer>) -> Self {
        Self { node, topic, consumer, trimmed: Offsets::new(), is_denied: false }
    }

    /// Deletes up to the group's offsets, in every partition. After a failure the next call makes up for it.
    pub fn trim(&mut self) {
        let Ok(committed) = offsets::committed(&self.consumer, &self.topic.partitions()) else {
            return;
        };
        // An offset that an operator has set may be a mistake, and one of a deleted topic of this
        // name says nothing of this one.
        let own = committed
            .into_iter()
            .filter(|(_, it)| it.stamp.as_ref().is_some_and(|it| it.topic == self.topic.id));
        let before: Offsets = own.map(|(id, it)| (id, it.finished.position().0)).collect();
        if before == self.trimmed || before.values().all(|&offset| offset == 0) {
            return;
        }
        let list = offsets::list(before.iter().map(|(id, &offset)| (id, offsets::at(offset))));
        let (node, name) = (&*self.node, &self.topic.name);
        match Handle::Consumer(self.consumer.clone()).delete_records(&list, TIMEOUT) {
            Ok(()) => (self.trimmed, self.is_denied) = (before, false),
            Err(Code::TopicAuthorizationFailed) if self.is_denied => {}
            Err(Code::TopicAuthorizationFailed) => {
                self.is_denied = true;
                tracing::warn!(
                    node,
                    "the crossing topic {name} cannot be trimmed, and grows until this login has \
                     the right Delete on it"
                );
            }
            Err(code) => tracing::debug!(node, "cannot trim {name} now: {code}"),
        }
    }
}
