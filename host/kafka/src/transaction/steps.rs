//! One transactional producer, and the steps of a transaction on it.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError, channel};
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use rdkafka::ClientConfig;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, Producer};

use super::PartitionCut;
use super::faults::Faults;
use super::outputs::Outputs;
use super::packs;
use crate::client::health::{Health, Trouble};
use crate::client::offsets::{self, Offsets};
use crate::client::properties::Connection;
use crate::crossing::{CrossingTopic, CrossingTopics};
use crate::produce::{Failure, Receipts, Tag, Writer};
use crate::sink::Destination;
use crate::{changelog, now_ms};

/// The longest that one call to librdkafka blocks. The producer's events are served between calls.
const STEP: Duration = Duration::from_millis(500);
/// librdkafka sends full batches at once. When no report comes for a while, it is told to send the partial
/// ones too. That makes it spin for a millisecond, so a large transaction, whose reports come slowly, waits longer.
const LULL: Duration = Duration::from_millis(2);
const LULL_IN_LARGE_TRANSACTION: Duration = Duration::from_millis(8);
/// From so many bytes on, a transaction is large.
const LARGE: usize = 1024 * 1024;
/// How long a step that keeps timing out is tried.
const PATIENCE: Duration = Duration::from_secs(15);

/// Roughly the most memory that librdkafka's copies of messages may take at once. Without this
/// limit, the copies of a whole transaction would take more than its cuts do.
const WINDOW: usize = 4 * 1024 * 1024;
/// The memory that librdkafka uses for each message, besides the message's own bytes.
const MESSAGE_WEIGHT: usize = 200;

pub struct Transactor {
    writer: Writer,
    receipts: Receipts,
    unreported: usize,
    /// About how much memory the transaction's messages have taken so far.
    sent_weight: usize,
    /// Where the transaction's state ends in each changelog partition.
    logged: Offsets,
    faults: Faults,
    /// Whether any message of any of its transactions has failed.
    has_failed_message: bool,
    /// How long the broker lets a transaction stay open before it aborts it.
    timeout: Duration,
    /// Where the result will arrive of a `send_offsets` call that timed out. While that call is
    /// stuck, no other transactional call may be made.
    stuck: Option<Receiver<KafkaResult<()>>>,
}

impl Transactor {
    /// Makes the producer, which ends any transaction that an earlier producer with this id left open.
    pub fn connect(
        connection: &Connection,
        config: &ClientConfig,
        trouble: &Trouble,
    ) -> KafkaResult<Self> {
        let health = |client| Health::quiet(connection, client, trouble.clone());
        let (writer, receipts) = Writer::connect(config, health)?;
        let timeout = config.get("transaction.timeout.ms").and_then(|millis| millis.parse().ok());
        let mut transactor = Self {
            timeout: timeout.map_or(PATIENCE, Duration::from_millis),
            stuck: None,
            writer,
            receipts,
            unreported: 0,
            sent_weight: 0,
            logged: Offsets::new(),
            faults: Faults::default(),
            has_failed_message: false,
        };
        transactor.persist(|producer| producer.init_transactions(STEP))?;
        Ok(transactor)
    }

    /// Whether its next transaction is safe to commit, which it is not once a message has failed.
    ///
    /// When a transaction fails, librdkafka drops the messages that wait to be sent again, and gives their
    /// sequence numbers to the next ones. If the broker had written a dropped message after all, it takes
    /// the next for a repeat, and confirms that without writing it. A new producer has a new epoch.
    pub fn may_commit(&self) -> bool {
        !self.has_failed_message
    }

    pub fn begin(&mut self) -> KafkaResult<()> {
        self.logged.clear();
        self.sent_weight = 0;
        self.receipts.producer.begin_transaction()
    }

