//! One SQLite file: opening it, its transactions, and the disk space that it takes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior};

use crate::commit_counter::{CommitCounter, Commits};
use crate::error::{At, Cause, Error, Result};
use crate::folder::private_file;

/// The write-ahead log is copied into the database at so many pages, on all but tiny disks.
const LOG_PAGES: u64 = 1024;
/// What is left free of a disk, or an eighth of a smaller one. It is several times the log.
const RESERVE: u64 = 128 << 20;
/// A larger file is not read through at the start. Its rows are checked as they are used.
const CHECKED_AT_START: u64 = 32 << 20;
/// Less unused space than this is not worth giving back.
const SLACK: u64 = 1 << 20;
/// So few rows are moved for any gain.
const CHEAP_TO_MOVE: u64 = 16 << 20;
/// How long to wait for another process's transaction.
const BUSY: Duration = Duration::from_secs(30);

pub(crate) struct Database {
    path: PathBuf,
    writer: Mutex<Connection>,
    /// Reads do not wait for a writer's sync.
    reader: Mutex<Connection>,
    commit_counter: CommitCounter,
    page: u64,
    log_pages: u64,
    reserve: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    /// It survives a power cut.
    Synced,
    /// It survives the death of the process. A power cut may undo it, whole.
    Written,
}

/// What disk space is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Intake,
    /// Stored records cannot finish without it, so it may take half of the reserve.
    Progress,
}

impl Database {
    /// Makes the file and its tables, where they are missing.
    pub fn create(path: &Path, page: u64, schema: &str) -> Result<Self> {
        // SQLite gives its side files the permissions of this one. A file that exists is not
        // opened here, since closing it would drop the locks of this process's connections.
        if !path.exists() {
            private_file().open(path).at("create", path)?;
        }
        let create = || -> Result<(), Cause> {
            let connection = connect(path)?;
            // A crash may have left a file that has its header and nothing else.
            if !has_tables(&connection)? {
                connection.execute_batch(&format!(
                    "PRAGMA page_size = {page}; PRAGMA auto_vacuum = INCREMENTAL;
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
            let (writer, reader) = (connect(path)?, connect(path)?.into());
            let (page, reserve) =
                (number(&writer, "page_size")?, RESERVE.min(Disk::of(path)?.size / 8));
            let log_pages = (reserve / 4 / page).clamp(4, LOG_PAGES);
            writer.pragma_update(None, "wal_autocheckpoint", log_pages as i64)?;
            writer.pragma_update(None, "journal_size_limit", (2 * log_pages * page) as i64)?;
            let (commit_counter, path, writer) =
                (CommitCounter::beside(path), path.to_owned(), writer.into());
            Ok(Self { path, writer, reader, commit_counter, page, log_pages, reserve })
        };
        open().at("open", path)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Refuses a database that has lost commits. It must come before any write, which would hide that.
    pub fn check_commits(&self) -> Result<()> {
        self.read(|db| {
            let missing = self.commit_counter.missing_from(db)?;
            if missing == 0 {
                return Ok(());
            }
            // Closing would delete the log, which may still have the records.
            for connection in [db, &*self.writer.lock()] {
                connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            }
            let commits = if missing == 1 { "commit".into() } else { format!("{missing} commits") };
            Err(Cause::Repairable(format!(
                "it lacks its last {commits}, as when the -wal file beside it was damaged or deleted"
            )))
        })
    }

    pub fn check(&self) -> Result<()> {
        self.read(|db| {
            if number(db, "page_count")? * self.page > CHECKED_AT_START {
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
            let synced = durability == Durability::Synced;
            writer.pragma_update(None, "synchronous", if synced { "FULL" } else { "NORMAL" })?;
            let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = change(&transaction)?;
            let commits = synced.then(|| Commits::count(&transaction)).transpose()?;
            transaction.commit()?;
            commits.into_iter().for_each(|commits| self.commit_counter.record(commits));
            Ok(value)
        };
        let result = transact().at("write", &self.path);
        if result.is_err() {
            // A log that cannot grow can still start again from its front, once it is copied.
            let _ = writer.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
        result
    }

    /// How many bytes of rows one transaction may add. It leaves a reserve, since even a deletion
    /// writes to the log: a backlog that filled the disk to its last byte could not be worked off.
    pub fn room(&self, db: &Connection, purpose: Purpose) -> Result<u64, Cause> {
        let (free, floor) = (self.free(db)?, self.floor(purpose));
        // New pages are written twice, to the log and to the file. Unused ones are there already.
        let unused = number(db, "freelist_count")? * self.page;
        let spare = free.saturating_add(unused).saturating_sub(floor);
        let reused = unused.min(spare).min(free.saturating_sub(floor / 2));
        Ok(reused.max(free.saturating_sub(floor) / 2))
    }

    /// Refuses a file of this size beside the database, unless there is room for it, if need be
    /// once the database has given up its unused pages.
    pub fn require_free(&self, bytes: u64, purpose: Purpose) -> Result<()> {
        let fits = || self.read(|db| Ok(self.free(db)? >= self.floor(purpose) + bytes));
        if !fits()? {
            self.shrink(true)?;
        }
        if fits()? { Ok(()) } else { Err(Error::Full(self.path.clone())) }
    }

    /// The disk's free bytes, less what the file must still grow by. A read keeps new pages in the
    /// log for as long as it lasts, and a log that has no room to be copied can never shrink.
    fn free(&self, db: &Connection) -> Result<u64, Cause> {
        let size = number(db, "page_count")? * self.page;
        let owed = size.saturating_sub(fs::metadata(&self.path)?.len());
        Ok(Disk::of(&self.path)?.free.saturating_sub(owed))
    }

    fn floor(&self, purpose: Purpose) -> u64 {
        match purpose {
            Purpose::Intake => self.reserve,
            Purpose::Progress => self.reserve / 2,
        }
    }

    /// Gives unused space back to the file system. That moves rows, so it waits until there is
    /// much more to gain than to move.
    pub fn tidy(&self) -> Result<()> {
        self.shrink(false)
    }

    fn shrink(&self, at_any_cost: bool) -> Result<()> {
        let tidy = || -> Result<(), Cause> {
            let size = |pragma| number(&self.writer.lock(), pragma).map(|pages| pages * self.page);
            let (unused, all) = (size("freelist_count")?, size("page_count")?);
            let worthwhile = 8 * unused >= 7 * all || all.saturating_sub(unused) < CHEAP_TO_MOVE;
            // A step at a time, so that the log stays small and other writers get their turn.
            let step = format!("PRAGMA incremental_vacuum({})", self.log_pages / 2);
            while (worthwhile || at_any_cost) && size("freelist_count")? >= SLACK {
                let writer = self.writer.lock();
                writer.prepare(&step)?.query_map((), |_| Ok(()))?.try_for_each(|page| page)?;
            }
            Ok(self.writer.lock().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
        };
        tidy().at("write", &self.path)
    }

    /// The bytes of the pages that hold rows.
    pub fn used(&self, db: &Connection) -> Result<u64, Cause> {
        Ok((number(db, "page_count")? - number(db, "freelist_count")?) * self.page)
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

pub(crate) fn has_tables(db: &Connection) -> Result<bool, Cause> {
    Ok(db.prepare("SELECT 1 FROM sqlite_schema")?.exists(())?)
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
