//! One record's request, and what its answer means.

use std::time::{Duration, SystemTime};

use headrace_filter::{Document, Format, Value};
use headrace_sdk::http::{
    self, Answer, HeaderMap, HeaderName, HeaderValue, InFlight, Request, Response, Uri, header,
};
use headrace_sdk::{Context, Error, ErrorKind, Record, Refusal, Result, SUCCESS, Secret};

use crate::template::{Source, Template, UrlTemplate};
use crate::{Config, Method, body};

/// A server's `Retry-After` is believed up to this.
const LONGEST_REST: Duration = Duration::from_secs(3600);
/// Without `into`, a body is needed only for an error to quote its beginning, which may be compressed.
const KEPT_FOR_ERRORS: usize = 256 << 10;
/// Headers that belong to the connection or the body's framing.
const NOT_SETTABLE: [&str; 7] =
    ["connection", "content-length", "host", "keep-alive", "te", "transfer-encoding", "upgrade"];

pub(crate) struct Call {
    method: http::Method,
    sends_content: bool,
    url: UrlTemplate,
    /// What is sent unless `headers` has the same name.
    default_headers: HeaderMap,
    headers: Vec<(HeaderName, Template)>,
    /// The member of the record that gets the response.
    into: Option<String>,
    /// How the content is read, if `into` or a template needs it.
    input: Option<Format>,
    document: Document,
}

pub(crate) enum Verdict {
    Done(Response<Vec<u8>>),
    Failed(Error),
    /// No record's fault: why, and how long the server wants to be left alone.
    Outage(String, Option<Duration>),
}

