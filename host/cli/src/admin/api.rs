//! The routes. docs/admin-api.md describes them.

use std::fmt::Display;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use headrace_core::{Consequence, FAILURE, NodeSpec, gist};
use headrace_engine::{Handle, Stage};
use headrace_plan::{FAILURE_STORE, Plan, yaml};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::activity::{Incident, OUTAGE};
use super::compiling::Starting;
use super::record::Shown;
use super::refused::Cause;
use super::status::{self, Status};
use super::tap::{DEFAULT_RATE, MAX_RATE};
use super::{Server, failures, history, metrics, trace, versions};
use crate::stored::timestamp;

/// Of a node's queue.
const PEEKED: usize = 20;

pub(super) fn routes(server: &Arc<Server>) -> Router {
    let api = Router::new()
        .route("/status", get(status))
        .route("/history", get(history))
        .route("/pause", post(async |flow: Running| flow.set_paused(None, true)))
        .route("/resume", post(async |flow: Running| flow.set_paused(None, false)))
        .route("/nodes/{node}", get(node))
        .route("/nodes/{node}/tap", get(tap))
        .route(
            "/nodes/{node}/pause",
            post(async |flow: Running, Path(node)| flow.set_paused(Some(node), true)),
        )
        .route(
            "/nodes/{node}/resume",
            post(async |flow: Running, Path(node)| flow.set_paused(Some(node), false)),
        )
        .route("/nodes/{node}/rollback", post(versions::roll_back))
        .route("/lanes", get(async |running: Running| Json(running.flow.source_lanes())))
        .route("/failures", get(failures::list))
        .route("/failures/replay", post(failures::replay))
        .route("/failures/drop", post(failures::remove))
        .route("/failures/causes", get(failures::causes))
        .route("/failures/{id}", get(failures::one))
        .route("/trace", get(trace::trace))
        .fallback(async || Refusal::new(StatusCode::NOT_FOUND, "the API has no such route"));
    Router::new().nest("/api/v1", api).route("/metrics", get(metrics)).with_state(server.clone())
}

/// These tell nothing of the flow's nodes or records, so an orchestrator needs no token for them.
pub(super) fn probes(server: &Arc<Server>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(server.clone())
}

/// The body of every refusal.
#[derive(Serialize, Deserialize)]
pub struct Problem {
    pub error: String,
}

/// What `pause` and `resume` applied to.
#[derive(Serialize, Deserialize)]
pub struct Steered {
    pub nodes: Vec<String>,
}

pub struct Refusal(StatusCode, String);

pub(super) type Answer<T> = Result<Json<T>, Refusal>;
/// A handler takes this, so that a bad query is refused in JSON like all else.
pub(super) type Asked<T> = Result<Query<T>, QueryRejection>;

impl Refusal {
    pub fn new(status: StatusCode, why: impl Display) -> Self {
        Self(status, format!("{why:#}"))
    }

    pub fn internal(error: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }

    fn unknown(what: &str, name: &str, known: &[&str]) -> Self {
        let problem = yaml::Problem::unknown(what, name, known).to_string();
        Self::new(StatusCode::NOT_FOUND, problem.replace("\n  = help:", ":"))
    }
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

impl From<JsonRejection> for Refusal {
    fn from(rejection: JsonRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.0, Json(Problem { error: self.1 })).into_response();
        if self.0 == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static("Bearer");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

/// The flow, for a request that came after its start.
#[derive(Clone)]
pub(super) struct Running {
    pub server: Arc<Server>,
    pub flow: Handle,
}

impl FromRequestParts<Arc<Server>> for Running {
    type Rejection = Starting;

    async fn from_request_parts(_: &mut Parts, server: &Arc<Server>) -> Result<Self, Starting> {
        let flow = server.flow.get().ok_or_else(|| Starting::new(&server.sandbox))?;
        Ok(Self { server: server.clone(), flow: flow.clone() })
    }
}

impl Running {
    /// For work that may wait for the disk, which must not hold up other requests.
    pub async fn aside<T: Send + 'static>(
        self,
        work: impl FnOnce(&Self) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        tokio::task::spawn_blocking(move || work(&self)).await.map_err(Refusal::internal)?
    }

    /// With no node named, a pause stops all that reads or makes records, so that the flow
    /// empties, and a resume is for every node that is paused.
    fn set_paused(&self, node: Option<String>, paused: bool) -> Answer<Steered> {
        let snapshot = self.flow.snapshot();
        let nodes = match node {
            Some(node) => vec![find(&snapshot.plan, &node)?.name.to_string()],
            None => (snapshot.nodes.iter().map(|node| &node.status))
                .filter(|node| match paused {
                    true => node.spec.inputs.is_empty() && node.stores_for.is_none(),
                    false => node.condition == headrace_core::Condition::Paused,
                })
                .map(|node| node.spec.name.to_string())
                .filter(|name| !paused || name != FAILURE_STORE)
                .collect(),
        };
        for node in &nodes {
            let gone = |error| Refusal::new(StatusCode::NOT_FOUND, error);
            self.flow.set_paused(node, paused).map_err(gone)?;
            tracing::info!(%node, "{} by an operator", if paused { "paused" } else { "resumed" });
        }
        Ok(Json(Steered { nodes }))
    }
}

pub(super) fn find<'a>(plan: &'a Plan, name: &str) -> Result<&'a NodeSpec, Refusal> {
    let nodes = plan.as_written.nodes();
    plan.as_written.index_of(name).map(|index| &*nodes[index]).ok_or_else(|| {
        let names = nodes.iter().map(|node| &*node.name).filter(|name| *name != FAILURE_STORE);
        Refusal::unknown("node", name, &names.collect::<Vec<_>>())
    })
}

