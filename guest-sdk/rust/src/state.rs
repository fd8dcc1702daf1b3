//! A lane's ordered map of byte keys.

use std::time::Duration;

use crate::column::Column;
use crate::error::millis;
use crate::host::state as host;
use crate::{Record, Session};

/// How many entries a scan asks for at a time.
const PAGE: u32 = 512;

/// This node's state in the session's lane. Reads see all earlier writes.
///
/// Each write is made on behalf of a record. It is discarded if that record fails, and stored when
/// the record has finished downstream. A key has at most 4 KiB and a value at most 1 MiB.
#[derive(Clone, Copy)]
pub struct State<'s> {
    session: &'s Session,
}

/// What [`State::get_many`] found.
pub struct Values(Column);

impl Values {
    /// The value of each key, in the order asked.
    pub fn iter(&self) -> impl Iterator<Item = Option<&[u8]>> {
        (0..self.0.len()).map(|row| self.0.get(row))
    }
}

impl<'s> State<'s> {
    pub(crate) fn new(session: &'s Session) -> Self {
        Self { session }
    }

    /// The value of one key.
    pub fn get(self, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        let Values(values) = self.get_many([key]);
        values.get(0).is_some().then_some(values.data)
    }

    /// The values of many keys, in one call to the host.
    pub fn get_many(self, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Values {
        let mut column = Column::default();
        keys.into_iter().for_each(|key| column.push(key.as_ref()));
        self.session.pending.borrow_mut().flush_writes();
        Values(host::get(&column))
    }

    /// The keys that start with `prefix`, in order, with their values. They are fetched a page at a time.
    pub fn scan(self, prefix: impl AsRef<[u8]>) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        let mut after: Option<Vec<u8>> = None;
        let pages = std::iter::from_fn(move || {
            self.session.pending.borrow_mut().flush_writes();
            let page = host::scan(prefix.as_ref(), after.as_deref(), PAGE);
            after = Some(page.keys.bytes(page.keys.len().checked_sub(1)?).to_vec());
            Some(page)
        });
        pages.flat_map(|page| {
            (0..page.keys.len())
                .map(move |row| (page.keys.bytes(row).to_vec(), page.values.bytes(row).to_vec()))
        })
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

    fn write(self, record: Record, key: &[u8], value: Option<&[u8]>, ttl_ms: u64) {
        let mut pending = self.session.pending.borrow_mut();
        pending.charge(key.len() + value.map_or(0, <[u8]>::len));
        let writes = &mut pending.writes;
        writes.inputs.push(record.index);
        writes.keys.push(key);
        writes.values.push_nullable(value);
        writes.ttl_ms.push(ttl_ms);
    }
}
