//! A child process, its output and what it uses.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{fmt, thread};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use crate::wait_for;

/// A process in the background. Dropping it kills it, and prints its log if the test is failing.
pub struct Running {
    child: Child,
    /// Output goes to files, so a child never blocks on a full pipe.
    output: TempDir,
}

impl Running {
    /// Captures both outputs. Standard input is a pipe, open until [`finish`](Self::finish).
    pub fn start(command: &mut Command) -> Self {
        Self::start_in(command, output_folder())
    }

    /// Like [`start`](Self::start), with standard error in a file that outlasts the process.
    pub fn start_with_log(command: &mut Command, log: &Path) -> Self {
        let output = output_folder();
        std::os::unix::fs::symlink(log, output.path().join("stderr")).expect("a link to the log");
        Self::start_in(command, output)
    }

    fn start_in(command: &mut Command, output: TempDir) -> Self {
        let file = |name| File::create(output.path().join(name)).expect("a file for output");
        command.stdin(Stdio::piped()).stdout(file("stdout")).stderr(file("stderr"));
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { child, output }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Writes to its standard input.
    pub fn send(&mut self, input: impl AsRef<[u8]>) -> &mut Self {
        let stdin = self.child.stdin.as_mut().expect("an open standard input");
        stdin.write_all(input.as_ref()).expect("a process that reads its input");
        self
    }

    pub fn stdout(&self) -> String {
        self.captured("stdout")
    }

    pub fn stderr(&self) -> String {
        self.captured("stderr")
    }

    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    /// Like [`wait_until`](crate::wait_until), but fails at once if the process ends first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut() -> bool) -> &mut Self {
        let outcome = wait_for(what, || {
            let ended = self.status();
            if condition() { Some(Ok(())) } else { ended.map(Err) }
        });
        if let Err(status) = outcome {
            panic!("the process ended ({status}) while the test waited for {what}");
        }
        self
    }

    /// Waits until its standard error has this text.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) -> &mut Self {
        self.wait_for_log_times(text, 1)
    }

    #[track_caller]
    pub fn wait_for_log_times(&mut self, text: &str, times: usize) -> &mut Self {
        let log = self.output.path().join("stderr");
        let count =
            || String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).matches(text).count();
        let logged = || count() >= times;
        self.wait_until(&format!("{text:?} in the log"), logged)
    }

    pub fn signal(&mut self, signal: Signal) -> &mut Self {
        // Once it is reaped, its id may be another process's.
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).expect("a delivered signal");
        }
        self
    }

    /// Closes its standard input, and waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.child.stdin.take();
        self.ended()
    }

    /// Sends SIGTERM, and waits for its end. Its standard input stays open.
    #[track_caller]
    pub fn stop(mut self) -> Finished {
        self.signal(Signal::TERM).ended()
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(mut self) -> Finished {
        self.signal(Signal::KILL).ended()
    }

    /// User and system time so far, of all its threads.
    pub fn cpu_time(&self) -> Duration {
        let stat = self.proc_file("stat");
        let (_, after_name) = stat.rsplit_once(')').expect("a name in brackets");
        let times = after_name.split_whitespace().skip(11).take(2);
        let ticks: u64 = times.map(|ticks| ticks.parse::<u64>().expect("a tick count")).sum();
        Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
    }

    /// The bytes of memory that it has now.
    pub fn rss(&self) -> u64 {
        self.memory("VmRSS:")
    }

    /// The most bytes of memory that it has had. Ask while it runs.
    pub fn peak_rss(&self) -> u64 {
        self.memory("VmHWM:")
    }

    fn memory(&self, field: &str) -> u64 {
        let status = self.proc_file("status");
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        value.and_then(|kib| kib.trim().parse::<u64>().ok()).expect("a running process") * 1024
    }

    fn proc_file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.pid())).expect("a running process")
    }

    fn captured(&self, name: &str) -> String {
        let bytes = fs::read(self.output.path().join(name)).expect("captured output");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("a child to wait for")
    }

    #[track_caller]
    fn ended(&mut self) -> Finished {
        let code = wait_for("the process to end", || self.status()).code();
        Finished { code, stdout: self.stdout(), stderr: self.stderr() }
    }
}

fn output_folder() -> TempDir {
    TempDir::with_prefix("headrace-output-").expect("a temporary folder")
}

impl Drop for Running {
    fn drop(&mut self) {
        // Either fails only if the process has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- standard error of process {}\n{}", self.pid(), self.stderr());
        }
    }
}

/// A process that has ended.
#[derive(Clone, Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Asserts exit status 0.
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// Asserts that standard error has this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} in standard error\n{self}");
        self
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "\n--- standard output\n{:.4000}\n--- standard error\n{}",
            self.stdout, self.stderr
        )
    }
}
