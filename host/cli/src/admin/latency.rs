//! How long records took from being read to having finished.

use std::collections::BTreeMap;
use std::time::Duration;

/// The upper bounds of the histogram's buckets, in seconds.
pub const BOUNDS: [f64; 19] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
    60.0, 300.0, 900.0, 3600.0,
];

/// Latencies that agree in this many leading bits, and so to within 1%, are counted together.
const PRECISION: u32 = 7;

/// The histogram of the whole run, for Prometheus.
#[derive(Clone, Default)]
pub struct Latency {
    /// For each of [`BOUNDS`] and then for infinity, the records above the bound before it.
    pub buckets: [u64; BOUNDS.len() + 1],
    pub seconds: f64,
}

impl Latency {
    pub fn add(&mut self, records: usize, latency: Duration) {
        let seconds = latency.as_secs_f64();
        self.buckets[BOUNDS.partition_point(|&bound| bound < seconds)] += records as u64;
        self.seconds += seconds * records as f64;
    }
}

/// The latencies of a short while, for the console. The histogram's buckets are too wide for that:
/// a quantile that is estimated from them can be five times what any record took.
#[derive(Default)]
pub struct Quantiles(BTreeMap<u64, Group>);

#[derive(Default)]
struct Group {
    records: u64,
    longest: Duration,
}

impl Quantiles {
    pub fn add(&mut self, records: usize, latency: Duration) {
        // The bits of positive floats are in the same order as their values.
        let leading_bits =
            latency.as_secs_f64().to_bits() >> (f64::MANTISSA_DIGITS - 1 - PRECISION);
        let group = self.0.entry(leading_bits).or_default();
        group.records += records as u64;
        group.longest = group.longest.max(latency);
    }

    /// In seconds. It is a time that some record really took.
    pub fn get(&self, quantile: f64) -> Option<f64> {
        let rank = quantile * self.0.values().map(|group| group.records).sum::<u64>() as f64;
        let mut passed = 0;
        let group = self.0.values().find(|group| {
            passed += group.records;
            passed as f64 >= rank
        });
        group.map(|group| group.longest.as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_a_time_that_a_record_took() {
        let mut quantiles = Quantiles::default();
        assert_eq!(quantiles.get(0.5), None);
        quantiles.add(60, Duration::from_millis(750));
        quantiles.add(40, Duration::from_secs(61));
        assert_eq!([0.5, 0.99].map(|at| quantiles.get(at)), [Some(0.75), Some(61.0)]);
    }

    #[test]
    fn a_quantile_is_within_a_hundredth_of_the_exact_one() {
        let mut quantiles = Quantiles::default();
        (1..=100_000).for_each(|millis| quantiles.add(1, Duration::from_millis(millis)));
        for (at, exact) in [(0.5, 50.0), (0.99, 99.0)] {
            assert!((exact..exact * 1.01).contains(&quantiles.get(at).unwrap()));
        }
    }
}
