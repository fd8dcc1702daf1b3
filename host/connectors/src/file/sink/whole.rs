//! `format: whole`: a file for each record, which cannot leave its folder even by a link.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions};
use headrace_core::Content;

use crate::file::{create_folder, folder_of};
use crate::place::{NotPut, Place, temporary_name};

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
}

impl Place for Folder {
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
        let parents = Path::new(name).ancestors().filter(|path| path.parent().is_some());
        self.unsynced.extend(parents.map(|path| folder_of(path).into()));
        Ok(())
    }

    fn sync(&mut self) -> Result<(), String> {
        let Some(dir) = self.dir.take() else { return Ok(()) };
        let mut folders = std::mem::take(&mut self.unsynced).into_iter();
        let synced = folders.try_for_each(|folder| dir.open(folder)?.sync_all());
        synced.map_err(|error| format!("cannot sync {}: {error}", self.path.display()))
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
