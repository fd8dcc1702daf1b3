//! Compiles a JSON Schema, with the schemas that it refers to.

use std::error::Error;

use headrace_confluent::{Format, Source};
use headrace_sdk::log;
use jsonschema::json::JsonText;
use jsonschema::{Draft, Retrieve, Uri, ValidationError, Validator};
use serde_json::Value;

use crate::formats;

/// A longer description of a fault leaves out the value.
const LONGEST_FAULT: usize = 200;

pub(crate) struct JsonSchema {
    /// Whether the schemas are a registry's, which the flow's author cannot correct.
    pub(crate) from_registry: bool,
}

impl Format for JsonSchema {
    const SCHEMA_TYPE: &'static str = "JSON";
    type Schema = Validator<JsonText>;

    fn compile(&self, source: &Source) -> Result<Self::Schema, String> {
        let schema: Value =
            source.text.parse().map_err(|error| format!("it is not JSON: {error}"))?;
        let mut options = formats::options().with_retriever(References(source.references.clone()));
        // That is the draft which Confluent's serializers assume.
        if self.from_registry && schema.get("$schema").is_none() {
            options = options.with_draft(Draft::Draft7);
        }
        // The library names one unknown format at a time.
        loop {
            let fault = match options.build(&schema) {
                Ok(validator) => return Ok(validator),
                Err(fault) => fault,
            };
            let Some(name) = formats::unknown_in(&fault) else {
                return Err(format!("it is not a valid JSON Schema: {}", describe(fault)));
            };
            match formats::meant_by(&name) {
                Some(meant) if !self.from_registry => {
                    return Err(format!("there is no format `{name}`: write `{meant}`"));
                }
                _ => log::warn(format_args!(
                    "the format `{name}` is not a standard one, and is not checked"
                )),
            }
            options = options.with_format(name, |_| true);
        }
    }
}

/// The names and texts of a registry's references. No other schema is ever fetched.
struct References(Vec<(String, String)>);

impl Retrieve for References {
    /// A reference's name is the `$ref` as it is written, whereas `uri` has been resolved against the schema's `$id`.
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, Box<dyn Error + Send + Sync>> {
        let is_named = |name: &str| {
            let steps = name.trim_end_matches('#').split('/');
            let name =
                Vec::from_iter(steps.skip_while(|step| matches!(*step, "" | "." | ".."))).join("/");
            uri.as_str()
                .strip_suffix(&name)
                .is_some_and(|base| base.is_empty() || base.ends_with('/'))
        };
        let found =
            self.0.iter().filter(|(name, _)| is_named(name)).max_by_key(|(name, _)| name.len());
        let (_, text) =
            found.ok_or("it is neither within the schema nor one of a registry's references")?;
        Ok(text.parse()?)
    }
}

pub(crate) fn describe(fault: ValidationError) -> String {
    let text = Some(fault.to_string()).filter(|text| text.len() <= LONGEST_FAULT);
    let text = text.unwrap_or_else(|| fault.masked().to_string());
    match fault.instance_path().as_str() {
        "" => text,
        path => format!("{path}: {text}"),
    }
}
