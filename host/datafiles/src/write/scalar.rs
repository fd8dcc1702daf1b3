//! The buffer of a column that holds no other columns, and the JSON that each type takes.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;

use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, FixedSizeBinaryArray, PrimitiveArray,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, i256};
use arrow_schema::ArrowError;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::misfit::Misfit;
use super::number::{Inexact, Number};
use super::scanner::Scanner;
use super::schema::Storage;
use crate::calendar::{self, Reading, Unit};
use crate::columns::{Precision, Scalar};

/// The error says why the value does not fit.
type Result<T = (), E = Cow<'static, str>> = std::result::Result<T, E>;

const OUT_OF_RANGE: &str = "it is out of range";

pub struct Scalars {
    scalar: Scalar,
    storage: Storage,
    /// The values, one after another. A null has zeros, or nothing if the sizes vary.
    data: Vec<u8>,
    /// If the sizes vary: where each value begins, and where the last one ends.
    offsets: Vec<i32>,
}

/// A value of the record.
#[derive(Clone, Copy)]
enum Given<'a> {
    Boolean(bool),
    Number(Number<'a>),
    String(&'a str),
    /// An array or an object.
    Nested,
}

impl Scalars {
    pub fn new(scalar: Scalar) -> Self {
        Self { scalar, storage: Storage::of(scalar), data: Vec::new(), offsets: vec![0] }
    }

    /// Takes the next value, which is not `null`. Returns false if it is stored as a null even so.
    #[inline]
    pub fn push(&mut self, json: &mut Scanner<'_>) -> Result<bool, Misfit> {
        let start = json.position();
        let string;
        let given = match (self.scalar, json.peek()) {
            (Scalar::Json, _) => Given::String(json.raw_value()?),
            (Scalar::Interval, b'[') => Given::String(json.raw_value()?),
            (_, b'"') => {
                string = json.string()?;
                // This is how CSV says that there is no number, date and so on.
                if string.is_empty() && self.storage != Storage::Bytes {
                    self.push_null();
                    return Ok(false);
                }
                Given::String(&string)
            }
            (_, b't') if json.take(b"true") => Given::Boolean(true),
            (_, b'f') if json.take(b"false") => Given::Boolean(false),
            _ => json.number().map_or(Given::Nested, Given::Number),
        };
        if let Err(why) = self.store(given) {
            json.rewind(start);
            return Err(Misfit::of_value(json.raw_value()?, self.scalar, &why));
        }
        Ok(true)
    }

    /// Takes the name of an object's member as the key of a map's entry.
    pub fn push_key(&mut self, name: &str) -> Result<(), Misfit> {
        let stored = self.store(Given::String(name));
        stored.map_err(|why| Misfit::new(format!("the key does not fit {}: {why}", self.scalar)))
    }

    pub fn push_null(&mut self) {
        self.data.resize(self.data.len() + self.storage.width(), 0);
        self.end_value();
    }

    pub fn truncate(&mut self, len: usize) {
        self.data.truncate(self.start_of(len));
        self.offsets.truncate(len + 1);
    }

    /// The bytes that are stored for one value.
    pub fn stored(&self, index: usize) -> &[u8] {
        &self.data[self.start_of(index)..self.start_of(index + 1)]
    }

    pub fn to_array(&self, nulls: Option<NullBuffer>) -> Result<ArrayRef, ArrowError> {
        fn numbers<T: ArrowPrimitiveType>(data: Buffer, nulls: Option<NullBuffer>) -> ArrayRef {
            Arc::new(PrimitiveArray::<T>::new(data.into(), nulls))
        }
        let data = Buffer::from_slice_ref(&self.data);
        Ok(match self.storage {
            Storage::Boolean => {
                let bits = BooleanBuffer::collect_bool(data.len(), |index| self.data[index] != 0);
                Arc::new(BooleanArray::new(bits, nulls))
            }
            Storage::Int32 => numbers::<Int32Type>(data, nulls),
            Storage::Int64 => numbers::<Int64Type>(data, nulls),
            Storage::Float => numbers::<Float32Type>(data, nulls),
            Storage::Double => numbers::<Float64Type>(data, nulls),
            Storage::Fixed(width) => {
                Arc::new(FixedSizeBinaryArray::try_new(width as i32, data, nulls)?)
            }
            Storage::Bytes => {
                let offsets = OffsetBuffer::new(self.offsets.clone().into());
                Arc::new(BinaryArray::try_new(offsets, data, nulls)?)
            }
        })
    }

    fn start_of(&self, index: usize) -> usize {
        match self.storage {
            Storage::Bytes => self.offsets[index] as usize,
            fixed => index * fixed.width(),
        }
    }

    #[inline]
    fn end_value(&mut self) {
        if self.storage == Storage::Bytes {
            // A batch has little more than `MAX_ROW` bytes.
            self.offsets.push(self.data.len() as i32);
        }
    }

    #[inline]
    fn store(&mut self, given: Given<'_>) -> Result {
        match self.scalar {
            Scalar::String | Scalar::Json => self.data.extend_from_slice(given.text()?.as_bytes()),
            Scalar::Boolean => self.data.push(given.boolean()?.into()),
            Scalar::Integer { bits, is_signed } => {
                let integer = given.number()?.scaled(0).map_err(|inexact| explain(inexact, 0))?;
                let least = if is_signed { -(1i128 << (bits - 1)) } else { 0 };
                if !(least..least + (1 << bits)).contains(&integer) {
                    return Err(OUT_OF_RANGE.into());
                }
                self.store_integer(integer);
            }
            Scalar::Float => self.data.extend(given.float::<f32>()?.to_ne_bytes()),
            Scalar::Double => self.data.extend(given.float::<f64>()?.to_ne_bytes()),
            Scalar::Decimal { precision, scale } => {
                let stored = self.store_decimal(given.number()?, precision, scale);
                stored.map_err(|inexact| explain(inexact, scale))?;
            }
            Scalar::Date => self.store_integer(given.date()?.into()),
            Scalar::Time(precision) => self.store_integer(given.time(precision.unit())?),
            Scalar::Timestamp { precision, is_utc } => {
                self.store_integer(given.timestamp(precision, is_utc)?.into());
            }
            Scalar::Interval => {
                let parts = given.text().ok().and_then(|text| serde_json::from_str(text).ok());
                let parts: [u32; 3] =
                    parts.ok_or("expected [months, days, milliseconds], with none negative")?;
                self.data.extend(parts.into_iter().flat_map(u32::to_le_bytes));
            }
            Scalar::Uuid => self.data.extend(uuid(given.text()?).ok_or("expected a UUID")?),
            Scalar::Binary => {
                let decoded = BASE64_STANDARD.decode_vec(given.text()?, &mut self.data);
                decoded.map_err(|_| "expected base64")?;
            }
        }
        self.end_value();
        Ok(())
    }

    /// It is in the type's range. Parquet keeps an unsigned integer as the signed one with its bits.
    #[inline]
    fn store_integer(&mut self, integer: i128) {
        match self.storage {
            Storage::Int32 => self.data.extend_from_slice(&(integer as i32).to_ne_bytes()),
            _ => self.data.extend_from_slice(&(integer as i64).to_ne_bytes()),
        }
    }

    fn store_decimal(
        &mut self,
        number: Number<'_>,
        precision: u8,
        scale: u8,
    ) -> Result<(), Inexact> {
        if let Storage::Fixed(width) = self.storage {
            let unscaled = number.scaled(scale).map(i256::from_i128);
            let unscaled = unscaled.or_else(|_| number.scaled_wide(scale))?;
            if unscaled.wrapping_abs() >= i256::from_i128(10).wrapping_pow(precision.into()) {
                return Err(Inexact::TooLarge);
            }
            self.data.extend_from_slice(&unscaled.to_be_bytes()[32 - width..]);
        } else {
            let unscaled = number.scaled(scale)?;
            if unscaled.unsigned_abs() >= 10u64.pow(precision.into()).into() {
                return Err(Inexact::TooLarge);
            }
            self.store_integer(unscaled);
        }
        Ok(())
    }
}

impl<'a> Given<'a> {
    fn text(self) -> Result<&'a str> {
        match self {
            Self::String(text) => Ok(text),
            _ => Err("expected a string".into()),
        }
    }

    fn boolean(self) -> Result<bool> {
        match self {
            Self::Boolean(truth) => Ok(truth),
            Self::String("true") => Ok(true),
            Self::String("false") => Ok(false),
            _ => Err("expected true or false".into()),
        }
    }

    #[inline]
    fn number(self) -> Result<Number<'a>> {
        let number = match self {
            Self::Number(number) => Some(number),
            Self::String(text) => Number::parse(text),
            _ => None,
        };
        number.ok_or_else(|| "expected a number".into())
    }

    fn float<T: FromStr + Copy + Into<f64>>(self) -> Result<T> {
        let parsed = match self {
            Self::String(word @ ("NaN" | "Infinity" | "-Infinity")) => word.parse().ok(),
            _ => self.number()?.text.parse().ok().filter(|&float: &T| float.into().is_finite()),
        };
        parsed.ok_or_else(|| OUT_OF_RANGE.into())
    }

    /// The sign of `infinity` or `-infinity`, which DuckDB stores as the largest count.
    fn infinity(self) -> Option<i8> {
        match self {
            Self::String("infinity") => Some(1),
            Self::String("-infinity") => Some(-1),
            _ => None,
        }
    }

    fn date(self) -> Result<i32> {
        if let Some(sign) = self.infinity() {
            return Ok(i32::from(sign) * i32::MAX);
        }
        let days = self.text().ok().and_then(calendar::parse_date);
        let days = days.ok_or("expected a date, such as \"2026-01-31\"")?;
        days.try_into().map_err(|_| OUT_OF_RANGE.into())
    }

    fn time(self, unit: Unit) -> Result<i128> {
        let time = self.text().ok().and_then(calendar::parse_time);
        let time = time.ok_or("expected a time of day, such as \"23:59:59.5\"")?;
        if time.offset.is_some_and(|offset| offset != 0) {
            return Err("it has an offset, which the column cannot hold".into());
        }
        count(&time, unit)
    }

    fn timestamp(self, precision: Precision, is_utc: bool) -> Result<i64> {
        if let Some(sign) = self.infinity() {
            return Ok(i64::from(sign) * i64::MAX);
        }
        let count = match self.text().ok().and_then(calendar::parse_timestamp) {
            Some(mut time) => {
                match (time.offset, is_utc) {
                    (Some(offset), true) => time.seconds -= offset,
                    (None | Some(0), false) => {}
                    (None, true) => {
                        return Err("it has no offset, such as Z or +01:00; `local-timestamp` is \
                                    the type for times without one"
                            .into());
                    }
                    (Some(_), false) => {
                        return Err("it has an offset, which only `timestamp` can hold".into());
                    }
                }
                count(&time, precision.unit())?
            }
            None => self.since_1970(precision)?,
        };
        count.try_into().map_err(|_| OUT_OF_RANGE.into())
    }

    fn since_1970(self, precision: Precision) -> Result<i128> {
        let number =
            self.number().map_err(|_| "expected a time, such as \"2026-01-31T23:59:59Z\"")?;
        let scale = match precision {
            Precision::Unstated => {
                return Err("a number needs its unit in the type, as in `timestamp(ms)` or \
                            `timestamp(s)`"
                    .into());
            }
            Precision::Seconds => precision.unit().digits(),
            Precision::Of(_) => 0,
        };
        number.scaled(scale).map_err(|inexact| explain(inexact, scale))
    }
}

fn count(time: &Reading, unit: Unit) -> Result<i128> {
    time.count(unit).ok_or_else(|| {
        let hint = if unit == Unit::Nanos { "" } else { "; the unit `ns` keeps 9" };
        format!("it has more than {} digits after the second{hint}", unit.digits()).into()
    })
}

#[cold]
fn explain(inexact: Inexact, scale: u8) -> Cow<'static, str> {
    match inexact {
        Inexact::TooLarge => OUT_OF_RANGE.into(),
        Inexact::TooFine if scale == 0 => "it is not a whole number".into(),
        Inexact::TooFine => format!("it has more than {scale} digits after the point").into(),
    }
}

fn uuid(text: &str) -> Option<[u8; 16]> {
    let mut bytes = [0; 16];
    let (mut groups, mut rest) = (text.split('-'), &mut bytes[..]);
    for length in [4, 2, 2, 2, 6] {
        let (group, after) = rest.split_at_mut(length);
        hex::decode_to_slice(groups.next()?, group).ok()?;
        rest = after;
    }
    groups.next().is_none().then_some(bytes)
}
