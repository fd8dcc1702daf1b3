//! The bundled `protobuf` plugin.

mod any;
mod built_in;
mod indexes;
mod integers;
mod json;
mod map_order;
mod required;
mod schema;

use headrace_confluent::{Codec, Converter, Format, Framing, Source};
use headrace_sdk::{Context, Error, Map, Processor, Record, Refusal, Result, Setup};
use prost_reflect::prost::Message;
use prost_reflect::{DynamicMessage, ReflectMessage, SerializeOptions};

use schema::Schema;

headrace_sdk::choices! {
    enum To {
        Json = "json",
        Protobuf = "protobuf",
    }
}

headrace_confluent::properties! {
    /// Converts Protocol Buffers to JSON, or JSON to Protocol Buffers.
    ///
    /// The JSON is Protobuf's own mapping, with the field names as the schema writes them, 64-bit integers as exact
    /// numbers, and fields at their default included. A `google.protobuf.Timestamp` is RFC 3339 text, to the
    /// nanosecond. A map's keys are sorted, in both directions.
    ///
    /// A JSON member that the schema lacks is `invalid`, and so is a message without a `required` field. An encoded field
    /// that the schema lacks is skipped, as Protobuf prescribes. With a `registry`, the schema is the writer's own.
    ///
    /// ```yaml
    /// plugin: protobuf
    /// with:
    ///   to: protobuf
    ///   schema-id: 7
    ///   schema: |
    ///     syntax = "proto3";
    ///     message Order { int64 id = 1; string user = 2; }
    /// ```
    struct Config {
        /// The direction.
        to: To,
        /// The text of a .proto file, such as `${file:order.proto}`.
        schema: Option<String>,
        /// The name and text of each file that `schema` imports. `google/protobuf/*`, `google/type/*` and
        /// `confluent/*` are built in.
        imports: Map,
        /// The message's name. By default, the file's first. Data in Confluent's framing names its own.
        message: Option<String>,
    }
}

struct Protobuf {
    message: Option<String>,
    framed: bool,
}

impl Format for Protobuf {
    const SCHEMA_TYPE: &'static str = "PROTOBUF";
    type Schema = Schema;

    fn compile(&self, source: &Source) -> Result<Schema, String> {
        Schema::compile(source, self.message.as_deref())
    }
}

impl Codec for Protobuf {
    fn after_id<'s>(&self, schema: &'s Schema) -> &'s [u8] {
        &schema.message_indexes
    }

    fn decode(
        &self,
        schema: &Schema,
        rest_of_header: Option<&[u8]>,
        mut data: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<String>> {
        const OPTIONS: SerializeOptions = SerializeOptions::new()
            .use_proto_field_name(true)
            .stringify_64_bit_integers(false)
            .skip_default_fields(false);
        let descriptor = match rest_of_header {
            Some(mut indexes) => schema.indexes.take_message(&mut indexes)?,
            None if self.framed => schema.indexes.take_message(&mut data)?,
            None => schema.message.clone(),
        };
        let message = DynamicMessage::decode(descriptor.clone(), data)
            .or_invalid(format_args!("the data is not a {}", descriptor.full_name()))?;
        check_required(schema, &message, "the data")?;
        let start = out.len();
        message
            .serialize_with_options(&mut serde_json::Serializer::new(&mut *out), &OPTIONS)
            .or_invalid("it has no JSON form")?;
        if schema.has_maps {
            map_order::sort_json(&mut out[start..], &descriptor);
        }
        Ok(None)
    }

    fn encode(&self, schema: &Schema, json: &str, _: Option<&str>, out: &mut Vec<u8>) -> Result {
        let name = schema.message.full_name();
        let mut reader = serde_json::Deserializer::from_str(json);
        let mut track = serde_path_to_error::Track::new();
        let tracked = serde_path_to_error::Deserializer::new(&mut reader, &mut track);
        let message =
            DynamicMessage::deserialize(schema.message.clone(), tracked).map_err(|cause| {
                let path = track.path().to_string();
                Error::invalid(format!(
                    "the JSON is not a {name}: .{}: {cause}",
                    path.trim_start_matches('.')
                ))
            })?;
        reader.end().or_invalid("the record is not JSON")?;
        check_required(schema, &message, "the JSON")?;
        if let Some(cause) = integers::find_changed(json, &schema.message) {
            return Err(Error::invalid(format!("the JSON is not a {name}: {cause}")));
        }
        let start = out.len();
        message.encode(out).or_invalid("the message is too large")?;
        if schema.has_maps {
            map_order::sort_encoded(&mut out[start..], &schema.message);
        }
        Ok(())
    }
}

/// `origin` is what the message was made from.
fn check_required(schema: &Schema, message: &DynamicMessage, origin: &str) -> Result {
    match schema.has_required.then(|| required::find_missing(message)).flatten() {
        Some(path) => Err(Error::invalid(format!(
            "{origin} is not a {}: {path}: it is required, and missing",
            message.descriptor().full_name()
        ))),
        None => Ok(()),
    }
}

struct Plugin(Converter<Protobuf>);

impl Processor for Plugin {
    type Config = Config;
    const TOMBSTONES: bool = true;

    fn new(mut config: Config, _: &mut Setup) -> Result<Self, Refusal> {
        if config.schema.is_none() && !config.imports.0.is_empty() {
            return Err("`imports` are those of `schema`, which is not given".into());
        }
        let codec =
            Protobuf { message: config.message.take(), framed: config.framing != Framing::None };
        let schema = config
            .schema
            .take()
            .map(|text| Source { text, references: std::mem::take(&mut config.imports.0) });
        let to_json = config.to == To::Json;
        config.converter(codec, to_json, schema).map(Self)
    }

    fn process(&mut self, record: Record) -> Result {
        self.0.process(record)
    }
}

headrace_sdk::export!(Plugin as "protobuf");
