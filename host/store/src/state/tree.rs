//! One node's LSM tree, and its upkeep: flushes, compactions and the removal of expired keys.

use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::thread::JoinHandle;
use std::time::Instant;

use bytes::Bytes;
use lsm_tree::compaction::filter::Context;
use lsm_tree::compaction::{CompactionFilter, Factory, ItemAccessor, Leveled, Verdict};
use lsm_tree::config::{
    BloomConstructionPolicy, CompressionPolicy, FilterPolicy, FilterPolicyEntry, PinningPolicy,
};
use lsm_tree::{
    AbstractTree, AnyTree, Config, Guard, InternalValue, SeqNo, SequenceNumberCounter, ValueType,
};
use parking_lot::{Mutex, RwLock};

use super::recent::Recent;
use super::{Place, entry};
use crate::database::{Durability, Purpose};
use crate::error::{At, Cause, Error, Result};
use crate::folder;

/// Nobody reads an older version than the newest, so none needs to be kept.
const NEWEST: SeqNo = SeqNo::MAX;
/// Writes stay in memory up to this size, which also bounds what a start must apply.
const RECENT: u64 = 16 << 20;
/// Less than this is quicker to apply at the next start than to keep as a file of its own.
const FLUSHED_AT_CLOSE: u64 = 1 << 20;
const TABLE: u64 = 32 << 20;
/// Each flush adds a run that every lookup must consult. So many are merged at once.
const MERGED_RUNS: u8 = 8;
/// With so many, writes wait for the merge.
const MAX_RUNS: usize = 24;
/// The least rest between two searches for expired keys in a tree that is over its limit.
const SWEEP_WHEN_FULL_MS: i64 = 60 * 1000;
const DAY_MS: i64 = 24 * 60 * 60 * 1000;

pub(super) struct Tree {
    place: Place,
    id: i64,
    path: PathBuf,
    /// Its own memtable is not used: a skip list is large, and slow to say that a key is missing.
    tree: AnyTree,
    recent: RwLock<Recent>,

    sequence: SequenceNumberCounter,
    /// The time of the last store, which is what expiry goes by.
    now_ms: Arc<AtomicI64>,
    swept: Mutex<Swept>,
    /// When being over the limit may next start a sweep.
    next_sweep_ms: AtomicI64,

    /// A thread exists only while there is something to compact.
    compaction: Mutex<Option<JoinHandle<Result<()>>>>,
}

/// The last compaction of the whole tree.
#[derive(Clone, Copy)]
pub(super) struct Swept {
    pub size: i64,
    pub at_ms: i64,
}

impl Tree {
    pub fn create(place: Place, id: i64, now_ms: i64) -> Result<Arc<Self>> {
        let tree = Self::load(place, id, Swept { size: 0, at_ms: now_ms })?;
        folder::sync(&tree.place.folder).at("write", &tree.path)?;
        Ok(tree)
    }

    pub fn open(place: Place, id: i64, swept: Swept) -> Result<Arc<Self>> {
        // Without this file, the library would start an empty tree.
        let path = place.path(id);
        if !path.join("current").exists() {
            return Err(Cause::damaged("a node's state is missing").at("open", &path));
        }
        Self::load(place, id, swept)
    }

    fn load(place: Place, id: i64, swept: Swept) -> Result<Arc<Self>> {
        let (path, sequence) = (place.path(id), SequenceNumberCounter::default());
        let now_ms = Arc::new(AtomicI64::new(i64::MIN));
        let bloom = |bits| FilterPolicyEntry::Bloom(BloomConstructionPolicy::BitsPerKey(bits));
        // The first level's filters and indexes stay in memory. The rest pass through the cache,
        // in small parts, so that memory does not grow with the state.
        let (first_level, other_levels) = ([true, false], [false, true]);
        let tree = Config::new(&path, sequence.clone(), SequenceNumberCounter::default())
            .use_cache(place.cache.clone())
            .filter_policy(FilterPolicy::new([bloom(16.0), bloom(12.0)]))
            .filter_block_pinning_policy(PinningPolicy::new(first_level))
            .index_block_pinning_policy(PinningPolicy::new(first_level))
            .filter_block_partitioning_policy(PinningPolicy::new(other_levels))
            .index_block_partitioning_policy(PinningPolicy::new(other_levels))
            .data_block_compression_policy(CompressionPolicy::disabled())
            .with_compaction_filter_factory(Some(Arc::new(Expiry(now_ms.clone()))))
            .open()
            .at("open", &path)?;
        sequence.fetch_max(tree.get_highest_persisted_seqno().map_or(0, |last| last + 1));
        let next_sweep_ms = AtomicI64::new(swept.at_ms + SWEEP_WHEN_FULL_MS);
        let (swept, (compaction, recent)) = (swept.into(), Default::default());
        Ok(Arc::new(Self {
            place,
            id,
            path,
            tree,
            recent,
            sequence,
            now_ms,
            swept,
            next_sweep_ms,
            compaction,
        }))
    }

