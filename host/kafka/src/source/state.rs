//! Getting a partition's state ready, before its lane opens.
//!
//! With a changelog, the state is restored from it, and any that was local is then uploaded to it.
//! With `state: local`, it is restored only if the partition's last owner used a changelog.

use std::sync::Arc;
use std::time::Instant;

use headrace_connector::Intake;
use headrace_core::Writes;

use super::KafkaSource;
use super::placement::Placements;
use crate::changelog::{Cache, Changelog, Restored, Restorer, Upload, Uploader};
use crate::client::health::STALL;
use crate::client::offsets::Commit;
use crate::client::properties::Connection;
use crate::crossing::Names;
use crate::stamp::Stamp;
use crate::transaction::TransactionalCommitter;
use crate::{PartitionId, StateHome};

pub struct StateLoader {
    home: StateHome,
    connection: Connection,
    intake: Arc<dyn Intake>,
    cache: Cache,
    /// With `state: local`, the restorer is started only when a partition needs it.
    restorer: Option<Restorer>,
    uploader: Option<Uploader>,
    /// Paused partitions whose lanes open when their state is ready.
    loading: Placements,
    last_load: Instant,
    /// With `state: local`, the loading partitions whose state only has to be marked as local.
    unmarked: Vec<PartitionId>,
    /// The loading partitions that have yet to be handed to the restorer.
    unrequested: Vec<PartitionId>,
    /// Why the last step failed.
    fault: Option<String>,
}

impl StateLoader {
    /// Returns `None` if the source feeds no stateful node, or the command keeps no state.
    pub fn new(source: &KafkaSource, intake: Arc<dyn Intake>) -> anyhow::Result<Option<Self>> {
        let KafkaSource { config, needs, connection, producer, bookmarks, .. } = source;
        let nodes = needs.stateful.clone();
        let Some(state) = intake.clone().state().filter(|_| !nodes.is_empty()) else {
            return Ok(None);
        };
        let (group, bookmarks) = (config.group.clone(), bookmarks.clone());
        let behind_queues = needs.behind_queues.clone();
        let crossing_log = needs.reads.as_ref().map(|it| Names::of(it).changelog);
        let cache = Cache { group, crossing_log, nodes, behind_queues, state, bookmarks };
        let mut restorer = None;
        if let Some(producer) = producer.as_ref().filter(|_| config.state == StateHome::Changelog) {
            if !source.may_have_transacted(producer)? {
                cache.note_never_cached()?;
            }
            let started =
                Restorer::start(connection, Some(producer), cache.clone(), intake.clone());
            restorer = Some(started?);
        }
        Ok(Some(Self {
            home: config.state,
            connection: connection.clone(),
            intake,
            cache,
            restorer,
            uploader: None,
            loading: Placements::new(),
            last_load: Instant::now(),
            unmarked: Vec::new(),
            unrequested: Vec::new(),
            fault: None,
        }))
    }

    pub fn cache(&self) -> Cache {
        self.cache.clone()
    }

    pub fn upload_through(&mut self, transactions: &TransactionalCommitter) {
        let is_logged = self.home == StateHome::Changelog;
        self.uploader = is_logged.then(|| transactions.uploader(self.cache.clone()));
    }

    pub fn load(&mut self, placements: Placements) {
        if placements.is_empty() {
            return;
        }
        for (partition, placement) in &placements {
            let is_logged =
                [Some(self.home), placement.last_state()].contains(&Some(StateHome::Changelog));
            let next_step = if is_logged { &mut self.unrequested } else { &mut self.unmarked };
            next_step.push(partition.clone());
        }
        self.loading.extend(placements);
        self.last_load = Instant::now();
    }

