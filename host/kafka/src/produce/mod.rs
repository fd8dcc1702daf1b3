//! The one writer: a producer that is given tagged records, and answers with a receipt for each batch.
//!
//! It decides what a message looks like and whose fault a failure is. What to do about a failure is
//! left to its two users. The sink gives the records back to the flow, and a transaction aborts.

mod batch_limit;
mod message;
mod receipt;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

pub use batch_limit::BatchLimit;
use headrace_connector::Template;
use headrace_connector::dead_letters::Sender;
use headrace_core::{Record, RecordError};
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::BaseProducer;
pub use receipt::{Failure, Receipt, Receipts};

use crate::check_topic;
use crate::client::health::Health;
use crate::client::native::{Handle, Message, Topic};

/// Names a record in its receipt: a number that the caller has for the record's batch, and its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(usize);

impl Tag {
    const ROW_BITS: u32 = 24;
    /// Rows and batch numbers are below these.
    pub const ROWS: usize = 1 << Self::ROW_BITS;
    pub const BATCHES: usize = usize::MAX >> Self::ROW_BITS;
    /// The tag of every message that is not a record.
    pub const OTHER: Self = Self(usize::MAX);

    pub fn new(batch: usize, row: usize) -> Self {
        Self(batch << Self::ROW_BITS | row)
    }

    pub fn batch(self) -> usize {
        self.0 >> Self::ROW_BITS
    }

    pub fn row(self) -> usize {
        self.0 & (Self::ROWS - 1)
    }
}

pub struct Writer {
    /// A handle for each topic that has been written to.
    topics: HashMap<String, Topic>,
    client: Handle,
    /// The producer's `message.max.bytes`.
    largest: u64,
}

pub struct PartitionWriter<'a> {
    topic: &'a Topic,
    /// What all its messages have in common.
    blank: Message<'static>,
}

impl Writer {
    /// Makes a producer. Every message that the writer queues is in exactly one of the receipts.
    pub fn connect(
        config: &ClientConfig,
        health: impl FnOnce(Handle) -> Health,
    ) -> KafkaResult<(Self, Receipts)> {
        let producer: Arc<BaseProducer> = Arc::new(config.create()?);
        let client = Handle::Producer(producer.clone());
        client.introduce();
        let receipts = Receipts::new(producer, health(client.clone()));
        let largest = config.get("message.max.bytes").and_then(|bytes| bytes.parse().ok());
        Ok((
            Self { topics: HashMap::new(), client, largest: largest.unwrap_or(u64::MAX) },
            receipts,
        ))
    }

    pub fn topic_count(&self) -> usize {
        self.topics.len()
    }

    /// Queues records in order. `unsent` is told of each that cannot be queued, and says whether to
    /// go on. `sender` is for the dead letters among them. Returns how many were queued.
    pub fn send<'a>(
        &mut self,
        records: impl Iterator<Item = (Tag, Record<'a>)>,
        template: &Template,
        sender: Option<&Sender>,
        mut unsent: impl FnMut(Tag, Failure) -> ControlFlow<()>,
    ) -> usize {
        let (largest, mut queued) = (self.largest, 0);
        let mut records = records.peekable();
        while let Some((tag, record)) = records.peek().copied() {
            let name = template.render(record).map_err(bad_topic);
            let (name, topic) =
                match name.and_then(|name| Ok((name.clone(), self.topic(&name, &[])?))) {
                    Ok(found) => found,
                    Err(why) => {
                        records.next();
                        if unsent(tag, why).is_break() {
                            break;
                        }
                        continue;
                    }
                };
            // With a literal topic, all the records go through this one look-up.
            let share_topic = if template.literal().is_some() { usize::MAX } else { 1 };
            for (tag, record) in records.by_ref().take(share_topic) {
                match message::send(topic, &name, (tag, record), sender, largest) {
                    Ok(()) => queued += 1,
                    Err(why) => {
                        if unsent(tag, why).is_break() {
                            return queued;
                        }
                    }
                }
            }
        }
        queued
    }

    /// For messages that are not records. They all get this timestamp, and the tag [`Tag::OTHER`].
    pub fn partition(
        &mut self,
        topic: &str,
        number: i32,
        timestamp: i64,
    ) -> Result<PartitionWriter<'_>, Code> {
        self.partition_with((topic, &[]), number, timestamp)
    }

    /// Like [`partition`](Self::partition), for a topic that is always written with properties of its own.
    pub fn partition_with(
        &mut self,
        (topic, properties): (&str, &[(&str, String)]),
        number: i32,
        timestamp: i64,
    ) -> Result<PartitionWriter<'_>, Code> {
        let topic = self.topic(topic, properties).map_err(|_| Code::InvalidTopic)?;
        let (partition, timestamp, tag) = (Some(number), Some(timestamp), Tag::OTHER.0);
        Ok(PartitionWriter {
            topic,
            blank: Message { partition, timestamp, tag, ..Message::default() },
        })
    }

    /// `properties` take the place of the producer's, if this is the first use of the topic.
    fn topic(&mut self, name: &str, properties: &[(&str, String)]) -> Result<&Topic, Failure> {
        if !self.topics.contains_key(name) {
            check_topic(name).map_err(|cause| bad_topic(RecordError::invalid(cause)))?;
            let topic = Topic::new(&self.client, name, properties)
                .map_err(|code| Failure::of(code, name))?;
            self.topics.insert(name.to_owned(), topic);
        }
        Ok(&self.topics[name])
    }
}

impl PartitionWriter<'_> {
    pub fn send(&self, key: &[u8], value: Option<&[u8]>) -> Result<(), Code> {
        self.topic.send(Message { key: Some(key), value, ..self.blank }, std::iter::empty())
    }

    /// Sends a message with no key, whose value is these parts end to end.
    pub fn send_joined(&self, parts: &[&[u8]]) -> Result<(), Code> {
        self.topic.send_joined(self.blank, parts)
    }
}

fn bad_topic(error: RecordError) -> Failure {
    Failure::Refused(Code::InvalidTopic, error)
}
