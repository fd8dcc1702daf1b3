//! Reading the flow's tables.

use crate::column::Column;
use crate::host::tables as host;
use crate::{Session, Values};

/// A table that the node's `allow.tables` names. It has the content of the latest record for each key.
///
/// A key that is a string is its bytes, and any other value is compact JSON with its members sorted.
#[derive(Clone, Copy)]
pub struct Table<'s> {
    name: &'s str,
}

impl Session {
    /// The table of this name. Reading one that the node's `allow.tables` lacks is a trap, so declare it with
    /// [`Setup::table`](crate::Setup::table), and the flow is refused before it starts.
    pub fn table<'s>(&'s self, name: &'s str) -> Table<'s> {
        Table { name }
    }
}

impl Table<'_> {
    /// The row of one key.
    pub fn get(self, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        self.get_many([key]).into_only()
    }

    /// The rows of many keys, in one call to the host.
    pub fn get_many(self, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Values {
        Values(host::get(self.name, &Column::of(keys)))
    }
}
