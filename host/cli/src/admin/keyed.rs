//! What the status says of a node with `partition-by` or `event-time`.

use headrace_core::{MarkStatus, Time};
use headrace_engine::CrossingStatus;
use serde::{Deserialize, Serialize};

use crate::stored::timestamp;

/// How far a node's event time has advanced, in the lane of this host where that is least.
#[derive(Serialize, Deserialize)]
pub struct Mark {
    /// In milliseconds since 1970. It is `None` until every lane has been heard.
    pub millis: Option<i64>,
    /// The same for people.
    pub time: Option<String>,
    /// The lane that keeps it from moving. There is none if all are idle or have ended.
    pub waits_for: Option<String>,
}

/// See [`CrossingStatus`].
#[derive(Serialize, Deserialize)]
pub struct Crossing {
    pub lanes: usize,
    pub lag: Option<u64>,
    pub unfinished: usize,
    pub oldest_seconds: Option<f64>,
    pub bytes: usize,
}

/// See [`headrace_core::Holder`].
#[derive(Serialize, Deserialize)]
pub struct Holder {
    pub lane: String,
    pub node: String,
    pub origin: Option<String>,
    pub flowfile: String,
}

impl Mark {
    pub(super) fn new(status: &MarkStatus) -> Self {
        let time = |millis| match Time::from_millis(millis) {
            time if time.as_millis() == millis => timestamp(time),
            _ => format!("{millis} ms since 1970"),
        };
        let waits_for = status.waits_for.as_deref().map(str::to_owned);
        Self { millis: status.mark, time: status.mark.map(time), waits_for }
    }
}

impl Crossing {
    pub(super) fn new(status: CrossingStatus, now: Time) -> Self {
        let CrossingStatus { lanes, lag, unfinished, oldest, bytes } = status;
        let oldest_seconds = oldest.map(|oldest| now.since(oldest).as_secs_f64());
        Self { lanes, lag, unfinished, oldest_seconds, bytes }
    }
}

impl Holder {
    pub(super) fn new(holder: &headrace_core::Holder) -> Self {
        Self {
            lane: holder.lane.to_string(),
            node: holder.node.to_string(),
            origin: holder.origin.as_ref().map(ToString::to_string),
            flowfile: holder.flowfile.0.to_string(),
        }
    }
}
