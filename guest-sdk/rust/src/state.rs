//! A lane's ordered map of byte keys.

use std::time::Duration;

use crate::column::Column;
use crate::error::millis;
use crate::host::state as host;
use crate::{Record, Session, timers};

pub(crate) const MAX_KEY: usize = 4096;
/// How many entries a scan asks for at a time. Many scans are left after a few entries, so the pages start small.
const FIRST_PAGE: u32 = 8;
const LARGEST_PAGE: u32 = 512;

/// This node's state in the session's lane. Reads see all earlier writes.
///
/// Each write is made on behalf of a record. It is discarded if that record fails, and stored when
/// the record has finished downstream. A key has at most 4 KiB and a value at most 1 MiB.
#[derive(Clone, Copy)]
pub struct State<'s> {
    session: &'s Session,
}

/// What [`State::get_many`] or [`Table::get_many`](crate::Table::get_many) found.
pub struct Values(pub(crate) Column);

impl Values {
    /// The value of each key, in the order asked.
    pub fn iter(&self) -> impl Iterator<Item = Option<&[u8]>> {
        (0..self.0.len()).map(|row| self.0.get(row))
    }

    /// The value of the only key.
    pub(crate) fn into_only(self) -> Option<Vec<u8>> {
        self.0.get(0).is_some().then_some(self.0.data)
    }
}

impl<'s> State<'s> {
    pub(crate) fn new(session: &'s Session) -> Self {
        Self { session }
    }

    /// The value of one key.
    pub fn get(self, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        self.get_many([key]).into_only()
    }

    /// The values of many keys, in one call to the host.
    pub fn get_many(self, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Values {
        let column = Column::of(keys);
        self.session.pending.borrow_mut().flush_writes();
        Values(host::get(&column))
    }

    /// The keys that start with `prefix`, in order, with their values. They are fetched a page at a time.
    pub fn scan(self, prefix: impl AsRef<[u8]>) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        self.scan_pages(prefix, None)
    }

    /// Like [`Self::scan`], but only the keys that sort after `after`, which is a whole key and not the rest of one.
    pub fn scan_after(
        self,
        prefix: impl AsRef<[u8]>,
        after: impl Into<Vec<u8>>,
    ) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        self.scan_pages(prefix, Some(after.into()))
    }

    fn scan_pages(
        self,
        prefix: impl AsRef<[u8]>,
        mut after: Option<Vec<u8>>,
    ) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        let mut limit = FIRST_PAGE;
        let pages = std::iter::from_fn(move || {
            let page = self.page(prefix.as_ref(), after.as_deref(), limit);
            after = Some(page.keys.bytes(page.keys.len().checked_sub(1)?).to_vec());
            limit = (limit * 4).min(LARGEST_PAGE);
            Some(page)
        });
        let entries = pages.flat_map(|page| {
            (0..page.keys.len())
                .map(move |row| (page.keys.bytes(row).to_vec(), page.values.bytes(row).to_vec()))
        });
        let has_timers = self.session.declared.has_event_time;
        entries.filter(move |(key, _)| !(has_timers && timers::is_reserved(key)))
    }

    /// One page of keys, those of timers included.
    pub(crate) fn scan_keys(self, prefix: &[u8], after: &[u8], limit: u32) -> Vec<Vec<u8>> {
        let keys = self.page(prefix, Some(after), limit).keys;
        (0..keys.len()).map(|row| keys.bytes(row).to_vec()).collect()
    }

    fn page(self, prefix: &[u8], after: Option<&[u8]>, limit: u32) -> host::Page {
        self.session.pending.borrow_mut().flush_writes();
        host::scan(prefix, after, limit)
    }

    /// Writes a value that never expires.
    pub fn put(self, record: Record, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.write(record, key.as_ref(), Some(value.as_ref()), 0);
    }

    /// Writes a value that expires `ttl` after [`Session::now_ms`].
    pub fn put_expiring(
        self,
        record: Record,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) {
        self.write(record, key.as_ref(), Some(value.as_ref()), millis(ttl).max(1));
    }

    /// Removes a key.
    pub fn delete(self, record: Record, key: impl AsRef<[u8]>) {
        self.write(record, key.as_ref(), None, 0);
    }

    /// Makes writes that come from several records together, such as totals that were added up over a batch. `None`
    /// deletes a key. The writes are stored in one step with all the records from `first` to `last`.
    ///
    /// Call it when it is certain that neither of the two will fail, and settle them before the next
    /// [checkpoint](Session::commit).
    pub fn write_together<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        self,
        first: Record,
        last: Record,
        writes: impl IntoIterator<Item = (K, Option<V>)>,
    ) {
        // The host never stores a write before an earlier one. So once the last record has written, the first cannot
        // be stored without it, nor can those between them.
        let mut is_tied = first.index == last.index;
        for (key, value) in writes {
            let (key, value) = (key.as_ref(), value.as_ref().map(V::as_ref));
            if !std::mem::replace(&mut is_tied, true) {
                self.write(last, key, value, 0);
            }
            self.write(first, key, value, 0);
        }
    }

    fn write(self, record: Record, key: &[u8], value: Option<&[u8]>, ttl_ms: u64) {
        assert!(
            !(self.session.declared.has_event_time && timers::is_reserved(key)),
            "a state key that starts with 0xff and then t, c, s or e belongs to the timers"
        );
        self.write_any(record, key, value, ttl_ms);
    }

    /// Writes any key, those of timers included.
    pub(crate) fn write_any(self, record: Record, key: &[u8], value: Option<&[u8]>, ttl_ms: u64) {
        let mut pending = self.session.pending.borrow_mut();
        pending.charge(key.len() + value.map_or(0, <[u8]>::len));
        let writes = &mut pending.writes;
        writes.inputs.push(record.index);
        writes.keys.push(key);
        writes.values.push_nullable(value);
        writes.ttl_ms.push(ttl_ms);
    }
}
