//! The routes for the failure store. They go through the data directory as the `failures` command
//! does, but they neither show nor search what a sensitive record hides.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use headrace_core::ErrorKind;
use headrace_store::{CommandAccess, Failure, Filter, View};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::{Answer, Asked, Refusal, Running, find};
use super::record::Shown;
use crate::commands::failures::{causes::cause_json, change::why_unreadable_stays, view::summary};
use crate::stored::{self, timestamp};

/// Of failures, and of causes.
const PAGE: usize = 50;

/// Failures that match all of this, as a query or a body gives them.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    ids: Option<Vec<u64>>,
    /// An id.
    before: Option<u64>,
    node: Option<String>,
    kind: Option<String>,
    since: Option<String>,
    until: Option<String>,
    origin: Option<String>,
    text: Option<String>,
    cause: Option<String>,
    all: Option<bool>,
}

type Posted = Result<Json<Selection>, JsonRejection>;

impl Selection {
    fn filter(&self) -> Result<Filter, Refusal> {
        let kind = |name: &str| {
            let known = || ErrorKind::ALL.map(ErrorKind::name).join(", ");
            ErrorKind::from_name(name).ok_or_else(|| format!("it must be one of {}", known()))
        };
        let time = |text: &str| stored::parse_time(text).map_err(String::from);
        // An empty text is found in everything, which must not be how a whole store is dropped.
        let text = |text: &str| match text {
            "" => Err("it is empty".to_owned()),
            text => Ok(text.to_owned()),
        };
        Ok(Filter {
            ids: self.ids.clone().unwrap_or_default(),
            before: self.before,
            nodes: self.node.iter().cloned().collect(),
            kinds: parse("kind", &self.kind, kind)?.into_iter().collect(),
            since: parse("since", &self.since, time)?,
            until: parse("until", &self.until, time)?,
            origin: parse("origin", &self.origin, text)?,
            text: parse("text", &self.text, text)?,
            cause: self.cause.clone(),
            unreadable: None,
            view: View::Masked,
        })
    }

    /// The filter for a replay or a drop, or `None` if it selects nothing. An empty filter matches
    /// everything, so only `all` may make one.
    fn filter_to_change(&self) -> Result<Option<Filter>, Refusal> {
        if *self == Self::default() {
            let why = r#"say which failures: give `ids`, a filter or {"all": true}"#;
            return Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, why));
        }
        let is_nothing = self.all == Some(false) || self.ids.as_ref().is_some_and(Vec::is_empty);
        Ok(Some(self.filter()?).filter(|_| !is_nothing))
    }
}

fn parse<T>(
    name: &str,
    value: &Option<String>,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, Refusal> {
    let refusal =
        |why| Refusal::new(StatusCode::BAD_REQUEST, format!("`{name}` is not valid: {why}"));
    value.as_deref().map(parse).transpose().map_err(refusal)
}

pub(super) async fn list(running: Running, selection: Asked<Selection>) -> Answer<Value> {
    let filter = selection?.filter()?;
    let list = move |running: &Running| {
        // Counting a large store takes long, so it must not hold the flow's own connection.
        let access = open_data(running)?;
        let store = access.failures();
        let counts = store.count(&Filter::default()).map_err(Refusal::internal)?;
        let counts = (counts.into_iter())
            .map(|(node, kind, records)| json!({"node": node, "kind": kind, "records": records}));
        let page = store.latest(&filter, PAGE).map_err(Refusal::internal)?;
        Ok(Json(json!({
            "counts": counts.collect::<Value>(),
            "failures": page.iter().map(show).collect::<Value>(),
        })))
    };
    running.aside(list).await
}

pub(super) async fn one(running: Running, Path(id): Path<String>) -> Answer<Value> {
    let why = format!("there is no failure {id}: it may have been replayed or dropped");
    let missing = move || Refusal::new(StatusCode::NOT_FOUND, &why);
    let filter = Filter { ids: vec![id.parse().map_err(|_| missing())?], ..Filter::default() };
    let find = move |running: &Running| {
        let found = open_data(running)?.failures().latest(&filter, 1).map_err(Refusal::internal)?;
        found.first().map(show).map(Json).ok_or_else(missing)
    };
    running.aside(find).await
}

pub(super) async fn causes(running: Running, selection: Asked<Selection>) -> Answer<Value> {
    let Query(selection) = selection?;
    let filter = selection.filter()?;
    let group = move |running: &Running| {
        let causes = open_data(running)?.failures().causes(&filter).map_err(Refusal::internal)?;
        // Posted back later, this selects no failure that was not counted here.
        let counted = Selection {
            before: Some(causes.latest.map_or(0, |latest| latest + 1)),
            since: filter.since.map(timestamp),
            until: filter.until.map(timestamp),
            ..selection
        };
        Ok(Json(json!({
            "records": causes.records,
            "unreadable": causes.unreadable,
            "causes": causes.groups.iter().take(PAGE).map(cause_json).collect::<Value>(),
            "selection": counted,
        })))
    };
    running.aside(group).await
}

pub(super) fn show(failure: &Failure) -> Value {
    let mut shown = summary(failure, View::Masked);
    shown["record"] = json!(Shown::new(failure.record(), failure.flowfile));
    shown
}

pub(super) async fn replay(running: Running, selection: Posted) -> Answer<Value> {
    let Some(filter) = selection?.filter_to_change()? else {
        return Ok(Json(json!({"replayed": 0, "unreadable": 0})));
    };
    let replay = move |running: &Running| {
        let (access, plan) = (open_data(running)?, running.flow.plan());
        let part = |unreadable| Filter { unreadable: Some(unreadable), ..filter.clone() };
        let count =
            |unreadable| access.failures().count(&part(unreadable)).map_err(Refusal::internal);
        let (counts, unreadable) =
            (count(false)?, count(true)?.iter().map(|(.., it)| it).sum::<u64>());
        if counts.is_empty() && unreadable > 0 {
            return Err(Refusal::new(StatusCode::CONFLICT, why_unreadable_stays(unreadable)));
        }
        if let Some((gone, ..)) = counts.iter().find(|(node, ..)| find(&plan, node).is_err()) {
            let why = format!(
                "the flow no longer has the node `{gone}`, so nothing was replayed. Name another \
                 with `headrace failures replay --to`"
            );
            return Err(Refusal::new(StatusCode::CONFLICT, why));
        }
        let changed =
            access.replay(&part(false), None, stored::now()).map_err(Refusal::internal)?;
        tracing::info!(records = changed.records, "failures were replayed by an operator");
        Ok(Json(json!({"replayed": changed.records, "unreadable": unreadable})))
    };
    running.aside(replay).await
}

pub(super) async fn remove(running: Running, selection: Posted) -> Answer<Value> {
    let Some(filter) = selection?.filter_to_change()? else {
        return Ok(Json(json!({"dropped": 0})));
    };
    let remove = move |running: &Running| {
        let changed =
            open_data(running)?.remove(&filter, stored::now()).map_err(Refusal::internal)?;
        tracing::info!(records = changed.records, "failures were dropped by an operator");
        Ok(Json(json!({"dropped": changed.records})))
    };
    running.aside(remove).await
}

pub(super) fn open_data(running: &Running) -> Result<CommandAccess, Refusal> {
    let access = CommandAccess::open(running.flow.data().path()).map_err(Refusal::internal)?;
    access.ok_or_else(|| Refusal::internal("the data directory is gone"))
}
