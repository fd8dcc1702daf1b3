//! What is stored about each file, as JSON under the file's id.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::find::Stamp;
use super::fingerprint::{Digest, Fingerprint};
use crate::file::FileId;

/// How far a file has been read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The path that its records are labelled with. The source's `path` matches it.
    pub path: PathBuf,
    /// The records that end before this offset of the text are done.
    pub offset: u64,
    /// Of the bytes that were read from this file. If it no longer has them, it is a new file.
    pub digest: Digest,
    /// Set if those are all the records of the file, as it was then.
    pub complete: Option<Stamp>,
    #[serde(default)]
    pub generation: Generation,
    /// It is empty unless logs are followed, and in the bookmarks of release 0.1.0.
    #[serde(default, skip_serializing_if = "Rotation::is_empty")]
    pub rotation: Rotation,
}

impl Bookmark {
    /// For a run that does not follow logs. A copy of text that was read elsewhere counts as done.
    pub fn drop_rotation(&mut self) {
        let rotation = std::mem::take(&mut self.rotation);
        if rotation.role == Role::Duplicate {
            self.complete = rotation.examined;
        }
    }
}

/// A random number that stays with a text, whichever file it is read from. The default is a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Generation(u64);

impl Default for Generation {
    fn default() -> Self {
        Self(fastrand::u64(..))
    }
}

impl fmt::Display for Generation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

/// What it takes to find the text of a followed log again after a rotation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rotation {
    /// The path, with its links resolved, at which the log is written.
    pub log: PathBuf,
    /// The path, with its links resolved, at which this file was last seen.
    pub place: PathBuf,
    pub fingerprint: Fingerprint,
    /// The file as it was when the fingerprint was taken.
    pub examined: Option<Stamp>,
    pub role: Role,
}

impl Rotation {
    /// For a text that was not known before, in the file at `place`.
    pub fn new(log: PathBuf, place: PathBuf) -> Self {
        Self { log, place, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.log.as_os_str().is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Its text is read from this file.
    #[default]
    Read,
    /// That file has the same text. If it loses the text, reading goes on in this one.
    CopyOf(FileId),
    /// Its text was read from another file.
    Duplicate,
    /// It is not read unless `path` comes to match it. Old rotated copies are such files.
    Unwanted,
}
