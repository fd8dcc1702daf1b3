//! One producer, and the thread that finishes deliveries as its reports come in.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use headrace_core::RecordError;
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer, PurgeConfig};

use super::RefusalHistory;
use crate::kafka::health::Health;
use crate::kafka::message::{Sender, Unsent, classify, oversize, with_hint};
use crate::kafka::native::{Event, Handle, Queue, Reports};
use crate::kafka::properties::{Connection, describe};
use crate::{Delivery, Template};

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
/// A message's tag holds its row in this many low bits, and its delivery's number in the bits above.
const ROW_BITS: u32 = 24;

pub struct Writer {
    sender: Sender,
    reader: Arc<ReportReader>,
    numbered: usize,
}

struct ReportReader {
    producer: Arc<BaseProducer>,
    events: Queue,
    ledger: Mutex<Ledger>,
    refusals: Arc<Mutex<RefusalHistory>>,
}

#[derive(Default)]
struct Ledger {
    pending: HashMap<usize, Pending>,
    /// The producer must be replaced: it has stopped, or has met a failure that a new producer
    /// recovers from sooner.
    spent: bool,
    /// The [`Writer`] is gone, so nothing more will be sent.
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

impl Writer {
    pub fn start(
        connection: &Connection,
        config: &ClientConfig,
        refusals: Arc<Mutex<RefusalHistory>>,
    ) -> anyhow::Result<Self> {
        let producer: Arc<BaseProducer> =
            Arc::new(config.create().map_err(|it| anyhow!(describe(it)))?);
        let client = Handle::Producer(producer.clone());
        client.introduce();
        let events = Queue::events(&client);
        let reader =
            Arc::new(ReportReader { producer, events, ledger: Mutex::default(), refusals });
        let (own, health) = (reader.clone(), Health::new(connection, client.clone()));
        headrace_threads::spawn("kafka-reports", move || own.serve(health))?;
        Ok(Self { sender: Sender::new(client, config), reader, numbered: 0 })
    }

    pub fn is_usable(&self) -> bool {
        !self.reader.ledger.lock().spent && self.sender.topic_count() < MAX_TOPICS
    }

    /// Sends at most the first `rows` records of the delivery. The others stay in the flow's queue.
    pub fn send(&mut self, delivery: Delivery, rows: usize, topic: &Template) {
        self.numbered = (self.numbered + 1) & (usize::MAX >> ROW_BITS);
        let (number, reader, batch) = (self.numbered, &*self.reader, delivery.batch().clone());
        reader.ledger.lock().pending.insert(number, Pending::new(delivery));

        let mut content = 0;
        let records = batch.iter().take(rows.min(1 << ROW_BITS)).take_while(|record| {
            let fits = content < MAX_CONTENT;
            content += record.content().size();
            fits
        });
        let queued = self.sender.send((number << ROW_BITS..).zip(records), topic, |tag, why| {
            reader.ledger.lock().unsent(tag, why)
        });

        let mut ledger = reader.ledger.lock();
        ledger.pending.entry(number).and_modify(|pending| pending.queued = Some(queued));
        let finished = ledger.take_if_finished(number);
        drop(ledger);
        finished.into_iter().for_each(|pending| reader.finish(pending));
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.reader.ledger.lock().abandoned = true;
        self.reader.events.interrupt();
    }
}

impl ReportReader {
    fn serve(&self, health: Health) {
        let mut checked = Instant::now();
        loop {
            match self.events.poll(TICK) {
                Some(Event::Delivered(reports)) => {
                    if reports.outcome().is_ok() {
                        health.trouble.clear();
                    }
                    let finished = self.ledger.lock().apply(&reports, &self.refusals);
                    finished.into_iter().for_each(|pending| self.finish(pending));
                }
                Some(Event::Notice(notice)) => health.notice(notice),
                Some(_) => {}
                None => {
                    let ledger = self.ledger.lock();
                    if ledger.abandoned && ledger.pending.is_empty() {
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

    /// Gives up on deliveries that have had no report for too long. It purges the producer, which
    /// makes librdkafka report every message and so finishes the deliveries.
    fn give_up_if_stalled(&self, trouble: Option<&str>) {
        let patience = if trouble.is_some() { PATIENCE_IN_TROUBLE } else { PATIENCE };
        let mut ledger = self.ledger.lock();
        let stalled = |pending: &&mut Pending| pending.last_report.elapsed() >= patience;
        let (mut any, mut again) = (false, false);
        for pending in ledger.pending.values_mut().filter(stalled) {
            let reason = trouble.unwrap_or("Kafka has not confirmed a write for 30 seconds");
            any = true;
            again |= pending.trouble.replace(reason.to_owned()).is_some();
        }
        ledger.spent |= any;
        drop(ledger);
        // Requests that are already in flight are purged only at the next tick, because purging
        // leaves their outcome unknown.
        if again {
            self.producer.purge(PurgeConfig::default().queue().inflight());
        } else if any {
            self.producer.purge(PurgeConfig::default().queue());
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
        let fatal = self.producer.client().fatal_error();
        self.ledger.lock().spent |= fatal.is_some();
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

impl Ledger {
    fn unsent(&mut self, tag: usize, why: Unsent) -> ControlFlow<()> {
        let Some(pending) = self.pending.get_mut(&(tag >> ROW_BITS)) else {
            return ControlFlow::Break(());
        };
        match why {
            Unsent::Refused(error) => return pending.refuse(row(tag), error),
            Unsent::Unavailable(reason) => {
                pending.trouble = Some(reason);
                self.spent = true;
            }
            Unsent::Later => {}
        }
        ControlFlow::Break(())
    }

    /// Returns the deliveries that these reports finish.
    fn apply(&mut self, reports: &Reports<'_>, refusals: &Mutex<RefusalHistory>) -> Vec<Pending> {
        let failure = reports.outcome().err().map(|code| classify(code, &reports.topic()));
        // A record is blamed only if it was alone in its batch. Otherwise it is found when the
        // batch is sent again one by one, so that dead letters keep their order.
        let alone = (failure.is_some() && reports.tags().len() == 1)
            .then(|| reports.blamed().pop())
            .flatten();
        oversize(reports)
            .into_iter()
            .for_each(|bytes| refusals.lock().batch_limit.too_large(bytes));
        self.spent |= matches!(failure, Some(Unsent::Unavailable(_)));

        let (now, mut finished) = (Instant::now(), Vec::new());
        let mut tags = reports.tags().peekable();
        while let Some(number) = tags.peek().map(|tag| tag >> ROW_BITS) {
            let rows =
                std::iter::from_fn(|| tags.next_if(|tag| tag >> ROW_BITS == number).map(row));
            let pending = self.pending.get_mut(&number).expect("it stays until all is reported");
            pending.last_report = now;
            for row in rows {
                pending.reported += 1;
                match &failure {
                    None => {
                        pending.decided += 1;
                        pending.delivery.written([row]);
                    }
                    Some(Unsent::Refused(error)) => {
                        pending.last_refused = pending.last_refused.max(Some(row));
                        if let Some((_, has_key)) = alone {
                            let _ = pending.refuse(row, with_hint(error, reports, has_key));
                        }
                    }
                    Some(Unsent::Unavailable(reason)) => {
                        pending.trouble.get_or_insert_with(|| reason.clone());
                    }
                    Some(Unsent::Later) => {}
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

fn row(tag: usize) -> usize {
    tag & ((1 << ROW_BITS) - 1)
}
