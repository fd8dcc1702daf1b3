//! What a plugin says about its node: the result of `configure`.

use std::collections::BTreeSet;
use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use headrace_core::{FAILURE, Grouping, SUCCESS};
use serde::Deserialize;

use crate::description::nullable;
use crate::text::check_name;

const MAX_BYTES: usize = 256 * 1024;
const MAX_RELATIONSHIPS: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Shape {
    pub relationships: Vec<Arc<str>>,
    pub stateful: bool,
    pub batch: Option<Grouping>,
    pub every: Option<Duration>,
    pub demands: Demands,
}

/// What a plugin needs of the flow around its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Demands {
    /// Its result depends on equal keys meeting.
    #[serde(deserialize_with = "nullable")]
    pub partitioned: bool,
    /// It works in event time, and takes mark ticks.
    #[serde(deserialize_with = "nullable")]
    pub event_time: bool,
    /// By how many milliseconds the mark that it passes on stays behind its own.
    #[serde(deserialize_with = "nullable")]
    pub mark_lag: u64,
    /// How many `from` entries the node must have.
    pub inputs: Option<usize>,
    /// The tables that it will read.
    #[serde(deserialize_with = "nullable")]
    pub tables: Vec<String>,
}

#[derive(Deserialize)]
struct RawShape {
    relationships: Option<Vec<Arc<str>>>,
    #[serde(default, deserialize_with = "nullable")]
    stateful: bool,
    batch: Option<RawBatch>,
    every: Option<NonZeroU64>,
}

#[derive(Deserialize)]
struct RawBatch {
    records: Option<NonZeroUsize>,
    bytes: Option<NonZeroUsize>,
    wait: Option<u64>,
    by: Option<String>,
}

impl Shape {
    pub fn parse(json: &str) -> anyhow::Result<Self> {
        ensure!(json.len() <= MAX_BYTES, "it is longer than {MAX_BYTES} bytes");
        let RawShape { relationships, stateful, batch, every } = serde_json::from_str(json)?;
        let relationships = relationships.unwrap_or_else(|| vec![SUCCESS.into()]);
        ensure!(
            relationships.len() <= MAX_RELATIONSHIPS,
            "it has more than {MAX_RELATIONSHIPS} relationships"
        );
        let mut names = BTreeSet::new();
        for name in &relationships {
            check_name(name).context("a relationship's name")?;
            ensure!(&**name != FAILURE, "it lists `failure`, which every node has already");
            ensure!(names.insert(name), "it has two relationships named `{name}`");
        }
        if let Some(by) = batch.as_ref().and_then(|batch| batch.by.as_ref()) {
            check_name(by).context("batch.by")?;
        }
        let batch = batch.map(|RawBatch { records, bytes, wait, by }| Grouping {
            records: records.map(NonZeroUsize::get),
            bytes: bytes.map(NonZeroUsize::get),
            wait: wait.map_or(Grouping::default().wait, Duration::from_millis),
            by,
        });
        let every = every.map(|millis| Duration::from_millis(millis.get()));
        let demands: Demands = serde_json::from_str(json)?;
        demands.tables.iter().try_for_each(|name| check_name(name)).context("a table's name")?;
        Ok(Self { relationships, stateful, batch, every, demands })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_is_optional() {
        let shape = Shape::parse(r#"{"batch": {"records": 5}}"#).unwrap();
        assert_eq!(shape.relationships, [SUCCESS.into()]);
        assert_eq!(shape.batch, Some(Grouping { records: Some(5), ..Grouping::default() }));
        assert_eq!((shape.stateful, shape.every), (false, None));
    }

    #[test]
    fn bad_shapes_are_refused_with_the_cause() {
        for (json, cause) in [
            (r#"{"relationships": ["failure"]}"#, "every node has"),
            (r#"{"relationships": ["a", "a"]}"#, "two relationships named `a`"),
            (r#"{"relationships": [""]}"#, "is empty"),
            (r#"{"relationships": ["\u001b[0m"]}"#, "control character"),
            (r#"{"every": 0}"#, "nonzero"),
            (r#"{"batch": {"records": 0}}"#, "nonzero"),
            ("ok", "expected value"),
        ] {
            let error = format!("{:#}", Shape::parse(json).unwrap_err());
            assert!(error.contains(cause), "{json}: {error}");
        }
    }
}
