//! The sinks that write into the data directory. What they cannot write stays in their queue,
//! which fills, and so stops intake.

use std::sync::Arc;

use headrace_connector::units::Size;
use headrace_connector::{Delivery, Sink};
use headrace_core::Entry;
use headrace_store::{Error, Parcel};

use super::QueueKey;
use crate::runtime::{Shared, State, system_time};

/// The sink that stands in front of a node whose queue is durable, and appends its records to the
/// data directory.
pub(crate) struct DurableQueue {
    pub shared: Arc<Shared>,
    pub node: Arc<str>,
}

pub(crate) struct FailureStore(pub Arc<Shared>);

/// A delivery, and how it is to be stored.
struct Load {
    delivery: Delivery,
    from_disk: bool,
    is_provisional: bool,
}

impl Sink for DurableQueue {
    fn write(&mut self, deliveries: Vec<Delivery>) {
        let loads = Load::all(&self.shared, deliveries);
        let appended = self.shared.data.queues().append(&self.node, &parcels(&loads));

        // This comes before the records finish, or the run could end with them unread on disk.
        let (mut state, mut entries) = (self.shared.lock(), appended.iter().flatten());
        for Load { delivery, is_provisional, .. } in &loads {
            let (session, mut left) = (delivery.session(), delivery.batch().len());
            let queue = QueueKey::new(&self.node, session.lane_name());
            while left > 0
                && let Some(entry) = entries.next()
            {
                left -= entry.records;
                if session.waits_for_cut() {
                    let id = is_provisional.then_some(entry.id);
                    state.provisional.add(session.lane(), &queue, id, entry.records);
                    // The lane may have been withdrawn, and then nothing else asks for a save.
                    state.flow.next_save();
                }
            }
            state.stored.note_growth((!is_provisional).then_some(queue));
        }
        drop(state);
        if let Err(Error::Full(_)) = appended {
            self.make_room(loads.iter().any(|load| load.from_disk));
        }
        let stored = appended.map(|entries| entries.iter().map(|entry| entry.records).sum());
        finish(loads, stored.map_err(cannot_store));
    }
}

impl DurableQueue {
    /// One source record may have more pieces than the disk holds, and then those that wait for the
    /// rest must leave without their cut. They could then count twice, so this is done only if no
    /// room will come otherwise. `is_stuck` says that records from another queue found none either.
    fn make_room(&self, is_stuck: bool) {
        let readable = self.shared.data.queues().readable().unwrap_or_default();
        let mut state = self.shared.lock();
        let State { provisional, flow, .. } = &mut *state;
        let is_draining = |(id, _)| {
            flow.stores_for(id).is_some_and(|node| readable.iter().any(|it| **it == **node))
        };
        if (is_stuck || !flow.nodes().any(is_draining))
            && provisional.release(|lane, _| !flow.waits_elsewhere(lane))
        {
            flow.next_save();
        }
    }
}

impl Sink for FailureStore {
    fn write(&mut self, deliveries: Vec<Delivery>) {
        let (loads, limit) = (Load::all(&self.0, deliveries), self.0.data.limits().failure_store);
        let stored = match self.0.data.failures().add(&parcels(&loads), system_time(), limit) {
            Ok(0) => Err(format!(
                "the failure store is full, so intake stops. Make room with `headrace failures \
                 replay` or `drop`, or raise `failure-store.size` above {}",
                Size(limit)
            )),
            stored => stored.map_err(cannot_store),
        };
        finish(loads, stored);
    }
}

impl Load {
    /// Records that came from the data directory are first, because a disk that is nearly full takes
    /// only those.
    fn all(shared: &Shared, deliveries: Vec<Delivery>) -> Vec<Self> {
        let state = shared.lock();
        let lanes = state.flow.lane_statuses();
        let load = |delivery: Delivery| {
            let session = delivery.session();
            let own = lanes.iter().find(|lane| lane.id == session.lane());
            Self {
                from_disk: own.is_some_and(|lane| !matches!(lane.entry, Entry::Source(_))),
                // A record that would not come again must never be deleted to avoid a repeat.
                is_provisional: session.is_made_again() && state.can_read_again(session.lane()),
                delivery,
            }
        };
        let mut loads: Vec<_> = deliveries.into_iter().map(load).collect();
        loads.sort_by_key(|load| !load.from_disk);
        loads
    }
}

fn cannot_store(error: Error) -> String {
    format!("intake stops until it can store: {error}")
}

fn parcels(loads: &[Load]) -> Vec<Parcel<'_>> {
    let parcels = loads.iter().map(|Load { delivery, from_disk, is_provisional }| Parcel {
        lane: delivery.session().lane_name().text(),
        batch: delivery.batch(),
        history: (0..delivery.batch().len()).map(|row| delivery.session().history(row)).collect(),
        from_disk: *from_disk,
        is_provisional: *is_provisional,
    });
    parcels.collect()
}

/// Confirms the first `stored` records of the loads. If `stored` is an error, all the records
/// stay queued, with that error as the reason.
fn finish(loads: Vec<Load>, mut stored: Result<usize, String>) {
    for Load { mut delivery, .. } in loads {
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
