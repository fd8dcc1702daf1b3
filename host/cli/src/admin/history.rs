//! The last ten minutes, a point a second, so that the console's charts are full when it opens.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use headrace_core::{Role, Stats};
use headrace_engine::{Handle, Snapshot};
use headrace_plan::FAILURE_STORE;
use parking_lot::Mutex;
use serde::Serialize;

use super::Server;
use crate::stored::timestamp;

const STEP: Duration = Duration::from_secs(1);
const POINTS: usize = 600;

#[derive(Default)]
pub struct History(Mutex<VecDeque<Point>>);

#[derive(Clone, Serialize)]
pub struct Point {
    /// Milliseconds since 1970, by the steady clock, so that points stay in order and a second apart.
    at: i64,
    /// The same moment by the system clock.
    time: String,
    /// Records a second, as are the next three.
    read: f64,
    /// Without dead letters, which count as failed.
    written: f64,
    dropped: f64,
    failed: f64,
    /// Of the latency, in seconds. `None` if no record finished.
    p50: Option<f64>,
    p99: Option<f64>,
    /// Of all lanes together. `None` if no source knows it.
    lag: Option<u64>,
}

impl History {
    pub fn after(&self, millis: i64) -> Vec<Point> {
        self.0.lock().iter().filter(|point| point.at > millis).cloned().collect()
    }
}

pub(super) async fn keep(server: Arc<Server>, flow: Handle) {
    let mut earlier = flow.snapshot();
    loop {
        tokio::time::sleep(STEP).await;
        let (now, latency) = (flow.snapshot(), server.activity.take_quantiles());
        let rate = |role, count| rate(&now, &earlier, role, count);
        let point = Point {
            at: now.at.as_millis(),
            time: timestamp(now.clock_offset.to_system(now.at)),
            read: rate(Some(Role::Source), |stats| stats.records_in),
            written: rate(Some(Role::Sink), |stats| stats.records_out() - stats.dead_letters),
            dropped: rate(None, Stats::dropped),
            failed: rate(None, Stats::failed),
            p50: latency.get(0.5),
            p99: latency.get(0.99),
            lag: now.lanes.iter().filter_map(|lane| lane.lag).reduce(u64::saturating_add),
        };
        earlier = now;
        let mut points = server.history.0.lock();
        if points.len() == POINTS {
            points.pop_front();
        }
        points.push_back(point);
    }
}

/// Goes node by node, since a reload may have taken one away with its counts.
fn rate(now: &Snapshot, earlier: &Snapshot, role: Option<Role>, count: fn(&Stats) -> u64) -> f64 {
    let nodes = now.nodes.iter().map(|node| &node.status).filter(|node| {
        let is_written = node.stores_for.is_none() && *node.spec.name != *FAILURE_STORE;
        is_written && role.is_none_or(|role| role == node.spec.role)
    });
    let gains = nodes.map(|node| {
        let before = earlier.node(&node.spec.name).map_or(0, |node| count(&node.status.stats));
        count(&node.stats).saturating_sub(before)
    });
    gains.sum::<u64>() as f64 / now.at.since(earlier.at).as_secs_f64()
}
