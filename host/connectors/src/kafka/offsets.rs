//! Questions to the brokers about offsets. Each blocks briefly, and may be asked again.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use crate::kafka::PartitionId;
use crate::kafka::config::Start;

pub const TIMEOUT: Duration = Duration::from_secs(3);

pub type Offsets = BTreeMap<PartitionId, u64>;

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
pub fn committed(consumer: &BaseConsumer, partitions: &[PartitionId]) -> KafkaResult<Offsets> {
    if partitions.is_empty() {
        return Ok(Offsets::new());
    }
    known(&consumer.committed_offsets(list_of(partitions), TIMEOUT)?)
}

/// Where each partition ends, for a reader that may not pass an open transaction.
pub fn ends(consumer: &BaseConsumer, partitions: &[PartitionId]) -> KafkaResult<Offsets> {
    look_up(consumer, partitions, Offset::End)
}

/// Where a new group begins.
pub fn starts(
    consumer: &BaseConsumer,
    partitions: &[PartitionId],
    start: Start,
) -> KafkaResult<Offsets> {
    match start {
        Start::Earliest => look_up(consumer, partitions, Offset::Beginning),
        Start::Latest => ends(consumer, partitions),
        Start::Time(millis) => {
            // The ends come first, so that a record which arrives in between is not passed over.
            let mut starts = ends(consumer, partitions)?;
            starts.extend(look_up(consumer, partitions, Offset::Offset(millis))?);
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
) -> KafkaResult<Offsets> {
    if partitions.is_empty() {
        return Ok(Offsets::new());
    }
    known(&consumer.offsets_for_times(list(partitions.iter().map(|id| (id, time))), TIMEOUT)?)
}

fn known(answers: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for answer in answers.elements() {
        answer.error()?;
        if let Offset::Offset(offset) = answer.offset() {
            let id = PartitionId { topic: answer.topic().into(), number: answer.partition() };
            offsets.insert(id, offset as u64);
        }
    }
    Ok(offsets)
}
