//! From a request to its records, and from their fate to the response.

use std::io::{Cursor, Read};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures::StreamExt;
use headrace_connector::Intake;
use headrace_connector::units::Size;
use headrace_core::{Batch, Position, Room};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio::time::timeout;

use super::coding::Coding;
use super::{HttpSource, PATIENCE, Submission, Verdict};
use crate::file::Format;
use crate::file::read::{CsvOptions, Gather, Label, Options, Status, Trouble};

const MAX_RECORDS: usize = 100_000;
/// How many bodies of the largest size may be in memory at once.
const BUFFERED_BODIES: usize = 4;
/// For a body to arrive, and again for its records to be stored.
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Endpoint {
    source: HttpSource,
    submit: mpsc::Sender<Submission>,
    intake: Arc<dyn Intake>,
    /// A permit for each byte of the requests in memory.
    memory: Semaphore,
    /// How many permits there are.
    capacity: usize,
}

/// A body in memory, and the permits for its bytes.
#[derive(Default)]
struct Received<'a> {
    bytes: Vec<u8>,
    permits: Option<SemaphorePermit<'a>>,
}

struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, error) = self;
        let mut response = (status, Json(json!({"error": error}))).into_response();
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::UNSUPPORTED_MEDIA_TYPE => (header::ACCEPT_ENCODING, Coding::ACCEPTED),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                (header::RETRY_AFTER, "1")
            }
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

impl Endpoint {
    pub fn new(
        source: HttpSource,
        submit: mpsc::Sender<Submission>,
        intake: Arc<dyn Intake>,
    ) -> Self {
        let capacity = BUFFERED_BODIES * source.max_body.as_usize().max(16 << 20);
        Self { source, submit, intake, memory: Semaphore::new(capacity), capacity }
    }

    pub fn into_router(self) -> Router {
        let accept = async |State(endpoint): State<Arc<Self>>, request: Request| {
            endpoint.accept(request).await.map(|records| Json(json!({"records": records})))
        };
        Router::new().fallback_service(post(accept).with_state(Arc::new(self)))
    }

