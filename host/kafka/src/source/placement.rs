//! Deciding where a partition's lane begins.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Context as _;
use headrace_connector::{BookmarkChange, Bookmarks};
use headrace_core::{Finished, Position, RollId};
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::KafkaError;

use super::KafkaSource;
use super::local_cuts::UnloggedCut;
use super::replacement::KnownIds;
use crate::client::native::Handle;
use crate::client::offsets::{self, Committed, Offsets};
use crate::client::topic_id::{self, TopicId};
use crate::config::Start;
use crate::stamp::Stamp;
use crate::{PartitionId, StateHome};

/// Where a lane is to begin and end.
#[derive(Clone)]
pub struct Placement {
    /// The records that have finished already. The lane begins at this set's position, and skips
    /// its ranges.
    pub finished: Finished,
    /// A later cut that is in the data directory, and that never reached the changelog.
    pub unlogged: Option<UnloggedCut>,
    /// The stamp that the lane's offsets are committed with.
    pub stamp: Stamp,
    /// Whether the group has `finished` and `stamp` already. If not, they are committed at once.
    pub committed: bool,
    /// The stamp that the partition's last owner committed, if that was Headrace.
    pub last_stamp: Option<Stamp>,
    pub end: Option<u64>,
}

impl Placement {
    pub fn start(&self) -> u64 {
        self.finished.position().0
    }

    /// Where the partition's last owner kept its state, if that is known.
    pub fn last_state(&self) -> Option<StateHome> {
        self.last_stamp.as_ref()?.state
    }
}

pub type Placements = BTreeMap<PartitionId, Placement>;

/// The error that ends a run which has `auto.offset.reset: error`.
#[derive(Debug, thiserror::Error)]
#[error(
    "the topic {0} was replaced, and `auto.offset.reset` is `error`. To go on, set the group's \
     offsets in the new topic"
)]
pub struct Replaced(Arc<str>);

pub struct Placer {
    pub ids: KnownIds,
    node: Arc<str>,
    consumer: Arc<BaseConsumer>,
    bookmarks: Arc<dyn Bookmarks>,
    /// Where to begin in a partition that has no committed offset.
    start: Start,
    may_reset: bool,
    state: Option<StateHome>,
    has_local_cuts: bool,
    has_rolls: bool,
    started: Option<String>,
    crossings: Vec<String>,
    /// The stamp of each topic that has been placed.
    stamps: HashMap<Arc<str>, Stamp>,
    /// The start that was chosen for each partition that had no committed offset. A rewind must
    /// reuse it, since a new look-up could give a later offset and skip records.
    chosen: Offsets,
}

impl Placer {
    pub fn new(source: &KafkaSource, consumer: Arc<BaseConsumer>) -> Self {
        let KafkaSource { config, connection, topics, bookmarks, .. } = source;
        let is_latest = config.start == Start::Latest;
        Self {
            ids: KnownIds::default(),
            node: connection.node.clone(),
            consumer,
            bookmarks: bookmarks.clone(),
            // With `latest`, the partitions that existed at the group's first run got offsets then.
            // One that has none is newer, and is read from its beginning.
            start: if is_latest { Start::Earliest } else { config.start },
            may_reset: !connection.is("auto.offset.reset", "error"),
            state: state_home(source),
            has_local_cuts: source.has_local_cuts(),
            has_rolls: source.needs.has_rolls,
            started: is_latest.then(|| topics.digest()),
            crossings: source.crossing_tags(),
            stamps: HashMap::new(),
            chosen: Offsets::new(),
        }
    }

    pub fn update(&mut self, source: &KafkaSource) {
        (self.state, self.has_local_cuts) = (state_home(source), source.has_local_cuts());
        (self.crossings, self.has_rolls) = (source.crossing_tags(), source.needs.has_rolls);
    }

