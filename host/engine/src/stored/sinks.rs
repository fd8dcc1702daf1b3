//! The sinks that write into the data directory. What they cannot write stays in their queue,
//! which fills, and so stops intake.

use std::sync::Arc;

use headrace_connectors::units::Size;
use headrace_connectors::{Delivery, Sink};
use headrace_store::{Error, Parcel};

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
        let stored = self.shared.data.queues().append(&self.node, &parcels(&deliveries));
        // Before the records finish, or the run could end with them on disk.
        let lanes = deliveries.iter().map(|delivery| delivery.session().lane_name());
        self.shared.lock().stored.grown.extend(lanes.map(|lane| QueueKey::new(&self.node, lane)));
        finish(deliveries, stored.map_err(cannot_store));
    }
}

impl Sink for FailureStore {
    fn write(&mut self, deliveries: Vec<Delivery>) {
        let limit = self.0.data.limits().failure_store;
        let stored = match self.0.data.failures().add(&parcels(&deliveries), self.0.now(), limit) {
            Ok(0) => Err(format!(
                "the failure store is full, so intake stops. Make room with `headrace failures \
                 replay` or `drop`, or raise `failure-store.size` above {}",
                Size(limit)
            )),
            stored => stored.map_err(cannot_store),
        };
        finish(deliveries, stored);
    }
}

fn cannot_store(error: Error) -> String {
    format!("intake stops until it can store: {error}")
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

/// Confirms so many records, from the first, or says why they all wait.
fn finish(deliveries: Vec<Delivery>, mut stored: Result<usize, String>) {
    for mut delivery in deliveries {
        match &mut stored {
            Ok(left) => {
                let own = delivery.batch().len().min(*left);
                delivery.written(0..own);
                *left -= own;
            }
            Err(reason) => delivery.unavailable(reason, None),
        }
    }
}
