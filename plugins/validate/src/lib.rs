//! The bundled `validate` plugin.

use headrace_sdk::{Error, Json, Processor, Record, Refusal, Result, SUCCESS, Setup};
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

/// How many of a record's faults its error names.
const MOST_FAULTS: usize = 5;
/// A longer description of a fault leaves out the value.
const LONGEST_FAULT: usize = 200;

headrace_sdk::properties! {
    /// Checks each record against a JSON Schema.
    ///
    /// A record that conforms goes to `success` byte for byte. Any other is `invalid`, and its error names the paths
    /// that are wrong. `format` is checked. `$ref` can only point within the schema. Integers are compared exactly up
    /// to 64 bits, and other numbers as doubles.
    ///
    /// ```yaml
    /// plugin: validate
    /// with:
    ///   schema:
    ///     required: [id, amount]
    ///     properties:
    ///       amount: {type: number, minimum: 0}
    /// ```
    struct Config {
        /// The schema, written in place or as JSON text, such as `${file:order.schema.json}`. It is read as draft
        /// 2020-12 unless its `$schema` says otherwise.
        schema: Json<Value>,
    }
}

struct Validate(Validator);

impl Processor for Validate {
    type Config = Config;

    fn new(Config { schema: Json(mut schema) }: Config, _: &mut Setup) -> Result<Self, Refusal> {
        if let Value::String(text) = &schema {
            schema = serde_json::from_str(text)
                .map_err(|error| format!("`schema` is not JSON: {error}"))?;
        }
        let validator =
            jsonschema::options().should_validate_formats(true).offline().build(&schema);
        Ok(Self(validator.map_err(|fault| {
            format!("`schema` is not a valid JSON Schema: {}", describe(fault))
        })?))
    }

    fn process(&mut self, record: Record) -> Result {
        let value: Value = record.json()?;
        if !self.0.is_valid(&value) {
            let faults: Vec<_> =
                self.0.iter_errors(&value).take(MOST_FAULTS).map(describe).collect();
            return Err(Error::invalid(faults.join("; ")));
        }
        record.transfer(SUCCESS);
        Ok(())
    }
}

fn describe(fault: ValidationError) -> String {
    let text = Some(fault.to_string()).filter(|text| text.len() <= LONGEST_FAULT);
    let text = text.unwrap_or_else(|| fault.masked().to_string());
    match fault.instance_path().as_str() {
        "" => text,
        path => format!("{path}: {text}"),
    }
}

headrace_sdk::export!(Validate as "validate");
