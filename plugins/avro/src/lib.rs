//! The bundled `avro` plugin.

mod branches;
mod from_json;
mod scalar;
mod schema;
mod time;
mod to_json;
mod wire;

use std::io::Read;

use headrace_confluent::{Codec, Converter, Format, Framing, Part, Source};
use headrace_sdk::{Context, Error, Json, Processor, Record, Refusal, Result, Setup};
use serde_json::Value;

use branches::Branches;
use from_json::Encoder;
use schema::Schema;
use to_json::AsJson;

/// The most that the lengths in one datum can make the decoder allocate.
const LARGEST_DATUM: usize = 64 << 20;
/// How deep values may nest, a union counting as a level.
const MAX_DEPTH: usize = 128;

headrace_sdk::choices! {
    enum To {
        Json = "json",
        Avro = "avro",
    }
}

headrace_sdk::choices! {
    enum Unions {
        Bare = "bare",
        Named = "named",
    }
}

headrace_confluent::properties! {
    /// Converts Avro to JSON, or JSON to Avro.
    ///
    /// | Avro | JSON |
    /// |---|---|
    /// | `long`, `decimal` | a number with every digit; a decimal may be given as a string |
    /// | `timestamp-*`, `local-timestamp-*`, `date`, `time-*` | ISO 8601 text; Avro's integer may be given |
    /// | `bytes`, `fixed` | base64 |
    /// | a union | the bare value; Avro's named form, such as `{"shop.Closed": {"id": 7}}`, may be given |
    /// | a `map` | an object; the keys are sorted in both directions |
    /// | a `float` or `double` that is not finite | `"NaN"`, `"Infinity"` or `"-Infinity"` |
    /// | `duration` | `[months, days, milliseconds]` |
    ///
    /// Where a bare value could be of several branches, the attribute `avro.branches` keeps its branch until it is
    /// written as Avro again. A value that [nothing tells apart](schemas.md#avro-unions) is `invalid`.
    ///
    /// A missing member takes its field's default, or `null` if the field allows that. A member that the schema lacks
    /// is `invalid`, and so is a decimal or a time that would have to be rounded. A datum may decode to 64 MiB, and
    /// nest 128 deep.
    ///
    /// ```yaml
    /// plugin: avro
    /// with: {to: json, registry: "http://localhost:8081"}
    /// allow: {http: ["http://localhost:8081"]}
    /// ```
    struct Config {
        /// The direction.
        to: To,
        /// The schema that the data is written with, in place or as JSON text, such as `${file:order.avsc}`.
        schema: Option<Json<Value>>,
        /// With `named`, every union's value but `null` is in the named form, in the JSON that is made or given.
        unions: Unions = "bare",
    }
}

struct Avro {
    part: Part,
    framed: bool,
    named_unions: bool,
}

impl Avro {
    /// Confluent's serializers write a datum that is nothing but `bytes` without its length.
    fn omits_length(&self, schema: &Schema) -> bool {
        self.framed && schema.root().name() == "bytes"
    }

    fn attribute_name(&self) -> &'static str {
        match self.part {
            Part::Value => "avro.branches",
            Part::Key => "avro.key.branches",
        }
    }
}

impl Format for Avro {
    const SCHEMA_TYPE: &'static str = "AVRO";
    type Schema = Schema;

    fn compile(&self, source: &Source) -> Result<Schema, String> {
        Schema::compile(source)
    }
}

impl Codec for Avro {
    fn attribute(&self) -> Option<&'static str> {
        Some(self.attribute_name())
    }

    fn decode(
        &self,
        schema: &Schema,
        _: Option<&[u8]>,
        mut data: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<String>> {
        let value = if self.omits_length(schema) {
            let mut length = Vec::new();
            wire::long(data.len() as i64, &mut length);
            schema.reader.read_value(&mut length.chain(&mut data))
        } else {
            schema.reader.read_value(&mut data)
        };
        let value = value.or_invalid("the data does not fit its Avro schema")?;
        if !data.is_empty() {
            return Err(Error::invalid(format!(
                "the data goes on for {} bytes after its Avro datum",
                data.len()
            )));
        }
        let json = AsJson { value: &value, place: schema.root(), named_unions: self.named_unions };
        serde_json::to_writer(out, &json).or_invalid("it has no JSON form")?;
        Ok(if self.named_unions { None } else { branches::describe(&value, schema.root()) })
    }

    fn encode(
        &self,
        schema: &Schema,
        json: &str,
        attribute: Option<&str>,
        out: &mut Vec<u8>,
    ) -> Result {
        let json = serde_json::from_str(json).or_invalid("the record is not JSON")?;
        let branches = attribute.map(Branches::parse).transpose().or_invalid(format_args!(
            "the attribute `{}` is not an object of paths and branches",
            self.attribute_name()
        ))?;
        let start = out.len();
        Encoder::new(out, branches.unwrap_or_default(), self.named_unions)
            .encode(json, schema.root())
            .or_invalid("the JSON does not fit the Avro schema")?;
        if self.omits_length(schema) {
            wire::remove_length(out, start);
        }
        Ok(())
    }
}

struct Plugin(Converter<Avro>);

impl Processor for Plugin {
    type Config = Config;
    const TOMBSTONES: bool = true;

    fn new(mut config: Config, _: &mut Setup) -> Result<Self, Refusal> {
        apache_avro::util::max_allocation_bytes(LARGEST_DATUM);
        apache_avro::util::max_decode_recursion_depth(MAX_DEPTH);
        schema::accept_all_names();
        let text = config.schema.take().map(|Json(schema)| match schema {
            Value::String(text) if text.trim_start().starts_with(['{', '[', '"']) => text,
            schema => schema.to_string(),
        });
        let codec = Avro {
            part: config.part,
            framed: config.framing != Framing::None,
            named_unions: config.unions == Unions::Named,
        };
        let (to_json, schema) =
            (config.to == To::Json, text.map(|text| Source { text, references: Vec::new() }));
        config.converter(codec, to_json, schema).map(Self)
    }

    fn process(&mut self, record: Record) -> Result {
        self.0.process(record)
    }
}

headrace_sdk::export!(Plugin as "avro");
