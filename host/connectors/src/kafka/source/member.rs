//! The member's loop, and what it does when the group gives or takes partitions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, bail};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer, RebalanceProtocol};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};

use super::commit::Committer;
use super::finish::FinishLine;
use super::lanes::{Lanes, pause};
use super::{KafkaSource, offsets};
use crate::kafka::health::Health;
use crate::kafka::native::{Event, Fetched, Handle, Notice, Queue};
use crate::kafka::properties::describe;
use crate::kafka::{KafkaSourceConfig, PartitionId};
use crate::{Intake, Phase, Watermark};

/// How long the records of a revoked partition get to finish. The group waits meanwhile.
const GRACE: Duration = Duration::from_secs(2);
/// How long the group is kept waiting for the commit that follows.
const LAST_COMMIT: Duration = Duration::from_secs(5);
/// How long to wait for the broker's goodbye. Without one, the session's timeout frees the partitions.
const LEAVING: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_secs(1);

pub struct Member {
    node: Arc<str>,
    config: KafkaSourceConfig,
    intake: Arc<dyn Intake>,
    consumer: Arc<BaseConsumer>,
    events: Arc<Queue>,
    records: Queue,
    health: Health,
    /// What the flow has been told that we are waiting for.
    announced: Option<String>,
    lanes: Lanes,
    committer: Committer,
    /// Partitions that the group has offered, whose offsets could not be looked up yet.
    offered: Option<Vec<PartitionId>>,
    finish: Option<FinishLine>,
    exhausted: bool,
}

impl Member {
    pub fn join(source: KafkaSource, intake: Arc<dyn Intake>) -> anyhow::Result<Self> {
        let KafkaSource { config, connection } = source;
        let consumer = connection.consumer(&config.group).create::<BaseConsumer>();
        let consumer = Arc::new(consumer.map_err(|error| anyhow!(describe(error)))?);
        let client = Handle::Consumer(consumer.clone());
        let waking = |queue: Queue| {
            let intake = intake.clone();
            queue.waking(move || intake.wake())
        };
        let topics: Vec<_> = config.topics.iter().map(String::as_str).collect();
        consumer.subscribe(&topics).with_context(|| format!("`topics` {topics:?}"))?;
        Ok(Self {
            events: Arc::new(waking(Queue::events(&client))),
            records: waking(Queue::new(&client)),
            committer: Committer::new(connection.node.clone(), waking(Queue::new(&client))),
            health: Health::new(&connection, client),
            announced: None,
            lanes: Lanes::new(consumer.clone(), intake.clone()),
            offered: None,
            finish: config.until.map(|_| FinishLine::new(config.named_topics())),
            exhausted: false,
            node: connection.node,
            config,
            intake,
            consumer,
        })
    }

    pub fn run(mut self) -> anyhow::Result<()> {
        let outcome = self.read();
        let deadline = match outcome {
            Ok(deadline) => deadline,
            Err(_) => Instant::now() + GRACE + LAST_COMMIT + LEAVING,
        };
        self.leave(deadline, outcome.is_ok());
        outcome.map(drop)
    }

