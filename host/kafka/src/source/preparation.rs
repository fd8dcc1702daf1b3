//! What must be done before a source with state or crossings opens a lane.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context as _;
use headrace_connector::Intake;
use rdkafka::consumer::BaseConsumer;

use super::KafkaSource;
use super::crossings::Crossings;
use super::finish::FinishLine;
use super::partitioning::{ChangedPartitioning, PartitioningCheck};
use super::placement::Placements;
use super::progress::Progress;
use crate::PartitionId;
use crate::crossing::{AbandonedCrossings, CrossingTopic, Names};

pub struct Preparation {
    /// It is `None` unless the source feeds or reads a crossing.
    pub crossings: Option<Crossings>,
    /// It is `None` once it has passed, or if the source logs no state.
    check: Option<PartitioningCheck>,
    /// Why the last [`run`](Self::run) did not succeed.
    pub trouble: Option<String>,
    /// The `crossings` of the source's stamps.
    tags: Vec<String>,
    /// It is `None` once it has been used.
    abandoned: Option<AbandonedCrossings>,
}

impl Preparation {
    pub fn new(
        source: &KafkaSource,
        consumer: &Arc<BaseConsumer>,
        intake: &Arc<dyn Intake>,
        progress: &Progress,
    ) -> Self {
        let KafkaSource { config, needs, connection, .. } = source;
        let check = |cache| PartitioningCheck::new(source, consumer.clone(), cache);
        let in_use = needs.crossings.iter().chain(&needs.reads).map(|it| Names::of(it).packs);
        Self {
            crossings: Crossings::new(source, consumer.clone(), intake.clone()),
            check: progress.cache().and_then(check),
            trouble: None,
            tags: source.crossing_tags(),
            abandoned: Some(AbandonedCrossings {
                connection: connection.clone(),
                group: config.group.clone(),
                consumer: consumer.clone(),
                in_use: in_use.collect(),
            }),
        }
    }

    /// Returns whether the `assigned` partitions may get lanes, or an error that ends the run. `topics`
    /// are those that the source reads. It asks Kafka nothing if it has succeeded before and no
    /// partition is new.
    pub fn run(
        &mut self,
        topics: &BTreeSet<String>,
        assigned: &[PartitionId],
        finish: Option<&mut FinishLine>,
    ) -> anyhow::Result<bool> {
        let steps = || {
            self.crossings.iter_mut().try_for_each(Crossings::provide)?;
            self.check.iter().try_for_each(|check| check.run(topics))?;
            self.check = None;
            // This comes last, because no source of the flow sends a pack before all have done it.
            let Some(crossings) = &mut self.crossings else { return Ok(()) };
            crossings.report_extent(topics, assigned, finish).context("cannot look up partitions")
        };
        self.trouble = match steps() {
            Ok(()) => None,
            Err(error) if error.is::<ChangedPartitioning>() => return Err(error),
            Err(error) => Some(format!("{error:#}")),
        };
        Ok(self.trouble.is_none())
    }

    /// The crossing's topic that this source reads, once it has been found.
    pub fn reads(&self) -> Option<&CrossingTopic> {
        self.crossings.as_ref()?.reads()
    }

    /// Looks for records that were left behind, if a partition's last owner fed a crossing that this
    /// source does not.
    pub fn look_back(&mut self, placements: &Placements) {
        let stamps = placements.values().filter_map(|placement| placement.last_stamp.as_ref());
        if stamps.flat_map(|stamp| &stamp.crossings).any(|tag| !self.tags.contains(tag)) {
            self.abandoned.take().into_iter().for_each(AbandonedCrossings::report);
        }
    }
}
