//! `headrace:processor/types`: between the WIT's shapes and the core's, without copying.

use std::time::Duration;

use headrace_core::{Abort, Column, ErrorKind, Pairs, RecordError};

use crate::bindings::types as wit;
use crate::guest::Guest;
use crate::secrets::GuestSecrets;

impl wit::Host for Guest {}

impl wit::Column {
    /// `what` is the call and the argument.
    pub(super) fn check(self, what: &str) -> Result<Column, Abort> {
        Column::new(self.data, self.ends, self.marks).map_err(|cause| Abort::malformed(what, cause))
    }
}

impl From<Column> for wit::Column {
    fn from(column: Column) -> Self {
        let (data, ends, marks) = column.into_parts();
        Self { data, ends, marks }
    }
}

impl wit::Pairs {
    pub(super) fn check(self, what: &str) -> Result<Pairs, Abort> {
        Pairs::new(self.ends, self.names.check(what)?, self.values.check(what)?)
            .map_err(|cause| Abort::malformed(what, cause))
    }
}

impl From<Pairs> for wit::Pairs {
    fn from(pairs: Pairs) -> Self {
        let (ends, names, values) = pairs.into_parts();
        Self { ends, names: names.into(), values: values.into() }
    }
}

impl wit::ProcessorError {
    pub(crate) fn into_core(self, secrets: &GuestSecrets) -> RecordError {
        let kind = match self.kind {
            wit::ErrorKind::Invalid => ErrorKind::Invalid,
            wit::ErrorKind::Transient => ErrorKind::Transient,
        };
        RecordError::new(kind, secrets.clean(&self.message, RecordError::MAX_MESSAGE))
            .with_penalty(self.penalty_ms.map(Duration::from_millis))
    }
}
