//! When a producer that is given large deliveries is told to send its partial batches.
//!
//! librdkafka sends a partition's full batches one after the other. While their reports come in, there is no need to
//! hurry. When the oldest delivery has had none for a while, it is likely to be waiting for a partial batch. It may also
//! be waiting for a slow broker, and then hurrying makes librdkafka spin for a millisecond, so that is not repeated soon.

use std::time::{Duration, Instant};

/// The shortest wait, which is also how long a producer takes to hurry.
const SHORTEST: Duration = Duration::from_millis(1);
/// The first wait is so many times shorter than the linger.
const FIRST_WAIT_DIVISOR: u32 = 5;

pub struct Hurry {
    linger: Duration,
    last: Option<Instant>,
}

impl Hurry {
    pub fn new(linger: Duration) -> Self {
        Self { linger, last: None }
    }

    /// When to hurry next, if the oldest delivery has had no report since `quiet_since`.
    pub fn due(&self, quiet_since: Instant) -> Instant {
        match self.last.filter(|&last| last >= quiet_since) {
            Some(last) => last + self.linger.max(SHORTEST),
            None => quiet_since + (self.linger / FIRST_WAIT_DIVISOR).max(SHORTEST),
        }
    }

    pub fn note_hurried(&mut self, now: Instant) {
        self.last = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lull_is_hurried_soon_and_then_once_in_each_linger() {
        let (mut hurry, start) = (Hurry::new(Duration::from_millis(20)), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        assert_eq!(hurry.due(at(0)), at(4));
        hurry.note_hurried(at(5));
        assert_eq!(hurry.due(at(0)), at(25));
        assert_eq!(hurry.due(at(10)), at(14));
        assert_eq!(Hurry::new(Duration::ZERO).due(at(0)), at(1));
    }
}
