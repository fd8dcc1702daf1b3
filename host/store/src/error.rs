//! What can go wrong with the data directory, in words that say what to do about it.

use std::io;
use std::path::{Path, PathBuf};

use headrace_core::HostFault;
use rusqlite::ErrorCode;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the disk is full: there is no room to write {}", .0.display())]
    Full(PathBuf),
    #[error(
        "{} is damaged: {cause}. Restore the data directory from a copy, or {}",
        path.display(),
        if *repairable {
            "stop the flow and run `headrace repair` to go on without what is damaged"
        } else {
            "move it away to start without what it holds"
        }
    )]
    Damaged { path: PathBuf, cause: String, repairable: bool },
    #[error("cannot {verb} {}: {cause}", path.display())]
    Io { verb: &'static str, path: PathBuf, cause: String },
}

impl From<Error> for HostFault {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

/// An [`Error`] that does not yet know its file.
#[derive(Debug)]
pub(crate) enum Cause {
    Full,
    Damaged(String),
    /// Damage that a [`Repair`](crate::Repair) gets past.
    Repairable(String),
    Io(String),
}

impl Cause {
    pub fn damaged(what: impl Into<String>) -> Self {
        Self::Damaged(what.into())
    }

    pub fn repairable(self) -> Self {
        match self {
            Self::Damaged(what) => Self::Repairable(what),
            other => other,
        }
    }

    pub fn at(self, verb: &'static str, path: &Path) -> Error {
        let path = path.to_owned();
        match self {
            Self::Full => Error::Full(path),
            Self::Damaged(cause) => Error::Damaged { path, cause, repairable: false },
            Self::Repairable(cause) => Error::Damaged { path, cause, repairable: true },
            Self::Io(cause) => Error::Io { verb, path, cause },
        }
    }
}

pub(crate) trait At<T> {
    fn at(self, verb: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<Cause>> At<T> for Result<T, E> {
    fn at(self, verb: &'static str, path: &Path) -> Result<T> {
        self.map_err(|error| error.into().at(verb, path))
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            io::ErrorKind::UnexpectedEof => Self::damaged("a file ends too soon"),
            _ => Self::Io(error.to_string()),
        }
    }
}

impl From<rusqlite::Error> for Cause {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            // Without a code, a column does not hold what was put there.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => {
                Self::Damaged(error.to_string())
            }
            Some(_) => Self::Io(error.to_string()),
        }
    }
}

impl From<postcard::Error> for Cause {
    fn from(error: postcard::Error) -> Self {
        Self::Damaged(format!("a row cannot be decoded ({error})"))
    }
}

impl From<lsm_tree::Error> for Cause {
    fn from(error: lsm_tree::Error) -> Self {
        match error {
            lsm_tree::Error::Io(error) => error.into(),
            lsm_tree::Error::ChecksumMismatch { .. } => Self::damaged("a checksum does not match"),
            lsm_tree::Error::Unrecoverable => Self::damaged("a file is missing or cannot be read"),
            other => Self::Damaged(other.to_string()),
        }
    }
}
