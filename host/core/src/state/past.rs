//! Reading a map as it was at an earlier moment, while the flow goes on writing to it.
//!
//! For as long as a [`PastState`] exists, its [`Table`] keeps an *undo log*: for each write, what the
//! key held before. A reader looks at the present first and at the log second. The table adds to the
//! log before it changes, so the log undoes every change that the reader saw.
//!
//! Writes are committed under the flow's lock, where the store cannot be read. So a former value that
//! is only in the store is fetched later, by a reader or else just before the save that replaces it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;

use super::write_list::WRITE_OVERHEAD;
use super::{Scope, StateStore, Table, Unstored, Write, Writes, scan_range};
use crate::HostFault;

/// The most bytes in one log. Beyond this its oldest readers lose their past, and the flow goes on.
const MAX_WEIGHT: usize = 32 << 20;

#[derive(Default)]
pub(super) struct UndoLog {
    undos: VecDeque<Arc<Undo>>,
    /// The number of the first of `undos`. They are numbered from the table's start.
    first: u64,
    weight: usize,
    /// For each reader, the number of the first undo that it needs, and the time that it reads at.
    readers: Vec<(u64, i64)>,
}

/// What the keys of one commit held before it.
pub(super) struct Undo {
    unstored: Vec<Write>,
    /// The keys that had no unstored write, and what the store had for them.
    stored_keys: Vec<Bytes>,
    stored: OnceLock<Result<Vec<Write>, HostFault>>,
    /// The times of the readers that need this, in order.
    times_ms: Vec<i64>,
    weight: usize,
}

impl UndoLog {
    pub fn is_wanted(&self) -> bool {
        self.readers.iter().any(|&(from, _)| from >= self.first)
    }

    /// Call it before the writes are added to `unstored`.
    pub fn add(&mut self, writes: &[Write], unstored: &Unstored) {
        // The last reader may have gone since the caller asked.
        if writes.is_empty() || !self.is_wanted() {
            return;
        }
        let readers = self.readers.iter().filter(|&&(from, _)| from >= self.first);
        let mut undo = Undo {
            unstored: Vec::new(),
            stored_keys: Vec::new(),
            stored: OnceLock::new(),
            times_ms: readers.map(|&(_, time_ms)| time_ms).collect(),
            weight: 0,
        };
        undo.times_ms.sort_unstable();
        for write in writes {
            let former = unstored.get(&write.key);
            // A former value that has yet to be fetched is taken to be as large as the new one.
            undo.weight += WRITE_OVERHEAD + former.unwrap_or(write).bytes();
            match former {
                Some(former) => undo.unstored.push(former.clone()),
                None => undo.stored_keys.push(write.key.clone()),
            }
        }
        self.weight += undo.weight;
        self.undos.push_back(Arc::new(undo));
        while self.weight > MAX_WEIGHT {
            self.forget_oldest();
        }
    }

    /// The map has changed in a way that the log cannot undo, so all its readers lose their past.
    pub fn invalidate(&mut self) {
        self.first += self.undos.len() as u64 + 1;
        self.undos.clear();
        self.weight = 0;
    }

    /// The undos whose former values have yet to be fetched from the store.
    pub fn incomplete(&self) -> impl Iterator<Item = &Arc<Undo>> {
        self.undos.iter().filter(|undo| undo.stored.get().is_none())
    }

    fn forget_oldest(&mut self) -> Option<Arc<Undo>> {
        let oldest = self.undos.pop_front()?;
        self.weight -= oldest.weight;
        self.first += 1;
        Some(oldest)
    }

    /// Returns the undos that nobody needs any more, to be freed outside the table's mutex.
    fn remove_reader(&mut self, reader: (u64, i64)) -> Vec<Arc<Undo>> {
        if let Some(index) = self.readers.iter().position(|&it| it == reader) {
            self.readers.swap_remove(index);
        }
        let needed = self.readers.iter().map(|&(from, _)| from).filter(|&from| from >= self.first);
        let unneeded = needed.min().map_or(self.undos.len() as u64, |from| from - self.first);
        (0..unneeded).filter_map(|_| self.forget_oldest()).collect()
    }
}

impl Undo {
    fn stored(&self, table: &Table) -> Result<&[Write], HostFault> {
        self.stored.get_or_init(|| self.fetch(table)).as_deref().map_err(HostFault::clone)
    }

