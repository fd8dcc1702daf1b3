//! The control socket, in the data directory. Whoever may read the records there may use it.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tokio::net::{UnixListener, UnixStream};

/// A folder of its own keeps the socket private even where the data directory is a shared volume.
const FOLDER: &str = "control";
const NAME: &str = "socket";

/// Removes the socket's file when it is dropped.
pub struct Socket(PathBuf);

impl Socket {
    pub fn bind(data_dir: &Path) -> anyhow::Result<(Self, UnixListener)> {
        let folder = data_dir.join(FOLDER);
        let path = folder.join(NAME);
        let bind = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            if path.try_exists()? {
                fs::remove_file(&path)?;
            }
            by_short_path(&folder, |path| UnixListener::bind(path))
        };
        let listener = bind().with_context(|| format!("cannot listen on {}", path.display()))?;
        Ok((Self(path), listener))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // One that is left behind refuses connections, and the next run replaces it.
        _ = fs::remove_file(&self.0);
    }
}

pub fn connect(data_dir: &Path) -> io::Result<UnixStream> {
    let stream = by_short_path(&data_dir.join(FOLDER), |path| {
        std::os::unix::net::UnixStream::connect(path)
    })?;
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}

/// A socket's address holds about 100 bytes, so a deeper folder is reached through a link.
fn by_short_path<T>(folder: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = folder.join(NAME);
    if SocketAddr::from_pathname(&path).is_ok() {
        return open(&path);
    }
    let nearby = tempfile::tempdir()?;
    let link = nearby.path().join(FOLDER);
    symlink(folder.canonicalize()?, &link)?;
    open(&link.join(NAME))
}
