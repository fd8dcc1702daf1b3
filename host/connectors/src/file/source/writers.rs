//! Whether a file is still open for writing.
//!
//! A writer can pause for any length of time, so a file that stays unchanged may yet be half written.
//! Linux refuses a read lease on a file that any process has open for writing, whatever user or
//! container that process belongs to.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Setup;
use crate::file::read::{Compression, Format};

/// Fails if the system does not tell.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn is_being_written(path: &Path) -> io::Result<bool> {
    use std::os::fd::AsRawFd;

    const F_SETSIG: libc::c_int = 10;
    /// NFS, CIFS and SMB2 also refuse a lease whenever their server has not granted one.
    const NETWORK_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

    let file = File::open(path)?;
    if NETWORK_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(&file)?.f_type as u32)) {
        return Err(io::Error::other("it is on a network file system"));
    }
    let control = |command: libc::c_int, argument: libc::c_int| {
        // SAFETY: the descriptor is open, and both commands take an integer and touch no memory.
        match unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    };
    // A writer that opens the file during the lease makes the kernel send us a signal. That would be
    // SIGIO, which ends the process, whereas SIGURG is ignored.
    control(F_SETSIG, libc::SIGURG)?;
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(()) => control(libc::F_SETLEASE, libc::F_UNLCK).map(|()| false),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Err(io::Error::other("it is another user's, and Headrace does not have CAP_LEASE"))
        }
        Err(error) => Err(error),
    }
}

#[cfg(not(target_os = "linux"))]
fn is_being_written(_: &Path) -> io::Result<bool> {
    Err(io::Error::other("only Linux tells"))
}

/// Whether the first `size` bytes are whole records, whatever is written after them. Those can be
/// read while a writer keeps the file open, which some do for as long as they run.
pub fn ends_between_records(path: &Path, size: u64, setup: &Setup) -> bool {
    let mut last = [0];
    matches!(setup.options.format, Format::Lines | Format::Envelope)
        && setup.compression(path) == Compression::None
        && size > 0
        && File::open(path).and_then(|file| file.read_exact_at(&mut last, size - 1)).is_ok()
        && last == *b"\n"
}

/// Asks the system for one source, and warns once if it does not tell.
#[derive(Default)]
pub struct Writers {
    has_warned: bool,
}

impl Writers {
    /// Where the system does not tell, the answer is no, and only `settle` guards the file.
    pub fn have_open(&mut self, path: &Path, setup: &Setup) -> bool {
        is_being_written(path).unwrap_or_else(|error| {
            // An error in opening the file is reported when it is read.
            if File::open(path).is_ok() && !std::mem::replace(&mut self.has_warned, true) {
                tracing::warn!(
                    node = %setup.node,
                    "cannot tell whether {} is still being written, because {error}: a writer that \
                     may pause should write under a name that begins with a dot, and rename",
                    setup.relative(path).display()
                );
            }
            false
        })
    }
}
