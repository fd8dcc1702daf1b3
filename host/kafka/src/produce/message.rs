//! Turning a record into a Kafka message, and a failed one into a dead letter.

use std::collections::HashMap;
use std::ops::ControlFlow;

use headrace_core::attribute::{
    ERROR_KIND, FILE_LINE, FILENAME, KAFKA_OFFSET, KAFKA_PARTITION, KAFKA_TOPIC,
};
use headrace_core::{Record, RecordError};
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::Template;
use crate::kafka::check_topic;
use crate::kafka::health::{text, topic_trouble};
use crate::kafka::native::{Handle, Message, Reports, Topic};

/// The attributes that say where a record was read.
const ORIGIN: [&str; 5] = [KAFKA_TOPIC, KAFKA_PARTITION, KAFKA_OFFSET, FILENAME, FILE_LINE];
/// The header that keeps a dead letter's own timestamp.
const TIMESTAMP: &str = "kafka.timestamp";

/// Why a record was not queued.
pub enum Unsent {
    Refused(RecordError),
    /// The record cannot be sent now, for a reason that is not its own fault.
    Unavailable(String),
    /// The producer's queue is full, or it has stopped and will say why.
    Later,
}

/// A limit on the size of batches, so that a batch of good records is not too large for its topic.
/// The topic's limit is learned only from refusals.
#[derive(Clone, Copy, Default)]
pub struct BatchLimit(Option<usize>);

impl BatchLimit {
    /// The limit never falls below this. Batches are measured without their headers, so one record
    /// with large headers could otherwise lower it until nothing is batched.
    const SMALLEST: usize = 2048;

    pub fn too_large(&mut self, bytes: usize) {
        self.0 = Some((bytes / 2).max(Self::SMALLEST).min(self.0.unwrap_or(usize::MAX)));
    }

    /// The batch size to use, given the `configured` value of `batch.size`.
    pub fn within(self, configured: usize) -> usize {
        self.0.map_or(configured, |size| size.min(configured))
    }

    pub fn apply(self, config: &mut ClientConfig) {
        if let Some(configured) = config.get("batch.size").and_then(|size| size.parse().ok()) {
            config.set("batch.size", self.within(configured).to_string());
        }
    }
}

/// The size of a batch of several messages that was refused as too large.
pub fn oversize(reports: &Reports<'_>) -> Option<usize> {
    let too_large =
        matches!(reports.outcome(), Err(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge));
    (too_large && reports.tags().len() > 1).then(|| reports.bytes())
}

/// Sends records through one producer, and keeps a handle for each topic.
pub struct Sender {
    client: Handle,
    /// The producer's `message.max.bytes`.
    largest: u64,
    topics: HashMap<String, Topic>,
}

impl Sender {
    pub fn new(client: Handle, config: &ClientConfig) -> Self {
        let largest = config.get("message.max.bytes").and_then(|bytes| bytes.parse().ok());
        Self { client, largest: largest.unwrap_or(u64::MAX), topics: HashMap::new() }
    }

    pub fn topic_count(&self) -> usize {
        self.topics.len()
    }

    /// Sends records in order, until `unsent` says to stop. Returns how many were queued.
    pub fn send<'a>(
        &mut self,
        records: impl Iterator<Item = (usize, Record<'a>)>,
        template: &Template,
        mut unsent: impl FnMut(usize, Unsent) -> ControlFlow<()>,
    ) -> usize {
        let (largest, mut queued) = (self.largest, 0);
        let mut records = records.peekable();
        while let Some((tag, record)) = records.peek().copied() {
            let name = template.render(record).map_err(Unsent::Refused);
            let (name, topic) = match name.and_then(|name| Ok((name.clone(), self.topic(&name)?))) {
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
                match send_one(topic, &name, record, tag, largest) {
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

    pub fn topic(&mut self, name: &str) -> Result<&Topic, Unsent> {
        if !self.topics.contains_key(name) {
            check_topic(name).map_err(|cause| Unsent::Refused(RecordError::invalid(cause)))?;
            let topic = Topic::new(&self.client, name).map_err(|code| classify(code, name))?;
            self.topics.insert(name.to_owned(), topic);
        }
        Ok(&self.topics[name])
    }
}

#[inline]
fn send_one(
    topic: &Topic,
    name: &str,
    record: Record<'_>,
    tag: usize,
    largest: u64,
) -> Result<(), Unsent> {
    if record.content().size() > largest {
        return Err(classify(Code::MessageSizeTooLarge, name));
    }
    let value = record.content().load();
    let value = value
        .map_err(|error| Unsent::Unavailable(format!("cannot read a record's content: {error}")))?;
    let message = Message {
        key: record.key(),
        value: value.as_deref(),
        timestamp: record.timestamp(),
        partition: None,
        tag,
    };
    let sent = if record.attribute(ERROR_KIND).is_none() {
        topic.send(message, record.headers())
    } else {
        let added = dead_letter_headers(record);
        let added = added.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
        // With its old timestamp, retention could take a dead letter before anyone has seen it.
        topic.send(Message { timestamp: None, ..message }, record.headers().chain(added))
    };
    sent.map_err(|code| classify(code, name))
}

#[cold]
fn dead_letter_headers(record: Record<'_>) -> Vec<(String, String)> {
    let mut headers = Vec::new();
    record.for_each_attribute(|name, value| {
        if name.starts_with("error.") || ORIGIN.contains(&name) {
            headers.push((name.to_owned(), value.to_owned()));
        }
    });
    headers.extend(record.timestamp().map(|millis| (TIMESTAMP.to_owned(), millis.to_string())));
    headers.sort();
    headers
}

/// Decides whether an error is the record's fault. A refusal applies to a whole batch, so it proves
/// a record at fault only if the record was alone in its batch.
#[cold]
pub fn classify(code: Code, topic: &str) -> Unsent {
    match code {
        Code::MessageSizeTooLarge
        | Code::MessageBatchTooLarge
        | Code::InvalidMessage
        | Code::InvalidRecord
        | Code::InvalidTimestamp => Unsent::Refused(RecordError::invalid(format!(
            "the topic {topic} refused the record: {}",
            text(code)
        ))),
        Code::QueueFull
        | Code::Fatal
        // An earlier message has failed, and with it the transaction.
        | Code::State
        | Code::PurgeQueue
        | Code::PurgeInflight
        | Code::OutOfOrderSequenceNumber => Unsent::Later,
        _ => Unsent::Unavailable(topic_trouble(code, topic, "Write")),
    }
}

/// Adds the usual cause of a refusal that does not give one.
pub fn with_hint(error: &RecordError, reports: &Reports<'_>, has_key: bool) -> RecordError {
    if has_key || reports.outcome() != Err(Code::InvalidRecord) {
        return error.clone();
    }
    RecordError::invalid(format!("{} (a compacted topic takes none without key)", error.message))
}
