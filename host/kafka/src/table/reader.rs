//! One pass over a table's topics, with a consumer of its own.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use headrace_connector::{Arrival, PassEnd, TablePass};
use headrace_core::{LaneId, Position};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::TableTopics;
use super::place::{self, Place, TopicPlace};
use crate::client::health::{Health, topic_trouble};
use crate::client::native::{Event, Fetched, Handle, Notice, Queue};
use crate::client::offsets::{self, TIMEOUT};
use crate::client::properties::describe;
use crate::client::topic_id::{self, TopicId};
use crate::source::KnownIds;
use crate::{PartitionId, now_ms, refresh_interval};

/// The time between two saves of the offsets, and between two tries to find the topics.
const PACE: Duration = Duration::from_secs(1);
/// A place whose offsets have not moved is saved again when its time has moved this far.
const CURRENT_AT_STEP_MS: i64 = 60 * 1000;

pub struct Reader<'a> {
    source: &'a TableTopics,
    pass: &'a dyn TablePass,
    client: Client,
    ids: KnownIds,
    place: Place,
    saved: Option<Place>,
    partitions: BTreeMap<PartitionId, Partition>,
    /// What has been fetched and has found no room yet, in order.
    pending: VecDeque<(LaneId, Arrival)>,
    /// Since when the partitions' `goal`s have been sought, unless they are all reached.
    goals_set_ms: Option<i64>,
    has_loaded: bool,
    /// Why the last look at the topics failed.
    trouble: Option<String>,
    survey_interval: Duration,
    /// Why the rows must be built again.
    outdated: Option<String>,
}

struct Client {
    consumer: Arc<BaseConsumer>,
    handle: Handle,
    events: Queue,
    records: Queue,
    health: Health,
}

struct Partition {
    lane: LaneId,
    /// The offset after all that has been fetched.
    fetched: u64,
    finished: u64,
    /// The high watermark that the rows must reach to be current, once a fetch has told it. An open
    /// transaction hides committed records after its start, so the end that the consumer sees may be too early.
    goal: Option<u64>,
}

impl<'a> Reader<'a> {
    pub fn run(source: &'a TableTopics, pass: &'a dyn TablePass) -> anyhow::Result<PassEnd> {
        let Ok(saved) = pass.place().map(|it| serde_json::from_slice::<Place>(&it)).transpose()
        else {
            return Ok(PassEnd::Outdated("its stored offsets cannot be read".into()));
        };
        if let Some(cause) = saved.as_ref().and_then(|place| place.staleness(now_ms())) {
            return Ok(PassEnd::Outdated(cause));
        }
        let config = source.consumer();
        let consumer: Arc<BaseConsumer> =
            Arc::new(config.create().map_err(|error| anyhow!(describe(error)))?);
        let handle = Handle::Consumer(consumer.clone());
        let waking = |queue: Queue| {
            let intake = pass.intake().clone();
            queue.waking(move || intake.wake())
        };
        let (events, records) = (waking(Queue::events(&handle)), waking(Queue::new(&handle)));
        let health = Health::new(&source.connection, handle.clone());
        let mut reader = Self {
            source,
            pass,
            client: Client { consumer, handle, events, records, health },
            ids: KnownIds::default(),
            place: saved.clone().unwrap_or_else(|| Place::new(now_ms())),
            saved,
            partitions: BTreeMap::new(),
            pending: VecDeque::new(),
            goals_set_ms: Some(now_ms()),
            has_loaded: false,
            trouble: None,
            survey_interval: refresh_interval(&config),
            outdated: None,
        };
        let end = reader.follow();
        // Destroying a consumer has no deadline, and can hang while its broker is down.
        let client = reader.client;
        let _ = headrace_threads::spawn("kafka-close", move || drop(client));
        end
    }

