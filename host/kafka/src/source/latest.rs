//! `start: latest`, which skips only what exists when the group first runs.
//!
//! On that run the end of every partition is committed, whichever host will read it. From then on,
//! a partition that has no offset must have appeared later, and is read from its beginning. Each
//! entry of `topics` has a first run of its own, so a topic that is added to a flow starts at its
//! end too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::anyhow;
use headrace_connector::Bookmarks;
use headrace_core::{Finished, Position};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::KafkaSource;
use super::topics::Topics;
use crate::PartitionId;
use crate::client::native::{Event, Group, Handle, Queue};
use crate::client::offsets::{self, Commit, TIMEOUT};
use crate::client::topic_id;
use crate::stamp::Stamp;

pub struct FirstRun {
    topics: Topics,
    group: String,
    consumer: Arc<BaseConsumer>,
    bookmarks: Arc<dyn Bookmarks>,
    /// The end offsets that have yet to be committed, or `None` until they have been looked up.
    ends: Option<BTreeMap<PartitionId, Commit>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ends {
    Committed,
    /// The group has members, and Kafka then accepts a commit only from a member. The caller must
    /// join and try again.
    NeedMembership,
}

/// The evidence of whether the group has run before, and with which topics.
#[derive(Default)]
struct History {
    /// The entries of `topics` at this host's last run in the group, if it had one.
    bookmarked: Option<Vec<String>>,
    /// The topic and the metadata of each of the group's offsets.
    offsets: Vec<(String, String)>,
    /// Kafka knows the group, and this host has never run in it.
    run_elsewhere: bool,
}

impl FirstRun {
    pub fn new(source: &KafkaSource, consumer: Arc<BaseConsumer>) -> Self {
        Self {
            topics: source.topics.clone(),
            group: source.config.group.clone(),
            consumer,
            bookmarks: source.bookmarks.clone(),
            ends: None,
        }
    }

    /// Commits the ends of those of the `wanted` topics that the group is new to. No partition may
    /// be read until this has succeeded.
    ///
    /// Call it before joining, if possible. Kafka takes such a commit only while the group is
    /// empty, so it can never undo the progress of another host that starts at the same moment.
    pub fn commit_ends(&mut self, wanted: &BTreeSet<String>) -> anyhow::Result<Ends> {
        if self.ends.is_none() {
            let history = self.history()?;
            self.ends = Some(self.measure(history.new_topics(&self.topics, wanted))?);
        }
        match self.commit() {
            Err(KafkaError::ConsumerCommit(Code::UnknownMemberId | Code::IllegalGeneration)) => {
                return Ok(Ends::NeedMembership);
            }
            outcome => outcome?,
        }
        let entries: Vec<_> = self.topics.entries.iter().map(|entry| &entry.text).collect();
        self.bookmarks.save(&[(self.bookmark(), Some(serde_json::to_vec(&entries)?))])?;
        Ok(Ends::Committed)
    }

    fn history(&self) -> anyhow::Result<History> {
        // The bookmark's name needs the cluster's id, which comes with the first answer.
        let mut group = Group::new(self.client(), &self.group);
        let mut offsets = || group.offsets(TIMEOUT);
        let mut history =
            History { offsets: offsets().map_err(KafkaError::OffsetFetch)?, ..History::default() };
        let name = self.bookmark();
        let saved = self.bookmarks.load()?.into_iter().find(|(own, _)| *own == name);
        history.bookmarked = saved.and_then(|(_, entries)| serde_json::from_slice(&entries).ok());
        if history.bookmarked.is_none() && history.offsets.is_empty() {
            let listed = self.consumer.fetch_group_list(Some(&self.group), TIMEOUT);
            history.run_elsewhere = listed.is_ok_and(|list| !list.groups().is_empty());
            // Another host's first commit may be what has made the group, a moment ago.
            history.offsets = offsets().map_err(KafkaError::OffsetFetch)?;
        }
        Ok(history)
    }

    fn measure(&self, topics: Vec<&str>) -> anyhow::Result<BTreeMap<PartitionId, Commit>> {
        let mut ends = BTreeMap::new();
        for topic in topics {
            let (id, count) = match topic_id::describe(&self.client(), topic) {
                Err(Code::UnknownTopicOrPartition) => continue,
                Err(code) => {
                    return Err(anyhow!(KafkaError::MetadataFetch(code)).context(topic.to_owned()));
                }
                Ok(found) => found,
            };
            let stamp = Stamp { started: Some(self.topics.digest()), ..Stamp::new(id) };
            for (partition, offset) in
                offsets::ends(&self.consumer, &PartitionId::all(topic, count))?
            {
                ends.insert(partition, Commit::new(&stamp, &Finished::before(Position(offset))));
            }
        }
        Ok(ends)
    }

