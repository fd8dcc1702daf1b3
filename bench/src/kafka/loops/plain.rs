//! The plain rdkafka copy loop: poll one, send one.

use std::time::Duration;

use anyhow::Result;
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::Loop;

pub fn run(Loop { brokers, from, to, .. }: &Loop, is_over: impl Fn() -> bool) -> Result<()> {
    let consumer: BaseConsumer = super::consumer(brokers, to).create()?;
    consumer.subscribe(&[from])?;
    let producer: BaseProducer = super::producer(brokers).create()?;

    let mut copied = 0_u64;
    while !is_over() {
        let Some(message) = consumer.poll(Duration::from_millis(100)).transpose()? else {
            continue;
        };
        let mut record = BaseRecord::<[u8], [u8]>::to(to);
        (record.key, record.payload) = (message.key(), message.payload());
        record.timestamp = message.timestamp().to_millis();
        record.headers = message.headers().map(|headers| headers.detach());
        send(&producer, record)?;
        copied += 1;
        if copied.is_multiple_of(1000) {
            producer.poll(Duration::ZERO);
        }
    }
    producer.flush(Duration::from_secs(60))?;
    Ok(consumer.commit_consumer_state(CommitMode::Sync)?)
}

pub fn send(producer: &BaseProducer, mut record: BaseRecord<'_, [u8], [u8]>) -> Result<()> {
    loop {
        match producer.send(record) {
            Ok(()) => return Ok(()),
            Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), refused)) => {
                record = refused;
                producer.poll(Duration::from_millis(5));
            }
            Err((error, _)) => return Err(error.into()),
        }
    }
}
