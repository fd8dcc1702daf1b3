//! Where the sinks of an exactly-once flow leave their output for the source to commit.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_core::attribute::KAFKA_OFFSET;
use headrace_core::{LaneId, Record, RecordError};
use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::Output;
use crate::kafka::{PartitionId, check_topic};
use crate::{Delivery, Intake, Sink, Template};

/// How long a refusal is remembered. The replay that needs it starts at once.
const MEMORY: Duration = Duration::from_secs(600);

/// Shared by all the Kafka nodes of one flow.
#[derive(Clone, Default)]
pub struct Staging(Arc<Mutex<Stages>>);

#[derive(Default)]
struct Stages {
    lanes: HashMap<LaneId, Stage>,
    refusals: HashMap<PartitionId, Refusals>,
}

struct Stage {
    partition: PartitionId,
    /// The intake of the lane's source, which is woken to take the outputs.
    intake: Arc<dyn Intake>,
    outputs: Vec<Output>,
}

/// What the broker has refused of one partition's records.
struct Refusals {
    /// The refusals by source offset, each with its sink. That sink sends all that it gets from the
    /// offset to `failure`.
    by_offset: HashMap<u64, Vec<(Arc<str>, RecordError)>>,
    /// The refusals of merges and ticks. These have no offset and may come out differently when the
    /// partition is read again, so they are recognized by what was wrong with them.
    by_flaw: Vec<(Arc<str>, Flaw, RecordError)>,
    until: Instant,
}

#[derive(Clone, Copy)]
enum Flaw {
    AtLeast(u64),
    NoKey,
    Timestamp(Option<i64>),
    Content(u64),
}

impl Staging {
    pub(super) fn open(&self, lane: LaneId, partition: PartitionId, intake: Arc<dyn Intake>) {
        self.0.lock().lanes.insert(lane, Stage { partition, intake, outputs: Vec::new() });
    }

    pub(super) fn close(&self, lane: LaneId) {
        let mut stages = self.0.lock();
        stages.lanes.remove(&lane);
        stages.refusals.retain(|_, refusals| Instant::now() < refusals.until);
    }

    /// Takes the output of one source's lanes, in the order staged within each.
    pub(super) fn take(&self, is_own: impl Fn(LaneId) -> bool) -> Vec<(LaneId, Output)> {
        let mut stages = self.0.lock();
        let staged = stages.lanes.iter_mut().filter(|(_, stage)| !stage.outputs.is_empty());
        let own = staged.filter(|(lane, _)| is_own(**lane));
        own.flat_map(|(&lane, stage)| stage.outputs.drain(..).map(move |it| (lane, it))).collect()
    }

    /// Has the sink refuse this record when the partition is read again.
    pub(super) fn remember(
        &self,
        partition: &PartitionId,
        sink: &Arc<str>,
        record: Record<'_>,
        (code, error): (Code, RecordError),
    ) {
        let mut stages = self.0.lock();
        let until = Instant::now() + MEMORY;
        let empty = || Refusals { by_offset: HashMap::new(), by_flaw: Vec::new(), until };
        let refusals = stages.refusals.entry(partition.clone()).or_insert_with(empty);
        refusals.until = until;
        match record.number(KAFKA_OFFSET) {
            Some(offset) => {
                refusals.by_offset.entry(offset).or_default().push((sink.clone(), error))
            }
            None if refusals.find(sink, record).is_some() => {}
            None => refusals.by_flaw.push((sink.clone(), Flaw::of(record, code), error)),
        }
    }

    /// Forgets the refusals of a topic that was replaced, since its offsets now stand for other records.
    pub(super) fn forget_refusals(&self, topic: &str) {
        self.0.lock().refusals.retain(|partition, _| *partition.topic != *topic);
    }

    /// Forgets the refusals before `offset`. The partition is committed up to there, so those
    /// records will not be read again.
    pub(super) fn committed(&self, partition: &PartitionId, offset: u64) {
        let mut stages = self.0.lock();
        if let Some(refusals) = stages.refusals.get_mut(partition) {
            refusals.by_offset.retain(|&refused, _| refused >= offset);
            refusals.by_flaw.retain(|_| Instant::now() < refusals.until);
            if refusals.by_offset.is_empty() && refusals.by_flaw.is_empty() {
                stages.refusals.remove(partition);
            }
        }
    }
}

