//! The thread that reads changelogs, to restore state and to find what has expired.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, bail};
use bytes::Bytes;
use headrace_connector::Intake;
use headrace_core::{RECEIPTS, Write, Writes};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;

use super::cache::{Cache, Plan, Situation};
use super::locate::{Locator, asked};
use super::scope;
use super::sweep::{Expired, Sweeper};
use crate::changelog::{self, Changelog};
use crate::client::health::{Health, Trouble};
use crate::client::native::{Event, Fetched, Handle, Queue, Run};
use crate::client::offsets;
use crate::client::properties::{Connection, describe};
use crate::{PartitionId, StateHome, now_ms, refresh_interval};

const RETRY: Duration = Duration::from_secs(1);
/// Each store costs a sync, so this much is gathered for one.
const STORE_BYTES: usize = 16 * 1024 * 1024;

/// What the source asks of the reader. Each partition here is one of an input topic, not of a changelog.
pub enum Command {
    Restore(Vec<(PartitionId, Request)>),
    Cancel(PartitionId),
    Wake,
    Stop,
}

#[derive(Clone, Copy)]
pub struct Request {
    pub number: u64,
    /// Where the partition's last owner kept its state, if that is known.
    pub last_state: Option<StateHome>,
}

pub enum Found {
    /// A partition's state is ready. The number is that of the request which this answers.
    Restored(Restored, u64),
    Expired(Expired),
    /// The changelog of this name is gone, or is another topic now.
    Deleted(Arc<str>),
}

/// A partition whose stored state is ready.
pub struct Restored {
    pub input: PartitionId,
    /// Its changelog, and the offset up to which that was read. With `state: local` there may be none.
    pub read: Option<(Changelog, u64)>,
    /// If the stored state has entries that the changelog lacks, it must be uploaded, along with
    /// these deletions.
    pub upload: Option<Vec<Writes>>,
}

pub struct Reader {
    /// This field is declared first so that it is dropped first. `Restorer::stop` waits for that,
    /// and destroying a consumer can hang.
    found: Sender<Found>,
    consumer: Arc<BaseConsumer>,
    events: Queue,
    records: Queue,
    health: Health,
    cache: Cache,
    locator: Locator,
    intake: Arc<dyn Intake>,
    sweeper: Sweeper,
    /// The changelog of each input topic.
    logs: HashMap<Arc<str>, Changelog>,
    /// How often, and when next, to check that those changelogs still exist.
    watch: (Duration, Instant),
    /// Input partitions that are not being read yet, with their requests.
    waiting: BTreeMap<PartitionId, Request>,
    /// The restores that are under way, by changelog partition.
    reading: HashMap<PartitionId, Reading>,
}

struct Reading {
    input: PartitionId,
    request: Request,
    plan: Plan,
    /// The high watermark, up to which the restore must read. An open transaction hides all messages after
    /// its start, committed or not, so the first end that the consumer reports may be too early.
    end: Option<u64>,
    unstored: Vec<Run>,
    /// With [`Plan::Overwrite`], each node's keys that have a value in the changelog but none in
    /// the stored state.
    obsolete: BTreeMap<String, BTreeSet<Bytes>>,
}

