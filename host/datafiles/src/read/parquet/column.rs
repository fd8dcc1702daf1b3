//! One column of a row group, as a stream of entries.
//!
//! An entry has a *definition level*, which says how much of the column's path is not null or
//! empty, and a *repetition level*, which says which list of that path goes on. It has a value only
//! if the whole path is there.

use std::fmt;
use std::sync::Arc;

use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{DataType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;

use super::delta;
use super::pages::{Allowance, Pages};
use crate::read::input::Source;
use crate::read::{Fault, Result};

/// How many rows are decoded at a time, if their page has that many.
const BATCH_ROWS: usize = 256;

/// A value as it is stored.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Boolean(bool),
    Int32(i32),
    Int64(i64),
    Int96(&'a [u32]),
    Float(f32),
    Double(f64),
    Bytes(&'a [u8]),
}

pub struct Column {
    description: ColumnDescPtr,
    allowance: Allowance,
    values: Box<dyn Values>,
    /// Of the batch. Each is empty if the column has no such levels, and then all are 0.
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    entries: usize,
    next_entry: usize,
    next_value: usize,
}

impl Column {
    /// Opens a column of `rows` rows, and passes over the first `skipped` of them.
    pub fn open(
        source: &Arc<Source>,
        chunk: &ColumnChunkMetaData,
        rows: u64,
        skipped: u64,
    ) -> Result<Self> {
        let (description, allowance) = (chunk.column_descr_ptr(), Allowance::default());
        let pages = Pages::new(source.clone(), chunk, rows, allowance.clone())
            .map_err(|error| in_column(&description, error))?;
        let mut values = if delta::needs_widening(chunk) {
            let reader = ColumnReaderImpl::new(delta::widened(&description)?, Box::new(pages));
            typed::<Int64Type>(reader, |it| Value::Int32(*it as i32))
        } else {
            values_of(get_column_reader(description.clone(), Box::new(pages)))
        };
        allowance.set(usize::MAX);
        // If there are too few, the next row finds out.
        values.skip(skipped as usize).map_err(|error| in_column(&description, error))?;
        Ok(Self {
            description,
            allowance,
            values,
            definitions: Vec::new(),
            repetitions: Vec::new(),
            entries: 0,
            next_entry: 0,
            next_value: 0,
        })
    }

    /// Of the next entry, which there must be.
    #[inline]
    pub fn definition(&mut self) -> Result<i16> {
        if !self.has_entry()? {
            return Err(self.damaged("it has too few values"));
        }
        Ok(self.definitions.get(self.next_entry).copied().unwrap_or(0))
    }

    /// Of the next entry. It is 0 at the start of a row, and at the end of the column.
    #[inline]
    pub fn repetition(&mut self) -> Result<i16> {
        self.has_entry()?;
        Ok(self.repetitions.get(self.next_entry).copied().unwrap_or(0))
    }

    /// Takes the next entry, which must have a value.
    #[inline]
    pub fn take(&mut self) -> Result<Value<'_>> {
        self.step(true)?;
        self.next_value += 1;
        Ok(self.values.get(self.next_value - 1))
    }

    /// Takes the next entry, which must have no value.
    pub fn pass(&mut self) -> Result {
        self.step(false)
    }

    #[inline]
    pub fn expect_row(&mut self) -> Result {
        if self.repetition()? == 0 { Ok(()) } else { Err(self.disagrees()) }
    }

    pub fn expect_end(&mut self) -> Result {
        if self.has_entry()? { Err(self.damaged("it has too many values")) } else { Ok(()) }
    }

    #[inline]
    fn step(&mut self, has_value: bool) -> Result {
        if (self.definition()? == self.description.max_def_level()) != has_value {
            return Err(self.disagrees());
        }
        self.next_entry += 1;
        Ok(())
    }

    #[inline]
    fn has_entry(&mut self) -> Result<bool> {
        if self.next_entry == self.entries {
            self.read_batch()?;
        }
        Ok(self.entries > 0)
    }

    fn read_batch(&mut self) -> Result {
        (self.next_entry, self.next_value) = (0, 0);
        self.definitions.clear();
        self.repetitions.clear();
        loop {
            self.allowance.set(1);
            let read = self.values.read(&mut self.definitions, &mut self.repetitions);
            self.entries = read.map_err(|error| in_column(&self.description, error))?;
            // A page with nothing in it is not the end.
            if self.entries > 0 || self.allowance.get() > 0 {
                return Ok(());
            }
        }
    }

    fn disagrees(&self) -> Fault {
        self.damaged("its lists and nulls do not match those of the columns beside it")
    }

    #[cold]
    fn damaged(&self, why: impl fmt::Display) -> Fault {
        in_column(&self.description, ParquetError::General(why.to_string()))
    }
}

fn in_column(description: &ColumnDescPtr, error: ParquetError) -> Fault {
    let mut fault = Fault::from(error);
    let (Fault::Damaged(why) | Fault::Refused(why)) = &mut fault;
    *why = format!("column `{}`: {why}", description.path().string());
    fault
}

/// The values of a batch, whichever type they are stored as.
trait Values: Send {
    /// Replaces the batch with the next one, and returns how many entries that has.
    fn read(
        &mut self,
        definitions: &mut Vec<i16>,
        repetitions: &mut Vec<i16>,
    ) -> Result<usize, ParquetError>;

    fn skip(&mut self, rows: usize) -> Result<usize, ParquetError>;

    fn get(&self, index: usize) -> Value<'_>;
}

struct Typed<T: DataType> {
    reader: ColumnReaderImpl<T>,
    batch: Vec<T::T>,
    view: fn(&T::T) -> Value<'_>,
}

impl<T: DataType> Values for Typed<T> {
    fn read(
        &mut self,
        definitions: &mut Vec<i16>,
        repetitions: &mut Vec<i16>,
    ) -> Result<usize, ParquetError> {
        self.batch.clear();
        let Self { reader, batch, .. } = self;
        Ok(reader.read_records(BATCH_ROWS, Some(definitions), Some(repetitions), batch)?.2)
    }

    fn skip(&mut self, rows: usize) -> Result<usize, ParquetError> {
        self.reader.skip_records(rows)
    }

    fn get(&self, index: usize) -> Value<'_> {
        (self.view)(&self.batch[index])
    }
}

fn typed<T: DataType>(
    reader: ColumnReaderImpl<T>,
    view: fn(&T::T) -> Value<'_>,
) -> Box<dyn Values> {
    Box::new(Typed { reader, batch: Vec::new(), view })
}

fn values_of(reader: ColumnReader) -> Box<dyn Values> {
    match reader {
        ColumnReader::BoolColumnReader(reader) => typed(reader, |it| Value::Boolean(*it)),
        ColumnReader::Int32ColumnReader(reader) => typed(reader, |it| Value::Int32(*it)),
        ColumnReader::Int64ColumnReader(reader) => typed(reader, |it| Value::Int64(*it)),
        ColumnReader::Int96ColumnReader(reader) => typed(reader, |it| Value::Int96(it.data())),
        ColumnReader::FloatColumnReader(reader) => typed(reader, |it| Value::Float(*it)),
        ColumnReader::DoubleColumnReader(reader) => typed(reader, |it| Value::Double(*it)),
        ColumnReader::ByteArrayColumnReader(reader) => typed(reader, |it| Value::Bytes(it.data())),
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            typed(reader, |it| Value::Bytes(it.data()))
        }
    }
}
