//! Noticing that a database has lost commits.
//!
//! SQLite takes damage to its write-ahead log for a write that a crash cut short, and drops every
//! commit from there on without a word. So each synced transaction counts itself in the database's
//! `user_version`, and once it is on disk the count is copied to a file beside the database. The
//! copy is not synced. It can only lag, so a database that is behind it has lost something.

use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use crate::codec;
use crate::error::Cause;
use crate::folder::private_file;

/// How many synced transactions there have been. It wraps.
#[derive(Clone, Copy)]
pub(crate) struct Commits(i32);

impl Commits {
    fn of(db: &Connection) -> Result<Self, Cause> {
        Ok(Self(db.pragma_query_value(None, "user_version", |row| row.get(0))?))
    }

    /// Counts the transaction that is open.
    pub fn count(db: &Connection) -> Result<Self, Cause> {
        let count = Self::of(db)?.0.wrapping_add(1);
        db.pragma_update(None, "user_version", count)?;
        Ok(Self(count))
    }
}

pub(crate) struct CommitCounter(PathBuf);

impl CommitCounter {
    pub fn beside(database: &Path) -> Self {
        Self(database.with_added_extension("commits"))
    }

    /// The commit stands either way, and a counter that cannot be written only lags.
    pub fn record(&self, Commits(count): Commits) {
        let sealed = codec::seal(count.to_le_bytes().into());
        let _ = private_file().open(&self.0).and_then(|file| file.write_all_at(&sealed, 0));
    }

    /// How many commits it has seen that the database does not have.
    pub fn missing_from(&self, db: &Connection) -> Result<u32, Cause> {
        // It is read first, since another process may be committing.
        let sealed = match fs::read(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
            read => read?,
        };
        // A power cut may leave it empty, and then it knows nothing.
        let Ok(&[a, b, c, d]) = codec::unseal(&sealed) else { return Ok(0) };
        let ahead = i32::from_le_bytes([a, b, c, d]).wrapping_sub(Commits::of(db)?.0);
        Ok(ahead.try_into().unwrap_or(0))
    }
}
