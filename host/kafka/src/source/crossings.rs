//! A member's part in crossings: finding their topics before it opens a lane, telling the flow which
//! lanes the source has on all hosts, and looking after the topics while it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use anyhow::Context as _;
use headrace_connector::{Crossing, Intake};
use headrace_core::Stream;
use parking_lot::Mutex;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::KafkaError;

use super::KafkaSource;
use super::finish::FinishLine;
use crate::client::native::{Group, Handle};
use crate::client::offsets::TIMEOUT;
use crate::client::properties::Connection;
use crate::client::topic_id;
use crate::config::Start;
use crate::crossing::{self, CrossingTopic, CrossingTopics, Provider, Trimmer};
use crate::{PartitionId, refresh_interval};

/// The number of partitions of each topic. A topic that does not exist has none.
type Counts = BTreeMap<Arc<str>, usize>;

pub struct Crossings {
    sends: Vec<Crossing>,
    reads: Option<Crossing>,
    connection: Connection,
    writer: Connection,
    consumer: Arc<BaseConsumer>,
    intake: Arc<dyn Intake>,
    interval: Duration,
    /// It is `None` until all the topics have been found.
    found: Option<Found>,
    /// Those of the source's own topics.
    counts: Counts,
    /// What the flow was last told.
    reported: Option<Vec<Stream>>,
    /// The name of a crossing's topic that was deleted while it was in use.
    pub deleted: Option<Arc<str>>,
}

struct Found {
    sends: CrossingTopics,
    reads: Option<CrossingTopic>,
    trimmer: Option<Arc<Mutex<Trimmer>>>,
    /// Tells the watcher which topics to count. Its thread ends when this is dropped.
    counted: Sender<Vec<Arc<str>>>,
    news: Receiver<News>,
}

enum News {
    Counts(Counts),
    Deleted(Arc<str>),
}

impl Crossings {
    /// Returns `None` if the source neither feeds nor reads a crossing.
    pub fn new(
        source: &KafkaSource,
        consumer: Arc<BaseConsumer>,
        intake: Arc<dyn Intake>,
    ) -> Option<Self> {
        let KafkaSource { needs, connection, producer, .. } = source;
        source.has_crossings().then(|| Self {
            sends: needs.crossings.clone(),
            reads: needs.reads.clone(),
            connection: connection.clone(),
            writer: producer.as_ref().unwrap_or(connection).clone(),
            consumer,
            intake,
            interval: refresh_interval(&source.consumer()),
            found: None,
            counts: Counts::new(),
            reported: None,
            deleted: None,
        })
    }

    /// The topics to which the source's lanes send, once they have been found.
    pub fn sends(&self) -> Option<&CrossingTopics> {
        self.found.as_ref().map(|found| &found.sends)
    }

    /// The crossing's topic that this source reads, once it has been found.
    pub fn reads(&self) -> Option<&CrossingTopic> {
        self.found.as_ref()?.reads.as_ref()
    }

    /// Finds or makes the topics, unless that is done.
    pub fn provide(&mut self) -> anyhow::Result<()> {
        if self.found.is_some() {
            return Ok(());
        }
        let Self { connection, writer, consumer, .. } = &*self;
        let provider = Provider { connection, writer, consumer };
        let sends = self.sends.iter().map(|it| Ok((it.node.clone(), provider.provide(it)?)));
        let sends: CrossingTopics = Arc::new(sends.collect::<anyhow::Result<_>>()?);
        let reads = self.reads.as_ref().map(|it| provider.provide(it)).transpose()?;
        let trimmer = reads.clone().map(|topic| {
            Arc::new(Mutex::new(Trimmer::new(connection.node.clone(), topic, consumer.clone())))
        });
        let ((counted, requests), (outbox, news)) = (channel(), channel());
        let watcher = Watcher {
            client: self.client(),
            crossings: sends.values().chain(&reads).cloned().collect(),
            trimmer: trimmer.clone(),
            outbox,
            intake: self.intake.clone(),
        };
        let interval = self.interval;
        headrace_threads::spawn("kafka-crossing", move || watcher.run(&requests, interval))
            .context("cannot start a thread")?;
        self.found = Some(Found { sends, reads, trimmer, counted, news });
        Ok(())
    }

    /// Whether the source may join its group. One that reads a crossing waits for the topic, since the
    /// group would rebalance again when that appeared. With `start: latest` it also waits for the
    /// home's first offsets, because a group that has a member does not look new.
    pub fn may_join(&self) -> bool {
        let Some(home) = self.reads.as_ref().map(crossing::home) else { return true };
        let has_offsets = || {
            let offsets = Group::new(self.client(), &home.group).offsets(TIMEOUT);
            offsets.is_ok_and(|offsets| !offsets.is_empty())
        };
        self.found.is_some() && (home.start != Start::Latest || has_offsets())
    }

