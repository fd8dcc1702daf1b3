//! Stored state: an LSM tree for each node, whose recent writes are rows of the database.
//!
//! Random keys make a B-tree rewrite a page for each write once it outgrows its cache, which an
//! LSM tree does not. But the tree keeps its newest writes in memory, so [`StateStore::store`]
//! first commits them to `state_writes`. That one transaction makes a store atomic across nodes,
//! and a failed one leaves nothing to undo. The rows are deleted once the tree has them in a file.

mod entry;
mod recent;
mod recent_lanes;
mod tree;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use headrace_core::{HostFault, Scope, StateStore, Write, Writes};
use lsm_tree::Cache;
use parking_lot::{Mutex, RwLock};
use rusqlite::Connection;

use self::entry::Changes;
use self::tree::{Swept, Tree};
use crate::codec;
use crate::database::{Database, Durability};
use crate::error::{At, Cause, Result};
use crate::folder::{self, Lock, ignore_missing};

/// For the blocks and filters of all trees together.
const CACHE: u64 = 32 << 20;
const MAX_PAGE_BYTES: usize = 4 << 20;

pub(crate) struct State {
    storage: Storage,
    trees: RwLock<HashMap<Arc<str>, Arc<Tree>>>,
    /// Held while storing, so that the trees take writes in the order of their rows.
    storing: Mutex<()>,
}

/// What all trees share.
#[derive(Clone)]
struct Storage {
    folder: PathBuf,
    database: Arc<Database>,
    cache: Arc<Cache>,
    /// A compaction may outlast the rest, and no other host may start on its files.
    _lock: Arc<Lock>,
}

impl State {
    pub fn open(folder: PathBuf, database: Arc<Database>, lock: Arc<Lock>) -> Result<Self> {
        let cache = Arc::new(Cache::with_capacity_bytes(CACHE));
        let storage = Storage { folder, database, cache, _lock: lock };
        let known: Vec<(i64, Arc<str>, Swept)> = storage.database.read(|db| {
            let mut select =
                db.prepare("SELECT id, node, swept_size, swept_at FROM state_trees")?;
            let rows = select.query_and_then((), |row| {
                Ok((row.get(0)?, row.get(1)?, Swept { size: row.get(2)?, at_ms: row.get(3)? }))
            })?;
            rows.collect()
        })?;
        // A folder without a row is left by `--fresh`, or by a crash while its tree was being made.
        for id in folder::numbered(&storage.folder)? {
            if !known.iter().any(|(known, ..)| *known == id as i64) {
                storage.remove(id as i64)?;
            }
        }

        let mut trees = HashMap::default();
        for (id, node, swept) in known {
            let tree = Tree::open(storage.clone(), id, swept)?;
            storage.database.read(|db| {
                let mut select =
                    db.prepare("SELECT writes FROM state_writes WHERE tree = ? ORDER BY id")?;
                let mut rows = select.query([id])?;
                while let Some(row) = rows.next()? {
                    tree.apply(codec::column(row, 0)?)?;
                }
                Ok(())
            })?;
            trees.insert(node, tree);
        }
        Ok(Self { storage, trees: trees.into(), storing: Mutex::default() })
    }

    /// Moves recent writes into the trees' files, so that the next start need not apply them.
    pub fn close(&self) -> Result<()> {
        let _storing = self.storing.lock();
        self.trees.read().values().try_for_each(|tree| tree.close())
    }

    /// Stores the writes, and does `also` in the same transaction.
    pub fn store_with<T>(
        &self,
        writes: &[Writes],
        now_ms: i64,
        also: impl FnOnce(&Connection) -> Result<T, Cause>,
    ) -> Result<T, HostFault> {
        let mut by_node = BTreeMap::<_, Changes<'_>>::new();
        for Writes { scope, writes } in writes {
            by_node.entry(&scope.node).or_default().add(&scope.lane, writes);
        }

        let _storing = self.storing.lock();
        let mut rows = Vec::new();
        for (node, changes) in by_node {
            let tree = self.tree_or_new(node, now_ms)?;
            tree.make_room(now_ms)?;
            rows.extend(changes.encode().into_iter().map(|row| (tree.clone(), row)));
        }
        let result = self.storage.database.write(Durability::Synced, |db| {
            let mut insert = db.prepare_cached("INSERT INTO state_writes VALUES (NULL, ?, ?)")?;
            for (tree, row) in &rows {
                insert.execute((tree.id(), row))?;
            }
            also(db)
        })?;
        for (tree, row) in rows {
            tree.apply(&row).at("write", self.storage.database.path())?;
        }
        Ok(result)
    }

    /// Whether the node has a key, in any lane, that is neither deleted nor expired.
    pub fn has_any(&self, node: &str, now_ms: i64) -> Result<bool> {
        self.tree(node).map_or(Ok(false), |tree| tree.has_any(now_ms))
    }

    /// The names under which anything is stored.
    pub fn names(&self) -> Vec<Arc<str>> {
        self.trees.read().keys().cloned().collect()
    }

    /// Like [`StateStore::get`], for a caller that has no [`Scope`] at hand.
    pub fn get_in(
        &self,
        node: &str,
        lane: &str,
        keys: &[&[u8]],
        now_ms: i64,
    ) -> Result<Vec<Option<Bytes>>, HostFault> {
        let Some(tree) = self.tree(node) else { return Ok(vec![None; keys.len()]) };
        Ok(tree.get(lane, keys, now_ms)?)
    }

