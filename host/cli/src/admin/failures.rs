//! The routes for the failure store and for provenance. They go through the data directory as the
//! `failures` and `trace` commands do.

use axum::Json;
use axum::extract::Query;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use headrace_store::{Failure, Filter, Visitor};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Answer, Asked, Refusal, Running, find};
use super::privacy::Privacy;
use super::record::Shown;
use crate::commands::{failures::view::summary, trace};
use crate::stored;

const PAGE: usize = 50;
/// Of one trace. A record that was split can have millions.
const EVENTS: usize = 2000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Listing {
    node: Option<String>,
    /// An id.
    before: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Chosen {
    Ids(Vec<u64>),
    Node(String),
    All(bool),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Traced {
    record: String,
}

pub(super) async fn list(running: Running, listing: Asked<Listing>) -> Answer<Value> {
    let Query(Listing { node, before }) = listing?;
    let list = move |running: &Running| {
        // Counting a large store takes long, so it must not hold the flow's own connection.
        let (visitor, privacy) = (visit(running)?, running.privacy());
        let store = visitor.failures();
        let counts = store.count(&Filter::default()).map_err(Refusal::internal)?;
        let counts = (counts.into_iter())
            .map(|(node, kind, records)| json!({"node": node, "kind": kind, "records": records}));
        let filter = Filter { nodes: node.into_iter().collect(), ..Filter::default() };
        let page = store.latest(&filter, before, PAGE).map_err(Refusal::internal)?;
        Ok(Json(json!({
            "counts": counts.collect::<Value>(),
            "failures": page.iter().map(|failure| show(failure, &privacy)).collect::<Value>(),
        })))
    };
    running.aside(list).await
}

fn show(failure: &Failure, privacy: &Privacy) -> Value {
    let mut shown = summary(failure);
    shown["message"] =
        shown["message"].as_str().map(|text| privacy.words(&failure.node, text)).into();
    shown["record"] = json!(Shown::new(failure.record(), privacy.hides_input(&failure.node)));
    shown
}

pub(super) async fn replay(
    running: Running,
    chosen: Result<Json<Chosen>, JsonRejection>,
) -> Answer<Value> {
    // An empty filter matches everything, so only `all` may make one.
    let filter = match chosen?.0 {
        Chosen::Ids(ids) if !ids.is_empty() => Filter { ids, ..Filter::default() },
        Chosen::Node(node) => Filter { nodes: vec![node], ..Filter::default() },
        Chosen::All(true) => Filter::default(),
        Chosen::Ids(_) | Chosen::All(false) => return Ok(Json(json!({"replayed": 0}))),
    };
    let replay = move |running: &Running| {
        let (visitor, plan) = (visit(running)?, running.flow.plan());
        let counts = visitor.failures().count(&filter).map_err(Refusal::internal)?;
        if let Some((gone, ..)) = counts.iter().find(|(node, ..)| find(&plan, node).is_err()) {
            let why = format!(
                "the flow no longer has the node `{gone}`, so nothing was replayed. Name another \
                 with `headrace failures replay --to`"
            );
            return Err(Refusal::new(StatusCode::CONFLICT, why));
        }
        let changed = visitor.replay(&filter, None, stored::now()).map_err(Refusal::internal)?;
        tracing::info!(records = changed.records, "failures were replayed by an operator");
        Ok(Json(json!({"replayed": changed.records})))
    };
    running.aside(replay).await
}

pub(super) async fn trace(running: Running, traced: Asked<Traced>) -> Answer<Value> {
    let Ok(wanted) = trace::record(traced?.record.trim());
    let find = move |running: &Running| {
        let missing = |why| Refusal::new(StatusCode::NOT_FOUND, why);
        let provenance = (visit(running)?.provenance().map_err(Refusal::internal)?)
            .ok_or_else(|| missing("no provenance has been recorded for this flow".to_owned()))?;
        let mut events = provenance.trace(&wanted).map_err(Refusal::internal)?;
        if events.is_empty() {
            let why = trace::why_not_found(&provenance, &wanted).map_err(Refusal::internal)?;
            return Err(missing(why));
        }
        let (privacy, total) = (running.privacy(), events.len());
        let shown = events.iter_mut().take(EVENTS).enumerate().map(|(index, event)| {
            // A plugin writes both of these. A source's own `uri` only says where it read.
            let reported = event.uri.as_mut().filter(|_| event.after.is_some());
            for text in event.error.iter_mut().map(|(_, text)| text).chain(reported) {
                *text = privacy.words(&event.node, text).to_owned();
            }
            trace::event_json(index, event)
        });
        Ok(Json(json!({"events": shown.collect::<Value>(), "total": total})))
    };
    running.aside(find).await
}

fn visit(running: &Running) -> Result<Visitor, Refusal> {
    let visitor = Visitor::open(running.flow.data().path()).map_err(Refusal::internal)?;
    visitor.ok_or_else(|| Refusal::internal("the data directory is gone"))
}