impl Refusals {
    fn find(&self, sink: &str, record: Record<'_>) -> Option<&RecordError> {
        match record.number(KAFKA_OFFSET) {
            Some(offset) => self
                .by_offset
                .get(&offset)?
                .iter()
                .find(|(own, _)| **own == *sink)
                .map(|(_, error)| error),
            None => {
                let mut own = self.by_flaw.iter().filter(|(own, ..)| **own == *sink);
                own.find(|(_, flaw, _)| flaw.is_in(record)).map(|(.., error)| error)
            }
        }
    }
}

impl Flaw {
    fn of(record: Record<'_>, code: Code) -> Self {
        match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => Self::AtLeast(size(record)),
            Code::InvalidTimestamp => Self::Timestamp(record.timestamp()),
            _ if record.key().is_none() => Self::NoKey,
            _ => Self::Content(fingerprint(record)),
        }
    }

    fn is_in(self, record: Record<'_>) -> bool {
        match self {
            Self::AtLeast(bytes) => size(record) >= bytes,
            Self::NoKey => record.key().is_none(),
            Self::Timestamp(timestamp) => record.timestamp() == timestamp,
            Self::Content(known) => fingerprint(record) == known,
        }
    }
}

fn size(record: Record<'_>) -> u64 {
    let headers = record.headers().map(|(name, value)| name.len() + value.map_or(0, <[u8]>::len));
    record.content().size() + (record.key().map_or(0, <[u8]>::len) + headers.sum::<usize>()) as u64
}

fn fingerprint(record: Record<'_>) -> u64 {
    use std::hash::{DefaultHasher, Hash, Hasher};
    let mut hasher = DefaultHasher::new();
    (record.key(), record.content().load().ok()).hash(&mut hasher);
    hasher.finish()
}

impl PartialEq for Staging {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Staging {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Staging")
    }
}

/// A Kafka sink in an exactly-once flow. Its `success` means that the record is in the lane's cut.
pub struct StagingSink {
    pub node: Arc<str>,
    pub topic: Arc<Template>,
    pub staging: Staging,
}

impl Sink for StagingSink {
    fn write(&mut self, deliveries: Vec<Delivery>) {
        for mut delivery in deliveries {
            if let Some(intake) = self.stage(&mut delivery) {
                intake.wake();
            }
        }
    }
}

impl StagingSink {
    /// Stages the delivery's records. Returns the intake of the lane's source if the source must be
    /// woken to take them.
    fn stage(&self, delivery: &mut Delivery) -> Option<Arc<dyn Intake>> {
        let Stages { lanes, refusals } = &mut *self.staging.0.lock();
        let Some(stage) = lanes.get_mut(&delivery.session().lane()) else {
            // Either the lane has just been withdrawn, or these records come from the data
            // directory, where an earlier run stored them.
            delivery
                .unavailable("only records of a Kafka source can be written exactly once", None);
            return None;
        };
        let (refusals, all) = (refusals.get(&stage.partition), delivery.batch().clone());
        let batch = if refusals.is_none() && self.topic.literal().is_some() {
            delivery.written(0..all.len());
            all
        } else {
            let mut rows = Vec::new();
            for (row, record) in all.iter().enumerate() {
                // A remembered refusal applies only to a record's first attempt, so a held record
                // is sent to Kafka again after each penalty.
                let first_try = delivery.session().history(row).attempts == 0;
                match self.objection(record, refusals.filter(|_| first_try)) {
                    None => rows.push(row),
                    Some(error) => {
                        if delivery.refuse(row, error) {
                            break;
                        }
                    }
                }
            }
            delivery.written(rows.iter().copied());
            all.select(rows)
        };
        if batch.is_empty() {
            return None;
        }
        stage.outputs.push(Output { sink: self.node.clone(), topic: self.topic.clone(), batch });
        (stage.outputs.len() == 1).then(|| stage.intake.clone())
    }

    fn objection(&self, record: Record<'_>, refusals: Option<&Refusals>) -> Option<RecordError> {
        let named = self
            .topic
            .render(record)
            .and_then(|name| check_topic(&name).map_err(RecordError::invalid));
        named.err().or_else(|| refusals?.find(&self.node, record).cloned())
    }
}
