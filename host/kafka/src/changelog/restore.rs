//! Bringing a partition's stored state up to date with its changelog, before its lane opens.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::Context as _;
use headrace_connector::{Intake, SourceState};
use headrace_core::{Write, WriteList, Writes};

use super::Changelog;
use super::cache::Cache;
use super::reader::{Command, Found, Reader, Request, Restored};
use super::scope;
use super::sweep::Expired;
use crate::client::health::Trouble;
use crate::client::properties::Connection;
use crate::{PartitionId, StateHome, now_ms};

/// The source's side of the thread that restores.
pub struct Restorer {
    pub trouble: Trouble,
    /// The name of a changelog that was deleted while it was in use.
    pub deleted: Option<Arc<str>>,
    commands: Sender<Command>,
    found: Receiver<Found>,
    /// The number of the request that each partition waits for. An answer to another is stale.
    wanted: HashMap<PartitionId, u64>,
    requests: u64,
    /// The changelog of each partition that has been restored, and how far it was read.
    read: HashMap<PartitionId, (Changelog, u64)>,
    cache: Cache,
    state: Arc<dyn SourceState>,
}

impl Restorer {
    /// Starts the thread. `writer` is the connection that writes the changelogs, or `None` if they
    /// are only read.
    pub fn start(
        connection: &Connection,
        writer: Option<&Connection>,
        cache: Cache,
        intake: Arc<dyn Intake>,
    ) -> anyhow::Result<Self> {
        let state = intake.clone().state().context("this command keeps no state")?;
        let ((commands, inbox), (outbox, found)) = (channel(), channel());
        let (trouble, channels) = (Trouble::default(), (&commands, outbox));
        let reader =
            Reader::new(connection, writer, cache.clone(), intake, trouble.clone(), channels)?;
        headrace_threads::spawn("kafka-restore", move || reader.run(&inbox))?;
        Ok(Self {
            trouble,
            deleted: None,
            commands,
            found,
            wanted: HashMap::new(),
            requests: 0,
            read: HashMap::new(),
            cache,
            state,
        })
    }

    /// Asks for these partitions to be restored. Each comes with where its last owner kept its
    /// state, if that is known.
    pub fn restore(&mut self, partitions: Vec<(PartitionId, Option<StateHome>)>) {
        self.requests += 1;
        let number = self.requests;
        self.wanted.extend(partitions.iter().map(|(input, _)| (input.clone(), number)));
        let request = |(input, last_state)| (input, Request { number, last_state });
        let _ = self.commands.send(Command::Restore(partitions.into_iter().map(request).collect()));
    }

    pub fn cancel(&mut self, partition: &PartitionId) {
        self.wanted.remove(partition);
        self.read.remove(partition);
        let _ = self.commands.send(Command::Cancel(partition.clone()));
    }

    /// Returns the partitions whose state has become ready, and deletions of expired keys for the
    /// changelog. The flow has no value for those keys now, so the deletions must be committed
    /// before the writes of any later cut.
    pub fn take(&mut self) -> (Vec<Restored>, Vec<(PartitionId, Writes)>) {
        let (mut ready, mut deletions) = (Vec::new(), Vec::new());
        while let Ok(found) = self.found.try_recv() {
            match found {
                Found::Restored(restored, request)
                    if self.wanted.get(&restored.input) == Some(&request) =>
                {
                    self.wanted.remove(&restored.input);
                    self.read.extend(restored.read.clone().map(|it| (restored.input.clone(), it)));
                    ready.push(restored);
                }
                Found::Expired(expired) if !self.wanted.contains_key(&expired.input) => {
                    deletions.extend(self.still_gone(expired));
                }
                Found::Deleted(name) => self.deleted = Some(name),
                Found::Restored(..) | Found::Expired(_) => {}
            }
        }
        (ready, deletions)
    }

    /// The changelog of a restored partition, and the offset up to which it was read.
    pub fn log_of(&self, input: &PartitionId) -> Option<(Changelog, u64)> {
        self.read.get(input).cloned()
    }

    /// The deletions of those keys that have not been written again.
    fn still_gone(&self, Expired { input, deletions }: Expired) -> Vec<(PartitionId, Writes)> {
        // The stored state says nothing of a node that the flow no longer has.
        let own = deletions.into_iter().filter(|(node, _)| self.cache.has_node(node));
        let gone = |(node, writes): (String, Vec<Write>)| {
            let scope = scope(&node, &input);
            let keys: Vec<_> = writes.iter().map(|write| &write.key[..]).collect();
            // Unstored writes are checked first. In the other order, a write that was stored
            // between the two checks would be missed by both.
            let unstored = self.state.has_unstored(&scope, &keys);
            let stored = self.cache.state.get(&scope, &keys, now_ms()).ok()?;
            let mut found = unstored.into_iter().zip(stored);
            let gone = writes.iter().filter(|_| found.next() == Some((false, None)));
            let writes: WriteList = gone.cloned().collect();
            (!writes.is_empty()).then(|| (input.clone(), Writes { scope, writes }))
        };
        own.filter_map(gone).collect()
    }

    /// Stops the thread, and waits until it can no longer change the stored state.
    pub fn stop(self) {
        let _ = self.commands.send(Command::Stop);
        self.found.iter().for_each(drop);
    }
}

impl Drop for Restorer {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Stop);
    }
}
