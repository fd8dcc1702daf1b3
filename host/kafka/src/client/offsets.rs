//! Questions to the brokers about offsets. Each blocks briefly, and may be asked again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use headrace_core::Finished;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use crate::PartitionId;
use crate::config::Start;
use crate::stamp::Stamp;

pub const TIMEOUT: Duration = Duration::from_secs(3);

pub type Offsets = BTreeMap<PartitionId, u64>;

/// An offset to commit.
#[derive(Clone)]
pub struct Commit {
    pub offset: u64,
    /// A [`Stamp`], as metadata.
    pub stamp: Arc<str>,
}

impl Commit {
    pub fn new(stamp: &Stamp, finished: &Finished) -> Self {
        Self { offset: finished.position().0, stamp: stamp.metadata(finished) }
    }
}

/// An offset that the group has committed, with what its metadata says.
pub struct Committed {
    /// The records that had finished: all before the committed offset, and any ranges in its metadata.
    pub finished: Finished,
    pub stamp: Option<Stamp>,
}

pub fn stamped<'a>(
    commits: impl IntoIterator<Item = (&'a PartitionId, &'a Commit)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (id, Commit { offset, stamp }) in commits {
        let mut element = list.add_partition(&id.topic, id.number);
        element.set_offset(at(*offset)).expect("an offset that came from Kafka is not negative");
        element.set_metadata(stamp);
    }
    list
}

pub fn list<'a>(
    offsets: impl IntoIterator<Item = (&'a PartitionId, Offset)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (id, offset) in offsets {
        let set = list.add_partition(&id.topic, id.number).set_offset(offset);
        set.expect("an offset that came from Kafka is not negative");
    }
    list
}

pub fn list_of<'a>(partitions: impl IntoIterator<Item = &'a PartitionId>) -> TopicPartitionList {
    list(partitions.into_iter().map(|id| (id, Offset::Invalid)))
}

pub fn at(offset: u64) -> Offset {
    Offset::Offset(offset as i64)
}

/// The group's offset in each partition that has one.
pub fn committed(
    consumer: &BaseConsumer,
    partitions: &[PartitionId],
) -> KafkaResult<BTreeMap<PartitionId, Committed>> {
    if partitions.is_empty() {
        return Ok(BTreeMap::new());
    }
    let answers = consumer.committed_offsets(list_of(partitions), TIMEOUT)?;
    known(&answers, |offset, metadata| {
        let (stamp, finished) = Stamp::read_with_set(offset, metadata);
        Committed { finished, stamp }
    })
}

/// The end offset of each partition. For a `read_committed` consumer, that is where the first open
/// transaction begins, if there is one.
pub fn ends(consumer: &BaseConsumer, partitions: &[PartitionId]) -> KafkaResult<Offsets> {
    ends_within(consumer, partitions, TIMEOUT)
}

pub fn ends_within(
    consumer: &BaseConsumer,
    partitions: &[PartitionId],
    timeout: Duration,
) -> KafkaResult<Offsets> {
    look_up(consumer, partitions, Offset::End, timeout)
}

/// The offset in each partition at which `start` says to begin, for a group that has no committed
/// offset there.
pub fn starts(
    consumer: &BaseConsumer,
    partitions: &[PartitionId],
    start: Start,
) -> KafkaResult<Offsets> {
    match start {
        Start::Earliest => look_up(consumer, partitions, Offset::Beginning, TIMEOUT),
        Start::Latest => ends(consumer, partitions),
        Start::Time(millis) => {
            // The ends are the default for partitions with no record at or after the time. They are looked
            // up first, so that a record which arrives between the two look-ups is not skipped.
            let mut starts = ends(consumer, partitions)?;
            starts.extend(look_up(consumer, partitions, Offset::Offset(millis), TIMEOUT)?);
            Ok(starts)
        }
    }
}

pub fn partitions_of(consumer: &BaseConsumer, topic: &str) -> KafkaResult<Vec<PartitionId>> {
    let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT)?;
    let mut partitions = Vec::new();
    for found in metadata.topics() {
        if let Some(error) = found.error() {
            return Err(rdkafka::error::KafkaError::MetadataFetch(error.into()));
        }
        let numbers = found.partitions().iter().map(|partition| partition.id());
        partitions.extend(numbers.map(|number| PartitionId { topic: topic.into(), number }));
    }
    Ok(partitions)
}

fn look_up(
    consumer: &BaseConsumer,
    partitions: &[PartitionId],
    time: Offset,
    timeout: Duration,
) -> KafkaResult<Offsets> {
    if partitions.is_empty() {
        return Ok(Offsets::new());
    }
    let questions = list(partitions.iter().map(|id| (id, time)));
    known(&consumer.offsets_for_times(questions, timeout)?, |offset, _| offset)
}

/// Collects the answers that have an offset, and fails if any has an error. `value` makes each
/// result from the offset and its metadata.
fn known<T>(
    answers: &TopicPartitionList,
    value: impl Fn(u64, &str) -> T,
) -> KafkaResult<BTreeMap<PartitionId, T>> {
    let mut offsets = BTreeMap::new();
    for answer in answers.elements() {
        answer.error()?;
        if let Offset::Offset(offset) = answer.offset() {
            let id = PartitionId { topic: answer.topic().into(), number: answer.partition() };
            offsets.insert(id, value(offset as u64, answer.metadata()));
        }
    }
    Ok(offsets)
}
