//! The route for provenance. It goes through the data directory as the `trace` command does.

use axum::Json;
use axum::extract::Query;
use axum::http::StatusCode;
use headrace_core::{FlowFileId, Origin};
use headrace_store::{End, Endings, Filter, Line, Reading, Trace, Unfold, Wanted};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Answer, Asked, Refusal, Running};
use super::failures::{open_data, show};
use crate::commands::trace::{json, words};

/// Of one trace, and of its outline. A record that was split can have millions.
const EVENTS: usize = 2000;
/// Of the records that went into a merge.
const READINGS: usize = 200;
/// Of a trace's failures, so many are given in full, and so many by their ids.
const SHOWN_FAILURES: usize = 10;
const FAILURE_IDS: usize = 100_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Traced {
    record: Option<String>,
    flowfile: Option<u64>,
    piece: Option<usize>,
}

pub(super) async fn trace(running: Running, traced: Asked<Traced>) -> Answer<Value> {
    let Query(Traced { record, flowfile, piece }) = traced?;
    let missing = |why| Refusal::new(StatusCode::NOT_FOUND, why);
    let wanted = match (record, flowfile) {
        (Some(record), None) => Origin::parse(record.trim())
            .map(Wanted::Origin)
            .ok_or_else(|| missing(format!("`{record}` is not the origin of a record")))?,
        (None, Some(id)) => Wanted::FlowFile(FlowFileId(id)),
        _ => {
            return Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                "give either `record` or `flowfile`",
            ));
        }
    };
    let find = move |running: &Running| {
        let access = open_data(running)?;
        let provenance = (access.provenance().map_err(Refusal::internal)?)
            .ok_or_else(|| missing("no provenance has been recorded for this flow".to_owned()))?;
        let trace = provenance.trace(&wanted).map_err(Refusal::internal)?;
        if trace.events.is_empty() {
            let why = words::why_not_found(&provenance, &wanted).map_err(Refusal::internal)?;
            return Err(missing(why));
        }
        let mut answer = describe(&trace, piece.map_or(Unfold::Nothing, Unfold::Piece));
        let ids: Vec<_> =
            trace.events.iter().filter_map(|it| it.failure).take(FAILURE_IDS).collect();
        answer["failure_ids"] = json!(ids);
        let failures = match ids.is_empty() {
            true => Ok(Vec::new()),
            false => access.failures().latest(&Filter { ids, ..Filter::default() }, SHOWN_FAILURES),
        };
        answer["failures"] = failures.map_err(Refusal::internal)?.iter().map(show).collect();
        Ok(Json(answer))
    };
    running.aside(find).await
}

fn describe(trace: &Trace, unfold: Unfold) -> Value {
    let endings = Endings::of(&trace.events);
    let line = |&Line { event, after, alike, retries_before }: &Line| {
        let mut line = json::event(event, &trace.events[event]);
        let is_merged = matches!(trace.events[event].end, Some(End::Merged(_)));
        let fields = [
            ("after", after.map(Value::from)),
            ("alike", (alike > 0).then(|| alike.into())),
            ("retries_before", (retries_before > 0).then(|| retries_before.into())),
            ("endings", is_merged.then(|| endings.reached_from(event).into())),
        ];
        for (name, value) in fields.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            line[name] = value;
        }
        line
    };
    let reading = |Reading { flowfile, origin }: &Reading| json!({"flowfile": flowfile.0.to_string(), "origin": origin.as_ref().map(Origin::to_string)});
    let outline = trace.outline(&endings, unfold);
    let events = trace.events.iter().take(EVENTS).enumerate();
    json!({
        "endings": endings.all.iter().map(json::ending).collect::<Value>(),
        "outline": outline.iter().take(EVENTS).map(line).collect::<Value>(),
        "partial": trace.is_partial,
        "merged_from": trace.merged_from.iter().take(READINGS).map(reading).collect::<Value>(),
        "merged_from_total": trace.merged_from.len(),
        "events": events.map(|(index, event)| json::event(index, event)).collect::<Value>(),
        "total": trace.events.len(),
    })
}
