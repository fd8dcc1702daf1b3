//! A compiled Avro schema, and places in it.
//!
//! A registry keeps schemas that older versions of Avro accepted and Apache's parser refuses today: names with
//! hyphens, defaults of the wrong type, and docs that are not text. Data that was written with them is sound, so
//! the parser is shown only what decides the encoding, and a default is checked when it is used.

use std::collections::HashMap;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{RecordField, ResolvedSchema, UuidSchema};
use apache_avro::{AvroResult, Schema as Type, validator};
use headrace_confluent::Source;
use serde_json::{Map, Value, json};

/// The parser does not check a field's default under this name.
const UNCHECKED_DEFAULT: &str = "unchecked-default";

pub(crate) struct Schema {
    root: &'static Type,
    named: ResolvedSchema<'static>,
    pub(crate) reader: GenericDatumReader<'static>,
}

impl Schema {
    pub(crate) fn compile(source: &Source) -> Result<Self, String> {
        // One record with a field for each text lets the last one use all that the others define, even in a union.
        let mut definitions = Definitions::default();
        let mut fields = Vec::new();
        for text in source.references.iter().map(|(_, text)| text).chain([&source.text]) {
            let json =
                serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
            fields.push(
                json!({"name": fields.len().to_string(), "type": definitions.simplify(&json, "")?}),
            );
        }
        let all =
            json!({"type": "record", "name": "the schema and its references", "fields": fields});
        Self::new(all).map_err(|error| error.to_string())
    }

    fn new(mut all: Value) -> AvroResult<Self> {
        let (root, named) = parse(&all)?;
        make_uuids_plain_strings(&mut all);
        let (root_to_read, named_to_read) = parse(&all)?;
        let reader = GenericDatumReader::builder(root_to_read)
            .resolved_writer_schemata(named_to_read)
            .build()?;
        Ok(Self { root, named, reader })
    }

    pub(crate) fn root(&self) -> Place<'_> {
        Place { schema: self.root, named: &self.named, depth: 0 }.enter(self.root)
    }
}

/// The type of the record's last field, and all the named types.
fn parse(all: &Value) -> AvroResult<(&'static Type, ResolvedSchema<'static>)> {
    // The reader borrows the types, which are kept for as long as the instance lives anyway.
    let all: &'static Type = Box::leak(Box::new(Type::parse_str(&all.to_string())?));
    let Type::Record(record) = all else { unreachable!("it was written as a record") };
    let root = &record.fields.last().expect("the schema itself is a field").schema;
    Ok((root, ResolvedSchema::try_from(all)?))
}

/// Apache's reader would put a `uuid` string in lower case, and refuse one that its writer did not check.
fn make_uuids_plain_strings(schema: &mut Value) {
    match schema {
        _ if schema["type"] == "string" && schema["logicalType"] == "uuid" => {
            *schema = "string".into();
        }
        Value::Array(items) => items.iter_mut().for_each(make_uuids_plain_strings),
        Value::Object(members) => members.values_mut().for_each(make_uuids_plain_strings),
        _ => {}
    }
}

/// A place in a schema, which knows what the names there refer to.
#[derive(Clone, Copy)]
pub(crate) struct Place<'s> {
    /// It is never a reference to a name.
    pub(crate) schema: &'s Type,
    named: &'s ResolvedSchema<'s>,
    pub(crate) depth: usize,
}

impl<'s> Place<'s> {
    pub(crate) fn enter(self, mut schema: &'s Type) -> Self {
        if let Type::Ref { name } = schema {
            schema = self.named.get_names()[name];
        }
        Self { schema, depth: self.depth + 1, ..self }
    }

    /// What Avro's JSON encoding calls this type in a union: its full name, or the type under its logical type.
    pub(crate) fn name(self) -> &'s str {
        match self.schema {
            named if let Some(name) = named.name() => name.name(),
            Type::Null => "null",
            Type::Boolean => "boolean",
            Type::Int | Type::Date | Type::TimeMillis => "int",
            Type::Float => "float",
            Type::Double => "double",
            Type::String | Type::Uuid(UuidSchema::String) => "string",
            Type::Bytes | Type::Uuid(_) | Type::Decimal(_) | Type::BigDecimal => "bytes",
            Type::Array(_) => "array",
            Type::Map(_) => "map",
            Type::Union(_) => "union",
            // The other dates and times are longs too.
            _ => "long",
        }
    }
}

pub(crate) fn default_of(field: &RecordField) -> Option<&Value> {
    field.custom_attributes.get(UNCHECKED_DEFAULT)
}

/// The named types seen so far, by their full names. Each has its definition once that has been read to its end.
#[derive(Default)]
struct Definitions(HashMap<String, Option<Value>>);

