//! `format: whole`: a file for each record, which cannot leave its folder even by a link.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions};
use headrace_core::Content;

use crate::file::{create_folder, folder_of};
use crate::file_per_record::{Destination, NotPut, temporary_name};

/// How much of a file is compared at a time.
const PIECE: u64 = 256 * 1024;

pub struct Folder {
    path: PathBuf,
    /// Open from one sync to the next, so that a folder which is replaced is picked up.
    dir: Option<Dir>,
    /// The folders within it that have new names.
    unsynced: BTreeSet<PathBuf>,
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self { path, dir: None, unsynced: BTreeSet::new() }
    }

    fn open(&mut self) -> io::Result<&Dir> {
        let dir = match self.dir.take() {
            Some(dir) => dir,
            None => {
                create_folder(&self.path)?;
                Dir::open_ambient_dir(&self.path, ambient_authority())?
            }
        };
        Ok(self.dir.insert(dir))
    }

    /// Has the next sync cover the folders that lead to `name`.
    fn sync_later(&mut self, name: &str) {
        let parents = Path::new(name).ancestors().filter(|path| path.parent().is_some());
        self.unsynced.extend(parents.map(|path| folder_of(path).into()));
    }
}

impl Destination for Folder {
    fn another(&self) -> Self {
        Self::new(self.path.clone())
    }

    fn put(&mut self, name: &str, content: Content<'_>, replace: bool) -> Result<(), NotPut> {
        let target = self.path.join(name);
        let unavailable =
            |error| NotPut::Unavailable(format!("cannot write {}: {error}", target.display()));
        write(self.open().map_err(unavailable)?, name, content, replace).map_err(|error| {
            match error.kind() {
                ErrorKind::AlreadyExists => NotPut::Exists,
                ErrorKind::InvalidFilename | ErrorKind::IsADirectory | ErrorKind::NotADirectory => {
                    NotPut::BadName(error.to_string())
                }
                // With no code from the system, this is cap-std's refusal.
                ErrorKind::PermissionDenied if error.raw_os_error().is_none() => {
                    NotPut::BadName("a link leads out of the sink's folder".into())
                }
                _ => unavailable(error),
            }
        })?;
        self.sync_later(name);
        Ok(())
    }

    fn holds(&mut self, name: &str, content: Content<'_>) -> Result<bool, NotPut> {
        let target = self.path.join(name);
        let holds = self.open().and_then(|dir| holds(dir, name, content));
        let holds = holds.map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => NotPut::Unreadable(error.to_string()),
            _ => NotPut::Unavailable(format!("cannot compare {}: {error}", target.display())),
        })?;
        if holds {
            // The run that wrote the file may have crashed before it synced the folder.
            self.sync_later(name);
        }
        Ok(holds)
    }

    fn sync(&mut self) -> Result<(), String> {
        let Some(dir) = self.dir.take() else { return Ok(()) };
        let mut folders = std::mem::take(&mut self.unsynced).into_iter();
        let synced = folders.try_for_each(|folder| dir.open(folder)?.sync_all());
        synced.map_err(|error| format!("cannot sync {}: {error}", self.path.display()))
    }
}

fn holds(dir: &Dir, name: &str, content: Content<'_>) -> io::Result<bool> {
    let metadata = dir.symlink_metadata(name)?;
    if !metadata.is_file() || metadata.len() != content.size() {
        return Ok(false);
    }
    let (mut file, mut content) = (dir.open(name)?, content.reader(0));
    let (mut theirs, mut ours) = (Vec::new(), Vec::new());
    loop {
        theirs.clear();
        ours.clear();
        (&mut file).take(PIECE).read_to_end(&mut theirs)?;
        (&mut content).take(PIECE).read_to_end(&mut ours)?;
        if theirs != ours {
            return Ok(false);
        }
        if ours.is_empty() {
            // The record will count as written, and whoever wrote the file may not have synced it.
            return file.sync_all().map(|()| true);
        }
    }
}

fn write(dir: &Dir, name: &str, content: Content<'_>, replace: bool) -> io::Result<()> {
    match dir.symlink_metadata(name) {
        Ok(_) if !replace => return Err(ErrorKind::AlreadyExists.into()),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    if let Some((folder, _)) = name.rsplit_once('/') {
        // Here it is a dangling link that exists, and the record's own name is not taken.
        dir.create_dir_all(folder).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => ErrorKind::NotADirectory.into(),
            _ => error,
        })?;
    }
    let temporary = temporary_name(name);
    let mut file = dir.open_with(&temporary, OpenOptions::new().write(true).create_new(true))?;
    let written = io::copy(&mut content.reader(0), &mut file).and_then(|_| file.sync_all());
    let placed = written.and_then(|()| {
        // Unlike a rename, a link fails if another writer has taken the name meanwhile.
        match (!replace).then(|| dir.hard_link(&temporary, dir, name)) {
            Some(Ok(())) => dir.remove_file(&temporary),
            Some(Err(error)) if error.kind() == ErrorKind::AlreadyExists => Err(error),
            // Some file systems have no links.
            Some(Err(_)) | None => dir.rename(&temporary, dir, name),
        }
    });
    if placed.is_err() {
        // The first error is the one to report.
        let _ = dir.remove_file(&temporary);
    }
    placed
}
