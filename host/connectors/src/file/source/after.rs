//! What becomes of a file when all its records have finished.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::file::{create_folder, sync_folder};

pub enum After {
    Delete,
    MoveTo(PathBuf),
}

impl After {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Delete => "delete",
            Self::MoveTo(_) => "move",
        }
    }

    /// Whether `path` is where files go, which a wide glob must not read again.
    pub fn covers(&self, path: &Path) -> bool {
        matches!(self, Self::MoveTo(folder) if path.starts_with(folder))
    }

    pub fn apply(&self, path: &Path) -> io::Result<()> {
        let Self::MoveTo(folder) = self else { return fs::remove_file(path) };
        create_folder(folder)?;
        let target = free_name(folder, path);
        match fs::rename(path, &target) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                fs::copy(path, &target)?;
                File::open(&target)?.sync_all()?;
                sync_folder(folder)?;
                fs::remove_file(path)
            }
            renamed => renamed,
        }
    }
}

/// An earlier file of the same name is kept: the next is `orders.csv.1`.
fn free_name(folder: &Path, path: &Path) -> PathBuf {
    let plain = folder.join(path.file_name().unwrap_or_default());
    let (mut target, mut number) = (plain.clone(), 0_u64);
    while target.symlink_metadata().is_ok() {
        number += 1;
        target = plain.with_added_extension(number.to_string());
    }
    target
}