    /// Deletes all that is stored under a name, which nothing may use any more.
    pub fn forget(&self, node: &str) -> Result<()> {
        let Some(tree) = self.tree(node) else { return Ok(()) };
        tree.await_compaction();
        // The lock is kept to the end, since a new tree may be given this one's folder.
        let _storing = self.storing.lock();
        self.storage.database.write(Durability::Synced, |db| {
            db.execute("DELETE FROM state_writes WHERE tree = ?", [tree.id()])?;
            Ok(db.execute("DELETE FROM state_trees WHERE id = ?", [tree.id()])?)
        })?;
        self.trees.write().remove(node);
        let id = tree.id();
        drop(tree);
        self.storage.remove(id)
    }

    fn tree(&self, node: &str) -> Option<Arc<Tree>> {
        self.trees.read().get(node).cloned()
    }

    /// The entries of a scan. `item` is given each key with its value and its expiry.
    fn page<T>(
        &self,
        scope: &Scope,
        prefix: &[u8],
        after: Option<&[u8]>,
        limit: usize,
        now_ms: i64,
        item: impl Fn(Bytes, Bytes, Option<i64>) -> T,
    ) -> Result<Vec<T>, HostFault> {
        let Some(tree) = self.tree(&scope.node) else { return Ok(Vec::new()) };
        let (mut page, mut bytes, mut expired_bytes) = (Vec::new(), 0, 0);
        tree.visit((&scope.lane, prefix), after, limit, |key, stored| {
            match entry::value(stored, now_ms) {
                _ if limit == 0 => {}
                Some(value) => {
                    bytes += key.len() + value.len();
                    let (key, value) = (Bytes::copy_from_slice(key), Bytes::copy_from_slice(value));
                    page.push(item(key, value, entry::expiry(stored)));
                }
                None if entry::expiry(stored).is_some() => {
                    expired_bytes += key.len() + stored.len()
                }
                None => {}
            }
            page.len() < limit && bytes < MAX_PAGE_BYTES
        })?;
        // An empty page ends a guest's scan, so this one had to pass over all that has expired. A
        // sweep spares the later ones. If a store is under way, one of those will start it.
        if expired_bytes > 0
            && tree.passed_over(expired_bytes as u64)
            && let Some(_storing) = self.storing.try_lock()
        {
            sweep(&tree, now_ms);
        }
        Ok(page)
    }

    fn tree_or_new(&self, node: &Arc<str>, now_ms: i64) -> Result<Arc<Tree>> {
        if let Some(tree) = self.tree(node) {
            return Ok(tree);
        }
        let id = self.trees.read().values().map(|tree| tree.id() + 1).max().unwrap_or(1);
        self.storage.remove(id)?;
        let tree = Tree::create(self.storage.clone(), id, now_ms)?;
        self.storage.database.write(Durability::Synced, |db| {
            Ok(db.execute("INSERT INTO state_trees VALUES (?, ?, 0, ?)", (id, node, now_ms))?)
        })?;
        self.trees.write().insert(node.clone(), tree.clone());
        Ok(tree)
    }
}

impl Storage {
    fn path(&self, tree: i64) -> PathBuf {
        self.folder.join(tree.to_string())
    }

    fn remove(&self, tree: i64) -> Result<()> {
        let path = self.path(tree);
        fs::remove_dir_all(&path).or_else(ignore_missing).at("delete", &path)
    }
}

impl StateStore for State {
    fn get(
        &self,
        scope: &Scope,
        keys: &[&[u8]],
        now_ms: i64,
    ) -> Result<Vec<Option<Bytes>>, HostFault> {
        self.get_in(&scope.node, &scope.lane, keys, now_ms)
    }

    fn scan(
        &self,
        scope: &Scope,
        prefix: &[u8],
        after: Option<&[u8]>,
        limit: usize,
        now_ms: i64,
    ) -> Result<Vec<(Bytes, Bytes)>, HostFault> {
        self.page(scope, prefix, after, limit, now_ms, |key, value, _| (key, value))
    }

    fn export(
        &self,
        scope: &Scope,
        after: Option<&[u8]>,
        limit: usize,
        now_ms: i64,
    ) -> Result<Vec<Write>, HostFault> {
        let write = |key, value, expires_ms| Write { key, value: Some(value), expires_ms };
        self.page(scope, &[], after, limit, now_ms, write)
    }

    fn store(&self, writes: &[Writes], now_ms: i64) -> Result<(), HostFault> {
        self.store_with(writes, now_ms, |_| Ok(()))
    }

    fn exceeds(&self, node: &str, limit: u64, now_ms: i64) -> bool {
        let Some(tree) = self.tree(node).filter(|tree| tree.size() > limit) else { return false };
        // Usually a store starts the removal of expired keys, but this node can store nothing now.
        let _storing = self.storing.lock();
        sweep(&tree, now_ms);
        true
    }
}

/// The caller holds [`State::storing`], because a sweep begins with a flush.
fn sweep(tree: &Arc<Tree>, now_ms: i64) {
    if let Err(error) = tree.sweep_in_background(now_ms) {
        tracing::warn!("expired state is not being removed: {error}");
    }
}
