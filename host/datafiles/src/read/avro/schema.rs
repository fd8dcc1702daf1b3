//! The schema in a file's header, as far as it decides how the data is decoded.
//!
//! The data has been written already, so nothing is gained by refusing an odd name or default. As
//! Avro's specification asks, a logical type that is unknown or misused is ignored.

use std::collections::HashMap;

use serde_json::Value;

use crate::calendar::Unit;
use crate::read::json;

pub struct Schema {
    root: Type,
    named: Vec<Type>,
}

pub enum Type {
    Null,
    Boolean,
    Integer(Count),
    Float,
    Double,
    String,
    /// With a size, it is a `fixed`.
    Bytes(Option<usize>, Content),
    Enum(Vec<String>),
    Array(Box<Type>),
    Map(Box<Type>),
    /// Each field with its name as a member's label.
    Record(Vec<(Vec<u8>, Type)>),
    Union(Vec<Type>),
    /// An index for [`Schema::named`]. A type can refer to itself.
    Named(usize),
}

/// What an `int` or a `long` counts.
#[derive(Clone, Copy)]
pub enum Count {
    Plain,
    Date,
    Time(Unit),
    Timestamp { unit: Unit, is_utc: bool },
}

/// What `bytes` or a `fixed` hold.
#[derive(Clone, Copy)]
pub enum Content {
    Plain,
    Decimal { scale: i64 },
    BigDecimal,
    Uuid,
    Duration,
}

impl Schema {
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        let json = serde_json::from_slice(text).map_err(|why| format!("it is not JSON: {why}"))?;
        let mut parser = Parser::default();
        let root = parser.parse(&json, "")?;
        Ok(Self { root, named: parser.named })
    }

    pub fn root(&self) -> &Type {
        &self.root
    }

    pub fn named(&self, index: usize) -> &Type {
        &self.named[index]
    }
}

#[derive(Default)]
struct Parser {
    named: Vec<Type>,
    by_full_name: HashMap<String, usize>,
}

impl Parser {
    fn parse(&mut self, schema: &Value, namespace: &str) -> Result<Type, String> {
        let kind = match schema {
            Value::Array(branches) => {
                let branches = branches.iter().map(|branch| self.parse(branch, namespace));
                return branches.collect::<Result<_, _>>().map(Type::Union);
            }
            Value::String(kind) => kind,
            Value::Object(_) => match &schema["type"] {
                Value::String(kind) => kind,
                inner => return self.parse(inner, namespace),
            },
            other => return Err(format!("expected a type, found {other}")),
        };
        Ok(match kind.as_str() {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" | "long" => Type::Integer(count(kind, schema)),
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::String,
            "bytes" => Type::Bytes(None, content(schema, None)),
            "array" if schema.is_object() => {
                Type::Array(Box::new(self.parse(&schema["items"], namespace)?))
            }
            "map" if schema.is_object() => {
                Type::Map(Box::new(self.parse(&schema["values"], namespace)?))
            }
            "record" | "error" | "enum" | "fixed" if schema.is_object() => {
                self.define(kind, schema, namespace)?
            }
            name => {
                // As in Java, a name that its namespace lacks may be that of a type with none.
                let known = |namespace| self.by_full_name.get(&full_name(name, namespace));
                let index = known(namespace).or_else(|| known(""));
                Type::Named(*index.ok_or_else(|| format!("the type `{name}` is not defined"))?)
            }
        })
    }

    fn define(&mut self, kind: &str, schema: &Value, namespace: &str) -> Result<Type, String> {
        // Polars writes a record with an empty name, and some writers give none.
        let name = schema["name"].as_str().unwrap_or_default();
        let name = full_name(name, schema["namespace"].as_str().unwrap_or(namespace));
        let lacks = |what| format!("the {kind} `{name}` lacks its `{what}`");
        let index = self.named.len();
        self.named.push(Type::Null);
        self.by_full_name.insert(name.clone(), index);
        self.named[index] = match kind {
            "enum" => {
                let symbols = serde_json::from_value(schema["symbols"].clone());
                Type::Enum(symbols.map_err(|_| lacks("symbols"))?)
            }
            "fixed" => {
                let size = schema["size"].as_u64().ok_or_else(|| lacks("size"))? as usize;
                Type::Bytes(Some(size), content(schema, Some(size)))
            }
            _ => {
                let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                let mut fields = Vec::new();
                for field in schema["fields"].as_array().ok_or_else(|| lacks("fields"))? {
                    let label = field["name"].as_str().ok_or_else(|| lacks("fields[].name"))?;
                    fields.push((json::label(label), self.parse(&field["type"], namespace)?));
                }
                Type::Record(fields)
            }
        };
        Ok(Type::Named(index))
    }
}

fn count(kind: &str, schema: &Value) -> Count {
    let timestamp = |unit, is_utc| Count::Timestamp { unit, is_utc };
    match (kind, schema["logicalType"].as_str().unwrap_or_default()) {
        ("int", "date") => Count::Date,
        ("int", "time-millis") => Count::Time(Unit::Millis),
        ("long", "time-micros") => Count::Time(Unit::Micros),
        ("long", "timestamp-millis") => timestamp(Unit::Millis, true),
        ("long", "timestamp-micros") => timestamp(Unit::Micros, true),
        ("long", "timestamp-nanos") => timestamp(Unit::Nanos, true),
        ("long", "local-timestamp-millis") => timestamp(Unit::Millis, false),
        ("long", "local-timestamp-micros") => timestamp(Unit::Micros, false),
        ("long", "local-timestamp-nanos") => timestamp(Unit::Nanos, false),
        _ => Count::Plain,
    }
}

fn content(schema: &Value, size: Option<usize>) -> Content {
    match (schema["logicalType"].as_str().unwrap_or_default(), size) {
        ("decimal", _) => {
            let scale = schema.get("scale").map_or(Some(0), Value::as_i64);
            match (schema["precision"].as_i64(), scale) {
                (Some(precision @ 1..), Some(scale)) if (0..=precision).contains(&scale) => {
                    Content::Decimal { scale }
                }
                _ => Content::Plain,
            }
        }
        ("big-decimal", None) => Content::BigDecimal,
        ("uuid", None | Some(16)) => Content::Uuid,
        ("duration", Some(12)) => Content::Duration,
        _ => Content::Plain,
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}
