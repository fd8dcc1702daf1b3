//! The Kafka sink, at least once.
//!
//! Kafka refuses a whole batch for one bad record, and a plain producer then goes on with later
//! batches, which overtake the good records of the refused one. So the usual producer is *gapless*:
//! it stops for good at the first refusal. The lane's next records go through a *one-by-one* producer,
//! with a batch for each record, until the one at fault has been refused alone.
//!
//! A broker takes any sequence number from a producer that is new to a partition, so there a batch
//! that is on its way already would overtake a refused one. librdkafka holds a partition's next
//! batch back, but only while five *records* are in flight. So a record that is large enough to
//! leave a batch with fewer goes through the one-by-one producer too.
//!
//! A lane has one delivery at a time, so a record lingers twice: in the queue behind the last
//! delivery, and then in its own. A delivery that fits one batch therefore goes through a *low-latency*
//! producer, which lingers less, unless that has batches in flight. librdkafka spins while a batch that
//! has lingered waits behind another, so the usual producer keeps its partial batches until it is
//! [hurried](super::hurry).

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use headrace_connector::dead_letters::{FlowIdentity, Sender};
use headrace_connector::{Delivery, Sink, Template};
use headrace_core::{ErrorKind, LaneId, Order, Record};
use parking_lot::Mutex;
use rdkafka::ClientConfig;

use super::deliveries::DeliveryWriter;
use super::hurry::Hurry;
use crate::client::properties::Connection;
use crate::produce::BatchLimit;

/// How many records of a lane are sent one by one after a refusal. Refusals come in runs, and each
/// one that the usual producer meets costs a new connection.
const RECORDS_AFTER_REFUSAL: usize = 1000;
/// The most that the one-by-one producer takes of one delivery, which must finish within seconds.
const ONE_BY_ONE_RECORDS: usize = 500;
/// With this many records of a partition in flight, librdkafka sends no more.
const RECORDS_IN_FLIGHT: usize = 5;
/// If a large record is among this many first records of a delivery, the records before it are sent
/// one by one with it, which saves a separate delivery for them.
const FEW_RECORDS: usize = 64;

/// The most that a delivery for the low-latency producer weighs.
const LOW_LATENCY_WEIGHT: usize = 256 * 1024;
/// How long the low-latency producer lingers, unless `config` has a `linger.ms`.
const LOW_LATENCY_LINGER: Duration = Duration::from_millis(2);

pub struct AtLeastOnceSink {
    connection: Connection,
    topic: Template,
    failures_of: Option<FlowIdentity>,
    low_latency_linger: Duration,
    /// The producer's `linger.ms`, `batch.size` and `batch.num.messages`.
    linger: Duration,
    batch_size: usize,
    batch_records: usize,
    refusals: Arc<Mutex<RefusalHistory>>,
    writers: HashMap<ProducerMode, DeliveryWriter>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ProducerMode {
    Usual,
    LowLatency,
    OneByOne,
}

/// What the sink does differently because Kafka has refused batches.
#[derive(Default)]
pub struct RefusalHistory {
    /// How many of a lane's next records must go through the one-by-one producer.
    suspects: HashMap<LaneId, usize>,
    pub batch_limit: BatchLimit,
}

impl RefusalHistory {
    /// Notes that Kafka refused a batch, and that the record at fault is among the lane's next
    /// `within` records.
    pub fn refused(&mut self, lane: LaneId, within: usize) {
        self.suspects.insert(lane, within.max(RECORDS_AFTER_REFUSAL));
    }
}

impl Sink for AtLeastOnceSink {
    fn write(&mut self, deliveries: Vec<Delivery>) {
        for mut delivery in deliveries {
            let (mode, rows) = self.plan(&delivery);
            let writer = self.writers.remove(&mode).filter(DeliveryWriter::is_usable).map_or_else(
                || {
                    let config = self.configure(mode);
                    let hurry = (mode == ProducerMode::Usual).then(|| Hurry::new(self.linger));
                    DeliveryWriter::start(&self.connection, &config, hurry, self.refusals.clone())
                },
                Ok,
            );
            match writer {
                Ok(mut writer) => {
                    let sender = self.sender(&delivery);
                    writer.send(delivery, rows, &self.topic, sender.as_ref());
                    self.writers.insert(mode, writer);
                }
                Err(error) => delivery.unavailable(&format!("{error:#}"), None),
            }
        }
    }
}

impl AtLeastOnceSink {
    pub fn new(
        connection: Connection,
        topic: Template,
        failures_of: Option<FlowIdentity>,
    ) -> anyhow::Result<Self> {
        let producer = connection.producer().create_native_config()?;
        let linger = Duration::from_secs_f64(producer.get("linger.ms")?.parse::<f64>()? / 1e3);
        let is_given = connection.given.contains_key("linger.ms");
        Ok(Self {
            low_latency_linger: if is_given { linger / 2 } else { LOW_LATENCY_LINGER },
            linger,
            batch_size: producer.get("batch.size")?.parse()?,
            batch_records: producer.get("batch.num.messages")?.parse()?,
            connection,
            topic,
            failures_of,
            refusals: Arc::default(),
            writers: HashMap::new(),
        })
    }