    fn commit(&mut self) -> Result<(), KafkaError> {
        let results = Queue::new(&self.client());
        let ends = self.ends.get_or_insert_default();
        // Another host may have got there first.
        let partitions: Vec<_> = ends.keys().cloned().collect();
        let committed = offsets::committed(&self.consumer, &partitions)?;
        ends.retain(|partition, _| !committed.contains_key(partition));
        if ends.is_empty() {
            return Ok(());
        }
        results.commit(&offsets::stamped(&*ends)).map_err(KafkaError::ConsumerCommit)?;
        let Some(Event::Committed(outcomes)) = results.poll(TIMEOUT) else {
            return Err(KafkaError::ConsumerCommit(Code::OperationTimedOut));
        };
        outcomes.into_iter().try_for_each(|(_, outcome)| match outcome {
            // A topic that is missing or denied must not stop the others. The attempt to read it
            // reports the error.
            Ok(_) | Err(Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed) => Ok(()),
            Err(code) => Err(KafkaError::ConsumerCommit(code)),
        })
    }

    fn bookmark(&self) -> String {
        format!("started/{}/{}", self.client().cluster_id(TIMEOUT), self.group)
    }

    fn client(&self) -> Handle {
        Handle::Consumer(self.consumer.clone())
    }
}

impl History {
    /// The `wanted` topics that the group is new to: those that match no entry of `topics` that has
    /// run before.
    fn new_topics<'a>(&self, topics: &Topics, wanted: &'a BTreeSet<String>) -> Vec<&'a str> {
        let digest = Some(topics.digest());
        let mut stamps = self.offsets.iter().filter_map(|(_, metadata)| Stamp::read(metadata));
        // Kafka deletes a group's offsets along with their topic, and the group some minutes later.
        let lost_its_topics = self.run_elsewhere && self.offsets.is_empty();
        if lost_its_topics || stamps.any(|stamp| stamp.started == digest) {
            return Vec::new();
        }
        let mut have_run: Vec<_> = topics.entries.iter().collect();
        have_run.retain(|entry| {
            self.bookmarked.iter().flatten().any(|text| *text == entry.text)
                || self.offsets.iter().any(|(topic, _)| topics.brings(entry, topic))
        });
        let is_new = |topic: &&str| !have_run.iter().any(|entry| topics.brings(entry, topic));
        wanted.iter().map(String::as_str).filter(is_new).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::topic_id::TopicId;

    const ENTRIES: &[&str] = &["^ord-", "pay"];

    fn new_topics(history: History) -> Vec<String> {
        let topics = Topics::of(ENTRIES);
        let wanted = topics.select(&["ord-1".into(), "ord-2".into()]);
        history.new_topics(&topics, &wanted).into_iter().map(String::from).collect()
    }

    fn with_offset(topic: &str, entries: &[&str]) -> History {
        let started = Some(Topics::of(entries).digest());
        let stamp = Stamp { started, ..Stamp::new(TopicId::of("id")) };
        History {
            offsets: vec![(topic.into(), stamp.metadata(&Finished::default()).to_string())],
            ..History::default()
        }
    }

    #[test]
    fn all_is_new_to_a_group_that_has_never_run() {
        assert_eq!(new_topics(History::default()), ["ord-1", "ord-2", "pay"]);
    }

    #[test]
    fn nothing_is_new_to_a_group_that_has_run_with_the_same_topics() {
        assert!(new_topics(with_offset("ord-1", ENTRIES)).is_empty());
    }

    #[test]
    fn an_entry_that_was_added_is_new_and_a_further_match_of_an_old_one_is_not() {
        assert_eq!(new_topics(with_offset("ord-1", &["^ord-"])), ["pay"]);
        let unstamped = vec![("ord-1".into(), String::new())];
        assert_eq!(new_topics(History { offsets: unstamped, ..History::default() }), ["pay"]);
    }

    #[test]
    fn a_bookmark_remembers_an_entry_that_has_no_offsets() {
        let history = History { bookmarked: Some(vec!["pay".into()]), ..History::default() };
        assert_eq!(new_topics(history), ["ord-1", "ord-2"]);
    }

    #[test]
    fn a_group_that_exists_has_run_unless_its_offsets_show_other_topics() {
        assert!(new_topics(History { run_elsewhere: true, ..History::default() }).is_empty());
        let other = History { run_elsewhere: true, ..with_offset("other", &["other"]) };
        assert_eq!(new_topics(other), ["ord-1", "ord-2", "pay"]);
    }
}
