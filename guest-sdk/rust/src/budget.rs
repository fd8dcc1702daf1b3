//! When to stop claiming: at half the time limit, without reading the clock for every record.

/// The most records between two looks at the clock. It bounds the harm when slow records follow quick ones.
const LONGEST_STRIDE: u32 = 64;

#[derive(Clone, Copy)]
pub(crate) struct TimeBudget {
    allowed_ms: u64,
    /// The number of records claimed, and the time, at the last look.
    last: (u32, u64),
    next_look: u32,
}

impl TimeBudget {
    pub(crate) fn new(limit_ms: u64) -> Self {
        Self { allowed_ms: limit_ms / 2, last: (0, 0), next_look: 1 }
    }

    /// Up to how many records may be claimed before the next look. The first always may be.
    pub(crate) fn look(&mut self, claimed: u32, elapsed_ms: impl FnOnce() -> u64) -> u32 {
        if claimed < self.next_look {
            return self.next_look;
        }
        let now = elapsed_ms();
        if now >= self.allowed_ms {
            return claimed;
        }
        // Look again when, at the recent pace, a quarter of the remaining time has gone.
        let (records, took) = (claimed - self.last.0, now - self.last.1 + 1);
        let fitting = (self.allowed_ms - now).saturating_mul(records.into()) / (4 * took);
        let stride = fitting.clamp(1, (2 * records).min(LONGEST_STRIDE).into());
        self.last = (claimed, now);
        self.next_look = claimed + stride as u32;
        self.next_look
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 10,000 records are claimed in a 10 s limit, and with how many looks at the clock.
    fn run(micros_each: u64) -> (u32, u32) {
        let (mut budget, mut looks) = (TimeBudget::new(10_000), 0);
        let claims = (0..10_000).take_while(|&claimed| {
            claimed
                < budget.look(claimed, || {
                    looks += 1;
                    u64::from(claimed) * micros_each / 1000
                })
        });
        (claims.count() as u32, looks)
    }

    #[test]
    fn quick_records_rarely_read_the_clock() {
        let (claimed, looks) = run(1);
        assert_eq!(claimed, 10_000);
        assert!(looks < 170, "{looks}");
    }

    #[test]
    fn slow_records_stop_at_half_the_limit() {
        assert_eq!(run(10_000).0, 500);
        assert_eq!(run(1_000_000).0, 5);
        assert_eq!(run(9_000_000).0, 1);
    }
}
