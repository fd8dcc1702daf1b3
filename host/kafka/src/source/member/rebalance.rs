//! What the member does when the group gives or takes partitions, and how it leaves the group.

use std::time::{Duration, Instant};

use anyhow::Context as _;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;

use super::{DROPPED, Member, Rejoin, summary};
use crate::PartitionId;
use crate::client::native::{Event, Handle};
use crate::client::offsets;
use crate::source::assignment;
use crate::source::lanes::Fetching;
use crate::source::membership::Membership;
use crate::source::progress::LastCommit;

/// How long the records of a revoked partition get to finish. The group waits meanwhile.
const GRACE: Duration = Duration::from_secs(5);
/// The same, if their files must be staged too.
const GRACE_WITH_ROLLS: Duration = Duration::from_secs(30);
/// How long the group is kept waiting for the commit that follows.
const LAST_COMMIT: Duration = Duration::from_secs(5);

impl Member {
    pub(super) fn serve_group(&mut self) -> anyhow::Result<()> {
        let events = self.events.clone();
        while let Some(event) = events.poll(Duration::ZERO) {
            if matches!(event, Event::Assign(_) | Event::Revoke(_)) {
                self.ownership.note_member_id();
                self.notice_if_dropped();
            }
            match event {
                Event::Notice(notice) => self.notice(notice)?,
                Event::Assign(partitions)
                    if self.rejoin != Some(Rejoin::Dropped) && self.accepts(&partitions) =>
                {
                    self.take_up(partitions)?
                }
                Event::Assign(_) => {
                    self.rejoin.get_or_insert(Rejoin::Outdated);
                    let decline = || assignment::decline(&self.consumer);
                    return self
                        .fetchers
                        .reposition(&[], decline)
                        .context("cannot decline partitions");
                }
                Event::Revoke(partitions) => {
                    self.give_up(&partitions).context("cannot give up partitions")?
                }
                Event::Committed(_) | Event::Delivered(_) => {}
            }
        }
        Ok(())
    }

    pub(super) fn notice_if_dropped(&mut self) {
        if self.ownership.is_lost_unnoticed() {
            self.rejoin = Some(Rejoin::Dropped);
        }
    }

    fn accepts(&mut self, partitions: &[PartitionId]) -> bool {
        let both = self.membership.as_mut().zip(self.subscription.wanted());
        both.is_none_or(|(it, topics)| it.accepts(partitions, &self.consumer, topics))
    }

    /// Accepts an assignment. The group must not be kept waiting, so partitions whose offsets or
    /// state are not ready yet are assigned paused.
    fn take_up(&mut self, partitions: Vec<PartitionId>) -> anyhow::Result<()> {
        self.other_flows.look_now();
        self.finish.iter_mut().for_each(|finish| finish.has_joined = true);
        if !partitions.is_empty() {
            self.ownership.begin();
            self.health.trouble.clear();
            tracing::info!(node = &*self.node, "reading {}", summary(&partitions));
        }
        self.progress.lanes.reposition();
        let placements =
            if self.exhausted_at.is_some() { None } else { self.look_up(&partitions)? };
        let start = |id| placements.as_ref().and_then(|all| all.get(id)).map_or(0, |it| it.start());
        let list = offsets::list(partitions.iter().map(|id| (id, offsets::at(start(id)))));
        // librdkafka keeps a partition paused across assignments, so a partition that is ready must
        // be resumed explicitly.
        let ready = placements.is_some() && !self.progress.restores();
        self.fetchers
            .receive(&partitions, || {
                if ready { self.consumer.resume(&list) } else { self.consumer.pause(&list) }?;
                assignment::assign(&self.consumer, &list)
            })?
            .context("cannot take up partitions")?;
        match placements {
            Some(placements) => self.progress.begin(placements, Fetching::On),
            None => self.unplaced.extend(partitions),
        }
        Ok(())
    }

    fn give_up(&mut self, partitions: &[PartitionId]) -> KafkaResult<()> {
        if self.consumer.assignment_lost() {
            tracing::warn!(node = &*self.node, "{DROPPED}");
        }
        self.other_flows.look_now();
        self.release(partitions);
        self.progress.lanes.reposition();
        self.unplaced.retain(|partition| !partitions.contains(partition));
        self.placer.forget(partitions);
        if self.unplaced.is_empty() && self.progress.partitions().is_empty() {
            self.ownership.end();
        }
        if !partitions.is_empty() {
            tracing::info!(node = &*self.node, "gave up {}", summary(partitions));
        }
        self.fetchers.reposition(partitions, || assignment::unassign(&self.consumer, partitions))
    }

    /// Finishes what can be finished of these partitions, commits it, and withdraws the rest.
    pub(super) fn release(&mut self, partitions: &[PartitionId]) -> LastCommit {
        let grace = if self.progress.has_rolls() { GRACE_WITH_ROLLS } else { GRACE };
        let commit = self.progress.settle(partitions, grace, Instant::now() + grace + LAST_COMMIT);
        self.withdraw(partitions);
        commit
    }

    pub(super) fn withdraw(&mut self, partitions: &[PartitionId]) {
        // A source without transactions is exhausted once it has read everything. What has not finished of that is
        // now still to be read, by this member or by another.
        if !self.progress.lanes.have_had_last_cuts(partitions) && self.exhausted_at.take().is_some()
        {
            self.intake.not_exhausted();
        }
        self.progress.withdraw(partitions);
    }

    /// Leaves the group, so that the others need not wait for our session to end. It waits up to
    /// `rebalancing` for a rebalance that is in the way, and up to `patience` for the confirmation.
    pub(super) fn leave(self, rebalancing: Duration, patience: Duration) {
        self.other_flows.stop();
        self.fetchers.stop();
        let Self { consumer, events, .. } = &self;
        // A member that cannot reach its group would wait in vain.
        let is_cut_off =
            self.health.trouble.get().is_some() && !Handle::Consumer(consumer.clone()).is_member();
        let given_up = self.membership.as_ref().filter(|_| {
            self.subscription.is_applied()
                && !is_cut_off
                && assignment::give_up_place(consumer, events, Instant::now() + rebalancing)
        });
        if assignment::leave(consumer, events, patience) {
            given_up.into_iter().for_each(Membership::end);
        }
        // Destroying a consumer has no deadline, and can hang while its broker is down.
        let _ = headrace_threads::spawn("kafka-close", move || drop(self));
    }
}
