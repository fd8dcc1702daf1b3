//! The member's loop.

mod placing;
mod rebalance;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, bail};
use headrace_connector::{Flush, Intake, Phase};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::KafkaSource;
use super::crossings::Crossings;
use super::fetchers::Fetchers;
use super::finish::FinishLine;
use super::flush::{self, Flushing};
use super::latest::FirstRun;
use super::membership::Membership;
use super::other_flows::OtherFlows;
use super::placement::Placer;
use super::preparation::Preparation;
use super::progress::{LastCommit, Next, Progress};
use super::subscription::Subscription;
use crate::PartitionId;
use crate::client::health::Health;
use crate::client::native::{Fetched, Handle, Notice, Queue};
use crate::client::offsets::Offsets;
use crate::client::ownership::Ownership;
use crate::client::properties::describe;
use crate::config::Start;
use crate::refresh_interval;

/// How long to wait for the broker to confirm that the member has left. If it does not, the
/// partitions are freed when the session times out.
const LEAVING: Duration = Duration::from_millis(500);
/// How long a static member waits for a rebalance to end, since it cannot leave during one. The other
/// members notice a rebalance at their next heartbeat, which by default is within a second.
const REBALANCING: Duration = Duration::from_secs(2);
/// How long to wait for the confirmation before joining again. A static member's place must be
/// free before its successor joins.
const LEAVING_TO_RETURN: Duration = Duration::from_secs(10);
/// How long a member keeps its partitions once the group has reached its ends. By then the hosts
/// with the same ends have noticed that too, so they restore no state for partitions that are finished.
const STAY_WHEN_FINISHED: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_secs(1);
const DROPPED: &str = "the group went on without this host, which will join again";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The flow is stopping, and the process exits at this time.
    Stop(Instant),
    /// The source needs a new member with new clients. Either a topic or a changelog was replaced,
    /// and librdkafka would keep what it knew of the old one, such as offsets and leader epochs, or a
    /// transaction of this member must be kept from landing, or its place in the group is outdated,
    /// lost or taken.
    StartAgain,
    /// With `until: end`, the source has nothing more to do, and another host may need its partitions.
    Finished,
}

/// Why the member must leave the group, and join it again as a new member.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rejoin {
    /// The group has dropped the member, and librdkafka has kept its partitions all the same, or cannot join again.
    Dropped,
    /// The member has got its predecessor's partitions, and they no longer fit its topics.
    Outdated,
}

pub struct Member {
    node: Arc<str>,
    intake: Arc<dyn Intake>,
    consumer: Arc<BaseConsumer>,
    events: Arc<Queue>,
    fetchers: Arc<Fetchers>,
    health: Health,
    /// What the flow has been told that we are waiting for.
    announced: Option<String>,
    subscription: Subscription,
    /// It is `None` unless we have chosen the member's instance id.
    membership: Option<Membership>,
    ownership: Ownership,
    rejoin: Option<Rejoin>,
    other_flows: OtherFlows,
    /// With `start: latest`, until the ends that it needs are committed.
    first_run: Option<FirstRun>,
    /// Whether the member may join the group. With `start: latest`, it must first try to commit the
    /// end offsets, and with crossings it must first try to find their topics.
    may_join: bool,
    next_try_to_join: Instant,
    placer: Placer,
    progress: Progress,
    preparation: Preparation,
    flushing: Option<Flushing>,
    /// Partitions that are ours and paused, whose offsets have still to be looked up.
    unplaced: Vec<PartitionId>,
    finish: Option<FinishLine>,
    /// When the group was found to have reached this member's ends.
    exhausted_at: Option<Instant>,
}

