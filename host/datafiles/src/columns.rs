//! The `columns` of a flow file.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::calendar::Unit;

const TYPES: &str = "string, boolean, int8 to int64, uint8 to uint64, float, double, decimal(12,2), \
                     date, time, timestamp, local-timestamp, interval, uuid, binary or json; \
                     `[TYPE]` for a list, `{NAME: TYPE}` for a struct, or `{map(string): TYPE}` \
                     for a map";

/// The names and types of a Parquet file's columns, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Columns(pub(crate) Vec<(String, Type)>);

impl Columns {
    /// The names of the columns at the top level.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }
}

/// Each can be null.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Scalar(Scalar),
    Struct(Vec<(String, Type)>),
    List(Box<Type>),
    Map(Scalar, Box<Type>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scalar {
    String,
    Boolean,
    Integer { bits: u8, is_signed: bool },
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Date,
    Time(Precision),
    Timestamp { precision: Precision, is_utc: bool },
    Interval,
    Uuid,
    Binary,
    Json,
}

/// What stands in the brackets of a time's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precision {
    Unstated,
    Seconds,
    Of(Unit),
}

impl Precision {
    /// What the file has. Parquet has no unit of seconds.
    pub fn unit(self) -> Unit {
        match self {
            Self::Unstated => Unit::Micros,
            Self::Seconds => Unit::Millis,
            Self::Of(unit) => unit,
        }
    }

    fn parse(argument: Option<&str>) -> Result<Self, String> {
        Ok(match argument {
            None => Self::Unstated,
            Some("s") => Self::Seconds,
            Some("ms") => Self::Of(Unit::Millis),
            Some("us") => Self::Of(Unit::Micros),
            Some("ns") => Self::Of(Unit::Nanos),
            Some(other) => return Err(format!("`{other}` is not a unit: use s, ms, us or ns")),
        })
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unstated => "",
            Self::Seconds => "(s)",
            Self::Of(Unit::Millis) => "(ms)",
            Self::Of(Unit::Micros) => "(us)",
            Self::Of(Unit::Nanos) => "(ns)",
        })
    }
}

impl Scalar {
    fn parse(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let integer = |bits, is_signed| Self::Integer { bits, is_signed };
        let timestamp = |unit, is_utc| {
            Precision::parse(unit).map(|precision| Self::Timestamp { precision, is_utc })
        };
        Ok(match split_brackets(&lower)? {
            ("string" | "text" | "varchar", None) => Self::String,
            ("boolean" | "bool", None) => Self::Boolean,
            ("int8", None) => integer(8, true),
            ("int16", None) => integer(16, true),
            ("int32" | "int" | "integer", None) => integer(32, true),
            ("int64" | "long" | "bigint", None) => integer(64, true),
            ("uint8", None) => integer(8, false),
            ("uint16", None) => integer(16, false),
            ("uint32", None) => integer(32, false),
            ("uint64", None) => integer(64, false),
            ("float" | "float32", None) => Self::Float,
            ("double" | "float64", None) => Self::Double,
            ("decimal", digits) => Self::decimal(digits.unwrap_or_default()).ok_or_else(|| {
                format!(
                    "`{text}` must be like `decimal(12,2)`: from 1 to 76 digits in all, and how \
                     many of them follow the point"
                )
            })?,
            ("date", None) => Self::Date,
            ("time", unit) => Self::Time(Precision::parse(unit)?),
            ("timestamp", unit) => timestamp(unit, true)?,
            ("local-timestamp", unit) => timestamp(unit, false)?,
            ("interval", None) => Self::Interval,
            ("uuid", None) => Self::Uuid,
            ("binary" | "bytes", None) => Self::Binary,
            ("json", None) => Self::Json,
            _ => return Err(format!("`{text}` is not a type of column: use {TYPES}")),
        })
    }

    fn decimal(digits: &str) -> Option<Self> {
        let (precision, scale) = digits.split_once(',').unwrap_or((digits, "0"));
        let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        ((1..=76).contains(&precision) && scale <= precision)
            .then_some(Self::Decimal { precision, scale })
    }

    fn parse_key(text: &str) -> Result<Self, String> {
        match Self::parse(text)? {
            Self::Json | Self::Interval => Err(format!("a map's key cannot be `{text}`")),
            key => Ok(key),
        }
    }
}

