//! The part of a Schema Registry's REST API that reads schemas.
//!
//! An error is `invalid` if the registry says that it has no such schema, or has one of another
//! format. All else that goes wrong is `transient`.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use headrace_sdk::http::{self, HeaderValue, Method, Request, Uri, header};
use headrace_sdk::{Context, Error, Refusal, Result, Secret, Session};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::Source;

const TIMEOUT: Duration = Duration::from_secs(10);
const SCHEMA_NOT_FOUND: u64 = 40403;
/// Far more than real schemas have. It ends a cycle.
const DEEPEST_REFERENCE: usize = 32;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(crate) struct Registry {
    url: String,
    authorization: Option<HeaderValue>,
    schema_type: &'static str,
}

impl Registry {
    pub(crate) fn new(
        url: &str,
        login: Option<(String, Secret)>,
        schema_type: &'static str,
    ) -> Result<Self, Refusal> {
        let uri = url
            .parse::<Uri>()
            .ok()
            .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let uri = uri.ok_or("`registry` must be a URL that starts with http:// or https://")?;
        if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) {
            return Err(
                "`registry` holds a login: put it in `registry-user` and `registry-password`"
                    .into(),
            );
        }
        let basic = |(user, Secret(password))| {
            format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
        };
        let authorization = login.map(|login| basic(login).parse()).transpose()?;
        Ok(Self { url: url.trim_end_matches('/').to_owned(), authorization, schema_type })
    }

    /// The id that the schema `text` has in the subject, or else that of the subject's latest version.
    pub(crate) fn id_in(
        &self,
        session: &Session,
        subject: &str,
        text: Option<&str>,
    ) -> Result<u32> {
        let path = subject_path(subject);
        let answer = match text {
            Some(text) => self.ask(
                session,
                &path,
                Some(json!({"schema": text, "schemaType": self.schema_type})),
            )?,
            None => self.ask(session, &format!("{path}/versions/latest"), None)?,
        };
        answer["id"]
            .as_u64()
            .and_then(|id| id.try_into().ok())
            .or_transient("the schema registry's answer has no `id`")
    }

    pub(crate) fn schema(&self, session: &Session, id: u32) -> Result<Source> {
        let answer = self.ask(session, &format!("/schemas/ids/{id}"), None)?;
        let found = answer["schemaType"].as_str().unwrap_or("AVRO");
        if found != self.schema_type {
            return Err(Error::invalid(format!(
                "schema {id} is {found}, not {}",
                self.schema_type
            )));
        }
        let mut references = Vec::new();
        self.gather(session, &answer, 0, &mut references)?;
        Ok(Source { text: text_of(&answer, "schema")?, references })
    }

    /// Adds the schemas that `answer` refers to, and theirs.
    fn gather(
        &self,
        session: &Session,
        answer: &Value,
        depth: usize,
        found: &mut Vec<(String, String)>,
    ) -> Result {
        if depth > DEEPEST_REFERENCE {
            return Err(Error::invalid(format!(
                "schemas refer to each other more than {DEEPEST_REFERENCE} deep"
            )));
        }
        for reference in answer["references"].as_array().into_iter().flatten() {
            let name = text_of(reference, "name")?;
            if found.iter().all(|(known, _)| *known != name) {
                let path = format!(
                    "{}/versions/{}",
                    subject_path(&text_of(reference, "subject")?),
                    reference["version"]
                );
                let referred = self.ask(session, &path, None)?;
                self.gather(session, &referred, depth + 1, found)?;
                found.push((name, text_of(&referred, "schema")?));
            }
        }
        Ok(())
    }

    fn ask(&self, session: &Session, path: &str, body: Option<Value>) -> Result<Value> {
        let url = format!("{}{path}", self.url);
        let mut request = Request::builder().uri(&url).header(header::ACCEPT, "application/json");
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        if body.is_some() {
            request = request.method(Method::POST).header(header::CONTENT_TYPE, "application/json");
        }
        let request = request
            .body(body.map(|body| body.to_string()).unwrap_or_default())
            .or_transient(&url)?;
        let response = http::send(request, TIMEOUT.min(session.time_left().mul_f32(0.8)))
            .or_transient(format_args!("cannot reach the schema registry at {}", self.url))?;

        let answer = serde_json::from_slice::<Value>(response.body());
        if response.status().is_success() {
            return answer.or_transient(format_args!("{url} did not answer with JSON"));
        }
        let answer = answer.unwrap_or_default();
        let detail =
            answer["message"].as_str().map(|message| format!(": {message}")).unwrap_or_default();
        let message = format!("{url} answered {}{detail}", response.status());
        Err(if answer["error_code"] == SCHEMA_NOT_FOUND {
            Error::invalid(message)
        } else {
            Error::transient(message)
        })
    }
}

fn subject_path(subject: &str) -> String {
    format!("/subjects/{}", utf8_percent_encode(subject, RESERVED))
}

fn text_of(answer: &Value, member: &str) -> Result<String> {
    let text = answer[member].as_str().map(str::to_owned);
    text.or_transient(format_args!("the schema registry's answer has no `{member}`"))
}
