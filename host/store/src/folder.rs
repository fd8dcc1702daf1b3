//! The folder itself: its format, its lock and who may read it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use crate::error::{At, Cause, Result};

/// The newest format that this release reads, and the one that it writes.
///
/// Format 2 stores which records are sensitive. A release that knows only format 1 would show them. Its rows
/// of recent state writes also name each lane once, and not in every key.
pub const FORMAT: u32 = 2;

/// Where a host has its sockets. It makes this folder before it opens the data directory.
pub const CONTROL_FOLDER: &str = "control";

const FORMAT_FILE: &str = "format";
const LOCK: &str = "lock";
pub(crate) const DATABASE: &str = "headrace.db";
pub(crate) const PROVENANCE: &str = "provenance.db";
pub(crate) const BLOBS: &str = "blobs";
pub(crate) const STATE: &str = "state";
pub(crate) const SIGNALS: &str = "signals";
pub(crate) const DAMAGED: &str = "damaged";

/// A host that was just killed, or a command that is tidying up, lets go of the lock this soon.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Folder(PathBuf);

/// Held by the one process that runs the flow. The system lets go of it when that process dies.
pub(crate) struct Lock(File);

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Whether this is a data directory already. It changes nothing, and refuses a newer format.
    pub fn is_marked(&self) -> anyhow::Result<bool> {
        Ok(self.format()?.is_some())
    }

    /// `None` if this is not a data directory yet. A newer format is an error.
    pub fn format(&self) -> anyhow::Result<Option<u32>> {
        let path = self.join(FORMAT_FILE);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.at("read", &path)?,
        };
        match String::from_utf8_lossy(&text).trim().parse::<u32>() {
            Ok(format @ 1..=FORMAT) => Ok(Some(format)),
            Ok(format @ 1..) => bail!(
                "the data directory {} has format {format}, and this release of Headrace reads \
                 formats up to {FORMAT}. Nothing was changed: run a newer release, or give another \
                 --data-dir",
                self.0.display()
            ),
            _ => Err(Cause::damaged("it holds no format number").at("read", &path).into()),
        }
    }

    /// Makes the folder, or adopts one that exists if nothing in it could be taken for ours.
    pub fn create(&self) -> anyhow::Result<()> {
        let failed = || format!("cannot create the data directory {}", self.0.display());
        create_private(&self.0).with_context(failed)?;
        let mut entries = fs::read_dir(&self.0).with_context(failed)?;
        if entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == CONTROL_FOLDER)) {
            // A volume may belong to someone else. What goes into it is private either way.
            let _ = fs::set_permissions(&self.0, fs::Permissions::from_mode(0o700));
        }
        let taken = [BLOBS, STATE, SIGNALS].into_iter().find(|name| self.join(name).exists());
        // A host that died while starting leaves its process id there.
        let lock = fs::read(self.join(LOCK)).unwrap_or_default();
        let is_ours = lock.trim_ascii().iter().all(u8::is_ascii_digit);
        match taken.or((!is_ours).then_some(LOCK)) {
            Some(name) if !self.join(DATABASE).exists() => bail!(
                "{} is not a data directory, and already has a `{name}` in it. Give --data-dir an \
                 empty folder",
                self.0.display()
            ),
            _ => Ok(()),
        }
    }

    /// The last step of making or upgrading a data directory. From here on, a missing database is
    /// damage, and older releases refuse the directory.
    pub fn mark(&self) -> Result<()> {
        let (path, draft) = (self.join(FORMAT_FILE), self.join("format.new"));
        let mark = || {
            let mut file = private_file().truncate(true).open(&draft)?;
            writeln!(file, "{FORMAT}")?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            sync(&self.0)
        };
        mark().at("write", &path)
    }

    pub fn lock(&self) -> anyhow::Result<Lock> {
        let start = Instant::now();
        while start.elapsed() < LOCK_PATIENCE {
            if let Some(mut lock) = self.try_lock()? {
                // Only for the message below, so a full disk need not stop the start.
                let _ = lock.0.set_len(0).and_then(|()| writeln!(lock.0, "{}", std::process::id()));
                return Ok(lock);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let holder = fs::read_to_string(self.join(LOCK)).unwrap_or_default();
        let holder = holder.trim().parse::<u32>().map(|id| format!(" (process {id})"));
        bail!(
            "the data directory {} is in use by another host{}. Stop that one, or give this one a \
             --data-dir of its own",
            self.0.display(),
            holder.unwrap_or_default()
        )
    }

    pub fn try_lock(&self) -> Result<Option<Lock>> {
        let path = self.join(LOCK);
        let file = private_file().open(&path).at("open", &path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at("lock", &path),
        }
    }

    /// Tells the running host, which watches [`SIGNALS`], that a command has changed something.
    pub fn signal(&self) -> Result<()> {
        let path = self.join(SIGNALS).join("changed");
        private_file()
            .open(&path)
            .and_then(|_| fs::remove_file(&path))
            .or_else(ignore_missing)
            .at("write", &path)
    }
}

pub(crate) fn private_file() -> fs::OpenOptions {
    let mut options = File::options();
    options.write(true).create(true).mode(0o600);
    options
}

pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Makes a file's bytes, or a folder's names, survive a power cut.
pub(crate) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub(crate) fn ignore_missing(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
}

/// The entries of a folder whose names are numbers.
pub(crate) fn numbered(folder: &Path) -> Result<Vec<u64>> {
    let list = || -> io::Result<Vec<_>> { fs::read_dir(folder)?.collect() };
    let entries = list().at("read", folder)?;
    Ok(entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}
