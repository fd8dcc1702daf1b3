//! The admin API of a running flow: on its control socket always, and on `--admin ADDR` together
//! with the console and the metrics.
//!
//! It all runs on one thread of its own. The flow's threads meet it only in two observers, which
//! never wait for it.

mod activity;
pub mod api;
pub mod client;
pub mod compiling;
pub mod diff;
mod failures;
mod guard;
mod history;
pub mod keyed;
mod latency;
mod metrics;
mod page;
pub mod record;
mod refused;
mod socket;
pub mod status;
pub mod tap;
mod trace;
pub mod versions;

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use axum::middleware::from_fn_with_state;
use headrace_core::Time;
use headrace_engine::{Handle, Observer};
use headrace_sandbox::Sandbox;
use tokio::net::UnixListener;
use tokio::runtime::{Builder, Runtime};

use self::activity::Activity;
use self::guard::Guard;
use self::history::History;
use self::socket::Socket;
use self::tap::Taps;
use crate::exit::{Error, OrBadInput};

const TOKEN_VARIABLE: &str = "HEADRACE_ADMIN_TOKEN";
const SHORTEST_TOKEN: usize = 16;
/// At the end of a run, how long taps have to send their last records.
const FAREWELL: Duration = Duration::from_millis(250);
/// Likewise, how long diffs have to compare their last records.
const DIFF_FAREWELL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(id = "admin-options")]
#[command(next_help_heading = "Console and metrics")]
pub struct Options {
    /// Serve the console, the API, /metrics, /healthz and /readyz here: a port on loopback, or
    /// HOST:PORT. Beyond loopback it needs a token
    #[arg(long, value_name = "ADDR", env = "HEADRACE_ADMIN", value_parser = address)]
    admin: Option<SocketAddr>,
    /// Require the token in this file of every request [default: $HEADRACE_ADMIN_TOKEN]
    #[arg(long, value_name = "FILE", requires = "admin")]
    admin_token_file: Option<PathBuf>,
}

/// Serves until it is dropped.
pub struct Admin {
    server: Arc<Server>,
    /// There until the drop.
    runtime: Option<Runtime>,
    has_console: bool,
    socket: Option<Socket>,
}

/// What every request can reach.
struct Server {
    /// Unset while the plugins are compiled and the data directory is opened.
    flow: OnceLock<Handle>,
    sandbox: Sandbox,
    started: Time,
    activity: Arc<Activity>,
    taps: Arc<Taps>,
    diffs: diff::Diffs,
    history: History,
}

impl Admin {
    /// Listens at once, so that a bad address stops the run before it has read anything, and
    /// /healthz answers while plugins compile.
    pub fn start(options: &Options, sandbox: Sandbox) -> Result<Self, Error> {
        let server = Arc::new(Server {
            flow: OnceLock::new(),
            sandbox,
            started: crate::stored::now(),
            activity: Arc::default(),
            taps: Arc::default(),
            diffs: diff::Diffs::default(),
            history: History::default(),
        });
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("admin")
            .enable_all()
            .build()?;
        if let Some(address) = options.admin {
            let guard = Guard::new(options.token(address).or_bad_input()?.as_deref());
            let listener = TcpListener::bind(address)
                .with_context(|| format!("--admin cannot listen on {address}"))?;
            listener.set_nonblocking(true)?;
            tracing::info!("the console is at http://{}/", listener.local_addr()?);

            let _entered = runtime.enter();
            let routes = api::routes(&server)
                .layer(from_fn_with_state(guard, guard::admit))
                .merge(api::probes(&server))
                .merge(page::routes())
                .layer(axum::middleware::map_response(guard::confine));
            let listener = tokio::net::TcpListener::from_std(listener)?;
            runtime.spawn(axum::serve(listener, routes).into_future());
        }
        Ok(Self {
            server,
            runtime: Some(runtime),
            has_console: options.admin.is_some(),
            socket: None,
        })
    }

    /// For the flow to tell its events to, from its first.
    pub fn observers(&self) -> Vec<Arc<dyn Observer>> {
        vec![self.server.activity.clone(), self.server.taps.clone()]
    }

    /// Lets the commands find out that the flow is starting, and what it is compiling.
    pub fn announce_start(&mut self, data_dir: &Path) {
        let _entered = self.runtime.as_ref().expect("there until the drop").enter();
        match Socket::bind_while_starting(data_dir) {
            Ok(bound) => self.socket = Some(serve_commands(&self.server, bound)),
            // If the data directory is unusable, opening it will say why.
            Err(error) => tracing::debug!("{error:#}"),
        }
    }

    /// The flow holds its data directory by now, so a socket that is there is a dead host's.
    pub fn attach(&mut self, flow: Handle) {
        let _entered = self.runtime.as_ref().expect("there until the drop").enter();
        // First, so that the commands can reach a flow that says it is ready.
        let bound = Socket::bind(flow.data().path());
        let flow = self.server.flow.get_or_init(|| flow);
        let warn = |error: &anyhow::Error| {
            tracing::warn!("`status`, `tap`, `pause` and `resume` will not work: {error:#}")
        };
        self.socket = bound.inspect_err(warn).ok().map(|bound| serve_commands(&self.server, bound));
        if self.has_console {
            tokio::spawn(history::keep(self.server.clone(), flow.clone()));
        }
    }
}

fn serve_commands(server: &Arc<Server>, (socket, listener): (Socket, UnixListener)) -> Socket {
    let routes = api::routes(server).merge(api::probes(server)).merge(diff::routes(server));
    tokio::spawn(axum::serve(listener, routes).into_future());
    socket
}

impl Drop for Admin {
    fn drop(&mut self) {
        self.socket = None;
        if let Some(runtime) = self.runtime.take() {
            runtime.block_on(async {
                _ = tokio::time::timeout(FAREWELL, self.server.taps.close()).await;
                _ = tokio::time::timeout(DIFF_FAREWELL, self.server.diffs.close()).await;
            });
            runtime.shutdown_timeout(FAREWELL);
        }
    }
}

impl Options {
    /// No flag takes the token itself, since every user of the machine can read a command line.
    fn token(&self, address: SocketAddr) -> anyhow::Result<Option<String>> {
        let read = |path: &Path| {
            std::fs::read_to_string(path)
                .with_context(|| format!("cannot read the admin token from {}", path.display()))
        };
        let token = self.admin_token_file.as_deref().map(read).transpose()?;
        match token.or_else(|| std::env::var(TOKEN_VARIABLE).ok()).as_deref().map(str::trim) {
            Some(token) => {
                ensure!(
                    token.len() >= SHORTEST_TOKEN && token.bytes().all(|b| b.is_ascii_graphic()),
                    "the admin token must be at least {SHORTEST_TOKEN} ASCII characters with no \
                     spaces: `openssl rand -hex 16` makes one"
                );
                Ok(Some(token.to_owned()))
            }
            None if address.ip().to_canonical().is_loopback() => Ok(None),
            None => bail!(
                "--admin {address} can be reached from other machines, so it needs a token: set \
                 {TOKEN_VARIABLE} or give --admin-token-file. For this machine alone, write \
                 --admin {}",
                address.port()
            ),
        }
    }
}

fn address(text: &str) -> anyhow::Result<SocketAddr> {
    if let Ok(port) = text.trim_start_matches(':').parse::<u16>() {
        return Ok(([127, 0, 0, 1], port).into());
    }
    const HELP: &str = "write a port, such as 8080, or HOST:PORT, such as 0.0.0.0:8080";
    text.to_socket_addrs().context(HELP)?.min_by_key(SocketAddr::is_ipv6).context(HELP)
}
