use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

use super::past::{FormerValues, UndoLog};
use super::{Scope, StateStore, Unstored, Write, WriteList};
use crate::HostFault;

/// One map as sessions see it: the committed writes that are not stored yet, over the store.
pub(crate) struct Table {
    pub scope: Scope,
    pub store: Arc<dyn StateStore>,
    /// A write leaves only after the store has it, so a key that is missing here is right in the store.
    unstored: Mutex<Unstored>,
    backlog: Mutex<Backlog>,
    /// A commit is noted here before any reader can see it.
    undo_log: Mutex<UndoLog>,
}

/// The changes that have yet to be made to `unstored`. The flow asks for them under its lock, and they take time
/// for each write. So they are left to whoever next uses the table, which is usually a session.
#[derive(Default)]
struct Backlog {
    changes: Vec<Change>,
    /// How many writes are not stored, once the changes are made.
    unstored_count: usize,
}

enum Change {
    Committed(WriteList),
    Stored(WriteList),
}

impl Backlog {
    fn commit(&mut self, writes: &WriteList) {
        self.unstored_count += writes.len();
        self.changes.extend((!writes.is_empty()).then(|| Change::Committed(writes.clone())));
    }
}

impl Table {
    pub fn new(scope: Scope, store: Arc<dyn StateStore>) -> Self {
        let (unstored, backlog, undo_log) = Default::default();
        Self { scope, store, unstored, backlog, undo_log }
    }

    pub fn exceeds(&self, limit: u64, now_ms: i64) -> bool {
        self.store.exceeds(&self.scope.node, limit, now_ms)
    }

    pub fn get(&self, keys: &[&[u8]], now_ms: i64) -> Result<Vec<Option<Bytes>>, HostFault> {
        let mut values = Vec::with_capacity(keys.len());
        let (mut rows, mut wanted) = (Vec::new(), Vec::new());
        let unstored = self.unstored();
        for (row, &key) in keys.iter().enumerate() {
            let write = unstored.get(key);
            values.push(write.and_then(|write| write.value_at(now_ms).cloned()));
            if write.is_none() {
                rows.push(row);
                wanted.push(key);
            }
        }
        drop(unstored);
        if !wanted.is_empty() {
            for (row, value) in
                rows.into_iter().zip(self.store.get(&self.scope, &wanted, now_ms)?)
            {
                values[row] = value;
            }
        }
        Ok(values)
    }

    /// The next keys of a scan, with `None` for those that are deleted or expired. No key is
    /// missing up to the last one returned, and the result is empty only at the end.
    pub fn scan(
        &self,
        prefix: &[u8],
        after: Option<&[u8]>,
        limit: usize,
        now_ms: i64,
    ) -> Result<BTreeMap<Bytes, Option<Bytes>>, HostFault> {
        // The flow may wait for the mutex while it holds its own lock, so the store is read without it.
        // The unstored writes are copied first. In the other order, a write could be stored and
        // forgotten here between the two reads, and be seen by neither.
        let newer: Vec<Write> = self.unstored().scan(prefix, after).take(limit).cloned().collect();
        let stored = self.store.scan(&self.scope, prefix, after, limit, now_ms)?;
        let mut page = stored.into_iter().map(|(key, value)| (key, Some(value))).collect();
        Self::overlay(&mut page, newer.iter(), limit, now_ms);
        Ok(page)
    }

