//! One instance's connections. They are kept for a moment, since most plugins that send a request
//! send one for each record.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_native_tls::TlsConnector;
use url::Host;
use wasmtime_wasi_http::{Error, WasiBody};

use super::endpoint::Server;

const MAX_OPEN: usize = 32;
const MAX_KEPT: usize = 16;
/// Shorter than any common server waits, so that it does not hang up just as a request sets out.
const MAX_IDLE: Duration = Duration::from_secs(1);

/// Reading the system's certificates takes tens of milliseconds.
static TLS: LazyLock<native_tls::Result<TlsConnector>> =
    LazyLock::new(|| native_tls::TlsConnector::new().map(TlsConnector::from));

pub(super) type Connection = SendRequest<WasiBody>;

/// What the guest is told, and what the operator is told, since WASI's codes carry no detail.
pub(super) struct Failure(pub Error, pub String);

pub(super) struct Pool {
    /// Oldest first. One whose response is still being read is not ready.
    kept: Mutex<VecDeque<(Server, Connection, Instant)>>,
    open: Arc<Semaphore>,
}

impl Pool {
    pub fn new() -> Self {
        Self { kept: Mutex::default(), open: Arc::new(Semaphore::new(MAX_OPEN)) }
    }

    pub fn reuse(&self, server: &Server) -> Option<Connection> {
        let mut kept = self.kept.lock();
        kept.retain(|(_, connection, since)| !connection.is_closed() && since.elapsed() < MAX_IDLE);
        let at = kept.iter().position(|(to, connection, _)| to == server && connection.is_ready());
        kept.remove(at?).map(|(_, connection, _)| connection)
    }

    pub fn keep(&self, server: Server, connection: Connection) {
        let mut kept = self.kept.lock();
        if kept.len() == MAX_KEPT {
            kept.pop_front();
        }
        kept.push_back((server, connection, Instant::now()));
    }

    pub async fn connect(&self, server: &Server) -> Result<Connection, Failure> {
        let permit = self.open.clone().acquire_owned().await.expect("it is never closed");
        let name = match &server.host {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let unknown = Error::DnsError { rcode: None, info_code: None };
        let addresses = lookup_host((&*name, server.port)).await.map_err(failure(unknown))?;
        let addresses: Vec<_> = addresses.collect();
        let tcp =
            TcpStream::connect(&*addresses).await.map_err(failure(Error::ConnectionRefused))?;
        tcp.set_nodelay(true).map_err(failure(Error::ConnectionTerminated))?;
        if !server.tls {
            return speak_http(tcp, permit).await;
        }
        let connector = TLS.as_ref().map_err(failure(Error::ConfigurationError))?;
        let tls = connector.connect(&name, tcp).await.map_err(failure(Error::TlsProtocolError))?;
        speak_http(tls, permit).await
    }
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    permit: OwnedSemaphorePermit,
) -> Result<Connection, Failure> {
    let (connection, io) =
        handshake(TokioIo::new(stream)).await.map_err(failure(Error::HttpProtocolError))?;
    // It ends when the connection and its response are dropped. Its errors reach those too.
    tokio::spawn(async move { (io.await.ok(), drop(permit)) });
    Ok(connection)
}

pub(super) fn failure<E: ToString>(code: Error) -> impl FnOnce(E) -> Failure {
    |cause| Failure(code, cause.to_string())
}
