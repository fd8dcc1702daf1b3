//! Bringing a partition's stored state up to date with its changelog, before its lane opens.
//!
//! The stored state is ahead of the changelog whenever a cut is uncommitted. So it is trusted only
//! if the partition's last tenure here ended with everything committed, which a bookmark records.
//! Otherwise it is wiped and read again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context as _, anyhow, bail};
use headrace_core::{Content, Scope, StateStore, Write, Writes};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use serde::{Deserialize, Serialize};

use super::changelog;
use crate::kafka::health::{Health, Trouble, topic_trouble};
use crate::kafka::native::{Event, Fetched, Handle, Queue, Run};
use crate::kafka::properties::{Connection, describe};
use crate::kafka::{PartitionId, offsets};
use crate::{Bookmarks, CuttingIntake};

/// Kafka keeps a tombstone for a day by default. A cache that is older could miss a deletion.
const CACHE_LIFE_MS: i64 = 12 * 60 * 60 * 1000;
const RETRY: Duration = Duration::from_secs(1);
/// Each store costs a sync, so writes are gathered up to this many.
const STORE_WRITES: usize = 50_000;
const STORE_BYTES: usize = 16 * 1024 * 1024;

/// The source's side of the thread that restores.
pub struct Restorer {
    pub trouble: Trouble,
    commands: Sender<Command>,
    done: Receiver<(PartitionId, u64)>,
    /// The number of the request that each partition waits for. An answer to another is stale.
    wanted: HashMap<PartitionId, u64>,
    requests: u64,
    cache: Cache,
}

enum Command {
    Restore(Vec<PartitionId>, u64),
    Cancel(PartitionId),
    Wake,
    Stop,
}

/// Knows how far the stored state can be trusted.
#[derive(Clone)]
struct Cache {
    group: String,
    nodes: Vec<String>,
    bookmarks: Arc<dyn Bookmarks>,
}

/// The stored state of these nodes is that of the changelog up to `offset`, or of a later point.
#[derive(Serialize, Deserialize)]
struct Clean {
    offset: u64,
    at_ms: i64,
    nodes: Vec<String>,
}

impl Restorer {
    pub fn start(
        connection: &Connection,
        group: &str,
        nodes: &[Arc<str>],
        bookmarks: Arc<dyn Bookmarks>,
        intake: Arc<dyn CuttingIntake>,
    ) -> anyhow::Result<Self> {
        let mut config = connection.consumer(group);
        // It never joins the group, and must not take this member's place there.
        config.remove("group.instance.id").set("auto.offset.reset", "earliest");
        config.set("fetch.wait.max.ms", "20").set("topic.metadata.propagation.max.ms", "0");
        let consumer: Arc<BaseConsumer> =
            Arc::new(config.create().map_err(|it| anyhow!(describe(it)))?);
        let client = Handle::Consumer(consumer.clone());
        let ((commands, inbox), (outbox, done)) = (channel(), channel());
        let waking = |queue: Queue| {
            let commands = commands.clone();
            queue.waking(move || _ = commands.send(Command::Wake))
        };
        let nodes = nodes.iter().map(ToString::to_string).collect();
        let cache = Cache { group: group.to_owned(), nodes, bookmarks };
        let reader = Reader {
            connection: connection.clone(),
            events: waking(Queue::events(&client)),
            records: waking(Queue::new(&client)),
            health: Health::quiet(connection, client, Trouble::default()),
            consumer,
            cache: cache.clone(),
            state: intake.state(),
            intake,
            done: outbox,
            waiting: BTreeMap::new(),
            reading: HashMap::new(),
        };
        let trouble = reader.health.trouble.clone();
        std::thread::Builder::new()
            .name("kafka-restore".into())
            .spawn(move || reader.run(&inbox))?;
        Ok(Self { trouble, commands, done, wanted: HashMap::new(), requests: 0, cache })
    }

    pub fn restore(&mut self, partitions: Vec<PartitionId>) {
        self.requests += 1;
        self.wanted.extend(partitions.iter().map(|partition| (partition.clone(), self.requests)));
        let _ = self.commands.send(Command::Restore(partitions, self.requests));
    }

    pub fn cancel(&mut self, partition: &PartitionId) {
        if self.wanted.remove(partition).is_some() {
            let _ = self.commands.send(Command::Cancel(partition.clone()));
        }
    }

    /// The partitions whose state has become ready.
    pub fn restored(&mut self) -> Vec<PartitionId> {
        let mut ready: Vec<_> = self.done.try_iter().collect();
        ready.retain(|(partition, request)| self.wanted.get(partition) == Some(request));
        ready.iter().for_each(|(partition, _)| _ = self.wanted.remove(partition));
        ready.into_iter().map(|(partition, _)| partition).collect()
    }

