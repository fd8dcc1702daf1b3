//! State: an ordered map of byte keys for each processor and lane.
//!
//! A read looks through three layers: the running session's own writes, the committed writes that
//! are not stored yet (a [`Table`]), and the [`StateStore`].

mod memory;
mod past;
mod table;
mod unstored;
mod write_list;

use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
pub use memory::MemoryState;
pub use past::FormerValues;
pub(crate) use past::PastState;
pub(crate) use table::Table;
use unstored::Unstored;
pub use write_list::WriteList;

use crate::HostFault;

/// The name, which no node can have, of the map in which a source's log records what it has
/// committed of each replay.
pub const RECEIPTS: &str = "(receipts)";

/// Names one map.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    pub node: Arc<str>,
    pub lane: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub key: Bytes,
    /// `None` deletes the key.
    pub value: Option<Bytes>,
    /// From this time on, in milliseconds since 1970, the key reads as missing.
    pub expires_ms: Option<i64>,
}

impl Write {
    pub fn value_at(&self, now_ms: i64) -> Option<&Bytes> {
        self.value.as_ref().filter(|_| self.expires_ms.is_none_or(|expires| now_ms < expires))
    }

    /// The size of its key and its value.
    fn bytes(&self) -> usize {
        self.key.len() + self.value.as_ref().map_or(0, Bytes::len)
    }
}

/// Writes to one map, in the order made.
#[derive(Clone, Debug)]
pub struct Writes {
    pub scope: Scope,
    pub writes: WriteList,
}

/// Where state lasts. Reads come from many threads, and never return what has expired.
pub trait StateStore: Send + Sync {
    /// One answer for each key.
    fn get(
        &self,
        scope: &Scope,
        keys: &[&[u8]],
        now_ms: i64,
    ) -> Result<Vec<Option<Bytes>>, HostFault>;

    /// The first entries, at most `limit`, whose keys start with `prefix` and sort after `after`.
    /// It may return fewer, to bound their size, but none only if there are none.
    fn scan(
        &self,
        scope: &Scope,
        prefix: &[u8],
        after: Option<&[u8]>,
        limit: usize,
        now_ms: i64,
    ) -> Result<Vec<(Bytes, Bytes)>, HostFault>;

    /// Like [`scan`](Self::scan) with no prefix, but gives each entry as the write that would make
    /// it again, with its expiry.
    fn export(
        &self,
        scope: &Scope,
        after: Option<&[u8]>,
        limit: usize,
        now_ms: i64,
    ) -> Result<Vec<Write>, HostFault>;

    /// Applies all the writes, in order, or none. When it returns they survive a crash.
    fn store(&self, writes: &[Writes], now_ms: i64) -> Result<(), HostFault>;

    /// Whether the node has more than about `limit` bytes stored. It is asked once a session, so
    /// a no must be cheap. A yes must not last once enough keys have expired.
    fn exceeds(&self, node: &str, limit: u64, now_ms: i64) -> bool;
}

/// Where a scan starts.
pub fn scan_start<'a>(prefix: &'a [u8], after: Option<&'a [u8]>) -> Bound<&'a [u8]> {
    after.filter(|&after| after >= prefix).map_or(Bound::Included(prefix), Bound::Excluded)
}

/// The part of an ordered map that a scan covers.
pub(crate) fn scan_range<'a, V>(
    map: &'a std::collections::BTreeMap<Bytes, V>,
    prefix: &'a [u8],
    after: Option<&[u8]>,
) -> impl Iterator<Item = (&'a Bytes, &'a V)> + use<'a, V> {
    map.range::<[u8], _>((scan_start(prefix, after), Bound::Unbounded))
        .take_while(move |(key, _)| key.starts_with(prefix))
}
