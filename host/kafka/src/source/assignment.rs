//! Answering the group's assignments, under either kind of rebalance.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer, RebalanceProtocol};
use rdkafka::error::KafkaResult;

use crate::PartitionId;
use crate::client::native::{Event, Handle, Queue};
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

/// Has a static member of a classic group ask to leave it, which closing alone would not. A
/// rebalance that is under way must end first. Returns whether the member has asked by `deadline`.
pub fn give_up_place(consumer: &Arc<BaseConsumer>, events: &Queue, deadline: Instant) -> bool {
    let client = Handle::Consumer(consumer.clone());
    if !decline_until(consumer, events, deadline, || client.is_member()) {
        return false;
    }
    consumer.unsubscribe();
    decline_until(consumer, events, deadline, || !client.is_member())
}

/// Leaves the group, and waits up to `patience` for it to confirm that. Returns whether it has.
pub fn leave(consumer: &BaseConsumer, events: &Queue, patience: Duration) -> bool {
    let deadline = Instant::now() + patience;
    consumer.close_queue().is_ok()
        && decline_until(consumer, events, deadline, || consumer.closed())
}

/// Answers an assignment without taking any of its partitions.
pub fn decline(consumer: &BaseConsumer) -> KafkaResult<()> {
    assign(consumer, &TopicPartitionList::new())
}

/// Answers the group, and takes no partitions, until `is_done` or the deadline. Returns `is_done`.
fn decline_until(
    consumer: &BaseConsumer,
    events: &Queue,
    deadline: Instant,
    is_done: impl Fn() -> bool,
) -> bool {
    while !is_done() {
        if Instant::now() >= deadline {
            return false;
        }
        let _ = match events.poll(Duration::from_millis(5)) {
            Some(Event::Assign(_)) => decline(consumer),
            Some(Event::Revoke(_)) => unassign_all(consumer),
            _ => Ok(()),
        };
    }
    true
}

/// A revoke may name partitions that were declined, and librdkafka refuses to unassign those.
fn unassign_all(consumer: &BaseConsumer) -> KafkaResult<()> {
    match consumer.rebalance_protocol() {
        RebalanceProtocol::Cooperative => consumer.incremental_unassign(&consumer.assignment()?),
        _ => consumer.unassign(),
    }
}
