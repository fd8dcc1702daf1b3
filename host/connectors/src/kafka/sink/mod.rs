//! The Kafka sink, at least once.
//!
//! Kafka refuses a whole batch for one bad record, and a plain producer then goes on with later
//! batches, which overtake the good records of the refused one. So the usual writer is *gapless*:
//! it stops for good at the first refusal. The lane's next records go through a *careful* writer,
//! with a batch for each record, until the one at fault has been refused alone.
//!
//! A lane has one delivery at a time, so a record lingers twice: in the queue behind the last
//! delivery, and then in its own. A delivery that fits one batch therefore goes through a *brisk*
//! writer, which lingers less. For a larger one that would only make librdkafka spin.

mod writer;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::anyhow;
use headrace_core::{ErrorKind, LaneId, Order};
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::producer::BaseProducer;
use writer::Writer;

use super::letter::BatchLimit;
use super::properties::Connection;
use super::transaction::StagingSink;
use super::{KafkaSinkConfig, check_topic};
use crate::{Context, Delivery, Sink, Template};

/// How many records of a lane are sent carefully after a refusal. Refusals come in runs, and each
/// one that the usual writer meets costs a new connection.
const WARY_RECORDS: usize = 1000;
/// The most that the careful writer takes of one delivery, which must finish within seconds.
const CAREFUL_RECORDS: usize = 500;

/// The most that a delivery for the brisk writer weighs.
const BRISK_WEIGHT: usize = 256 * 1024;
/// How long that one lingers, unless `config` has a `linger.ms`.
const BRISK_LINGER_MS: f64 = 2.0;

impl KafkaSinkConfig {
    pub(crate) fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Sink>> {
        self.topic
            .literal()
            .map_or(Ok(()), check_topic)
            .map_err(|cause| anyhow!("`topic`: {cause}"))?;
        let connection = Connection::of_sink(self, context)?;
        Connection::rehearse::<BaseProducer>(connection.producer())?;
        if let Some(staging) = self.staging.clone() {
            let (node, topic) = (context.node.clone(), Arc::new(self.topic.clone()));
            return Ok(Box::new(StagingSink { node, topic, staging }));
        }
        let (topic, lessons) = (self.topic.clone(), Arc::default());
        Ok(Box::new(KafkaSink { connection, topic, lessons, writers: HashMap::new() }))
    }
}

struct KafkaSink {
    connection: Connection,
    topic: Template,
    lessons: Arc<Mutex<Lessons>>,
    writers: HashMap<Manner, Writer>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Manner {
    Usual,
    Brisk,
    Careful,
}

/// What refusals have taught the sink.
#[derive(Default)]
struct Lessons {
    /// How many of a lane's next records must go through the careful writer.
    wary: HashMap<LaneId, usize>,
    batch_limit: BatchLimit,
}

impl Lessons {
    /// The record at fault is among the lane's next `within`.
    fn refused(&mut self, lane: LaneId, within: usize) {
        self.wary.insert(lane, within.max(WARY_RECORDS));
    }
}

impl Sink for KafkaSink {
    fn write(&mut self, deliveries: Vec<Delivery>) {
        for mut delivery in deliveries {
            let careful_rows = self.careful_rows(&delivery);
            let rows = careful_rows.unwrap_or(delivery.batch().len());
            let manner = match careful_rows {
                Some(_) => Manner::Careful,
                None if delivery.batch().weight() <= BRISK_WEIGHT => Manner::Brisk,
                None => Manner::Usual,
            };
            let writer = self.writers.remove(&manner).filter(Writer::is_usable).map_or_else(
                || {
                    let limit = self.lessons.lock().batch_limit;
                    let config = configure(&self.connection, manner, limit);
                    Writer::start(&self.connection, &config, self.lessons.clone())
                },
                Ok,
            );
            match writer {
                Ok(mut writer) => {
                    writer.send(delivery, rows, &self.topic);
                    self.writers.insert(manner, writer);
                }
                Err(error) => delivery.unavailable(&format!("{error:#}"), None),
            }
        }
    }
}

impl KafkaSink {
    /// How many of the first rows to send carefully, if any.
    fn careful_rows(&self, delivery: &Delivery) -> Option<usize> {
        let (session, batch) = (delivery.session(), delivery.batch());
        let mut lessons = self.lessons.lock();
        let retried = !batch.is_empty() && session.history(0).attempts > 0;
        let wary = lessons.wary.remove(&session.lane()).or(retried.then_some(1))?;
        let mut rows = wary.min(batch.len()).min(CAREFUL_RECORDS);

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
        if wary > rows {
            lessons.wary.insert(session.lane(), wary - rows);
        }
        Some(rows)
    }
}

fn configure(connection: &Connection, manner: Manner, limit: BatchLimit) -> ClientConfig {
    let mut config = connection.producer();
    if manner == Manner::Brisk {
        let given = connection.given.get("linger.ms").and_then(|millis| millis.parse::<f64>().ok());
        config.set("linger.ms", given.map_or(BRISK_LINGER_MS, |millis| millis / 2.0).to_string());
    }
    if manner == Manner::Careful {
        config.set("batch.num.messages", "1").set("linger.ms", "0");
    } else {
        config.set("enable.gapless.guarantee", "true");
        limit.apply(&mut config);
    }
    config
}
