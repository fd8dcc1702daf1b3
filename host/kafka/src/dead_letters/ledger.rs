//! The topic that says which messages of a dead-letter topic have been replayed or dropped.
//!
//! It has one partition, whose order decides between claims. It is compacted and no two of its messages
//! have the same key, so Kafka deletes nothing from it.

use std::time::Instant;

use anyhow::{Context as _, anyhow, bail};

use super::client::{Client, PATIENCE, RETRY};
use super::handled::{Entry, Handled};
use super::reader::Reader;
use crate::changelog::LONGEST_NAME;
use crate::client::health::{Health, Trouble, topic_trouble};
use crate::client::new_topic::TopicMaker;
use crate::client::properties::{Connection, describe};
use crate::produce::{Receipts, Writer};
use crate::{digest, now_ms};

/// A changelog's name begins like this too, and so no source's pattern matches the ledger.
const PREFIX: &str = "headrace.state.handled.";

pub struct Ledger {
    /// As of the last message that has been read.
    pub handled: Handled,
    name: String,
    connection: Connection,
    /// It is `None` until the topic exists.
    reader: Option<Reader>,
    writer: Option<(Writer, Receipts)>,
}

impl Ledger {
    /// Reads the ledger of this dead-letter topic, if it has one.
    pub fn open(
        client: Client,
        connection: Connection,
        topic: &str,
        handled: Handled,
    ) -> anyhow::Result<Self> {
        let mut ledger =
            Self { handled, name: name(topic), connection, reader: None, writer: None };
        if let Some((_, mut spans)) = client.survey(&ledger.name)? {
            spans.truncate(1);
            ledger.reader = Some(Reader::start(client, spans)?);
            ledger.read()?;
        }
        Ok(ledger)
    }

    /// Writes an entry, and reads all that come before it and the entry itself.
    pub fn append(&mut self, entry: &Entry) -> anyhow::Result<()> {
        if self.reader.is_none() {
            self.reader = Some(self.create()?);
        }
        let end = self.write(&serde_json::to_vec(entry)?)?;
        self.reader.iter_mut().for_each(|reader| reader.extend_to(end));
        self.read()
    }

    fn read(&mut self) -> anyhow::Result<()> {
        for message in self.reader.iter_mut().flatten() {
            let (place, batch) = message?;
            let json = batch.get(0).content().load()?.unwrap_or_default();
            let entry = serde_json::from_slice(&json).with_context(|| {
                format!("{}/{place} is not an entry that this release knows", self.name)
            })?;
            self.handled.apply(entry);
        }
        Ok(())
    }

    fn create(&self) -> anyhow::Result<Reader> {
        let (name, settings) = (&self.name, [("cleanup.policy", "compact")]);
        TopicMaker::new(&self.connection)?.create(name, 1, &settings).map_err(|refusal| {
            anyhow!(
                "cannot create the topic {name}, which lists the dead letters that are handled: \
                 {refusal}. Create it with one partition and cleanup.policy=compact"
            )
        })?;
        let (client, deadline) = (Client::connect(&self.connection)?, Instant::now() + PATIENCE);
        while Instant::now() < deadline {
            if let Some((_, mut spans)) = client.survey(name)? {
                spans.truncate(1);
                return Reader::start(client, spans);
            }
            client.serve(RETRY);
        }
        bail!("the topic {name} was created, and is not served yet")
    }

    /// Returns the offset after the message.
    fn write(&mut self, value: &[u8]) -> anyhow::Result<u64> {
        let (name, connection) = (&self.name, &self.connection);
        let (writer, receipts) = match &mut self.writer {
            Some(connected) => connected,
            none => none.insert(connect(connection)?),
        };
        let failed = |code| anyhow!(topic_trouble(code, name, "Write"));
        let key = format!("{}-{:016x}", now_ms(), fastrand::u64(..));
        let partition = writer.partition(name, 0, now_ms());
        partition.and_then(|first| first.send(key.as_bytes(), Some(value))).map_err(failed)?;

        let deadline = Instant::now() + PATIENCE;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let Some(receipt) = receipts.next(left) else { continue };
            receipt.error().map_or(Ok(()), |(code, _)| Err(failed(code)))?;
            return Ok(receipt.end().context("Kafka did not say where it wrote an entry")?.1);
        }
        let trouble = receipts.health.trouble.get();
        bail!(trouble.unwrap_or_else(|| format!("no answer from the topic {name}")))
    }
}

fn connect(connection: &Connection) -> anyhow::Result<(Writer, Receipts)> {
    let mut config = connection.producer();
    // A repeated entry does no harm, and a producer is quicker to start without an id.
    config.set("enable.idempotence", "false").set("acks", "all").set("linger.ms", "0");
    let health = |client| Health::quiet(connection, client, Trouble::default());
    Writer::connect(&config, health).map_err(|error| anyhow!(describe(error)))
}

/// The digits keep it apart from the changelog of a group that is called `handled`, and from the ledger of
/// another topic whose name had to be cut short.
fn name(topic: &str) -> String {
    let (mut name, suffix) = (format!("{PREFIX}{topic}"), format!("-{}", digest([topic])));
    name.truncate(LONGEST_NAME - suffix.len());
    name + &suffix
}
