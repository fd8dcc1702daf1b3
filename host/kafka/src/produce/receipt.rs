//! What became of the writer's messages, and whose fault it is if they failed.

use std::sync::Arc;
use std::time::Duration;

use headrace_core::RecordError;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer, PurgeConfig};

use super::Tag;
use crate::PartitionId;
use crate::client::health::{Health, text, topic_trouble};
use crate::client::native::{Event, Handle, Queue, Reports};

/// Why messages were not queued, or not written.
pub enum Failure {
    /// A record is at fault. In a receipt that may be any one of the batch, since Kafka refuses a whole
    /// batch for one bad record. [`Receipt::culprits`] names those that are known.
    Refused(Code, RecordError),
    /// They cannot be written now, for a reason that is not their own fault.
    Unavailable {
        reason: String,
        /// The topic is missing or denied, which an edit of the flow could fix.
        is_topic_unusable: bool,
    },
    /// The producer's queue is full, or another message has failed and stopped the producer.
    Later,
}

/// The receiving end of a [`Writer`](super::Writer). It may be on another thread.
pub struct Receipts {
    events: Queue,
    pub health: Health,
    pub producer: Arc<BaseProducer>,
}

/// A receipt covers messages that went to one partition together, and were all written or all failed.
pub struct Receipt<'a>(Reports<'a>);

impl Failure {
    #[cold]
    pub fn of(code: Code, topic: &str) -> Self {
        match code {
            Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidMessage
            | Code::InvalidRecord
            | Code::InvalidTimestamp => {
                let message = format!("the topic {topic} refused the record: {}", text(code));
                Self::Refused(code, RecordError::invalid(message))
            }
            Code::QueueFull
            | Code::Fatal
            // An earlier message has failed, and with it the transaction.
            | Code::State
            | Code::PurgeQueue
            | Code::PurgeInflight
            | Code::OutOfOrderSequenceNumber => Self::Later,
            _ => Self::Unavailable {
                reason: topic_trouble(code, topic, "Write"),
                is_topic_unusable: matches!(
                    code,
                    Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed
                ),
            },
        }
    }
}

impl Receipts {
    pub(super) fn new(producer: Arc<BaseProducer>, health: Health) -> Self {
        Self { events: Queue::events(&Handle::Producer(producer.clone())), health, producer }
    }

    /// The next receipt, if one comes within `timeout`. The producer's other events are served
    /// meanwhile, and any of those ends the wait.
    pub fn next(&self, mut timeout: Duration) -> Option<Receipt<'_>> {
        loop {
            match self.events.poll(std::mem::take(&mut timeout))? {
                Event::Delivered(reports) => return Some(Receipt(reports)),
                Event::Notice(notice) => self.health.notice(notice),
                _ => {}
            }
        }
    }

    /// Ends the current or next wait.
    pub fn interrupt(&self) {
        self.events.interrupt();
    }

    /// Sends the messages that are lingering.
    pub fn hurry(&self) {
        Handle::Producer(self.producer.clone()).hurry();
    }

    /// Has the messages that are not on their way yet fail at once.
    pub fn give_up_queued(&self) {
        self.producer.purge(PurgeConfig::default().queue());
    }

    /// Has every message fail at once. Those that were on their way may be written all the same.
    pub fn give_up_all(&self) {
        self.producer.purge(PurgeConfig::default().queue().inflight());
    }
}

impl Receipt<'_> {
    pub fn tags(&self) -> impl ExactSizeIterator<Item = Tag> {
        self.0.tags().map(Tag)
    }

    /// The broker's or the client's error, and the topic, unless the messages were written.
    pub fn error(&self) -> Option<(Code, String)> {
        self.0.outcome().err().map(|code| (code, self.0.topic()))
    }

    pub fn failure(&self) -> Option<Failure> {
        self.error().map(|(code, topic)| Failure::of(code, &topic))
    }

    /// The offset after the last message, if they were written.
    pub fn end(&self) -> Option<(PartitionId, u64)> {
        self.0.end()
    }

    /// Of a batch that was refused with `error`, the records that are known to be at fault. Each has
    /// that error, with its usual cause if the broker gives none.
    pub fn culprits(&self, error: &RecordError) -> Vec<(Tag, RecordError)> {
        let explained = |(tag, has_key): (usize, bool)| {
            if has_key || self.0.outcome() != Err(Code::InvalidRecord) {
                return (Tag(tag), error.clone());
            }
            let message = format!("{} (a compacted topic takes none without key)", error.message);
            (Tag(tag), RecordError::invalid(message))
        };
        self.0.blamed().into_iter().map(explained).collect()
    }

    /// The size of a batch of several messages that was refused as too large.
    pub fn oversize(&self) -> Option<usize> {
        let too_large =
            matches!(self.0.outcome(), Err(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge));
        (too_large && self.tags().len() > 1).then(|| self.0.bytes())
    }
}
