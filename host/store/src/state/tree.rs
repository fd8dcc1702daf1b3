//! One node's LSM tree, and its upkeep: flushes, compactions and the removal of expired keys.

use std::ops::{Bound, Range};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::Instant;

use bytes::Bytes;
use headrace_core::{Column, scan_start};
use lsm_tree::compaction::filter::Context;
use lsm_tree::compaction::{CompactionFilter, Factory, ItemAccessor, Leveled, Verdict};
use lsm_tree::config::{
    BloomConstructionPolicy, CompressionPolicy, FilterPolicy, FilterPolicyEntry, PinningPolicy,
};
use lsm_tree::{
    AbstractTree, AnyTree, Config, Guard, InternalValue, SeqNo, SequenceNumberCounter, ValueType,
};
use parking_lot::Mutex;

use super::recent::Recent;
use super::recent_lanes::RecentLanes;
use super::{Storage, entry};
use crate::database::{Durability, Purpose};
use crate::error::{At, Cause, Error, Result};
use crate::folder;

/// Nobody reads an older version than the newest, so none needs to be kept.
const NEWEST: SeqNo = SeqNo::MAX;
/// Writes stay in memory up to this size. Keys that are written again and again take little memory, so the writes
/// also leave once their rows, which a start must apply, have twice this size.
const RECENT: u64 = 16 << 20;
/// Closing flushes recent writes only from this size on. Fewer are quick to apply at the next start.
const FLUSHED_AT_CLOSE: u64 = 1 << 20;
const TABLE: u64 = 32 << 20;
/// Each flush adds a run of files that every lookup must consult. A merge starts at this many.
const MERGED_RUNS: u8 = 8;
/// At this many runs, writes wait until the merge is done.
const MAX_RUNS: usize = 24;
/// The least time between two sweeps that a scan, or being over the limit, asks for.
const SWEEP_REST_MS: i64 = 60 * 1000;
const DAY_MS: i64 = 24 * 60 * 60 * 1000;
/// A scan copies at most this much of the recent writes at a time, under their lock.
const COPIED_KEYS: usize = 1024;
const COPIED_BYTES: usize = 256 << 10;
/// However small the tree is, scans may pass over this many bytes of expired entries.
const WORTH_A_SWEEP: u64 = 1 << 20;

pub(super) struct Tree {
    storage: Storage,
    id: i64,
    path: PathBuf,
    /// Its own memtable is not used: a skip list is large, and slow to say that a key is missing.
    tree: AnyTree,
    recent: RecentLanes,

    sequence: SequenceNumberCounter,
    /// The time of the last store, which is what expiry goes by.
    now_ms: Arc<AtomicI64>,
    swept: Mutex<Swept>,
    /// The bytes of expired entries that scans have read since the last sweep.
    passed_over: AtomicU64,
    /// The span of time in which a request for a sweep is ignored. It begins a little before the last
    /// sweep, because sessions ask in any order. A time before it means that the clock was set back.
    rest_ms: Mutex<Range<i64>>,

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
    pub fn create(storage: Storage, id: i64, now_ms: i64) -> Result<Arc<Self>> {
        let tree = Self::load(storage, id, Swept { size: 0, at_ms: now_ms })?;
        folder::sync(&tree.storage.folder).at("write", &tree.path)?;
        Ok(tree)
    }

    pub fn open(storage: Storage, id: i64, swept: Swept) -> Result<Arc<Self>> {
        // Without this file, the library would start an empty tree.
        let path = storage.path(id);
        if !path.join("current").exists() {
            return Err(Cause::damaged("a node's state is missing").at("open", &path));
        }
        Self::load(storage, id, swept)
    }

