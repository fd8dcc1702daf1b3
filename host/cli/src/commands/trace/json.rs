//! A trace as JSON, for `trace --json` and for the admin API.

use headrace_core::gist;
use headrace_store::{End, Ending, Event};
use serde_json::{Value, json};

use super::words;
use crate::stored::timestamp;

pub fn event(index: usize, event: &Event) -> Value {
    without_nulls(json!({
        "event": index,
        "after": event.after,
        "time": event.at.map(timestamp),
        "node": event.node,
        "types": event.types.iter().map(|kind| kind.name()).collect::<Vec<_>>(),
        "plugin": event.plugin,
        "uri": event.uri,
        "relationship": event.relationship,
        "piece": event.fork.map(|(nth, _)| nth),
        "children": event.fork.map(|(_, all)| all),
        "parents": event.joined,
        "error": event.error.as_ref().map(|(kind, text)| json!({"kind": kind, "message": text, "gist": gist(text)})),
        "attempts": event.attempts,
        "penalty_ms": event.penalty.map(|penalty| penalty.as_millis() as u64),
        "end": event.end.map(name),
        "into": if let Some(End::Merged(into)) = event.end { Some(into) } else { None },
        "failure": event.failure,
        "flowfile": event.flowfile.map(|id| id.0.to_string()),
    }))
}

pub fn ending(ending: &Ending) -> Value {
    without_nulls(json!({
        "end": name(ending.end),
        "node": ending.node,
        "relationship": ending.relationship,
        "failed_in": ending.failed.as_ref().map(|(node, _)| node),
        "records": ending.records,
        "pieces": ending.pieces,
        "text": words::ending(ending),
    }))
}

fn name(end: End) -> &'static str {
    match end {
        End::Written => "written",
        End::Dropped => "dropped",
        End::InState => "in-state",
        End::InFailureStore => "failure-store",
        End::LeftFailureStore => "left-failure-store",
        End::InDurableQueue => "durable-queue",
        End::Crossed => "crossed",
        End::Merged(_) => "merged",
        End::Unfinished => "unfinished",
    }
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