    /// Notes that the stored state of these partitions, which are still ours, is all committed.
    /// If that fails, their next restore takes longer.
    pub fn keep(&self, consumer: &BaseConsumer, partitions: &[PartitionId]) {
        let logs: Vec<_> =
            partitions.iter().map(|it| changelog::partition(&self.cache.group, it)).collect();
        let clean = |(log, offset): (PartitionId, u64)| {
            let clean = Clean { offset, at_ms: now_ms(), nodes: self.cache.nodes.clone() };
            (log.to_string(), serde_json::to_vec(&clean).ok())
        };
        let ends = offsets::ends(consumer, &logs).unwrap_or_default();
        if !ends.is_empty()
            && let Err(fault) =
                self.cache.bookmarks.save(&ends.into_iter().map(clean).collect::<Vec<_>>())
        {
            tracing::debug!("the stored state will be restored again: {fault}");
        }
    }
}

impl Drop for Restorer {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Stop);
    }
}

struct Reader {
    connection: Connection,
    consumer: Arc<BaseConsumer>,
    events: Queue,
    records: Queue,
    health: Health,
    cache: Cache,
    state: Arc<dyn StateStore>,
    intake: Arc<dyn CuttingIntake>,
    done: Sender<(PartitionId, u64)>,
    /// Input partitions that are not being read yet, with their requests.
    waiting: BTreeMap<PartitionId, u64>,
    /// By changelog partition.
    reading: HashMap<PartitionId, Reading>,
}

struct Reading {
    input: PartitionId,
    request: u64,
    /// The high watermark. A transaction that is still open hides all after it, committed or not,
    /// so the end that a reader is first shown may be too early.
    end: Option<u64>,
    unstored: Vec<Run>,
}

