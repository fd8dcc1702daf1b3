//! `wasi:http/outgoing-handler`: requests to the servers in `allow.http`, and to no others.
//!
//! The host follows no redirect and uses no proxy. A guest that follows a redirect makes a new
//! request, which is checked like the first.

mod body;
mod deadline;
mod endpoint;
mod pool;

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::Instant;
use tracing::Level;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi_http::p2::bindings::http::types::{ErrorCode, IoError};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks, WasiHttpView};

use self::body::Bounds;
pub(crate) use self::deadline::Deadline;
pub use self::endpoint::Endpoint;
use self::endpoint::Server;
use self::pool::{Failure, Pool, failure};
use crate::Setup;
use crate::call_timer::CallTimer;
use crate::guest::Guest;
use crate::guest_log::GuestLog;

/// The same complaint is not logged again for this long, though each record may cause it.
const QUIET: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Client {
    timer: Arc<CallTimer>,
    inner: Arc<ClientInner>,
}

struct ClientInner {
    allowed: Vec<Endpoint>,
    max_body: u64,
    pool: Pool,
    log: Arc<GuestLog>,
    complaint: parking_lot::Mutex<Option<(String, Instant)>>,
}

impl Client {
    pub fn new(setup: &Setup, log: Arc<GuestLog>, timer: Arc<CallTimer>) -> Self {
        let inner = ClientInner {
            allowed: setup.allow.http.clone(),
            max_body: setup.limits.output as u64,
            pool: Pool::new(),
            log,
            complaint: Default::default(),
        };
        Self { timer, inner: Arc::new(inner) }
    }

    async fn send(
        self,
        request: Request<WasiBody>,
        options: RequestOptions,
        deadline: Deadline,
    ) -> Result<Response<WasiBody>, Error> {
        let (mut head, body) = request.into_parts();
        let server = Server::of(&head.uri).ok_or(Error::HttpRequestUriInvalid)?;
        if !self.inner.allowed.iter().any(|endpoint| endpoint.allows(&server)) {
            self.complain(format!("a request was denied: {server} is not in allow.http"));
            return Err(Error::HttpRequestDenied);
        }
        // A tunnel, or a whole URL for a path, would ask a listed server to be a proxy.
        let path = head.uri.path_and_query().map_or("/", PathAndQuery::as_str);
        let path = if path.starts_with('?') { format!("/{path}") } else { path.to_owned() };
        if head.method == Method::CONNECT || !path.starts_with('/') {
            return Err(Error::HttpRequestDenied);
        }
        head.uri = path.parse().map_err(|_| Error::HttpRequestUriInvalid)?;

        let body = self.bounds(Error::HttpRequestBodySize, &deadline, None).apply(body);
        let response =
            self.exchange(&server, Request::from_parts(head, body), options, &deadline).await;
        let response = response.map_err(|Failure(code, cause)| {
            self.complain(format!("a request to {server} failed: {cause}"));
            code
        })?;
        let bounds =
            self.bounds(Error::HttpResponseBodySize, &deadline, options.between_bytes_timeout);
        Ok(response.map(|body| bounds.apply(body.map_err(Error::from).boxed_unsync())))
    }

    async fn exchange(
        &self,
        server: &Server,
        mut request: Request<WasiBody>,
        options: RequestOptions,
        deadline: &Deadline,
    ) -> Result<Response<Incoming>, Failure> {
        let pool = &self.inner.pool;
        loop {
            let kept = pool.reuse(server);
            let reused = kept.is_some();
            let mut connection = match kept {
                Some(connection) => connection,
                None => (deadline.bound(options.connect_timeout, pool.connect(server)).await)
                    .ok_or_else(|| failure(Error::ConnectionTimeout)("no connection in time"))??,
            };
            let answer = connection.try_send_request(request);
            let answer = deadline.bound(options.first_byte_timeout, answer).await;
            match answer.ok_or_else(|| failure(Error::HttpResponseTimeout)("no answer in time"))? {
                Ok(response) => {
                    pool.keep(server.clone(), connection);
                    return Ok(response);
                }
                // Hyper gives a request back only if none of it was sent.
                Err(mut error) => match error.take_message() {
                    Some(unsent) if reused => request = unsent,
                    _ => return Err(broken(error.into_error())),
                },
            }
        }
    }

    fn bounds(
        &self,
        too_large: fn(Option<u64>) -> Error,
        deadline: &Deadline,
        gap: Option<Duration>,
    ) -> Bounds {
        Bounds { bytes: self.inner.max_body, too_large, deadline: deadline.clone(), gap }
    }

    fn complain(&self, text: String) {
        let mut last = self.inner.complaint.lock();
        if !last.as_ref().is_some_and(|(said, at)| *said == text && at.elapsed() < QUIET) {
            self.inner.log.write(Level::WARN, &text);
            *last = Some((text, Instant::now()));
        }
    }
}

fn broken(error: hyper::Error) -> Failure {
    let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
    let code = match error.source().and_then(|source| source.downcast_ref()) {
        Some(Error::HttpRequestBodySize(size)) => Error::HttpRequestBodySize(*size),
        _ if error.is_parse_too_large() => Error::HttpResponseHeaderSectionSize(None),
        _ if error.is_parse() => Error::HttpProtocolError,
        _ => Error::ConnectionTerminated,
    };
    Failure(code, cause)
}

/// Replaces wasmtime's `http-error-code`, which does not recognize the errors of a response's body. A
/// guest needs it to tell a body that is too large, and always will be, from one that broke off.
pub(crate) fn link_error_codes(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    let mut types = linker.allow_shadowing(true).instance("wasi:http/types@0.2.12")?;
    types.func_wrap("http-error-code", |mut store, (error,): (Resource<IoError>,)| {
        let error = store.data_mut().http().table.get(&error)?;
        Ok((match error.downcast_ref() {
            Some(Error::HttpResponseBodySize(size)) => Some(ErrorCode::HttpResponseBodySize(*size)),
            Some(Error::ConnectionReadTimeout) => Some(ErrorCode::ConnectionReadTimeout),
            Some(_) => Some(ErrorCode::HttpResponseIncomplete),
            None => error.downcast_ref::<ErrorCode>().cloned(),
        },))
    })
}

type Pending<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;

impl WasiHttpHooks for Client {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Pending<()>,
    ) -> Pending<(Response<WasiBody>, Pending<()>)> {
        let deadline = self.timer.request_deadline();
        let response = self.clone().send(request, options.unwrap_or_default(), deadline);
        // The pool drives the connection, which outlives the response.
        Box::new(async { Ok((response.await?, Box::new(async { Ok(()) }) as Pending<()>)) })
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        64 * 1024
    }

    /// The default logs each one, without bound.
    fn p2_error_from_hyper(&mut self, _: &hyper::Error) -> ErrorCode {
        ErrorCode::HttpResponseIncomplete
    }
}
