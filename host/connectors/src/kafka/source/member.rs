//! The member's loop, and what it does when the group gives or takes partitions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, bail};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer, RebalanceProtocol};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};

use super::KafkaSource;
use super::finish::FinishLine;
use super::lanes::{Fetching, pause};
use super::progress::{Placement, Placements, Progress};
use crate::kafka::PartitionId;
use crate::kafka::config::Start;
use crate::kafka::health::Health;
use crate::kafka::native::{Event, Fetched, Handle, Notice, Queue};
use crate::kafka::offsets::{self, Offsets};
use crate::kafka::properties::describe;
use crate::kafka::transaction::Next;
use crate::{Intake, Phase};

/// How long the records of a revoked partition get to finish. The group waits meanwhile.
const GRACE: Duration = Duration::from_secs(5);
/// How long the group is kept waiting for the commit that follows.
const LAST_COMMIT: Duration = Duration::from_secs(5);
/// How long to wait for the broker's goodbye. Without one, the session's timeout frees the partitions.
const LEAVING: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_secs(1);

pub struct Member {
    node: Arc<str>,
    start: Start,
    intake: Arc<dyn Intake>,
    consumer: Arc<BaseConsumer>,
    events: Arc<Queue>,
    records: Queue,
    health: Health,
    /// What the flow has been told that we are waiting for.
    announced: Option<String>,
    progress: Progress,
    /// Partitions that are ours and paused, whose offsets have still to be looked up.
    unplaced: Vec<PartitionId>,
    /// Where each partition began that had no offset. A rewind must not choose anew.
    chosen: Offsets,
    finish: Option<FinishLine>,
    exhausted: bool,
}

impl Member {
    pub fn join(source: &KafkaSource, intake: Arc<dyn Intake>) -> anyhow::Result<Self> {
        let KafkaSource { config, connection, .. } = source;
        let consumer = source.consumer().create::<BaseConsumer>();
        let consumer = Arc::new(consumer.map_err(|error| anyhow!(describe(error)))?);
        let client = Handle::Consumer(consumer.clone());
        let waking = |queue: Queue| {
            let intake = intake.clone();
            queue.waking(move || intake.wake())
        };
        let topics: Vec<_> = config.topics.iter().map(String::as_str).collect();
        consumer.subscribe(&topics).with_context(|| format!("`topics` {topics:?}"))?;
        Ok(Self {
            node: connection.node.clone(),
            start: config.start,
            events: Arc::new(waking(Queue::events(&client))),
            records: waking(Queue::new(&client)),
            progress: Progress::new(
                source,
                consumer.clone(),
                intake.clone(),
                waking(Queue::new(&client)),
            )?,
            health: Health::new(connection, client),
            announced: None,
            unplaced: Vec::new(),
            chosen: Offsets::new(),
            finish: config.until.map(|_| FinishLine::new(config.named_topics())),
            exhausted: false,
            intake,
            consumer,
        })
    }

    pub fn run(mut self) -> anyhow::Result<()> {
        let outcome = self.read();
        let owned = self.progress.lanes.owned();
        if let Ok(deadline) = outcome {
            let commit_by = deadline.checked_sub(2 * LEAVING).unwrap_or(deadline);
            self.progress.settle(&owned, Duration::ZERO, commit_by);
            self.progress.forget(&owned);
        } else {
            self.release(&owned);
        }
        self.leave();
        outcome.map(drop)
    }

    /// Returns the deadline for stopping.
    fn read(&mut self) -> anyhow::Result<Instant> {
        let mut next_tick = Instant::now();
        loop {
            if let Phase::Stopping { deadline } = self.intake.phase() {
                return Ok(deadline);
            }
            self.serve_group()?;
            let may_have_more = self.fetch()?;
            let due = match self.progress.advance() {
                Next::Wait(due) => due,
                Next::Rewind(reason) => {
                    tracing::warn!(
                        node = &*self.node,
                        "reading again from the committed offsets: {reason}"
                    );
                    self.rewind();
                    continue;
                }
            };
            self.progress.lanes.make_way();
            self.check_finish();
            if Instant::now() >= next_tick {
                self.tick();
                next_tick = Instant::now() + TICK;
            }
            self.announce();
            if !may_have_more || self.progress.lanes.is_full() {
                let until = due.map_or(next_tick, |due| due.min(next_tick));
                self.intake.wait(Some(until.saturating_duration_since(Instant::now())));
            }
        }
    }

