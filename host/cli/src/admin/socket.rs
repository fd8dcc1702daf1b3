//! The control socket, in the data directory. Whoever may read the records there may use it.
//!
//! A host takes the data directory only after it has loaded its flow, and until then the socket there
//! may be another host's. So while it starts, it listens on a second one, which commands fall back to.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
// A folder of its own keeps the socket private even where the data directory is a shared volume.
use headrace_store::CONTROL_FOLDER as FOLDER;
use tokio::net::{UnixListener, UnixStream};

const RUNNING: &str = "socket";
const STARTING: &str = "starting";

/// Removes the socket's file when it is dropped.
pub struct Socket {
    path: PathBuf,
    /// The folders that were made for it, the innermost first. Those that are empty go with it, so
    /// that a flow which is refused leaves nothing behind.
    new_folders: Vec<PathBuf>,
}

impl Socket {
    /// For the host that holds the data directory.
    pub fn bind(data_dir: &Path) -> anyhow::Result<(Self, UnixListener)> {
        Self { path: data_dir.join(FOLDER).join(RUNNING), new_folders: Vec::new() }.listen()
    }

    /// For a host that has yet to open the data directory, which need not exist.
    pub fn bind_while_starting(data_dir: &Path) -> anyhow::Result<(Self, UnixListener)> {
        let folder = data_dir.join(FOLDER);
        let missing = folder.ancestors().take_while(|folder| !folder.exists());
        let new_folders = missing.map(Path::to_owned).collect();
        Self { path: folder.join(STARTING), new_folders }.listen()
    }

    fn listen(self) -> anyhow::Result<(Self, UnixListener)> {
        let path = &self.path;
        let bind = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder_of(path))?;
            if path.try_exists()? {
                fs::remove_file(path)?;
            }
            by_short_path(path, |path| UnixListener::bind(path))
        };
        let listener = bind().with_context(|| format!("cannot listen on {}", path.display()))?;
        Ok((self, listener))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // One that is left behind refuses connections, and the next run replaces it.
        _ = fs::remove_file(&self.path);
        self.new_folders.iter().for_each(|folder| _ = fs::remove_dir(folder));
    }
}

pub fn connect(data_dir: &Path) -> io::Result<UnixStream> {
    let connect = |name: &str| {
        by_short_path(&data_dir.join(FOLDER).join(name), |path| {
            std::os::unix::net::UnixStream::connect(path)
        })
    };
    // The host may finish its start between the first two attempts.
    let stream = connect(RUNNING).or_else(|_| connect(STARTING)).or_else(|_| connect(RUNNING))?;
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}

fn folder_of(socket: &Path) -> &Path {
    socket.parent().expect("it is in the control folder")
}

/// A socket's address holds about 100 bytes, so a deeper folder is reached through a link.
fn by_short_path<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    if SocketAddr::from_pathname(path).is_ok() {
        return open(path);
    }
    let nearby = tempfile::tempdir()?;
    let link = nearby.path().join(FOLDER);
    symlink(folder_of(path).canonicalize()?, &link)?;
    open(&link.join(path.file_name().unwrap_or_default()))
}
