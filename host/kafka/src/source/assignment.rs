//! Answering the group's assignments, under either kind of rebalance.

use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer, RebalanceProtocol};
use rdkafka::error::KafkaResult;

use crate::PartitionId;
use crate::client::native::{Event, Queue};
use crate::client::offsets;

pub fn assign(consumer: &BaseConsumer, partitions: &TopicPartitionList) -> KafkaResult<()> {
    match consumer.rebalance_protocol() {
        RebalanceProtocol::Cooperative => consumer.incremental_assign(partitions),
        _ => consumer.assign(partitions),
    }
}

pub fn unassign(consumer: &BaseConsumer, partitions: &[PartitionId]) -> KafkaResult<()> {
    match consumer.rebalance_protocol() {
        RebalanceProtocol::Cooperative => {
            consumer.incremental_unassign(&offsets::list_of(partitions))
        }
        _ => consumer.unassign(),
    }
}

/// Leaves the group, and waits up to `patience` for it to confirm that.
pub fn leave(consumer: &BaseConsumer, events: &Queue, patience: Duration) {
    let deadline = Instant::now() + patience;
    let closing = consumer.close_queue().is_ok();
    while closing && !consumer.closed() && Instant::now() < deadline {
        let _ = match events.poll(Duration::from_millis(5)) {
            Some(Event::Assign(_)) => assign(consumer, &TopicPartitionList::new()),
            Some(Event::Revoke(partitions)) => unassign(consumer, &partitions),
            _ => Ok(()),
        };
    }
}
