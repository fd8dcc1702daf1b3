//! The contenders that are loops over rdkafka. They run until their standard input closes.

mod limit;
pub mod plain;
#[path = "../../../reshape/src/order.rs"]
pub mod reshaping;

use std::io;

use anyhow::Result;
use rdkafka::ClientConfig;

use super::job::{Job, Mode};

/// What every contender's producer is given. Java knows these by the same names.
pub const PRODUCER: [(&str, &str); 5] = [
    ("acks", "all"),
    ("enable.idempotence", "true"),
    ("compression.type", "lz4"),
    ("linger.ms", "20"),
    ("batch.size", "262144"),
];

#[derive(clap::Args)]
pub struct Loop {
    brokers: String,
    job: Job,
    mode: Mode,
    from: String,
    /// The output topic, and the group.
    to: String,
    /// Poll one and send one, which only copies at least once.
    #[arg(long)]
    plain: bool,
}

impl Loop {
    pub fn run(self) -> Result<()> {
        let input = std::thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
        let is_over = || input.is_finished();
        if self.plain { plain::run(&self, is_over) } else { limit::run(&self, is_over) }
    }
}

/// Where the limit writes the state of the run whose output topic this is.
pub fn changelog(output: &str) -> String {
    format!("{output}-changelog")
}

pub fn consumer(brokers: &str, group: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", brokers)
        .set("group.id", group)
        .set("isolation.level", "read_committed")
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.commit", "false")
        .set("fetch.queue.backoff.ms", "10");
    config
}

pub fn producer(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("partitioner", "murmur2_random");
    for (name, value) in PRODUCER {
        config.set(name, value);
    }
    config
}
