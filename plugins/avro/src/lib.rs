//! The bundled `avro` plugin.

mod from_json;
mod time;
mod to_json;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{NamespaceRef, ResolvedSchema};
use apache_avro::writer::datum::GenericDatumWriter;
use headrace_confluent::{Codec, Converter, Source};
use headrace_sdk::{Context, Error, Json, Processor, Record, Refusal, Result, Setup};
use serde_json::Value;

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

headrace_confluent::properties! {
    /// Converts Avro to JSON, or JSON to Avro.
    ///
    /// | Avro | JSON |
    /// |---|---|
    /// | `long`, `decimal` | a number with every digit; a decimal may be given as a string |
    /// | `timestamp-*`, `local-timestamp-*`, `date`, `time-*` | ISO 8601 text; Avro's integer may be given |
    /// | `bytes`, `fixed` | base64 |
    /// | a union | the bare value, written as the first branch that it fits |
    /// | a `float` or `double` that is not finite | `"NaN"`, `"Infinity"` or `"-Infinity"` |
    /// | `duration` | `[months, days, milliseconds]` |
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
    }
}

struct Avro;

struct Schema {
    root: &'static apache_avro::Schema,
    named: ResolvedSchema<'static>,
    reader: GenericDatumReader<'static>,
    writer: GenericDatumWriter<'static>,
}

/// A place in a schema, which knows what the names there refer to.
#[derive(Clone, Copy)]
struct Place<'s> {
    schema: &'s apache_avro::Schema,
    namespace: NamespaceRef<'s>,
    named: &'s ResolvedSchema<'s>,
    depth: usize,
}

impl<'s> Place<'s> {
    fn root(schema: &'s Schema) -> Self {
        Self { schema: schema.root, namespace: None, named: &schema.named, depth: 0 }
            .enter(schema.root)
    }

    fn enter(self, mut schema: &'s apache_avro::Schema) -> Self {
        if let apache_avro::Schema::Ref { name } = schema {
            schema = self.named.get_names()[&*name.fully_qualified_name(self.namespace)];
        }
        Self {
            schema,
            namespace: schema.namespace().or(self.namespace),
            depth: self.depth + 1,
            ..self
        }
    }
}

impl Codec for Avro {
    const SCHEMA_TYPE: &'static str = "AVRO";
    type Schema = Schema;

    fn compile(&self, source: &Source) -> Result<Schema, String> {
        compile(source).map_err(|error| error.to_string())
    }

    fn decode(&self, schema: &Schema, mut data: &[u8], out: &mut Vec<u8>) -> Result {
        let value = schema
            .reader
            .read_value(&mut data)
            .or_invalid("the data does not fit its Avro schema")?;
        if !data.is_empty() {
            return Err(Error::invalid(format!(
                "the data goes on for {} bytes after its Avro datum",
                data.len()
            )));
        }
        serde_json::to_writer(out, &to_json::AsJson(&value, Place::root(schema)))
            .or_invalid("it has no JSON form")
    }

    fn encode(&self, schema: &Schema, json: &str, out: &mut Vec<u8>) -> Result {
        let json = serde_json::from_str(json).or_invalid("the record is not JSON")?;
        let value = from_json::convert(json, Place::root(schema))
            .or_invalid("the JSON does not fit the Avro schema")?;
        schema
            .writer
            .write_value_ref(out, &value)
            .map(drop)
            .or_invalid("the value cannot be written as Avro")
    }
}

fn compile(source: &Source) -> apache_avro::AvroResult<Schema> {
    let references = source.references.iter().map(|(_, text)| text);
    let (root, mut all) = apache_avro::Schema::parse_str_with_list(&source.text, references)?;
    all.push(root);
    // The reader and the writer borrow the schemas, which are kept for as long as the instance lives anyway.
    let all: &'static [_] = all.leak();
    let root = &all[all.len() - 1];
    let named = || ResolvedSchema::new_with_schemata(all.iter().collect());
    Ok(Schema {
        root,
        named: named()?,
        reader: GenericDatumReader::builder(root).resolved_writer_schemata(named()?).build()?,
        writer: GenericDatumWriter::builder(root)
            .resolved_schemata(named()?)
            .validate(false)
            .build()?,
    })
}

struct Plugin(Converter<Avro>);

impl Processor for Plugin {
    type Config = Config;
    const TOMBSTONES: bool = true;

    fn new(mut config: Config, _: &mut Setup) -> Result<Self, Refusal> {
        apache_avro::util::max_allocation_bytes(LARGEST_DATUM);
        apache_avro::util::max_decode_recursion_depth(MAX_DEPTH);
        let text = config.schema.take().map(|Json(schema)| match schema {
            Value::String(text) if text.trim_start().starts_with(['{', '[', '"']) => text,
            schema => schema.to_string(),
        });
        let (to_json, schema) =
            (config.to == To::Json, text.map(|text| Source { text, references: Vec::new() }));
        Converter::new(Avro, config.settings(to_json, schema)).map(Self)
    }

    fn process(&mut self, record: Record) -> Result {
        self.0.process(record)
    }
}

headrace_sdk::export!(Plugin as "avro");