    /// Takes the watcher's news.
    fn listen(&mut self) {
        for news in self.found.iter().flat_map(|found| found.news.try_iter()) {
            match news {
                News::Deleted(name) => self.deleted = Some(name),
                // The news may be older than the member's own count, so only a rise is believed.
                News::Counts(counts) => self.counts.iter_mut().for_each(|(topic, known)| {
                    *known = counts.get(topic).copied().unwrap_or(0).max(*known);
                }),
            }
        }
    }

    /// Tells the flow of all partitions of these topics, if they or their ends have changed. It asks
    /// Kafka only about a topic that is new, or that has an `assigned` partition which is.
    pub fn report_extent(
        &mut self,
        topics: &BTreeSet<String>,
        assigned: &[PartitionId],
        mut finish: Option<&mut FinishLine>,
    ) -> anyhow::Result<()> {
        self.listen();
        let Some(found) = &self.found else { return Ok(()) };
        let mut counts = Counts::new();
        for topic in topics.iter().map(String::as_str) {
            let covers = |count: &usize| {
                assigned.iter().all(|it| *it.topic != *topic || (it.number as usize) < *count)
            };
            let known = found.reads.as_ref().map(|it| it.shape.partitions as usize);
            let count = match known.or(self.counts.get(topic).copied().filter(covers)) {
                Some(count) => count,
                None => count(&self.client(), topic).with_context(|| topic.to_owned())?,
            };
            counts.insert(topic.into(), count);
        }
        if !counts.keys().eq(self.counts.keys()) && found.reads.is_none() {
            let _ = found.counted.send(counts.keys().cloned().collect());
        }
        self.counts = counts;

        let mut streams = Vec::new();
        for (name, &count) in &self.counts {
            let partitions = PartitionId::all(name, count);
            if let Some(finish) = &mut finish {
                finish.measure(&self.consumer, &partitions)?;
            }
            let end = |partition| finish.as_ref()?.least_end(partition);
            streams.push(Stream { name: name.clone(), ends: partitions.iter().map(end).collect() });
        }
        if self.reported.as_ref() != Some(&streams) {
            self.intake.report_extent(self.reported.insert(streams).clone());
        }
        Ok(())
    }

    /// Trims the crossing that this source reads, without waiting for the watcher's next turn.
    pub fn trim(&self) {
        self.found.iter().flat_map(|found| &found.trimmer).for_each(|it| it.lock().trim());
    }

    fn client(&self) -> Handle {
        Handle::Consumer(self.consumer.clone())
    }
}

/// The thread that asks Kafka at intervals, so that records never wait for the answers.
struct Watcher {
    client: Handle,
    crossings: Vec<CrossingTopic>,
    trimmer: Option<Arc<Mutex<Trimmer>>>,
    outbox: Sender<News>,
    intake: Arc<dyn Intake>,
}

impl Watcher {
    fn run(self, requests: &Receiver<Vec<Arc<str>>>, interval: Duration) {
        let mut counted = Vec::new();
        self.trim();
        loop {
            match requests.recv_timeout(interval) {
                Ok(topics) => counted = topics,
                Err(RecvTimeoutError::Timeout) => self.look(&counted),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn look(&self, counted: &[Arc<str>]) {
        let is_gone = |topic: &&CrossingTopic| {
            let found = topic_id::find(&self.client, &topic.name);
            found.is_ok_and(|found| found.is_none_or(|(id, _)| id.replaces(&topic.id)))
        };
        let news = match self.crossings.iter().find(is_gone) {
            Some(topic) => News::Deleted(topic.name.clone()),
            None => {
                self.trim();
                let count = |it: &Arc<str>| Some((it.clone(), count(&self.client, it).ok()?));
                News::Counts(counted.iter().filter_map(count).collect())
            }
        };
        // The member may have gone.
        let _ = self.outbox.send(news);
        self.intake.wake();
    }

    fn trim(&self) {
        self.trimmer.iter().for_each(|trimmer| trimmer.lock().trim());
    }
}

fn count(client: &Handle, topic: &str) -> Result<usize, KafkaError> {
    let found = topic_id::find(client, topic).map_err(KafkaError::MetadataFetch)?;
    Ok(found.map_or(0, |(_, count)| count))
}
