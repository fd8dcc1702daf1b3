//! Reading `partition-by` and `event-time`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use headrace_connector::units::Span;
use headrace_core::Input;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::yaml::{Node, Problem, Value};

pub const PARTITION_BY: &str = "partition-by";
pub const EVENT_TIME: &str = "event-time";
pub const LANE: &str = "lane";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[expect(dead_code, reason = "read key by key, since the filters have several forms")]
pub struct KeyingKeys {
    /// A jq filter, a list of them, or a map from each `from` entry to one. Records with equal values
    /// reach the node in one lane and share its state. `lane` leaves each record in its own lane.
    pub partition_by: Option<FilterForms>,
    /// Gives each record a time, and the node a mark that says how far time has advanced.
    pub event_time: Option<EventTimeKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventTimeKeys {
    /// A jq filter for the time, or a map from each `from` entry to one (the record's timestamp).
    #[expect(dead_code, reason = "read by `Filters`")]
    from: Option<FilterForms>,
    /// How far out of order records may come before they are late (10s).
    grace: Option<Span>,
    /// How long a lane is quiet before the node stops waiting for it (1m).
    idle: Option<Span>,
    /// What a time that is a number counts (ms).
    pub unit: Option<Unit>,
    /// A time that is more than this past the clock is invalid (1h).
    ahead: Option<Span>,
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Ms,
    S,
}

/// Stands for [`Filters`] in the schema.
#[derive(Deserialize)]
pub struct FilterForms(IgnoredAny);

impl JsonSchema for FilterForms {
    fn schema_name() -> Cow<'static, str> {
        "Filters".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let filters = json_schema!({"type": "array", "items": {"type": "string"}});
        json_schema!({"anyOf": [filters, {"type": "object", "additionalProperties": filters}]})
    }
}

impl EventTimeKeys {
    pub fn read(written: &Node) -> Result<Self, Problem> {
        match &written.value {
            Value::Map(_) | Value::Null(_) => written.parse(),
            _ => Err(written.problem("`event-time` needs a mapping").help(format!(
                "write `event-time: {{from: {}}}`",
                written.text().unwrap_or(".at")
            ))),
        }
    }

    pub fn grace(&self) -> Duration {
        self.grace.map_or(Duration::from_secs(10), |span| span.0)
    }

    /// Marks that are passed on have had their grace, so they get more only if it is asked for.
    pub fn passed_grace(&self) -> Duration {
        self.grace.map_or(Duration::ZERO, |span| span.0)
    }

    pub fn idle(&self) -> Duration {
        self.idle.map_or(Duration::from_secs(60), |span| span.0)
    }

    pub fn with_least_ahead(self, least: Duration) -> Self {
        Self { ahead: Some(Span(self.ahead().max(least))), ..self }
    }

    pub fn ahead(&self) -> Duration {
        self.ahead.map_or(Duration::from_secs(3600), |span| span.0)
    }
}

/// One jq filter for each `from` entry, or none at all.
#[derive(Default)]
pub struct Filters(pub BTreeMap<Arc<str>, String>);

impl Filters {
    /// `key` is what messages call the setting.
    pub fn read(written: &Node, key: &str, inputs: &[Input]) -> Result<Self, Problem> {
        let entries: Vec<_> = inputs.iter().map(Input::entry).collect();
        let given = match &written.value {
            Value::Null(_) => return Ok(Self::default()),
            Value::Map(given) => given,
            _ => {
                let filter = one_filter(written, key)?;
                return Ok(Self(
                    entries.into_iter().map(|entry| (entry, filter.clone())).collect(),
                ));
            }
        };
        let mut filters = BTreeMap::new();
        for given in given {
            let name = Input::shorten(&given.key);
            let Some(entry) = entries.iter().find(|entry| ***entry == *name) else {
                let message = format!("`{key}` has a filter for `{name}`, which is not in `from`");
                return Err(Problem::new(message).at(&given.key_span).suggest(name, &entries));
            };
            filters.insert(entry.clone(), one_filter(&given.node, key)?);
        }
        match entries.iter().find(|entry| !filters.contains_key(*entry)) {
            Some(entry) => Err(written
                .problem(format!("`{key}` has no filter for `{entry}`"))
                .help("give one for each `from` entry, or a single filter for them all")),
            None => Ok(Self(filters)),
        }
    }

    /// The filters as they would be written, on one line.
    pub fn summary(&self) -> String {
        let mut filters = self.0.values();
        let summary = match filters.next().filter(|first| filters.all(|other| other == *first)) {
            Some(only) => only.clone(),
            None => {
                let entries = self.0.iter().map(|(entry, filter)| format!("{entry}: {filter}"));
                format!("{{{}}}", Vec::from_iter(entries).join(", "))
            }
        };
        summary.replace("\n)", ")")
    }
}

/// A list of filters is one filter that gives an array.
fn one_filter(written: &Node, key: &str) -> Result<String, Problem> {
    let text = |node: &Node| match node.text()?.trim() {
        "" => Err(node.problem(format!("`{key}` has an empty filter"))),
        LANE => Err(node
            .problem("`lane` is not a filter")
            .help("only a whole node can have `partition-by: lane`")),
        filter => Ok(filter.to_owned()),
    };
    match &written.value {
        Value::List(items) if items.is_empty() => {
            Err(written.problem(format!("`{key}` needs at least one filter")))
        }
        Value::List(items) => {
            // The line end keeps a filter's comment from taking the bracket with it.
            let items = items.iter().map(|item| Ok(format!("({}\n)", text(item)?)));
            Ok(format!("[{}]", items.collect::<Result<Vec<_>, Problem>>()?.join(", ")))
        }
        _ => text(written),
    }
}
