//! Outgoing HTTP requests, to the hosts that the node's `allow.http` names. Needs the `http` feature.
//!
//! A network error, a timeout and a host that is not allowed are `transient`. A request that cannot be
//! sent as it is, and a response of more than 64 MiB, are `invalid`. Every status is a response, and
//! redirects are not followed.
//!
//! ```no_run
//! # use headrace_sdk::{Context, Result, http};
//! # fn main() -> Result {
//! let request = http::Request::get("https://rates.example.com/eur").body("").or_invalid("bad URL")?;
//! let response = http::send(request, std::time::Duration::from_secs(5))?;
//! # Ok(()) }
//! ```

use std::borrow::Cow;
use std::time::Duration;

pub use ::http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, header,
};
use wasip2::clocks::monotonic_clock as clock;
use wasip2::http::{outgoing_handler, types as wasi};
use wasip2::io::poll::{Pollable, poll};
use wasip2::io::streams::{InputStream, OutputStream, StreamError};

use crate::{Context, Error, Result};

const LARGEST_RESPONSE: usize = 64 << 20;

/// Sends one request, and waits up to `timeout` for the whole response.
pub fn send(request: Request<impl AsRef<[u8]>>, timeout: Duration) -> Result<Response<Vec<u8>>> {
    let (head, body) = request.into_parts();
    let mut requests = InFlight::new();
    requests.start((), Request::from_parts(head, body.as_ref()), timeout);
    requests.next().expect("one request was started").1
}

/// Requests that run side by side. As an iterator, it waits for the next one to end, and gives its tag and outcome.
pub struct InFlight<'b, T> {
    exchanges: Vec<(T, Result<Exchange<'b>>)>,
}

impl<'b, T> InFlight<'b, T> {
    /// No requests yet.
    pub fn new() -> Self {
        Self { exchanges: Vec::new() }
    }

    /// Starts a request, which has `timeout` for all of it.
    pub fn start(&mut self, tag: T, request: Request<impl Into<Cow<'b, [u8]>>>, timeout: Duration) {
        self.exchanges.push((tag, Exchange::start(request.map(Into::into), timeout)));
    }

    /// The tags of the requests that the iterator has yet to give.
    pub fn tags(&self) -> impl ExactSizeIterator<Item = &T> {
        self.exchanges.iter().map(|(tag, _)| tag)
    }
}

impl<T> Default for InFlight<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Iterator for InFlight<'_, T> {
    type Item = (T, Result<Response<Vec<u8>>>);

    fn next(&mut self) -> Option<Self::Item> {
        while !self.exchanges.is_empty() {
            let ended = self.exchanges.iter_mut().enumerate().find_map(|(index, (_, exchange))| {
                let outcome =
                    exchange.as_mut().map_err(|error| error.clone()).and_then(Exchange::advance);
                Some((index, outcome.transpose()?))
            });
            if let Some((index, outcome)) = ended {
                return Some((self.exchanges.remove(index).0, outcome));
            }
            let running = self.exchanges.iter().filter_map(|(_, exchange)| exchange.as_ref().ok());
            let events: Vec<_> = running.flat_map(Exchange::events).collect();
            poll(&events.iter().collect::<Vec<_>>());
        }
        None
    }
}

// A WASI resource must be dropped before the one that it came from, which is why the fields below are in this order.

struct Exchange<'b> {
    download: Option<Download>,
    upload: Option<Upload<'b>>,
    future: wasi::FutureIncomingResponse,
    timeout: Duration,
    deadline: clock::Instant,
}

struct Upload<'b> {
    stream: OutputStream,
    body: wasi::OutgoingBody,
    bytes: Cow<'b, [u8]>,
    sent: usize,
}

struct Download {
    stream: InputStream,
    _body: wasi::IncomingBody,
    response: Response<Vec<u8>>,
}

impl<'b> Exchange<'b> {
    fn start(request: Request<Cow<'b, [u8]>>, timeout: Duration) -> Result<Self> {
        let (mut head, bytes) = request.into_parts();
        if !bytes.is_empty() || matches!(head.method, Method::POST | Method::PUT | Method::PATCH) {
            head.headers.insert(header::CONTENT_LENGTH, bytes.len().into());
        }
        let outgoing = outgoing(&head)?;
        let has_body = head.headers.contains_key(header::CONTENT_LENGTH);
        let upload = has_body.then(|| {
            let body = outgoing.body().expect("the body is taken once");
            Upload { stream: body.write().expect("the stream is taken once"), body, bytes, sent: 0 }
        });
        let future = outgoing_handler::handle(outgoing, None).map_err(network_error)?;
        let deadline =
            clock::now().saturating_add(timeout.as_nanos().try_into().unwrap_or(u64::MAX));
        Ok(Self { download: None, upload, future, timeout, deadline })
    }

