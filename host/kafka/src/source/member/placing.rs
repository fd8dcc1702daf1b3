//! How the member finds out where each of its partitions is to begin, and begins it there.

use anyhow::ensure;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::Member;
use crate::PartitionId;
use crate::client::health::text;
use crate::client::native::Notice;
use crate::source::crossings::Crossings;
use crate::source::lanes::Fetching;
use crate::source::latest::Ends;
use crate::source::placement::{Placements, Replaced};

impl Member {
    pub(super) fn place(&mut self) -> anyhow::Result<()> {
        if self.exhausted_at.is_none()
            && !self.unplaced.is_empty()
            && let Some(placements) = self.look_up(&self.unplaced.clone())?
        {
            self.unplaced.clear();
            self.health.trouble.clear();
            self.progress.begin(placements, Fetching::Paused);
        }
        Ok(())
    }

    pub(super) fn rewind(&mut self, partitions: Vec<PartitionId>) -> anyhow::Result<()> {
        self.fetchers.pause(&partitions);
        self.withdraw(&partitions);
        self.unplaced.extend(partitions);
        self.place()
    }

    /// A lane's positions only rise, so a partition whose offsets start again needs a new lane.
    pub(super) fn go_back(&mut self, partition: PartitionId, start: u64) {
        tracing::warn!(node = &*self.node, "{partition} went back to offset {start}");
        self.fetchers.pause(std::slice::from_ref(&partition));
        self.release(std::slice::from_ref(&partition));
        let mut placement = self.placer.place_again(&partition, start);
        placement.end = self.read_end(&partition);
        self.progress.begin([(partition, placement)].into(), Fetching::Paused);
    }

    /// Finds where each partition's lane begins. Returns `None` if the look-up failed and must be
    /// tried again.
    pub(super) fn look_up(
        &mut self,
        partitions: &[PartitionId],
    ) -> anyhow::Result<Option<Placements>> {
        if !self.prepare(partitions)? {
            return Ok(None);
        }
        let mut partitions = partitions.to_vec();
        if let Some(topic) = self.preparation.reads() {
            // Partitions that were added to a crossing get no packs, and stay paused.
            partitions.retain(|partition| (partition.number as u32) < topic.shape.partitions);
        }
        let partitions = &partitions;
        let mut ask = || {
            self.commit_ends()?;
            ensure!(self.first_run.is_none(), "the group has not taken its first offsets yet");
            if let Some(finish) = &mut self.finish {
                finish.measure(&self.consumer, partitions)?;
            }
            let mut placements = self.placer.place(partitions)?;
            placements.iter_mut().for_each(|(id, placement)| placement.end = self.read_end(id));
            self.preparation.look_back(&placements);
            Ok(placements)
        };
        ask().map(Some).or_else(|error| self.look_up_failed(error).map(|()| None))
    }

    /// Reports the error, or returns it if trying again is of no use.
    pub(super) fn look_up_failed(&mut self, error: anyhow::Error) -> anyhow::Result<()> {
        if error.is::<Replaced>() {
            return Err(error);
        }
        let kafka = error.downcast_ref::<KafkaError>();
        let cause = match kafka.and_then(KafkaError::rdkafka_error_code) {
            // The client has already reported why it gets no answer. If it has not, the broker may
            // be waiting for another host's transaction.
            Some(Code::OperationTimedOut) if self.health.trouble.get().is_some() => return Ok(()),
            Some(Code::OperationTimedOut) => "no answer, or a transaction is still open".into(),
            Some(code @ (Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed)) => {
                return self.notice(Notice::Error { code, text: error.to_string() });
            }
            Some(code) => text(code),
            None => format!("{error:#}"),
        };
        self.health.trouble.set(format!("cannot look up offsets: {cause}"));
        Ok(())
    }

    /// Does what `start: latest` needs on the group's first run, if the topics are known yet.
    pub(super) fn commit_ends(&mut self) -> anyhow::Result<()> {
        if let (Some(first_run), Some(topics)) = (&mut self.first_run, self.subscription.wanted())
            && first_run.commit_ends(topics)? == Ends::Committed
        {
            self.first_run = None;
        }
        Ok(())
    }

    /// Returns whether these partitions may get lanes.
    fn prepare(&mut self, partitions: &[PartitionId]) -> anyhow::Result<bool> {
        let Some(topics) = self.subscription.wanted() else { return Ok(false) };
        self.finish.iter_mut().for_each(|finish| finish.expect(topics));
        let is_ready = self.preparation.run(topics, partitions, self.finish.as_mut())?;
        if let Some(topics) = self.crossings().and_then(Crossings::sends).cloned() {
            self.progress.cross_by(topics);
        }
        Ok(is_ready)
    }

    /// A source with crossings prepares even if it has no partition, since others wait for that.
    pub(super) fn prepare_crossings(&mut self) -> anyhow::Result<()> {
        if self.crossings().is_some() {
            self.prepare(&[])?;
        }
        Ok(())
    }

    fn read_end(&self, partition: &PartitionId) -> Option<u64> {
        self.finish.as_ref()?.read_end(partition)
    }
}
