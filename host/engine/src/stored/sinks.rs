//! The sinks that write into the data directory. What they cannot write stays in their queue,
//! which fills, and so stops intake.

use std::sync::Arc;

use headrace_connectors::units::Size;
use headrace_connectors::{Delivery, Sink};
use headrace_core::{Entry, Session};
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
    fn write(&mut self, mut deliveries: Vec<Delivery>) {
        let stored =
            self.shared.data.queues().append(&self.node, &parcels(&self.shared, &mut deliveries));
        // Before the records finish, or the run could end with them on disk.
        let lanes = deliveries.iter().map(|delivery| delivery.session().lane_name());
        self.shared.lock().stored.grown.extend(lanes.map(|lane| QueueKey::new(&self.node, lane)));
        finish(deliveries, stored.map_err(cannot_store));
    }
}

impl Sink for FailureStore {
    fn write(&mut self, mut deliveries: Vec<Delivery>) {
        let limit = self.0.data.limits().failure_store;
        let added =
            self.0.data.failures().add(&parcels(&self.0, &mut deliveries), self.0.now(), limit);
        let stored = match added {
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

/// Puts those from the data directory first, since a disk that is nearly full takes only them.
fn parcels<'a>(shared: &Shared, deliveries: &'a mut [Delivery]) -> Vec<Parcel<'a>> {
    let lanes = shared.lock().flow.lane_statuses();
    let from_disk = |session: &Session| {
        lanes
            .iter()
            .any(|lane| lane.id == session.lane() && !matches!(lane.entry, Entry::Source(_)))
    };
    deliveries.sort_by_key(|delivery| !from_disk(delivery.session()));
    let sessions = deliveries.iter().map(Delivery::session);
    let parcels = sessions.map(|session| Parcel {
        lane: session.lane_name(),
        batch: session.batch(),
        from_disk: from_disk(session),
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
