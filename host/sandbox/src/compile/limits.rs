//! What one compile may use.

use std::time::Duration;

use bytesize::{ByteSize, GIB, MIB};
use humantime::format_duration;

/// How far a compile stays below a cgroup's cap: this fraction of it, and at most `MAX_MARGIN`.
const MARGIN_DIVISOR: u64 = 16;
const MAX_MARGIN: u64 = 128 * MIB;
/// A compile that gets no CPU is given up after this many times its limit on CPU time.
const CLOCK_FACTOR: u32 = 10;

#[derive(Clone, Copy, Debug)]
pub struct CompileLimits {
    /// The resident memory of the compiler's process, in bytes.
    pub memory: u64,
    /// The CPU time of all its threads together, so that a busy machine fails no good plugin.
    pub time: Duration,
}

impl Default for CompileLimits {
    fn default() -> Self {
        Self { memory: 2 * GIB, time: Duration::from_secs(180) }
    }
}

/// What a compile has used so far.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub memory: u64,
    pub time: Duration,
    /// It is set under a cgroup's cap on memory.
    pub cgroup: Option<CgroupMemory>,
}

#[derive(Clone, Copy)]
pub(super) struct CgroupMemory {
    pub cap: u64,
    /// What all its processes hold that the kernel cannot reclaim.
    pub used: u64,
}

/// Why a compile gave no artifact. Each has the cause in words, with no figure that varies from one
/// attempt to the next, because a reload logs a cause only when it is new.
#[derive(Debug)]
pub(super) enum Failure {
    /// Another attempt with the same file would fail too.
    File(String),
    /// Another attempt may succeed.
    Circumstances(String),
}

impl CompileLimits {
    /// The environment variables by which a user sets them, which messages name.
    pub const MEMORY_VARIABLE: &str = "HEADRACE_COMPILE_MEMORY";
    pub const TIME_VARIABLE: &str = "HEADRACE_COMPILE_TIME";

    pub(super) fn check(&self, usage: Usage) -> Result<(), Failure> {
        if usage.memory > self.memory {
            let (limit, variable) = (ByteSize(self.memory), Self::MEMORY_VARIABLE);
            let cause = format!("compiling it passed the memory limit of {limit} ({variable})");
            return Err(Failure::File(cause));
        }
        if usage.time > self.time {
            let (limit, variable) = (format_duration(self.time), Self::TIME_VARIABLE);
            let cause =
                format!("compiling it passed the time limit of {limit} of CPU time ({variable})");
            return Err(Failure::File(cause));
        }
        // The kernel must not be the one to stop it. When one process runs out of memory,
        // Kubernetes has the whole container killed, and systemd by default stops the whole service.
        match usage.cgroup {
            Some(CgroupMemory { cap, used })
                if used > cap - (cap / MARGIN_DIVISOR).min(MAX_MARGIN) =>
            {
                Err(Failure::Circumstances(format!(
                    "compiling it needs more memory than is left under the container's memory limit of {}",
                    ByteSize(cap)
                )))
            }
            _ => Ok(()),
        }
    }

    /// The limit by the clock, for a compiler that is frozen or starved.
    pub(super) fn check_elapsed(&self, elapsed: Duration) -> Result<(), Failure> {
        let limit = self.time.saturating_mul(CLOCK_FACTOR);
        if elapsed <= limit {
            return Ok(());
        }
        Err(Failure::Circumstances(format!(
            "compiling it passed the time limit of {} by the clock ({CLOCK_FACTOR} times {})",
            format_duration(limit),
            Self::TIME_VARIABLE
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compile_stops_short_of_a_cgroups_cap_and_may_be_tried_again() {
        let check = |cap, used| {
            let cgroup = Some(CgroupMemory { cap, used });
            CompileLimits::default().check(Usage { memory: MIB, time: Duration::ZERO, cgroup })
        };
        assert!(check(GIB, 950 * MIB).is_ok());
        assert!(check(64 * GIB, 63 * GIB).is_ok());
        let Err(Failure::Circumstances(cause)) = check(GIB, 970 * MIB) else { panic!() };
        assert!(cause.ends_with("memory limit of 1.0 GiB"), "{cause}");
    }

    #[test]
    fn a_compiler_that_gets_no_cpu_is_given_up_and_may_be_tried_again() {
        let limits = CompileLimits { memory: GIB, time: Duration::from_secs(6) };
        assert!(limits.check_elapsed(Duration::from_secs(60)).is_ok());
        let failure = limits.check_elapsed(Duration::from_secs(61));
        let Err(Failure::Circumstances(cause)) = failure else { panic!() };
        assert!(cause.contains("time limit of 1m by the clock"), "{cause}");
    }
}
