//! From JSON records to a Parquet file.
//!
//! A record is parsed once, straight into buffers that hold each column's values as Parquet
//! stores them. If it turns out not to fit, the buffers are cut back to the rows before it.

mod buffer;
mod misfit;
mod number;
mod output;
mod scalar;
mod scanner;
mod schema;

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use self::buffer::Members;
use self::misfit::Misfit;
use self::output::{FirstError, Output};
use self::scanner::Scanner;
use crate::{Columns, MAX_ROW};

/// The buffers are encoded when they have this many rows, or rows of this much JSON.
const BATCH_ROWS: usize = 4096;
const BATCH_BYTES: usize = 1024 * 1024;

/// Why a record does not fit the columns. It names the member and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

/// Tells whether a [`ParquetWriter`] with the same columns would take a record.
pub struct Checker(Batch);

impl Checker {
    pub fn new(columns: &Columns) -> Self {
        Self(Batch::new(columns))
    }

    pub fn check(&mut self, json: &[u8]) -> Result<(), Invalid> {
        self.0.push(json)?;
        self.0.clear();
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    Zstd,
    Gzip,
    Snappy,
    None,
}

pub struct ParquetWriter<W: Write + Send> {
    batch: Batch,
    file: ArrowWriter<Output<W>>,
    output_error: FirstError,
    max_row_group_bytes: usize,
    /// Nothing is written after it.
    error: Option<ParquetError>,
}

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new(out: W, columns: &Columns, compression: Compression) -> io::Result<Self> {
        let codec = match compression {
            Compression::Zstd => basic::Compression::ZSTD(Default::default()),
            Compression::Gzip => basic::Compression::GZIP(Default::default()),
            Compression::Snappy => basic::Compression::SNAPPY,
            Compression::None => basic::Compression::UNCOMPRESSED,
        };
        // Arrow's types here say only how values are stored, so readers must not be shown them.
        let options = ArrowWriterOptions::new()
            .with_properties(WriterProperties::builder().set_compression(codec).build())
            .with_parquet_schema(schema::describe(columns).map_err(io::Error::other)?)
            .with_skip_arrow_metadata(true);
        let mut batch = Batch::new(columns);
        let stored = batch.take().map_err(io::Error::other)?.schema();
        let (out, output_error) = Output::new(out);
        let file = ArrowWriter::try_new_with_options(out, stored, options)
            .map_err(|error| output_error.or(error))?;
        Ok(Self { batch, file, output_error, max_row_group_bytes: 32 * 1024 * 1024, error: None })
    }

    /// About how much encoded data is kept in memory before it is written out. Default: 32 MiB.
    pub fn set_max_row_group_bytes(&mut self, bytes: usize) {
        self.max_row_group_bytes = bytes;
    }

    /// Adds a row. A record that is refused leaves no trace. An error of the output is no record's
    /// fault, so it is kept for [`finish`](Self::finish).
    pub fn push(&mut self, json: &[u8]) -> Result<(), Invalid> {
        self.batch.push(json)?;
        if self.batch.rows >= BATCH_ROWS
            || self.batch.bytes >= BATCH_BYTES.min(self.max_row_group_bytes)
        {
            self.encode();
        }
        Ok(())
    }

    /// Writes the rest and the footer, and returns the flushed output.
    pub fn finish(mut self) -> io::Result<W> {
        self.encode();
        let finished = self.error.map_or_else(|| self.file.into_inner(), Err);
        let mut out = finished.map_err(|error| self.output_error.or(error))?.inner;
        out.flush()?;
        Ok(out)
    }

    fn encode(&mut self) {
        if self.error.is_some() {
            return self.batch.clear();
        }
        let written = self.batch.take().and_then(|batch| {
            self.file.write(&batch)?;
            if self.file.in_progress_size() >= self.max_row_group_bytes {
                self.file.flush()?;
            }
            Ok(())
        });
        self.error = written.err();
    }
}

/// The rows that have yet to be encoded.
struct Batch {
    columns: Members,
    rows: usize,
    /// Of their JSON.
    bytes: usize,
}

impl Batch {
    fn new(columns: &Columns) -> Self {
        Self { columns: Members::new(&columns.0), rows: 0, bytes: 0 }
    }

    fn push(&mut self, json: &[u8]) -> Result<(), Invalid> {
        if json.len() > MAX_ROW {
            return Err(Invalid("the record is larger than 256 MiB, the most for a row".into()));
        }
        let text = str::from_utf8(json)
            .map_err(|error| Invalid(format!("the record is not JSON: {error}")))?;
        if let Err(misfit) = self.parse(text) {
            self.columns.truncate(self.rows);
            // Broken JSON can look like any other fault, and serde_json describes it best.
            return Err(Invalid(match serde_json::from_str::<serde::de::IgnoredAny>(text) {
                Err(error) => format!("the record is not JSON: {error}"),
                Ok(_) => misfit.to_string(),
            }));
        }
        self.rows += 1;
        self.bytes += json.len();
        Ok(())
    }

    fn parse(&mut self, text: &str) -> Result<(), Misfit> {
        let mut json = Scanner::new(text);
        if json.peek() != b'{' {
            let found = misfit::excerpt(json.raw_value()?);
            return Err(Misfit::new(format!("a row must be a JSON object, not {found}")));
        }
        self.columns.push(&mut json, self.rows)?;
        json.end()
    }

    fn clear(&mut self) {
        self.columns.truncate(0);
        (self.rows, self.bytes) = (0, 0);
    }

    fn take(&mut self) -> Result<RecordBatch, ParquetError> {
        let arrays = self.columns.to_arrays();
        self.clear();
        let (fields, arrays) = arrays?;
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
    }
}