async fn ready(State(server): State<Arc<Server>>) -> (StatusCode, String) {
    let obstacle = match server.flow.get().map(Handle::snapshot) {
        None => "starting",
        Some(flow) if flow.stage != Stage::Running => status::stage(flow.stage),
        Some(flow) if flow.storage_fault.is_some() => "the data directory cannot be written",
        Some(flow) if flow.nodes.iter().any(is_waiting_source) => "a source is waiting",
        Some(_) => return (StatusCode::OK, "ready\n".to_owned()),
    };
    (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {obstacle}\n"))
}

async fn status(running: Running) -> Answer<Status> {
    running.aside(|Running { server, flow }| Ok(Json(Status::read(server, flow)))).await
}

async fn metrics(running: Running) -> Result<impl IntoResponse, Refusal> {
    let page = running.aside(|Running { server, flow }| {
        // In this order, a record that has finished is in every node's counts too.
        let latency = server.activity.latency();
        metrics::render(&Status::read(server, flow), &latency).map_err(Refusal::internal)
    });
    Ok(([(header::CONTENT_TYPE, metrics::MEDIA_TYPE)], page.await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Since {
    after: Option<i64>,
}

async fn history(running: Running, since: Asked<Since>) -> Answer<Vec<history::Point>> {
    Ok(Json(running.server.history.after(since?.after.unwrap_or(0))))
}

async fn node(running: Running, Path(name): Path<String>) -> Answer<Value> {
    let describe = move |Running { server, flow }: &Running| {
        let snapshot = flow.snapshot();
        find(&snapshot.plan, &name)?;
        let date = |steady| timestamp(snapshot.clock_offset.to_system(steady));
        let queued = flow.peek(&name, PEEKED).into_iter().map(|queued| {
            json!({
                "id": queued.id.0.to_string(),
                "lane": queued.lane,
                "arrived": date(queued.arrived),
                "attempts": queued.attempts,
                "penalized_until": queued.penalized_until.map(date),
                "record": Shown::new(queued.record.get(0), queued.id),
            })
        });
        let incidents = server.activity.incidents(&name);
        let errors = incidents.iter().map(error);
        let reloads = snapshot.reloads.iter().rev();
        let reloads = reloads.filter(|reload| reload.nodes.iter().any(|node| **node == *name));
        let reloads = reloads.map(|reload| {
            let change = reload.changes.iter().find(|(node, _)| **node == *name);
            let cause = reload.error.as_deref().map(Cause::of);
            json!({
                "time": date(reload.at),
                "change": change.map(|(_, change)| change),
                "error": cause.as_ref().map(ToString::to_string),
                "help": cause.and_then(|cause| cause.help),
            })
        });
        Ok(Json(json!({
            "queued": queued.collect::<Value>(),
            "errors": errors.collect::<Value>(),
            "reloads": reloads.collect::<Value>(),
            "diff": server.diffs.of(&name).map(|diff| diff.report()),
        })))
    };
    running.aside(describe).await
}

fn error(incident: &Incident) -> Value {
    let (outcome, attempts) = match incident.consequence {
        None if incident.kind == OUTAGE => ("waited", None),
        None => ("requeued", None),
        Some(Consequence::Narrowing) => ("narrowing", None),
        Some(Consequence::Retry { attempts, held: true, .. }) => ("held", Some(attempts)),
        Some(Consequence::Retry { attempts, .. }) => ("penalized", Some(attempts)),
        Some(Consequence::Failed { attempts }) => ("failed", Some(attempts)),
        Some(Consequence::TickDropped) => ("tick-dropped", None),
    };
    json!({
        "time": timestamp(incident.at),
        "times": incident.times.max(1),
        "kind": incident.kind,
        "message": incident.message,
        "gist": gist(&incident.message),
        "origin": incident.origin.as_ref().map(ToString::to_string),
        "flowfile": incident.flowfile.map(|id| id.0.to_string()),
        "outcome": outcome,
        "attempts": attempts,
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TapQuery {
    relationship: Option<String>,
    rate: Option<u32>,
    #[serde(default)]
    whole: bool,
}

async fn tap(
    running: Running,
    Path(name): Path<String>,
    query: Asked<TapQuery>,
) -> Result<impl IntoResponse, Refusal> {
    let Query(TapQuery { relationship, rate, whole }) = query?;
    let plan = running.flow.plan();
    let spec = find(&plan, &name)?;
    if let Some(unknown) = relationship.as_ref().filter(|name| spec.relationship(name).is_none()) {
        let known: Vec<_> = spec.relationships.iter().map(|own| &**own).chain([FAILURE]).collect();
        return Err(Refusal::unknown("relationship", unknown, &known));
    }
    let rate = rate.unwrap_or(DEFAULT_RATE);
    if !(1..=MAX_RATE).contains(&rate) {
        let why = format!("a tap's rate is from 1 to {MAX_RATE} records a second");
        return Err(Refusal::new(StatusCode::BAD_REQUEST, why));
    }
    let steps = running.flow.watch_steps();
    let watcher = (running.server.taps.open(name, relationship, rate, steps))
        .ok_or_else(|| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "too many taps are open"))?;

    let lines = futures::stream::unfold(watcher, move |mut watcher| async move {
        let catch = watcher.catches.recv().await?;
        let lines = tokio::task::spawn_blocking(move || catch.into_lines(whole)).await.ok()?;
        Some((lines, watcher))
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}

fn is_waiting_source(node: &headrace_engine::Node) -> bool {
    node.status.spec.role == headrace_core::Role::Source && node.waiting_for.is_some()
}
