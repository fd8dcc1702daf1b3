//! Records as a test file writes them: an envelope, with a few more keys and a short form.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use headrace_connector::envelope;
use headrace_connector::units::Span;
use headrace_core::{Batch, ErrorKind, FlowFile, Record, attribute, gist};
use headrace_plan::yaml::{Entry, Node, Problem, Value, keys_of};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

const CONTENT: [&str; 3] = ["content", "content_base64", "json"];

type Fields = Map<String, Json>;

/// The part of a record that [`envelope`] reads and checks.
#[derive(Deserialize, Serialize)]
struct EnvelopeKeys {
    content: Option<String>,
    content_base64: Option<String>,
    key: Option<String>,
    key_base64: Option<String>,
    #[serde(default)]
    headers: Vec<BTreeMap<String, Option<String>>>,
    timestamp: Option<i64>,
}

#[derive(Deserialize)]
struct ErrorKeys {
    kind: Option<String>,
    message: Option<String>,
    attempts: Option<u32>,
}

pub struct InputRecord {
    pub flowfile: FlowFile,
    /// The value of `source`, which may be null.
    pub source: Node,
}

impl InputRecord {
    pub fn read(node: &Node) -> Result<Self, Problem> {
        let node = long_form(node, &["source", "wait"])?;
        if !has_any(&node, &CONTENT) {
            return Err(node
                .problem("the record has no `content`")
                .help("`\"\"` is empty content"));
        }
        let flowfile = FlowFile { attributes: node.or_null("attributes").parse()?, ..bare(&node)? };
        Ok(Self { flowfile, source: node.or_null("source") })
    }
}

/// A record that is expected, with only the fields that the test file gives.
pub struct Pattern(Fields);

impl Pattern {
    pub fn read(node: &Node) -> Result<Self, Problem> {
        let node = long_form(node, &["error", "after"])?;
        // By way of an envelope, so that the same bytes are spelled the same on both sides.
        let whole = fields(Batch::from_iter([bare(&node)?]).get(0));
        let mut wanted = Fields::new();
        if let Some(json) = node.get("json") {
            wanted.insert("json".into(), json.parse()?);
        }
        for name in ["content", "key", "headers", "timestamp"] {
            if has_any(&node, &[name, &format!("{name}_base64")]) {
                wanted.extend([field(&whole, name)]);
            }
        }
        if let Some(attributes) = node.get("attributes") {
            let attributes: BTreeMap<String, Option<String>> = attributes.parse()?;
            wanted.insert("attributes".into(), json!(attributes));
        }
        if let Some(error) = node.get("error") {
            let ErrorKeys { kind, message, attempts } = error.parse()?;
            let error = [("kind", json!(kind)), ("message", json!(message))];
            let error = error.into_iter().chain([("attempts", json!(attempts))]);
            wanted.insert("error".into(), error.filter(|(_, value)| !value.is_null()).collect());
        }
        if let Some(after) = node.get("after") {
            wanted.insert("after".into(), json!(after.parse::<Span>()?.to_string()));
        }
        Ok(Self(wanted))
    }

    pub fn show(&self) -> String {
        json!(self.0).to_string()
    }

    /// Shows the same fields of a record, in the same words exactly if it matches.
    pub fn show_actual(&self, record: Record<'_>, after: Duration) -> String {
        let (whole, error) = (fields(record), error(record));
        let same_keys = |wanted: &Json, of: &Json| -> Json {
            let names = wanted.as_object().into_iter().flat_map(Map::keys);
            names.map(|name| (name, of[name].clone())).collect()
        };
        let actual = self.0.iter().map(|(name, wanted)| {
            let value = match name.as_str() {
                "json" => match whole.get("content").and_then(Json::as_str).map(str::parse) {
                    Some(Ok(json)) if is_same_json(&json, wanted) => wanted.clone(),
                    Some(Ok(json)) => json,
                    _ => return field(&whole, "content"),
                },
                "attributes" => same_keys(wanted, &whole["attributes"]),
                "error" if error.is_null() => Json::Null,
                "error" => {
                    let mut shown = same_keys(wanted, &error);
                    if let (Some(part), Some(all)) =
                        (wanted["message"].as_str(), error["message"].as_str())
                        && all.contains(part)
                    {
                        shown["message"] = json!(part);
                    }
                    if shown == *wanted { shown } else { error.clone() }
                }
                "after" => json!(Span(after).to_string()),
                name => return field(&whole, name.trim_end_matches("_base64")),
            };
            (name.clone(), value)
        });
        Json::Object(actual.collect()).to_string()
    }
}