impl Member {
    pub fn new(source: &KafkaSource, intake: Arc<dyn Intake>) -> anyhow::Result<Self> {
        let KafkaSource { config, connection, topics, .. } = source;
        let mut properties = source.consumer();
        let membership = Membership::begin(source, &mut properties);
        let consumer = properties.create::<BaseConsumer>();
        let consumer = Arc::new(consumer.map_err(|error| anyhow!(describe(error)))?);
        let client = Handle::Consumer(consumer.clone());
        let waking = |queue| waking(queue, &intake);
        let interval = refresh_interval(&properties);
        let is_latest = config.start == Start::Latest;
        let results = waking(Queue::new(&client));
        let ownership = Ownership::new(consumer.clone());
        // A crossing has few messages, which are large, so threads would gain nothing there.
        let threads = if source.needs.reads.is_some() { 0 } else { headrace_threads::cores() };
        let fetchers = Arc::new(Fetchers::new(consumer.clone(), intake.clone(), threads));
        let reading = (consumer.clone(), fetchers.clone());
        let progress = Progress::new(source, reading, ownership.clone(), intake.clone(), results)?;
        Ok(Self {
            node: connection.node.clone(),
            subscription: Subscription::new(
                topics.clone(),
                consumer.clone(),
                intake.clone(),
                interval,
            ),
            membership,
            ownership,
            rejoin: None,
            other_flows: OtherFlows::watch(source, client.clone())?,
            first_run: is_latest.then(|| FirstRun::new(source, consumer.clone())),
            may_join: false,
            next_try_to_join: Instant::now(),
            placer: Placer::new(source, consumer.clone()),
            events: Arc::new(waking(Queue::events(&client))),
            fetchers,
            preparation: Preparation::new(source, &consumer, &intake, &progress),
            progress,
            flushing: None,
            health: Health::new(connection, client),
            announced: None,
            unplaced: Vec::new(),
            finish: FinishLine::new(source),
            exhausted_at: None,
            intake,
            consumer,
        })
    }

    /// Reads until the flow stops or a new member is needed, and then commits and leaves the group.
    /// A reload may replace the settings in `source` meanwhile.
    pub fn run(mut self, source: &mut KafkaSource) -> anyhow::Result<Ending> {
        let outcome = self.read(source);
        let owned = self.progress.lanes.owned();
        if outcome.is_err()
            && let Some(membership) = self.membership.take_if(|it| it.is_taken(&self.consumer))
        {
            tracing::warn!(
                node = &*self.node,
                "a host with a copy of this data directory has taken this one's place in the \
                 group, so this one joins again as a new member"
            );
            membership.end();
            self.withdraw(&owned);
            self.progress.retire();
            self.leave(Duration::ZERO, LEAVING);
            return source.renew_transactional_id().map(|()| Ending::StartAgain);
        }
        if let Ok(Ending::Stop(deadline)) = outcome {
            let commit_by = deadline.checked_sub(2 * LEAVING).unwrap_or(deadline);
            self.progress.settle(&owned, Duration::ZERO, commit_by);
            self.progress.forget(&owned);
        } else {
            self.release(&owned);
        }
        match outcome {
            Ok(Ending::StartAgain) => {
                self.progress.retire();
                self.leave(LEAVING_TO_RETURN, LEAVING_TO_RETURN);
            }
            Ok(Ending::Stop(deadline)) => {
                let left = deadline.saturating_duration_since(Instant::now() + LEAVING);
                self.leave(REBALANCING.min(left), LEAVING);
            }
            // It waits only briefly, because the flow's stop and its edits go unanswered meanwhile.
            Ok(Ending::Finished) => {
                self.progress.retire();
                self.leave(REBALANCING, LEAVING);
            }
            Err(_) => self.leave(REBALANCING, LEAVING),
        }
        outcome
    }

    fn read(&mut self, source: &mut KafkaSource) -> anyhow::Result<Ending> {
        let mut next_tick = Instant::now();
        loop {
            if let Phase::Stopping { deadline } = self.intake.phase() {
                return Ok(Ending::Stop(deadline));
            }
            if let Some(context) = self.intake.take_update() {
                *source = KafkaSource::new(&source.config, &context)?;
                if let Some(ending) = self.update(source)? {
                    return Ok(ending);
                }
            }
            // What has been fetched goes to the flow only after the events that came before it
            // have been served, since one of them may say that it is from a new topic.
            let may_have_more = self.fetch()?;
            self.serve_group()?;
            if self.must_start_again() {
                return Ok(Ending::StartAgain);
            }
            self.subscribe()?;
            // The request is read first, so that the cuts which came before it are taken below.
            let flush = self.crossings().and_then(|_| self.intake.wanted_flush());
            let due = match self.progress.advance() {
                Next::Wait(due) => due,
                Next::Rewind(partitions, reason) => {
                    tracing::warn!(
                        node = &*self.node,
                        "reading {} again from the committed offsets: {reason}",
                        summary(&partitions)
                    );
                    self.rewind(partitions)?;
                    continue;
                }
            };
            let due = due.into_iter().chain(self.flush(flush)).min();
            self.progress.lanes.make_way();
            self.check_finish()?;
            if self.has_nothing_left_to_do() {
                return Ok(Ending::Finished);
            }
            if Instant::now() >= next_tick {
                self.tick()?;
                next_tick = Instant::now() + TICK;
            }
            self.announce();
            if !may_have_more || self.progress.lanes.is_full() {
                let until = due.map_or(next_tick, |due| due.min(next_tick));
                self.intake.wait(Some(until.saturating_duration_since(Instant::now())));
            }
        }
    }

