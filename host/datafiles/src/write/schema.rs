//! The Parquet schema of the columns, in the forms that the format's specification prefers.

use std::sync::Arc;

use parquet::basic::{self, ConvertedType, LogicalType, Repetition, TimeUnit};
use parquet::errors::Result;
use parquet::schema::types::{self, SchemaDescriptor, TypePtr};

use crate::calendar::Unit;
use crate::columns::{Columns, Scalar, Type};

/// How the values of a column are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Boolean,
    Int32,
    Int64,
    Float,
    Double,
    Fixed(usize),
    Bytes,
}

impl Storage {
    pub fn of(scalar: Scalar) -> Self {
        match scalar {
            Scalar::String | Scalar::Binary | Scalar::Json => Self::Bytes,
            Scalar::Boolean => Self::Boolean,
            Scalar::Float => Self::Float,
            Scalar::Double => Self::Double,
            Scalar::Integer { bits: ..=32, .. }
            | Scalar::Decimal { precision: ..=9, .. }
            | Scalar::Date => Self::Int32,
            Scalar::Time(precision) if precision.unit() == Unit::Millis => Self::Int32,
            Scalar::Integer { .. }
            | Scalar::Decimal { precision: ..=18, .. }
            | Scalar::Time(_)
            | Scalar::Timestamp { .. } => Self::Int64,
            // The fewest bytes that hold the digits and a sign. Some readers take no other size.
            Scalar::Decimal { precision, .. } => {
                let bits = f64::from(precision) * std::f64::consts::LOG2_10 + 1.0;
                Self::Fixed((bits / 8.0).ceil() as usize)
            }
            Scalar::Interval => Self::Fixed(12),
            Scalar::Uuid => Self::Fixed(16),
        }
    }

    /// The bytes of each value in a buffer, or 0 if they vary.
    pub fn width(self) -> usize {
        match self {
            Self::Boolean => 1,
            Self::Int32 | Self::Float => 4,
            Self::Int64 | Self::Double => 8,
            Self::Fixed(width) => width,
            Self::Bytes => 0,
        }
    }
}

pub fn describe(columns: &Columns) -> Result<SchemaDescriptor> {
    let root = types::Type::group_type_builder("schema").with_fields(fields(&columns.0)?);
    Ok(SchemaDescriptor::new(Arc::new(root.build()?)))
}

fn fields(members: &[(String, Type)]) -> Result<Vec<TypePtr>> {
    members.iter().map(|(name, column)| field(name, column)).collect()
}

fn field(name: &str, column: &Type) -> Result<TypePtr> {
    let group = |name, repetition, logical, fields| -> Result<TypePtr> {
        let group = types::Type::group_type_builder(name).with_repetition(repetition);
        group.with_logical_type(logical).with_fields(fields).build().map(Arc::new)
    };
    let (logical, inner) = match column {
        Type::Scalar(scalar) => return leaf(name, *scalar, Repetition::OPTIONAL),
        Type::Struct(members) => (None, fields(members)?),
        Type::List(element) => {
            let item = vec![field("element", element)?];
            (Some(LogicalType::List), vec![group("list", Repetition::REPEATED, None, item)?])
        }
        Type::Map(key, value) => {
            let entry = vec![leaf("key", *key, Repetition::REQUIRED)?, field("value", value)?];
            (Some(LogicalType::Map), vec![group("key_value", Repetition::REPEATED, None, entry)?])
        }
    };
    group(name, Repetition::OPTIONAL, logical, inner)
}

fn leaf(name: &str, scalar: Scalar, repetition: Repetition) -> Result<TypePtr> {
    let (physical, length) = match Storage::of(scalar) {
        Storage::Boolean => (basic::Type::BOOLEAN, -1),
        Storage::Int32 => (basic::Type::INT32, -1),
        Storage::Int64 => (basic::Type::INT64, -1),
        Storage::Float => (basic::Type::FLOAT, -1),
        Storage::Double => (basic::Type::DOUBLE, -1),
        Storage::Fixed(width) => (basic::Type::FIXED_LEN_BYTE_ARRAY, width as i32),
        Storage::Bytes => (basic::Type::BYTE_ARRAY, -1),
    };
    let leaf = types::Type::primitive_type_builder(name, physical)
        .with_repetition(repetition)
        .with_length(length)
        .with_logical_type(logical_type(scalar));
    let leaf = match scalar {
        Scalar::Decimal { precision, scale } => {
            leaf.with_precision(precision.into()).with_scale(scale.into())
        }
        Scalar::Interval => leaf.with_converted_type(ConvertedType::INTERVAL),
        _ => leaf,
    };
    leaf.build().map(Arc::new)
}

fn logical_type(scalar: Scalar) -> Option<LogicalType> {
    let unit = |unit| match unit {
        Unit::Millis => TimeUnit::MILLIS,
        Unit::Micros => TimeUnit::MICROS,
        Unit::Nanos => TimeUnit::NANOS,
    };
    Some(match scalar {
        Scalar::Boolean | Scalar::Float | Scalar::Double | Scalar::Binary | Scalar::Interval => {
            return None;
        }
        Scalar::Integer { bits: 32 | 64, is_signed: true } => return None,
        Scalar::Integer { bits, is_signed } => LogicalType::integer(bits as i8, is_signed),
        Scalar::String => LogicalType::String,
        Scalar::Decimal { precision, scale } => {
            LogicalType::decimal(scale.into(), precision.into())
        }
        Scalar::Date => LogicalType::Date,
        Scalar::Time(precision) => LogicalType::time(false, unit(precision.unit())),
        Scalar::Timestamp { precision, is_utc } => {
            LogicalType::timestamp(is_utc, unit(precision.unit()))
        }
        Scalar::Uuid => LogicalType::Uuid,
        Scalar::Json => LogicalType::Json,
    })
}
