//! The topics of a run: filling the input, and watching and checking the output.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use futures::executor::block_on;
use headrace_tests::kafka::kafka;
use headrace_tests::{PATIENCE, wait_until};
use rdkafka::admin::AdminOptions;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::BaseProducer;
use rdkafka::{Offset, TopicPartitionList};

use super::job::{Digest, Input, Job};
use super::loops;
use super::native::{Message, Reader, flush};

/// It is deleted when dropped, with the changelogs and whatever else is named after it.
pub struct Topic {
    pub name: String,
    pub partitions: i32,
}

impl Topic {
    pub fn new(name: &str, partitions: i32) -> Self {
        // Nexmark's timestamps are long past.
        Self { name: kafka().topic_with(name, partitions, &[("retention.ms", "-1")]), partitions }
    }

    fn at(&self, offset: Offset) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.name, 0, self.partitions - 1);
        list.set_all_offsets(offset)?;
        Ok(list)
    }

    fn delete(&self) -> Result<()> {
        let admin = kafka().admin();
        let metadata = admin.inner().fetch_metadata(None, PATIENCE)?;
        let names = metadata.topics().iter().map(|topic| topic.name());
        let names: Vec<_> = names.filter(|name| name.contains(&self.name)).collect();
        let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
        let results = block_on(admin.delete_topics(&names, &options))?;
        ensure!(results.iter().all(Result::is_ok), "{results:?}");
        Ok(())
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        if let Err(error) = self.delete() {
            eprintln!("cannot delete the topic {}: {error}", self.name);
        }
    }
}

/// A full input topic.
pub struct Backlog {
    pub topic: Topic,
    pub records: u64,
    /// In the order of the jobs.
    expected: [Digest; 3],
}

impl Backlog {
    pub fn fill(records: u64, partitions: i32) -> Result<Self> {
        eprintln!("writing {records} records to {partitions} partitions");
        let (topic, mut expected) = (Topic::new("input", partitions), [Digest::default(); 3]);
        // Long enough for batches to fill, however busy the machine is.
        let producer = feeder(Duration::from_millis(100))?;
        // From the start of the last full hour, so that Kafka Streams' windows always fall alike.
        let first = (since_1970().as_secs() / 3600 - 1) * 3_600_000;
        for number in 0..records {
            let input = Input::new(number, (first + number / 20) as i64);
            input.send(&producer, &topic.name)?;
            for (&job, digest) in Job::value_variants().iter().zip(&mut expected) {
                input.expect(job, digest);
            }
        }
        flush(&producer)?;
        Ok(Self { topic, records, expected })
    }

    pub fn expected(&self, job: Job) -> Digest {
        self.expected[job as usize]
    }
}

/// A producer of input.
pub fn feeder(linger: Duration) -> Result<BaseProducer> {
    let mut config = loops::producer(&kafka().address);
    config.set("linger.ms", linger.as_millis().to_string());
    Ok(config.set("delivery.report.only.error", "true").create()?)
}

pub fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().expect("a clock that is set")
}

/// An output topic, as a reader of committed records sees it.
pub struct Sink {
    consumer: BaseConsumer,
    pub topic: Topic,
}

impl Sink {
    pub fn new(partitions: i32) -> Result<Self> {
        let mut config = loops::consumer(&kafka().address, "sink");
        let consumer = config.set("fetch.wait.max.ms", "20").create()?;
        let sink = Self { consumer, topic: Topic::new("output", partitions) };
        // The first question is slow, since it connects.
        sink.offsets()?;
        Ok(sink)
    }

    /// How many offsets can be read. The few markers that end transactions are among them.
    pub fn offsets(&self) -> Result<u64> {
        let ends = self.consumer.offsets_for_times(self.topic.at(Offset::End)?, PATIENCE)?;
        Ok(sum(&ends))
    }

    pub fn reader(&self) -> Result<Reader<'_>> {
        self.consumer.assign(&self.topic.at(Offset::Offset(0))?)?;
        Ok(Reader::new(&self.consumer))
    }

    pub fn check(&self, expected: Digest) -> Result<()> {
        let mut found = Digest::default();
        self.read_all(|message| add(message, &mut found))?;
        compare(found, expected)
    }

    /// Reads all that there is, once its writer has ended.
    pub fn read_all(&self, mut each: impl FnMut(&Message)) -> Result<()> {
        wait_until("the last transaction to end", || {
            !kafka().has_open_transaction(&self.topic.name)
        });
        let (end, mut reader) = (self.offsets()?, self.reader()?);
        loop {
            let batch = reader.read(Duration::from_millis(20))?;
            batch.iter().for_each(&mut each);
            if batch.is_empty() && sum(&self.consumer.position()?) >= end {
                return Ok(());
            }
        }
    }
}

pub fn add(message: &Message, digest: &mut Digest) {
    digest.add(message.key(), message.value(), message.timestamp(), message.headers());
}

pub fn compare(found: Digest, expected: Digest) -> Result<()> {
    let (count, due) = (found.records, expected.records);
    ensure!(count == due, "{count} records came out, not {due}");
    ensure!(found == expected, "a key, value, header or timestamp came out wrong");
    Ok(())
}

fn sum(list: &TopicPartitionList) -> u64 {
    let offsets = list.elements().into_iter().filter_map(|partition| partition.offset().to_raw());
    offsets.filter_map(|offset| u64::try_from(offset).ok()).sum()
}
