//! What can go wrong with a record, and with the host.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::HIDDEN;

/// The value of a failed record's `error.kind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ErrorKind {
    Invalid,
    Transient,
    Trap,
    Timeout,
    /// The limit on memory, or on a session's output.
    Memory,
    /// A broken session rule or a malformed column.
    Contract,
    Expired,
}

impl ErrorKind {
    pub const ALL: [Self; 7] = [
        Self::Invalid,
        Self::Transient,
        Self::Trap,
        Self::Timeout,
        Self::Memory,
        Self::Contract,
        Self::Expired,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::Transient => "transient",
            Self::Trap => "trap",
            Self::Timeout => "timeout",
            Self::Memory => "memory",
            Self::Contract => "contract",
            Self::Expired => "expired",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// Whether an error of this kind ends the instance.
    pub fn is_trap(self) -> bool {
        matches!(self, Self::Trap | Self::Timeout | Self::Memory | Self::Contract)
    }

    /// Whether the message of such an error may quote a record. The host words the other kinds.
    pub fn may_quote_record(self) -> bool {
        matches!(self, Self::Invalid | Self::Transient | Self::Trap)
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Why a record did not get through a node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind}: {message}")]
pub struct RecordError {
    pub kind: ErrorKind,
    pub message: Arc<str>,
    /// In place of the node's `penalty`.
    pub penalty: Option<Duration>,
    /// The message may quote a sensitive record.
    pub(crate) is_sensitive: bool,
}

impl RecordError {
    /// Messages become an attribute and a Kafka header of every record that they fail.
    pub const MAX_MESSAGE: usize = 8 * 1024;

    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        let message = message.as_ref();
        let message = &message[..message.floor_char_boundary(Self::MAX_MESSAGE)];
        Self { kind, message: message.into(), penalty: None, is_sensitive: false }
    }

    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn transient(message: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    pub fn with_penalty(self, penalty: Option<Duration>) -> Self {
        Self { penalty, ..self }
    }

    /// Notes that the error is about a sensitive record.
    pub(crate) fn mark_sensitive(&mut self) {
        self.is_sensitive = self.kind.may_quote_record();
    }

    /// The error as operators may see it.
    pub(crate) fn shown(&self) -> Self {
        let message = if self.is_sensitive { HIDDEN.into() } else { self.message.clone() };
        Self { message, ..*self }
    }
}

/// A fault of the host, such as a disk error. It is no record's fault, and no guest sees it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct HostFault(pub String);

impl From<std::io::Error> for HostFault {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}
