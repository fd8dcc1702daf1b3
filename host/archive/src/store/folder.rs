//! An archive in a folder.
//!
//! object_store has such a store too, but it writes each file under a temporary name that its own
//! listings leave out, so what a crash left there could never be found and removed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context as _;

use super::{Fetched, Move, Object, Store, Upload, is_hidden};

pub struct Folder {
    root: PathBuf,
    url: String,
}

struct FolderUpload<'a> {
    root: &'a Path,
    file: Option<File>,
    /// The folders with new names that are not synced yet.
    unsynced: BTreeSet<PathBuf>,
}

impl Folder {
    pub fn new(root: PathBuf) -> Self {
        let root: PathBuf = root.components().collect();
        Self { url: root.display().to_string(), root }
    }

    fn walk(&self, folder: &str, found: &mut Vec<Object>) -> anyhow::Result<()> {
        let entries = match self.root.join(folder).read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound && !folder.is_empty() => {
                return Ok(());
            }
            entries if folder.is_empty() => entries?,
            entries => entries.with_context(|| folder.to_owned())?,
        };
        for entry in entries {
            let entry = entry?;
            let own = entry.file_name().to_string_lossy().into_owned();
            if is_hidden(&own) {
                continue;
            }
            let name = if folder.is_empty() { own } else { format!("{folder}/{own}") };
            // A link to a folder is not followed, since it may lead in a circle.
            if entry.file_type()?.is_dir() {
                self.walk(&name, found)?;
            } else if let Some(metadata) =
                if_found(entry.path().metadata())?.filter(|it| it.is_file())
            {
                let version = format!("{}.{}", metadata.mtime(), metadata.mtime_nsec());
                found.push(Object { name, size: metadata.len(), version });
            }
        }
        Ok(())
    }
}

impl Store for Folder {
    fn url(&self) -> &str {
        &self.url
    }

    fn list(&self, folder: &str) -> anyhow::Result<Vec<Object>> {
        let mut found = Vec::new();
        self.walk(folder, &mut found)?;
        found.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(found)
    }

    fn read(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(if_found(fs::read(self.root.join(name)))?)
    }

    fn fetch(&self, object: &Object, _: &mut Option<File>, _: &Path) -> anyhow::Result<Fetched> {
        match File::open(self.root.join(&object.name)) {
            Ok(file) => Ok(Fetched::Whole(file)),
            Err(error) if object.name.contains(char::REPLACEMENT_CHARACTER) => {
                Ok(Fetched::Refused(format!("its name is not UTF-8: {error}")))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Fetched::Gone),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Ok(Fetched::Refused(error.to_string()))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn upload(&self) -> anyhow::Result<Box<dyn Upload + '_>> {
        Ok(Box::new(FolderUpload { root: &self.root, file: None, unsynced: BTreeSet::new() }))
    }

    fn rename<'a>(&self, moves: &'a [Move]) -> anyhow::Result<Vec<&'a Move>> {
        let (mut missing, mut folders) = (Vec::new(), BTreeSet::new());
        for one in moves {
            let (from, to) = (self.root.join(&one.from), self.root.join(&one.to));
            let folder = to.parent().unwrap_or(&self.root).to_owned();
            create_folder(&folder).context("cannot make a file's folder")?;
            match fs::rename(&from, &to) {
                Err(error) if error.kind() == ErrorKind::NotFound && !from.try_exists()? => {
                    missing.extend((!to.exists()).then_some(one));
                }
                renamed => renamed?,
            }
            folders.insert(folder);
        }
        folders.iter().try_for_each(|folder| sync_folder(folder))?;
        Ok(missing)
    }

    fn delete(&self, names: &[String]) -> anyhow::Result<()> {
        for name in names {
            if_found(fs::remove_file(self.root.join(name)))?;
        }
        Ok(())
    }
}

impl Upload for FolderUpload<'_> {
    fn begin(&mut self, name: &str) -> io::Result<()> {
        let path = self.root.join(name);
        let folder = path.parent().unwrap_or(self.root);
        create_folder(folder)?;
        self.unsynced.insert(folder.to_owned());
        self.file = Some(File::create(&path)?);
        Ok(())
    }

    fn end(&mut self) -> io::Result<()> {
        self.file.take().map_or(Ok(()), |file| file.sync_all())
    }

    fn confirm(&mut self) -> io::Result<()> {
        std::mem::take(&mut self.unsynced).iter().try_for_each(|folder| sync_folder(folder))
    }
}

impl Write for FolderUpload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.as_mut().expect("a file is begun before it is written").write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Makes a folder, with its parents, so that it survives a crash.
fn create_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    fs::create_dir_all(folder)?;
    sync_folder(parent)
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
