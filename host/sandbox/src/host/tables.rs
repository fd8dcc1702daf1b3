//! `headrace:processor/tables`

use headrace_core::Abort;
use wasmtime::Result;

use crate::bindings::tables as wit;
use crate::bindings::types::Column;
use crate::guest::Guest;

impl wit::Host for Guest {
    fn get(&mut self, _table: String, _keys: Column) -> Result<Column> {
        Err(Abort::Contract("tables.get: `allow.tables` does not name this table".into()).into())
    }
}
