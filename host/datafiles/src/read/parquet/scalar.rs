//! What a column's stored values mean, and their JSON.

use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::schema::types::ColumnDescriptor;

use super::column::Value;
use crate::calendar::Unit;
use crate::read::Result;
use crate::read::json::Json;

/// 1970-01-01 among the days that INT96 counts.
const JULIAN_EPOCH: i64 = 2_440_588;

#[derive(Clone, Copy)]
pub enum Meaning {
    /// The value is what it is stored as. So is that of a type which we do not know.
    Plain,
    Unsigned,
    String,
    Json,
    Decimal {
        scale: i64,
    },
    Date,
    Time(Unit),
    Timestamp {
        unit: Unit,
        is_utc: bool,
    },
    Interval,
    Uuid,
    HalfFloat,
}

impl Meaning {
    pub fn of(column: &ColumnDescriptor) -> Self {
        let unit = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => Unit::Millis,
            TimeUnit::MICROS => Unit::Micros,
            TimeUnit::NANOS => Unit::Nanos,
        };
        match column.logical_type_ref() {
            Some(LogicalType::Integer(integer)) if !integer.is_signed => Self::Unsigned,
            Some(LogicalType::String | LogicalType::Enum) => Self::String,
            Some(LogicalType::Json) => Self::Json,
            Some(LogicalType::Decimal(decimal)) => Self::Decimal { scale: decimal.scale.into() },
            Some(LogicalType::Date) => Self::Date,
            Some(LogicalType::Time(time)) => Self::Time(unit(&time.unit)),
            Some(LogicalType::Timestamp(time)) => {
                Self::Timestamp { unit: unit(&time.unit), is_utc: time.is_adjusted_to_u_t_c }
            }
            Some(LogicalType::Uuid) => Self::Uuid,
            Some(LogicalType::Float16) => Self::HalfFloat,
            _ => Self::of_converted_type(column),
        }
    }

    /// By the older of Parquet's two kinds of annotation.
    fn of_converted_type(column: &ColumnDescriptor) -> Self {
        match column.converted_type() {
            ConvertedType::UINT_8
            | ConvertedType::UINT_16
            | ConvertedType::UINT_32
            | ConvertedType::UINT_64 => Self::Unsigned,
            ConvertedType::UTF8 | ConvertedType::ENUM => Self::String,
            ConvertedType::JSON => Self::Json,
            ConvertedType::DECIMAL => Self::Decimal { scale: column.type_scale().into() },
            ConvertedType::DATE => Self::Date,
            ConvertedType::TIME_MILLIS => Self::Time(Unit::Millis),
            ConvertedType::TIME_MICROS => Self::Time(Unit::Micros),
            ConvertedType::TIMESTAMP_MILLIS => Self::Timestamp { unit: Unit::Millis, is_utc: true },
            ConvertedType::TIMESTAMP_MICROS => Self::Timestamp { unit: Unit::Micros, is_utc: true },
            ConvertedType::INTERVAL => Self::Interval,
            _ => Self::Plain,
        }
    }

    pub fn write(self, value: Value<'_>, out: &mut Json) -> Result {
        match value {
            Value::Boolean(truth) => out.boolean(truth),
            Value::Int32(bits) if matches!(self, Self::Unsigned) => out.integer(bits as u32),
            Value::Int32(integer) => self.write_integer(integer.into(), out),
            Value::Int64(integer) => self.write_integer(integer, out),
            // The file does not say whether it is UTC, so pyarrow and DuckDB give it no zone either.
            Value::Int96(words) => {
                let nanos = i64::from(words[1]) << 32 | i64::from(words[0]);
                let days = i64::from(words[2] as i32) - JULIAN_EPOCH;
                out.timestamp_after(days, nanos, Unit::Nanos, false);
            }
            Value::Float(float) => out.float(float),
            Value::Double(double) => out.float(double),
            Value::Bytes(bytes) => self.write_bytes(bytes, out)?,
        }
        Ok(())
    }

    fn write_integer(self, integer: i64, out: &mut Json) {
        // DuckDB has the largest count for infinity. In nanoseconds, that is a time in 2262.
        let infinite = match self {
            Self::Date => Some(i32::MAX as u64),
            Self::Timestamp { unit: Unit::Millis | Unit::Micros, .. } => Some(i64::MAX as u64),
            _ => None,
        };
        match self {
            _ if infinite == Some(integer.unsigned_abs()) => {
                out.raw(if integer < 0 { br#""-infinity""# } else { br#""infinity""# });
            }
            Self::Unsigned => out.integer(integer as u64),
            Self::Decimal { scale } => out.decimal(integer.into(), scale),
            Self::Date => out.date(integer),
            Self::Time(unit) => out.time(integer, unit),
            Self::Timestamp { unit, is_utc } => out.timestamp(integer, unit, is_utc),
            _ => out.integer(integer),
        }
    }

    fn write_bytes(self, bytes: &[u8], out: &mut Json) -> Result {
        match self {
            Self::String => out.string(bytes)?,
            Self::Json => out.embedded(bytes)?,
            Self::Decimal { scale } => out.decimal_bytes(bytes, scale)?,
            Self::Interval if let Ok(bytes) = bytes.try_into() => out.interval(bytes),
            Self::Uuid if let Ok(bytes) = bytes.try_into() => out.uuid(bytes),
            Self::HalfFloat if let Ok(bytes) = bytes.try_into() => out.float(half_float(bytes)),
            _ => out.base64(bytes)?,
        }
        Ok(())
    }
}

/// A double has each half float exactly.
fn half_float(bytes: [u8; 2]) -> f64 {
    type Half = <arrow_array::types::Float16Type as arrow_array::ArrowPrimitiveType>::Native;
    Half::from_le_bytes(bytes).to_f64()
}
