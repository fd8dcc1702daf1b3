//! A writer for whole deliveries, and the thread that finishes them as their receipts come in.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use headrace_connector::dead_letters::Sender;
use headrace_connector::{Delivery, Template};
use headrace_core::RecordError;
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer;

use super::at_least_once::RefusalHistory;
use super::hurry::Hurry;
use crate::client::health::Health;
use crate::client::properties::{Connection, describe};
use crate::produce::{Failure, Receipt, Receipts, Tag, Writer};

/// How long a delivery may go without a report. Giving up can double the records in flight, so it
/// is long unless the client knows that something is wrong.
const PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_IN_TROUBLE: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_secs(1);
/// The most bytes of content that are sent from one delivery. Blobs count in no budget, and sending
/// loads them into memory.
const MAX_CONTENT: u64 = 32 * 1024 * 1024;
/// A producer never forgets a topic, so it is replaced when a template has named this many.
const MAX_TOPICS: usize = 10_000;

pub struct DeliveryWriter {
    writer: Writer,
    reader: Arc<ReceiptReader>,
    /// The number of the latest delivery, which is in the tags of its records.
    numbered: usize,
    /// Whether the reader hurries the producer.
    is_hurried: bool,
}

struct ReceiptReader {
    receipts: Receipts,
    in_flight: Mutex<InFlight>,
    refusals: Arc<Mutex<RefusalHistory>>,
    /// Held while a delivery is being queued. Hurrying then would send its first few records as a batch of their own.
    queueing: Mutex<()>,
}

#[derive(Default)]
struct InFlight {
    /// By number.
    pending: BTreeMap<usize, Pending>,
    /// The producer must be replaced: it has stopped, or has met a failure that a new producer
    /// recovers from sooner.
    spent: bool,
    /// The [`DeliveryWriter`] is gone, so nothing more will be sent.
    abandoned: bool,
}

struct Pending {
    delivery: Delivery,
    /// How many messages were queued, or `None` while they are still being queued.
    queued: Option<usize>,
    reported: usize,
    /// How many rows are written or refused.
    decided: usize,
    /// The last row that was in a refused batch.
    last_refused: Option<usize>,
    trouble: Option<String>,
    last_report: Instant,
}

impl DeliveryWriter {
    pub fn start(
        connection: &Connection,
        config: &ClientConfig,
        hurry: Option<Hurry>,
        refusals: Arc<Mutex<RefusalHistory>>,
    ) -> anyhow::Result<Self> {
        let (writer, receipts) = Writer::connect(config, |client| Health::new(connection, client))
            .map_err(|error| anyhow!(describe(error)))?;
        let (in_flight, queueing) = Default::default();
        let reader = Arc::new(ReceiptReader { receipts, in_flight, refusals, queueing });
        let (own, is_hurried) = (reader.clone(), hurry.is_some());
        headrace_threads::spawn("kafka-receipts", move || own.serve(hurry))?;
        Ok(Self { writer, reader, numbered: 0, is_hurried })
    }

    pub fn is_usable(&self) -> bool {
        !self.reader.in_flight.lock().spent && self.writer.topic_count() < MAX_TOPICS
    }

    /// Whether it is likely to have a batch in flight, if it sends each after this `linger`.
    pub fn has_sent_after(&self, linger: Duration) -> bool {
        let has_sent = |it: &Pending| it.reported > 0 || it.last_report.elapsed() > linger;
        self.reader.in_flight.lock().oldest_queued().is_some_and(has_sent)
    }

