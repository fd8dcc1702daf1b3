//! Deciding, for each partition, how far the state in the data directory can be trusted.
//!
//! That state is either the only copy, because the partition was read with `state: local`, or a
//! cache of a changelog. A write is stored only after it is committed to the changelog, so a cache
//! is never ahead, and after a crash only the changelog's tail has to be read. A bookmark for each
//! partition, its [`Mark`], records which of the two it is, and where that tail begins.

use std::collections::HashMap;
use std::sync::Arc;

use headrace_connector::{BookmarkChange, Bookmarks};
use headrace_core::{StateStore, Write, Writes};
use serde::{Deserialize, Serialize};

use super::scope;
use crate::changelog::{self, Changelog};
use crate::client::topic_id::TopicId;
use crate::{PartitionId, StateHome, now_ms};

const MARK: &str = "state/";
/// Headrace 0.1.0 marked no state as local. This bookmark says that the source had never used a
/// changelog in this data directory, so that whatever has no mark must be local.
const UNMARKED_IS_LOCAL: &str = "unmarked-state-is-local";
const WIPE_PAGE: usize = 50_000;

#[derive(Clone)]
pub struct Cache {
    pub group: String,
    /// If the source reads a crossing, the name of that crossing's changelog.
    pub crossing_log: Option<String>,
    /// The nodes whose state follows the source's partitions.
    pub nodes: Vec<Arc<str>>,
    /// The stateful nodes at or after a durable queue, whose state stays in this data directory.
    pub behind_queues: Vec<Arc<str>>,
    pub state: Arc<dyn StateStore>,
    pub bookmarks: Arc<dyn Bookmarks>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Mark {
    Local,
    Cached {
        group: String,
        changelog: TopicId,
        clean: Option<Clean>,
        /// The nodes whose state is local all the same, since a durable queue comes before them.
        local: Vec<Arc<str>>,
    },
}

/// The stored state of these nodes is that of the changelog up to `offset`, or of a later point.
#[derive(Serialize, Deserialize)]
struct Clean {
    offset: u64,
    at_ms: i64,
    nodes: Vec<Arc<str>>,
}

/// How to bring a partition's stored state and its changelog together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    /// The cache is good up to this offset of the changelog.
    Resume(u64),
    /// The stored state is wiped, and the whole changelog is read.
    Reload,
    /// The stored state is local, and another host may have gone on without it. The two are merged,
    /// and the changelog's value wins where both have a key.
    Merge,
    /// The stored state is local, and the changelog has not been used since. The stored state
    /// replaces all that the changelog holds.
    Overwrite,
}

/// What a plan depends on, besides the data directory.
pub struct Situation<'a> {
    pub input: &'a PartitionId,
    pub log: &'a Changelog,
    /// Where the partition's changelog ends.
    pub end: u64,
    /// Where the partition's last owner kept its state, if that is known.
    pub last_state: Option<StateHome>,
}

type Saved = HashMap<String, Vec<u8>>;

impl Cache {
    pub fn has_node(&self, name: &str) -> bool {
        self.nodes.iter().any(|node| **node == *name)
    }

    /// Records that state without a mark is local. Call it only if the source has never committed
    /// in transactions from this data directory, as far as its transactional id shows.
    pub fn note_never_cached(&self) -> anyhow::Result<()> {
        let saved = self.load()?;
        if !saved.contains_key(UNMARKED_IS_LOCAL) && !saved.keys().any(|it| changelog::is_one(it)) {
            self.bookmarks.save(&[(UNMARKED_IS_LOCAL.to_owned(), Some(Vec::new()))])?;
        }
        Ok(())
    }

    /// Makes a plan for each partition, and wipes the state that is of no use.
    pub fn prepare(&self, situations: &[Situation<'_>]) -> anyhow::Result<Vec<Plan>> {
        let (saved, mut plans, mut marks) = (self.load()?, Vec::new(), Vec::new());
        for situation @ &Situation { input, log, .. } in situations {
            let plan = self.plan(situation, &saved)?;
            plans.push(plan);
            match plan {
                Plan::Resume(_) => {}
                Plan::Reload => marks.push((input, self.cached(log, None))),
                Plan::Merge | Plan::Overwrite => marks.push((input, Mark::Local)),
            }
        }
        self.save(marks)?;
        let useless = situations.iter().zip(&plans).filter(|(_, plan)| **plan == Plan::Reload);
        useless
            .into_iter()
            .try_for_each(|(situation, _)| self.wipe(situation.input, self.nodes.iter()))?;
        Ok(plans)
    }

    /// Marks these partitions' stored state as local. Call this before a lane with `state: local`
    /// can store anything.
    pub fn mark_local<'a>(
        &self,
        inputs: impl Iterator<Item = &'a PartitionId>,
    ) -> anyhow::Result<()> {
        self.save(inputs.map(|input| (input, Mark::Local)))
    }

    /// Marks a partition's stored state as a cache. Call this once all of its local state is
    /// committed to the changelog.
    pub fn mark_cached(&self, input: &PartitionId, log: &Changelog) -> anyhow::Result<()> {
        self.save([(input, self.cached(log, None))])
    }

