//! What the PostgreSQL, OpenSSH and registry servers of the tests have in common.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{getgid, getuid};

use crate::{Project, Running, free_port};

const NOBODY: u32 = 65534;

/// A server's folder and port. Its programs never run as root.
pub struct Daemon {
    pub files: Project,
    pub port: u16,
    /// The user and group ids.
    pub ids: (u32, u32),
}

impl Daemon {
    pub fn new() -> Self {
        let own = (getuid().as_raw(), getgid().as_raw());
        let ids = if getuid().is_root() { (NOBODY, NOBODY) } else { own };
        let files = Project::new();
        std::os::unix::fs::chown(files.root(), Some(ids.0), Some(ids.1))
            .expect("a folder of its own");
        Self { files, port: free_port(), ids }
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.files.root()).uid(self.ids.0).gid(self.ids.1);
        command
    }

    /// Runs a program that must succeed, and returns what it printed.
    #[track_caller]
    pub fn run(&self, program: impl AsRef<OsStr>, args: &[&str]) -> String {
        Running::start(self.command(program).args(args)).finish().succeeds().stdout.trim().into()
    }
}

/// The last of `folder/*/rest` that exists.
pub fn installed(folder: &str, rest: &str) -> PathBuf {
    let entries = Path::new(folder).read_dir().into_iter().flatten().flatten();
    let found = entries.map(|entry| entry.path().join(rest)).filter(|path| path.exists()).max();
    found.unwrap_or_else(|| panic!("{folder}/*/{rest} is missing: run scripts/setup.d/servers"))
}
