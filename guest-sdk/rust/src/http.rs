//! Outgoing HTTP requests, to the hosts that the node's `allow.http` names. Needs the `http` feature.
//!
//! A network error, a timeout and a host that is not allowed are `transient`. A request that cannot be
//! sent as it is, and a response of more than 64 MiB or the node's `limits.output`, are `invalid`. Every
//! status is a response, and redirects are not followed. A body is given as it came, even if it is compressed.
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

/// A response whose status and headers have come. Its body is an error if it was too large, which is
/// `invalid`, or if it broke off or came too slowly, which is `transient`.
pub type Answer = Response<Result<Vec<u8>>>;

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
    kept_bytes: usize,
}

impl<'b, T> InFlight<'b, T> {
    /// No requests yet.
    pub fn new() -> Self {
        Self::keeping(LARGEST_RESPONSE)
    }

    /// Like [`Self::new`], but only the first `bytes` of each body are kept. The rest is read and dropped.
    pub fn keeping(bytes: usize) -> Self {
        Self { exchanges: Vec::new(), kept_bytes: bytes }
    }

    /// Starts a request, which has `timeout` for all of it.
    pub fn start(&mut self, tag: T, request: Request<impl Into<Cow<'b, [u8]>>>, timeout: Duration) {
        let exchange = Exchange::start(request.map(Into::into), timeout, self.kept_bytes);
        self.exchanges.push((tag, exchange));
    }

    /// The tags of the requests that the iterator has yet to give.
    pub fn tags(&self) -> impl ExactSizeIterator<Item = &T> {
        self.exchanges.iter().map(|(tag, _)| tag)
    }

    /// Like the iterator's `next`, but it gives the status and headers even if the body could not be read. They
    /// say whether the server took the request.
    pub fn next_answer(&mut self) -> Option<(T, Result<Answer>)> {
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

impl<T> Default for InFlight<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Iterator for InFlight<'_, T> {
    type Item = (T, Result<Response<Vec<u8>>>);

    fn next(&mut self) -> Option<Self::Item> {
        let (tag, answer) = self.next_answer()?;
        let parts = answer.map(Response::into_parts);
        Some((tag, parts.and_then(|(head, body)| Ok(Response::from_parts(head, body?)))))
    }
}

// A WASI resource must be dropped before the one that it came from, which is why the fields below are in this order.

struct Exchange<'b> {
    download: Option<Download>,
    upload: Option<Upload<'b>>,
    future: wasi::FutureIncomingResponse,
    timeout: Duration,
    deadline: clock::Instant,
    kept_bytes: usize,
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
    /// Counts the bytes that were dropped too.
    received: usize,
}

impl<'b> Exchange<'b> {
    fn start(
        request: Request<Cow<'b, [u8]>>,
        timeout: Duration,
        kept_bytes: usize,
    ) -> Result<Self> {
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
        Ok(Self { download: None, upload, future, timeout, deadline, kept_bytes })
    }

    /// Does all that can be done without waiting, and gives the answer if no more of it will come.
    fn advance(&mut self) -> Result<Option<Answer>> {
        self.upload = self.upload.take().and_then(Upload::advance);
        if self.download.is_none()
            && let Some(answer) = self.future.get()
        {
            self.download = Some(Download::start(
                answer.expect("the response is taken once").map_err(network_error)?,
            )?);
        }
        let (is_late, timeout) = (clock::now() >= self.deadline, self.timeout);
        let Some(download) = &mut self.download else {
            let late = || Error::transient(format!("no answer within {timeout:.1?}"));
            return if is_late { Err(late()) } else { Ok(None) };
        };
        let end = match download.advance(self.kept_bytes) {
            Ok(true) => Ok(()),
            Ok(false) if !is_late => return Ok(None),
            Ok(false) => {
                Err(Error::transient(format!("the response did not end within {timeout:.1?}")))
            }
            Err(error) => Err(error),
        };
        Ok(Some(std::mem::take(&mut download.response).map(|body| end.map(|()| body))))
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
        Ok(Self {
            stream: body.stream().expect("the stream is taken once"),
            _body: body,
            response,
            received: 0,
        })
    }

    /// Returns whether the body is whole.
    fn advance(&mut self, kept_bytes: usize) -> Result<bool> {
        loop {
            let bytes = match self.stream.read(1 << 16) {
                Ok(bytes) if bytes.is_empty() => return Ok(false),
                Ok(bytes) => bytes,
                Err(StreamError::Closed) => return Ok(true),
                Err(StreamError::LastOperationFailed(cause)) => {
                    return Err(match wasi::http_error_code(&cause) {
                        Some(code @ wasi::ErrorCode::HttpResponseBodySize(_)) => {
                            network_error(code)
                        }
                        _ => Error::transient(cause.to_debug_string())
                            .context("the response broke off"),
                    });
                }
            };
            self.received += bytes.len();
            if self.received > LARGEST_RESPONSE || self.declared_size() > LARGEST_RESPONSE as u64 {
                return Err(Error::invalid("the response is larger than 64 MiB"));
            }
            let body = self.response.body_mut();
            let kept = &bytes[..bytes.len().min(kept_bytes - body.len())];
            // Left alone, the buffer would double from the size of the first read, and could reach
            // nearly twice the limit, which is more than a plugin's memory. The limit is a power of two.
            if body.capacity() - body.len() < kept.len() {
                body.reserve_exact((body.len() + kept.len()).next_power_of_two() - body.len());
            }
            body.extend(kept);
        }
    }

    fn declared_size(&self) -> u64 {
        let length = self.response.headers().get(header::CONTENT_LENGTH);
        length.and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0)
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
        // Another try would end the same way.
        Code::HttpRequestBodySize(_) => {
            return Error::invalid("the request is larger than the node's `limits.output`");
        }
        Code::HttpResponseBodySize(_) => {
            return Error::invalid("the response is larger than the node's `limits.output`");
        }
        Code::HttpResponseHeaderSectionSize(_) => {
            return Error::invalid("the response's headers are too large");
        }
        Code::HttpRequestUriInvalid => return Error::invalid("the URL is malformed"),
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