    /// Sends at most the first `rows` records of the delivery. The others stay in the flow's queue.
    pub fn send(
        &mut self,
        delivery: Delivery,
        rows: usize,
        topic: &Template,
        sender: Option<&Sender>,
    ) {
        self.numbered = (self.numbered + 1) % Tag::BATCHES;
        let (number, reader, batch) = (self.numbered, &*self.reader, delivery.batch().clone());
        let queueing = reader.queueing.lock();
        reader.in_flight.lock().pending.insert(number, Pending::new(delivery));

        let mut content = 0;
        let records = batch.iter().take(rows.min(Tag::ROWS)).take_while(|record| {
            let fits = content < MAX_CONTENT;
            content += record.content().size();
            fits
        });
        let tagged = records.enumerate().map(|(row, record)| (Tag::new(number, row), record));
        let queued = self
            .writer
            .send(tagged, topic, sender, |tag, why| reader.in_flight.lock().unsent(tag, why));

        let mut in_flight = reader.in_flight.lock();
        if let Some(pending) = in_flight.pending.get_mut(&number) {
            (pending.queued, pending.last_report) = (Some(queued), Instant::now());
        }
        let finished = in_flight.take_if_finished(number);
        drop((in_flight, queueing));
        if self.is_hurried {
            reader.receipts.interrupt();
        }
        finished.into_iter().for_each(|pending| reader.finish(pending));
    }
}

impl Drop for DeliveryWriter {
    fn drop(&mut self) {
        self.reader.in_flight.lock().abandoned = true;
        self.reader.receipts.interrupt();
    }
}

impl ReceiptReader {
    fn serve(&self, mut hurry: Option<Hurry>) {
        let (health, mut checked) = (&self.receipts.health, Instant::now());
        loop {
            let wait = hurry.as_mut().and_then(|hurry| self.hurry_if_due(hurry));
            match self.receipts.next(wait.map_or(TICK, |wait| wait.min(TICK))) {
                Some(receipt) => {
                    if receipt.error().is_none() {
                        health.trouble.clear();
                    }
                    let finished = self.in_flight.lock().apply(&receipt, &self.refusals);
                    finished.into_iter().for_each(|pending| self.finish(pending));
                }
                None => {
                    let in_flight = self.in_flight.lock();
                    if in_flight.abandoned && in_flight.pending.is_empty() {
                        return;
                    }
                }
            }
            if checked.elapsed() >= TICK {
                checked = Instant::now();
                self.give_up_if_stalled(health.trouble.get().as_deref());
            }
        }
    }

    /// Returns how long to wait before asking again, unless no delivery is queued.
    fn hurry_if_due(&self, hurry: &mut Hurry) -> Option<Duration> {
        let quiet_since = self.in_flight.lock().oldest_queued()?.last_report;
        if hurry.due(quiet_since) <= Instant::now() {
            let _queueing = self.queueing.lock();
            self.receipts.hurry();
            hurry.note_hurried(Instant::now());
        }
        Some(hurry.due(quiet_since).saturating_duration_since(Instant::now()))
    }

    /// Gives up on deliveries that have had no receipt for too long. Their messages then get receipts
    /// that say so, which finishes the deliveries.
    fn give_up_if_stalled(&self, trouble: Option<&str>) {
        let patience = if trouble.is_some() { PATIENCE_IN_TROUBLE } else { PATIENCE };
        let mut in_flight = self.in_flight.lock();
        let stalled = |pending: &&mut Pending| pending.last_report.elapsed() >= patience;
        let (mut any, mut again) = (false, false);
        for pending in in_flight.pending.values_mut().filter(stalled) {
            let reason = trouble.unwrap_or("Kafka has not confirmed a write for 30 seconds");
            any = true;
            again |= pending.trouble.replace(reason.to_owned()).is_some();
        }
        in_flight.spent |= any;
        drop(in_flight);
        // Requests that are already in flight are given up only at the next tick, because that
        // leaves their outcome unknown.
        if again {
            self.receipts.give_up_all();
        } else if any {
            self.receipts.give_up_queued();
        }
    }

