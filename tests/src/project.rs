//! A temporary folder with a flow and its files.

use std::env;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Finished, Running};

/// A user's folder, removed on drop. Names are relative to it, and commands run in it.
pub struct Project {
    folder: TempDir,
}

impl Default for Project {
    fn default() -> Self {
        Self::new()
    }
}

impl Project {
    pub fn new() -> Self {
        Self { folder: TempDir::with_prefix("headrace-test-").expect("a temporary folder") }
    }

    /// A project with this `flow.yaml`.
    pub fn with_flow(yaml: &str) -> Self {
        let project = Self::new();
        project.flow(yaml);
        project
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Writes `flow.yaml`, without the indentation that all its lines share or a first empty line.
    /// It is replaced in one step, so a running flow never sees half of it.
    pub fn flow(&self, yaml: &str) -> &Self {
        let lines = || yaml.strip_prefix('\n').unwrap_or(yaml).lines();
        let filled = lines().filter(|line| !line.trim().is_empty());
        let indent = filled.map(|line| line.len() - line.trim_start().len()).min().unwrap_or(0);
        let lines: Vec<_> = lines().map(|line| line.get(indent..).unwrap_or("")).collect();
        self.write(".flow.tmp", lines.join("\n") + "\n").rename(".flow.tmp", "flow.yaml")
    }

    /// Writes a file, and makes its folders.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().expect("inside the project")).expect("a new folder");
        fs::write(path, content).expect("a written file");
        self
    }

    pub fn write_lines(&self, name: &str, lines: impl IntoIterator<Item: AsRef<str>>) -> &Self {
        let lines = lines.into_iter().map(|line| format!("{}\n", line.as_ref()));
        self.write(name, lines.collect::<String>())
    }

    pub fn append(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let file = File::options().append(true).create(true).open(self.path(name));
        file.and_then(|mut file| file.write_all(content.as_ref())).expect("an appended file");
        self
    }

    pub fn rename(&self, from: &str, to: &str) -> &Self {
        fs::rename(self.path(from), self.path(to)).expect("a renamed file");
        self
    }

    pub fn exists(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    /// The names in a folder, hidden ones too, in order.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.file_name().display().to_string()).collect();
        names.sort();
        names
    }

    /// A file that does not exist reads as empty, so that a test can wait for its content.
    pub fn bytes(&self, name: &str) -> Vec<u8> {
        match fs::read(self.path(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.expect("a readable file"),
        }
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.bytes(name)).into_owned()
    }

    /// The complete lines of a file: one that is still being written is left out.
    pub fn lines(&self, name: &str) -> Vec<String> {
        let text = self.read(name);
        text.split_inclusive('\n')
            .filter_map(|line| Some(line.strip_suffix('\n')?.into()))
            .collect()
    }

    /// A file of JSON lines, such as envelopes.
    pub fn json_lines(&self, name: &str) -> Vec<Value> {
        let parse = |line: String| {
            serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error} in {name}: {line}"))
        };
        self.lines(name).into_iter().map(parse).collect()
    }

    /// The binary with these arguments, to adjust and pass to [`Running::start`].
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command.args(args).current_dir(self.root()).env("HEADRACE_CACHE", cache());
        // A flow with `aws-iam` would otherwise ask the machine's own service for credentials.
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command
    }

    /// Runs the binary to its end, with an empty standard input.
    #[track_caller]
    pub fn headrace(&self, args: &[&str]) -> Finished {
        self.spawn(args).finish()
    }

    /// Starts the binary in the background.
    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::start(&mut self.command(args))
    }

    /// `headrace run flow.yaml`, to its end.
    #[track_caller]
    pub fn run(&self) -> Finished {
        self.start().finish()
    }

    /// `headrace run flow.yaml`, in the background.
    pub fn start(&self) -> Running {
        self.spawn(&["run", "flow.yaml"])
    }
}

/// The `headrace` that was built with the tests.
pub fn binary() -> PathBuf {
    let tests = env::current_exe().expect("the test executable's path");
    let binary = tests.ancestors().nth(2).expect("target/PROFILE/deps").join("headrace");
    assert!(binary.exists(), "{} is missing: run `cargo build -p headrace`", binary.display());
    binary
}

/// The one folder for compiled plugins and installed tools that all tests share.
pub fn cache() -> PathBuf {
    let default = || env::home_dir().expect("a home folder").join(".cache/headrace");
    env::var_os("HEADRACE_CACHE").map_or_else(default, PathBuf::from)
}

/// The top of the source tree.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("a member of the workspace")
}

/// The paths in the source tree that match a glob, in order.
pub fn in_repository(pattern: &str) -> Vec<PathBuf> {
    let top = glob::Pattern::escape(&repository().to_string_lossy());
    let paths = glob::glob(&format!("{top}/{pattern}")).expect("a valid glob");
    paths.collect::<Result<_, _>>().expect("readable folders")
}

/// A loopback port that was free a moment ago, and that no other test is given: a server may be
/// down for a while. Nor is the next given, which a Kafka broker also takes. Where a server can
/// report its port, give it 0.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(20_000..28_000).into());
    // Ports below the ephemeral range cannot be taken by another test's outgoing connection.
    let ports = std::iter::repeat_with(|| NEXT.fetch_add(2, Ordering::Relaxed));
    ports.take(100).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).expect("a port")
}