    fn serve_group(&mut self) -> anyhow::Result<()> {
        let events = self.events.clone();
        while let Some(event) = events.poll(Duration::ZERO) {
            match event {
                Event::Notice(notice) => self.notice(notice)?,
                Event::Assign(partitions) => {
                    self.take_up(partitions).context("cannot take up partitions")?
                }
                Event::Revoke(partitions) => {
                    self.give_up(&partitions).context("cannot give up partitions")?
                }
                Event::Committed(_) | Event::Delivered(_) => {}
            }
        }
        Ok(())
    }

    /// Returns false if the queue was seen to be empty. Only then will it wake the thread.
    fn fetch(&mut self) -> anyhow::Result<bool> {
        if self.progress.lanes.is_full() {
            return Ok(true);
        }
        let fetched = self.records.fetch();
        let may_have_more = !fetched.is_empty();
        let mut went_back = Offsets::new();
        for item in fetched {
            let lanes = &mut self.progress.lanes;
            let (partition, offset, run) = match item {
                Fetched::Records(partition, run) => (partition, run.offsets[0].0, Some(run)),
                Fetched::End(partition, offset) => (partition, offset, None),
                Fetched::Notice(notice) => {
                    self.notice(notice)?;
                    continue;
                }
            };
            if went_back.contains_key(&partition) || lanes.went_back(&partition, offset) {
                went_back.entry(partition).or_insert(offset);
            } else if let Some(run) = run {
                lanes.push_records(&partition, run);
            } else {
                lanes.push_end(&partition, offset);
            }
        }
        went_back.into_iter().for_each(|(partition, offset)| self.start_again(partition, offset));
        Ok(may_have_more)
    }

    /// A lane's positions only rise, so a partition whose offsets start again needs a new lane.
    fn start_again(&mut self, partition: PartitionId, start: u64) {
        tracing::warn!(node = &*self.node, "{partition} went back to offset {start}");
        pause(&self.consumer, [&partition]);
        self.release(std::slice::from_ref(&partition));
        let placement = Placement { start, committed: false, end: self.end(&partition) };
        self.progress.begin([(partition, placement)].into(), Fetching::Paused);
    }

    fn notice(&mut self, notice: Notice) -> anyhow::Result<()> {
        let code = match &notice {
            Notice::Error { code, .. } => Some(*code),
            _ => None,
        };
        self.health.notice(notice);
        if let Some((_, text)) = code.and_then(|_| self.consumer.client().fatal_error()) {
            bail!("the Kafka consumer cannot go on: {text}");
        }
        let hopeless = match code {
            Some(Code::AutoOffsetReset | Code::BadCompression | Code::NotImplemented) => true,
            // There is no end to read up to.
            Some(Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed) => {
                self.finish.is_some()
            }
            _ => false,
        };
        match self.health.trouble.get() {
            Some(trouble) if hopeless => bail!("{trouble}"),
            _ => Ok(()),
        }
    }

    /// The group is always answered at once. What cannot be read yet is assigned paused.
    fn take_up(&mut self, partitions: Vec<PartitionId>) -> KafkaResult<()> {
        if !partitions.is_empty() {
            self.health.trouble.clear();
            tracing::info!(node = &*self.node, "reading {}", summary(&partitions));
        }
        let placements = if self.exhausted { None } else { self.look_up(&partitions) };
        let start = |id| placements.as_ref().and_then(|all| all.get(id)).map_or(0, |it| it.start);
        let list = offsets::list(partitions.iter().map(|id| (id, offsets::at(start(id)))));
        // A pause outlasts the assignment that it was made in.
        let ready = placements.is_some() && !self.progress.restores();
        self.records.receive(&partitions, || {
            if ready { self.consumer.resume(&list) } else { self.consumer.pause(&list) }?;
            self.assign(&list)
        })?;
        match placements {
            Some(placements) => self.progress.begin(placements, Fetching::On),
            None => self.unplaced.extend(partitions),
        }
        Ok(())
    }

    fn give_up(&mut self, partitions: &[PartitionId]) -> KafkaResult<()> {
        if self.consumer.assignment_lost() {
            tracing::warn!(
                node = &*self.node,
                "the group went on without this host, which will join again"
            );
        }
        self.release(partitions);
        self.unplaced.retain(|partition| !partitions.contains(partition));
        self.chosen.retain(|partition, _| !partitions.contains(partition));
        if !partitions.is_empty() {
            tracing::info!(node = &*self.node, "gave up {}", summary(partitions));
        }
        self.unassign(partitions)
    }

    /// Finishes what can be finished of these partitions, commits it, and withdraws the rest.
    fn release(&mut self, partitions: &[PartitionId]) {
        self.progress.settle(partitions, GRACE, Instant::now() + GRACE + LAST_COMMIT);
        self.progress.withdraw(partitions);
    }

    fn rewind(&mut self) {
        let owned = self.progress.lanes.owned();
        pause(&self.consumer, &owned);
        self.progress.withdraw(&owned);
        self.unplaced.extend(owned);
        self.place();
    }

