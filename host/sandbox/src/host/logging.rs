//! `headrace:processor/logging`

use tracing::Level;

use crate::bindings::logging as wit;
use crate::guest::Guest;

impl wit::Host for Guest {
    fn log(&mut self, level: String, message: String) -> wasmtime::Result<()> {
        // The set of levels may grow.
        self.output.lock().log(level.parse().unwrap_or(Level::INFO), &message);
        Ok(())
    }
}