    async fn accept(&self, request: Request) -> Result<usize, Refusal> {
        let (head, body) = request.into_parts();
        self.authorize(&head.headers)?;
        let coding = Coding::of(&head.headers)
            .map_err(|why| Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, why))?;
        self.check_size(body.size_hint().lower())?;
        let slow =
            |_| Refusal(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive".into());
        let mut received = timeout(TIMEOUT, self.receive(body)).await.map_err(slow)??;
        if let Some(coding) = coding {
            received = self.decompress(coding, &received.bytes)?;
        }
        let Received { bytes: body, permits: _permits } = received;

        let received = body.len();
        let batch = self.records(&head, body)?;
        let growth = batch.weight().min(self.capacity).saturating_sub(received);
        let _more_permits = self.memory.try_acquire_many(growth as u32).map_err(|_| busy())?;
        let records = batch.len();
        if records == 0 {
            return Ok(0);
        }
        let (reply, verdict) = oneshot::channel();
        // If the source has stopped, `reply` is dropped, and that is an answer too.
        _ = self.submit.send(Submission { batch, reply, give_up_at: Instant::now() + PATIENCE });
        self.intake.wake();
        match timeout(TIMEOUT, verdict).await {
            Ok(Ok(Verdict::Stored)) => Ok(records),
            Ok(Ok(Verdict::NoRoom)) => Err(busy()),
            Ok(Err(_)) | Err(_) => Err(Refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                "the records are not known to be stored: send them again".into(),
            )),
        }
    }

    fn authorize(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(token) = &self.source.config.token else {
            // Any web page can make a browser post to loopback.
            if headers.contains_key(header::ORIGIN) {
                return Err(Refusal(
                    StatusCode::FORBIDDEN,
                    "a browser's request needs a `token`".into(),
                ));
            }
            return Ok(());
        };
        let given = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        // Digests are compared, so the time that it takes tells nothing of the token.
        let digest = |token: &str| Sha256::digest(token.trim());
        if given.map(|(_, given)| digest(given)) != Some(digest(token.expose())) {
            return Err(Refusal(
                StatusCode::UNAUTHORIZED,
                "the bearer token is missing or wrong".into(),
            ));
        }
        Ok(())
    }

    fn check_size(&self, size: u64) -> Result<(), Refusal> {
        let limit = self.source.max_body;
        if size > limit.0 {
            let why = format!("the body is larger than `max-body`, which is {limit}");
            return Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        Ok(())
    }

    async fn receive(&self, body: Body) -> Result<Received<'_>, Refusal> {
        let (mut pieces, mut received) = (body.into_data_stream(), Received::default());
        while let Some(piece) = pieces.next().await {
            let piece =
                piece.map_err(|error| Refusal(StatusCode::BAD_REQUEST, error.to_string()))?;
            self.keep(&piece, &mut received)?;
        }
        Ok(received)
    }

    /// What comes out counts against `max-body` and the memory, as if it had been sent plain.
    fn decompress(&self, coding: Coding, body: &[u8]) -> Result<Received<'_>, Refusal> {
        let (mut decoder, mut received) = (coding.decoder(body), Received::default());
        let mut piece = vec![0; 64 * 1024];
        loop {
            let read = decoder.read(&mut piece).map_err(|error| {
                Refusal(StatusCode::BAD_REQUEST, format!("cannot decompress the body: {error}"))
            })?;
            if read == 0 {
                return Ok(received);
            }
            self.keep(&piece[..read], &mut received)?;
        }
    }

    fn keep<'a>(&'a self, piece: &[u8], received: &mut Received<'a>) -> Result<(), Refusal> {
        self.check_size((received.bytes.len() + piece.len()) as u64)?;
        let permit = self.memory.try_acquire_many(piece.len() as u32).map_err(|_| busy())?;
        match &mut received.permits {
            Some(permits) => permits.merge(permit),
            none => *none = Some(permit),
        }
        received.bytes.extend_from_slice(piece);
        Ok(())
    }

    /// The client can put a bad record right, so one of them refuses the request.
    fn records(&self, head: &Parts, body: Vec<u8>) -> Result<Batch, Refusal> {
        let content_type = text(&head.headers, header::CONTENT_TYPE);
        let options = Options {
            format: self.source.config.format.unwrap_or_else(|| format_of(content_type)),
            encoding: encoding_rs::UTF_8,
            csv: CsvOptions::default(),
            multiline: None,
            max_record: self.source.max_body,
            blobs: self.source.blobs.clone(),
        };
        let mut attributes = vec![("http.path", head.uri.path().to_owned())];
        attributes.extend(content_type.map(|value| ("mime.type", value.to_owned())));
        let label = Label { attributes, shown: "body".into() };

        let mut reader = options.reader(Box::new(Cursor::new(body)));
        let (mut batches, mut count, mut size) = (Vec::new(), 0, 0);
        loop {
            let room = Room { records: MAX_RECORDS + 1 - count, bytes: usize::MAX };
            let mut gather = Gather::new(&label, room, 0, Position(0));
            let status = reader.read(&mut gather).map_err(|trouble| match trouble {
                Trouble::Spool(_) => Refusal(StatusCode::SERVICE_UNAVAILABLE, trouble.to_string()),
                _ => Refusal(StatusCode::BAD_REQUEST, trouble.to_string()),
            })?;
            let arrival = gather.finish().unwrap_or_default();
            if let Some((_, error)) = arrival.failed.first() {
                return Err(Refusal(StatusCode::BAD_REQUEST, error.message.to_string()));
            }
            count += arrival.batch.len();
            if count > MAX_RECORDS {
                let why = format!("a request may have at most {MAX_RECORDS} records");
                return Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, why));
            }
            // Each row of CSV repeats the header's names, so a small body can make a lot.
            size += arrival.batch.content_size().max(arrival.batch.weight() as u64);
            let limit = Size(self.capacity as u64);
            if size > limit.0 {
                let why = format!("the body's records take more than {limit}: send fewer at once");
                return Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, why));
            }
            batches.push(arrival.batch);
            if status == Status::Ended {
                return Ok(Batch::concat(&batches));
            }
        }
    }
}

fn busy() -> Refusal {
    Refusal(StatusCode::TOO_MANY_REQUESTS, "the flow is full: nothing was taken".into())
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn format_of(content_type: Option<&str>) -> Format {
    let essence = content_type.and_then(|value| value.split(';').next()).unwrap_or_default();
    match essence.trim().to_ascii_lowercase().strip_prefix("application/") {
        Some("x-ndjson" | "ndjson" | "jsonl" | "x-jsonlines" | "jsonlines") => Format::Lines,
        _ => Format::Whole,
    }
}
