//! JSON as the Avro value that a schema calls for. Numbers are read from their text, so none is rounded.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use apache_avro::schema::{DecimalSchema, RecordSchema, UnionSchema};
use apache_avro::types::Value;
use apache_avro::{Days, Decimal, Duration, Millis, Months, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use bigdecimal::{BigDecimal, ToPrimitive};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::time::Temporal;
use crate::{MAX_DEPTH, Place};

/// Where the JSON does not fit, and why.
pub(crate) struct Misfit {
    path: String,
    cause: String,
}

type Result<T> = std::result::Result<T, Misfit>;

impl Misfit {
    fn new(cause: impl Display) -> Self {
        Self { path: String::new(), cause: cause.to_string() }
    }

    fn within(self, step: impl Display) -> Self {
        Self { path: format!("{step}{}", self.path), ..self }
    }
}

impl Display for Misfit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { path, cause } = self;
        if path.is_empty() { cause.fmt(formatter) } else { write!(formatter, "{path}: {cause}") }
    }
}

pub(crate) fn convert(json: &RawValue, place: Place) -> Result<Value> {
    Given { json, is_default: false }.convert(place)
}

#[derive(Clone, Copy)]
struct Given<'j> {
    json: &'j RawValue,
    /// It is a schema's default, where bytes and decimals are strings of one character for each byte.
    is_default: bool,
}

impl<'j> Given<'j> {
    fn convert(self, place: Place) -> Result<Value> {
        if place.depth > MAX_DEPTH {
            return Err(Misfit::new(format!("it nests more than {MAX_DEPTH} deep")));
        }
        let inner = |json, schema| Given { json, ..self }.convert(place.enter(schema));
        Ok(match place.schema {
            Schema::Null => self.read::<()>("null")?.into(),
            Schema::Boolean => self.read::<bool>("a boolean")?.into(),
            // On the wire, a date or a time is its integer.
            Schema::Int | Schema::Date | Schema::TimeMillis => Value::Int(
                self.integer(place)?.try_into().map_err(|_| self.unexpected("a 32-bit integer"))?,
            ),
            Schema::Long
            | Schema::TimeMicros
            | Schema::TimestampMillis
            | Schema::TimestampMicros
            | Schema::TimestampNanos
            | Schema::LocalTimestampMillis
            | Schema::LocalTimestampMicros
            | Schema::LocalTimestampNanos => Value::Long(self.integer(place)?),
            Schema::Float => Value::Float(self.float()?),
            Schema::Double => Value::Double(self.float()?),
            Schema::String => Value::String(self.read("a string")?),
            Schema::Uuid(_) => Value::Uuid(self.read("a UUID")?),
            Schema::Bytes => Value::Bytes(self.bytes()?),
            Schema::Fixed(fixed) => match self.bytes()? {
                bytes if bytes.len() == fixed.size => Value::Fixed(fixed.size, bytes),
                _ => return Err(self.unexpected(format_args!("{} bytes in base64", fixed.size))),
            },
            Schema::Decimal(schema) => Value::Decimal(self.decimal(schema)?),
            Schema::BigDecimal => Value::BigDecimal(self.number()?),
            Schema::Duration(_) => {
                let (months, days, millis) = self.read("[months, days, milliseconds]")?;
                Value::Duration(Duration::new(
                    Months::new(months),
                    Days::new(days),
                    Millis::new(millis),
                ))
            }
            Schema::Enum(schema) => {
                let symbol: String = self.read("a string")?;
                let index = schema.symbols.iter().position(|known| *known == symbol);
                let index = index.ok_or_else(|| {
                    self.unexpected(format_args!("one of {}", schema.symbols.join(", ")))
                })?;
                Value::Enum(index as u32, symbol)
            }
            Schema::Array(array) => {
                let items = self.read::<Vec<_>>("an array")?.into_iter().enumerate();
                let item = |(index, json)| {
                    inner(json, &array.items).map_err(|it| it.within(format_args!("[{index}]")))
                };
                Value::Array(items.map(item).collect::<Result<_>>()?)
            }
            Schema::Map(map) => {
                let entry = |(name, json): (String, _)| match inner(json, &map.types) {
                    Ok(value) => Ok((name, value)),
                    Err(misfit) => Err(misfit.within(format_args!(".{name}"))),
                };
                Value::Map(
                    self.read::<BTreeMap<_, _>>("an object")?
                        .into_iter()
                        .map(entry)
                        .collect::<Result<_>>()?,
                )
            }
            Schema::Record(record) => self.record(record, place)?,
            Schema::Union(union) => self.union(union, place)?,
            Schema::Ref { .. } => unreachable!("entering a place resolves its name"),
        })
    }

