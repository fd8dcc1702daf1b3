//! One transactional producer, and the steps of a transaction on it.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError, channel};
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use headrace_core::{Record, RecordError};
use rdkafka::ClientConfig;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, Producer, PurgeConfig};

use super::{Output, PartitionCut, changelog, now_ms};
use crate::kafka::health::{Health, Trouble, topic_trouble};
use crate::kafka::message::{Sender, Unsent, classify, oversize, with_hint};
use crate::kafka::native::{Event, Handle, Message, Queue, Reports};
use crate::kafka::offsets::{self, Offsets};
use crate::kafka::properties::Connection;

/// The longest that one call to librdkafka blocks. The producer's events are served between calls.
const STEP: Duration = Duration::from_millis(500);
/// librdkafka sends full batches at once. When no report comes for this long, it is told to send
/// the partial ones too.
const LULL: Duration = Duration::from_millis(2);
/// How long a step that keeps timing out is tried.
const PATIENCE: Duration = Duration::from_secs(15);

/// Roughly the most memory that librdkafka's copies of messages may take at once. Without this
/// limit, the copies of a whole transaction would take more than its cuts do.
const WINDOW: usize = 8 * 1024 * 1024;
/// The memory that librdkafka uses for each message, besides the message's own bytes.
const MESSAGE_WEIGHT: usize = 200;

/// Names one staged record: its output's index among those of all the cuts, and its row.
pub type Tag = usize;
const ROW_BITS: u32 = 24;
const CHANGELOG: Tag = Tag::MAX;

/// The staged records of some cuts.
pub struct Outputs<'a>(Vec<(&'a PartitionCut, &'a Output)>);

impl<'a> Outputs<'a> {
    pub fn of(cuts: &'a [PartitionCut]) -> Self {
        Self(
            cuts.iter()
                .flat_map(|cut| cut.sealed.outputs.iter().map(move |output| (cut, output)))
                .collect(),
        )
    }

    pub fn tags(&self) -> Vec<Tag> {
        let rows = |(index, (_, output)): (usize, &(_, &Output))| {
            (index << ROW_BITS..).take(output.batch.len())
        };
        self.0.iter().enumerate().flat_map(rows).collect()
    }

    pub fn get(&self, tag: Tag) -> (&'a PartitionCut, &'a Output, Record<'a>) {
        let (cut, output) = self.0[tag >> ROW_BITS];
        (cut, output, output.batch.get(tag & ((1 << ROW_BITS) - 1)))
    }
}

/// What went wrong with the messages of a transaction.
#[derive(Default)]
pub struct Faults {
    /// Records that were refused for their own fault.
    pub culprits: Vec<(Tag, (Code, RecordError))>,
    /// Batches that were refused for a record that is not known, or for their size.
    pub suspects: Vec<Vec<Tag>>,
    /// Records that failed only because another was refused, or that were never sent.
    pub untried: Vec<Tag>,
    /// The size of the smallest batch of several messages that was too large.
    pub too_large: Option<usize>,
    /// A failure that is not the fault of any record.
    pub trouble: Option<String>,
    /// The trouble is a topic that cannot be used, which an edit of the flow could fix.
    pub topic_unusable: bool,
    pub any: bool,
}