    /// Commits what has finished, and begins each partition again under the new settings, which may
    /// have other stateful nodes. The group notices nothing, unless the commit is not confirmed.
    fn update(&mut self, source: &KafkaSource) -> anyhow::Result<Option<Ending>> {
        let partitions = self.progress.partitions();
        self.fetchers.pause(&partitions);
        if self.release(&partitions) == LastCommit::MayStillLand {
            // It would land after the partitions had been placed at their old offsets. Kafka refuses
            // it once this member has left the group.
            self.intake.updated();
            return Ok(Some(Ending::StartAgain));
        }
        self.progress.retire();
        let (consumer, intake) = (self.consumer.clone(), self.intake.clone());
        let results = waking(Queue::new(&Handle::Consumer(consumer.clone())), &intake);
        let reading = (consumer, self.fetchers.clone());
        self.progress = Progress::new(source, reading, self.ownership.clone(), intake, results)?;
        self.preparation = Preparation::new(source, &self.consumer, &self.intake, &self.progress);
        self.placer.update(source);
        self.finish.iter_mut().for_each(|finish| finish.update(source));
        self.intake.updated();
        self.unplaced.extend(partitions);
        self.place().map(|()| None)
    }

    fn must_start_again(&self) -> bool {
        let node = &*self.node;
        if let Some(topic) = &self.placer.ids.replaced {
            tracing::warn!(node, "the topic {topic} has a new id, so the source starts again");
        } else if let Some(log) = self.progress.deleted_changelog() {
            tracing::error!(
                node,
                "the changelog topic {log} was deleted, and its state is forgotten"
            );
        } else if let Some(topic) = self.crossings().and_then(|it| it.deleted.as_ref()) {
            tracing::error!(
                node,
                "the crossing topic {topic} was deleted, so the records in it that had not been \
                 read are lost"
            );
        } else if self.rejoin == Some(Rejoin::Dropped) {
            tracing::warn!(node, "{DROPPED}");
        } else if self.rejoin == Some(Rejoin::Outdated) {
            tracing::info!(node, "the group's partitions are outdated, so the source joins again");
        } else {
            return false;
        }
        true
    }

    /// Joins the group as soon as it may, and follows the topics that come and go.
    fn subscribe(&mut self) -> anyhow::Result<()> {
        let unmatched = self.subscription.refresh();
        if !unmatched.is_empty() {
            let text = format!("none matches {}", unmatched.join(" or "));
            self.notice(Notice::Error { code: Code::UnknownTopicOrPartition, text })?;
        }
        if !self.may_join && Instant::now() >= self.next_try_to_join {
            match self.commit_ends() {
                Ok(()) if self.subscription.wanted().is_none() => return Ok(()),
                Ok(()) => {
                    self.prepare_crossings()?;
                    self.may_join = self.crossings().is_none_or(Crossings::may_join);
                }
                Err(error) => self.look_up_failed(error)?,
            }
            self.next_try_to_join = Instant::now() + TICK;
        }
        if self.may_join {
            self.subscription.apply().context("cannot subscribe to `topics`")?;
        }
        Ok(())
    }

    fn crossings(&self) -> Option<&Crossings> {
        self.preparation.crossings.as_ref()
    }

    /// Works on what an edit has asked for. Returns when to call again.
    fn flush(&mut self, request: Option<Flush>) -> Option<Instant> {
        self.flushing.take_if(|flushing| Some(flushing.request) != request);
        let request = request?;
        let flushing = self.flushing.get_or_insert_with(|| Flushing::new(request));
        let (is_committed, reads) = (self.progress.is_all_committed(), self.preparation.reads());
        flushing.advance(is_committed, reads, &self.consumer, &*self.intake);
        Some(Instant::now() + flush::INTERVAL)
    }