    pub fn id(&self) -> i64 {
        self.id
    }

    pub fn size(&self) -> u64 {
        self.tree.disk_space() + self.recent_size()
    }

    fn recent_size(&self) -> u64 {
        self.recent.read().size() as u64
    }

    /// The guest's bytes, unless the key is missing or has expired.
    pub fn get(&self, key: &[u8], now_ms: i64) -> Result<Option<Bytes>> {
        let live = |stored: &[u8]| entry::value(stored, now_ms).map(Bytes::copy_from_slice);
        if let Some(stored) = self.recent.read().get(key) {
            return Ok(live(stored));
        }
        Ok(self.tree.get(key, NEWEST).at("read", &self.path)?.and_then(|stored| live(&stored)))
    }

    /// Visits each key from `start` on with its stored value, in order, for as long as `visit` says.
    pub fn visit(
        &self,
        start: Bound<&[u8]>,
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()> {
        let recent = self.recent.read();
        let mut newer = recent.range(start).peekable();
        for found in self.tree.range::<&[u8], _>((start, Bound::Unbounded), NEWEST, None) {
            let (key, stored) = found.into_inner().at("read", &self.path)?;
            while let Some((earlier, stored)) = newer.next_if(|(newer, _)| *newer < &key[..]) {
                if !visit(earlier, stored) {
                    return Ok(());
                }
            }
            let replaced = newer.next_if(|(newer, _)| *newer == &key[..]);
            if !visit(&key, replaced.map_or(&stored[..], |(_, stored)| stored)) {
                return Ok(());
            }
        }
        newer.all(|(key, stored)| visit(key, stored));
        Ok(())
    }

    /// Takes a row of `state_writes` into memory.
    pub fn apply(&self, row: &[u8]) -> Result<(), Cause> {
        let mut recent = self.recent.write();
        entry::for_each_change(row, |key, stored| recent.set(key, stored))
    }

    /// Comes before a store, so that a disk that takes nothing stops the writes, and memory does
    /// not grow.
    pub fn make_room(self: &Arc<Self>, now_ms: i64) -> Result<()> {
        self.now_ms.store(now_ms, Ordering::Relaxed);
        let overdue = self.tree.l0_run_count() >= MAX_RUNS;
        let full = self.recent_size() >= RECENT;
        if full && !overdue {
            match self.flush() {
                // These writes may be what lets a backlog finish, and make room.
                Err(Error::Full(_)) if self.recent_size() < 4 * RECENT => return Ok(()),
                flushed => flushed?,
            }
        }
        if full || overdue {
            self.in_background(overdue, Self::compact)?;
        }
        Ok(())
    }

    /// Starts to remove all expired keys, unless that was done just now.
    pub fn sweep_in_background(self: &Arc<Self>, now_ms: i64) -> Result<()> {
        if now_ms < self.next_sweep_ms.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.next_sweep_ms.store(now_ms + SWEEP_WHEN_FULL_MS, Ordering::Relaxed);
        self.now_ms.store(now_ms, Ordering::Relaxed);
        self.flush()?;
        self.in_background(false, move |tree| {
            let began = Instant::now();
            tree.require_room(tree.tree.disk_space())?;
            tree.sweep(now_ms)?;
            // However large it is, it has the disk for a tenth of the time at most.
            let next_ms = now_ms + 10 * began.elapsed().as_millis() as i64;
            tree.next_sweep_ms.fetch_max(next_ms, Ordering::Relaxed);
            Ok(())
        })
    }

    pub fn close(&self) -> Result<()> {
        let worthwhile = self.recent_size() >= FLUSHED_AT_CLOSE;
        if worthwhile && self.tree.l0_run_count() < MERGED_RUNS.into() {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        // A flush that fails leaves its file until the next start.
        self.require_room(self.recent_size())?;
        self.write_run(&self.recent.read()).at("write", &self.path)?;
        self.recent.write().clear();
        self.place.database.write(Durability::Written, |db| {
            Ok(db.execute("DELETE FROM state_writes WHERE tree = ?", [self.id]).map(drop)?)
        })
    }

    /// Adds all of the writes to the tree, as its newest files, or none.
    fn write_run(&self, recent: &Recent) -> lsm_tree::Result<()> {
        let sequence = self.sequence.next();
        let entries = recent.sorted().map(|(key, stored)| {
            let kind = if stored.is_empty() { ValueType::Tombstone } else { ValueType::Value };
            Ok(InternalValue::from_components(key, stored, sequence, kind))
        });
        match self.tree.flush_to_tables(entries)? {
            Some((tables, _)) if !tables.is_empty() => {
                self.tree.register_tables(&tables, None, None, &[], NEWEST)
            }
            _ => Ok(()),
        }
    }

    fn require_room(&self, bytes: u64) -> Result<()> {
        self.place.database.require_free(bytes, Purpose::Progress)
    }

    /// Starts `work` unless a compaction is running. With `wait`, that one is waited for.
    fn in_background(
        self: &Arc<Self>,
        wait: bool,
        work: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let mut running = self.compaction.lock();
        if let Some(last) = running.take_if(|thread| wait || thread.is_finished()) {
            match last.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                Err(error) if wait => return Err(error),
                Err(error) => tracing::warn!("state is not being compacted: {error}"),
                Ok(()) => {}
            }
        }
        if running.is_none() {
            let tree = self.clone();
            let thread = std::thread::Builder::new().name("state".into());
            *running = Some(thread.spawn(move || work(&tree)).at("compact", &self.path)?);
        }
        Ok(())
    }

    fn compact(&self) -> Result<()> {
        // Keys that rise with time are never merged again, so their expiry would go unnoticed.
        // Sweeping when the size has doubled costs each key about one more write.
        let (last, now_ms) = (*self.swept.lock(), self.now_ms.load(Ordering::Relaxed));
        let size = self.tree.disk_space();
        let due = size >= 2 * (last.size as u64).max(TABLE) || now_ms - last.at_ms >= DAY_MS;
        if due && self.require_room(size).is_ok() {
            return self.sweep(now_ms);
        }

        let strategy = Leveled::default().with_l0_threshold(MERGED_RUNS);
        let strategy = Arc::new(strategy.with_table_target_size(TABLE));
        self.require_room(size.min(TABLE * u64::from(MERGED_RUNS)))?;
        let mut before = None;
        while before != Some(self.shape()) {
            before = Some(self.shape());
            self.tree.compact(strategy.clone(), NEWEST).at("write", &self.path)?;
        }
        Ok(())
    }

    fn sweep(&self, now_ms: i64) -> Result<()> {
        self.tree.major_compact(TABLE, NEWEST).at("write", &self.path)?;
        let swept = Swept { size: self.tree.disk_space() as i64, at_ms: now_ms };
        *self.swept.lock() = swept;
        self.place.database.write(Durability::Written, |db| {
            const SWEPT: &str = "UPDATE state_trees SET swept_size = ?, swept_at = ? WHERE id = ?";
            Ok(db.execute(SWEPT, (swept.size, swept.at_ms, self.id)).map(drop)?)
        })
    }

    /// The number of tables in each level.
    fn shape(&self) -> Vec<usize> {
        (0..).map_while(|level| self.tree.level_table_count(level)).collect()
    }
}

/// Leaves expired keys out of whatever is compacted.
struct Expiry(Arc<AtomicI64>);

impl Factory for Expiry {
    fn name(&self) -> &str {
        "expiry"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        Box::new(Self(self.0.clone()))
    }
}

impl CompactionFilter for Expiry {
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &Context) -> lsm_tree::Result<Verdict> {
        let alive = entry::value(&item.value()?, self.0.load(Ordering::Relaxed)).is_some();
        Ok(if alive { Verdict::Keep } else { Verdict::Remove })
    }
}
