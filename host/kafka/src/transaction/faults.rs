//! What went wrong with the messages of a transaction.

use std::collections::HashSet;

use headrace_core::RecordError;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::client::health::topic_trouble;
use crate::crossing;
use crate::produce::{Failure, Receipt, Tag};

#[derive(Default)]
pub struct Faults {
    /// Records that were refused for their own fault.
    pub culprits: Vec<(Tag, Code, RecordError)>,
    /// Batches that were refused for a record that is not known, or for their size.
    pub suspects: Vec<Vec<Tag>>,
    /// Records that failed only because another was refused, or that were never sent.
    pub untried: Vec<Tag>,
    /// The size of the smallest batch of several messages that was too large.
    pub too_large: Option<usize>,
    /// A failure that is not the fault of any record.
    pub trouble: Option<String>,
    /// Trying again is unlikely to help, as when a topic is missing. The lanes then rewind after some
    /// tries, so that an edit of the flow can take effect.
    pub topic_unusable: bool,
    pub any: bool,
}

impl Faults {
    pub fn note(&mut self, receipt: &Receipt<'_>) {
        let Some((code, topic)) = receipt.error() else { return };
        self.any = true;
        let tags: Vec<_> = receipt.tags().collect();
        self.too_large = self.too_large.into_iter().chain(receipt.oversize()).min();
        if tags.first() == Some(&Tag::OTHER) {
            if receipt.oversize().is_none() {
                self.state_failed(code, &topic);
            }
            return;
        }
        match Failure::of(code, &topic) {
            Failure::Refused(code, error) => {
                let culprits = receipt.culprits(&error);
                if culprits.is_empty() {
                    return self.suspects.push(tags);
                }
                let guilty: HashSet<_> = culprits.iter().map(|(tag, _)| *tag).collect();
                self.untried.extend(tags.into_iter().filter(|tag| !guilty.contains(tag)));
                self.culprits.extend(culprits.into_iter().map(|(tag, error)| (tag, code, error)));
            }
            Failure::Unavailable { reason, is_topic_unusable } => {
                self.topic_unusable |= is_topic_unusable;
                self.trouble.get_or_insert(reason);
            }
            Failure::Later => self.untried.extend(tags),
        }
    }

    /// Notes that a message of a changelog or a crossing was not written.
    pub fn state_failed(&mut self, code: Code, topic: &str) {
        self.any = true;
        if !matches!(Failure::of(code, topic), Failure::Later) {
            let cause = topic_trouble(code, topic, "Write");
            self.trouble.get_or_insert(match (crossing::is_one(topic), code) {
                (false, _) => format!("cannot write state: {cause}"),
                (true, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => {
                    format!("records cannot cross: {cause}. Raise its `max.message.bytes`")
                }
                (true, _) => format!("records cannot cross: {cause}"),
            });
        }
    }
}
