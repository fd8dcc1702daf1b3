//! Noticing that a topic was deleted and made again while it is being read.
//!
//! librdkafka then goes on fetching from its old offset, and tells of the new id only in its debug
//! log. It writes that line before it fetches with the id. So a member that takes the log after it
//! has fetched, and before it hands records on, never takes the new topic's records for the old's.

use std::collections::HashMap;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

use crate::client::native::Notice;
use crate::client::topic_id::NO_UUID;

/// The ids that one consumer has known its topics by.
#[derive(Default)]
pub struct KnownIds {
    uuids: HashMap<String, String>,
    /// The name of a topic that has been seen with two ids, and so was deleted and made again.
    pub replaced: Option<String>,
}

impl KnownIds {
    /// Has a consumer log the lines that [`notice`](Self::notice) needs.
    pub fn enable(config: &mut ClientConfig) {
        let contexts: Vec<_> = config.get("debug").into_iter().chain(["metadata"]).collect();
        config.set("debug", contexts.join(",")).set_log_level(RDKafkaLogLevel::Debug);
    }

    pub fn notice(&mut self, notice: &Notice) {
        if let Notice::Log { text, .. } = notice
            && let Some((before, after)) = text.split_once(" changed id from ")
            && let Some((_, topic)) = before.rsplit_once(' ')
            && let Some((_, uuid)) = after.split_once(" to ")
        {
            self.see(topic, uuid);
        }
    }

    pub fn see(&mut self, topic: &str, uuid: &str) {
        if uuid != NO_UUID && self.uuids.entry(topic.into()).or_insert_with(|| uuid.into()) != uuid
        {
            self.replaced = Some(topic.to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(from: &str, to: &str) -> Notice {
        let text = format!("[thrd:main]: Topic orders changed id from {from} to {to}");
        Notice::Log { facility: "METADATA".into(), text }
    }

    #[test]
    fn a_topic_is_replaced_when_it_gets_a_second_id() {
        let mut ids = KnownIds::default();
        ids.see("orders", "first");
        ids.see("payments", "other");
        ids.notice(&change(NO_UUID, "first"));
        ids.notice(&change("first", NO_UUID));
        assert_eq!(ids.replaced, None);
        ids.notice(&change(NO_UUID, "second"));
        assert_eq!(ids.replaced.as_deref(), Some("orders"));
    }
}
