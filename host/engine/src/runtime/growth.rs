//! How many instances a node may use, if its `concurrency` is only a ceiling.
//!
//! An instance costs memory, so a node starts with one. The number doubles whenever those that it has
//! were busy for most of a period, which means that the node is what holds the flow up.

use std::time::Duration;

use headrace_core::Time;

const PERIOD: Duration = Duration::from_millis(500);
const BUSY_SHARE: f64 = 0.75;

pub(super) struct Growth {
    instances: usize,
    period_began: Time,
    /// The sum of the lengths of the sessions that have ended in this period.
    busy: Duration,
}

impl Default for Growth {
    fn default() -> Self {
        Self { instances: 1, period_began: Time::default(), busy: Duration::ZERO }
    }
}

impl Growth {
    pub fn instances(&self) -> usize {
        self.instances
    }

    pub fn count_session(&mut self, began: Time, ended: Time, ceiling: usize) {
        if self.busy.is_zero() {
            self.period_began = self.period_began.max(began);
        }
        self.busy += ended.since(began);
        let period = ended.since(self.period_began);
        if period >= PERIOD {
            if self.busy >= period.mul_f64(BUSY_SHARE * self.instances as f64) {
                self.instances = (self.instances * 2).min(ceiling);
            }
            (self.period_began, self.busy) = (ended, Duration::ZERO);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The instances after ten seconds in which each of these lanes wants a session of `busy_ms` in every 10 ms.
    fn instances_after(lanes: usize, busy_ms: u64, ceiling: usize) -> usize {
        let mut growth = Growth::default();
        for step in 0..1000 {
            let began = Time::default() + Duration::from_millis(step * 10);
            for _ in 0..lanes.min(growth.instances()) {
                growth.count_session(began, began + Duration::from_millis(busy_ms), ceiling);
            }
        }
        growth.instances()
    }

    #[test]
    fn only_a_node_that_is_always_busy_grows() {
        assert_eq!(instances_after(64, 5, 16), 1);
        assert_eq!(instances_after(64, 10, 16), 16);
        assert_eq!(instances_after(64, 10, 6), 6);
        assert_eq!(instances_after(64, 10, 1), 1);
    }
}