    /// Moves fetched records into their lanes' backlogs. Returns false if there were none, and only then may the
    /// caller sleep.
    fn fetch(&mut self) -> anyhow::Result<bool> {
        if self.progress.lanes.is_full() {
            return Ok(true);
        }
        let fetched = self.fetchers.take();
        let may_have_more = !fetched.is_empty();
        let mut went_back = Offsets::new();
        for item in fetched {
            let lanes = &mut self.progress.lanes;
            let (partition, offset, run) = match item {
                Fetched::Records(partition, run) => (partition, run.offsets[0].0, Some(run)),
                Fetched::End(partition, offset) => (partition, offset, None),
                Fetched::Unreadable(partition, cause) => {
                    lanes.block(&partition, &cause);
                    continue;
                }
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
        went_back.into_iter().for_each(|(partition, offset)| self.go_back(partition, offset));
        Ok(may_have_more)
    }

    fn notice(&mut self, notice: Notice) -> anyhow::Result<()> {
        let code = match &notice {
            Notice::Error { code, .. } => Some(*code),
            _ => None,
        };
        self.placer.ids.notice(&notice);
        self.health.notice(notice);
        match code.and_then(|_| self.consumer.client().fatal_error()) {
            // After its session has timed out, librdkafka may still send a heartbeat with its old member id, or with
            // none. Kafka answers that as it would if another host had taken the member's place.
            Some((Code::FencedInstanceId, _)) if self.ownership.was_just_dropped() => {
                self.rejoin = Some(Rejoin::Dropped);
            }
            Some((_, text)) => bail!("the Kafka consumer cannot go on: {text}"),
            None => {}
        }
        let hopeless = match code {
            Some(Code::AutoOffsetReset) => true,
            // With `until: end`, a topic that is missing or denied has no end to read up to.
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

    fn check_finish(&mut self) -> anyhow::Result<()> {
        // With `until: end`, a lane that is stopped at a damaged batch cannot reach its end, so the
        // run fails.
        if let Some(damage) = self.finish.as_ref().and_then(|_| self.progress.lanes.damage()) {
            bail!("{damage}");
        }
        self.end_crossing()?;
        if let Some(finish) =
            self.finish.as_mut().filter(|_| self.exhausted_at.is_none() && self.unplaced.is_empty())
            && self.progress.has_finished()
            && finish.is_reached(&self.consumer, &self.progress.lanes)
        {
            self.crossings().into_iter().for_each(Crossings::trim);
            self.exhausted_at = Some(Instant::now());
            self.intake.exhausted();
        }
        Ok(())
    }

    /// Whether the group has reached this member's ends, and all that the member has read is finished and committed.
    ///
    /// Another host may have higher ends, and so wait for more of this member's partitions. This host's run may in turn
    /// wait for that host, in another source or behind a crossing. So the member must not keep its partitions until the
    /// run is over.
    fn has_nothing_left_to_do(&self) -> bool {
        self.exhausted_at.is_some_and(|at| at.elapsed() >= STAY_WHEN_FINISHED)
            && self.progress.lanes.have_had_last_cuts(&self.progress.lanes.owned())
            && self.progress.is_all_committed()
    }

    /// Gives the crossing that this source reads its ends, once nothing more will be written to it.
    fn end_crossing(&mut self) -> anyhow::Result<()> {
        if let Some(finish) = self.finish.as_mut().filter(|it| it.lacks_ends_of_crossing())
            && let Some(topic) = self.preparation.reads()
            && self.intake.feeders_are_exhausted()
        {
            let client = Handle::Consumer(self.consumer.clone());
            match finish.measure_crossing(&client, &topic.partitions()) {
                Ok(ends) => {
                    // The flow must know the ends before a lane reaches one.
                    self.prepare_crossings()?;
                    self.progress.lanes.end_at(ends);
                    self.intake.wake();
                }
                Err(error) => self.look_up_failed(error.into())?,
            }
        }
        Ok(())
    }

    fn tick(&mut self) -> anyhow::Result<()> {
        self.notice_if_dropped();
        if let Some((membership, topics)) = self.membership.as_mut().zip(self.subscription.wanted())
            && membership.is_outdated(&self.consumer, topics)
        {
            self.rejoin.get_or_insert(Rejoin::Outdated);
        }
        if self.may_join && self.unplaced.is_empty() {
            self.prepare_crossings()?;
        }
        self.place()?;
        self.progress.lanes.unblock();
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
        Ok(())
    }

    fn announce(&mut self) {
        let trouble = self.health.trouble.get().or_else(|| self.preparation.trouble.clone());
        let trouble = trouble.or_else(|| self.progress.trouble());
        if trouble != self.announced {
            self.intake.waiting_for(trouble.as_deref());
            self.announced = trouble;
        }
    }
}

/// Has the queue wake the source's thread.
fn waking(queue: Queue, intake: &Arc<dyn Intake>) -> Queue {
    let intake = intake.clone();
    queue.waking(move || intake.wake())
}

fn summary(partitions: &[PartitionId]) -> String {
    const SHOWN: usize = 8;
    let names: Vec<_> = partitions.iter().take(SHOWN).map(PartitionId::to_string).collect();
    match partitions.len().saturating_sub(SHOWN) {
        0 => names.join(", "),
        more => format!("{} and {more} more partitions", names.join(", ")),
    }
}
