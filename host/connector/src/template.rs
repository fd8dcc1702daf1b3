//! Text with a record's attributes in it, such as `orders-{{region}}`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use headrace_core::{Record, RecordError};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};

/// Text in which `{{name}}` stands for the record's attribute of that name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template {
    text: String,
    /// Each attribute's name, after the text that comes before it.
    slots: Vec<(String, String)>,
    tail: String,
}

impl Template {
    /// As it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The text, if it is the same for every record.
    pub fn literal(&self) -> Option<&str> {
        self.slots.is_empty().then_some(&self.text)
    }

    /// Attributes go in as they are, and are not read as templates themselves. The caller quotes or
    /// confines the result. A missing attribute makes the record `invalid`.
    pub fn render(&self, record: Record<'_>) -> Result<Cow<'_, str>, RecordError> {
        if let Some(literal) = self.literal() {
            return Ok(literal.into());
        }
        let mut rendered = String::new();
        for (before, name) in &self.slots {
            let value = record.attribute(name).ok_or_else(|| {
                RecordError::invalid(format!(
                    "the record has no attribute `{name}`, which `{self}` needs"
                ))
            })?;
            rendered.extend([before.as_str(), &value]);
        }
        Ok((rendered + &self.tail).into())
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut slots, mut rest) = (Vec::new(), text);
        while let Some((before, opened)) = rest.split_once("{{") {
            let (name, after) = opened
                .split_once("}}")
                .filter(|(name, _)| !name.contains("{{"))
                .ok_or_else(|| format!("`{text}` has a `{{{{` that no `}}}}` closes"))?;
            if name.trim().is_empty() {
                return Err(format!("`{text}` needs an attribute's name inside `{{{{}}}}`"));
            }
            slots.push((before.to_owned(), name.trim().to_owned()));
            rest = after;
        }
        Ok(Self { text: text.to_owned(), slots, tail: rest.to_owned() })
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Template {
    fn schema_name() -> Cow<'static, str> {
        "Template".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "description": "Text in which `{{name}}` is the record's attribute of that name.",
        })
    }
}

#[cfg(test)]
mod tests {
    use headrace_core::{Batch, ErrorKind, FlowFile};

    use super::*;

    fn render(template: &str) -> Result<String, RecordError> {
        let attributes = [("a".into(), "1".into()), ("b.c".into(), "{{a}}".into())].into();
        let batch = Batch::from_iter([FlowFile { attributes, ..FlowFile::new("") }]);
        template.parse::<Template>().unwrap().render(batch.get(0)).map(String::from)
    }

    #[test]
    fn attributes_go_in_as_data() {
        assert_eq!(render("x-{{a}}/{{ b.c }}.json").unwrap(), "x-1/{{a}}.json");
    }

    #[test]
    fn a_missing_attribute_is_invalid_and_named() {
        let error = render("{{region}}").unwrap_err();
        assert_eq!(error.kind, ErrorKind::Invalid);
        assert!(error.message.contains("`region`"));
    }

    #[test]
    fn unclosed_and_empty_braces_are_refused() {
        for text in ["{{a", "{{a} {{b}}", "{{ }}"] {
            assert!(text.parse::<Template>().is_err(), "{text}");
        }
    }
}
