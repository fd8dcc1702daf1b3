//! An Avro value as JSON. It goes by the schema, which alone knows a decimal's scale.

use std::collections::BTreeMap;

use apache_avro::Schema;
use apache_avro::types::Value;
use base64::prelude::{BASE64_STANDARD, Engine};
use bigdecimal::BigDecimal;
use serde::ser::{Error, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::schema::Place;
use crate::time::Temporal;

/// A decimal with a larger scale than this is written with an exponent.
const LONGEST_SCALE: u64 = 1000;

#[derive(Clone, Copy)]
pub(crate) struct AsJson<'a> {
    pub(crate) value: &'a Value,
    pub(crate) place: Place<'a>,
    /// Whether a union's value is wrapped in an object that names its branch.
    pub(crate) named_unions: bool,
}

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        let Self { value, place, named_unions } = *self;
        let inner = |value, schema| Self { value, place: place.enter(schema), named_unions };
        match (value, place.schema) {
            (Value::Null, _) => json.serialize_unit(),
            (Value::Boolean(truth), _) => truth.serialize(json),
            (&(Value::Int(count) | Value::Date(count) | Value::TimeMillis(count)), _) => {
                integer(count.into(), place, json)
            }
            (
                &(Value::Long(count)
                | Value::TimeMicros(count)
                | Value::TimestampMillis(count)
                | Value::TimestampMicros(count)
                | Value::TimestampNanos(count)
                | Value::LocalTimestampMillis(count)
                | Value::LocalTimestampMicros(count)
                | Value::LocalTimestampNanos(count)),
                _,
            ) => integer(count, place, json),
            (Value::Float(float), _) if float.is_finite() => float.serialize(json),
            (Value::Double(double), _) if double.is_finite() => double.serialize(json),
            (Value::Float(float), _) => word_for((*float).into()).serialize(json),
            (Value::Double(double), _) => word_for(*double).serialize(json),
            (Value::String(text) | Value::Enum(_, text), _) => text.serialize(json),
            (Value::Bytes(bytes) | Value::Fixed(_, bytes), _) => {
                BASE64_STANDARD.encode(bytes).serialize(json)
            }
            (Value::Uuid(uuid), _) => json.collect_str(uuid),
            (Value::Duration(span), _) => {
                [span.months().into(), span.days().into(), u32::from(span.millis())].serialize(json)
            }
            (Value::BigDecimal(number), _) => decimal(number, json),
            (Value::Decimal(unscaled), Schema::Decimal(schema)) => {
                decimal(&BigDecimal::new(unscaled.clone().into(), schema.scale as i64), json)
            }
            (Value::Union(branch, value), Schema::Union(union)) => {
                let branch = inner(value, &union.variants()[*branch as usize]);
                if named_unions && !matches!(**value, Value::Null) {
                    json.collect_map([(branch.place.name(), branch)])
                } else {
                    branch.serialize(json)
                }
            }
            (Value::Array(items), Schema::Array(array)) => {
                json.collect_seq(items.iter().map(|item| inner(item, &array.items)))
            }
            (Value::Map(entries), Schema::Map(map)) => {
                let entries = entries.iter().map(|(name, value)| (name, inner(value, &map.types)));
                entries.collect::<BTreeMap<_, _>>().serialize(json)
            }
            (Value::Record(values), Schema::Record(record)) => {
                let fields = values.iter().zip(&record.fields);
                json.collect_map(
                    fields.map(|((name, value), field)| (name, inner(value, &field.schema))),
                )
            }
            _ => Err(Error::custom("the decoded value does not match its schema")),
        }
    }
}

fn integer<S: Serializer>(count: i64, place: Place, json: S) -> Result<S::Ok, S::Error> {
    match Temporal::of(place.schema).and_then(|temporal| temporal.format(count)) {
        Some(text) => text.serialize(json),
        None => count.serialize(json),
    }
}

fn decimal<S: Serializer>(number: &BigDecimal, json: S) -> Result<S::Ok, S::Error> {
    let plain = number.fractional_digit_count().unsigned_abs() <= LONGEST_SCALE;
    let digits = if plain { number.to_plain_string() } else { number.to_scientific_notation() };
    RawValue::from_string(digits).map_err(Error::custom)?.serialize(json)
}

fn word_for(not_finite: f64) -> &'static str {
    match not_finite {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}
