//! The Kafka sink, at least once.
//!
//! Kafka refuses a whole batch for one bad record, and a plain producer then goes on with later
//! batches, which overtake the good records of the refused one. So the usual writer is *gapless*:
//! it stops for good at the first refusal. The lane's next records go through a *careful* writer,
//! with a batch for each record, until the one at fault has been refused alone.

mod letter;
mod writer;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::anyhow;
use headrace_core::{ErrorKind, LaneId, Order};
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::producer::BaseProducer;
use writer::Writer;

use super::properties::Connection;
use super::{KafkaSinkConfig, check_topic};
use crate::{Context, Delivery, Sink, Template};

/// How many records of a lane are sent carefully after a refusal. Refusals come in runs, and each
/// one that the usual writer meets costs a new connection.
const WARY_RECORDS: usize = 1000;
/// The most that the careful writer takes of one delivery, which must finish within seconds.
const CAREFUL_RECORDS: usize = 500;
/// Sizes are known without headers, and one record with large ones must not end all batching.
const SMALLEST_BATCH: usize = 2048;

impl KafkaSinkConfig {
    pub(crate) fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Sink>> {
        self.topic
            .literal()
            .map_or(Ok(()), check_topic)
            .map_err(|cause| anyhow!("`topic`: {cause}"))?;
        let connection = Connection::of_sink(self, context)?;
        Connection::rehearse::<BaseProducer>(connection.producer())?;
        let (topic, lessons) = (self.topic.clone(), Arc::default());
        Ok(Box::new(KafkaSink { connection, topic, lessons, usual: None, careful: None }))
    }
}

struct KafkaSink {
    connection: Connection,
    topic: Template,
    lessons: Arc<Mutex<Lessons>>,
    usual: Option<Writer>,
    careful: Option<Writer>,
}

/// What refusals have taught the sink.
#[derive(Default)]
struct Lessons {
    /// How many of a lane's next records must go through the careful writer.
    wary: HashMap<LaneId, usize>,
    /// Half of the smallest batch that was too large for its topic.
    batch_size: Option<usize>,
}

impl Lessons {
    /// The record at fault is among the lane's next `within`.
    fn refused(&mut self, lane: LaneId, within: usize) {
        self.wary.insert(lane, within.max(WARY_RECORDS));
    }

    fn too_large(&mut self, bytes: usize) {
        let half = (bytes / 2).max(SMALLEST_BATCH);
        self.batch_size = Some(self.batch_size.map_or(half, |known| known.min(half)));
    }
}

impl Sink for KafkaSink {
    fn write(&mut self, deliveries: Vec<Delivery>) {
        for mut delivery in deliveries {
            let careful_rows = self.careful_rows(&delivery);
            let rows = careful_rows.unwrap_or(delivery.batch().len());
            let slot = if careful_rows.is_some() { &mut self.careful } else { &mut self.usual };
            let writer = slot.take().filter(Writer::is_usable).map_or_else(
                || {
                    let batch_size = self.lessons.lock().batch_size;
                    let config = configure(&self.connection, careful_rows.is_some(), batch_size);
                    Writer::start(&self.connection, &config, self.lessons.clone())
                },
                Ok,
            );
            match writer {
                Ok(writer) => slot.insert(writer).send(delivery, rows, &self.topic),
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

fn configure(connection: &Connection, careful: bool, batch_size: Option<usize>) -> ClientConfig {
    let mut config = connection.producer();
    if careful {
        config.set("batch.num.messages", "1").set("linger.ms", "0");
    } else {
        config.set("enable.gapless.guarantee", "true");
        shrink_batches(&mut config, batch_size);
    }
    config
}

fn shrink_batches(config: &mut ClientConfig, size: Option<usize>) {
    let configured = config.get("batch.size").and_then(|size| size.parse().ok());
    if let Some(size) = size.filter(|&size| configured.is_none_or(|configured| size < configured)) {
        config.set("batch.size", size.to_string());
    }
}
