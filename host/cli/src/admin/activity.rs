//! What a snapshot of the flow does not tell: its recent errors, and how long records take.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use headrace_core::{Consequence, Event, Origin, Time};
use headrace_engine::{Observer, Reload};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Different errors that are kept for each node.
const KEPT: usize = 20;

/// The upper bounds of the latency's buckets, in seconds.
pub const BOUNDS: [f64; 19] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
    60.0, 300.0, 900.0, 3600.0,
];

#[derive(Default)]
pub struct Activity {
    /// By node, the latest first.
    incidents: Mutex<BTreeMap<Arc<str>, VecDeque<Incident>>>,
    latency: Mutex<Latency>,
    /// With the time of the last that was counted.
    reloads: Mutex<(Time, Reloads)>,
}

/// An error, as of the last time that it happened.
#[derive(Clone)]
pub struct Incident {
    pub at: Time,
    pub times: u64,
    /// An error's kind, or `host` for a fault of the host.
    pub kind: &'static str,
    pub message: Arc<str>,
    pub origin: Option<Origin>,
    pub consequence: Option<Consequence>,
}

/// How long records took from being read to having finished.
#[derive(Clone, Default)]
pub struct Latency {
    /// For each of [`BOUNDS`] and then for infinity, the records above the bound before it.
    pub buckets: [u64; BOUNDS.len() + 1],
    pub seconds: f64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Reloads {
    pub applied: u64,
    pub refused: u64,
}

impl Observer for Activity {
    fn observe(&self, event: &Event) {
        let new = |kind, message| {
            let at = crate::stored::now();
            Incident { at, times: 1, kind, message, origin: None, consequence: None }
        };
        match event {
            Event::Finished { records, latency } => self.latency.lock().add(*records, *latency),
            Event::Trouble(trouble) => {
                let incident = Incident {
                    // Each half of a batch fails again for the same record.
                    times: u64::from(trouble.consequence != Consequence::Narrowing),
                    origin: trouble.origin.clone(),
                    consequence: Some(trouble.consequence),
                    ..new(trouble.error.kind.name(), trouble.error.message.clone())
                };
                self.remember(&trouble.node, incident);
            }
            Event::Fault { node, fault } => self.remember(node, new("host", (*fault.0).into())),
            _ => {}
        }
    }
}

impl Activity {
    pub fn incidents(&self, node: &str) -> Vec<Incident> {
        self.incidents.lock().get(node).into_iter().flatten().cloned().collect()
    }

    pub fn latency(&self) -> Latency {
        self.latency.lock().clone()
    }

    /// The flow keeps only its `latest` reloads, and a counter must go on from there.
    pub fn count_reloads(&self, latest: &[Reload]) -> Reloads {
        let (counted, totals) = &mut *self.reloads.lock();
        for reload in &latest[latest.partition_point(|reload| reload.at <= *counted)..] {
            *(if reload.error.is_none() { &mut totals.applied } else { &mut totals.refused }) += 1;
            *counted = reload.at;
        }
        *totals
    }

    fn remember(&self, node: &Arc<str>, mut new: Incident) {
        let mut all = self.incidents.lock();
        let kept = all.entry(node.clone()).or_default();
        let same = kept.iter().position(|old| (old.kind, &old.message) == (new.kind, &new.message));
        new.times += same.and_then(|index| kept.remove(index)).map_or(0, |old| old.times);
        kept.push_front(new);
        kept.truncate(KEPT);
    }
}

impl Latency {
    fn add(&mut self, records: usize, latency: Duration) {
        let seconds = latency.as_secs_f64();
        self.buckets[BOUNDS.partition_point(|&bound| bound < seconds)] += records as u64;
        self.seconds += seconds * records as f64;
    }

    /// In seconds, of the records that finished since `earlier`. As Prometheus does, it takes them
    /// to be spread evenly within each bucket.
    pub fn quantile_since(&self, earlier: &Self, quantile: f64) -> Option<f64> {
        let counts =
            self.buckets.iter().zip(earlier.buckets).map(|(now, then)| (now - then) as f64);
        let (mut rank, mut low) = (quantile * counts.clone().sum::<f64>(), 0.0);
        for (index, count) in counts.enumerate() {
            let high = BOUNDS.get(index).copied().unwrap_or(low);
            if count > 0.0 && rank <= count {
                return Some(low + (high - low) * rank / count);
            }
            (rank, low) = (rank - count, high);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_of_the_records_since_the_earlier_reading() {
        let mut latency = Latency::default();
        latency.add(1000, Duration::from_secs(20));
        let earlier = latency.clone();
        assert_eq!(latency.quantile_since(&earlier, 0.5), None);

        latency.add(50, Duration::from_millis(700));
        latency.add(50, Duration::from_secs(7200));
        assert_eq!(latency.quantile_since(&earlier, 0.25), Some(0.75));
        assert_eq!(latency.quantile_since(&earlier, 0.99), Some(3600.0));
    }
}
