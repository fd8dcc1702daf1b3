//! The sinks that write into the data directory. What they cannot write stays in their queue,
//! which fills, and so stops intake.

use std::sync::Arc;

use headrace_connectors::units::Size;
use headrace_connectors::{Delivery, Sink};
use headrace_core::{Entry, Session};
use headrace_store::{Error, Parcel};

use super::QueueKey;
use crate::runtime::{Shared, system_time};

/// The sink that stands in front of a node whose queue is durable, and appends its records to the
/// data directory.
pub(crate) struct DurableQueue {
    pub shared: Arc<Shared>,
    pub node: Arc<str>,
}

pub(crate) struct FailureStore(pub Arc<Shared>);

impl Sink for DurableQueue {
    fn write(&mut self, mut deliveries: Vec<Delivery>) {
        let stored =
            self.shared.data.queues().append(&self.node, &parcels(&self.shared, &mut deliveries));
        // The reader must be told before the records finish, or the run could end with them unread on disk.
        let lanes = deliveries.iter().map(|delivery| delivery.session().lane_name());
        self.shared.lock().stored.grown.extend(lanes.map(|lane| QueueKey::new(&self.node, lane)));
        finish(deliveries, stored.map_err(cannot_store));
    }
}

impl Sink for FailureStore {
    fn write(&mut self, mut deliveries: Vec<Delivery>) {
        let limit = self.0.data.limits().failure_store;
        let added =
            self.0.data.failures().add(&parcels(&self.0, &mut deliveries), system_time(), limit);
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

/// Makes a parcel of each delivery. It sorts the deliveries so that records which came from the
/// data directory are first, because a disk that is nearly full takes only those.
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

/// Confirms the first `stored` records of the deliveries. If `stored` is an error, all the records
/// stay queued, with that error as the reason.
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
