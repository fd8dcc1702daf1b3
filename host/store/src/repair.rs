//! Going on without what is damaged, when the operator says so. Its bytes are kept.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use headrace_core::{Content, Time};

use crate::blobs::BlobFiles;
use crate::database::{Database, Durability};
use crate::error::{At, Error, Result};
use crate::folder::{
    self, BLOBS, DAMAGED, DATABASE, Folder, Lock, create_private, ignore_missing, private_file,
};
use crate::{EntryId, Failures, Filter, Queues, queues};

/// A data directory that has been read through. No host can start on it meanwhile.
pub struct Repair {
    folder: Folder,
    database: Arc<Database>,
    blobs: BlobFiles,
    damage: Vec<Damage>,
    _lock: Lock,
}

pub struct Damage {
    pub lost: Lost,
    pub cause: String,
    blob: Option<u64>,
}

pub enum Lost {
    /// The database's latest, and whatever they stored.
    Commits,
    Entry {
        id: i64,
        node: String,
        lane: String,
        records: u64,
    },
    Failure {
        id: i64,
        node: String,
    },
}

impl Repair {
    /// Checks every queued and failed record, with its content, and changes nothing.
    pub fn examine(path: &Path) -> anyhow::Result<Self> {
        let folder = Folder::new(path);
        ensure!(folder.is_marked()?, "there is no data directory at {}", path.display());
        let lock = folder.try_lock()?.with_context(|| {
            format!("the data directory {} is in use: stop the flow first", path.display())
        })?;
        let database = Arc::new(Database::open(&folder.join(DATABASE))?);
        let blobs = BlobFiles::new(folder.join(BLOBS), database.clone(), None);
        let mut repair = Self { folder, database, blobs, damage: Vec::new(), _lock: lock };
        repair.note(Lost::Commits, None, repair.database.check_commits())?;
        repair.database.check()?;
        repair.examine_queues()?;
        repair.examine_failures()?;
        Ok(repair)
    }

    pub fn damage(&self) -> &[Damage] {
        &self.damage
    }

    /// Copies all that is damaged into a new folder, which it returns, and then takes it out of use.
    pub fn set_aside(&self, now: Time) -> Result<PathBuf> {
        let aside = self.folder.join(DAMAGED).join(now.as_millis().to_string());
        create_private(&aside).at("create", &aside)?;
        self.damage.iter().try_for_each(|damage| self.keep(damage, &aside))?;
        for folder in aside.ancestors().take(3) {
            folder::sync(folder).at("write", folder)?;
        }
        // Any synced commit also brings the database and its commit counter into step.
        self.database.write(Durability::Synced, |db| {
            self.damage.iter().try_for_each(|damage| match damage.lost {
                Lost::Commits => Ok(()),
                Lost::Entry { id, .. } => queues::delete(db, id),
                Lost::Failure { id, .. } => {
                    Ok(db.execute("DELETE FROM failures WHERE id = ?", [id]).map(drop)?)
                }
            })
        })?;
        Ok(aside)
    }

    fn examine_queues(&mut self) -> Result<()> {
        let queues = Queues { database: self.database.clone(), blobs: self.blobs.clone() };
        let entries: Vec<(i64, String, String, i64, Option<i64>)> =
            self.rows("SELECT id, node, lane, records, blob FROM queue_entries")?;
        for (id, node, lane, records, blob) in entries {
            let read = queues
                .next_unless(&node, &lane, EntryId(id - 1), |_, _| Ok(false))
                .and_then(|entry| {
                    let mut records = entry.iter().flat_map(|entry| entry.batch.iter());
                    records.try_for_each(|record| self.read_through(record.content()))
                });
            self.note(Lost::Entry { id, node, lane, records: records as u64 }, blob, read)?;
        }
        Ok(())
    }

    fn examine_failures(&mut self) -> Result<()> {
        let failures = Failures { database: self.database.clone(), blobs: self.blobs.clone() };
        for (id, node, blob) in self.rows::<(i64, _, _)>("SELECT id, node, blob FROM failures")? {
            let only = Filter { ids: vec![id as u64], ..Filter::default() };
            let read = failures.latest(&only, 1).and_then(|found| {
                found.iter().try_for_each(|failure| self.read_through(failure.record().content()))
            });
            self.note(Lost::Failure { id, node }, blob, read)?;
        }
        Ok(())
    }

    fn rows<T>(&self, select: &str) -> Result<Vec<T>>
    where
        T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
    {
        self.database.read(|db| {
            Ok(db
                .prepare(select)?
                .query_map((), |row| row.try_into())?
                .collect::<Result<_, _>>()?)
        })
    }

    fn read_through(&self, content: Content<'_>) -> Result<()> {
        let Content::Blob(blob) = content else { return Ok(()) };
        match io::copy(&mut blob.reader(0), &mut io::sink()).map_err(io::Error::downcast) {
            Ok(_) => Ok(()),
            Err(Ok(explained)) => Err(explained),
            Err(Err(error)) => Err(error).at("read", &self.blobs.path(blob.id())),
        }
    }

    fn note(&mut self, lost: Lost, blob: Option<i64>, read: Result<()>) -> Result<()> {
        let Err(Error::Damaged { path, cause, .. }) = read else { return read };
        let file = path.strip_prefix(self.folder.path()).unwrap_or(&path);
        let cause = format!("{}: {cause}", file.display());
        self.damage.push(Damage { lost, cause, blob: blob.map(|id| id as u64) });
        Ok(())
    }

    fn keep(&self, damage: &Damage, aside: &Path) -> Result<()> {
        damage.blob.iter().try_for_each(|&id| self.keep_blob(id, aside))?;
        let (name, select, id) = match damage.lost {
            Lost::Commits => return self.keep_log(aside),
            Lost::Entry { id, .. } => ("entry", "SELECT body FROM queue_bodies WHERE id = ?", id),
            Lost::Failure { id, .. } => ("failure", "SELECT record FROM failures WHERE id = ?", id),
        };
        let bytes = self.database.read(|db| Ok(db.query_row(select, [id], |row| row.get(0))?));
        let bytes: Vec<u8> = match bytes {
            // Not even that is left of it.
            Err(Error::Damaged { .. }) => return Ok(()),
            bytes => bytes?,
        };
        let path = aside.join(format!("{name}-{id}"));
        let write = |mut file: fs::File| file.write_all(&bytes).and_then(|()| file.sync_all());
        private_file().open(&path).and_then(write).at("write", &path)
    }

    /// The log, and the blobs that lost rows may have named, which the next start would delete.
    fn keep_log(&self, aside: &Path) -> Result<()> {
        let name = format!("{DATABASE}-wal");
        let copy = aside.join(&name);
        let copied = fs::copy(self.folder.join(&name), &copy).and_then(|_| folder::sync(&copy));
        copied.or_else(ignore_missing).at("write", &copy)?;
        for id in folder::numbered(&self.folder.join(BLOBS))? {
            if !self.blobs.is_named(id)? {
                self.keep_blob(id, aside)?;
            }
        }
        Ok(())
    }

    /// As a second name for the file, since a sound row may need it too.
    fn keep_blob(&self, id: u64, aside: &Path) -> Result<()> {
        let link = aside.join(format!("blob-{id}"));
        if link.exists() {
            return Ok(());
        }
        fs::hard_link(self.blobs.path(id), &link).or_else(ignore_missing).at("write", &link)
    }
}
