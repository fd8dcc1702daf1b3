//! The part of a Schema Registry's REST API that reads schemas.
//!
//! An error is `invalid` if the registry says that a schema, or one that it refers to, does not exist. All else that
//! goes wrong is `transient`.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use headrace_sdk::http::{self, HeaderValue, Method, Request, Uri, header};
use headrace_sdk::{Context, Error, ErrorKind, Refusal, Result, Secret, Session};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde_json::{Value, json};

use crate::frame::SchemaId;
use crate::schemas::Source;

/// A registry's ids are signed. It answers a larger number as it does a wrong URL, which would look like an outage.
pub(crate) const LARGEST_ID: u32 = i32::MAX as u32;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The registry's codes for a subject, a version and a schema that it does not have, and for a malformed version.
const NOT_FOUND: [u64; 4] = [40401, 40402, 40403, 42202];
/// Its code for a path that it does not know.
const UNKNOWN_PATH: u64 = 404;
const BY_GUID: &str = "/schemas/guids/";
/// Far more than real schemas have. It ends a cycle.
const DEEPEST_REFERENCE: usize = 32;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(crate) struct Registry {
    url: String,
    authorization: Option<HeaderValue>,
}

/// What the registry has answered about one schema.
pub(crate) struct Version {
    pub(crate) id: SchemaId,
    /// The subject that it was found in, or an empty text. Its context is that of the schema's references.
    subject: String,
    answer: Value,
}

impl Version {
    fn new(id: SchemaId, asked_subject: &str, answer: Value) -> Self {
        // A subject that names its context says more than an answer that leaves the context out.
        let answered = answer["subject"].as_str().filter(|_| context_of(asked_subject).is_empty());
        Self { id, subject: answered.unwrap_or(asked_subject).to_owned(), answer }
    }

    fn of_subject(subject: &str, answer: Value) -> Result<Self> {
        let id = answer["id"].as_u64().and_then(|id| id.try_into().ok());
        let id = id.or_transient("the schema registry's answer has no `id`")?;
        Ok(Self::new(SchemaId::Number(id), subject, answer))
    }

    pub(crate) fn guid(&self) -> Option<SchemaId> {
        self.answer["guid"].as_str()?.parse().ok().map(SchemaId::Guid)
    }

    pub(crate) fn schema_type(&self) -> &str {
        self.answer["schemaType"].as_str().unwrap_or("AVRO")
    }

    pub(crate) fn rule_set(&self) -> &Value {
        &self.answer["ruleSet"]
    }
}

impl Registry {
    pub(crate) fn new(url: &str, login: Option<(String, Secret)>) -> Result<Self, Refusal> {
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
        Ok(Self { url: url.trim_end_matches('/').to_owned(), authorization })
    }

    /// A number is looked up in the context of `subject`, or else in the default context.
    pub(crate) fn by_id(
        &self,
        session: &Session,
        id: SchemaId,
        subject: Option<&str>,
    ) -> Result<Version> {
        let path = match (id, subject) {
            (SchemaId::Number(number), _) if number > LARGEST_ID => {
                return Err(Error::invalid(format!(
                    "the data has schema {id}, which is larger than any id that a registry gives"
                )));
            }
            (SchemaId::Number(_), Some(subject)) => {
                format!("/schemas/ids/{id}?subject={}", escape(subject))
            }
            (SchemaId::Number(_), None) => format!("/schemas/ids/{id}"),
            (SchemaId::Guid(_), _) => format!("{BY_GUID}{id}"),
        };
        Ok(Version::new(id, subject.unwrap_or_default(), self.ask(session, &path, None)?))
    }

    /// Given a subject, Confluent's registry finds the context in which that subject has the id. The subject is
    /// only a guess, and other registries answer that a schema is missing if the guess is wrong.
    pub(crate) fn by_id_in_likely_subject(
        &self,
        session: &Session,
        id: SchemaId,
        subject: &str,
    ) -> Result<Version> {
        match self.by_id(session, id, Some(subject)) {
            Err(error) if error.kind() == ErrorKind::Invalid => self.by_id(session, id, None),
            answer => answer,
        }
    }

    pub(crate) fn latest(&self, session: &Session, subject: &str) -> Result<Version> {
        let path = format!("/subjects/{}/versions/latest", escape(subject));
        Version::of_subject(subject, self.ask(session, &path, None)?)
    }

    /// The version that has the text of `source`, in the subject whose latest version is `latest`.
    pub(crate) fn look_up(
        &self,
        session: &Session,
        latest: &Version,
        source: &Source,
        schema_type: &str,
    ) -> Result<Version> {
        let mut body = json!({"schema": source.text, "schemaType": schema_type});
        // The flow gives its imports as texts, but the registry compares their subjects and versions.
        if !source.references.is_empty() {
            body["references"] = latest.answer["references"].clone();
        }
        let path = format!("/subjects/{}", escape(&latest.subject));
        Version::of_subject(&latest.subject, self.ask(session, &path, Some(body))?)
    }

    /// The version's text, with those of all the schemas that it refers to.
    pub(crate) fn source(&self, session: &Session, version: &Version) -> Result<Source> {
        let mut references = Vec::new();
        self.gather(session, version, 0, &mut references)?;
        Ok(Source { text: text_of(&version.answer, "schema")?, references })
    }

    /// Adds the schemas that `version` refers to, and theirs.
    fn gather(
        &self,
        session: &Session,
        version: &Version,
        depth: usize,
        found: &mut Vec<(String, String)>,
    ) -> Result {
        if depth > DEEPEST_REFERENCE {
            return Err(Error::invalid(format!(
                "schemas refer to each other more than {DEEPEST_REFERENCE} deep"
            )));
        }
        for reference in version.answer["references"].as_array().into_iter().flatten() {
            let name = text_of(reference, "name")?;
            if found.iter().any(|(known, _)| *known == name) {
                continue;
            }
            let mut subject = text_of(reference, "subject")?;
            if context_of(&subject).is_empty() {
                subject.insert_str(0, context_of(&version.subject));
            }
            // Data outlives its schemas, and a version that was soft-deleted is only given when asked for.
            let path = format!(
                "/subjects/{}/versions/{}?deleted=true",
                escape(&subject),
                reference["version"]
            );
            let referred = Version::new(version.id, &subject, self.ask(session, &path, None)?);
            self.gather(session, &referred, depth + 1, found)?;
            found.push((name, text_of(&referred.answer, "schema")?));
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
        let code = answer["error_code"].as_u64().unwrap_or_default();
        // A registry that is older than GUIDs lacks their path, and will never have the schema.
        let is_missing =
            NOT_FOUND.contains(&code) || (code == UNKNOWN_PATH && path.starts_with(BY_GUID));
        Err(if is_missing { Error::invalid(message) } else { Error::transient(message) })
    }
}

/// The `:.name:` at the start of a subject, or an empty text if the subject names no context.
fn context_of(subject: &str) -> &str {
    let length = subject.strip_prefix(":.").and_then(|rest| rest.find(':'));
    &subject[..length.map_or(0, |length| ":.:".len() + length)]
}

/// Whether `subject` is more than a context, and so has versions.
pub(crate) fn has_versions(subject: &str) -> bool {
    context_of(subject) != subject
}

fn escape(subject: &str) -> PercentEncode<'_> {
    utf8_percent_encode(subject, RESERVED)
}

fn text_of(answer: &Value, member: &str) -> Result<String> {
    let text = answer[member].as_str().map(str::to_owned);
    text.or_transient(format_args!("the schema registry's answer has no `{member}`"))
}
