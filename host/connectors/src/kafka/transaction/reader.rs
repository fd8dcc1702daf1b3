//! The thread that reads changelogs, to restore state and to find what has expired.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, bail};
use headrace_core::{StateStore, Write, Writes};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::restore::Cache;
use super::sweep::{Expired, Sweeper};
use super::{changelog, now_ms, scope};
use crate::CuttingIntake;
use crate::kafka::health::{Health, Trouble, topic_trouble};
use crate::kafka::native::{Event, Fetched, Handle, Queue, Run};
use crate::kafka::properties::{Connection, describe};
use crate::kafka::{PartitionId, offsets};

const RETRY: Duration = Duration::from_secs(1);
/// Each store costs a sync, so this much is gathered for one.
const STORE_BYTES: usize = 16 * 1024 * 1024;
const WIPE_PAGE: usize = 50_000;

/// Partitions here are those of the input.
pub enum Command {
    /// With the number of the request.
    Restore(Vec<PartitionId>, u64),
    Cancel(PartitionId),
    Wake,
    Stop,
}

pub enum Found {
    /// With the changelog's offset up to which it was read.
    Restored {
        input: PartitionId,
        request: u64,
        offset: u64,
    },
    Expired(Expired),
}

pub struct Reader {
    connection: Connection,
    consumer: Arc<BaseConsumer>,
    events: Queue,
    records: Queue,
    health: Health,
    cache: Cache,
    state: Arc<dyn StateStore>,
    intake: Arc<dyn CuttingIntake>,
    found: Sender<Found>,
    sweeper: Sweeper,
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
    pub fn new(
        connection: &Connection,
        cache: Cache,
        intake: Arc<dyn CuttingIntake>,
        trouble: Trouble,
        (commands, found): (&Sender<Command>, Sender<Found>),
    ) -> anyhow::Result<Self> {
        let mut config = connection.consumer(&cache.group);
        // It never joins the group, and must not take this member's place there.
        config.remove("group.instance.id").set("auto.offset.reset", "earliest");
        config.set("fetch.wait.max.ms", "20").set("topic.metadata.propagation.max.ms", "0");
        let consumer: Arc<BaseConsumer> =
            Arc::new(config.create().map_err(|it| anyhow!(describe(it)))?);
        let client = Handle::Consumer(consumer.clone());
        let waking = |queue: Queue| {
            let commands = commands.clone();
            queue.waking(move || _ = commands.send(Command::Wake))
        };
        Ok(Self {
            connection: connection.clone(),
            events: waking(Queue::events(&client)),
            records: waking(Queue::new(&client)),
            health: Health::quiet(connection, client, trouble),
            consumer,
            cache,
            state: intake.state(),
            intake,
            found,
            sweeper: Sweeper::default(),
            waiting: BTreeMap::new(),
            reading: HashMap::new(),
        })
    }

