//! A node's condition and counts, as a person reads them.

use std::time::Duration;

use headrace_core::{Condition, Time};
use headrace_engine::Node;
use headrace_sandbox::sanitize;
use indicatif::HumanCount;

/// One line, such as "backing off for 8s: trap: index out of range".
pub fn condition(node: &Node, now: Time) -> String {
    let left = |until: &Time| {
        humantime::format_duration(
            Duration::from_secs(until.since(now).as_secs_f64().ceil() as u64),
        )
    };
    let text = match (&node.status.condition, &node.waiting_for) {
        (Condition::Paused, _) => "paused".to_owned(),
        (_, Some(reason)) => format!("waiting: {reason}"),
        (Condition::Idle, _) => "idle".to_owned(),
        (Condition::Running, _) => "running".to_owned(),
        (Condition::Yielding { reason: Some(reason), .. }, _) => format!("yielding: {reason}"),
        (Condition::Yielding { until, reason: None }, _) => format!("yielding for {}", left(until)),
        (Condition::BackingOff { until, cause, broken }, _) => {
            format!(
                "{}backing off for {}: {cause}",
                if *broken { "broken, " } else { "" },
                left(until)
            )
        }
        (Condition::Blocked { by }, _) => format!("blocked by {by}"),
        (Condition::Penalized { until }, _) => {
            format!(
                "{} penalized, next try in {}",
                records(node.status.queue.penalized as u64),
                left(until)
            )
        }
    };
    sanitize(text.lines().next().unwrap_or_default())
}

pub fn records(count: u64) -> String {
    format!("{} record{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
