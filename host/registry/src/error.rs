//! Why a plugin could not be pulled or pushed.

use std::time::Duration;

/// Its text holds no credential, and is safe to print.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    pub help: Option<String>,
    pub(crate) kind: ErrorKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    /// The registry gave no answer in time.
    Timeout,
    /// The registry could not be asked, or could not answer.
    Unavailable,
    /// The registry says that it does not have it.
    NotFound,
    /// The reference, the credentials or the artifact are wrong, and asking again would not help.
    Invalid,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { message: message.into(), help: None, kind }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn timeout(registry: &str, limit: Duration) -> Self {
        Self::new(ErrorKind::Timeout, format!("{registry} did not answer in {limit:?}"))
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Whether the registry failed to answer, as opposed to answering no.
    pub fn is_outage(&self) -> bool {
        matches!(self.kind, ErrorKind::Timeout | ErrorKind::Unavailable)
    }
}

/// Text from a server, as one short line that cannot steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    const MAX_CHARACTERS: usize = 300;
    let plain = |it: char| if it.is_ascii_graphic() || it.is_alphanumeric() { it } else { ' ' };
    text.trim().chars().take(MAX_CHARACTERS).map(plain).collect()
}
