//! `headrace:processor/events`

use wasmtime::Result;

use crate::bindings::events as wit;
use crate::bindings::types::Column;
use crate::guest::Guest;

impl wit::Host for Guest {
    fn partition_values(&mut self) -> Result<Column> {
        Ok(self.session()?.partition_values().into())
    }

    fn times(&mut self) -> Result<Vec<i64>> {
        Ok(self.session()?.event_times())
    }

    fn marks(&mut self) -> Result<Vec<i64>> {
        Ok(self.session()?.event_marks())
    }

    fn came_from(&mut self) -> Result<Column> {
        Ok(self.session()?.came_from().into())
    }

    fn origins(&mut self) -> Result<Column> {
        Ok(self.session()?.origins().into())
    }

    fn inputs(&mut self) -> Result<Vec<String>> {
        Ok(self.session()?.input_entries().iter().map(ToString::to_string).collect())
    }

    fn node_mark(&mut self) -> Result<Option<i64>> {
        Ok(self.session()?.node_mark())
    }

    fn tick_again(&mut self, input: u32) -> Result<()> {
        Ok(self.session()?.tick_again(input)?)
    }
}
