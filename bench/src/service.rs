//! A process that is measured while it runs, and ends only when told to. This needs Linux.

use std::fs;
use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

/// How a process is asked to end.
pub enum Stop {
    Signal,
    CloseInput,
}

pub struct Service {
    child: Child,
    stop: Stop,
    log: NamedTempFile,
    pub began: Instant,
}

impl Service {
    pub fn start(command: &mut Command, stop: Stop) -> Result<Self> {
        let log = NamedTempFile::new()?;
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log.reopen()?);
        let began = Instant::now();
        let child = command.spawn().with_context(|| format!("cannot start {command:?}"))?;
        Ok(Self { child, stop, log, began })
    }

    /// Writes a line to its standard input.
    pub fn tell(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.child.stdin.as_ref().expect("it is piped"), "{line}")?)
    }

    /// The user and system time of all its threads so far.
    pub fn cpu_seconds(&self) -> Result<f64> {
        Ok(name_and_cpu_seconds(&self.about("stat")?)?.1)
    }

    /// The part of that which a JVM's compiler threads have taken.
    pub fn compiling_seconds(&self) -> Result<f64> {
        let compilers =
            self.threads()?.into_iter().filter(|(name, _)| name.contains(" CompilerThre"));
        Ok(compilers.map(|(_, seconds)| seconds).sum())
    }

    /// The name and the CPU seconds of each thread that is running now.
    pub fn threads(&self) -> Result<Vec<(String, f64)>> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id()))?;
        // Threads come and go meanwhile.
        let stats = threads.flatten().flat_map(|it| fs::read_to_string(it.path().join("stat")));
        stats.map(|stat| name_and_cpu_seconds(&stat)).collect()
    }

    /// The most that has been resident.
    pub fn peak_mib(&self) -> Result<f64> {
        let status = self.about("status")?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(peak.context("the process has ended")?.trim().parse::<f64>()? / 1024.0)
    }

    /// Fails if it has ended, or has shown no progress since `progressed` for too long.
    pub fn ensure_going(&mut self, progressed: Instant) -> Result<()> {
        if let Some(status) = self.child.try_wait()? {
            bail!("it ended early ({status}):\n{}", self.said());
        }
        ensure!(progressed.elapsed().as_secs() < 120, "its output has stopped:\n{}", self.said());
        Ok(())
    }

    pub fn stop(mut self) -> Result<()> {
        if let Stop::Signal = self.stop {
            kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        }
        // This closes its standard input first.
        let status = self.child.wait()?;
        ensure!(status.success(), "it failed ({status}):\n{}", self.said());
        Ok(())
    }

    fn about(&self, file: &str) -> Result<String> {
        let path = format!("/proc/{}/{file}", self.child.id());
        fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
    }

    fn said(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }
}

/// From the `stat` of a process or a thread.
fn name_and_cpu_seconds(stat: &str) -> Result<(String, f64)> {
    let parts = stat.split_once(" (").and_then(|(_, rest)| rest.rsplit_once(") "));
    let (name, fields) = parts.context("a process has no name")?;
    let times = fields.split(' ').skip(11).take(2).map(str::parse::<f64>);
    let ticks = times.sum::<Result<f64, _>>()?;
    Ok((name.to_owned(), ticks / rustix::param::clock_ticks_per_second() as f64))
}

impl Drop for Service {
    fn drop(&mut self) {
        // Neither does anything once it has ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
