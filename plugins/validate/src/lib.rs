//! The bundled `validate` plugin.

mod formats;
mod schema;

use headrace_confluent::{
    Direction, Frame, Part, SchemaSettings, Schemas, Source, yield_if_transient,
};
use headrace_sdk::{
    Context, Error, Json, Processor, Record, Refusal, Result, SUCCESS, Secret, Setup,
};
use jsonschema::json::JsonText;
use serde_json::Value;

use schema::{JsonSchema, describe};

/// How many of a record's faults its error names.
const MOST_FAULTS: usize = 5;

headrace_sdk::choices! {
    enum Output {
        Unchanged = "unchanged",
        Json = "json",
    }
}

headrace_sdk::properties! {
    /// Checks each record against a JSON Schema.
    ///
    /// A record that conforms goes to `success` byte for byte. Any other is `invalid`, and its error names the paths
    /// that are wrong. Numbers are compared with all their digits. A record may have
    /// [Confluent's framing](schemas.md#framing), and is then checked against the registry's schema that it names.
    ///
    /// Every `format` that JSON Schema defines is checked, in any draft, and so are OpenAPI's `int32` and `int64`. A
    /// misspelling of one, such as `datetime`, is refused. Any other name has no meaning to check, and the log says so.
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
        /// 2020-12 unless its `$schema` says otherwise, and `$ref` can only point within it.
        schema: Option<Json<Value>>,
        /// In place of `schema`, the URL of a [Schema Registry](schemas.md), which the node's `allow.http` must name.
        /// Its schemas are read as draft 7 unless their `$schema` says otherwise.
        registry: Option<String>,
        /// The user for the registry's basic authentication.
        registry_user: Option<String>,
        /// The user's password.
        registry_password: Option<Secret>,
        /// Check records that name no schema against this subject's latest version, as of the node's start. Ids are
        /// looked up in the subject's context.
        subject: Option<String>,
        /// Check records that name no schema against this one. A record that names another is `invalid`.
        schema_id: Option<u32>,
        /// `json` removes Confluent's framing, so that the next node can read the JSON.
        output: Output = "unchanged",
    }
}

struct Validate {
    schemas: Schemas<JsonSchema>,
    output: Output,
}

impl Processor for Validate {
    type Config = Config;

    fn new(config: Config, _: &mut Setup) -> Result<Self, Refusal> {
        let Config {
            schema,
            registry,
            registry_user,
            registry_password,
            subject,
            schema_id,
            output,
        } = config;
        if schema.is_some() && registry.is_some() {
            return Err("give `schema` or `registry`, not both".into());
        }
        let text = schema.map(|Json(schema)| match schema {
            Value::String(text) => text,
            schema => schema.to_string(),
        });
        let schema = text.map(|text| Source { text, references: Vec::new() });
        let format = JsonSchema { from_registry: registry.is_some() };
        let settings = SchemaSettings {
            schema,
            schema_id,
            subject,
            registry,
            registry_user,
            registry_password,
        };
        Ok(Self { schemas: Schemas::new(format, Direction::Read, settings)?, output })
    }

    fn process(&mut self, record: Record) -> Result {
        yield_if_transient(record, self.check(record))
    }
}

impl Validate {
    fn check(&mut self, record: Record) -> Result {
        // No JSON starts with the byte that the framing starts with.
        let frame = Frame::find(record, Part::Value, record.content())?;
        let validator = match &frame {
            Some(frame) => self.schemas.named_by(record, Part::Value, frame.id)?,
            None => self.schemas.for_unframed_data(record.session())?.or_invalid(
                "no schema's id is before the JSON or in a header: for plain JSON, give `subject` or `schema-id`",
            )?,
        };
        let json = frame.as_ref().map_or(record.content(), |frame| frame.data);
        let document = JsonText::parse(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))
            .or_invalid("the record is not the expected JSON")?;
        if !validator.is_valid(document.root()) {
            let faults = validator.iter_errors(document.root()).take(MOST_FAULTS).map(describe);
            return Err(Error::invalid(Vec::from_iter(faults).join("; ")));
        }
        if frame.is_some() && self.output == Output::Json {
            Part::Value.replace_header(record, record.emit(SUCCESS, json), None);
        } else {
            record.transfer(SUCCESS);
        }
        Ok(())
    }
}

headrace_sdk::export!(Validate as "validate");