    fn finish(&self, pending: Pending) {
        let Pending { mut delivery, decided, last_refused, trouble, .. } = pending;
        if let Some(row) = last_refused {
            self.refusals.lock().refused(delivery.session().lane(), row + 1);
        }
        if decided == delivery.batch().len() {
            return;
        }
        let fatal = self.receipts.producer.client().fatal_error();
        self.in_flight.lock().spent |= fatal.is_some();
        let fatal = fatal.filter(|(code, _)| *code != Code::GaplessGuarantee);
        match trouble.or(fatal.map(|(_, text)| format!("the producer stopped: {text}"))) {
            Some(reason) => delivery.unavailable(&reason, None),
            // Nothing was decided, because a batch of this lane or another was refused. There is no
            // outage, so try again almost at once.
            None if decided == 0 => delivery.unavailable("", Some(Duration::from_millis(5))),
            None => {}
        }
    }
}

impl InFlight {
    /// The first of the deliveries that have been queued in whole.
    fn oldest_queued(&self) -> Option<&Pending> {
        self.pending.values().find(|pending| pending.queued.is_some())
    }

    fn unsent(&mut self, tag: Tag, why: Failure) -> ControlFlow<()> {
        let Some(pending) = self.pending.get_mut(&tag.batch()) else {
            return ControlFlow::Break(());
        };
        match why {
            Failure::Refused(_, error) => return pending.refuse(tag.row(), error),
            Failure::Unavailable { reason, .. } => {
                pending.trouble = Some(reason);
                self.spent = true;
            }
            Failure::Later => {}
        }
        ControlFlow::Break(())
    }

    /// Returns the deliveries that this receipt finishes.
    fn apply(&mut self, receipt: &Receipt<'_>, refusals: &Mutex<RefusalHistory>) -> Vec<Pending> {
        let failure = receipt.failure();
        receipt
            .oversize()
            .into_iter()
            .for_each(|bytes| refusals.lock().batch_limit.too_large(bytes));
        self.spent |= matches!(failure, Some(Failure::Unavailable { .. }));

        let (now, mut finished) = (Instant::now(), Vec::new());
        let mut tags = receipt.tags().peekable();
        while let Some(number) = tags.peek().map(|tag| tag.batch()) {
            let rows = std::iter::from_fn(|| tags.next_if(|it| it.batch() == number).map(Tag::row));
            let pending = self.pending.get_mut(&number).expect("it stays until all is reported");
            pending.last_report = now;
            for row in rows {
                pending.reported += 1;
                match &failure {
                    None => {
                        pending.decided += 1;
                        pending.delivery.written([row]);
                    }
                    Some(Failure::Refused(_, error)) => {
                        pending.last_refused = pending.last_refused.max(Some(row));
                        // A record is failed only if it was alone in its batch. Otherwise it is found
                        // when the batch is sent again one by one, so that dead letters keep their order.
                        if receipt.tags().len() == 1
                            && let Some((_, error)) = receipt.culprits(error).pop()
                        {
                            let _ = pending.refuse(row, error);
                        }
                    }
                    Some(Failure::Unavailable { reason, .. }) => {
                        pending.trouble.get_or_insert_with(|| reason.clone());
                    }
                    Some(Failure::Later) => {}
                }
            }
            finished.extend(self.take_if_finished(number));
        }
        finished
    }

    fn take_if_finished(&mut self, number: usize) -> Option<Pending> {
        let pending = self.pending.get(&number)?;
        (pending.queued == Some(pending.reported)).then(|| self.pending.remove(&number))?
    }
}

impl Pending {
    fn new(delivery: Delivery) -> Self {
        Self {
            delivery,
            queued: None,
            reported: 0,
            decided: 0,
            last_refused: None,
            trouble: None,
            last_report: Instant::now(),
        }
    }

    /// Marks a row as refused. Returns `Break` if the delivery's later rows must not be sent,
    /// because they could overtake this one.
    fn refuse(&mut self, row: usize, error: RecordError) -> ControlFlow<()> {
        self.decided += 1;
        if self.delivery.refuse(row, error) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}