    /// Sends the outputs that `tags` name. The tags must be in ascending order.
    pub fn send(&mut self, outputs: &Outputs<'_>, tags: &[Tag]) {
        let mut stopped_at = None;
        for run in tags.chunk_by(|a, b| a.batch() == b.batch()) {
            let (batch, Destination { topic, sender }) = outputs.batch_of(run[0]);
            self.await_room(
                run.len(),
                batch.weight().max(batch.content_size() as usize) / batch.len(),
            );
            let records = run.iter().map(|&tag| (tag, batch.get(tag.row())));
            let faults = &mut self.faults;
            self.unreported += self.writer.send(records, topic, sender.as_ref(), |tag, why| {
                faults.any = true;
                match why {
                    Failure::Refused(code, error) => {
                        faults.culprits.push((tag, code, error));
                        return ControlFlow::Continue(());
                    }
                    // The same records would fail to be queued each time, so the lanes must rewind.
                    Failure::Unavailable { reason, .. } => {
                        (faults.trouble, faults.topic_unusable) = (Some(reason), true)
                    }
                    Failure::Later => {}
                }
                stopped_at = Some(tag);
                ControlFlow::Break(())
            });
            if let Some(first) = stopped_at {
                self.faults.untried.extend(tags.iter().filter(|&&tag| tag >= first));
                return;
            }
        }
    }

    /// Sends the cut's state writes to its changelog. Of several writes to one key, only the last is sent.
    pub fn send_state(&mut self, cut: &PartitionCut) {
        let Some(log) = cut.log.as_ref().filter(|_| !self.faults.any) else { return };
        let count = cut.sealed.writes.iter().map(|writes| writes.writes.len()).sum();
        let mut sent = HashSet::with_capacity_and_hasher(count, RandomState::default());
        let (mut buffers, timestamp) = (Default::default(), now_ms());
        for writes in cut.sealed.writes.iter().rev() {
            self.await_room(writes.writes.len(), 0);
            let partition = match self.writer.partition(&log.topic, log.number, timestamp) {
                Ok(partition) => partition,
                Err(code) => return self.faults.state_failed(code, &log.topic),
            };
            let node = &*writes.scope.node;
            for write in writes.writes.iter().rev().filter(|write| sent.insert((node, &write.key)))
            {
                let (key, value) = changelog::encode(node, write, &mut buffers);
                match partition.send(key, value) {
                    Ok(()) => self.unreported += 1,
                    Err(code) => return self.faults.state_failed(code, &log.topic),
                }
            }
        }
    }

    /// Sends the packs of all the cuts, each to its partition of its node's crossing.
    pub fn send_packs(&mut self, cuts: &[PartitionCut], crossings: &CrossingTopics) {
        let timestamp = now_ms();
        let all = packs::by_partition(cuts.iter().flat_map(|cut| &cut.sealed.packs));
        for ((node, number), packs) in all {
            // A lane has packs only for the crossings in its setup, and those are these.
            let CrossingTopic { name, shape, compression, .. } = &crossings[node];
            for message in packs::join(&packs, packs::JOINED_BYTES.min(shape.largest_pack)) {
                if self.faults.any {
                    return;
                }
                self.await_room(1, message.iter().map(|pack| pack.len()).sum());
                let partition =
                    self.writer.partition_with((name, compression), number as i32, timestamp);
                match partition.and_then(|partition| partition.send_joined(message)) {
                    Ok(()) => self.unreported += 1,
                    Err(code) => self.faults.state_failed(code, name),
                }
            }
        }
    }

