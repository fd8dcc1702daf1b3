//! The rows of tables.
//!
//! Tables that share a source are built together, and each *build* of them is one tree of the state
//! store. The tree also has the number of each table's rows, and the notes in which the sources keep
//! their places. So a build is whole by itself, and replacing one changes no other.
//!
//! A build's name has a digest of all that decides its rows, and a number that rises from run to run.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use bytes::Bytes;
use headrace_core::{HostFault, Scope, StateStore, Time, Write, Writes};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::DataDir;
use crate::state::State;

/// Starts the name of each build's tree. No node can have such a name.
const PREFIX: &str = "(tables) ";
/// The map that has the notes. No table can have this name.
const NOTES: &str = "";
/// A longer key is stored as its hash, since a tree takes keys of 64 KiB at most.
const LONGEST_KEY: usize = 256;

/// One build of some tables. Its files stay when it is dropped, unless it was discarded.
pub struct TableBuild {
    state: Arc<State>,
    tree: Arc<str>,
    /// A copy of the stored notes.
    notes: Mutex<BTreeMap<Bytes, Bytes>>,
    is_discarded: AtomicBool,
}

impl DataDir {
    /// An empty build, which is stored from its first write on. `serial` must rise within a run.
    pub fn new_table_build(&self, definition: u64, serial: u64) -> TableBuild {
        let run = self.first_flowfile_id().0;
        TableBuild::new(&self.state, format!("{PREFIX}{definition:016x} {run:020} {serial:020}"))
    }

    /// Opens the latest stored build of each of these definitions, and deletes all other builds.
    /// Call it once, before any build is made.
    pub fn resume_table_builds(
        &self,
        definitions: impl IntoIterator<Item = u64>,
    ) -> Result<BTreeMap<u64, TableBuild>, HostFault> {
        let mut stored = self.state.names();
        stored.retain(|name| name.starts_with(PREFIX));
        stored.sort_unstable();
        let mut builds = BTreeMap::new();
        for definition in definitions {
            let prefix = format!("{PREFIX}{definition:016x} ");
            if let Some(latest) = stored.iter().rposition(|name| name.starts_with(&prefix)) {
                let build = TableBuild::new(&self.state, stored.remove(latest));
                build.load_notes()?;
                builds.insert(definition, build);
            }
        }
        stored.iter().try_for_each(|name| self.state.forget(name))?;
        Ok(builds)
    }
}

impl TableBuild {
    fn new(state: &Arc<State>, tree: impl Into<Arc<str>>) -> Self {
        let (notes, is_discarded) = Default::default();
        Self { state: state.clone(), tree: tree.into(), notes, is_discarded }
    }

    /// The content of each key's row.
    pub fn get(&self, table: &str, keys: &[&[u8]]) -> Result<Vec<Option<Bytes>>, HostFault> {
        let stored: Vec<_> = keys.iter().map(|key| stored_key(key)).collect();
        let stored: Vec<_> = stored.iter().map(|key| &key[..]).collect();
        self.state.get_in(&self.tree, table, &stored, 0)
    }

    pub fn rows(&self, table: &str) -> u64 {
        self.number(&rows_note(table))
    }

    /// Sets each key's content, or with `None` deletes its row, in order. It does all or nothing, and
    /// when it returns the changes survive a crash. Only one thread may write to a table.
    pub fn apply<'a>(
        &self,
        table: &str,
        changes: impl IntoIterator<Item = (&'a [u8], Option<Bytes>)>,
    ) -> Result<(), HostFault> {
        let latest: BTreeMap<_, _> =
            changes.into_iter().map(|(key, content)| (stored_key(key), content)).collect();
        let (mut rows, mut writes) = (self.rows(table), Vec::with_capacity(latest.len()));
        for (key, value) in latest {
            let old = self.state.get_in(&self.tree, table, &[&key], 0)?.remove(0);
            if old != value {
                rows = (rows + u64::from(value.is_some())).saturating_sub(u64::from(old.is_some()));
                writes.push(Write { key: key.into_owned().into(), value, expires_ms: None });
            }
        }
        if writes.is_empty() {
            return Ok(());
        }
        let writes = Writes { scope: self.scope(table), writes: writes.into() };
        self.store(Some(writes), vec![(rows_note(table), rows.to_le_bytes().into())])
    }

    pub fn note(&self, name: &str) -> Option<Vec<u8>> {
        self.notes.lock().get(name.as_bytes()).map(|value| value.to_vec())
    }

    /// A note of 8 bytes, little-endian, or 0 if there is none.
    pub fn number(&self, name: &str) -> u64 {
        self.note(name).and_then(|note| note.try_into().ok()).map_or(0, u64::from_le_bytes)
    }

    /// Stores all the notes or none. Even with no notes, the build is stored afterwards.
    pub fn set_notes(&self, notes: Vec<(String, Vec<u8>)>) -> Result<(), HostFault> {
        self.store(None, notes)
    }

    /// Has the build deleted once nothing reads it any more.
    pub fn discard(&self) {
        self.is_discarded.store(true, Ordering::Relaxed);
    }

    fn store(&self, rows: Option<Writes>, notes: Vec<(String, Vec<u8>)>) -> Result<(), HostFault> {
        let notes: Vec<(Bytes, Bytes)> =
            notes.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let write = |(key, value)| Write { key, value: Some(value), expires_ms: None };
        let writes = notes.iter().cloned().map(write).collect();
        let all =
            Vec::from_iter(rows.into_iter().chain([Writes { scope: self.scope(NOTES), writes }]));
        self.state.store(&all, Time::from(SystemTime::now()).as_millis())?;
        self.notes.lock().extend(notes);
        Ok(())
    }

    fn load_notes(&self) -> Result<(), HostFault> {
        let mut notes = self.notes.lock();
        loop {
            let after = notes.last_key_value().map(|(name, _)| &name[..]);
            let page = self.state.scan(&self.scope(NOTES), &[], after, usize::MAX, 0)?;
            if page.is_empty() {
                return Ok(());
            }
            notes.extend(page);
        }
    }

    fn scope(&self, map: &str) -> Scope {
        Scope { node: self.tree.clone(), lane: map.into() }
    }
}

impl Drop for TableBuild {
    fn drop(&mut self) {
        if !*self.is_discarded.get_mut() {
            return;
        }
        // The last reader may hold the flow's lock. Whatever is not deleted now goes at the next start.
        let (state, tree) = (self.state.clone(), self.tree.clone());
        let _ = headrace_threads::spawn("tables", move || {
            if let Err(error) = state.forget(&tree) {
                tracing::warn!("a table's old rows were not deleted: {error}");
            }
        });
    }
}

fn rows_note(table: &str) -> String {
    format!("rows/{table}")
}

/// A hashed key is one byte longer than any other, so the two kinds never meet.
fn stored_key(key: &[u8]) -> Cow<'_, [u8]> {
    if key.len() <= LONGEST_KEY {
        return key.into();
    }
    let hash = Sha256::digest(key);
    [&key[..=LONGEST_KEY - hash.len()], &hash[..]].concat().into()
}