impl Definitions {
    /// The same type with full names, and without what has no bearing on the data.
    fn simplify(&mut self, schema: &Value, namespace: &str) -> Result<Value, String> {
        Ok(match schema {
            Value::String(name) => {
                // As in Java, a name that its namespace lacks may be that of a type with no namespace.
                let full = full_name(name, namespace);
                if self.0.contains_key(&full) { full.into() } else { full_name(name, "").into() }
            }
            Value::Array(branches) => branches
                .iter()
                .map(|branch| self.simplify(branch, namespace))
                .collect::<Result<_, _>>()?,
            Value::Object(members) => match schema["type"].as_str() {
                Some("record" | "error" | "enum" | "fixed") => self.define(schema, namespace)?,
                Some("array") => {
                    json!({"type": "array", "items": self.simplify(&schema["items"], namespace)?})
                }
                Some("map") => {
                    json!({"type": "map", "values": self.simplify(&schema["values"], namespace)?})
                }
                _ => with_logical_type(
                    json!({"type": self.simplify(&schema["type"], namespace)?}),
                    members,
                ),
            },
            other => return Err(format!("expected a type, found {other}")),
        })
    }

    fn define(&mut self, schema: &Value, namespace: &str) -> Result<Value, String> {
        let name = schema["name"]
            .as_str()
            .ok_or_else(|| format!("a type {} has no name", schema["type"]))?;
        let name = full_name(name, schema["namespace"].as_str().unwrap_or(namespace));
        let earlier = self.0.insert(name.clone(), None);
        let simple = match schema["type"].as_str() {
            Some("enum") => json!({"type": "enum", "name": name, "symbols": schema["symbols"]}),
            Some("fixed") => {
                let members = schema.as_object().expect("it has a name");
                with_logical_type(
                    json!({"type": "fixed", "name": name, "size": schema["size"]}),
                    members,
                )
            }
            _ => json!({"type": "record", "name": name, "fields": self.fields(schema, &name)?}),
        };
        // Two references can each spell out a type that they share.
        let definition = names_for_definitions(&simple);
        if earlier.as_ref().is_some_and(|earlier| earlier.as_ref() != Some(&definition)) {
            return Err(format!("{name} is defined twice, in different ways"));
        }
        self.0.insert(name.clone(), Some(definition));
        Ok(if earlier.is_some() { name.into() } else { simple })
    }

    fn fields(&mut self, record: &Value, name: &str) -> Result<Vec<Value>, String> {
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let fields =
            record["fields"].as_array().ok_or_else(|| format!("{name} has no list of `fields`"))?;
        let simplify = |field: &Value| {
            let schema = self.simplify(&field["type"], namespace);
            let schema = schema
                .map_err(|cause| format!("the field {} of {name}: {cause}", field["name"]))?;
            let aliases =
                field["aliases"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let mut simple = json!({"name": field["name"], "type": schema, "aliases": Value::from_iter(aliases)});
            if let Some(default) = field.get("default") {
                simple[UNCHECKED_DEFAULT] = default.clone();
            }
            Ok(simple)
        };
        fields.iter().map(simplify).collect()
    }
}

/// A simplified definition in which the named types inside it are only named, as they are when it is repeated.
fn names_for_definitions(definition: &Value) -> Value {
    fn inner(schema: &Value) -> Value {
        match schema {
            Value::Object(members) if members.contains_key("name") => schema["name"].clone(),
            Value::Object(members) => {
                members.iter().map(|(key, value)| (key.clone(), inner(value))).collect()
            }
            Value::Array(branches) => branches.iter().map(inner).collect(),
            other => other.clone(),
        }
    }
    match definition["fields"].as_array() {
        Some(fields) => {
            fields.iter().map(|field| json!([field["name"], inner(&field["type"])])).collect()
        }
        None => definition.clone(),
    }
}

fn with_logical_type(mut simple: Value, members: &Map<String, Value>) -> Value {
    if members.get("logicalType").is_some_and(Value::is_string) {
        for key in ["logicalType", "precision", "scale"] {
            if let Some(value) = members.get(key) {
                simple[key] = value.clone();
            }
        }
    }
    simple
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}

/// Makes the parser accept every name. It must be called before the first schema is compiled.
pub(crate) fn accept_all_names() {
    // Each fails only if it was set before, which can only have been done here.
    _ = validator::set_schema_name_validator(Box::new(AnyName));
    _ = validator::set_enum_symbol_name_validator(Box::new(AnyName));
    _ = validator::set_record_field_name_validator(Box::new(AnyName));
}

struct AnyName;

impl validator::SchemaNameValidator for AnyName {
    /// The answer is where the namespace ends. Our names are full already, so the parser is to see no namespaces.
    fn validate(&self, _: &str) -> AvroResult<usize> {
        Ok(0)
    }
}

impl validator::EnumSymbolNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl validator::RecordFieldNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}
