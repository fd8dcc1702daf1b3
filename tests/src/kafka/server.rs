//! One broker's process, which `scripts/kafka` runs.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use tempfile::TempDir;

use crate::{free_port, repository};

pub struct Server {
    /// It has the broker's `data` and its `log`.
    pub folder: PathBuf,
    /// For `scripts/kafka`.
    options: Vec<String>,
    /// Stops the broker and removes its folder when its standard input closes.
    keeper: Child,
}

impl Server {
    /// Starts a broker with these further options of `scripts/kafka`, and waits until it serves.
    pub fn start(
        port: u16,
        more_options: impl IntoIterator<Item = String>,
        properties: &[String],
    ) -> Self {
        let folder = TempDir::with_prefix("headrace-kafka-").expect("a temporary folder").keep();
        let mut options = vec!["--dir".into(), folder.display().to_string()];
        options.extend(["--port".into(), port.to_string()]);
        options.extend(more_options);
        options.extend(properties.iter().flat_map(|property| ["--set".into(), property.clone()]));

        let mut keeper = Command::new("bash");
        keeper
            .args(["-c", r#"trap '' PIPE; "$0" run "$@" 2>&1; rm -rf "$2""#])
            .arg(script())
            .args(&options);
        keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut keeper = keeper.spawn().expect("bash");
        let mut said = String::new();
        let mut lines =
            BufReader::new(keeper.stdout.take().expect("a pipe")).lines().map_while(Result::ok);
        let started = lines.any(|line| {
            said += &format!("{line}\n");
            line.starts_with("Kafka is running")
        });
        assert!(started, "the tests need Kafka, which scripts/setup.d/kafka installs:\n{said}");
        Self { folder, options, keeper }
    }

    /// Runs a command of `scripts/kafka` on this broker, which must succeed.
    pub fn script(&self, command: &[&str]) {
        let output = self.try_script(command);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn try_script(&self, command: &[&str]) -> Output {
        Command::new(script()).args(command).args(&self.options).output().expect("bash")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes its standard input first, and fails only if it has already gone.
        let _ = self.keeper.wait();
    }
}

/// A free port whose successor, which the broker's controller takes, is free too.
pub fn broker_port() -> u16 {
    let both_free = |&port: &u16| TcpListener::bind(("127.0.0.1", port + 1)).is_ok();
    std::iter::repeat_with(free_port).find(both_free).expect("two ports")
}

fn script() -> PathBuf {
    repository().join("scripts/kafka")
}