    /// Decides where each partition begins. The caller fills in each placement's `end`.
    pub fn place(&mut self, partitions: &[PartitionId]) -> anyhow::Result<Placements> {
        let mut committed = offsets::committed(&self.consumer, partitions)?;
        let topics: BTreeSet<_> = partitions.iter().map(|it| it.topic.clone()).collect();
        topics.iter().try_for_each(|topic| self.identify(topic))?;
        let mut last_stamps: HashMap<_, _> =
            committed.iter().filter_map(|(id, it)| Some((id.clone(), it.stamp.clone()?))).collect();

        // Kafka deletes a topic's offsets with it, but a host that is still running can commit more.
        let is_stale = |id: &PartitionId, offset: &mut Committed| {
            let current = &self.stamps[&id.topic].topic;
            offset.stamp.as_ref().is_some_and(|stamp| current.replaces(&stamp.topic))
        };
        let mut replaced = BTreeSet::new();
        for (id, _) in committed.extract_if(.., is_stale) {
            last_stamps.entry(id.clone()).and_modify(|stamp| stamp.series = None);
            replaced.insert(id.topic);
        }
        let (changed, bookmarks) = self.compare_with_bookmarks(&topics)?;
        replaced.extend(changed);

        let mut new = partitions.to_vec();
        new.retain(|id| !committed.contains_key(id) && !self.chosen.contains_key(id));
        replaced.retain(|topic| new.iter().any(|id| id.topic == *topic));
        if let Some(topic) = replaced.first().filter(|_| !self.may_reset) {
            return Err(Replaced(topic.clone()).into());
        }
        let (again, first): (Vec<_>, _) =
            new.into_iter().partition(|it| replaced.contains(&it.topic));
        let mut starts = offsets::starts(&self.consumer, &again, Start::Earliest)?;
        starts.extend(offsets::starts(&self.consumer, &first, self.start)?);
        // These bookmarks only help to notice and report a replaced topic, so a full disk need not
        // stop the source.
        if !bookmarks.is_empty()
            && let Err(fault) = self.bookmarks.note(&bookmarks)
        {
            tracing::debug!("the ids of topics are not kept: {fault}");
        }
        self.chosen.extend(starts);
        for topic in replaced {
            tracing::error!(
                node = &*self.node,
                "the topic {topic} was replaced, so what had not been read of the old one is \
                 gone; reading the new one from its beginning"
            );
        }

        let placement = |id: &PartitionId| {
            let (offset, last_stamp) = (committed.get(id), last_stamps.get(id).cloned());
            let stamp = self.stamp(id, last_stamp.as_ref());
            let chosen = || Some(Finished::before(Position(*self.chosen.get(id)?)));
            let finished = offset.map(|it| it.finished.clone()).or_else(chosen);
            let placement = Placement {
                finished: finished.with_context(|| format!("Kafka gave none for {id}"))?,
                unlogged: None,
                committed: offset.is_some_and(|it| it.stamp.as_ref() == Some(&stamp)),
                stamp,
                last_stamp,
                end: None,
            };
            Ok((id.clone(), placement))
        };
        partitions.iter().map(placement).collect()
    }

    /// A new placement for a partition that was placed before, and whose offsets have gone back to `start`.
    pub fn place_again(&self, partition: &PartitionId, start: u64) -> Placement {
        Placement {
            finished: Finished::before(Position(start)),
            unlogged: None,
            stamp: self.stamp(partition, None),
            committed: false,
            last_stamp: Some(self.stamps[&partition.topic].clone()),
            end: None,
        }
    }

    /// The stamp for a partition's commits. With local cuts it continues the series of the `last`, or
    /// begins a new series if that has none or there is a changelog. It keeps the last roll.
    fn stamp(&self, partition: &PartitionId, last: Option<&Stamp>) -> Stamp {
        let series = last.and_then(|last| last.series);
        let series = series.filter(|_| self.state != Some(StateHome::Changelog));
        let series = self.has_local_cuts.then(|| series.unwrap_or_else(|| fastrand::u32(..)));
        let first = || RollId::first(SystemTime::now().into(), fastrand::u64(..));
        let roll = last.and_then(|last| last.roll).or_else(|| self.has_rolls.then(first));
        Stamp { series, roll, ..self.stamps[&partition.topic].clone() }
    }

    pub fn forget(&mut self, partitions: &[PartitionId]) {
        self.chosen.retain(|partition, _| !partitions.contains(partition));
    }

    fn identify(&mut self, topic: &Arc<str>) -> anyhow::Result<()> {
        let client = Handle::Consumer(self.consumer.clone());
        let described = topic_id::describe(&client, topic).map_err(KafkaError::MetadataFetch);
        let (id, _) = described.with_context(|| topic.clone())?;
        self.ids.see(topic, &id.uuid);
        let (started, crossings) = (self.started.clone(), self.crossings.clone());
        let stamp = Stamp { state: self.state, started, crossings, ..Stamp::new(id) };
        self.stamps.insert(topic.clone(), stamp);
        Ok(())
    }

    /// A bookmark for each topic holds the id that this host last read it under. Returns the topics
    /// that have been replaced since, and the bookmarks that are out of date.
    fn compare_with_bookmarks(
        &self,
        topics: &BTreeSet<Arc<str>>,
    ) -> anyhow::Result<(Vec<Arc<str>>, Vec<BookmarkChange>)> {
        let saved: HashMap<_, _> = self.bookmarks.load()?.into_iter().collect();
        let (mut replaced, mut changes) = (Vec::new(), Vec::new());
        for topic in topics {
            let (name, id) = (format!("topic/{topic}"), &self.stamps[topic].topic);
            let last = saved.get(&name).and_then(|it| serde_json::from_slice::<TopicId>(it).ok());
            if last.as_ref().is_some_and(|last| id.replaces(last)) {
                replaced.push(topic.clone());
            }
            if last.as_ref() != Some(id) {
                changes.push((name, Some(serde_json::to_vec(id)?)));
            }
        }
        Ok((replaced, changes))
    }
}

fn state_home(KafkaSource { config, needs, .. }: &KafkaSource) -> Option<StateHome> {
    (!needs.stateful.is_empty()).then_some(config.state)
}