    fn follow(&mut self) -> anyhow::Result<PassEnd> {
        let intake = self.pass.intake();
        let (mut next_survey, mut next_save) = (Instant::now(), Instant::now());
        loop {
            self.take_cuts();
            if self.pass.is_over() {
                self.save()?;
                return Ok(PassEnd::Interrupted);
            }
            self.take_events();
            if self.is_reading() && Instant::now() >= next_survey {
                self.trouble = self.survey().err().map(|cause| format!("{cause:#}"));
                let rest = if self.trouble.is_some() { PACE } else { self.survey_interval };
                next_survey = Instant::now() + rest;
            }
            let has_fetched = self.pending.is_empty() && self.is_reading() && self.fetch()?;
            // The log tells of a replaced topic before any of its records is fetched.
            self.take_events();
            let replaced = self.ids.replaced.as_deref().map(place::replaced);
            if let Some(cause) = replaced.or(self.outdated.take()) {
                return Ok(PassEnd::Outdated(cause));
            }
            let has_admitted = self.admit();
            self.note_goals()?;
            if Instant::now() >= next_save {
                self.save()?;
                self.report_lags();
                next_save = Instant::now() + PACE;
            }
            let trouble = self.client.health.trouble.get().or(self.trouble.clone());
            intake.waiting_for(trouble.as_deref().filter(|_| self.is_reading()));
            if !has_fetched && !has_admitted {
                intake.wait(Some(PACE));
            }
        }
    }

    fn is_reading(&self) -> bool {
        self.source.follows || !self.has_loaded
    }

    fn take_cuts(&mut self) {
        for cut in self.pass.intake().cuts() {
            let own = self.partitions.iter_mut().find(|(_, partition)| partition.lane == cut.lane);
            let Some((id, partition)) = own else { continue };
            partition.finished = cut.finished.position().0;
            if let Some(topic) = self.place.topics.get_mut(&*id.topic) {
                topic.offsets[id.number as usize] = partition.finished;
            }
        }
    }

    fn report_lags(&self) {
        for (id, partition) in &self.partitions {
            if let Some(end) = self.client.handle.known_end(id) {
                self.pass
                    .intake()
                    .report_lag(partition.lane, end.saturating_sub(partition.finished));
            }
        }
    }

    fn take_events(&mut self) {
        while let Some(event) = self.client.events.poll(Duration::ZERO) {
            if let Event::Notice(notice) = event {
                self.ids.notice(&notice);
                Self::notice(&self.client.health, &mut self.outdated, notice);
            }
        }
    }

    fn notice(health: &Health, outdated: &mut Option<String>, notice: Notice) {
        match notice {
            // The group is never used, so it needs no right.
            Notice::Error { code: Code::GroupAuthorizationFailed, .. } => {}
            Notice::Error { code: Code::AutoOffsetReset, .. } => {
                *outdated = Some("Kafka no longer has the records that come next".into());
            }
            Notice::Log { facility, .. } if facility == "OFFSET" => {}
            notice => health.notice(notice),
        }
    }

    /// Finds the topics as they are now, and begins to read the partitions that are new.
    fn survey(&mut self) -> anyhow::Result<()> {
        let found = self.find_topics()?;
        self.client.health.trouble.clear();
        let staleness = self.place.staleness(now_ms()).filter(|_| self.has_loaded);
        if let Some(cause) = self.place.difference(&found).or(staleness) {
            self.outdated = Some(cause);
            return Ok(());
        }
        let mut new = Vec::new();
        for (name, (id, count)) in found {
            self.ids.see(&name, &id.uuid);
            let partitions = PartitionId::all(&name, count);
            let topic = self.place.topics.entry(name);
            let topic = topic.or_insert_with(|| TopicPlace { id, offsets: Vec::new() });
            topic.offsets.resize(count, 0);
            let all = partitions.into_iter().zip(topic.offsets.clone());
            new.extend(all.filter(|(id, _)| !self.partitions.contains_key(id)));
        }
        if self.goals_set_ms.is_none() {
            self.goals_set_ms = Some(now_ms());
            for (id, partition) in &mut self.partitions {
                partition.goal = self.client.handle.known_end(id);
            }
        }
        self.assign(new)
    }

    fn find_topics(&self) -> anyhow::Result<BTreeMap<String, (TopicId, usize)>> {
        let (topics, brokers) = (&self.source.topics, &self.source.connection.brokers);
        let unreachable = || anyhow!("cannot reach Kafka at {brokers}");
        let mut existing = Vec::new();
        if topics.has_patterns() {
            let listing = self.client.consumer.fetch_metadata(None, TIMEOUT);
            let listing = listing.map_err(|_| unreachable())?;
            existing.extend(listing.topics().iter().map(|topic| topic.name().to_owned()));
        }
        let names = topics.select(&existing);
        if names.is_empty() {
            bail!("no topic matches {}", topics.unmatched(&names).join(" or "));
        }
        let describe = |name: String| match topic_id::describe(&self.client.handle, &name) {
            Ok(description) => Ok((name, description)),
            Err(Code::OperationTimedOut | Code::BrokerTransportFailure) => Err(unreachable()),
            Err(code) => Err(anyhow!(topic_trouble(code, &name, "Read"))),
        };
        names.into_iter().map(describe).collect()
    }

