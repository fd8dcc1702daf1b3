//! Turning a record into a Kafka message, and a failed one into a dead letter.

use headrace_connector::dead_letters::Sender;
use headrace_core::Record;
use headrace_core::attribute::ERROR_KIND;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{Failure, Tag};
use crate::client::native::{Message, Topic};
use crate::dead_letters;

/// Queues a record for the topic of this name, unless its content is larger than `largest`.
#[inline]
pub fn send(
    topic: &Topic,
    name: &str,
    (Tag(tag), record): (Tag, Record<'_>),
    sender: Option<&Sender>,
    largest: u64,
) -> Result<(), Failure> {
    if record.content().size() > largest {
        return Err(Failure::of(Code::MessageSizeTooLarge, name));
    }
    let value = record.content().load().map_err(|error| Failure::Unavailable {
        reason: format!("cannot read a record's content: {error}"),
        is_topic_unusable: false,
    })?;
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
        let added = dead_letters::added_headers(record, sender);
        let added = added.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
        // With its old timestamp, retention could take a dead letter before anyone has seen it.
        topic.send(Message { timestamp: None, ..message }, record.headers().chain(added))
    };
    sent.map_err(|code| Failure::of(code, name))
}
