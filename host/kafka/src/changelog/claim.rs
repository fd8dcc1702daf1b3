//! Settling which flow owns a changelog whose usual name several flows could have.
//!
//! A flow claims the topic with a message in its first partition, and the earliest claim wins. The
//! key is a zero byte, the input topic, a zero byte and the group. That reads as the state of a node
//! with no name, which no flow has, and each claimant has its own key, so compaction keeps them all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use bytes::Bytes;
use headrace_core::Write;
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::client::health::{Health, Trouble, topic_trouble};
use crate::client::native::{Event, Fetched, Handle, Queue};
use crate::client::offsets;
use crate::client::properties::{Connection, describe};
use crate::produce::Writer;
use crate::{PartitionId, changelog, now_ms};

/// How long to wait for the broker's next answer.
const PATIENCE: Duration = Duration::from_secs(10);
const STEP: Duration = Duration::from_millis(10);

/// The value that identifies a flow in a claim: its input topic and its group.
pub fn claimant(group: &str, input: &str) -> Bytes {
    format!("{input}\0{group}").into()
}

/// Reads the changelog up to its first claim, and returns the claimant.
pub fn owner(connection: &Connection, group: &str, name: &str) -> anyhow::Result<Option<Bytes>> {
    let mut config = changelog::consumer(connection, group);
    // Claims are not written in transactions, and an open transaction must not hide a claim that
    // follows it.
    config.set("isolation.level", "read_uncommitted");
    let consumer: Arc<BaseConsumer> =
        Arc::new(config.create().map_err(|it| anyhow!(describe(it)))?);
    let client = Handle::Consumer(consumer.clone());
    let (events, records) = (Queue::events(&client), Queue::new(&client));
    let health = Health::quiet(connection, client, Trouble::default());
    let first = PartitionId::all(name, 1);
    let list = offsets::list([(&first[0], Offset::Beginning)]);
    records.receive(&first, || consumer.assign(&list))?;

    let mut deadline = Instant::now() + PATIENCE;
    let mut rest = Duration::ZERO;
    while Instant::now() < deadline {
        while let Some(Event::Notice(notice)) = events.poll(std::mem::take(&mut rest)) {
            health.notice(notice);
        }
        rest = STEP;
        for item in records.fetch() {
            match item {
                Fetched::Records(_, run) => {
                    let mut writes = run.batch.iter().filter_map(changelog::read);
                    if let Some((_, claim)) = writes.find(|(node, _)| node.is_empty()) {
                        return Ok(Some(claim.key));
                    }
                    (deadline, rest) = (Instant::now() + PATIENCE, Duration::ZERO);
                }
                Fetched::End(..) => return Ok(None),
                Fetched::Unreadable(_, cause) => bail!(cause),
                Fetched::Notice(notice) => health.notice(notice),
            }
        }
    }
    bail!(health.trouble.get().unwrap_or_else(|| format!("no answer from the topic {name}")))
}

/// Writes a claim. Whether it has won is for [`owner`] to say.
pub fn write(connection: &Connection, name: &str, claimant: Bytes) -> anyhow::Result<()> {
    let mut config = connection.producer();
    // A repeated claim does no harm, and a producer is quicker to start without an id.
    config.set("enable.idempotence", "false").set("linger.ms", "0");
    let health = |client| Health::quiet(connection, client, Trouble::default());
    let (mut writer, receipts) =
        Writer::connect(&config, health).map_err(|it| anyhow!(describe(it)))?;
    let failed = |code| anyhow!("cannot write state: {}", topic_trouble(code, name, "Write"));

    let claim = Write { key: claimant, value: Some(Bytes::new()), expires_ms: None };
    let mut buffers = Default::default();
    let (key, value) = changelog::encode("", &claim, &mut buffers);
    writer.partition(name, 0, now_ms()).and_then(|first| first.send(key, value)).map_err(failed)?;

    let deadline = Instant::now() + PATIENCE;
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        if let Some(receipt) = receipts.next(left) {
            return receipt.error().map_or(Ok(()), |(code, _)| Err(failed(code)));
        }
    }
    let trouble = receipts.health.trouble.get();
    bail!(trouble.unwrap_or_else(|| format!("no answer from the topic {name}")))
}
