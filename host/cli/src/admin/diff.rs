//! Diffs in a running flow. Starting one loads code, so only the control socket has that route.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Path};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};
use headrace_core::Mirror;
use headrace_engine::Stage;
use headrace_plan::Version;
use headrace_sandbox::Cancellation;
use headrace_testkit::diff::{DiffOptions, DiffReport, Export, LiveDiff};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{RwLock, mpsc, watch};

use super::Server;
use super::api::{Refusal, Running};

/// A little more than the largest plugin.
const MAX_BODY: usize = 257 << 20;
/// How often the client is told how far the diff has got, which is also how its going is noticed.
const INTERVAL: Duration = Duration::from_millis(100);

/// One line of the answer.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Update {
    /// The candidate is being compiled and configured.
    Loading,
    Refused(String),
    /// The report so far, with the cases that are new since the last line.
    Progress {
        report: Box<DiffReport>,
        export: Export,
        is_final: bool,
    },
}

#[derive(Default)]
pub(super) struct Diffs {
    /// By the node's name. A diff lasts for as long as its request.
    running: Mutex<BTreeMap<String, Weak<LiveDiff>>>,
    /// Each request holds this for reading.
    requests: Arc<RwLock<()>>,
}

impl Diffs {
    pub fn of(&self, node: &str) -> Option<Arc<LiveDiff>> {
        self.running.lock().get(node)?.upgrade()
    }

    /// Waits until each diff has sent its last report.
    pub async fn close(&self) {
        drop(self.requests.write().await);
    }
}

pub(super) fn routes(server: &Arc<Server>) -> Router {
    Router::new()
        .route("/api/v1/nodes/{node}/diff", post(start).delete(end))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .with_state(server.clone())
}

/// The body of a request: the options as a line of JSON, and then the plugin's file if they name one.
pub fn request_body(options: &DiffOptions, plugin: &[u8]) -> serde_json::Result<Vec<u8>> {
    Ok([&serde_json::to_vec(options)?[..], b"\n", plugin].concat())
}

async fn start(
    running: Running,
    Path(node): Path<String>,
    mut body: Bytes,
) -> Result<impl IntoResponse, Refusal> {
    let line = body
        .split_to(body.iter().position(|&byte| byte == b'\n').map_or(body.len(), |end| end + 1));
    let options = serde_json::from_slice(&line)
        .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error))?;
    if running.server.diffs.of(&node).is_some() {
        return Err(Refusal::new(StatusCode::CONFLICT, already_running(&node)));
    }
    let (sender, updates) = mpsc::channel(1);
    tokio::spawn(conduct(running, node, (options, body), sender));
    let lines = futures::stream::unfold(updates, async |mut updates| {
        let mut line = serde_json::to_vec(&updates.recv().await?).ok()?;
        line.push(b'\n');
        Some((Ok::<_, Infallible>(line), updates))
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}

/// Has the node's diff, if there is one, send its last report.
async fn end(running: Running, Path(node): Path<String>) -> Json<()> {
    running.server.diffs.of(&node).inspect(|diff| diff.end());
    Json(())
}

/// Runs a diff to its end. It returns `None` as soon as the client has gone.
async fn conduct(
    running: Running,
    node: String,
    request: (DiffOptions, Bytes),
    updates: mpsc::Sender<Update>,
) -> Option<()> {
    let _presence = running.server.diffs.requests.clone().try_read_owned().ok()?;
    let (loader, name) = (running.clone(), node.clone());
    // This function's end drops `_waiting`, which cancels a compile that is still running.
    let (interest, _waiting) = watch::channel(());
    let cancellation = Cancellation::new(move || interest.is_closed());
    let mut loading =
        tokio::task::spawn_blocking(move || load(&loader, &name, request, cancellation));
    let loaded = loop {
        match tokio::time::timeout(INTERVAL, &mut loading).await {
            Ok(loaded) => break loaded.unwrap_or_else(|error| Err(error.to_string())),
            Err(_) => updates.send(Update::Loading).await.ok()?,
        }
    };
    let diff = match loaded.and_then(|diff| attach(&running, &node, diff)) {
        Ok(diff) => diff,
        Err(why) => return updates.send(Update::Refused(why)).await.ok(),
    };
    loop {
        if running.flow.stage() == Stage::Stopped && diff.is_idle() {
            diff.stop("the flow has stopped");
        }
        let is_final = diff.is_over();
        let (report, export) = (Box::new(diff.report()), diff.take_export());
        let update = Update::Progress { report, export, is_final };
        if is_final {
            // The node is free for the next diff by the time that the client has this one's report.
            drop(diff);
            running.server.diffs.running.lock().remove(&node);
            updates.send(update).await.ok()?;
            return updates.reserve().await.ok().map(drop);
        }
        updates.send(update).await.ok()?;
        tokio::time::sleep(INTERVAL).await;
    }
}

fn load(
    running: &Running,
    node: &str,
    (options, plugin): (DiffOptions, Bytes),
    cancellation: Cancellation,
) -> Result<LiveDiff, String> {
    let (plan, flow, name) = (running.flow.plan(), running.flow.clone(), node.to_owned());
    let is_running = move |version: &Arc<Version>| {
        flow.plan().versions.get(name.as_str()).is_some_and(|own| Arc::ptr_eq(own, version))
    };
    let sandbox = running.server.sandbox.cancellable(cancellation);
    LiveDiff::start(&sandbox, &plan, node, (&options, &plugin), is_running).map_err(|problem| {
        let text = problem.to_string();
        plan.versions.get(node).map_or(text.clone(), |version| version.mask(&text))
    })
}

/// Has the flow show the node's sessions to the diff.
fn attach(running: &Running, node: &str, diff: LiveDiff) -> Result<Arc<LiveDiff>, String> {
    let (diff, mut all) = (Arc::new(diff), running.server.diffs.running.lock());
    if all.get(node).is_some_and(|other| other.strong_count() > 0) {
        return Err(already_running(node));
    }
    all.insert(node.to_owned(), Arc::downgrade(&diff));
    running.flow.mirror(node, Arc::downgrade(&diff) as Weak<dyn Mirror>);
    let candidate = diff.report().candidate;
    tracing::info!(%node, "a diff has begun, with {} {} ({})", candidate.name, candidate.version, candidate.digest);
    Ok(diff)
}

fn already_running(node: &str) -> String {
    format!("another diff of `{node}` is running, and a node has one at a time")
}
