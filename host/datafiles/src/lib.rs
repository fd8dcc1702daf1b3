//! Writes Parquet from JSON, and reads Parquet and Avro container files as JSON.
//!
//! Both directions are exact: no decimal, time or integer passes through a floating-point number.
//! What the Parquet reader gives, the writer takes back. `docs/parquet.md` has the mapping.

mod calendar;
mod columns;
mod read;
mod write;

pub use self::columns::Columns;
pub use self::read::{Format, Input, Row, Rows, Unreadable};
pub use self::write::{Checker, Compression, Invalid, ParquetWriter};

/// The most JSON that one row may be, whether it is written or read.
const MAX_ROW: usize = 256 * 1024 * 1024;
