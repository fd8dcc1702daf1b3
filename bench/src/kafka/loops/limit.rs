//! The limit: the fastest rdkafka loop that we know which does a job natively.
//!
//! It keeps keys, headers and timestamps. It has no sandbox, does not survive a rebalance, and
//! keeps all that `dedupe` has seen in memory, with a changelog that it never reads back.

use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, Producer};

use super::Loop;
use super::reshaping::Order;
use crate::kafka::job::{Job, Mode};
use crate::kafka::native::{Message, Reader, Writer, confirm, flush};

const PATIENCE: Duration = Duration::from_secs(60);
const WINDOW_MS: i64 = 3_600_000;
/// How many messages may be on their way before reading waits.
const UNCONFIRMED: i32 = 40_000;

pub fn run(
    Loop { brokers, job, mode, from, to, .. }: &Loop,
    is_over: impl Fn() -> bool,
) -> Result<()> {
    let mut config = super::producer(brokers);
    if *mode == Mode::ExactlyOnce {
        config.set("transactional.id", to).set("retry.backoff.ms", "5");
    }
    let producer: BaseProducer = config.create()?;
    // Small fetches and a short queue stay in the processor's caches.
    let consumer: BaseConsumer = super::consumer(brokers, to)
        .set("queued.min.messages", "20000")
        .set("fetch.max.bytes", "2097152")
        .set("max.partition.fetch.bytes", "524288")
        .create()?;
    consumer.subscribe(&[from])?;
    let commits = Commits::begin(*mode, &consumer, &producer)?;
    while consumer.assignment()?.count() == 0 {
        let polled = consumer.poll(Duration::from_millis(5));
        ensure!(polled.is_none(), "{polled:?} came before the partitions");
    }

    let mut work = Work {
        job: *job,
        output: Writer::new(&producer, to)?,
        changelog: (*job == Job::Orders)
            .then(|| Writer::new(&producer, &super::changelog(to)))
            .transpose()?,
        seen: HashMap::default(),
        buffer: Vec::new(),
    };
    let mut reader = Reader::new(&consumer);
    while !is_over() {
        let (began, mut read) = (Instant::now(), 0);
        while began.elapsed() < commits.interval() && !is_over() {
            let batch = reader.read(Duration::from_millis(10))?;
            read += batch.len();
            batch.iter().try_for_each(|message| work.process(message))?;
            confirm(&producer, UNCONFIRMED)?;
        }
        if read > 0 {
            commits.commit()?;
        }
    }
    Ok(())
}

struct Work<'p> {
    job: Job,
    output: Writer<'p>,
    /// Only if the job has state.
    changelog: Option<Writer<'p>>,
    /// When each id was first seen.
    seen: HashMap<[u8; 16], i64>,
    buffer: Vec<u8>,
}

impl Work<'_> {
    fn process(&mut self, message: &Message) -> Result<()> {
        if self.job == Job::Copy {
            return self.output.forward(message, message.value());
        }
        let order: Order = serde_json::from_str(str::from_utf8(message.value())?)?;
        let Some(summary) = order.reshape() else { return Ok(()) };
        if let Some(changelog) = &self.changelog {
            let (id, now) = (summary.id.as_bytes(), message.timestamp());
            match self.seen.entry(id.try_into()?) {
                Entry::Occupied(first) if now - first.get() < WINDOW_MS => return Ok(()),
                entry => entry.insert_entry(now),
            };
            changelog.send(message.partition(), id, &now.to_be_bytes(), now)?;
        }
        self.buffer.clear();
        serde_json::to_writer(&mut self.buffer, &summary)?;
        self.output.forward(message, &self.buffer)
    }
}

struct Commits<'a> {
    mode: Mode,
    consumer: &'a BaseConsumer,
    producer: &'a BaseProducer,
}

impl<'a> Commits<'a> {
    fn begin(mode: Mode, consumer: &'a BaseConsumer, producer: &'a BaseProducer) -> Result<Self> {
        if mode == Mode::ExactlyOnce {
            producer.init_transactions(PATIENCE)?;
            producer.begin_transaction()?;
        }
        Ok(Self { mode, consumer, producer })
    }

    /// librdkafka's default for commits, and the other contenders' for transactions.
    fn interval(&self) -> Duration {
        Duration::from_millis(if self.mode == Mode::ExactlyOnce { 100 } else { 5000 })
    }

    fn commit(&self) -> Result<()> {
        let Self { consumer, producer, .. } = self;
        let offsets = consumer.position()?;
        if self.mode == Mode::AtLeastOnce {
            flush(producer)?;
            return Ok(consumer.commit(&offsets, CommitMode::Sync)?);
        }
        let group = consumer.group_metadata().context("the consumer has no group")?;
        producer.send_offsets_to_transaction(&offsets, &group, PATIENCE)?;
        flush(producer)?;
        producer.commit_transaction(PATIENCE)?;
        Ok(producer.begin_transaction()?)
    }
}
