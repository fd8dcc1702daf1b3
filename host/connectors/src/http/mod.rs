//! The `http` source. It answers 2xx only when a cut has a request's records, and
//! its readers' queues are durable, so by then they are on disk.

mod coding;
mod endpoint;

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use headrace_connector::units::Size;
use headrace_connector::{
    Context, Intake, Phase, Secret, Source, SourceAbilities, SourceConnector,
};
use headrace_core::{Arrival, Batch, Blobs, LaneSetup, Position};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::oneshot;

use self::endpoint::Endpoint;
use crate::file::Format;

/// How long a request waits for room before it is told to come back.
const PATIENCE: Duration = Duration::from_secs(1);

/// Takes records by HTTP POST. Every node that reads it needs `queue: {durable: true}`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct HttpSourceConfig {
    /// The address and port. Default: `127.0.0.1:8080`.
    pub listen: Option<String>,
    /// Clients must send `Authorization: Bearer TOKEN`. Required unless `listen` is loopback.
    pub token: Option<Secret>,
    /// How a body is cut into records. Default: `lines` if its content type is
    /// `application/x-ndjson` or `application/jsonl`, and otherwise `whole`.
    pub format: Option<Format>,
    /// The largest body, both as it is sent and decompressed. Default: 16MiB.
    pub max_body: Option<Size>,
}

impl SourceConnector for HttpSourceConfig {
    fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Source>> {
        let address = match &self.listen {
            None => SocketAddr::from((Ipv4Addr::LOCALHOST, 8080)),
            Some(text) => {
                text.replace("localhost:", "127.0.0.1:").parse().ok().with_context(|| {
                    format!("`listen` must be like `127.0.0.1:8080` or `[::]:8080`, not `{text}`")
                })?
            }
        };
        match &self.token {
            Some(token) => ensure!(!token.expose().trim().is_empty(), "`token` is empty"),
            None => ensure!(
                address.ip().is_loopback(),
                "other machines can reach {address}, so the source needs a `token`"
            ),
        }
        let max_body = self.max_body.unwrap_or(Size::mib(16));
        ensure!(
            (Size(1)..=Size::mib(256)).contains(&max_body),
            "`max-body` must be from 1 B to 256 MiB"
        );
        let (node, blobs) = (context.node.clone(), context.blobs.clone());
        Ok(Box::new(HttpSource { config: self.clone(), address, max_body, node, blobs }))
    }

    fn abilities(&self, _: &Path) -> SourceAbilities {
        SourceAbilities { needs_durable_readers: true, ..SourceAbilities::default() }
    }
}

struct HttpSource {
    config: HttpSourceConfig,
    address: SocketAddr,
    max_body: Size,
    node: Arc<str>,
    blobs: Arc<dyn Blobs>,
}

/// One request's records. They are admitted all together, or not at all.
struct Submission {
    batch: Batch,
    reply: oneshot::Sender<Verdict>,
    give_up_at: Instant,
}

enum Verdict {
    Stored,
    NoRoom,
}

impl Source for HttpSource {
    fn run(self: Box<Self>, intake: Arc<dyn Intake>) -> anyhow::Result<()> {
        let address = self.address;
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        listener.set_nonblocking(true)?;
        tracing::info!(node = %self.node, "listening on http://{}", listener.local_addr()?);

        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let (submit, submissions) = mpsc::channel();
        let (stop, stopped) = oneshot::channel::<()>();
        let router = Endpoint::new(*self, submit, intake.clone()).into_router();
        let serving =
            axum::serve(listener, router).with_graceful_shutdown(async { _ = stopped.await });
        let server = runtime.spawn(serving.into_future());

        admit_until_stopped(&*intake, submissions);
        drop(stop);
        // The last answers go out, but a client that dawdles does not hold up the exit.
        _ = runtime.block_on(async { tokio::time::timeout(PATIENCE, server).await });
        Ok(())
    }
}

/// A request that is dropped here without a verdict is answered with 503.
fn admit_until_stopped(intake: &dyn Intake, submissions: mpsc::Receiver<Submission>) {
    let lane = intake.open("", LaneSetup::default());
    let mut waiting = VecDeque::new();
    let mut admitted: VecDeque<(Position, oneshot::Sender<Verdict>)> = VecDeque::new();
    let mut next = Position(0);
    loop {
        // Asked first: only after `Stopping` are the cuts final.
        let phase = intake.phase();
        for cut in intake.cuts() {
            while let Some((_, reply)) =
                admitted.pop_front_if(|(end, _)| *end <= cut.finished.position())
            {
                _ = reply.send(Verdict::Stored);
            }
        }
        waiting.extend(submissions.try_iter());
        match phase {
            Phase::Running => {}
            Phase::Draining => waiting.clear(),
            Phase::Stopping { .. } => return,
        }
        while let Some(submission) = waiting.pop_front_if(|_| !intake.room(lane).is_empty()) {
            let arrival = Arrival::consecutive(submission.batch, next);
            next = arrival.next;
            admitted.push_back((next, submission.reply));
            intake.admit(lane, arrival);
        }
        let now = Instant::now();
        while let Some(late) = waiting.pop_front_if(|first| first.give_up_at <= now) {
            _ = late.reply.send(Verdict::NoRoom);
        }
        intake.wait(waiting.front().map(|first| first.give_up_at - now));
    }
}
