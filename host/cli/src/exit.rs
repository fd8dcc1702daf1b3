//! How a command ends.

use std::fmt;

pub type Outcome = Result<Status, Error>;

/// The process's exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Done = 0,
    /// A runtime error, or a failed test.
    Failed = 1,
    /// A bad flow or bad arguments.
    BadInput = 2,
    /// Done, but this run put records into the failure store.
    StoredFailures = 3,
}

/// Why a command stopped. `?` makes a runtime error of any other; [`OrBadInput`] blames the flow
/// or the arguments instead.
#[derive(Debug)]
pub struct Error {
    status: Status,
    cause: anyhow::Error,
}

impl Error {
    pub fn bad_input(cause: impl Into<anyhow::Error>) -> Self {
        Self { status: Status::BadInput, cause: cause.into() }
    }

    pub fn status(&self) -> Status {
        self.status
    }

    pub fn is<E: std::error::Error + Send + Sync + 'static>(&self) -> bool {
        self.cause.is::<E>()
    }
}

impl<E: Into<anyhow::Error>> From<E> for Error {
    fn from(cause: E) -> Self {
        Self { status: Status::Failed, cause: cause.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.cause)
    }
}

pub trait OrBadInput<T> {
    /// The error ends the command with status 2.
    fn or_bad_input(self) -> Result<T, Error>;
}

impl<T, E: Into<anyhow::Error>> OrBadInput<T> for Result<T, E> {
    fn or_bad_input(self) -> Result<T, Error> {
        self.map_err(Error::bad_input)
    }
}