    /// Returns the deadline for leaving.
    fn read(&mut self) -> anyhow::Result<Instant> {
        let mut next_tick = Instant::now();
        loop {
            if let Phase::Stopping { deadline } = self.intake.phase() {
                return Ok(deadline);
            }
            self.serve_group()?;
            let fetched = self.fetch()?;
            self.lanes.admit();
            self.lanes.make_way();
            self.check_finish();
            self.note(self.intake.watermarks());
            let commit_due = self.committer.advance();
            if Instant::now() >= next_tick {
                self.tick()?;
                next_tick = Instant::now() + TICK;
            }
            self.announce();
            if fetched == Supply::Empty || self.lanes.is_full() {
                let until = commit_due.map_or(next_tick, |due| due.min(next_tick));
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
                    self.offered = Some(partitions);
                    self.accept_offer()?;
                }
                Event::Revoke(partitions) => {
                    self.offered = None;
                    self.release(&partitions, GRACE, Instant::now() + GRACE + LAST_COMMIT);
                    self.unassign(&partitions).context("cannot give up partitions")?;
                    tracing::info!(node = &*self.node, "gave up {}", summary(&partitions));
                }
                Event::Committed(_) | Event::Delivered(_) => {}
            }
        }
        Ok(())
    }

    fn fetch(&mut self) -> anyhow::Result<Supply> {
        if self.lanes.is_full() {
            return Ok(Supply::Unknown);
        }
        let fetched = self.records.fetch();
        let supply = if fetched.is_empty() { Supply::Empty } else { Supply::Unknown };
        for item in fetched {
            match item {
                Fetched::Records(partition, run) => {
                    self.follow(&partition, run.offsets[0].0);
                    self.lanes.push_records(&partition, run);
                }
                Fetched::End(partition, offset) => {
                    self.follow(&partition, offset);
                    self.lanes.push_end(&partition, offset);
                }
                Fetched::Notice(notice) => self.notice(notice)?,
            }
        }
        Ok(supply)
    }

    /// A lane's positions only rise, so a partition whose offsets start again needs a new lane.
    fn follow(&mut self, partition: &PartitionId, offset: u64) {
        if self.lanes.went_back(partition, offset) {
            tracing::warn!(node = &*self.node, "{partition} went back to offset {offset}");
            self.intake.revoke(self.lanes.id(partition).as_slice(), GRACE);
            self.lanes.close(partition);
            self.committer.want(partition.clone(), offset);
            self.lanes.open(partition, Some(offset), self.end(partition));
        }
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
        match self.health.trouble() {
            Some(trouble) if hopeless => bail!("{trouble}"),
            _ => Ok(()),
        }
    }

    /// Looks up where each offered partition begins, and starts to read it. If the broker does not
    /// answer, the offer stands until the next tick.
    fn accept_offer(&mut self) -> anyhow::Result<()> {
        let Some(partitions) = self.offered.take() else { return Ok(()) };
        let starts = match self.look_up(&partitions) {
            Ok(starts) => starts,
            Err(error) => {
                self.health.failed(format!("cannot look up offsets: {}", describe(error)));
                self.offered = Some(partitions);
                return Ok(());
            }
        };
        partitions.iter().for_each(|partition| self.records.receive(partition));
        let start = |id| starts.get(id).copied().map_or(Offset::Beginning, offsets::at);
        let list = offsets::list(partitions.iter().map(|id| (id, start(id))));
        // A pause outlasts the assignment that it was made in.
        self.consumer.resume(&list).context("cannot resume partitions")?;
        self.assign(&list).context("cannot take up partitions")?;
        for partition in &partitions {
            if self.exhausted {
                pause(&self.consumer, partition);
            } else {
                self.lanes.open(partition, starts.get(partition).copied(), self.end(partition));
            }
        }
        if !partitions.is_empty() {
            self.health.worked();
            tracing::info!(node = &*self.node, "reading {}", summary(&partitions));
        }
        Ok(())
    }

    fn look_up(&mut self, partitions: &[PartitionId]) -> KafkaResult<offsets::Offsets> {
        if let Some(finish) = &mut self.finish {
            finish.measure(&self.consumer, partitions)?;
        }
        let mut starts = offsets::committed(&self.consumer, partitions)?;
        let new: Vec<_> =
            partitions.iter().filter(|id| !starts.contains_key(id)).cloned().collect();
        for (partition, offset) in offsets::starts(&self.consumer, &new, self.config.start)? {
            // Otherwise a restart would choose a later `latest`, and skip what came in between.
            self.committer.want(partition.clone(), offset);
            starts.insert(partition, offset);
        }
        Ok(starts)
    }

    fn end(&self, partition: &PartitionId) -> Option<u64> {
        self.finish.as_ref()?.end(partition)
    }

    /// Finishes what can be finished of these partitions, commits it, and withdraws the rest.
    fn release(&mut self, partitions: &[PartitionId], grace: Duration, deadline: Instant) {
        // Another member may be reading them already, and a commit would set it back.
        let lost = self.consumer.assignment_lost();
        let lanes: Vec<_> = partitions.iter().filter_map(|id| self.lanes.id(id)).collect();
        let last = self.intake.revoke(&lanes, if lost { Duration::ZERO } else { grace });
        self.note(self.intake.watermarks());
        self.note(last);
        if lost {
            tracing::warn!(
                node = &*self.node,
                "the group went on without this host, which will join again"
            );
        } else {
            self.committer.flush(deadline);
        }
        for partition in partitions {
            self.committer.forget(partition);
            self.lanes.close(partition);
        }
    }

    fn note(&mut self, watermarks: Vec<Watermark>) {
        for Watermark { lane, position } in watermarks {
            if let Some(partition) = self.lanes.finished(lane, position) {
                self.committer.want(partition.clone(), position.0);
            }
        }
    }

    fn check_finish(&mut self) {
        if let Some(finish) =
            self.finish.as_mut().filter(|_| !self.exhausted && self.offered.is_none())
            && finish.is_reached(&self.consumer, &self.lanes)
        {
            self.exhausted = true;
            self.intake.exhausted();
        }
    }

    fn tick(&mut self) -> anyhow::Result<()> {
        self.accept_offer()?;
        let client = Handle::Consumer(self.consumer.clone());
        self.lanes.report_lag(|partition| client.known_end(partition));
        // librdkafka says when a connection fails, and not when it is back.
        if let Some(partition) = self.health.trouble().and(self.lanes.owned().next())
            && self.offered.is_none()
            && self.consumer.fetch_metadata(Some(&partition.topic), TICK / 4).is_ok()
        {
            self.health.worked();
        }
        Ok(())
    }

    fn announce(&mut self) {
        if self.health.trouble() != self.announced.as_deref() {
            self.announced = self.health.trouble().map(str::to_owned);
            self.intake.waiting_for(self.health.trouble());
        }
    }

    /// Commits for the last time and leaves the group, so that the others need not wait for us.
    fn leave(mut self, deadline: Instant, drained: bool) {
        let commit_by = deadline.checked_sub(LEAVING).unwrap_or(deadline);
        if drained {
            self.note(self.intake.watermarks());
            if !self.consumer.assignment_lost() {
                self.committer.flush(commit_by.min(Instant::now() + LAST_COMMIT));
            }
        } else {
            let owned: Vec<_> = self.lanes.owned().cloned().collect();
            self.release(&owned, GRACE, commit_by);
        }

        let deadline = deadline.min(Instant::now() + LEAVING);
        if self.offered.take().is_some() {
            let _ = self.assign(&offsets::list_of([]));
        }
        let closing = self.consumer.close_queue().is_ok();
        while closing && !self.consumer.closed() && Instant::now() < deadline {
            let _ = match self.events.poll(Duration::from_millis(5)) {
                Some(Event::Assign(_)) => self.assign(&offsets::list_of([])),
                Some(Event::Revoke(partitions)) => self.unassign(&partitions),
                _ => Ok(()),
            };
        }
        // Destroying a consumer has no deadline, and can hang while its broker is down.
        let _ = std::thread::Builder::new().name("kafka-close".into()).spawn(move || drop(self));
    }

    fn assign(&self, partitions: &rdkafka::TopicPartitionList) -> KafkaResult<()> {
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

/// Whether the fetch queue was seen to be empty. Only then will it wake the thread.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Supply {
    Empty,
    Unknown,
}

fn summary(partitions: &[PartitionId]) -> String {
    const SHOWN: usize = 8;
    let names: Vec<_> = partitions.iter().take(SHOWN).map(PartitionId::to_string).collect();
    match partitions.len().saturating_sub(SHOWN) {
        0 => names.join(", "),
        more => format!("{} and {more} more partitions", names.join(", ")),
    }
}
