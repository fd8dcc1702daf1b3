//! The sinks that write into the data directory. What they cannot write stays in their queue,
//! which fills, and so stops intake.

use std::sync::Arc;

use headrace_connectors::units::Size;
use headrace_connectors::{Delivery, Sink};
use headrace_store::Parcel;

use super::QueueKey;
use crate::runtime::Shared;

/// Stands in front of a node whose queue is durable.
pub(crate) struct DurableQueue {
    pub shared: Arc<Shared>,
    pub node: Arc<str>,
}

pub(crate) struct FailureStore(pub Arc<Shared>);

impl Sink for DurableQueue {
    fn write(&mut self, deliveries: Vec<Delivery>) {
        if let Err(error) = self.shared.data.queues().append(&self.node, &parcels(&deliveries)) {
            return finish(deliveries, 0, &format!("intake stops until it can store: {error}"));
        }
        // Before the records finish, or the run could end with them on disk.
        let lanes = deliveries.iter().map(|delivery| delivery.session().lane_name());
        self.shared.lock().stored.grown.extend(lanes.map(|lane| QueueKey::new(&self.node, lane)));
        finish(deliveries, usize::MAX, "");
    }
}

impl Sink for FailureStore {
    fn write(&mut self, deliveries: Vec<Delivery>) {
        let limit = self.0.data.limits().failure_store;
        match self.0.data.failures().add(&parcels(&deliveries), self.0.now(), limit) {
            Ok(stored) => {
                let full = format!(
                    "the failure store is full, so intake stops. Make room with `headrace failures \
                     replay` or `drop`, or raise `failure-store.size` above {}",
                    Size(limit)
                );
                finish(deliveries, stored, &full);
            }
            Err(error) => {
                finish(deliveries, 0, &format!("intake stops until it can store: {error}"))
            }
        }
    }
}

fn parcels(deliveries: &[Delivery]) -> Vec<Parcel<'_>> {
    let sessions = deliveries.iter().map(Delivery::session);
    let parcels = sessions.map(|session| Parcel {
        lane: session.lane_name(),
        batch: session.batch(),
        history: (0..session.batch().len()).map(|row| session.history(row)).collect(),
    });
    parcels.collect()
}

/// Confirms the first `stored` records, and says why any others wait.
fn finish(deliveries: Vec<Delivery>, mut stored: usize, reason: &str) {
    for mut delivery in deliveries {
        let records = delivery.batch().len();
        delivery.written(0..records.min(stored));
        if stored < records {
            delivery.unavailable(reason, None);
        }
        stored = stored.saturating_sub(records);
    }
}