/// A name, and what stands in the brackets after it.
fn split_brackets(text: &str) -> Result<(&str, Option<&str>), String> {
    let Some((name, rest)) = text.split_once('(') else { return Ok((text.trim(), None)) };
    match rest.trim_end().strip_suffix(')') {
        Some(inner) => Ok((name.trim(), Some(inner.trim()))),
        None => Err(format!(
            "`{text}` lacks its `)`: inside {{ }} or [ ], YAML ends a value at a comma, so put the \
             type in quotes, as in \"decimal(12,2)\""
        )),
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::String => f.write_str("string"),
            Self::Boolean => f.write_str("boolean"),
            Self::Integer { bits, is_signed: true } => write!(f, "int{bits}"),
            Self::Integer { bits, is_signed: false } => write!(f, "uint{bits}"),
            Self::Float => f.write_str("float"),
            Self::Double => f.write_str("double"),
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Date => f.write_str("date"),
            Self::Time(precision) => write!(f, "time{precision}"),
            Self::Timestamp { precision, is_utc: true } => write!(f, "timestamp{precision}"),
            Self::Timestamp { precision, .. } => write!(f, "local-timestamp{precision}"),
            Self::Interval => f.write_str("interval"),
            Self::Uuid => f.write_str("uuid"),
            Self::Binary => f.write_str("binary"),
            Self::Json => f.write_str("json"),
        }
    }
}

impl<'de> Deserialize<'de> for Type {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TypeVisitor)
    }
}

struct TypeVisitor;

impl<'de> Visitor<'de> for TypeVisitor {
    type Value = Type;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a type of column: {TYPES}")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Type, E> {
        Scalar::parse(text).map(Type::Scalar).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Type, A::Error> {
        match (items.next_element()?, items.next_element::<de::IgnoredAny>()?) {
            (Some(element), None) => Ok(Type::List(Box::new(element))),
            _ => Err(de::Error::custom("a list has one type for all its items, as in `[string]`")),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Type, A::Error> {
        let mut members = MembersVisitor.visit_map(entries)?;
        let Some(key) = members.iter().find_map(|(name, _)| map_key(name)) else {
            return Ok(Type::Struct(members));
        };
        if members.len() > 1 {
            return Err(de::Error::custom(format!("`map({key})` cannot have names beside it")));
        }
        let key = Scalar::parse_key(key).map_err(de::Error::custom)?;
        Ok(Type::Map(key, Box::new(members.remove(0).1)))
    }
}

fn map_key(name: &str) -> Option<&str> {
    name.strip_prefix("map(")?.strip_suffix(')')
}

struct MembersVisitor;

impl<'de> Visitor<'de> for MembersVisitor {
    type Value = Vec<(String, Type)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a type for each column's name, as in `{id: string, at: timestamp}`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut members = Self::Value::new();
        while let Some(name) = entries.next_key::<String>()? {
            if members.iter().any(|(earlier, _)| *earlier == name) {
                return Err(de::Error::custom(format!("the column `{name}` is given twice")));
            }
            members.push((name, entries.next_value()?));
        }
        if members.is_empty() {
            return Err(de::Error::custom("give at least one column, as in `{id: string}`"));
        }
        Ok(members)
    }
}

impl<'de> Deserialize<'de> for Columns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let columns = Self(deserializer.deserialize_map(MembersVisitor)?);
        if columns.names().any(|name| map_key(name).is_some()) {
            return Err(de::Error::custom("a map needs a name: `labels: {map(string): string}`"));
        }
        Ok(columns)
    }
}

impl JsonSchema for Columns {
    fn schema_name() -> Cow<'static, str> {
        "Columns".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let column = generator.subschema_for::<Type>();
        json_schema!({"type": "object", "minProperties": 1, "additionalProperties": column})
    }
}

impl JsonSchema for Type {
    fn schema_name() -> Cow<'static, str> {
        "ColumnType".into()
    }

    /// Inner types are left open, because the flow file's schema has no definitions to refer to.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": format!("A type of column: {TYPES}."),
            "anyOf": [
                {"type": "string"},
                {"type": "array", "minItems": 1, "maxItems": 1},
                {"type": "object", "minProperties": 1},
            ],
        })
    }
}
