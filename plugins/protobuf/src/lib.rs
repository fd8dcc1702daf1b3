//! The bundled `protobuf` plugin.

mod schema;

use headrace_confluent::{Codec, Converter, Framing, Source};
use headrace_sdk::{Context, Error, Map, Processor, Record, Refusal, Result, Setup};
use prost_reflect::prost::Message;
use prost_reflect::{DynamicMessage, SerializeOptions};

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
    /// nanosecond. A JSON member that the schema lacks is `invalid`; an encoded field that it lacks is skipped.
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
        /// The name and text of each file that `schema` imports. Google's well-known types and Confluent's are built in.
        imports: Map,
        /// The message's name. By default, the file's first. Data in Confluent's framing names its own.
        message: Option<String>,
    }
}

struct Protobuf {
    message: Option<String>,
    framed: bool,
}

impl Codec for Protobuf {
    const SCHEMA_TYPE: &'static str = "PROTOBUF";
    type Schema = Schema;

    fn compile(&self, source: &Source) -> Result<Schema, String> {
        Schema::compile(source, self.message.as_deref())
    }

    fn decode(&self, schema: &Schema, mut data: &[u8], out: &mut Vec<u8>) -> Result {
        const OPTIONS: SerializeOptions = SerializeOptions::new()
            .use_proto_field_name(true)
            .stringify_64_bit_integers(false)
            .skip_default_fields(false);
        let descriptor =
            if self.framed { schema.take_message(&mut data)? } else { schema.message.clone() };
        let message = DynamicMessage::decode(descriptor.clone(), data)
            .or_invalid(format_args!("the data is not a {}", descriptor.full_name()))?;
        message
            .serialize_with_options(&mut serde_json::Serializer::new(out), &OPTIONS)
            .or_invalid("it has no JSON form")
    }

    fn encode(&self, schema: &Schema, json: &str, out: &mut Vec<u8>) -> Result {
        let mut reader = serde_json::Deserializer::from_str(json);
        let mut track = serde_path_to_error::Track::new();
        let tracked = serde_path_to_error::Deserializer::new(&mut reader, &mut track);
        let message =
            DynamicMessage::deserialize(schema.message.clone(), tracked).map_err(|cause| {
                let (name, path) = (schema.message.full_name(), track.path().to_string());
                Error::invalid(format!(
                    "the JSON is not a {name}: .{}: {cause}",
                    path.trim_start_matches('.')
                ))
            })?;
        reader.end().or_invalid("the record is not JSON")?;
        if self.framed {
            out.extend_from_slice(&schema.indexes);
        }
        message.encode(out).or_invalid("the message is too large")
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
        let codec = Protobuf {
            message: config.message.take(),
            framed: config.framing == Framing::Confluent,
        };
        let schema = config
            .schema
            .take()
            .map(|text| Source { text, references: std::mem::take(&mut config.imports.0) });
        let to_json = config.to == To::Json;
        Converter::new(codec, config.settings(to_json, schema)).map(Self)
    }

    fn process(&mut self, record: Record) -> Result {
        self.0.process(record)
    }
}

headrace_sdk::export!(Plugin as "protobuf");
