//! Warning of records that were left in a crossing when its node was removed.
//!
//! A reload empties a crossing before it removes it. A host that is stopped, and started again without
//! the node, cannot. It is no reason to refuse to run, since other hosts may still have the node.

use std::ops::ControlFlow;
use std::sync::Arc;

use headrace_core::{Content, packs_have_records};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::changelog::{self, Scanner};
use crate::client::offsets::{self, TIMEOUT};
use crate::client::properties::Connection;

/// Looks through the crossings of one group.
pub struct AbandonedCrossings {
    pub connection: Connection,
    pub group: String,
    pub consumer: Arc<BaseConsumer>,
    /// The topics of the crossings that the source still has.
    pub in_use: Vec<String>,
}

impl AbandonedCrossings {
    /// Returns at once, and logs from another thread.
    pub fn report(self) {
        let look = move || {
            if let Err(error) = self.look() {
                tracing::debug!("cannot look for crossings that are no longer read: {error:#}");
            }
        };
        let _ = headrace_threads::spawn("kafka-abandoned", look);
    }

    fn look(&self) -> anyhow::Result<()> {
        let (prefix, all) =
            (changelog::usual_name(&self.group, ""), self.consumer.fetch_metadata(None, TIMEOUT)?);
        for topic in all.topics().iter().map(|topic| topic.name()) {
            if topic.starts_with(&prefix)
                && super::is_one(topic)
                && !self.in_use.iter().any(|used| used == topic)
                && self.has_unread(topic)?
            {
                tracing::warn!(
                    node = &*self.connection.node,
                    "the crossing topic {topic} has records that were not processed, and this \
                     source no longer feeds its node. Unless another host still runs that node, \
                     put it back with its `partition-by`, and remove it while the flow runs"
                );
            }
        }
        Ok(())
    }

    fn has_unread(&self, topic: &str) -> anyhow::Result<bool> {
        let partitions = offsets::partitions_of(&self.consumer, topic)?;
        let committed = offsets::committed(&self.consumer, &partitions)?;
        let start = |id| {
            let position = committed.get(&id).map(|it| it.finished.position().0);
            (id, position.map_or(Offset::Beginning, offsets::at))
        };
        let starts: Vec<_> = partitions.into_iter().map(start).collect();
        let scanner =
            Scanner { connection: &self.connection, group: &self.group, sees_uncommitted: false };
        let found = scanner.scan(&starts, |_, message| match message.content() {
            Content::Bytes(packs) if packs_have_records(packs) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
        Ok(found?.is_some())
    }
}