    /// librdkafka ignores this call's timeout while it waits for the group's coordinator, and it
    /// waits for ever if it has dropped that broker's handle or stopped looking for one. So the
    /// call is made on a thread that can be left behind.
    pub fn send_offsets(
        &mut self,
        cuts: &[PartitionCut],
        member: &Arc<ConsumerGroupMetadata>,
    ) -> KafkaResult<()> {
        // A partition's last cut has its highest offset.
        let last: BTreeMap<_, _> = cuts.iter().map(|cut| (&cut.partition, &cut.commit)).collect();
        let list = offsets::stamped(last);
        let (producer, member, timeout) =
            (self.receipts.producer.clone(), member.clone(), self.timeout);
        let (answer, result) = channel();
        let call =
            move || _ = answer.send(producer.send_offsets_to_transaction(&list, &member, timeout));
        // Without a thread the channel closes, which counts as no answer.
        let _ = headrace_threads::spawn("kafka-offsets", call);
        let deadline = Instant::now() + timeout;
        loop {
            match result.recv_timeout(STEP) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout) if Instant::now() < deadline => {
                    self.serve(Duration::ZERO);
                }
                Err(_) => break,
            }
        }
        self.stuck = Some(result);
        tracing::warn!(
            node = self.receipts.health.node(),
            "the group's coordinator has not taken a transaction's offsets, so it is tried again \
             on a new connection"
        );
        Err(KafkaError::OffsetFetch(Code::OperationTimedOut))
    }

    /// Waits for the report of every message. `commit` would wait too, but in steps of 100 ms.
    pub fn await_reports(&mut self) -> Faults {
        self.serve(Duration::ZERO);
        self.receipts.hurry();
        self.await_all_but(0);
        std::mem::take(&mut self.faults)
    }

    /// Waits until so many more messages, each of about this size, may be sent.
    fn await_room(&mut self, messages: usize, bytes: usize) {
        self.sent_weight += messages * (bytes + MESSAGE_WEIGHT);
        self.await_all_but(WINDOW / (bytes + MESSAGE_WEIGHT));
    }

    fn await_all_but(&mut self, messages: usize) {
        let first_lull = if self.sent_weight >= LARGE { LULL_IN_LARGE_TRANSACTION } else { LULL };
        let (mut last_report, mut lull) = (Instant::now(), first_lull);
        while self.unreported > messages {
            let before = self.unreported;
            self.serve(lull);
            if self.unreported < before {
                (last_report, lull) = (Instant::now(), first_lull);
            } else if lull < STEP {
                self.receipts.hurry();
                lull *= 2;
            } else if last_report.elapsed() > PATIENCE {
                self.receipts.give_up_all();
            }
        }
    }

    /// Commits the transaction, and returns the offset at which its state ends in each changelog partition.
    pub fn commit(&mut self) -> KafkaResult<Offsets> {
        self.persist(|producer| producer.commit_transaction(STEP))?;
        Ok(std::mem::take(&mut self.logged))
    }

    /// Aborts the transaction, and returns the producer if it can begin another.
    pub fn abort(mut self) -> Option<Self> {
        let Some(call) = self.stuck.take() else {
            return self.persist(|producer| producer.abort_transaction(STEP)).ok().map(|()| self);
        };
        // The stuck call returns, and frees the client, when one of the client's connections next
        // changes state. Until then a thread serves its events, since it may need login tokens. The
        // next producer fences this one.
        self.receipts.health.trouble = Trouble::default();
        let _ = headrace_threads::spawn("kafka-stuck", move || {
            while matches!(call.try_recv(), Err(TryRecvError::Empty)) {
                self.serve(STEP);
            }
        });
        None
    }

    /// Handles the producer's pending events, after waiting up to `timeout` for the first.
    pub fn serve(&mut self, mut timeout: Duration) {
        while let Some(receipt) = self.receipts.next(std::mem::take(&mut timeout)) {
            self.unreported -= receipt.tags().len();
            if receipt.tags().next() == Some(Tag::OTHER) {
                self.logged.extend(receipt.end());
            }
            self.faults.note(&receipt);
            self.has_failed_message |= self.faults.any;
        }
    }

    fn persist(&mut self, step: impl Fn(&BaseProducer) -> KafkaResult<()>) -> KafkaResult<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.serve(Duration::ZERO);
            match step(&self.receipts.producer) {
                Err(KafkaError::Transaction(error))
                    if error.is_retriable() && Instant::now() < deadline => {}
                outcome => return outcome,
            }
        }
    }
}
