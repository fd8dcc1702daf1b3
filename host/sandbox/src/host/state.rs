//! `headrace:processor/state`

use wasmtime::Result;

use crate::bindings::state as wit;
use crate::bindings::types::Column;
use crate::guest::Guest;

impl wit::Host for Guest {
    fn get(&mut self, keys: Column) -> Result<Column> {
        Ok(self.session()?.state_get(&keys.check("state.get: keys")?)?.into())
    }

    fn put(
        &mut self,
        inputs: Vec<u32>,
        keys: Column,
        values: Column,
        ttl_ms: Vec<u64>,
    ) -> Result<()> {
        let (keys, values) = (keys.check("state.put: keys")?, values.check("state.put: values")?);
        Ok(self.session()?.state_put(&inputs, keys, values, &ttl_ms)?)
    }

    fn scan(&mut self, prefix: Vec<u8>, after: Option<Vec<u8>>, limit: u32) -> Result<wit::Page> {
        let (keys, values) = self.session()?.state_scan(&prefix, after.as_deref(), limit)?;
        Ok(wit::Page { keys: keys.into(), values: values.into() })
    }
}
