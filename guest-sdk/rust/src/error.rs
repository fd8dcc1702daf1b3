//! The two ways in which a record can fail without a trap.

use std::fmt::{self, Display};
use std::time::Duration;

use crate::host::types;

/// A result whose error fails a record.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Why a processor refuses its properties. Any error or text converts into it with `?` or `into`.
pub type Refusal = Box<dyn std::error::Error>;

/// Whether a record is worth another try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The record can never succeed. It goes to `failure`.
    Invalid,
    /// The record is penalized and tried again, up to the node's `attempts`.
    Transient,
}

/// A typed error. No other error converts into one by itself: choose its kind with [`Context`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    penalty: Option<Duration>,
}

impl Error {
    /// The record can never succeed.
    pub fn invalid(message: impl Display) -> Self {
        Self { kind: ErrorKind::Invalid, message: message.to_string(), penalty: None }
    }

    /// The record may succeed later.
    pub fn transient(message: impl Display) -> Self {
        Self { kind: ErrorKind::Transient, message: message.to_string(), penalty: None }
    }

    /// Penalizes the record for this long, in place of the node's `penalty`.
    #[must_use]
    pub fn with_penalty(self, penalty: Duration) -> Self {
        Self { penalty: Some(penalty), ..self }
    }

    /// Says what was being done, in front of the message.
    #[must_use]
    pub fn context(self, what: impl Display) -> Self {
        Self { message: format!("{what}: {}", self.message), ..self }
    }

    /// Whether the record is worth another try.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn into_wire(self) -> types::ProcessorError {
        let kind = match self.kind {
            ErrorKind::Invalid => types::ErrorKind::Invalid,
            ErrorKind::Transient => types::ErrorKind::Transient,
        };
        types::ProcessorError { kind, message: self.message, penalty_ms: self.penalty.map(millis) }
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns any error, or a missing value, into a typed error: `text.parse().or_invalid("bad amount")?`.
pub trait Context<T> {
    /// Fails as [`Error::invalid`], with `what` in front of the cause.
    fn or_invalid(self, what: impl Display) -> Result<T>;
    /// Fails as [`Error::transient`], with `what` in front of the cause.
    fn or_transient(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn or_invalid(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| Error::invalid(cause).context(what))
    }

    fn or_transient(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| Error::transient(cause).context(what))
    }
}

impl<T> Context<T> for Option<T> {
    fn or_invalid(self, what: impl Display) -> Result<T> {
        self.ok_or_else(|| Error::invalid(what))
    }

    fn or_transient(self, what: impl Display) -> Result<T> {
        self.ok_or_else(|| Error::transient(what))
    }
}

/// Rounds up, because to the host a time of 0 can mean "never".
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