    fn load(storage: Storage, id: i64, swept: Swept) -> Result<Arc<Self>> {
        let (path, sequence) = (storage.path(id), SequenceNumberCounter::default());
        let now_ms = Arc::new(AtomicI64::new(i64::MIN));
        let bloom = |bits| FilterPolicyEntry::Bloom(BloomConstructionPolicy::BitsPerKey(bits));
        // The first level's filters and indexes stay in memory. The rest pass through the cache,
        // in small parts, so that memory does not grow with the state.
        let (first_level, other_levels) = ([true, false], [false, true]);
        let tree = Config::new(&path, sequence.clone(), SequenceNumberCounter::default())
            .use_cache(storage.cache.clone())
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
        let rest_ms = Mutex::new(rest_around(swept.at_ms));
        let (swept, (compaction, recent)) = (swept.into(), Default::default());
        Ok(Arc::new(Self {
            storage,
            id,
            path,
            tree,
            recent,
            sequence,
            now_ms,
            swept,
            passed_over: AtomicU64::new(0),
            rest_ms,
            compaction,
        }))
    }

    pub fn id(&self) -> i64 {
        self.id
    }

    pub fn size(&self) -> u64 {
        self.tree.disk_space() + self.recent.memory()
    }

    /// What the recent writes count for against [`RECENT`].
    fn recent_weight(&self) -> u64 {
        self.recent.memory().max(self.recent.applied() / 2)
    }

    /// For each key, the guest's bytes, unless the key is missing or has expired.
    pub fn get(&self, lane: &str, keys: &[&[u8]], now_ms: i64) -> Result<Vec<Option<Bytes>>> {
        let live = |stored: &[u8]| entry::value(stored, now_ms).map(Bytes::copy_from_slice);
        let of_recent =
            |recent: &Recent| keys.iter().map(|key| recent.get(key).map(live)).collect();
        let known = self.recent.read(lane, of_recent).unwrap_or_else(|| vec![None; keys.len()]);
        // The files are asked second, because a flush adds its files before it forgets the recent writes.
        if known.iter().all(Option::is_some) || self.tree.table_count() == 0 {
            return Ok(known.into_iter().map(Option::flatten).collect());
        }
        let mut stored_key = entry::key(lane, &[]);
        let lane_length = stored_key.len();
        let complete = |(key, known): (&&[u8], Option<_>)| {
            if let Some(value) = known {
                return Ok(value);
            }
            stored_key.truncate(lane_length);
            stored_key.extend_from_slice(key);
            let stored = self.tree.get(&stored_key, NEWEST).at("read", &self.path)?;
            Ok(stored.and_then(|stored| live(&stored)))
        };
        keys.iter().zip(known).map(complete).collect()
    }

