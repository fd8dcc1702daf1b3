//! Measuring a process, and summing up several runs.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

/// What one process took.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub seconds: f64,
    /// Until the last of its output, which leaves out how long it then takes to exit.
    pub output_seconds: f64,
    /// User and system time.
    pub cpu_seconds: f64,
    /// On its standard output.
    pub lines: u64,
}

/// Runs a command to its end.
pub fn measure(command: &mut Command) -> Result<Usage> {
    let mut log = tempfile::tempfile()?;
    let began = Instant::now();
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log.try_clone()?);
    let mut child = command.spawn().with_context(|| format!("cannot start {command:?}"))?;
    let mut output = BufReader::with_capacity(1 << 20, child.stdout.take().expect("it is piped"));
    let (mut lines, mut output_seconds) = (0, 0.0);
    while let chunk @ [_, ..] = output.fill_buf()? {
        lines += memchr::memchr_iter(b'\n', chunk).count() as u64;
        let length = chunk.len();
        output.consume(length);
        output_seconds = began.elapsed().as_secs_f64();
    }

    let (status, cpu_seconds) = reap(child.id())?;
    let seconds = began.elapsed().as_secs_f64();
    let mut said = String::new();
    io::Seek::rewind(&mut log).and_then(|()| log.read_to_string(&mut said))?;
    ensure!(status == 0, "{command:?} failed:\n{said}");
    Ok(Usage { seconds, output_seconds, cpu_seconds, lines })
}

/// Waits for a child, and returns its status and its CPU seconds, which the standard library cannot tell.
pub fn reap(pid: u32) -> io::Result<(i32, f64)> {
    let (status, usage) = wait4(pid)?;
    let time = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok((status, time(usage.ru_utime) + time(usage.ru_stime)))
}

#[allow(unsafe_code)]
fn wait4(pid: u32) -> io::Result<(i32, libc::rusage)> {
    let (mut status, mut usage) = (0, std::mem::MaybeUninit::zeroed());
    // SAFETY: both pointers are to live values of the right types, and a zeroed `rusage` is valid.
    unsafe {
        match libc::wait4(pid as i32, &mut status, 0, usage.as_mut_ptr()) {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok((status, usage.assume_init())),
        }
    }
}

/// Measurements of one thing. It prints as the median and the range.
pub struct Spread(Vec<f64>);

impl Spread {
    /// Of one contender's figure to another's, round by round, so that the machine's drift cancels out.
    pub fn ratios<T>(own: &[T], others: &[T], figure: impl Fn(&T) -> f64) -> Self {
        own.iter().zip(others).map(|(own, other)| figure(own) / figure(other)).collect()
    }

    pub fn median(&self) -> f64 {
        (self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2.0
    }
}

impl FromIterator<f64> for Spread {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(0);
        let (median, least, most) = (self.median(), self.0[0], self.0[self.0.len() - 1]);
        write!(f, "{median:.digits$} ({least:.digits$} to {most:.digits$})")
    }
}

/// Prints the head of a Markdown table.
pub fn heading(title: &str, columns: &[&str]) {
    println!("## {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}