    /// The store does not tell when a key expires, so it is asked at the readers' times.
    fn fetch(&self, table: &Table) -> Result<Vec<Write>, HostFault> {
        let get = |keys: &[&[u8]], time_ms| table.store.get(&table.scope, keys, time_ms);
        let (first_ms, last_ms) = (self.times_ms[0], self.times_ms[self.times_ms.len() - 1]);
        let keys: Vec<&[u8]> = self.stored_keys.iter().map(|key| &key[..]).collect();
        let mut writes = Vec::with_capacity(keys.len());
        for (key, value) in self.stored_keys.iter().zip(get(&keys, first_ms)?) {
            let is_gone = |time_ms| get(&[key], time_ms).map(|values| values[0].is_none());
            let mut expires_ms = None;
            if value.is_some() && first_ms < last_ms && is_gone(last_ms)? {
                for &time_ms in &self.times_ms {
                    if is_gone(time_ms)? {
                        expires_ms = Some(time_ms);
                        break;
                    }
                }
            }
            writes.push(Write { key: key.clone(), value, expires_ms });
        }
        Ok(writes)
    }
}

/// Former values that readers of the past need, and that a save may replace in the store.
#[must_use]
#[derive(Default)]
pub struct FormerValues(pub(super) Vec<(Arc<Table>, Arc<Undo>)>);

impl FormerValues {
    /// Reads them from the store. A fault is kept for the readers, and is no concern of the flow.
    pub fn fetch(self) {
        for (table, undo) in &self.0 {
            _ = undo.stored(table);
        }
    }
}

/// One map as it was when this was made. It cannot be written.
pub(crate) struct PastState {
    table: Arc<Table>,
    /// Its entry among the log's readers.
    reader: (u64, i64),
    undone: Mutex<Undone>,
}

struct Undone {
    /// The number of the first undo that is not in `former` yet.
    next: u64,
    /// What each key that has been written since held at the time.
    former: BTreeMap<Bytes, Write>,
}

impl PastState {
    /// It must be read with this `now_ms`.
    pub fn new(table: Arc<Table>, now_ms: i64) -> Self {
        let reader = table.with_undo_log(|log| {
            let reader = (log.first + log.undos.len() as u64, now_ms);
            log.readers.push(reader);
            reader
        });
        let undone = Mutex::new(Undone { next: reader.0, former: BTreeMap::new() });
        Self { table, reader, undone }
    }

    /// Whether the flow has written so much since that the past can no longer be told.
    pub fn is_lost(&self) -> bool {
        self.table.with_undo_log(|log| self.reader.0 < log.first)
    }

    /// Call it after reading the present.
    fn undo(&self, apply: impl FnOnce(&BTreeMap<Bytes, Write>)) -> Result<(), HostFault> {
        let mut undone = self.undone.lock().unwrap_or_else(PoisonError::into_inner);
        let undos = self.table.with_undo_log(|log| {
            let known = undone.next.saturating_sub(log.first) as usize;
            (self.reader.0 >= log.first).then(|| Vec::from_iter(log.undos.range(known..).cloned()))
        });
        let lost = || HostFault("the state has changed too much since the session began".into());
        for undo in undos.ok_or_else(lost)? {
            for write in undo.unstored.iter().chain(undo.stored(&self.table)?) {
                undone.former.entry(write.key.clone()).or_insert_with(|| write.clone());
            }
            undone.next += 1;
        }
        // An undo that left the log meanwhile may have been fetched after a save had replaced its values.
        if self.is_lost() {
            return Err(lost());
        }
        apply(&undone.former);
        Ok(())
    }
}

impl Drop for PastState {
    fn drop(&mut self) {
        drop(self.table.with_undo_log(|log| log.remove_reader(self.reader)));
    }
}

impl StateStore for PastState {
    fn get(&self, _: &Scope, keys: &[&[u8]], now_ms: i64) -> Result<Vec<Option<Bytes>>, HostFault> {
        let mut values = self.table.get(keys, now_ms)?;
        self.undo(|former| {
            for (key, value) in keys.iter().zip(&mut values) {
                if let Some(write) = former.get(*key) {
                    *value = write.value_at(now_ms).cloned();
                }
            }
        })?;
        Ok(values)
    }

    fn scan(
        &self,
        _: &Scope,
        prefix: &[u8],
        after: Option<&[u8]>,
        limit: usize,
        now_ms: i64,
    ) -> Result<Vec<(Bytes, Bytes)>, HostFault> {
        let mut after = after.map(Bytes::copy_from_slice);
        loop {
            let mut page = self.table.scan(prefix, after.as_deref(), limit, now_ms)?;
            self.undo(|former| {
                let former = scan_range(former, prefix, after.as_deref()).map(|(_, write)| write);
                Table::overlay(&mut page, former, limit, now_ms);
            })?;
            after = page.last_key_value().map(|(key, _)| key.clone());
            let alive: Vec<_> = page.into_iter().filter_map(|(key, it)| Some((key, it?))).collect();
            if !alive.is_empty() || after.is_none() {
                return Ok(alive);
            }
        }
    }

