//! Stored state: an LSM tree for each node, whose recent writes are rows of the database.
//!
//! Random keys make a B-tree rewrite a page for each write once it outgrows its cache, which an
//! LSM tree does not. But the tree keeps its newest writes in memory, so [`StateStore::store`]
//! first commits them to `state_writes`. That one transaction makes a store atomic across nodes,
//! and a failed one leaves nothing to undo. The rows are deleted once the tree has them in a file.

mod entry;
mod recent;
mod tree;

use std::collections::{BTreeMap, HashMap};
use std::fs;

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use headrace_core::{HostFault, Scope, StateStore, Writes, scan_start};
use lsm_tree::Cache;
use parking_lot::{Mutex, RwLock};

use self::entry::Changes;
use self::tree::{Swept, Tree};
use crate::codec;
use crate::database::{Database, Durability};
use crate::error::{At, Result};
use crate::folder::{self, Lock, ignore_missing};

/// For the blocks and filters of all trees together.
const CACHE: u64 = 32 << 20;
const MAX_PAGE_BYTES: usize = 4 << 20;

pub(crate) struct State {
    place: Place,
    trees: RwLock<HashMap<Arc<str>, Arc<Tree>>>,
    /// Held while storing, so that the trees take writes in the order of their rows.
    storing: Mutex<()>,
}

/// What all trees share.
#[derive(Clone)]
struct Place {
    folder: PathBuf,
    database: Arc<Database>,
    cache: Arc<Cache>,
    /// A compaction may outlast the rest, and no other host may start on its files.
    _lock: Arc<Lock>,
}

impl State {
    pub fn open(folder: PathBuf, database: Arc<Database>, lock: Arc<Lock>) -> Result<Self> {
        let cache = Arc::new(Cache::with_capacity_bytes(CACHE));
        let place = Place { folder, database, cache, _lock: lock };
        let known: Vec<(i64, Arc<str>, Swept)> = place.database.read(|db| {
            let mut select =
                db.prepare("SELECT id, node, swept_size, swept_at FROM state_trees")?;
            let rows = select.query_and_then((), |row| {
                Ok((row.get(0)?, row.get(1)?, Swept { size: row.get(2)?, at_ms: row.get(3)? }))
            })?;
            rows.collect()
        })?;
        // `--fresh` leaves these, as does a crash while a tree is made.
        for id in folder::numbered(&place.folder)? {
            if !known.iter().any(|(known, ..)| *known == id as i64) {
                place.remove(id as i64)?;
            }
        }

        let mut trees = HashMap::new();
        for (id, node, swept) in known {
            let tree = Tree::open(place.clone(), id, swept)?;
            place.database.read(|db| {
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
        Ok(Self { place, trees: trees.into(), storing: Mutex::default() })
    }

    /// Moves recent writes into the trees' files, so that the next start need not apply them.
    pub fn close(&self) -> Result<()> {
        let _storing = self.storing.lock();
        self.trees.read().values().try_for_each(|tree| tree.close())
    }

    fn tree(&self, node: &str) -> Option<Arc<Tree>> {
        self.trees.read().get(node).cloned()
    }

    fn tree_or_new(&self, node: &Arc<str>, now_ms: i64) -> Result<Arc<Tree>> {
        if let Some(tree) = self.tree(node) {
            return Ok(tree);
        }
        let id = self.trees.read().values().map(|tree| tree.id() + 1).max().unwrap_or(1);
        self.place.remove(id)?;
        let tree = Tree::create(self.place.clone(), id, now_ms)?;
        self.place.database.write(Durability::Synced, |db| {
            Ok(db.execute("INSERT INTO state_trees VALUES (?, ?, 0, ?)", (id, node, now_ms))?)
        })?;
        self.trees.write().insert(node.clone(), tree.clone());
        Ok(tree)
    }
}

impl Place {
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
        let Some(tree) = self.tree(&scope.node) else { return Ok(vec![None; keys.len()]) };
        let mut stored_key = entry::key(&scope.lane, &[]);
        let lane_length = stored_key.len();
        let get = |key: &&[u8]| {
            stored_key.truncate(lane_length);
            stored_key.extend_from_slice(key);
            Ok(tree.get(&stored_key, now_ms)?)
        };
        keys.iter().map(get).collect()
    }

    fn scan(
        &self,
        scope: &Scope,
        prefix: &[u8],
        after: Option<&[u8]>,
        limit: usize,
        now_ms: i64,
    ) -> Result<Vec<(Bytes, Bytes)>, HostFault> {
        let Some(tree) = self.tree(&scope.node) else { return Ok(Vec::new()) };
        let stored_prefix = entry::key(&scope.lane, prefix);
        let after = after.map(|after| entry::key(&scope.lane, after));
        let (mut page, mut bytes) = (Vec::new(), 0);
        tree.visit(scan_start(&stored_prefix, after.as_deref()), |key, stored| {
            if !key.starts_with(&stored_prefix) || page.len() == limit || bytes >= MAX_PAGE_BYTES {
                return false;
            }
            if let Some(value) = entry::value(stored, now_ms) {
                let key = &key[stored_prefix.len() - prefix.len()..];
                bytes += key.len() + value.len();
                page.push((Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)));
            }
            true
        })?;
        Ok(page)
    }

    fn store(&self, writes: &[Writes], now_ms: i64) -> Result<(), HostFault> {
        let mut by_node = BTreeMap::<_, Changes<'_>>::new();
        for Writes { scope, writes } in writes {
            by_node.entry(&scope.node).or_default().add(&scope.lane, writes);
        }

        let _storing = self.storing.lock();
        let mut rows = Vec::new();
        for (node, changes) in by_node {
            let tree = self.tree_or_new(node, now_ms)?;
            tree.make_room(now_ms)?;
            rows.push((tree, changes.encode()));
        }
        self.place.database.write(Durability::Synced, |db| {
            let mut insert = db.prepare_cached("INSERT INTO state_writes VALUES (NULL, ?, ?)")?;
            for (tree, row) in &rows {
                insert.execute((tree.id(), row))?;
            }
            Ok(())
        })?;
        for (tree, row) in rows {
            tree.apply(&row).at("write", self.place.database.path())?;
        }
        Ok(())
    }

    fn exceeds(&self, node: &str, limit: u64, now_ms: i64) -> bool {
        let Some(tree) = self.tree(node).filter(|tree| tree.size() > limit) else { return false };
        // Expired keys leave in the upkeep that stores start, and the node can now store nothing.
        let _storing = self.storing.lock();
        if let Err(error) = tree.sweep_in_background(now_ms) {
            tracing::warn!("expired state is not being removed: {error}");
        }
        true
    }
}
