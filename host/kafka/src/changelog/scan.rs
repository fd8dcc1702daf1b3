//! Reading a changelog once, outside any restore, to answer a question about it.

use std::collections::{BTreeSet, HashSet};
use std::hash::BuildHasher as _;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use foldhash::fast::RandomState;
use headrace_core::Record;
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::client::health::{Health, Trouble};
use crate::client::native::{Event, Fetched, Handle, Queue};
use crate::client::offsets;
use crate::client::properties::{Connection, describe};
use crate::{PartitionId, changelog, now_ms};

/// How long to wait for the broker's next answer.
const PATIENCE: Duration = Duration::from_secs(10);
const STEP: Duration = Duration::from_millis(10);
/// A node that has had this many keys at once is taken to have state, without reading on to see
/// whether all of them were deleted.
const ENOUGH_KEYS: usize = 100_000;

#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    pub connection: &'a Connection,
    pub group: &'a str,
    /// Whether to see the messages of transactions that are open or were aborted, and those that
    /// follow an open one.
    pub sees_uncommitted: bool,
}

impl Scanner<'_> {
    /// Reads each partition from its offset to its end, or until `visit` breaks with an answer.
    pub fn scan<T>(
        self,
        starts: &[(PartitionId, Offset)],
        mut visit: impl FnMut(&PartitionId, Record<'_>) -> ControlFlow<T>,
    ) -> anyhow::Result<Option<T>> {
        let mut config = changelog::consumer(self.connection, self.group);
        let level = if self.sees_uncommitted { "read_uncommitted" } else { "read_committed" };
        config.set("isolation.level", level);
        let consumer: Arc<BaseConsumer> =
            Arc::new(config.create().map_err(|it| anyhow!(describe(it)))?);
        let client = Handle::Consumer(consumer.clone());
        let (events, records) = (Queue::events(&client), Queue::new(&client));
        let health = Health::quiet(self.connection, client, Trouble::default());
        let partitions: Vec<_> = starts.iter().map(|(partition, _)| partition.clone()).collect();
        let list = offsets::list(starts.iter().map(|(partition, start)| (partition, *start)));
        records.receive(&partitions, || consumer.assign(&list))?;

        let mut unread = BTreeSet::from_iter(partitions);
        let (mut deadline, mut rest) = (Instant::now() + PATIENCE, Duration::ZERO);
        while let Some(next) = unread.first() {
            if Instant::now() >= deadline {
                let silence = || format!("no answer from the topic {}", next.topic);
                bail!(health.trouble.get().unwrap_or_else(silence));
            }
            while let Some(Event::Notice(notice)) = events.poll(std::mem::take(&mut rest)) {
                health.notice(notice);
            }
            rest = STEP;
            for item in records.fetch() {
                match item {
                    Fetched::Records(partition, run) => {
                        let visited = run.batch.iter().try_for_each(|it| visit(&partition, it));
                        if let ControlFlow::Break(answer) = visited {
                            return Ok(Some(answer));
                        }
                        (deadline, rest) = (Instant::now() + PATIENCE, Duration::ZERO);
                    }
                    Fetched::End(partition, _) => drop(unread.remove(&partition)),
                    Fetched::Unreadable(_, cause) => bail!(cause),
                    Fetched::Notice(notice) => health.notice(notice),
                }
            }
        }
        Ok(None)
    }

    /// Whether a changelog of so many partitions has a key of this node that is neither deleted nor expired.
    pub fn has_state(self, name: &str, partitions: usize, node: &str) -> anyhow::Result<bool> {
        let (mut keys, hasher, now) = (HashSet::new(), RandomState::default(), now_ms());
        self.scan(&from_start(name, partitions), |partition, record| {
            if let Some((_, write)) = changelog::read(record).filter(|(owner, _)| *owner == node) {
                let key = hasher.hash_one((partition.number, &write.key));
                if write.value_at(now).is_some() {
                    keys.insert(key)
                } else {
                    keys.remove(&key)
                };
            }
            if keys.len() < ENOUGH_KEYS {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        Ok(!keys.is_empty())
    }
}

/// The beginnings of a topic's first so many partitions.
pub fn from_start(topic: &str, partitions: usize) -> Vec<(PartitionId, Offset)> {
    PartitionId::all(topic, partitions).into_iter().map(|it| (it, Offset::Beginning)).collect()
}