    fn place(&mut self) {
        if !self.exhausted
            && !self.unplaced.is_empty()
            && let Some(placements) = self.look_up(&self.unplaced.clone())
        {
            self.unplaced.clear();
            self.health.trouble.clear();
            self.progress.begin(placements, Fetching::Paused);
        }
    }

    fn look_up(&mut self, partitions: &[PartitionId]) -> Option<Placements> {
        let mut ask = || {
            if let Some(finish) = &mut self.finish {
                finish.measure(&self.consumer, partitions)?;
            }
            let committed = offsets::committed(&self.consumer, partitions)?;
            let is_new =
                |id: &&PartitionId| !committed.contains_key(id) && !self.chosen.contains_key(id);
            let new: Vec<_> = partitions.iter().filter(is_new).cloned().collect();
            self.chosen.extend(offsets::starts(&self.consumer, &new, self.start)?);
            KafkaResult::Ok(committed)
        };
        let committed = ask().map_err(|error| {
            let cause = match error.rdkafka_error_code() {
                // The client has said why, or the answer waits for another host's transaction.
                Some(Code::OperationTimedOut) if self.health.trouble.get().is_some() => return,
                Some(Code::OperationTimedOut) => "no answer, or a transaction is still open".into(),
                _ => describe(error),
            };
            self.health.trouble.set(format!("cannot look up offsets: {cause}"));
        });
        let committed = committed.ok()?;
        let placement = |id: &PartitionId| {
            let start = *committed.get(id).or(self.chosen.get(id))?;
            Some((
                id.clone(),
                Placement { start, committed: committed.contains_key(id), end: self.end(id) },
            ))
        };
        partitions.iter().map(placement).collect()
    }

    fn end(&self, partition: &PartitionId) -> Option<u64> {
        self.finish.as_ref()?.end(partition)
    }

    fn check_finish(&mut self) {
        if let Some(finish) =
            self.finish.as_mut().filter(|_| !self.exhausted && self.unplaced.is_empty())
            && self.progress.has_finished()
            && finish.is_reached(&self.consumer, &self.progress.lanes)
        {
            self.exhausted = true;
            self.intake.exhausted();
        }
    }

    fn tick(&mut self) {
        self.place();
        let client = Handle::Consumer(self.consumer.clone());
        self.progress.lanes.report_lag(|partition| client.known_end(partition));
        // librdkafka says when a connection fails, and not when it is back.
        if self.health.trouble.get().is_some()
            && self.unplaced.is_empty()
            && let Some(partition) = self.progress.lanes.owned().first()
            && self.consumer.fetch_metadata(Some(&partition.topic), TICK / 4).is_ok()
        {
            self.health.trouble.clear();
        }
    }

    fn announce(&mut self) {
        let trouble = self.health.trouble.get().or_else(|| self.progress.trouble());
        if trouble != self.announced {
            self.intake.waiting_for(trouble.as_deref());
            self.announced = trouble;
        }
    }

    /// Leaves the group, so that the others need not wait for our session to end.
    fn leave(self) {
        let deadline = Instant::now() + LEAVING;
        let closing = self.consumer.close_queue().is_ok();
        while closing && !self.consumer.closed() && Instant::now() < deadline {
            let _ = match self.events.poll(Duration::from_millis(5)) {
                Some(Event::Assign(_)) => self.assign(&TopicPartitionList::new()),
                Some(Event::Revoke(partitions)) => self.unassign(&partitions),
                _ => Ok(()),
            };
        }
        // Destroying a consumer has no deadline, and can hang while its broker is down.
        let _ = std::thread::Builder::new().name("kafka-close".into()).spawn(move || drop(self));
    }

    fn assign(&self, partitions: &TopicPartitionList) -> KafkaResult<()> {
        match self.consumer.rebalance_protocol() {
            RebalanceProtocol::Cooperative => self.consumer.incremental_assign(partitions),
            _ => self.consumer.assign(partitions),
        }
    }

    fn unassign(&self, partitions: &[PartitionId]) -> KafkaResult<()> {
        match self.consumer.rebalance_protocol() {
            RebalanceProtocol::Cooperative => {
                self.consumer.incremental_unassign(&offsets::list_of(partitions))
            }
            _ => self.consumer.unassign(),
        }
    }
}

fn summary(partitions: &[PartitionId]) -> String {
    const SHOWN: usize = 8;
    let names: Vec<_> = partitions.iter().take(SHOWN).map(PartitionId::to_string).collect();
    match partitions.len().saturating_sub(SHOWN) {
        0 => names.join(", "),
        more => format!("{} and {more} more partitions", names.join(", ")),
    }
}