    /// What the delivery's dead letters say of where they failed, if this sink reads failures.
    pub fn sender(&self, delivery: &Delivery) -> Option<Sender> {
        let lane = delivery.session().lane_name();
        self.failures_of.clone().map(|flow| Sender { flow, lane: lane.to_string() })
    }

    /// Which producer takes the delivery's first rows, and how many.
    fn plan(&self, delivery: &Delivery) -> (ProducerMode, usize) {
        let (batch, largest) = (delivery.batch(), self.largest_to_batch());
        let is_large = |it: Record<'_>| it.content().size().max(it.weight() as u64) > largest;
        let last_large = batch.iter().take(FEW_RECORDS).rposition(is_large);
        if let Some(rows) = self.rows_one_by_one(delivery, last_large) {
            return (ProducerMode::OneByOne, rows);
        }
        let rows = batch.iter().position(is_large).unwrap_or(batch.len());
        let weight: usize = batch.iter().take(rows).map(Record::weight).sum();
        let low_latency = self.writers.get(&ProducerMode::LowLatency);
        let is_busy = low_latency.is_some_and(|it| it.has_sent_after(self.low_latency_linger));
        let is_quick = weight <= LOW_LATENCY_WEIGHT && !is_busy;
        (if is_quick { ProducerMode::LowLatency } else { ProducerMode::Usual }, rows)
    }

    fn configure(&self, mode: ProducerMode) -> ClientConfig {
        let mut config = self.connection.producer();
        match mode {
            ProducerMode::Usual => self.connection.linger_until_hurried(&mut config),
            ProducerMode::LowLatency => {
                config.set("linger.ms", (self.low_latency_linger.as_secs_f64() * 1e3).to_string());
            }
            ProducerMode::OneByOne => {
                config.set("batch.num.messages", "1").set("linger.ms", "0");
                return config;
            }
        }
        config.set("enable.gapless.guarantee", "true");
        self.refusals.lock().batch_limit.apply(&mut config);
        config
    }

    /// The largest record weight at which a full batch still holds [`RECORDS_IN_FLIGHT`] records.
    fn largest_to_batch(&self) -> u64 {
        let size = self.refusals.lock().batch_limit.within(self.batch_size);
        // A record's weight covers its framing, and one more share covers the batch's.
        let share = size / (RECORDS_IN_FLIGHT + 1);
        if self.batch_records < RECORDS_IN_FLIGHT { 0 } else { share as u64 }
    }

    /// How many of the first rows to send one by one, if any.
    fn rows_one_by_one(&self, delivery: &Delivery, last_large: Option<usize>) -> Option<usize> {
        let (session, batch) = (delivery.session(), delivery.batch());
        let mut refusals = self.refusals.lock();
        let retried = !batch.is_empty() && session.history(0).attempts > 0;
        let needed = last_large.map(|row| row + 1).or(retried.then_some(1));
        let suspects = refusals.suspects.remove(&session.lane()).or(needed)?;
        let mut rows = suspects.min(batch.len()).min(ONE_BY_ONE_RECORDS);

        // A refused record that will be tried again must not be overtaken by one with its key.
        let settings = &session.node().settings;
        if settings.order == Order::Key && settings.hold.contains(&ErrorKind::Invalid) {
            let mut keys = HashSet::new();
            let repeat = batch
                .iter()
                .take(rows)
                .position(|it| it.key().is_some_and(|key| !keys.insert(key)));
            rows = repeat.unwrap_or(rows);
        }
        if suspects > rows {
            refusals.suspects.insert(session.lane(), suspects - rows);
        }
        Some(rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::properties::STICKINESS;

    #[test]
    fn the_long_linger_does_not_keep_records_without_a_key_on_one_partition() {
        let stickiness = |given: &[(&str, &str)]| {
            let given = given.iter().map(|&(name, value)| (name.into(), value.into())).collect();
            let connection =
                Connection { node: "out".into(), brokers: "a:1".into(), token_login: None, given };
            let of_transactions = connection.transactional_producer("id");
            let sink = AtLeastOnceSink::new(connection, "topic".parse().unwrap(), None).unwrap();
            [sink.configure(ProducerMode::Usual), of_transactions]
                .map(|config| config.create_native_config().unwrap().get(STICKINESS).unwrap())
        };
        assert_eq!(stickiness(&[]), ["40"; 2]);
        assert_eq!(stickiness(&[("linger.ms", "5")]), ["10"; 2]);
        assert_eq!(stickiness(&[(STICKINESS, "0")]), ["0"; 2]);
    }
}