impl Reader {
    pub fn new(
        connection: &Connection,
        writer: Option<&Connection>,
        cache: Cache,
        intake: Arc<dyn Intake>,
        trouble: Trouble,
        (commands, found): (&Sender<Command>, Sender<Found>),
    ) -> anyhow::Result<Self> {
        let config = changelog::consumer(connection, &cache.group);
        let consumer: Arc<BaseConsumer> =
            Arc::new(config.create().map_err(|it| anyhow!(describe(it)))?);
        let client = Handle::Consumer(consumer.clone());
        let waking = |queue: Queue| {
            let commands = commands.clone();
            queue.waking(move || _ = commands.send(Command::Wake))
        };
        let locator = Locator {
            connection: connection.clone(),
            writer: writer.cloned(),
            consumer: consumer.clone(),
            cache: cache.clone(),
        };
        Ok(Self {
            events: waking(Queue::events(&client)),
            records: waking(Queue::new(&client)),
            health: Health::quiet(connection, client, trouble),
            consumer,
            cache,
            locator,
            intake,
            found,
            sweeper: Sweeper::default(),
            logs: HashMap::new(),
            watch: (refresh_interval(&config), Instant::now()),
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
                    Command::Restore(requests) => self.waiting.extend(requests),
                    Command::Cancel(input) => self.cancel(&input),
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
                Ok(false) => rest = self.sweep().min(self.watch()),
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

    fn cancel(&mut self, input: &PartitionId) {
        self.waiting.remove(input);
        if let Some(log) = self.log_of(input) {
            if self.sweeper.current() == Some(input) {
                self.unassign(&log);
            }
            self.stop_reading(&log);
        }
        self.sweeper.remove(input);
    }

    /// Starts to read the changelogs of the waiting partitions.
    fn begin(&mut self) -> anyhow::Result<()> {
        let topics: BTreeSet<_> = self.waiting.keys().map(|input| input.topic.clone()).collect();
        topics.iter().try_for_each(|topic| self.locate(topic))?;
        if self.waiting.is_empty() {
            return Ok(());
        }
        let logs: Vec<_> = self.waiting.keys().filter_map(|input| self.log_of(input)).collect();
        let ends = asked(offsets::ends(&self.consumer, &logs))?;
        let mut situations = Vec::new();
        for ((input, request), log) in self.waiting.iter().zip(&logs) {
            let (end, last_state) = (ends.get(log).copied().unwrap_or(0), request.last_state);
            situations.push(Situation { input, log: &self.logs[&input.topic], end, last_state });
        }
        let plans = self.cache.prepare(&situations)?;
        let start = |plan: &Plan| match *plan {
            Plan::Resume(offset) => offsets::at(offset),
            Plan::Reload | Plan::Merge | Plan::Overwrite => Offset::Beginning,
        };
        self.assign(&logs, plans.iter().map(start).collect())?;
        let waiting = std::mem::take(&mut self.waiting).into_iter();
        for (((input, request), log), plan) in waiting.zip(logs).zip(plans) {
            let (unstored, obsolete) = Default::default();
            self.reading
                .insert(log, Reading { input, request, plan, end: None, unstored, obsolete });
        }
        self.health.trouble.clear();
        Ok(())
    }

    /// Finds the changelog of an input topic. Afterwards, each of the topic's partitions that is
    /// still in `waiting` has one.
    fn locate(&mut self, topic: &Arc<str>) -> anyhow::Result<()> {
        let found = self.locator.locate(topic)?;
        let known = self.logs.get(topic).filter(|_| self.is_logging());
        match (known, found) {
            // The changelog was replaced. The source starts again when it hears of this, and sends
            // its requests to a new reader.
            (Some(known), Some(found)) if found.id.replaces(&known.id) => {
                self.tell(Found::Deleted(known.name.clone()));
                self.waiting.retain(|input, _| input.topic != *topic);
            }
            (_, Some(found)) => drop(self.logs.insert(topic.clone(), found)),
            (_, None) => {
                let waiting = self.waiting.extract_if(.., |input, _| input.topic == *topic);
                for (input, request) in waiting.collect::<Vec<_>>() {
                    let restored = Restored { input, read: None, upload: None };
                    self.tell(Found::Restored(restored, request.number));
                }
            }
        }
        Ok(())
    }

    /// Looks for deleted changelogs if that is due. Returns how long to rest.
    fn watch(&mut self) -> Duration {
        let (interval, due) = self.watch;
        if Instant::now() >= due {
            let mut used = self.logs.values().filter(|_| self.is_logging());
            if let Some(log) = used.find(|log| self.locator.is_gone(log)) {
                self.tell(Found::Deleted(log.name.clone()));
            }
            self.watch.1 = Instant::now() + interval;
        }
        self.watch.1.saturating_duration_since(Instant::now())
    }

    /// With `state: local`, a changelog is read once and then left alone.
    fn is_logging(&self) -> bool {
        self.locator.writer.is_some()
    }

    fn log_of(&self, input: &PartitionId) -> Option<PartitionId> {
        self.logs.get(&input.topic).map(|log| log.partition(input))
    }

    /// Returns whether there may be more to read at once.
    fn read(&mut self) -> anyhow::Result<bool> {
        let fetched = self.records.fetch();
        let (more, mut finished) = (!fetched.is_empty(), Vec::new());
        let mut damage = None;
        for item in fetched {
            match item {
                Fetched::Records(log, run) if self.is_swept(&log) => {
                    let expired = self.sweeper.read(&run, now_ms());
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
                Fetched::Unreadable(log, cause) if self.reading.contains_key(&log) => {
                    damage = Some(cause)
                }
                // A sweep that passes over some keys does no harm.
                Fetched::Unreadable(..) => {}
                Fetched::Notice(notice) => self.health.notice(notice),
            }
        }
        if let Some(cause) = damage {
            bail!("Kafka sent a batch of a changelog that cannot be read ({cause})");
        }
        let unstored = || self.reading.values().flat_map(|reading| &reading.unstored);
        if !finished.is_empty()
            || unstored().map(|run| run.batch.weight()).sum::<usize>() >= STORE_BYTES
        {
            self.store()?;
        }
        for (log, offset) in finished {
            if let Some(reading) = self.stop_reading(&log) {
                self.finish(reading, offset);
            }
        }
        Ok(more)
    }

    fn store(&mut self) -> anyhow::Result<()> {
        let (mut all, state) = (Vec::new(), &self.cache.state);
        for Reading { input, plan, unstored, obsolete, .. } in self.reading.values_mut() {
            let records = unstored.iter().flat_map(|run| run.batch.iter());
            let by_node = changelog::by_node(records.filter_map(changelog::read));
            for (node, writes) in
                by_node.into_iter().filter(|(it, _)| *it == RECEIPTS || self.cache.has_node(it))
            {
                let scope = scope(node, input);
                if *plan != Plan::Overwrite || node == RECEIPTS {
                    all.push(Writes { scope, writes: writes.into() });
                    continue;
                }
                let (obsolete, now) = (obsolete.entry(node.to_owned()).or_default(), now_ms());
                let keys: Vec<_> = writes.iter().map(|write| &write.key[..]).collect();
                for (write, stored) in writes.iter().zip(state.get(&scope, &keys, now)?) {
                    match (write.value_at(now), stored) {
                        (Some(_), None) => obsolete.insert(write.key.clone()),
                        _ => obsolete.remove(&write.key),
                    };
                }
            }
            unstored.clear();
        }
        if !all.is_empty() {
            state.store(&all, now_ms()).context("cannot store restored state")?;
        }
        Ok(())
    }

    fn finish(&mut self, Reading { input, request, plan, obsolete, .. }: Reading, offset: u64) {
        let deletions = |(node, keys): (String, BTreeSet<Bytes>)| Writes {
            scope: scope(&node, &input),
            writes: keys
                .into_iter()
                .map(|key| Write { key, value: None, expires_ms: None })
                .collect(),
        };
        let upload = matches!(plan, Plan::Merge | Plan::Overwrite)
            .then(|| obsolete.into_iter().map(deletions).collect());
        if self.is_logging() {
            self.sweeper.add(input.clone());
        }
        let read = self.logs.get(&input.topic).map(|log| (log.clone(), offset));
        self.tell(Found::Restored(Restored { input, read, upload }, request.number));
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
        if let Some((input, offset)) = self.sweeper.start(now_ms())
            && let Some(log) = self.log_of(&input)
        {
            let start = if offset == 0 { Offset::Beginning } else { offsets::at(offset) };
            if self.assign(&[log], vec![start]).is_err() {
                self.sweeper.postpone();
            }
        }
        self.sweeper.due().map_or(RETRY, |due| due.saturating_duration_since(Instant::now()))
    }

    fn is_swept(&self, log: &PartitionId) -> bool {
        self.sweeper.current().and_then(|input| self.log_of(input)).as_ref() == Some(log)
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