    fn record(self, record: &RecordSchema, place: Place) -> Result<Value> {
        let mut members: BTreeMap<String, &RawValue> = self.read("an object")?;
        // This comes first so that, in a union of records, a wrong branch is left before any field is converted.
        if let Some(name) = members.keys().find(|name| !record.lookup.contains_key(*name)) {
            return Err(Misfit::new(format!("{} has no such field", record.name))
                .within(format_args!(".{name}")));
        }
        let mut values = Vec::with_capacity(record.fields.len());
        for field in &record.fields {
            let place = place.enter(&field.schema);
            let member = [&field.name]
                .into_iter()
                .chain(&field.aliases)
                .find_map(|name| members.remove(name));
            let value = match (member, &field.default) {
                (Some(json), _) => Given { json, ..self }.convert(place),
                (None, Some(default)) => {
                    let json = serde_json::value::to_raw_value(default).map_err(Misfit::new)?;
                    Given { json: &json, is_default: true }.convert(place)
                }
                (None, None) => {
                    convert(RawValue::NULL, place).map_err(|_| Misfit::new("it is missing"))
                }
            };
            values.push((
                field.name.clone(),
                value.map_err(|misfit| misfit.within(format_args!(".{}", field.name)))?,
            ));
        }
        Ok(Value::Record(values))
    }

    fn union(self, union: &UnionSchema, place: Place) -> Result<Value> {
        let has_double = union.variants().iter().any(|branch| matches!(branch, Schema::Double));
        let mut misfits = Vec::new();
        for (index, branch) in union.variants().iter().enumerate() {
            match branch {
                Schema::Null if self.json.get() != "null" => {}
                // A float would take any number, and round it.
                Schema::Float if has_double => {}
                _ => match self.convert(place.enter(branch)) {
                    Ok(value) => return Ok(Value::Union(index as u32, Box::new(value))),
                    Err(misfit) => misfits.push(misfit),
                },
            }
        }
        // The branch that got furthest is most likely the one that was meant.
        let furthest = misfits.into_iter().rev().max_by_key(|misfit| misfit.path.len());
        Err(furthest.unwrap_or_else(|| self.unexpected("null")))
    }

    fn read<T: Deserialize<'j>>(self, expected: &str) -> Result<T> {
        serde_json::from_str(self.json.get()).map_err(|_| self.unexpected(expected))
    }

    fn unexpected(self, expected: impl Display) -> Misfit {
        Misfit::new(format!("expected {expected}, found {:.60}", self.json.get()))
    }

    fn string(self) -> Option<String> {
        self.json.get().starts_with('"').then(|| self.read("a string").ok())?
    }

    fn integer(self, place: Place) -> Result<i64> {
        if let Some((temporal, text)) = Temporal::of(place.schema).zip(self.string()) {
            return temporal.parse(&text).map_err(Misfit::new);
        }
        // Such as 3.0 and 1e3.
        let whole = || {
            let number: BigDecimal = self.json.get().parse().ok()?;
            (number.fractional_digit_count().abs() < 40 && number.is_integer())
                .then(|| number.to_i64())?
        };
        self.json
            .get()
            .parse()
            .ok()
            .or_else(whole)
            .ok_or_else(|| self.unexpected("a 64-bit integer"))
    }

    fn float<T: std::str::FromStr + Copy + Into<f64>>(self) -> Result<T> {
        let parsed = match self.json.get() {
            word @ (r#""NaN""# | r#""Infinity""# | r#""-Infinity""#) => {
                word.trim_matches('"').parse().ok()
            }
            digits => digits.parse().ok().filter(|&float: &T| float.into().is_finite()),
        };
        parsed.ok_or_else(|| self.unexpected("a number in the type's range"))
    }

    fn bytes(self) -> Result<Vec<u8>> {
        let text: String = self.read("a string in base64")?;
        if self.is_default {
            return text
                .chars()
                .map(u8::try_from)
                .collect::<std::result::Result<_, _>>()
                .map_err(Misfit::new);
        }
        BASE64_STANDARD.decode(text).map_err(|_| self.unexpected("base64"))
    }

    fn number(self) -> Result<BigDecimal> {
        self.string()
            .as_deref()
            .unwrap_or(self.json.get())
            .parse()
            .map_err(|_| self.unexpected("a decimal number"))
    }

    fn decimal(self, schema: &DecimalSchema) -> Result<Decimal> {
        if self.is_default {
            return Decimal::new(self.bytes()?).map_err(Misfit::new);
        }
        let (precision, scale) = (usize::from(schema.precision) as i64, schema.scale as i64);
        let number = self.number()?.normalized();
        let places = number.fractional_digit_count();
        let whole_digits = if number == BigDecimal::default() {
            0
        } else {
            (number.digits() as i64).saturating_sub(places)
        };
        if places > scale || whole_digits > precision - scale {
            return Err(self.unexpected(format_args!(
                "at most {precision} digits, {scale} of them after the point"
            )));
        }
        Decimal::new(number.with_scale(scale).into_bigint_and_scale().0.to_signed_bytes_be())
            .map_err(Misfit::new)
    }
}
