//! Reading the two clocks: the steady one that times every wait, and the system's, by which state
//! expires and events are dated.

use std::time::{Duration, Instant, SystemTime};

use headrace_core::{Flow, Time};
use rustix::time::{ClockId, clock_gettime};

/// The steady clock: the system's time at the start, moved on by a clock that is never set.
pub(super) struct Clock {
    began: Instant,
    at: Time,
}

impl Clock {
    pub fn start() -> Self {
        Self { at: system_time(), began: Instant::now() }
    }

    pub fn now(&self) -> Time {
        self.at + self.began.elapsed()
    }

    /// Lets the flow notice that the system clock has been set.
    pub fn show_system_time(&self, flow: &mut Flow) {
        let (before, system, after) = (self.now(), system_time(), self.now());
        flow.observe_system_clock(system, before..=after);
    }
}

pub(crate) fn system_time() -> Time {
    SystemTime::now().into()
}

pub(super) fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
