//! One JSON value as an Avro type that holds no other types. Numbers are read from their text, so none is rounded.

use std::fmt::Display;
use std::str::FromStr;

use apache_avro::schema::{DecimalSchema, InnerDecimalSchema, UuidSchema};
use apache_avro::{Schema, Uuid};
use base64::prelude::{BASE64_STANDARD, Engine};
use bigdecimal::num_bigint::{BigInt, Sign};
use bigdecimal::{BigDecimal, ToPrimitive};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::time::Temporal;
use crate::wire;

/// The error says why the value does not fit.
type Result<T = ()> = std::result::Result<T, String>;

/// A JSON value that is to be written as Avro.
#[derive(Clone, Copy)]
pub(crate) struct Given<'j> {
    pub(crate) json: &'j RawValue,
    /// It is a schema's default, where bytes and decimals are strings of one character for each byte.
    pub(crate) is_default: bool,
}

impl<'j> Given<'j> {
    pub(crate) fn write_scalar(self, schema: &Schema, out: &mut Vec<u8>) -> Result {
        match schema {
            Schema::Null => self.read("null")?,
            Schema::Boolean => out.push(self.read::<bool>("a boolean")?.into()),
            // On the wire, a date or a time is its integer.
            Schema::Int | Schema::Date | Schema::TimeMillis => {
                let int = i32::try_from(self.integer(schema)?);
                wire::long(int.map_err(|_| self.unexpected("a 32-bit integer"))?.into(), out);
            }
            Schema::Long
            | Schema::TimeMicros
            | Schema::TimestampMillis
            | Schema::TimestampMicros
            | Schema::TimestampNanos
            | Schema::LocalTimestampMillis
            | Schema::LocalTimestampMicros
            | Schema::LocalTimestampNanos => wire::long(self.integer(schema)?, out),
            Schema::Float => out.extend(self.float::<f32>()?.to_le_bytes()),
            Schema::Double => out.extend(self.float::<f64>()?.to_le_bytes()),
            // Other writers put any text in a `uuid` string, and what was read must be written again as it was.
            Schema::String | Schema::Uuid(UuidSchema::String) => {
                wire::bytes(self.read::<String>("a string")?.as_bytes(), out)
            }
            Schema::Uuid(UuidSchema::Bytes) => wire::bytes(self.uuid()?.as_bytes(), out),
            Schema::Uuid(UuidSchema::Fixed(_)) => out.extend(self.uuid()?.as_bytes()),
            Schema::Bytes => wire::bytes(&self.bytes()?, out),
            Schema::Fixed(fixed) => match self.bytes()? {
                bytes if bytes.len() == fixed.size => out.extend(bytes),
                _ => return Err(self.unexpected(format_args!("{} bytes in base64", fixed.size))),
            },
            Schema::Decimal(schema) => self.write_decimal(schema, out)?,
            Schema::BigDecimal => {
                let (unscaled, scale) = self.number()?.into_bigint_and_scale();
                let mut both = Vec::new();
                wire::bytes(&unscaled.to_signed_bytes_be(), &mut both);
                wire::long(scale, &mut both);
                wire::bytes(&both, out);
            }
            Schema::Duration(_) => {
                let parts: [u32; 3] = self.read("[months, days, milliseconds]")?;
                out.extend(parts.into_iter().flat_map(u32::to_le_bytes));
            }
            Schema::Enum(schema) => {
                let symbol: String = self.read("a string")?;
                let index = schema.symbols.iter().position(|known| *known == symbol);
                let index = index.ok_or_else(|| {
                    self.unexpected(format_args!("one of {}", schema.symbols.join(", ")))
                })?;
                wire::long(index as i64, out);
            }
            Schema::Array(_)
            | Schema::Map(_)
            | Schema::Record(_)
            | Schema::Union(_)
            | Schema::Ref { .. } => {
                unreachable!("the encoder writes the types that hold others")
            }
        }
        Ok(())
    }

    pub(crate) fn read<T: Deserialize<'j>>(self, expected: &str) -> Result<T> {
        serde_json::from_str(self.json.get()).map_err(|_| self.unexpected(expected))
    }

    pub(crate) fn unexpected(self, expected: impl Display) -> String {
        format!("expected {expected}, found {:.60}", self.json.get())
    }

    /// Whether the number comes back with the same digits from the floating-point type `T`.
    pub(crate) fn keeps_its_digits_as<T: FromStr + std::fmt::LowerExp>(self) -> bool {
        let printed = self.json.get().parse::<T>().map(|float| format!("{float:e}"));
        printed.is_ok_and(|printed| printed.parse().ok() == self.number().ok())
    }

    pub(crate) fn uuid(self) -> Result<Uuid> {
        self.read("a UUID")
    }

    fn string(self) -> Option<String> {
        self.json.get().starts_with('"').then(|| self.read("a string").ok())?
    }

    fn integer(self, schema: &Schema) -> Result<i64> {
        if let Some((temporal, text)) = Temporal::of(schema).zip(self.string()) {
            return temporal.parse(&text);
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

    fn float<T: FromStr + Copy + Into<f64>>(self) -> Result<T> {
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
                .map_err(|_| self.unexpected("one character for each byte"));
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

    fn write_decimal(self, schema: &DecimalSchema, out: &mut Vec<u8>) -> Result {
        let unscaled = self.unscaled(schema)?;
        let bytes = unscaled.to_signed_bytes_be();
        match &schema.inner {
            InnerDecimalSchema::Bytes => wire::bytes(&bytes, out),
            InnerDecimalSchema::Fixed(fixed) => {
                let padding = fixed.size.checked_sub(bytes.len()).ok_or_else(|| {
                    self.unexpected(format_args!("a number that fits in {} bytes", fixed.size))
                })?;
                let sign = if unscaled.sign() == Sign::Minus { 0xff } else { 0 };
                out.extend(std::iter::repeat_n(sign, padding).chain(bytes));
            }
        }
        Ok(())
    }

    fn unscaled(self, schema: &DecimalSchema) -> Result<BigInt> {
        if self.is_default {
            return Ok(BigInt::from_signed_bytes_be(&self.bytes()?));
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
        Ok(number.with_scale(scale).into_bigint_and_scale().0)
    }
}
