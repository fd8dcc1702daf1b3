//! A record's request, and what its answer means for it.

use headrace_filter::{Document, Filter, Format, Value};
use headrace_requests::{Endpoint, Source, Trouble, accepted, body, server_of};
use headrace_sdk::http::{self, Answer, InFlight, Request, Response, StatusCode, Uri, header};
use headrace_sdk::{Error, ErrorKind, Output, Record, Refusal, Result, SUCCESS};

use crate::results::Results;
use crate::{Config, Joining, Method};

/// An answer that nothing reads is needed only for an error to quote its beginning, which may be compressed.
const KEPT_FOR_ERRORS: usize = 256 << 10;

pub(crate) struct Call {
    endpoint: Endpoint,
    sends_content: bool,
    /// The member of the record that gets the response.
    into: Option<String>,
    /// How the content is read, if `into`, `item` or a template needs it.
    input: Option<Format>,
    pub(crate) results: Option<Results>,
    pub(crate) document: Document,
}

impl Call {
    /// `item` is the filter that will be run on what [`Self::load`] returns.
    pub(crate) fn new(config: &Config, item: Option<&Filter>) -> Result<Self, Refusal> {
        let (method, sends_content) = match config.method {
            Method::Get => (http::Method::GET, false),
            Method::Post => (http::Method::POST, true),
            Method::Put => (http::Method::PUT, true),
            Method::Patch => (http::Method::PATCH, true),
            Method::Delete => (http::Method::DELETE, false),
        };
        if config.bulk.is_some() && !sends_content {
            return Err("`bulk` needs the method POST, PUT or PATCH".into());
        }
        let mut endpoint =
            Endpoint::new(method, &config.url, &config.headers, config.token.as_ref())?;
        if config.bulk == Some(Joining::Lines) {
            endpoint.set_default_header(header::CONTENT_TYPE, "application/x-ndjson");
        } else if sends_content {
            endpoint.set_default_header(header::CONTENT_TYPE, "application/json");
        }
        let into = config.into.clone();
        let input = if into.is_some() || item.is_some() || endpoint.reads_content() {
            Some(Format::Json)
        } else {
            endpoint.filters().next().map(|_| Format::Text)
        };
        let document = Document::new(endpoint.filters().chain(item));
        Ok(Self { endpoint, sends_content, into, input, results: Results::new(config)?, document })
    }

    pub(crate) fn in_flight<'s, T>(&self) -> InFlight<'s, T> {
        if self.reads_answer() { InFlight::new() } else { InFlight::keeping(KEPT_FOR_ERRORS) }
    }

    /// Puts the record into the document, and returns its content.
    pub(crate) fn load(&mut self, record: Record) -> Result<Value> {
        self.input.map_or(Ok(Value::NULL), |format| self.document.load(record, format))
    }

    /// The request for the loaded record, with no body.
    pub(crate) fn head(&mut self, record: Record, content: Value) -> Result<Request<()>> {
        let named = |name: &str| record.attribute(name);
        self.endpoint.request(&mut Source { named: &named, document: &mut self.document, content })
    }

    pub(crate) fn request<'s>(&mut self, record: Record<'s>) -> Result<Request<&'s [u8]>> {
        let content = self.load(record)?;
        if self.into.is_some() && self.document.members(content).is_none() {
            return Err(Error::invalid("the record is not a JSON object, which `into` needs"));
        }
        let body = if self.sends_content { record.content() } else { &[] };
        Ok(self.head(record, content)?.map(|()| body))
    }

    /// The response, if its status says that the server has taken the request for these records.
    pub(crate) fn judge(
        &self,
        records: &[Record],
        url: &Uri,
        outcome: Result<Answer>,
    ) -> Result<Answer, Trouble> {
        let server = server_of(url);
        let answer = accepted(&server, outcome).map_err(|trouble| self.blamed(trouble))?;
        for record in records {
            if self.endpoint.method() != http::Method::GET {
                record.report_send(&server, true);
            }
            if self.into.is_some() && answer.body().is_ok() {
                record.report_receive(&server);
            }
        }
        Ok(answer)
    }

    /// An accepted answer with its body, or why that cannot be read.
    pub(crate) fn response(&self, answer: Answer) -> Result<Response<Vec<u8>>> {
        let (head, body) = answer.into_parts();
        let body = match body {
            // The server has taken the record, and nothing needs the body that is too large.
            Err(error) if error.kind() == ErrorKind::Invalid && !self.reads_answer() => Vec::new(),
            body => body?,
        };
        Ok(Response::from_parts(head, body))
    }

    /// What comes of a request that was made for this record alone.
    pub(crate) fn conclude(
        &mut self,
        record: Record,
        url: &Uri,
        outcome: Result<Answer>,
    ) -> Result<Response<Vec<u8>>, Trouble> {
        let answer = self.judge(&[record], url, outcome)?;
        let response = self.response(answer).map_err(Trouble::Failed)?;
        if let Some(results) = &mut self.results {
            results.of_one(&server_of(url), &response).map_err(|trouble| self.blamed(trouble))?;
        }
        Ok(response)
    }

    /// Where records name their servers, one dead server must hold up only its own records.
    pub(crate) fn blamed(&self, trouble: Trouble) -> Trouble {
        if self.endpoint.host_varies() { Trouble::Failed(trouble.into_error()) } else { trouble }
    }

    pub(crate) fn emit(&mut self, record: Record, response: &Response<Vec<u8>>) -> Result {
        let output = match &self.into {
            None => record.transfer(SUCCESS),
            Some(into) => {
                let document = &mut self.document;
                let content = document.load(record, Format::Json)?;
                let answer = body::read(response, body::format(response.headers()), document)?;
                let joined = document.with_member(content, into, answer);
                let joined = joined.expect("no request is made for a record that is not an object");
                document.emit(record, joined, Format::Json)
            }
        };
        note_status(output, response.status());
        Ok(())
    }

    fn reads_answer(&self) -> bool {
        self.into.is_some() || self.results.is_some()
    }
}

pub(crate) fn note_status(output: Output, status: StatusCode) {
    output.set_attribute("invokehttp.status.code", status.as_str());
}