/// Shows a record that nothing was expected of. A trap's message is shortened, since the case's log has all of it.
pub fn show_unexpected(record: Record<'_>) -> String {
    let mut error = Some(error(record)).filter(|error| !error.is_null());
    if let Some(trap) = error.as_mut().filter(|error| error["kind"] == ErrorKind::Trap.name()) {
        trap["message"] = json!(trap["message"].as_str().map(gist));
    }
    let shown = [field(&fields(record), "content")].into_iter();
    Json::Object(shown.chain(error.map(|error| ("error".into(), error))).collect()).to_string()
}

/// The name of the source that a record comes from.
pub fn source_of(record: &InputRecord, sources: &[Arc<str>]) -> Result<Arc<str>, Problem> {
    let place = &record.source;
    match (place.parse::<Option<String>>()?, sources) {
        (None, [only]) => Ok(only.clone()),
        (None, []) => Err(place.problem("the flow has no source to take a record")),
        (None, _) => Err(place
            .problem("the flow has several sources, so the record needs a `source`")
            .help(format!("expected {}", Problem::either(sources)))),
        (Some(name), _) => (sources.iter().find(|source| ***source == *name).cloned())
            .ok_or_else(|| Problem::unknown("source", &name, sources).at(&place.span)),
    }
}

/// A scalar stands for `{content: ...}`.
fn long_form(node: &Node, own_keys: &[&str]) -> Result<Node, Problem> {
    if !matches!(node.value, Value::Map(_)) {
        let content = Entry::detached("content", node.clone());
        return Ok(Node { span: node.span.clone(), ..Node::map([content]) });
    }
    node.only(&[keys_of::<EnvelopeKeys>(), &["json", "attributes"], own_keys]).map_err(
        |problem| match &problem.help {
            Some(help) if help.starts_with("did you mean") => problem,
            _ => problem.help("content that is JSON goes in quotes, or under `json:`"),
        },
    )?;
    Ok(node.clone())
}

/// All but the attributes.
fn bare(node: &Node) -> Result<FlowFile, Problem> {
    if CONTENT.iter().filter(|key| node.get(key).is_some()).count() > 1 {
        return Err(node.problem(format!("give only one of {}", Problem::either(&CONTENT))));
    }
    let mut keys: EnvelopeKeys = node.part()?;
    if let Some(json) = node.get("json") {
        keys.content = Some(json.parse::<Json>()?.to_string());
    }
    envelope::read(json!(keys).to_string().as_bytes()).map_err(|error| node.problem(error))
}

fn has_any(node: &Node, keys: &[&str]) -> bool {
    keys.iter().any(|key| node.get(key).is_some())
}

fn fields(record: Record<'_>) -> Fields {
    let mut json = Vec::new();
    envelope::write(record, &mut json).expect("a test's records are all in memory");
    serde_json::from_slice(&json).expect("an envelope is a JSON object")
}

/// One field of an envelope, under whichever name it has there.
fn field(whole: &Fields, name: &str) -> (String, Json) {
    let found =
        whole.get_key_value(name).or_else(|| whole.get_key_value(&format!("{name}_base64")));
    let absent = || (name.to_owned(), if name == "headers" { json!([]) } else { Json::Null });
    found.map_or_else(absent, |(name, value)| (name.clone(), value.clone()))
}

/// Null for a record that has not failed.
fn error(record: Record<'_>) -> Json {
    record.attribute(attribute::ERROR_KIND).map_or(Json::Null, |kind| {
        let message = record.attribute(attribute::ERROR_MESSAGE);
        let attempts = record.number(attribute::ERROR_ATTEMPTS);
        json!({"kind": kind, "message": message, "attempts": attempts})
    })
}

/// Languages differ on whether to write `1.0` or `1`.
fn is_same_json(a: &Json, b: &Json) -> bool {
    match (a, b) {
        (Json::Number(a), Json::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Json::Array(a), Json::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same_json(a, b))
        }
        (Json::Object(a), Json::Object(b)) => {
            a.len() == b.len()
                && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_same_json(a, b)))
        }
        _ => a == b,
    }
}
