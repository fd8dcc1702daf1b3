//! `headrace:processor/tables`

use wasmtime::Result;

use crate::bindings::tables as wit;
use crate::bindings::types::Column;
use crate::guest::Guest;

impl wit::Host for Guest {
    fn get(&mut self, table: String, keys: Column) -> Result<Column> {
        Ok(self.session()?.table_get(&table, &keys.check("tables.get: keys")?)?.into())
    }
}
