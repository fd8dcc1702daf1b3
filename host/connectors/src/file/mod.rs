//! Files, standard input and standard output.

pub(crate) mod read;
mod sink;
mod source;

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

pub use read::{Compression, Format, Multiline};
pub(crate) use sink::check_ending;
pub use sink::{FileSinkConfig, SinkFormat};
pub use source::{Disposal, FileSourceConfig};

/// The `path` that stands for standard input or output.
const STANDARD: &str = "-";

/// Tells one file from another, whatever it is renamed to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct FileId(String);

impl FileId {
    /// Inode numbers are used again, and device numbers can change with a reboot. So the time of
    /// birth goes with the inode, where the file system keeps it.
    fn of(metadata: &Metadata) -> Self {
        let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let born = born.map_or(metadata.dev().into(), |born| born.as_nanos());
        Self(format!("{}-{born}", metadata.ino()))
    }

    fn is_at(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|metadata| Self::of(&metadata) == *self)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes a folder, with its parents, so that it survives a crash.
fn create_folder(folder: &Path) -> io::Result<()> {
    if !folder.is_dir() {
        create_folder(folder_of(folder))?;
        std::fs::create_dir_all(folder)?;
        sync_folder(folder_of(folder))?;
    }
    Ok(())
}

/// Makes the names in a folder survive a crash.
fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
