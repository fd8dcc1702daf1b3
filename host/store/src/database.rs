//! One SQLite file: opening it, its transactions, and the disk space that it takes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior};

use crate::error::{At, Cause, Result};
use crate::folder::private_file;

/// Rows hold batches, and SQLite makes a system call or two for each page.
const PAGE: u64 = 32 << 10;
/// The size at which the write-ahead log is copied into the database, on all but tiny disks.
const LOG: u64 = 32 << 20;
/// A larger file is not read through at the start. Its rows are checked as they are used.
const CHECKED_AT_START: u64 = 32 << 20;
/// Less unused space than this is not worth giving back.
const SLACK: u64 = 1 << 20;
/// How long to wait for another process's transaction.
const BUSY: Duration = Duration::from_secs(30);

pub(crate) struct Database {
    path: PathBuf,
    writer: Mutex<Connection>,
    /// Reads do not wait for a writer's sync.
    reader: Mutex<Connection>,
    log_size: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    /// It survives a power cut.
    Synced,
    /// It survives the death of the process. A power cut may undo it, whole.
    Written,
}

impl Database {
    /// Makes the file and its tables, where they are missing.
    pub fn create(path: &Path, schema: &str) -> Result<Self> {
        // SQLite gives its side files the permissions of this one. A file that exists is not
        // opened here, since closing it would drop the locks of this process's connections.
        if !path.exists() {
            private_file().open(path).at("create", path)?;
        }
        let create = || -> Result<(), Cause> {
            let connection = connect(path)?;
            if number(&connection, "page_count")? == 0 {
                connection.execute_batch(&format!(
                    "PRAGMA page_size = {PAGE}; PRAGMA auto_vacuum = INCREMENTAL;
                     BEGIN; {schema} COMMIT"
                ))?;
            }
            Ok(connection.pragma_update(None, "journal_mode", "WAL")?)
        };
        create().at("create", path)?;
        Self::open(path)
    }

    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            // SQLite would take either for a new database.
            if !path.try_exists()? {
                return Err(Cause::damaged("the file is missing"));
            } else if fs::metadata(path)?.len() == 0 {
                return Err(Cause::damaged("the file is empty"));
            }
            let log_size = (Disk::of(path)?.size / 32).clamp(4 * PAGE, LOG);
            let writer = connect(path)?;
            writer.pragma_update(None, "wal_autocheckpoint", (log_size / PAGE) as i64)?;
            writer.pragma_update(None, "journal_size_limit", 2 * log_size as i64)?;
            let reader = connect(path)?.into();
            Ok(Self { path: path.to_owned(), writer: writer.into(), reader, log_size })
        };
        open().at("open", path)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn check(&self) -> Result<()> {
        self.read(|db| {
            if number(db, "page_count")? * PAGE > CHECKED_AT_START {
                return Ok(());
            }
            match db.query_row("PRAGMA quick_check(1)", (), |row| row.get::<_, String>(0))? {
                verdict if verdict == "ok" => Ok(()),
                verdict => Err(Cause::damaged(verdict.lines().last().unwrap_or_default())),
            }
        })
    }

    pub fn read<T>(&self, read: impl FnOnce(&Connection) -> Result<T, Cause>) -> Result<T> {
        read(&self.reader.lock()).at("read", &self.path)
    }

    /// Applies all that `change` does, or nothing.
    pub fn write<T>(
        &self,
        durability: Durability,
        change: impl FnOnce(&Transaction<'_>) -> Result<T, Cause>,
    ) -> Result<T> {
        let mut writer = self.writer.lock();
        let transact = || -> Result<T, Cause> {
            let mode = if durability == Durability::Synced { "FULL" } else { "NORMAL" };
            writer.pragma_update(None, "synchronous", mode)?;
            let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = change(&transaction)?;
            transaction.commit()?;
            Ok(value)
        };
        let result = transact().at("write", &self.path);
        if result.is_err() {
            // A log that cannot grow can still start again from its front, once it is copied.
            let _ = writer.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
        result
    }

    /// Refuses to take the last of the disk. Even a deletion writes to the log, so a backlog that
    /// filled the disk to its last byte could never be worked off.
    pub fn require_room(&self, db: &Connection, bytes: u64) -> Result<(), Cause> {
        let (free, reserve) = (Disk::of(&self.path)?.free, 4 * self.log_size);
        let fits = free >= reserve + bytes
            || (free >= reserve / 2 && number(db, "freelist_count")? * PAGE >= bytes);
        if fits { Ok(()) } else { Err(Cause::Full) }
    }

    /// Gives unused space back to the file system. That moves rows, so it waits until there is
    /// more to gain than to move.
    pub fn tidy(&self) -> Result<()> {
        let tidy = || -> Result<(), Cause> {
            loop {
                // A step at a time, so that the log stays small and other writers get their turn.
                let writer = self.writer.lock();
                let free = number(&writer, "freelist_count")?;
                if free * PAGE < SLACK || 2 * free < number(&writer, "page_count")? {
                    break;
                }
                let step = format!("PRAGMA incremental_vacuum({})", self.log_size / PAGE / 2);
                writer.prepare(&step)?.query_map((), |_| Ok(()))?.try_for_each(|page| page)?;
            }
            Ok(self.writer.lock().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
        };
        tidy().at("write", &self.path)
    }

    /// The bytes of the pages that hold rows.
    pub fn used(db: &Connection) -> Result<u64, Cause> {
        Ok((number(db, "page_count")? - number(db, "freelist_count")?) * PAGE)
    }
}

fn connect(path: &Path) -> Result<Connection, Cause> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    // A relative path could begin with `file:`, and be taken for a URI.
    let connection = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
    connection.busy_timeout(BUSY)?;
    connection.execute_batch("PRAGMA cache_size = -4096; PRAGMA temp_store = MEMORY")?;
    Ok(connection)
}

fn number(db: &Connection, pragma: &str) -> Result<u64, Cause> {
    Ok(db.pragma_query_value(None, pragma, |row| row.get::<_, i64>(0))? as u64)
}

struct Disk {
    size: u64,
    free: u64,
}

impl Disk {
    fn of(path: &Path) -> std::io::Result<Self> {
        let stats = rustix::fs::statvfs(path)?;
        Ok(match stats.f_blocks {
            // Some file systems do not say.
            0 => Self { size: u64::MAX, free: u64::MAX },
            blocks => Self { size: blocks * stats.f_frsize, free: stats.f_bavail * stats.f_frsize },
        })
    }
}
