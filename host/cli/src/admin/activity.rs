//! What a snapshot of the flow does not tell: its recent errors, and how long records take.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use headrace_core::{Consequence, ErrorKind, Event, FlowFileId, HIDDEN, Origin, Time};
use headrace_engine::{Observer, Reload};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::latency::{Latency, Quantiles};

/// Different errors that are kept for each node.
const KEPT: usize = 20;

/// The kind of incident in which a node waits for something, through no fault of a record.
pub const OUTAGE: &str = "outage";

#[derive(Default)]
pub struct Activity {
    /// By node, the latest first.
    incidents: Mutex<BTreeMap<Arc<str>, VecDeque<Incident>>>,
    latency: Mutex<Latency>,
    /// Since they were last taken.
    quantiles: Mutex<Quantiles>,
    /// With the time of the last that was counted.
    reloads: Mutex<(Time, Reloads)>,
}

/// An error, as of the last time that it happened.
#[derive(Clone)]
pub struct Incident {
    pub at: Time,
    pub times: u64,
    /// An error's kind, `host` for a fault of the host, or [`OUTAGE`].
    pub kind: &'static str,
    pub message: Arc<str>,
    pub origin: Option<Origin>,
    pub flowfile: Option<FlowFileId>,
    pub consequence: Option<Consequence>,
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
            Incident {
                at,
                times: 1,
                kind,
                message,
                origin: None,
                flowfile: None,
                consequence: None,
            }
        };
        match event {
            Event::Finished { records, latency } => {
                self.latency.lock().add(*records, *latency);
                self.quantiles.lock().add(*records, *latency);
            }
            Event::Trouble(trouble) => {
                let incident = Incident {
                    // Each half of a batch fails again for the same record.
                    times: u64::from(trouble.consequence != Consequence::Narrowing),
                    origin: trouble.origin.clone(),
                    flowfile: trouble.flowfile,
                    consequence: Some(trouble.consequence),
                    ..new(trouble.error.kind.name(), trouble.error.message.clone())
                };
                self.remember(&trouble.node, incident);
            }
            Event::Fault { node, fault } => self.remember(node, new("host", (*fault.0).into())),
            Event::Waiting { node, reason } => self.remember(node, new(OUTAGE, reason.clone())),
            Event::BecameSensitive { node } => self.hide_messages(node),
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

    /// Of the records that have finished since this was last called.
    pub fn take_quantiles(&self) -> Quantiles {
        std::mem::take(&mut self.quantiles.lock())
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

    fn hide_messages(&self, node: &str) {
        let mut all = self.incidents.lock();
        let Some(incidents) = all.get_mut(node) else { return };
        // A reason for waiting may quote a record too. One that still holds is told again.
        incidents.retain(|incident| incident.kind != OUTAGE);
        for incident in incidents {
            if ErrorKind::from_name(incident.kind).is_some_and(ErrorKind::may_quote_record) {
                incident.message = HIDDEN.into();
            }
        }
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