    /// The bookmarks that say that a partition's stored state has all of its changelog up to `offset`.
    pub fn mark_of_copy(
        &self,
        input: &PartitionId,
        log: &Changelog,
        offset: u64,
    ) -> [BookmarkChange; 2] {
        let clean = Clean { offset, at_ms: now_ms(), nodes: self.nodes.clone() };
        self.changes(input, &self.cached(log, Some(clean)))
    }

    /// Whether this host has used the topic with this id as the changelog of the input topic.
    pub fn has_used(&self, input: &str, id: &TopicId) -> anyhow::Result<bool> {
        let prefix = format!("{MARK}{input}/");
        let mut marks = self.load()?.into_iter().filter(|(name, _)| name.starts_with(&prefix));
        Ok(marks.any(|(_, mark)| match serde_json::from_slice(&mark) {
            Ok(Mark::Cached { group, changelog, .. }) => group == self.group && changelog == *id,
            _ => false,
        }))
    }

    fn plan(&self, situation: &Situation<'_>, saved: &Saved) -> anyhow::Result<Plan> {
        let &Situation { input, log, end, last_state } = situation;
        let mark = saved.get(&format!("{MARK}{input}")).map(|mark| serde_json::from_slice(mark));
        let is_local = match mark {
            Some(Ok(Mark::Local)) if last_state == Some(StateHome::Local) => {
                return Ok(Plan::Overwrite);
            }
            Some(Ok(Mark::Local)) => true,
            // A durable queue has been removed, so nodes with local state now follow the partition.
            // Wiping the other nodes' cached state leaves only local state.
            Some(Ok(Mark::Cached { group, changelog, local, .. }))
                if local.iter().any(|it| self.has_node(it)) =>
            {
                self.save([(
                    input,
                    Mark::Cached { group, changelog, clean: None, local: local.clone() },
                )])?;
                self.wipe(input, self.nodes.iter().filter(|node| !local.contains(node)))?;
                true
            }
            Some(Ok(Mark::Cached { changelog, clean: Some(clean), .. }))
                if changelog == log.id
                    && (0..log.cache_life_ms).contains(&(now_ms() - clean.at_ms))
                    && clean.offset <= end
                    && self.nodes.iter().all(|node| clean.nodes.contains(node)) =>
            {
                return Ok(Plan::Resume(clean.offset));
            }
            Some(_) => false,
            // Headrace 0.1.0 did not record the id of a clean cache's changelog, so the cache is
            // reloaded. But if the changelog's name has gone to another flow, the cache is the only
            // copy, and counts as local.
            None if saved.contains_key(&self.released_mark(input)) => {
                *log.name != changelog::usual_name(&self.group, &input.topic)
            }
            None => saved.contains_key(UNMARKED_IS_LOCAL),
        };
        Ok(if is_local && self.has_state(input)? { Plan::Merge } else { Plan::Reload })
    }

    fn has_state(&self, input: &PartitionId) -> anyhow::Result<bool> {
        for node in &self.nodes {
            if !self.state.scan(&scope(node, input), &[], None, 1, now_ms())?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn wipe<'a>(
        &self,
        input: &PartitionId,
        nodes: impl Iterator<Item = &'a Arc<str>>,
    ) -> anyhow::Result<()> {
        for node in nodes {
            let (scope, mut after) = (scope(node, input), None::<bytes::Bytes>);
            loop {
                // Scanning at time 0 includes expired keys, which would otherwise come back if the
                // clock were set back.
                let page = self.state.scan(&scope, &[], after.as_deref(), WIPE_PAGE, 0)?;
                let Some((last, _)) = page.last() else { break };
                after = Some(last.clone());
                let delete = |(key, _)| Write { key, value: None, expires_ms: None };
                let writes = page.into_iter().map(delete).collect();
                self.state.store(&[Writes { scope: scope.clone(), writes }], now_ms())?;
            }
        }
        Ok(())
    }

    fn cached(&self, log: &Changelog, clean: Option<Clean>) -> Mark {
        Mark::Cached {
            group: self.group.clone(),
            changelog: log.id.clone(),
            clean,
            local: self.behind_queues.clone(),
        }
    }

    /// The name of the bookmark with which 0.1.0 marked a clean cache.
    fn released_mark(&self, input: &PartitionId) -> String {
        format!("{}/{}", changelog::usual_name(&self.group, &input.topic), input.number)
    }

    fn changes(&self, input: &PartitionId, mark: &Mark) -> [BookmarkChange; 2] {
        let json = serde_json::to_vec(mark).expect("a mark holds only text and numbers");
        [(format!("{MARK}{input}"), Some(json)), (self.released_mark(input), None)]
    }

    fn load(&self) -> anyhow::Result<Saved> {
        Ok(self.bookmarks.load()?.into_iter().collect())
    }

    fn save<'a>(
        &self,
        marks: impl IntoIterator<Item = (&'a PartitionId, Mark)>,
    ) -> anyhow::Result<()> {
        let changes = marks.into_iter().flat_map(|(input, mark)| self.changes(input, &mark));
        let changes: Vec<_> = changes.collect();
        if !changes.is_empty() {
            self.bookmarks.save(&changes)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