    /// Lays `newer` writes, in key order, over a page of the layer below. The page is left
    /// covering only the keys that both layers have been read up to.
    pub fn overlay<'a>(
        page: &mut BTreeMap<Bytes, Option<Bytes>>,
        newer: impl Iterator<Item = &'a Write>,
        limit: usize,
        now_ms: i64,
    ) {
        let end = page.last_key_value().map(|(key, _)| key.clone());
        let covered = newer.take_while(|write| end.as_ref().is_none_or(|end| write.key <= end));
        for write in covered.take(limit) {
            page.insert(write.key.clone(), write.value_at(now_ms).cloned());
        }
        while page.len() > limit {
            page.pop_last();
        }
    }

    /// Call it under the flow's lock, which keeps a new reader of the past from coming between its steps.
    pub fn commit(&self, writes: &WriteList) {
        if self.with_undo_log(|log| log.is_wanted()) {
            let unstored = self.unstored();
            self.with_undo_log(|log| log.add(writes, &unstored));
        } else {
            self.with_undo_log(UndoLog::invalidate);
        }
        lock(&self.backlog).commit(writes);
    }

    /// Adds the values that readers of the past need, and that only the store has.
    pub fn add_former_values(self: &Arc<Self>, values: &mut FormerValues) {
        self.with_undo_log(|log| {
            values.0.extend(log.incomplete().map(|undo| (self.clone(), undo.clone())));
        });
    }

    pub(super) fn with_undo_log<T>(&self, work: impl FnOnce(&mut UndoLog) -> T) -> T {
        work(&mut lock(&self.undo_log))
    }

    /// Puts these in the place of all the unstored writes, in one step.
    pub fn replace<'a>(&self, lists: impl Iterator<Item = &'a WriteList>) {
        let mut backlog = Backlog::default();
        lists.for_each(|writes| backlog.commit(writes));
        self.with_undo_log(UndoLog::invalidate);
        let mut unstored = lock(&self.unstored);
        (*unstored, *lock(&self.backlog)) = (Unstored::default(), backlog);
    }

    pub fn is_all_stored(&self) -> bool {
        lock(&self.backlog).unstored_count == 0
    }

    pub fn has_unstored(&self, keys: &[&[u8]]) -> Vec<bool> {
        let unstored = self.unstored();
        keys.iter().map(|key| unstored.get(key).is_some()).collect()
    }

    /// Forgets writes that the store now has. They are a list that was committed, or a part of one.
    pub fn stored(&self, writes: &WriteList) {
        let mut backlog = lock(&self.backlog);
        backlog.unstored_count -= writes.len();
        backlog.changes.extend((!writes.is_empty()).then(|| Change::Stored(writes.clone())));
    }

    /// Makes the changes in the backlog, which frees the writes that have been stored. Every read does that too.
    pub fn apply_backlog(&self) {
        drop(self.unstored());
    }

    /// Applies the backlog first.
    fn unstored(&self) -> MutexGuard<'_, Unstored> {
        let mut unstored = lock(&self.unstored);
        let changes = std::mem::take(&mut lock(&self.backlog).changes);
        for change in changes {
            match change {
                Change::Committed(writes) => unstored.add(writes),
                Change::Stored(writes) => unstored.remove(&writes),
            }
        }
        unstored
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::sync::Weak;

    use super::*;
    use crate::Writes;

    /// Is empty when a scan reads it, and takes the table's one write before that scan returns.
    struct StoresDuringScan(Weak<Table>, WriteList);

    impl StateStore for StoresDuringScan {
        fn scan(
            &self,
            _: &Scope,
            _: &[u8],
            _: Option<&[u8]>,
            _: usize,
            _: i64,
        ) -> Result<Vec<(Bytes, Bytes)>, HostFault> {
            let table = self.0.upgrade().unwrap();
            assert!(table.unstored.try_lock().is_ok(), "the mutex is held over a read");
            table.stored(&self.1);
            table.apply_backlog();
            Ok(Vec::new())
        }

        fn get(&self, _: &Scope, _: &[&[u8]], _: i64) -> Result<Vec<Option<Bytes>>, HostFault> {
            unreachable!()
        }

        fn export(
            &self,
            _: &Scope,
            _: Option<&[u8]>,
            _: usize,
            _: i64,
        ) -> Result<Vec<Write>, HostFault> {
            unreachable!()
        }

        fn store(&self, _: &[Writes], _: i64) -> Result<(), HostFault> {
            unreachable!()
        }

        fn exceeds(&self, _: &str, _: u64, _: i64) -> bool {
            unreachable!()
        }
    }

    #[test]
    fn a_write_can_be_stored_during_a_scan_which_still_sees_it() {
        let write = Write { key: "key".into(), value: Some("value".into()), expires_ms: None };
        let writes = WriteList::from(vec![write.clone()]);
        let table = Arc::new_cyclic(|table| {
            let store = StoresDuringScan(table.clone(), writes.clone());
            Table::new(Scope { node: "node".into(), lane: "".into() }, Arc::new(store))
        });
        table.commit(&writes);
        assert_eq!(table.scan(b"", None, 10, 0).unwrap(), [(write.key, write.value)].into());
    }
}