    fn export(
        &self,
        _: &Scope,
        _: Option<&[u8]>,
        _: usize,
        _: i64,
    ) -> Result<Vec<Write>, HostFault> {
        Err(HostFault("past state cannot be exported".into()))
    }

    fn store(&self, _: &[Writes], _: i64) -> Result<(), HostFault> {
        Err(HostFault("past state cannot be written".into()))
    }

    fn exceeds(&self, _: &str, _: u64, _: i64) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MemoryState, WriteList};

    fn table() -> Arc<Table> {
        let scope = Scope { node: "node".into(), lane: "".into() };
        Arc::new(Table::new(scope, Arc::new(MemoryState::default())))
    }

    fn scan_all(past: &PastState, limit: usize, now_ms: i64) -> Vec<(Bytes, Bytes)> {
        let mut all: Vec<(Bytes, Bytes)> = Vec::new();
        loop {
            let after = all.last().map(|(key, _)| &key[..]);
            let page = past.scan(&past.table.scope, b"", after, limit, now_ms).unwrap();
            if page.is_empty() {
                return all;
            }
            all.extend(page);
        }
    }

    #[test]
    fn the_past_stays_as_it_was_through_writes_deletes_expiry_and_saves() {
        let keys: Vec<Bytes> = (0..12).map(|key| Bytes::from(vec![b'a' + key])).collect();
        for seed in 0..200 {
            let (mut random, table) = (fastrand::Rng::with_seed(seed), table());
            let (mut model, mut unstored) = (BTreeMap::<Bytes, Write>::new(), VecDeque::new());
            let mut readers = Vec::new();
            for now_ms in 0..80 {
                match random.u8(..8) {
                    0..3 => {
                        let write = |nth| Write {
                            key: keys[random.usize(..keys.len())].clone(),
                            value: (random.u8(..4) > 0).then(|| format!("{now_ms} {nth}").into()),
                            expires_ms: random.bool().then(|| now_ms + random.i64(1..20)),
                        };
                        let writes: WriteList = (0..3).map(write).collect();
                        table.commit(&writes);
                        model.extend(writes.iter().map(|it| (it.key.clone(), it.clone())));
                        unstored.push_back(writes);
                    }
                    3 => {
                        // A save takes some whole lists, and may end inside the next.
                        let whole = random.usize(..=unstored.len());
                        let mut save = Vec::from_iter(unstored.drain(..whole));
                        let part =
                            |next: &mut WriteList| next.split_off_first(random.usize(..next.len()));
                        save.extend(unstored.front_mut().map(part));
                        let mut former = FormerValues::default();
                        table.add_former_values(&mut former);
                        former.fetch();
                        let scoped = |writes| Writes { scope: table.scope.clone(), writes };
                        let save = Vec::from_iter(save.into_iter().map(scoped));
                        table.store.store(&save, now_ms).unwrap();
                        save.iter().for_each(|it| table.stored(&it.writes));
                    }
                    4 | 5 => {
                        let alive =
                            |it: &Write| Some((it.key.clone(), it.value_at(now_ms)?.clone()));
                        let expected: BTreeMap<_, _> = model.values().filter_map(alive).collect();
                        readers.push((PastState::new(table.clone(), now_ms), expected));
                    }
                    _ if readers.is_empty() => {}
                    step => {
                        let index = random.usize(..readers.len());
                        let (past, expected) = &readers[index];
                        let (then_ms, asked) =
                            (past.reader.1, Vec::from_iter(keys.iter().map(|it| &it[..])));
                        let values =
                            Vec::from_iter(keys.iter().map(|it| expected.get(it).cloned()));
                        assert_eq!(
                            past.get(&table.scope, &asked, then_ms).unwrap(),
                            values,
                            "{seed}"
                        );
                        let scanned = scan_all(past, random.usize(1..6), then_ms);
                        assert_eq!(scanned, Vec::from_iter(expected.clone()), "{seed}");
                        if step == 7 {
                            readers.remove(index);
                        }
                    }
                }
            }
            readers.clear();
            assert!(table.with_undo_log(|log| log.undos.is_empty() && log.weight == 0));
        }
    }

    #[test]
    fn a_reader_that_falls_far_behind_gets_an_error_and_holds_no_memory() {
        let table = table();
        let past = PastState::new(table.clone(), 0);
        let write =
            Write { key: "key".into(), value: Some(vec![0; 1 << 20].into()), expires_ms: None };
        (0..40).for_each(|_| table.commit(&vec![write.clone()].into()));
        assert!(past.is_lost() && past.get(&table.scope, &[b"key"], 0).is_err());
        assert!(table.with_undo_log(|log| log.undos.is_empty()));
    }
}
