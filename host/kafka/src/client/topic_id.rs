//! A topic's identity. A topic that is deleted and made again keeps its name and gets a new id.

use rdkafka::error::RDKafkaErrorCode as Code;
use serde::{Deserialize, Serialize};

use super::native::Handle;
use super::offsets::TIMEOUT;

/// How librdkafka writes the id of a topic that it knows no id for, as on brokers before Kafka 2.8.
pub const NO_UUID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicId {
    pub cluster: String,
    pub uuid: String,
}

impl TopicId {
    /// Whether the topic that had the id `earlier` was deleted, and this one made in its place.
    /// A topic of another cluster is no replacement: tools that mirror a cluster translate its
    /// groups' offsets, and those must be obeyed.
    pub fn replaces(&self, earlier: &Self) -> bool {
        self.cluster == earlier.cluster
            && self.uuid != earlier.uuid
            && self.uuid != NO_UUID
            && earlier.uuid != NO_UUID
    }
}

/// Asks a broker for a topic's id and its number of partitions.
pub fn describe(client: &Handle, topic: &str) -> Result<(TopicId, usize), Code> {
    let topic = client.describe_topic(topic, TIMEOUT)?;
    Ok((TopicId { cluster: client.cluster_id(TIMEOUT), uuid: topic.uuid }, topic.partitions))
}

/// Like [`describe`], but a topic that does not exist is no error.
pub fn find(client: &Handle, topic: &str) -> Result<Option<(TopicId, usize)>, Code> {
    match describe(client, topic) {
        Err(Code::UnknownTopicOrPartition) => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
impl TopicId {
    pub fn of(uuid: &str) -> Self {
        Self { cluster: "here".into(), uuid: uuid.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_known_id_in_the_same_cluster_is_a_replacement() {
        let old = TopicId::of("old");
        assert!(TopicId::of("new").replaces(&old));
        assert!(!old.replaces(&old));
        assert!(!TopicId { cluster: "mirror".into(), uuid: "new".into() }.replaces(&old));
        assert!(!TopicId::of(NO_UUID).replaces(&old));
        assert!(!old.replaces(&TopicId::of(NO_UUID)));
    }
}
