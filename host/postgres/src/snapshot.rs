//! Which transactions a copy sees.

use serde::{Deserialize, Serialize};

use crate::client::Connection;
use crate::halt::Result;

/// It sees every committed transaction whose id is below `limit` and not in `open`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    limit: u64,
    open: Vec<u64>,
}

impl Snapshot {
    /// That of the connection's transaction. In one that came with a slot, `xmax` can be below `xmin`.
    pub fn current(data: &mut Connection) -> Result<Self> {
        data.evaluate(
            "(SELECT json_build_object(
                 'limit', greatest(pg_snapshot_xmin(it)::text::int8, pg_snapshot_xmax(it)::text::int8),
                 'open', ARRAY(SELECT pg_snapshot_xip(it)::text::int8))
             FROM pg_current_snapshot() AS it)",
        )
    }

    /// A condition that holds for the rows which `now` sees and this older snapshot saw too, and for no
    /// row that was written in between.
    ///
    /// It is `None` if no row can have been written in between, or if that cannot be told. A row has only
    /// the low 32 bits of its writer's id, so once the ids have wrapped around, an old row can look new.
    pub fn saw_row(&self, now: &Self) -> Option<String> {
        let Self { limit, open } = self;
        (self != now && now.limit <= u32::MAX.into()).then(|| {
            format!(
                "(xmin::text::int8 < {limit} AND xmin::text::int8 <> ALL (ARRAY{open:?}::int8[]))"
            )
        })
    }
}
