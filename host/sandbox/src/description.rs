//! What a plugin says about itself: the result of `describe`.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, ensure};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::text::{check_name, sanitize};

const MAX_BYTES: usize = 256 * 1024;
const MAX_SHOWN_VERSION: usize = 100;

/// Its text is safe to print. Keys that a later version of the interface adds are passed over.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Description {
    pub name: String,
    /// Empty if the plugin gives none, as is `description`.
    #[serde(default, deserialize_with = "one_line")]
    pub version: String,
    /// Markdown. It alone keeps its lines, so [`sanitize`] it again before it goes into a log.
    #[serde(default, deserialize_with = "lines")]
    pub description: String,
    #[serde(default, deserialize_with = "nullable")]
    pub properties: Vec<Property>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Property {
    pub name: String,
    #[serde(rename = "type", default, deserialize_with = "nullable")]
    pub kind: PropertyKind,
    #[serde(default, deserialize_with = "one_line")]
    pub description: String,
    #[serde(default, deserialize_with = "nullable")]
    pub required: bool,
    /// As a user would write it. This alone is not sanitized, since it goes back to the plugin.
    #[serde(default)]
    pub default: Option<Value>,
    #[serde(default, deserialize_with = "nullable")]
    pub secret: bool,
    /// Empty if any value will do.
    #[serde(default, deserialize_with = "choices")]
    pub choices: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PropertyKind {
    #[default]
    String,
    Integer,
    Number,
    Boolean,
    Duration,
    Size,
    List,
    Map,
    Json,
}

impl fmt::Display for PropertyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Description {
    pub(crate) fn parse(json: &str) -> anyhow::Result<Self> {
        ensure!(json.len() <= MAX_BYTES, "it is longer than {MAX_BYTES} bytes");
        let description: Self = serde_json::from_str(json)?;
        check_name(&description.name).context("the plugin's name")?;
        let mut names = BTreeSet::new();
        for Property { name, .. } in &description.properties {
            check_name(name).context("a property's name")?;
            ensure!(names.insert(name), "it has two properties named `{name}`");
        }
        Ok(description)
    }
}

/// A plugin's digest with its own version, if it gives one, as in `sha256:69de... (version 1.2.0)`.
pub fn identity(digest: &str, version: &str) -> String {
    match &version[..version.floor_char_boundary(MAX_SHOWN_VERSION)] {
        "" => digest.to_owned(),
        version => format!("{digest} (version {version})"),
    }
}

/// Some languages write null for whatever is empty.
pub(crate) fn nullable<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

fn one_line<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text: String = nullable(deserializer)?;
    // A doc comment is wrapped to its source file's width, not to the reader's.
    Ok(sanitize(&text.split_whitespace().collect::<Vec<_>>().join(" ")))
}

fn lines<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text: String = nullable(deserializer)?;
    Ok(text.trim().lines().map(sanitize).collect::<Vec<_>>().join("\n"))
}

fn choices<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let choices: Vec<Value> = nullable(deserializer)?;
    let text = |choice: &Value| choice.as_str().map_or_else(|| choice.to_string(), str::to_owned);
    Ok(choices.iter().map(|choice| sanitize(&text(choice))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(json: &str) -> String {
        format!("{:#}", Description::parse(json).unwrap_err())
    }

    #[test]
    fn only_names_are_needed_and_null_is_missing() {
        let json = r#"{"name": "p", "version": null, "later": 1,
            "properties": [{"name": "a", "type": null, "choices": null, "default": null}]}"#;
        let property = &Description::parse(json).unwrap().properties[0];
        assert_eq!((property.kind, &property.default), (PropertyKind::String, &None));
        assert_eq!(property.kind.to_string(), "string");
    }

    #[test]
    fn text_is_safe_and_only_the_plugins_own_description_keeps_its_lines() {
        let text = "one\n  two \u{1b}[2J";
        let json = serde_json::json!({"name": "p", "description": text,
            "properties": [{"name": "a", "description": text}]});
        let parsed = Description::parse(&json.to_string()).unwrap();
        assert_eq!(parsed.description, "one\n  two \\u{1b}[2J");
        assert_eq!(parsed.properties[0].description, "one two \\u{1b}[2J");
    }

    #[test]
    fn bad_descriptions_are_refused_with_the_cause() {
        assert!(refusal("{}").contains("missing field `name`"));
        assert!(refusal(r#"{"name": "a\nb"}"#).contains("control character"));
        let twice = r#"{"name": "p", "properties": [{"name": "a"}, {"name": "a"}]}"#;
        assert!(refusal(twice).contains("two properties named `a`"));
        let kind = r#"{"name": "p", "properties": [{"name": "a", "type": "float"}]}"#;
        assert!(refusal(kind).contains("`float`"));
        assert!(refusal(&" ".repeat(MAX_BYTES + 1)).contains("longer than"));
    }
}
