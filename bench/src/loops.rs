//! The plain rdkafka copy loop: poll one, send one.

use std::time::Duration;

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message};

/// What every contender's producer is given.
pub const PRODUCER: [(&str, &str); 4] = [
    ("enable.idempotence", "true"),
    ("compression.type", "lz4"),
    ("linger.ms", "20"),
    ("batch.size", "262144"),
];

#[derive(clap::Args)]
pub struct Loop {
    brokers: String,
    from: String,
    /// The output topic, and the group.
    to: String,
    records: u64,
}

impl Loop {
    pub fn run(self) -> Result<()> {
        let consumer: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", &self.brokers)
            .set("group.id", &self.to)
            .set("auto.offset.reset", "earliest")
            .set("enable.auto.commit", "false")
            .set("fetch.queue.backoff.ms", "10")
            .create()?;
        consumer.subscribe(&[&self.from])?;
        let producer = producer(&self.brokers)?;

        let mut copied = 0;
        while copied < self.records {
            let Some(message) = consumer.poll(Duration::from_millis(100)).transpose()? else {
                continue;
            };
            let mut record = BaseRecord::<[u8], [u8]>::to(&self.to);
            (record.key, record.payload) = (message.key(), message.payload());
            record.timestamp = message.timestamp().to_millis();
            record.headers = message.headers().map(|headers| headers.detach());
            send(&producer, record)?;
            copied += 1;
            if copied % 1000 == 0 {
                producer.poll(Duration::ZERO);
            }
        }
        producer.flush(Duration::from_secs(60))?;
        Ok(consumer.commit_consumer_state(CommitMode::Sync)?)
    }
}

pub fn producer(brokers: &str) -> Result<BaseProducer> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("partitioner", "murmur2_random");
    for (name, value) in PRODUCER {
        config.set(name, value);
    }
    Ok(config.create()?)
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
