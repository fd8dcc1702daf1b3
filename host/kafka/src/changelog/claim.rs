//! Settling which flow owns a changelog whose usual name several flows could have.
//!
//! A flow claims the topic with a message in its first partition, and the earliest claim wins. The
//! key is a zero byte, the input topic, a zero byte and the group. That reads as the state of a node
//! with no name, which no flow has, and each claimant has its own key, so compaction keeps them all.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use bytes::Bytes;
use headrace_core::Write;

use super::scan::{Scanner, from_start};
use crate::client::health::{Health, Trouble, topic_trouble};
use crate::client::properties::{Connection, describe};
use crate::produce::Writer;
use crate::{changelog, now_ms};

/// How long to wait for the broker's answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// The value that identifies a flow in a claim: its input topic and its group.
pub fn claimant(group: &str, input: &str) -> Bytes {
    format!("{input}\0{group}").into()
}

/// Reads the changelog up to its first claim, and returns the claimant.
pub fn owner(connection: &Connection, group: &str, name: &str) -> anyhow::Result<Option<Bytes>> {
    // Claims are not written in transactions, and an open transaction must not hide a claim that
    // follows it.
    let scanner = Scanner { connection, group, sees_uncommitted: true };
    scanner.scan(&from_start(name, 1), |_, record| match changelog::read(record) {
        Some(("", claim)) => ControlFlow::Break(claim.key),
        _ => ControlFlow::Continue(()),
    })
}

/// Writes a claim. Whether it has won is for [`owner`] to say.
pub fn write(connection: &Connection, name: &str, claimant: Bytes) -> anyhow::Result<()> {
    note(connection, name, &Write { key: claimant, value: Some(Bytes::new()), expires_ms: None })
}

/// Writes an entry of the node with no name to the changelog's first partition, in no transaction.
pub fn note(connection: &Connection, name: &str, entry: &Write) -> anyhow::Result<()> {
    let mut config = connection.producer();
    // A repeated entry does no harm, and a producer is quicker to start without an id.
    config.set("enable.idempotence", "false").set("linger.ms", "0");
    let health = |client| Health::quiet(connection, client, Trouble::default());
    let (mut writer, receipts) =
        Writer::connect(&config, health).map_err(|it| anyhow!(describe(it)))?;
    let failed = |code| anyhow!("cannot write state: {}", topic_trouble(code, name, "Write"));

    let mut buffers = Default::default();
    let (key, value) = changelog::encode("", entry, &mut buffers);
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
