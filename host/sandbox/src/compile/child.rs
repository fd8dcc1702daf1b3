//! The compiler's process, which is the host's own program started with [`FLAG`].
//!
//! Its other arguments are the limit on memory in bytes, the limit on time in milliseconds and the
//! plugin's size. It reads the plugin from standard input, and writes either the artifact to
//! standard output or the cause of its failure to standard error.
//!
//! It enforces its own limits, so they hold while the host is busy or suspended. The host keeps the
//! input open, so the end of the input means that the host has died, however it died.

use std::io::{self, Read, Write};
use std::time::Duration;
use std::{env, fs, process, thread};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::artifact::Artifact;
use super::limits::{CgroupMemory, CompileLimits, Failure, Usage};

pub(super) const FLAG: &str = "--compile-for-host";
/// The exit statuses for the two kinds of [`Failure`].
pub(super) const FAILED_BY_FILE: i32 = 10;
pub(super) const FAILED_BY_CIRCUMSTANCES: i32 = 11;

/// A thread can fill about 10 MiB of new memory in this time.
const MEASURE_INTERVAL: Duration = Duration::from_millis(5);

/// Compiles a plugin and exits, if this process was started for that. Otherwise it returns at once.
///
/// A program that uses [`Sandbox::with_child_compiler`](crate::Sandbox::with_child_compiler) must
/// call this first in `main`.
pub fn serve_as_compiler() {
    if env::args_os().nth(1).is_none_or(|argument| argument != FLAG) {
        return;
    }
    match serve() {
        Ok(()) => process::exit(0),
        Err(error) => fail(Failure::Circumstances(format!("the compiler failed: {error:#}"))),
    }
}

fn serve() -> anyhow::Result<()> {
    let number = |index| -> anyhow::Result<u64> {
        Ok(env::args().nth(index).context("an argument is missing")?.parse()?)
    };
    let limits = CompileLimits { memory: number(2)?, time: Duration::from_millis(number(3)?) };
    // If memory runs out all the same, the kernel is to kill this process and not the host. Only
    // Linux has the file.
    _ = fs::write("/proc/self/oom_score_adj", "1000");
    // A crash that any plugin's author can repeat must not fill the disk.
    _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    headrace_threads::supervise(|_| process::abort());
    let system = System::new().context("cannot measure its memory")?;
    headrace_threads::spawn("limits", move || fail(await_excess(system, limits)))?;

    let mut plugin = vec![0; number(4)?.try_into()?];
    io::stdin().read_exact(&mut plugin)?;
    headrace_threads::spawn("host", exit_with_host)?;

    let artifact = Artifact::compile(&crate::sandbox::engine()?, &plugin)
        .unwrap_or_else(|error| fail(Failure::File(format!("{error:#}"))));
    let mut output = io::stdout().lock();
    output.write_all(&artifact.0)?;
    Ok(output.flush()?)
}

fn exit_with_host() {
    _ = io::copy(&mut io::stdin(), &mut io::sink());
    process::exit(FAILED_BY_CIRCUMSTANCES);
}

/// Returns when this process has passed a limit.
fn await_excess(mut system: System, limits: CompileLimits) -> Failure {
    let own = Pid::from_u32(process::id());
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
    let mut has_cap = true;
    loop {
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, wanted);
        let process = system.process(own);
        // Reading a cgroup costs more than the rest, so one without a cap is read only once.
        let cgroup = process.filter(|_| has_cap).and_then(sysinfo::Process::cgroup_limits);
        has_cap = cgroup.is_some();
        let usage = Usage {
            memory: process.map_or(0, sysinfo::Process::memory),
            time: clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default(),
            cgroup: cgroup.map(|it| CgroupMemory { cap: it.total_memory, used: it.rss }),
        };
        if let Err(failure) = limits.check(usage) {
            return failure;
        }
        thread::sleep(MEASURE_INTERVAL);
    }
}

fn fail(failure: Failure) -> ! {
    let (status, cause) = match failure {
        Failure::File(cause) => (FAILED_BY_FILE, cause),
        Failure::Circumstances(cause) => (FAILED_BY_CIRCUMSTANCES, cause),
    };
    // The lock is held to the end, so that no other thread adds a second cause.
    let mut errors = io::stderr().lock();
    _ = errors.write_all(cause.as_bytes());
    process::exit(status)
}
