//! The copies that wait for a live diff's candidate, and whether the flow may add another.
//!
//! While a copy of a stateful node's session waits, the flow keeps the former value of every key that
//! it writes, which slows it down. A candidate that cannot keep up would make it do so all the time.
//! So after such a candidate has worked off a full backlog, the diff rests.

use std::time::{Duration, Instant};

/// The bytes of records that may wait. One more session is copied while there is less.
const BUDGET: usize = 16 << 20;
/// A rest is so many times as long as the work before it.
const REST_FACTOR: u32 = 6;
/// A flow that writes much soon drops the former values, which ends the candidate's work. So long work
/// means that the flow writes little, and it needs no long rest.
const LONGEST_REST: Duration = Duration::from_secs(10);

pub struct Backlog {
    is_stateful: bool,
    weight: usize,
    /// When it last stopped being empty.
    busy_since: Instant,
    /// It has been full since then, and takes no more copies until it is empty.
    is_draining: bool,
    rests_until: Instant,
}

impl Backlog {
    pub fn new(is_stateful: bool, now: Instant) -> Self {
        Self { is_stateful, weight: 0, busy_since: now, is_draining: false, rests_until: now }
    }

    pub fn is_empty(&self) -> bool {
        self.weight == 0
    }

    pub fn has_room(&self, now: Instant) -> bool {
        self.weight < BUDGET && !self.is_draining && now >= self.rests_until
    }

    pub fn add(&mut self, weight: usize, now: Instant) {
        if self.is_empty() {
            self.busy_since = now;
        }
        self.weight += weight;
        self.is_draining |= self.is_stateful && self.weight >= BUDGET;
    }

    pub fn remove(&mut self, weight: usize, now: Instant) {
        self.weight -= weight;
        if self.is_empty() && std::mem::take(&mut self.is_draining) {
            self.rests_until = now + LONGEST_REST.min((now - self.busy_since) * REST_FACTOR);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first second at which there is room again, if two copies of this weight come at 0 and the
    /// candidate takes `seconds` over each.
    fn has_room_at(is_stateful: bool, weight: usize, seconds: u64) -> u64 {
        let start = Instant::now();
        let mut backlog = Backlog::new(is_stateful, start);
        backlog.add(2 * weight, start);
        let has_room = |second: &u64| {
            let now = start + Duration::from_secs(*second);
            if [seconds, 2 * seconds].contains(second) {
                backlog.remove(weight, now);
            }
            backlog.has_room(now)
        };
        (0..100).find(has_room).unwrap()
    }

    #[test]
    fn only_a_full_backlog_of_a_stateful_node_leads_to_a_rest() {
        assert_eq!(has_room_at(true, BUDGET / 4, 10), 0);
        assert_eq!(has_room_at(false, BUDGET / 2, 10), 10);
        assert_eq!(has_room_at(true, BUDGET / 2, 10), 30);
    }

    #[test]
    fn a_short_rest_is_six_times_as_long_as_the_work() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let mut backlog = Backlog::new(true, start);
        backlog.add(BUDGET, start + second);
        backlog.remove(BUDGET, start + 2 * second);
        assert!(!backlog.has_room(start + 7 * second) && backlog.has_room(start + 8 * second));
    }
}
