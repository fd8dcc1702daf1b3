//! The lag of lanes that carry event time.
//!
//! A lane with no lag can become idle, and windows then close without it. So a lag of 0 must rest on a
//! recent answer from the partition's leader. The end that librdkafka noted at its last fetch will not
//! do, since it stays the same while the broker is out of reach or the partition is paused.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context as _;
use headrace_connector::Intake;
use headrace_core::LaneId;
use parking_lot::Mutex;
use rdkafka::consumer::BaseConsumer;

use crate::PartitionId;
use crate::client::native::Handle;
use crate::client::offsets;

const INTERVAL: Duration = Duration::from_millis(500);
/// If the brokers take longer than this to answer, the lags are not known.
const PATIENCE: Duration = Duration::from_secs(1);

/// For each partition, its lane and the offset of the first record that has not finished.
type Positions = BTreeMap<PartitionId, (LaneId, u64)>;

/// Reports lags from a thread of its own, which goes on while the member waits for something else.
/// The thread ends when this is dropped.
pub struct LagProbe(Arc<Mutex<Positions>>);

impl LagProbe {
    pub fn start(consumer: Arc<BaseConsumer>, intake: Arc<dyn Intake>) -> anyhow::Result<Self> {
        let positions = Arc::default();
        let watched = Arc::downgrade(&positions);
        let probe = move || {
            while report(&watched, &consumer, &*intake).is_some() {
                std::thread::sleep(INTERVAL);
            }
        };
        headrace_threads::spawn("kafka-lag", probe).context("cannot start a thread")?;
        Ok(Self(positions))
    }

    pub fn set(&self, partition: &PartitionId, lane: LaneId, finished: u64) {
        self.0.lock().insert(partition.clone(), (lane, finished));
    }

    pub fn remove(&self, partition: &PartitionId) {
        self.0.lock().remove(partition);
    }
}

/// Returns `None` once the probe has been dropped.
fn report(
    positions: &Weak<Mutex<Positions>>,
    consumer: &Arc<BaseConsumer>,
    intake: &dyn Intake,
) -> Option<()> {
    let partitions: Vec<_> = positions.upgrade()?.lock().keys().cloned().collect();
    let ends = offsets::ends_within(consumer, &partitions, PATIENCE).unwrap_or_default();
    let (positions, client) =
        (positions.upgrade()?.lock().clone(), Handle::Consumer(consumer.clone()));
    for (partition, (lane, finished)) in positions {
        match ends.get(&partition) {
            // The answer stops at an open transaction, whose records the lane may still get.
            Some(&end) => {
                let end = end.max(client.known_end(&partition).unwrap_or(0));
                intake.report_lag(lane, end.saturating_sub(finished));
            }
            None => intake.forget_lag(lane),
        }
    }
    Some(())
}