impl Call {
    pub(crate) fn new(config: Config) -> Result<Self, Refusal> {
        let (method, sends_content) = match config.method {
            Method::Get => (http::Method::GET, false),
            Method::Post => (http::Method::POST, true),
            Method::Put => (http::Method::PUT, true),
            Method::Patch => (http::Method::PATCH, true),
            Method::Delete => (http::Method::DELETE, false),
        };
        let mut default_headers = HeaderMap::new();
        default_headers.insert(header::USER_AGENT, HeaderValue::from_static("headrace"));
        if sends_content {
            default_headers
                .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        if let Some(Secret(token)) = config.token {
            let value = format!("Bearer {}", token.trim())
                .parse()
                .map_err(|_| "`token` holds a control character")?;
            default_headers.insert(header::AUTHORIZATION, value);
        }
        let headers = config
            .headers
            .0
            .iter()
            .map(|(name, text)| header(name, text))
            .collect::<Result<Vec<_>, _>>()?;
        let url = UrlTemplate::new(&config.url)?;
        let into = config.into;

        let templates = || headers.iter().map(|(_, template)| template).chain([&url.template]);
        let input = if into.is_some() || templates().any(Template::reads_content) {
            Some(Format::Json)
        } else {
            templates().flat_map(Template::filters).next().map(|_| Format::Text)
        };
        let document = Document::new(templates().flat_map(Template::filters));
        Ok(Self { method, sends_content, url, default_headers, headers, into, input, document })
    }

    pub(crate) fn in_flight<'s, T>(&self) -> InFlight<'s, T> {
        if self.into.is_some() { InFlight::new() } else { InFlight::keeping(KEPT_FOR_ERRORS) }
    }

    pub(crate) fn request<'s>(&mut self, record: Record<'s>) -> Result<Request<&'s [u8]>> {
        let content =
            self.input.map_or(Ok(Value::NULL), |format| self.document.load(record, format))?;
        if self.into.is_some() && self.document.members(content).is_none() {
            return Err(Error::invalid("the record is not a JSON object, which `into` needs"));
        }
        let mut source = Source { record, document: &mut self.document, content };
        let mut request = Request::new(if self.sends_content { record.content() } else { &[] });
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.url.fill(&mut source)?;
        *request.headers_mut() = self.default_headers.clone();
        for (name, template) in &self.headers {
            let value =
                template.header_value(&mut source).or_invalid(format_args!("header {name}"))?;
            request.headers_mut().insert(name, value);
        }
        Ok(request)
    }

    pub(crate) fn judge(&self, record: Record, url: &Uri, outcome: Result<Answer>) -> Verdict {
        // A path or a query may hold a secret, so messages and provenance name only the server.
        let server = format!(
            "{}://{}",
            url.scheme_str().unwrap_or_default(),
            url.authority().map_or("", |it| it.as_str())
        );
        let (head, body) = match outcome {
            Ok(answer) => answer.into_parts(),
            Err(error) if error.kind() == ErrorKind::Invalid => {
                return Verdict::Failed(error.context(server));
            }
            Err(error) => return self.outage(format!("cannot reach {server}: {error}"), None),
        };
        if head.status.is_success() {
            if self.method != http::Method::GET {
                record.report_send(&server, true);
            }
            let body = match body {
                Ok(body) => body,
                // The server has taken the record, and nothing needs the body that is too large.
                Err(error) if error.kind() == ErrorKind::Invalid && self.into.is_none() => {
                    Vec::new()
                }
                Err(error) => {
                    let context = format!("{server} answered {}", head.status);
                    return Verdict::Failed(error.context(context));
                }
            };
            if self.into.is_some() {
                record.report_receive(&server);
            }
            return Verdict::Done(Response::from_parts(head, body));
        }
        let quotation = body::quotation(&head.headers, &body.unwrap_or_default());
        let separator = if quotation.is_empty() { "" } else { ": " };
        let message = format!("{server} answered {}{separator}{quotation}", head.status);
        let rest = retry_after(&head.headers);
        match head.status.as_u16() {
            401 | 403 | 429 | 502..=504 => self.outage(message, rest),
            408 | 425 | 500.. => try_again(message, rest),
            _ => Verdict::Failed(Error::invalid(message)),
        }
    }

    fn outage(&self, reason: String, rest: Option<Duration>) -> Verdict {
        if self.url.host_varies() { try_again(reason, rest) } else { Verdict::Outage(reason, rest) }
    }

    pub(crate) fn emit(&mut self, record: Record, response: &Response<Vec<u8>>) -> Result {
        let output = match &self.into {
            None => record.transfer(SUCCESS),
            Some(into) => {
                let document = &mut self.document;
                let content = document.load(record, Format::Json)?;
                let plain = body::plain(response.headers(), response.body())?;
                let answer = match body::text(response.headers(), &plain)?.as_bytes() {
                    [] => Value::NULL,
                    text => document
                        .add(text, body::format(response.headers()))
                        .or_invalid("the response is not JSON")?,
                };
                let joined = document.with_member(content, into, answer);
                let joined = joined.expect("no request is made for a record that is not an object");
                document.emit(record, joined, Format::Json)
            }
        };
        output.set_attribute("invokehttp.status.code", response.status().as_str());
        Ok(())
    }
}

fn header(name: &str, text: &str) -> Result<(HeaderName, Template), String> {
    let property = format!("headers.{name}");
    let name: HeaderName = name.parse().map_err(|_| format!("`{name}` is not a header's name"))?;
    if NOT_SETTABLE.contains(&name.as_str()) {
        return Err(format!("`{property}` cannot be set: the host sets it"));
    }
    let template = Template::new(&property, text)?;
    HeaderValue::from_str(&template.sample())
        .map_err(|_| format!("`{property}` holds a control character"))?;
    Ok((name, template))
}

/// Counts an attempt, and penalizes the record for `rest` if the server has asked for one.
fn try_again(reason: String, rest: Option<Duration>) -> Verdict {
    Verdict::Failed(rest.into_iter().fold(Error::transient(reason), Error::with_penalty))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    let rest = text.parse().ok().map(Duration::from_secs).or_else(until_date)?;
    (!rest.is_zero()).then(|| rest.min(LONGEST_REST))
}
