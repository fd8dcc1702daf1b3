//! The host's side of a compile in a [child process](super::child).

use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;
use std::{env, thread};

use rustix::process::Signal;

use super::PluginFile;
use super::artifact::Artifact;
use super::child::{FAILED_BY_CIRCUMSTANCES, FAILED_BY_FILE, FLAG};
use super::limits::{CompileLimits, Failure};
use super::progress::{Listing, Progress};

/// The only variables that the child is given, since others may hold secrets. The program may
/// need these to start.
const INHERITED: [&str; 2] = ["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"];
/// Each thread adds to the memory that a compile takes, and a limit must fit every machine.
const MAX_THREADS: usize = 8;
const MAX_MESSAGE: u64 = 4096;

/// A compile that has begun. Dropping it kills the child.
pub(super) struct Job {
    pub digest: String,
    limits: CompileLimits,
    child: KillOnDrop,
    /// Each of these gets one message, when the child has ended.
    output: Receiver<io::Result<Vec<u8>>>,
    errors: Receiver<String>,
    listing: Listing,
}

struct KillOnDrop(Child);

impl Job {
    pub fn start(file: PluginFile, limits: CompileLimits, progress: &Progress) -> io::Result<Self> {
        let mut child = KillOnDrop(command(limits, file.bytes.len())?.spawn()?);
        let (stdout, stderr) = (child.0.stdout.take(), child.0.stderr.take());
        let output = in_background(move || read_artifact(stdout.expect("it is piped")))?;
        let errors = in_background(move || read_message(stderr.expect("it is piped")))?;
        // This fails only if the child has ended, and then its status has the cause.
        _ = child.0.stdin.as_mut().expect("it is piped").write_all(file.bytes);
        let (digest, listing) = (file.digest.to_owned(), progress.begin(file));
        Ok(Self { digest, limits, child, output, errors, listing })
    }

    /// Returns `None` if the compile has not ended within `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Option<Result<Artifact, Failure>> {
        let outcome = match self.output.recv_timeout(timeout) {
            Ok(output) => self.outcome(output),
            Err(RecvTimeoutError::Disconnected) => self.outcome(Err(io::ErrorKind::Other.into())),
            Err(RecvTimeoutError::Timeout) => {
                self.listing.log_if_due();
                Err(self.limits.check_elapsed(self.listing.elapsed()).err()?)
            }
        };
        self.listing.end(outcome.is_ok());
        Some(outcome)
    }

    fn outcome(&mut self, output: io::Result<Vec<u8>>) -> Result<Artifact, Failure> {
        let lost = |error: io::Error| {
            Failure::Circumstances(format!("cannot read the compiler's result: {error}"))
        };
        let output = output.map_err(lost)?;
        // Waiting closes the child's input, which it takes for the host's death. That is harmless
        // only now, when the end of its output shows that it has exited.
        match self.child.0.wait().map_err(lost)? {
            status if status.success() => Ok(Artifact(output)),
            status => Err(explain(status, self.errors.recv().unwrap_or_default())),
        }
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        // These fail only if it has gone already.
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn command(limits: CompileLimits, size: usize) -> io::Result<Command> {
    let threads = thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS));
    let millis = u64::try_from(limits.time.as_millis()).unwrap_or(u64::MAX);
    let mut command = Command::new(own_program()?);
    command
        .arg0(env::args_os().next().unwrap_or_default())
        .arg(FLAG)
        .args([limits.memory, millis, size as u64].map(|number| number.to_string()))
        .env_clear()
        .envs(INHERITED.into_iter().filter_map(|name| Some((name, env::var_os(name)?))))
        .env("RAYON_NUM_THREADS", threads.to_string())
        // Ctrl-C is for the host alone, which could otherwise take the child's death for a crash.
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Ok(command)
}

/// On Linux this is the very program that runs, even after an upgrade has replaced or deleted its file.
fn own_program() -> io::Result<PathBuf> {
    let running = Path::new("/proc/self/exe");
    if running.exists() { Ok(running.to_owned()) } else { env::current_exe() }
}

fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Receiver<T>> {
    let (sender, receiver) = channel();
    headrace_threads::spawn("compiler", move || _ = sender.send(work()))?;
    Ok(receiver)
}

fn read_artifact(mut output: ChildStdout) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    output.read_to_end(&mut bytes).map(|_| bytes)
}

/// Returns the beginning, and reads the rest so that the child never waits to write it.
fn read_message(mut errors: ChildStderr) -> String {
    let mut message = Vec::new();
    _ = errors.by_ref().take(MAX_MESSAGE).read_to_end(&mut message);
    _ = io::copy(&mut errors, &mut io::sink());
    String::from_utf8_lossy(&message).trim().to_owned()
}

fn explain(status: ExitStatus, message: String) -> Failure {
    match status.code() {
        Some(FAILED_BY_FILE) => Failure::File(message),
        Some(FAILED_BY_CIRCUMSTANCES) => Failure::Circumstances(message),
        _ if status.signal() == Some(Signal::KILL.as_raw()) => Failure::Circumstances(
            "the compiler was killed, most likely because the machine or the container ran out of memory"
                .to_owned(),
        ),
        _ if message.is_empty() => {
            Failure::Circumstances(format!("the compiler crashed with {status}"))
        }
        _ => Failure::Circumstances(format!("the compiler crashed with {status}: {message}")),
    }
}
