//! Bringing a partition's stored state up to date with its changelog, before its lane opens.
//!
//! The stored state is ahead of the changelog whenever a cut is uncommitted. So it is trusted only
//! if the partition's last tenure here ended with everything committed, which a bookmark records.
//! Otherwise it is wiped and read again.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use headrace_core::{StateStore, Writes};
use serde::{Deserialize, Serialize};

use super::reader::{Command, Found, Reader};
use super::sweep::Expired;
use super::{changelog, now_ms, scope};
use crate::kafka::health::Trouble;
use crate::kafka::properties::Connection;
use crate::kafka::{PartitionId, offsets};
use crate::{Bookmarks, CuttingIntake};

/// Kafka keeps a tombstone for a day by default. A cache that is older could miss a deletion.
const CACHE_LIFE_MS: i64 = 12 * 60 * 60 * 1000;

/// The source's side of the thread that restores.
pub struct Restorer {
    pub trouble: Trouble,
    commands: Sender<Command>,
    found: Receiver<Found>,
    state: Arc<dyn StateStore>,
    /// The number of the request that each partition waits for. An answer to another is stale.
    wanted: HashMap<PartitionId, u64>,
    requests: u64,
    /// How far the changelog of each partition was read when it was restored.
    read_to: offsets::Offsets,
    cache: Cache,
}

/// Knows how far the stored state can be trusted.
#[derive(Clone)]
pub(super) struct Cache {
    pub group: String,
    pub nodes: Vec<String>,
    bookmarks: Arc<dyn Bookmarks>,
}

/// The stored state of these nodes is that of the changelog up to `offset`, or of a later point.
#[derive(Serialize, Deserialize)]
struct Clean {
    offset: u64,
    at_ms: i64,
    nodes: Vec<String>,
}

impl Cache {
    /// For each changelog partition, where to go on from, if the stored state can be trusted. That
    /// trust is used up, since the state may now run ahead again.
    pub fn claim(
        &self,
        logs: &[PartitionId],
        ends: &offsets::Offsets,
    ) -> anyhow::Result<Vec<Option<u64>>> {
        let saved: HashMap<_, _> = self.bookmarks.load()?.into_iter().collect();
        let names = logs.iter().map(ToString::to_string).filter(|name| saved.contains_key(name));
        let removals: Vec<_> = names.map(|name| (name, None)).collect();
        if !removals.is_empty() {
            self.bookmarks.save(&removals)?;
        }
        let trusted = |log: &PartitionId| {
            let clean: Clean = serde_json::from_slice(saved.get(&log.to_string())?).ok()?;
            let holds = now_ms() - clean.at_ms < CACHE_LIFE_MS
                && clean.offset <= *ends.get(log)?
                && self.nodes.iter().all(|node| clean.nodes.contains(node));
            holds.then_some(clean.offset)
        };
        Ok(logs.iter().map(trusted).collect())
    }
}

impl Restorer {
    pub fn start(
        connection: &Connection,
        group: &str,
        nodes: &[Arc<str>],
        bookmarks: Arc<dyn Bookmarks>,
        intake: Arc<dyn CuttingIntake>,
    ) -> anyhow::Result<Self> {
        let ((commands, inbox), (outbox, found)) = (channel(), channel());
        let nodes = nodes.iter().map(ToString::to_string).collect();
        let (cache, state) = (Cache { group: group.to_owned(), nodes, bookmarks }, intake.state());
        let trouble = Trouble::default();
        let reader =
            Reader::new(connection, cache.clone(), intake, trouble.clone(), (&commands, outbox))?;
        std::thread::Builder::new()
            .name("kafka-restore".into())
            .spawn(move || reader.run(&inbox))?;
        Ok(Self {
            trouble,
            commands,
            found,
            state,
            wanted: HashMap::new(),
            requests: 0,
            read_to: offsets::Offsets::new(),
            cache,
        })
    }

    pub fn restore(&mut self, partitions: Vec<PartitionId>) {
        self.requests += 1;
        self.wanted.extend(partitions.iter().map(|partition| (partition.clone(), self.requests)));
        let _ = self.commands.send(Command::Restore(partitions, self.requests));
    }

    pub fn cancel(&mut self, partition: &PartitionId) {
        self.wanted.remove(partition);
        self.read_to.remove(partition);
        let _ = self.commands.send(Command::Cancel(partition.clone()));
    }

    /// The partitions whose state has become ready, and deletions for the changelog. Those are of
    /// keys that the stored state lacks now, so they belong after all the writes taken so far, and
    /// before any other.
    pub fn take(&mut self) -> (Vec<PartitionId>, Vec<Writes>) {
        let (mut restored, mut deletions) = (Vec::new(), Vec::new());
        while let Ok(found) = self.found.try_recv() {
            match found {
                Found::Restored { input, request, offset }
                    if self.wanted.get(&input) == Some(&request) =>
                {
                    self.wanted.remove(&input);
                    self.read_to.insert(input.clone(), offset);
                    restored.push(input);
                }
                Found::Expired(expired) if !self.wanted.contains_key(&expired.input) => {
                    deletions.extend(self.still_gone(expired));
                }
                Found::Restored { .. } | Found::Expired(_) => {}
            }
        }
        (restored, deletions)
    }

    fn still_gone(&self, Expired { input, deletions }: Expired) -> impl Iterator<Item = Writes> {
        // The stored state says nothing of a node that the flow no longer has.
        let own = deletions.into_iter().filter(|(node, _)| self.cache.nodes.contains(node));
        own.filter_map(move |(node, mut writes)| {
            let scope = scope(&node, &input);
            let keys: Vec<_> = writes.iter().map(|write| &write.key[..]).collect();
            let mut values = self.state.get(&scope, &keys, now_ms()).ok()?.into_iter();
            writes.retain(|_| values.next() == Some(None));
            (!writes.is_empty()).then_some(Writes { scope, writes })
        })
    }

    /// Notes that the stored state of these partitions is all committed, and where our last write
    /// to each ends. If that fails, their next restore takes longer.
    ///
    /// The changelog's own end will not do: a host that was frozen may not know yet that another
    /// has taken over and written more.
    pub fn keep(&self, written_to: &offsets::Offsets) {
        let clean = |(input, &written): (&PartitionId, &u64)| {
            let offset = written.max(self.read_to.get(input).copied().unwrap_or(0));
            let log = changelog::partition(&self.cache.group, input);
            let clean = Clean { offset, at_ms: now_ms(), nodes: self.cache.nodes.clone() };
            (log.to_string(), serde_json::to_vec(&clean).ok())
        };
        if !written_to.is_empty()
            && let Err(fault) =
                self.cache.bookmarks.save(&written_to.iter().map(clean).collect::<Vec<_>>())
        {
            tracing::debug!("the stored state will be restored again: {fault}");
        }
    }
}

impl Drop for Restorer {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Stop);
    }
}