    /// Returns the partitions whose lanes may open, and what [`Restorer::take`] says to delete.
    pub fn advance(&mut self) -> (Placements, Vec<(PartitionId, Writes)>) {
        let (restored, deletions) = self.restorer.as_mut().map(Restorer::take).unwrap_or_default();
        let mut ready: Vec<_> =
            restored.into_iter().filter_map(|it| self.after_restore(it)).collect();
        self.fault = self.work(&mut ready).err().map(|error| format!("{error:#}"));
        (ready.iter().filter_map(|id| self.loading.remove_entry(id)).collect(), deletions)
    }

    /// Queues the next step for a partition whose restore has ended. Returns the partition if it
    /// needs no further step.
    fn after_restore(&mut self, Restored { input, read, upload }: Restored) -> Option<PartitionId> {
        let placement = self.loading.get(&input)?;
        match (&mut self.uploader, read.zip(upload)) {
            (None, _) => self.unmarked.push(input),
            (Some(uploader), Some(((log, _), deletions))) => {
                let node = &*self.connection.node;
                tracing::info!(node, "carrying the local state of {input} over to {}", log.name);
                // The stamp must not say that the changelog has the state before it has all of it.
                let last = placement.last_stamp.as_ref();
                let stamp = Stamp {
                    state: placement.last_state(),
                    series: last.and_then(|last| last.series),
                    cut: last.and_then(|last| last.cut),
                    ..placement.stamp.clone()
                };
                let commit = Commit::new(&stamp, &placement.finished);
                uploader.add(Upload::new(input, log, commit, deletions));
            }
            (Some(_), None) => return Some(input),
        }
        None
    }

    /// Takes the steps of loading that can fail, and adds the partitions that they complete to
    /// `ready`. The next call repeats a step that failed.
    fn work(&mut self, ready: &mut Vec<PartitionId>) -> anyhow::Result<()> {
        if !self.unrequested.is_empty() {
            let start =
                || Restorer::start(&self.connection, None, self.cache.clone(), self.intake.clone());
            let restorer = self.restorer.take().map_or_else(start, Ok)?;
            let request = |id: PartitionId| {
                let last_state = self.loading.get(&id)?.last_state();
                Some((id, last_state))
            };
            self.restorer
                .insert(restorer)
                .restore(self.unrequested.drain(..).filter_map(request).collect());
        }
        self.cache.mark_local(self.unmarked.iter())?;
        ready.append(&mut self.unmarked);
        while let Some(uploader) = &mut self.uploader
            && let Some(uploaded) = uploader.advance()?
        {
            ready.push(uploaded);
        }
        Ok(())
    }

    pub fn loading(&self) -> impl Iterator<Item = &PartitionId> {
        self.loading.keys()
    }

    pub fn is_loading(&self) -> bool {
        !self.loading.is_empty()
    }

    /// The changelog that a ready partition's state goes to, and the offset up to which it was read.
    pub fn log_of(&self, input: &PartitionId) -> Option<(Changelog, u64)> {
        self.restorer.as_ref()?.log_of(input)
    }

    pub fn deleted_changelog(&self) -> Option<&str> {
        self.restorer.as_ref()?.deleted.as_deref()
    }

    pub fn trouble(&self) -> Option<String> {
        let slow = self.last_load.elapsed() >= STALL;
        (self.fault.clone())
            .or_else(|| self.restorer.as_ref()?.trouble.get())
            .or_else(|| self.uploader.as_ref()?.trouble())
            .or_else(|| slow.then(|| "state is still being read from the changelog".to_owned()))
            .filter(|_| self.is_loading())
    }

    pub fn forget(&mut self, partitions: &[PartitionId]) {
        for partition in partitions {
            self.loading.remove(partition);
            self.restorer.iter_mut().for_each(|restorer| restorer.cancel(partition));
            self.uploader.iter_mut().for_each(|uploader| uploader.cancel(partition));
        }
        self.unmarked.retain(|partition| self.loading.contains_key(partition));
        self.unrequested.retain(|partition| self.loading.contains_key(partition));
    }

    /// Stops the restorer, and waits until it can no longer change the stored state.
    pub fn stop(self) {
        self.restorer.into_iter().for_each(Restorer::stop);
    }
}