impl Reader {
    fn run(mut self, inbox: &Receiver<Command>) {
        let (mut not_before, mut busy) = (Instant::now(), true);
        loop {
            let first = inbox.recv_timeout(if busy { Duration::ZERO } else { RETRY });
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                return;
            }
            for command in first.into_iter().chain(inbox.try_iter()) {
                match command {
                    Command::Restore(inputs, request) => {
                        self.waiting.extend(inputs.into_iter().map(|input| (input, request)));
                    }
                    Command::Cancel(input) => {
                        self.waiting.remove(&input);
                        self.stop_reading(&changelog::partition(&self.cache.group, &input));
                    }
                    Command::Wake => {}
                    Command::Stop => return,
                }
            }
            while let Some(event) = self.events.poll(Duration::ZERO) {
                if let Event::Notice(notice) = event {
                    self.health.notice(notice);
                }
            }
            let begun = if Instant::now() < not_before { Ok(()) } else { self.begin() };
            match begun.and_then(|()| self.read()) {
                Ok(more) => busy = more,
                Err(error) => {
                    self.health.trouble.set(format!("{error:#}"));
                    self.start_over();
                    (not_before, busy) = (Instant::now() + RETRY, false);
                }
            }
            if self.waiting.is_empty() && self.reading.is_empty() {
                self.health.trouble.clear();
            }
        }
    }

    /// Starts to read the changelogs of the waiting partitions.
    fn begin(&mut self) -> anyhow::Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let inputs: HashSet<_> = self.waiting.keys().map(|input| input.topic.clone()).collect();
        inputs.iter().try_for_each(|input| self.provide(input))?;
        let logs: Vec<_> =
            self.waiting.keys().map(|it| changelog::partition(&self.cache.group, it)).collect();
        let ends = offsets::ends(&self.consumer, &logs).map_err(|it| anyhow!(describe(it)));
        let ends = ends.context("cannot read a changelog")?;

        // From here on the stored state may run ahead again.
        let clean: HashMap<_, _> = self.cache.bookmarks.load()?.into_iter().collect();
        self.cache
            .bookmarks
            .save(&logs.iter().map(|log| (log.to_string(), None)).collect::<Vec<_>>())?;
        let mut starts = Vec::new();
        for (input, log) in self.waiting.keys().zip(&logs) {
            let clean = clean.get(&log.to_string()).and_then(|it| serde_json::from_slice(it).ok());
            let clean = clean.filter(|clean: &Clean| {
                now_ms() - clean.at_ms < CACHE_LIFE_MS
                    && Some(&clean.offset) <= ends.get(log)
                    && self.cache.nodes.iter().all(|node| clean.nodes.contains(node))
            });
            if clean.is_none() {
                self.wipe(input)?;
            }
            self.records.receive(log);
            starts.push(clean.map_or(Offset::Beginning, |clean| offsets::at(clean.offset)));
        }
        self.consumer.incremental_assign(&offsets::list(logs.iter().zip(starts)))?;
        for ((input, request), log) in std::mem::take(&mut self.waiting).into_iter().zip(logs) {
            self.reading.insert(log, Reading { input, request, end: None, unstored: Vec::new() });
        }
        self.health.trouble.clear();
        Ok(())
    }

    /// Makes sure that the input's changelog is there, with enough partitions.
    fn provide(&self, input: &str) -> anyhow::Result<()> {
        let name = changelog::topic(&self.cache.group, input);
        let count = |topic: &str| match offsets::partitions_of(&self.consumer, topic) {
            Ok(partitions) => Ok(partitions.len()),
            Err(KafkaError::MetadataFetch(Code::UnknownTopicOrPartition)) => Ok(0),
            Err(error) => {
                let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
                Err(anyhow!(topic_trouble(
                    code,
                    topic,
                    "Read and Write (and Create, if it is missing)"
                )))
            }
        };
        let (needed, present) = (count(input)?, count(&name)?);
        if present >= needed {
            return Ok(());
        }
        changelog::provide(&self.connection, &name, needed, present > 0)?;
        let deadline = Instant::now() + offsets::TIMEOUT;
        while count(&name)? < needed {
            if Instant::now() > deadline {
                bail!("the changelog topic {name} does not have {needed} partitions yet");
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        tracing::info!(node = &*self.connection.node, "state is kept in the topic {name}");
        Ok(())
    }

    fn wipe(&self, input: &PartitionId) -> anyhow::Result<()> {
        for node in &self.cache.nodes {
            let (scope, mut after) = (scope(node, input), None::<bytes::Bytes>);
            loop {
                // At time 0 nothing has expired, so a clock that is set back brings nothing back.
                let page = self.state.scan(&scope, &[], after.as_deref(), STORE_WRITES, 0)?;
                let Some((last, _)) = page.last() else { break };
                after = Some(last.clone());
                let delete = |(key, _)| Write { key, value: None, expires_ms: None };
                let writes = page.into_iter().map(delete).collect();
                self.state.store(&[Writes { scope: scope.clone(), writes }], now_ms())?;
            }
        }
        Ok(())
    }

    /// Returns whether there may be more to read at once.
    fn read(&mut self) -> anyhow::Result<bool> {
        let fetched = self.records.fetch();
        let (more, mut finished) = (!fetched.is_empty(), Vec::new());
        for item in fetched {
            match item {
                Fetched::Records(log, run) => {
                    self.reading.entry(log).and_modify(|reading| reading.unstored.push(run));
                }
                Fetched::End(log, offset) => {
                    let Some(reading) = self.reading.get_mut(&log) else { continue };
                    reading.end =
                        reading.end.or(Handle::Consumer(self.consumer.clone()).known_end(&log));
                    if reading.end.is_some_and(|end| offset >= end) {
                        finished.push(log);
                    }
                }
                Fetched::Notice(notice) => self.health.notice(notice),
            }
        }
        let unstored = || self.reading.values().flat_map(|reading| &reading.unstored);
        if !finished.is_empty()
            || unstored().map(|run| run.batch.weight()).sum::<usize>() >= STORE_BYTES
        {
            self.store()?;
        }
        for log in finished {
            if let Some(Reading { input, request, .. }) = self.stop_reading(&log) {
                let _ = self.done.send((input, request));
                self.intake.wake();
            }
        }
        Ok(more)
    }

    fn store(&mut self) -> anyhow::Result<()> {
        let mut all = Vec::new();
        for Reading { input, unstored, .. } in self.reading.values_mut() {
            let records = unstored.iter().flat_map(|run| run.batch.iter());
            let writes = records.filter_map(|record| match record.content() {
                Content::Bytes(value) => changelog::decode(record.key(), Some(value)),
                _ => changelog::decode(record.key(), None),
            });
            let own = changelog::by_node(writes).into_iter();
            let own = own.filter(|(node, _)| self.cache.nodes.iter().any(|known| known == node));
            all.extend(own.map(|(node, writes)| Writes { scope: scope(node, input), writes }));
            unstored.clear();
        }
        if !all.is_empty() {
            self.state.store(&all, now_ms()).context("cannot store restored state")?;
        }
        Ok(())
    }

    fn stop_reading(&mut self, log: &PartitionId) -> Option<Reading> {
        let reading = self.reading.remove(log)?;
        let _ = self.consumer.incremental_unassign(&offsets::list_of([log]));
        Some(reading)
    }

    fn start_over(&mut self) {
        for log in self.reading.keys().cloned().collect::<Vec<_>>() {
            let reading = self.stop_reading(&log);
            self.waiting.extend(reading.map(|reading| (reading.input, reading.request)));
        }
    }
}

fn scope(node: &str, input: &PartitionId) -> Scope {
    Scope { node: node.into(), lane: input.to_string().into() }
}

fn now_ms() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
