//! Open files, counted so that the sources leave most of the process's limit to everything else.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::find::Stamp;
use crate::file::FileId;

/// How many files are open in all the `file` sources of this process.
static OPEN: AtomicU64 = AtomicU64::new(0);

/// Clones share one descriptor.
#[derive(Clone)]
pub struct Handle(Rc<Counted>);

struct Counted(File);

impl Drop for Counted {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Handle {
    /// Fails with `NotFound` if another file has taken the path.
    pub fn open(path: &Path, id: &FileId) -> io::Result<Self> {
        let file = File::open(path)?;
        if FileId::of(&file.metadata()?) != *id {
            return Err(changed());
        }
        OPEN.fetch_add(1, Ordering::Relaxed);
        Ok(Self(Rc::new(Counted(file))))
    }

    /// Whether the sources hold more than a quarter of the descriptors that the process may have.
    pub fn too_many_are_open() -> bool {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        OPEN.load(Ordering::Relaxed) > limit / 4
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        self.metadata().map(|metadata| Stamp::of(&metadata))
    }

    /// Where the file has been moved to, or where it was when it was deleted. Only Linux tells.
    pub fn last_place(&self) -> Option<PathBuf> {
        let link = std::fs::read_link(format!("/proc/self/fd/{}", self.as_raw_fd())).ok()?;
        link.to_str().map(|path| path.trim_end_matches(" (deleted)").into())
    }

    /// Reads from `position` on, without disturbing any other reader of the file.
    pub fn reader_at(&self, position: u64) -> impl Read + 'static {
        ReaderAt { file: self.clone(), position }
    }
}

impl Deref for Handle {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0.0
    }
}

struct ReaderAt {
    file: Handle,
    position: u64,
}

impl Read for ReaderAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.position).inspect(|&read| self.position += read as u64)
    }
}

/// The error for a file that is no longer as it was found a moment ago.
pub fn changed() -> io::Error {
    io::Error::new(ErrorKind::NotFound, "it changed while it was being examined")
}

/// Whether the process or the machine has run out of descriptors, which is no fault of the file's.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}