    /// Whether any lane has a key that is neither deleted nor expired.
    pub fn has_any(&self, now_ms: i64) -> Result<bool> {
        let is_live = |stored: &[u8]| entry::value(stored, now_ms).is_some();
        if self.recent.has_value(is_live) {
            return Ok(true);
        }
        for found in self.tree.iter(NEWEST, None) {
            let (key, stored) = found.into_inner().at("read", &self.path)?;
            let (lane, key) = entry::split_key(&key).at("read", &self.path)?;
            if is_live(&stored) && self.get(lane, &[key], now_ms)?[0].is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Visits each of a lane's keys that starts with `prefix`, after the key `after`, with its stored value. It
    /// goes in order, for as long as `visit` returns true, which is `expected` to be for about so many keys.
    ///
    /// No lock is held while files are read. For each stretch of keys, the recent writes are copied
    /// before the files are opened, so a flush in between hides none of them.
    pub fn visit(
        &self,
        (lane, prefix): (&str, &[u8]),
        after: Option<&[u8]>,
        expected: usize,
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()> {
        let in_file = |key: &Vec<u8>| entry::key(lane, key);
        let lane_length = entry::key(lane, &[]).len();
        let mut keys = expected.clamp(1, COPIED_KEYS);
        let mut start = scan_start(prefix, after).map(<[u8]>::to_vec);
        let prefix_end = end_of_prefix(&entry::key(lane, prefix));
        if let (Bound::Excluded(start), Bound::Excluded(end)) = (&start, &prefix_end)
            && in_file(start) >= *end
        {
            return Ok(());
        }
        loop {
            let copy =
                |it: &Recent| copy_recent(it, prefix, start.as_ref().map(Vec::as_slice), keys);
            let (newer, last) = self.recent.read_sorted(lane, copy).unwrap_or_default();
            keys = COPIED_KEYS.min(4 * keys);
            let end =
                last.as_ref().map_or_else(|| prefix_end.clone(), |it| Bound::Included(in_file(it)));
            let mut newer = newer.iter().flatten();
            let mut newer = std::iter::from_fn(|| newer.next().zip(newer.next())).peekable();
            for found in self.tree.range((start.as_ref().map(in_file), end), NEWEST, None) {
                let (key, stored) = found.into_inner().at("read", &self.path)?;
                let key = &key[lane_length..];
                while let Some((earlier, stored)) = newer.next_if(|(newer, _)| *newer < key) {
                    if !visit(earlier, stored) {
                        return Ok(());
                    }
                }
                let replaced = newer.next_if(|(newer, _)| *newer == key);
                if !visit(key, replaced.map_or(&stored[..], |(_, stored)| stored)) {
                    return Ok(());
                }
            }
            let goes_on = newer.all(|(key, stored)| visit(key, stored));
            let Some(last) = last.filter(|_| goes_on) else { return Ok(()) };
            start = Bound::Excluded(last);
        }
    }

    /// Notes that a scan has read so many bytes of expired entries. Returns true once scans have
    /// wasted as much as it takes to read the whole tree, since a sweep then costs less than going on.
    pub fn passed_over(&self, bytes: u64) -> bool {
        let wasted = self.passed_over.fetch_add(bytes, Ordering::Relaxed) + bytes;
        wasted >= self.size().max(WORTH_A_SWEEP)
    }

    /// Takes a row of `state_writes` into memory.
    pub fn apply(&self, row: &[u8]) -> Result<(), Cause> {
        self.recent.apply(row)
    }

    /// Flushes the recent writes if they are at their limit. It is called before a store, so that on
    /// a full disk the store fails and the writes do not pile up in memory.
    pub fn make_room(self: &Arc<Self>, now_ms: i64) -> Result<()> {
        self.now_ms.store(now_ms, Ordering::Relaxed);
        let overdue = self.tree.l0_run_count() >= MAX_RUNS;
        let full = self.recent_weight() >= RECENT;
        if full && !overdue {
            match self.flush() {
                // Storing these writes may let a durable queue finish records, which frees space.
                Err(Error::Full(_)) if self.recent_weight() < 4 * RECENT => return Ok(()),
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
        if self.rest_ms.lock().contains(&now_ms) {
            return Ok(());
        }
        *self.rest_ms.lock() = rest_around(now_ms);
        self.now_ms.store(now_ms, Ordering::Relaxed);
        self.flush()?;
        self.in_background(false, move |tree| {
            let began = Instant::now();
            tree.require_room(tree.tree.disk_space())?;
            tree.sweep(now_ms)?;
            // However large the tree is, sweeps take at most a tenth of the time.
            let next_ms = now_ms + 10 * began.elapsed().as_millis() as i64;
            let mut rest_ms = tree.rest_ms.lock();
            rest_ms.end = rest_ms.end.max(next_ms);
            Ok(())
        })
    }

    pub fn close(&self) -> Result<()> {
        let worthwhile = self.recent_weight() >= FLUSHED_AT_CLOSE;
        if worthwhile && self.tree.l0_run_count() < MERGED_RUNS.into() {
            self.flush()?;
        }
        Ok(())
    }

    /// Waits until no compaction is running. What came of the last one is of no interest.
    pub fn await_compaction(&self) {
        let running = self.compaction.lock().take();
        drop(running.map(JoinHandle::join));
    }

    fn flush(&self) -> Result<()> {
        // A flush that fails leaves its file until the next start.
        self.require_room(self.recent.memory())?;
        self.recent.read_all(|writes| self.write_run(writes)).at("write", &self.path)?;
        self.recent.clear(4 * RECENT);
        self.storage.database.write(Durability::Written, |db| {
            Ok(db.execute("DELETE FROM state_writes WHERE tree = ?", [self.id]).map(drop)?)
        })
    }

    /// Adds all of the writes to the tree, as its newest files, or none.
    fn write_run<'a>(&self, writes: impl Iterator<Item = [&'a [u8]; 3]>) -> lsm_tree::Result<()> {
        let sequence = self.sequence.next();
        let mut whole_key = Vec::new();
        let entries = writes.map(|[lane, key, stored]| {
            lane.clone_into(&mut whole_key);
            whole_key.extend_from_slice(key);
            let kind = if stored.is_empty() { ValueType::Tombstone } else { ValueType::Value };
            Ok(InternalValue::from_components(&whole_key[..], stored, sequence, kind))
        });
        match self.tree.flush_to_tables(entries)? {
            Some((tables, _)) if !tables.is_empty() => {
                self.tree.register_tables(&tables, None, None, &[], NEWEST)
            }
            _ => Ok(()),
        }
    }

    fn require_room(&self, bytes: u64) -> Result<()> {
        self.storage.database.require_free(bytes, Purpose::Progress)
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
            *running = Some(
                headrace_threads::spawn("state", move || work(&tree)).at("compact", &self.path)?,
            );
        }
        Ok(())
    }

    fn compact(&self) -> Result<()> {
        // Keys that rise with time are never merged again, so their expiry would go unnoticed.
        // Sweeping when the size has doubled costs each key about one more write.
        let (last, now_ms) = (*self.swept.lock(), self.now_ms.load(Ordering::Relaxed));
        let size = self.tree.disk_space();
        let due =
            size >= 2 * (last.size as u64).max(TABLE) || (now_ms - last.at_ms).abs() >= DAY_MS;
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
        self.passed_over.store(0, Ordering::Relaxed);
        self.storage.database.write(Durability::Written, |db| {
            const SWEPT: &str = "UPDATE state_trees SET swept_size = ?, swept_at = ? WHERE id = ?";
            Ok(db.execute(SWEPT, (swept.size, swept.at_ms, self.id)).map(drop)?)
        })
    }

    /// The number of tables in each level.
    fn shape(&self) -> Vec<usize> {
        (0..).map_while(|level| self.tree.level_table_count(level)).collect()
    }
}

/// Copies the first recent writes of a scan: keys and stored values, in turn. If there may be more, it also
/// returns the last key.
fn copy_recent(
    recent: &Recent,
    prefix: &[u8],
    start: Bound<&[u8]>,
    keys: usize,
) -> (Column, Option<Vec<u8>>) {
    let mut copies = Column::default();
    for (key, stored) in recent.range(start).take_while(|(key, _)| key.starts_with(prefix)) {
        copies.push(Some(key));
        copies.push(Some(stored));
        if copies.len() == 2 * keys || copies.bytes() >= COPIED_BYTES {
            return (copies, Some(key.to_vec()));
        }
    }
    (copies, None)
}

/// The bound that lies just above every key with this prefix.
fn end_of_prefix(prefix: &[u8]) -> Bound<Vec<u8>> {
    match prefix.iter().rposition(|&byte| byte < u8::MAX) {
        Some(last) => Bound::Excluded([&prefix[..last], &[prefix[last] + 1]].concat()),
        None => Bound::Unbounded,
    }
}

fn rest_around(sweep_ms: i64) -> Range<i64> {
    sweep_ms - SWEEP_REST_MS..sweep_ms + SWEEP_REST_MS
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
