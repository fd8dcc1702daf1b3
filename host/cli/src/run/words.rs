//! A node's condition and counts, as a person reads them.

use std::time::Duration;

use headrace_core::{Attempts, Condition, Failing, Time, gist};
use headrace_engine::Node;
use headrace_sandbox::sanitize;
use indicatif::HumanCount;

/// One line, such as "backing off for 8s: trap: index out of range".
pub fn condition(node: &Node, now: Time) -> String {
    let left = |until: &Time| whole_seconds(until.since(now));
    let with_replays = |state: &str| match &node.replays_wait_for {
        Some(reason) => format!("{state}; {}", gist(reason)),
        None => state.to_owned(),
    };
    let text = match (&node.status.condition, &node.waiting_for) {
        (Condition::Paused, _) => "paused".to_owned(),
        (_, Some(reason)) => format!("waiting: {}", gist(reason)),
        _ if let Some(text) = loading(node) => text,
        (Condition::Idle, _) => with_replays("idle"),
        (Condition::Running, _) => with_replays("running"),
        (Condition::Yielding { reason: Some(reason), .. }, _) => {
            format!("yielding: {}", gist(reason))
        }
        (Condition::Yielding { until, reason: None }, _) => format!("yielding for {}", left(until)),
        (Condition::BackingOff { until, cause, broken: true }, _) if *until <= now => {
            format!("broken: {}", gist(cause))
        }
        (Condition::BackingOff { until, cause, broken }, _) => {
            format!(
                "{}backing off for {}: {}",
                if *broken { "broken, " } else { "" },
                left(until),
                gist(cause)
            )
        }
        (Condition::TickFailed { cause }, _) => format!("its last tick failed: {}", gist(cause)),
        (Condition::Blocked { by }, _) => format!("blocked by {by}"),
        (Condition::Penalized { until }, _) => {
            format!(
                "{} penalized, next try in {}",
                records(node.status.queue.penalized as u64),
                left(until)
            )
        }
    };
    sanitize(&text)
}

/// How far a table has got, if it is loading and nothing holds it up.
pub fn loading(node: &Node) -> Option<String> {
    let is_free = matches!(node.status.condition, Condition::Idle | Condition::Running);
    let table = node.table.filter(|_| is_free)?;
    let doing = if table.is_loaded { "rebuilding" } else { "loading" };
    Some(format!("{doing}: {} so far", rows(table.loading?)))
}

pub fn rows(count: u64) -> String {
    counted(count, "row", "rows")
}

/// One line, such as "7 of 1,000 records failed, with 16 traps, in the last 12s: no such user".
pub fn failing(period: &Failing, now: Time) -> String {
    let Attempts { passed, failed, failed_ticks, retried, traps, .. } = period.counts;
    let failures = match (failed, passed) {
        (0, _) => None,
        (1, 0) => Some("1 record failed".to_owned()),
        (_, 0) => Some(format!("all {} failed", records(failed))),
        _ => Some(format!("{} of {} failed", HumanCount(failed), records(failed + passed))),
    };
    let ticks = (failed_ticks > 0).then(|| counted(failed_ticks, "failed tick", "failed ticks"));
    let retries = (retried > 0).then(|| counted(retried, "retry", "retries"));
    let traps = (traps > 0).then(|| counted(traps, "trap", "traps"));
    let tries = [ticks, retries, traps].into_iter().flatten().collect::<Vec<_>>().join(" and ");
    let what = match (failures, tries.is_empty()) {
        (None, true) => "errors".to_owned(),
        (None, false) => tries,
        (Some(failures), true) => failures,
        (Some(failures), false) => format!("{failures}, with {tries},"),
    };
    let span = whole_seconds(now.since(period.since));
    sanitize(&format!("{what} in the last {span}: {}", gist(&period.last_error.message)))
}

pub fn records(count: u64) -> String {
    counted(count, "record", "records")
}

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", HumanCount(count), if count == 1 { one } else { many })
}

/// Rounded up.
fn whole_seconds(span: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(span.as_secs_f64().ceil() as u64))
}