    fn assign(&mut self, new: Vec<(PartitionId, u64)>) -> anyhow::Result<()> {
        if new.is_empty() {
            return Ok(());
        }
        self.save()?;
        let start = |offset| if offset == 0 { Offset::Beginning } else { offsets::at(offset) };
        let list = offsets::list(new.iter().map(|(id, offset)| (id, start(*offset))));
        let ids: Vec<_> = new.iter().map(|(id, _)| id.clone()).collect();
        self.client.records.receive(&ids, || self.client.consumer.incremental_assign(&list))?;
        for (id, offset) in new {
            let lane = self.pass.open(&id.to_string(), Position(offset));
            self.partitions
                .insert(id, Partition { lane, fetched: offset, finished: offset, goal: None });
        }
        Ok(())
    }

    /// Moves what has been fetched to `pending`. Returns whether there may be more at once.
    fn fetch(&mut self) -> anyhow::Result<bool> {
        let fetched = self.client.records.fetch();
        let has_any = !fetched.is_empty();
        for item in fetched {
            let (id, mut arrival) = match item {
                Fetched::Records(id, run) => {
                    let next = Position(run.offsets[run.offsets.len() - 1].0 + 1);
                    (
                        id,
                        Arrival {
                            batch: run.batch,
                            positions: run.offsets,
                            next,
                            ..Arrival::default()
                        },
                    )
                }
                Fetched::End(id, end) => {
                    (id, Arrival { next: Position(end), ..Arrival::default() })
                }
                Fetched::Unreadable(_, cause) => {
                    self.save()?;
                    bail!("Kafka sent a batch that cannot be read ({cause})");
                }
                Fetched::Notice(notice) => {
                    Self::notice(&self.client.health, &mut self.outdated, notice);
                    continue;
                }
            };
            let Some(partition) = self.partitions.get_mut(&id) else { continue };
            self.client.health.trouble.clear();
            partition.goal = partition.goal.or_else(|| self.client.handle.known_end(&id));
            // librdkafka goes back if a new leader has less than was fetched from the old one.
            if arrival.positions.first().is_some_and(|first| first.0 < partition.fetched) {
                self.outdated = Some(format!("{id} has lost records that were read"));
                break;
            }
            if let Some(goal) = partition.goal.filter(|_| !self.source.follows) {
                arrival.retain(|position| position.0 < goal);
                arrival.next = arrival.next.min(Position(goal));
            }
            partition.fetched = partition.fetched.max(arrival.next.0);
            self.pending.push_back((partition.lane, arrival));
        }
        Ok(has_any)
    }

    /// Admits what there is room for. Returns whether that was anything.
    fn admit(&mut self) -> bool {
        let (intake, mut has_admitted) = (self.pass.intake(), false);
        while let Some((lane, arrival)) = self.pending.front_mut() {
            let room = intake.room(*lane).records;
            match arrival.positions.get(room) {
                Some(_) if room == 0 => break,
                Some(&next) => {
                    let mut first = Arrival { next, ..arrival.clone() };
                    first.retain(|position| position < next);
                    arrival.retain(|position| position >= next);
                    intake.admit(*lane, first);
                }
                None => {
                    intake.admit(*lane, std::mem::take(arrival));
                    self.pending.pop_front();
                }
            }
            has_admitted = true;
        }
        has_admitted
    }

    /// Notes that the rows are current, if every partition has reached its goal.
    fn note_goals(&mut self) -> anyhow::Result<()> {
        let is_there = |it: &Partition| it.goal.is_some_and(|goal| it.finished >= goal);
        if self.partitions.is_empty() || !self.partitions.values().all(is_there) {
            return Ok(());
        }
        if let Some(since_ms) = self.goals_set_ms.take() {
            self.place.current_at_ms = since_ms;
        }
        if !self.has_loaded {
            self.save()?;
            self.has_loaded = true;
            self.pass.loaded();
        }
        Ok(())
    }

    fn save(&mut self) -> anyhow::Result<()> {
        let is_saved = self.saved.as_ref().map_or(self.place.topics.is_empty(), |saved| {
            saved.topics == self.place.topics
                && self.place.current_at_ms - saved.current_at_ms < CURRENT_AT_STEP_MS
        });
        if !is_saved {
            self.pass.save_place(&serde_json::to_vec(&self.place)?)?;
            self.saved = Some(self.place.clone());
        }
        Ok(())
    }
}
