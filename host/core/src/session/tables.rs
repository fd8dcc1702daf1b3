//! Tables, as one session sees them.

use super::{Abort, ITEM_COST, Session};
use crate::Column;

/// Keys are looked up this many at a time, so that large rows are refused before they pile up.
const GET_STRIDE: usize = 16;

impl Session {
    /// The content of the latest record for each key, or null.
    pub fn table_get(&mut self, table: &str, keys: &Column) -> Result<Column, Abort> {
        let Some((_, rows)) = self.offer.rows.iter().find(|(name, _)| **name == *table) else {
            // The name is left out, because the guest may have made it from a sensitive record.
            let rule = "tables.get: the node's `allow.tables` does not name this table";
            return Err(Abort::Contract(rule.into()));
        };
        keys.allow_marks(&[]).map_err(|cause| Abort::malformed("tables.get: keys", cause))?;
        self.check_room(keys.bytes() + keys.len() * ITEM_COST)?;
        let mut contents = Column::with_capacity(keys.len(), 0);
        for keys in Vec::from_iter(keys.iter().flatten()).chunks(GET_STRIDE) {
            for content in rows.get(keys)? {
                self.check_room(contents.bytes() + content.as_ref().map_or(0, |it| it.len()))?;
                contents.push(content.as_deref());
            }
        }
        Ok(contents)
    }

    /// Whether this sink's records come from a source that fills tables, and so has no transactions.
    pub fn comes_from_table_source(&self) -> bool {
        self.offer.terms.fills_tables
    }
}