pub struct Transactor {
    producer: Arc<BaseProducer>,
    events: Queue,
    sender: Sender,
    health: Health,
    unreported: usize,
    /// Where the transaction's state ends in each changelog partition.
    logged: Offsets,
    faults: Faults,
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
        let producer: Arc<BaseProducer> = Arc::new(config.create()?);
        let client = Handle::Producer(producer.clone());
        client.introduce();
        let timeout = config.get("transaction.timeout.ms").and_then(|millis| millis.parse().ok());
        let mut transactor = Self {
            timeout: timeout.map_or(PATIENCE, Duration::from_millis),
            stuck: None,
            producer,
            events: Queue::events(&client),
            sender: Sender::new(client.clone(), config),
            health: Health::quiet(connection, client, trouble.clone()),
            unreported: 0,
            logged: Offsets::new(),
            faults: Faults::default(),
        };
        transactor.persist(|producer| producer.init_transactions(STEP))?;
        Ok(transactor)
    }

    pub fn begin(&mut self) -> KafkaResult<()> {
        self.logged.clear();
        self.producer.begin_transaction()
    }

    /// Sends the staged records that `tags` name. The tags must be in ascending order.
    pub fn send(&mut self, outputs: &Outputs<'_>, tags: &[Tag]) {
        let mut stopped_at = None;
        for run in tags.chunk_by(|a, b| a >> ROW_BITS == b >> ROW_BITS) {
            let Output { batch, topic, .. } = outputs.get(run[0]).1;
            self.await_room(batch.weight().max(batch.content_size() as usize) / batch.len());
            let records = run.iter().map(|&tag| (tag, outputs.get(tag).2));
            let faults = &mut self.faults;
            self.unreported += self.sender.send(records, topic, |tag, why| {
                faults.any = true;
                match why {
                    Unsent::Refused(error) => {
                        faults.culprits.push((tag, (Code::MessageSizeTooLarge, error)));
                        return ControlFlow::Continue(());
                    }
                    Unsent::Unavailable(reason) => {
                        (faults.trouble, faults.topic_unusable) = (Some(reason), true)
                    }
                    Unsent::Later => {}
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
        let (mut buffers, timestamp) = (Default::default(), Some(now_ms()));
        for writes in cut.sealed.writes.iter().rev() {
            self.await_room(0);
            let Ok(topic) = self.sender.topic(&log.topic) else {
                return self.faults.state_failed(Code::InvalidTopic, &log.topic);
            };
            let node = &*writes.scope.node;
            for write in writes.writes.iter().rev().filter(|write| sent.insert((node, &write.key)))
            {
                let (key, value) = changelog::encode(node, write, &mut buffers);
                let message = Message {
                    key: Some(key),
                    value,
                    partition: Some(log.number),
                    tag: CHANGELOG,
                    timestamp,
                };
                match topic.send(message, std::iter::empty()) {
                    Ok(()) => self.unreported += 1,
                    Err(code) => return self.faults.state_failed(code, &log.topic),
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
        let (producer, member, timeout) = (self.producer.clone(), member.clone(), self.timeout);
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
            node = self.health.node(),
            "the group's coordinator has not taken a transaction's offsets, so it is tried again \
             on a new connection"
        );
        Err(KafkaError::OffsetFetch(Code::OperationTimedOut))
    }

    /// Waits for the report of every message. `commit` would wait too, but in steps of 100 ms.
    pub fn await_reports(&mut self) -> Faults {
        self.serve(Duration::ZERO);
        self.hurry();
        self.await_all_but(0);
        std::mem::take(&mut self.faults)
    }

    fn hurry(&self) {
        Handle::Producer(self.producer.clone()).hurry();
    }

    /// Waits until more messages of about this size may be sent.
    fn await_room(&mut self, bytes: usize) {
        self.await_all_but(WINDOW / (bytes + MESSAGE_WEIGHT));
    }

    fn await_all_but(&mut self, messages: usize) {
        let (mut last_report, mut lull) = (Instant::now(), LULL);
        while self.unreported > messages {
            let before = self.unreported;
            self.serve(lull);
            if self.unreported < before {
                (last_report, lull) = (Instant::now(), LULL);
            } else if lull < STEP {
                self.hurry();
                lull *= 2;
            } else if last_report.elapsed() > PATIENCE {
                self.producer.purge(PurgeConfig::default().queue().inflight());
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
        self.health.trouble = Trouble::default();
        let _ = headrace_threads::spawn("kafka-stuck", move || {
            while matches!(call.try_recv(), Err(TryRecvError::Empty)) {
                self.serve(STEP);
            }
        });
        None
    }

    /// Handles the producer's pending events, after waiting up to `timeout` for the first.
    pub fn serve(&mut self, mut timeout: Duration) {
        while let Some(event) = self.events.poll(std::mem::take(&mut timeout)) {
            match event {
                Event::Notice(notice) => self.health.notice(notice),
                Event::Delivered(reports) => {
                    self.unreported -= reports.tags().len();
                    if reports.tags().next() == Some(CHANGELOG) {
                        self.logged.extend(reports.end());
                    }
                    self.faults.note(&reports);
                }
                _ => {}
            }
        }
    }

    fn persist(&mut self, step: impl Fn(&BaseProducer) -> KafkaResult<()>) -> KafkaResult<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.serve(Duration::ZERO);
            match step(&self.producer) {
                Err(KafkaError::Transaction(error))
                    if error.is_retriable() && Instant::now() < deadline => {}
                outcome => return outcome,
            }
        }
    }
}

impl Faults {
    fn note(&mut self, reports: &Reports<'_>) {
        let Err(code) = reports.outcome() else { return };
        self.any = true;
        let (tags, topic): (Vec<_>, _) = (reports.tags().collect(), reports.topic());
        self.too_large = self.too_large.into_iter().chain(oversize(reports)).min();
        if tags.first() == Some(&CHANGELOG) {
            if oversize(reports).is_none() {
                self.state_failed(code, &topic);
            }
            return;
        }
        match classify(code, &topic) {
            Unsent::Refused(error) => {
                let blamed = reports.blamed();
                if blamed.is_empty() {
                    return self.suspects.push(tags);
                }
                let guilty: HashSet<_> = blamed.iter().map(|(tag, _)| *tag).collect();
                self.untried.extend(tags.into_iter().filter(|tag| !guilty.contains(tag)));
                self.culprits.extend(
                    blamed
                        .into_iter()
                        .map(|(tag, has_key)| (tag, (code, with_hint(&error, reports, has_key)))),
                );
            }
            Unsent::Unavailable(reason) => {
                self.topic_unusable |= matches!(
                    code,
                    Code::UnknownTopic
                        | Code::UnknownTopicOrPartition
                        | Code::TopicAuthorizationFailed
                );
                self.trouble.get_or_insert(reason);
            }
            Unsent::Later => self.untried.extend(tags),
        }
    }

    fn state_failed(&mut self, code: Code, topic: &str) {
        self.any = true;
        if !matches!(classify(code, topic), Unsent::Later) {
            self.trouble.get_or_insert(format!(
                "cannot write state: {}",
                topic_trouble(code, topic, "Write")
            ));
        }
    }
}