    /// Does all that can be done without waiting, and gives the response if it is whole.
    fn advance(&mut self) -> Result<Option<Response<Vec<u8>>>> {
        self.upload = self.upload.take().and_then(Upload::advance);
        if self.download.is_none()
            && let Some(answer) = self.future.get()
        {
            self.download = Some(Download::start(
                answer.expect("the response is taken once").map_err(network_error)?,
            )?);
        }
        if let Some(download) = &mut self.download
            && download.advance()?
        {
            return Ok(Some(std::mem::take(&mut download.response)));
        }
        if clock::now() >= self.deadline {
            return Err(Error::transient(format!("no answer within {:.1?}", self.timeout)));
        }
        Ok(None)
    }

    /// What to wait for before the next [`Self::advance`].
    fn events(&self) -> impl Iterator<Item = Pollable> {
        let answer = self
            .download
            .as_ref()
            .map_or_else(|| self.future.subscribe(), |body| body.stream.subscribe());
        let room = self.upload.as_ref().map(|upload| upload.stream.subscribe());
        [answer, clock::subscribe_instant(self.deadline)].into_iter().chain(room)
    }
}

impl Upload<'_> {
    /// Gives itself back while there is more to send. If the connection breaks, the response says why.
    fn advance(mut self) -> Option<Self> {
        while self.sent < self.bytes.len() {
            let room =
                self.stream.check_write().ok()?.min((self.bytes.len() - self.sent) as u64) as usize;
            if room == 0 {
                return Some(self);
            }
            self.stream.write(&self.bytes[self.sent..][..room]).ok()?;
            self.sent += room;
        }
        drop(self.stream);
        _ = wasi::OutgoingBody::finish(self.body, None);
        None
    }
}

impl Download {
    fn start(incoming: wasi::IncomingResponse) -> Result<Self> {
        let head = Response::builder().status(incoming.status());
        let head = incoming
            .headers()
            .entries()
            .into_iter()
            .fold(head, |head, (name, value)| head.header(name, value));
        let response = head.body(Vec::new()).or_transient("the response is malformed")?;
        let body = incoming.consume().expect("the body is taken once");
        Ok(Self { stream: body.stream().expect("the stream is taken once"), _body: body, response })
    }

    /// Returns whether the body is whole.
    fn advance(&mut self) -> Result<bool> {
        while self.response.body().len() <= LARGEST_RESPONSE {
            match self.stream.read(1 << 16) {
                Ok(bytes) if bytes.is_empty() => return Ok(false),
                Ok(bytes) => self.response.body_mut().extend(bytes),
                Err(StreamError::Closed) => return Ok(true),
                Err(StreamError::LastOperationFailed(cause)) => {
                    return Err(
                        Error::transient(cause.to_debug_string()).context("the response broke off")
                    );
                }
            }
        }
        Err(Error::invalid("the response is larger than 64 MiB"))
    }
}

fn outgoing(head: &::http::request::Parts) -> Result<wasi::OutgoingRequest> {
    let fields = wasi::Fields::new();
    for (name, value) in &head.headers {
        fields
            .append(name.as_str(), value.as_bytes())
            .ok()
            .or_invalid(format_args!("the header {name} cannot be set"))?;
    }
    let scheme = match head.uri.scheme_str() {
        Some("http") => wasi::Scheme::Http,
        Some("https") => wasi::Scheme::Https,
        _ => return Err(Error::invalid("the URL must start with http:// or https://")),
    };
    let method = match head.method {
        Method::GET => wasi::Method::Get,
        Method::POST => wasi::Method::Post,
        Method::PUT => wasi::Method::Put,
        Method::PATCH => wasi::Method::Patch,
        Method::DELETE => wasi::Method::Delete,
        Method::HEAD => wasi::Method::Head,
        ref other => wasi::Method::Other(other.to_string()),
    };
    let path = head
        .uri
        .query()
        .map_or(head.uri.path().to_owned(), |query| format!("{}?{query}", head.uri.path()));
    let request = wasi::OutgoingRequest::new(fields);
    let set = request
        .set_method(&method)
        .and(request.set_scheme(Some(&scheme)))
        .and(request.set_authority(head.uri.authority().map(|authority| authority.as_str())))
        .and(request.set_path_with_query(Some(&path)));
    set.ok().map(|()| request).or_invalid("the host refuses the request's method or URL")
}

fn network_error(code: wasi::ErrorCode) -> Error {
    use wasi::ErrorCode as Code;
    Error::transient(match code {
        Code::HttpRequestDenied | Code::DestinationIpProhibited => {
            "the node's `allow.http` does not allow it".to_owned()
        }
        Code::DnsError(_) | Code::DnsTimeout => "its name cannot be resolved".to_owned(),
        Code::ConnectionRefused => "the connection was refused".to_owned(),
        Code::ConnectionTimeout => "the connection timed out".to_owned(),
        Code::ConnectionTerminated | Code::HttpResponseIncomplete => {
            "the connection was closed".to_owned()
        }
        Code::TlsCertificateError => "its certificate is not trusted".to_owned(),
        Code::InternalError(Some(message)) => message,
        other => format!("{other:?}").replace("ErrorCode::", ""),
    })
}
