//! Turning a record into a Kafka message, and a failed one into a dead letter.

use headrace_core::attribute::ERROR_KIND;
use headrace_core::{Origin, Record};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{Failure, Tag};
use crate::client::native::{Message, Topic};

/// The header that keeps a dead letter's own timestamp.
const TIMESTAMP: &str = "kafka.timestamp";

/// Queues a record for the topic of this name, unless its content is larger than `largest`.
#[inline]
pub fn send(
    topic: &Topic,
    name: &str,
    (Tag(tag), record): (Tag, Record<'_>),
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
        let added = dead_letter_headers(record);
        let added = added.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
        // With its old timestamp, retention could take a dead letter before anyone has seen it.
        topic.send(Message { timestamp: None, ..message }, record.headers().chain(added))
    };
    sent.map_err(|code| Failure::of(code, name))
}

#[cold]
fn dead_letter_headers(record: Record<'_>) -> Vec<(String, String)> {
    let mut headers = Vec::new();
    record.for_each_attribute(|name, value| {
        if name.starts_with("error.") || Origin::shown_attributes().any(|it| it == name) {
            headers.push((name.to_owned(), value.to_owned()));
        }
    });
    headers.extend(record.timestamp().map(|millis| (TIMESTAMP.to_owned(), millis.to_string())));
    headers.sort();
    headers
}