    pub fn run(mut self, inbox: &Receiver<Command>) {
        let (mut not_before, mut rest) = (Instant::now(), Duration::ZERO);
        loop {
            let first = inbox.recv_timeout(rest);
            for command in first.into_iter().chain(inbox.try_iter()) {
                match command {
                    Command::Restore(inputs, request) => {
                        self.waiting.extend(inputs.into_iter().map(|input| (input, request)));
                    }
                    Command::Cancel(input) => {
                        self.waiting.remove(&input);
                        if self.sweeper.current() == Some(&input) {
                            self.unassign(&changelog::partition(&self.cache.group, &input));
                        }
                        self.sweeper.remove(&input);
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
                Ok(true) => rest = Duration::ZERO,
                Ok(false) => rest = self.sweep(),
                Err(error) => {
                    self.health.trouble.set(format!("{error:#}"));
                    self.start_over();
                    (not_before, rest) = (Instant::now() + RETRY, RETRY);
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

        let mut starts = Vec::new();
        for (input, trusted) in self.waiting.keys().zip(self.cache.claim(&logs, &ends)?) {
            if trusted.is_none() {
                self.wipe(input)?;
            }
            starts.push(trusted.map_or(Offset::Beginning, offsets::at));
        }
        self.assign(&logs, starts)?;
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
        // A new partition is listed before its leader serves it.
        let all: Vec<_> = (0..needed as i32)
            .map(|number| PartitionId { topic: name.as_str().into(), number })
            .collect();
        while count(&name)? < needed || offsets::ends(&self.consumer, &all).is_err() {
            if Instant::now() > deadline {
                bail!("the changelog topic {name} is not ready yet");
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
                let page = self.state.scan(&scope, &[], after.as_deref(), WIPE_PAGE, 0)?;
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
                Fetched::Records(log, run) if self.is_swept(&log) => {
                    let expired = self.sweeper.read(&run);
                    self.end_sweep(&log, expired);
                }
                Fetched::End(log, offset) if self.is_swept(&log) => {
                    let expired = self.sweeper.reached_end(offset);
                    self.end_sweep(&log, expired);
                }
                Fetched::Records(log, run) => {
                    self.reading.entry(log).and_modify(|reading| reading.unstored.push(run));
                }
                Fetched::End(log, offset) => {
                    let Some(reading) = self.reading.get_mut(&log) else { continue };
                    reading.end =
                        reading.end.or(Handle::Consumer(self.consumer.clone()).known_end(&log));
                    if reading.end.is_some_and(|end| offset >= end) {
                        finished.push((log, offset));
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
        for (log, offset) in finished {
            if let Some(Reading { input, request, .. }) = self.stop_reading(&log) {
                self.sweeper.add(input.clone());
                self.tell(Found::Restored { input, request, offset });
            }
        }
        Ok(more)
    }

    fn store(&mut self) -> anyhow::Result<()> {
        let mut all = Vec::new();
        for Reading { input, unstored, .. } in self.reading.values_mut() {
            let records = unstored.iter().flat_map(|run| run.batch.iter());
            let writes = records.filter_map(changelog::read);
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
        self.unassign(log);
        Some(reading)
    }

    fn assign(&self, logs: &[PartitionId], starts: Vec<Offset>) -> Result<(), KafkaError> {
        let list = offsets::list(logs.iter().zip(starts));
        self.records.receive(logs, || self.consumer.incremental_assign(&list))
    }

    fn unassign(&self, log: &PartitionId) {
        // It fails only for a partition that is not assigned.
        let _ = self.consumer.incremental_unassign(&offsets::list_of([log]));
    }

    /// Starts a sweep if one is due and no lane is waiting for us. Returns how long to rest.
    fn sweep(&mut self) -> Duration {
        if !self.waiting.is_empty() || !self.reading.is_empty() {
            return RETRY;
        }
        if let Some((input, offset)) = self.sweeper.start() {
            let log = changelog::partition(&self.cache.group, &input);
            let start = if offset == 0 { Offset::Beginning } else { offsets::at(offset) };
            if self.assign(&[log], vec![start]).is_err() {
                self.sweeper.reached_end(0);
            }
        }
        self.sweeper.due().map_or(RETRY, |due| due.saturating_duration_since(Instant::now()))
    }

    fn is_swept(&self, log: &PartitionId) -> bool {
        self.sweeper
            .current()
            .is_some_and(|input| changelog::partition(&self.cache.group, input) == *log)
    }

    fn end_sweep(&self, log: &PartitionId, expired: Option<Expired>) {
        if let Some(expired) = expired {
            self.unassign(log);
            self.tell(Found::Expired(expired));
        }
    }

    fn tell(&self, found: Found) {
        // The source may have gone.
        let _ = self.found.send(found);
        self.intake.wake();
    }

    fn start_over(&mut self) {
        for log in self.reading.keys().cloned().collect::<Vec<_>>() {
            let reading = self.stop_reading(&log);
            self.waiting.extend(reading.map(|reading| (reading.input, reading.request)));
        }
    }
}
