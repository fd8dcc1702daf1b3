//! How far the topics of a table have been read, and whether reading on from there is enough.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::client::topic_id::{NO_UUID, TopicId};

/// Kafka keeps a tombstone for a day by default. Half of that leaves time to catch up.
const LONGEST_ABSENCE_MS: i64 = 12 * 60 * 60 * 1000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub topics: BTreeMap<String, TopicPlace>,
    /// The rows have all that the topics had at this time, or else were begun at it.
    pub current_at_ms: i64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TopicPlace {
    pub id: TopicId,
    /// For each partition, the offset before which all records have finished. At 0, the partition is read
    /// from its earliest record.
    pub offsets: Vec<u64>,
}

impl Place {
    pub fn new(now_ms: i64) -> Self {
        Self { topics: BTreeMap::new(), current_at_ms: now_ms }
    }

    /// Why the rows must be built again, if Kafka may have forgotten tombstones that they lack.
    pub fn staleness(&self, now_ms: i64) -> Option<String> {
        (now_ms - self.current_at_ms > LONGEST_ABSENCE_MS).then(|| {
            "its topics were last read over 12 hours ago, and Kafka forgets tombstones".to_owned()
        })
    }

    /// Why the rows must be built again, given the topics that the source has now.
    pub fn difference(&self, found: &BTreeMap<String, (TopicId, usize)>) -> Option<String> {
        self.topics.iter().find_map(|(name, known)| {
            let Some((id, partitions)) = found.get(name) else {
                return Some(format!("the topic {name} was deleted"));
            };
            let has_ids = id.uuid != NO_UUID && known.id.uuid != NO_UUID;
            let is_another = has_ids && id.uuid != known.id.uuid;
            (is_another || *partitions < known.offsets.len()).then(|| replaced(name))
        })
    }
}

pub fn replaced(topic: &str) -> String {
    format!("the topic {topic} was replaced")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_outdated_by_another_topic_but_not_by_more_partitions_or_topics() {
        let mut place = Place::new(0);
        place.topics.insert("a".into(), TopicPlace { id: TopicId::of("1"), offsets: vec![5, 5] });
        let difference = |found: &[(&str, &str, usize)]| {
            let entry =
                |&(name, id, count): &(&str, &str, usize)| (name.into(), (TopicId::of(id), count));
            place.difference(&found.iter().map(entry).collect())
        };
        assert_eq!(difference(&[("a", "1", 3), ("b", "2", 1)]), None);
        assert_eq!(difference(&[("a", "2", 2)]), Some(replaced("a")));
        assert_eq!(difference(&[("a", NO_UUID, 1)]), Some(replaced("a")));
        assert_eq!(difference(&[]).as_deref(), Some("the topic a was deleted"));
    }
}
