//! The rows of a Parquet file.
//!
//! Rows are put together from the columns' own readers, and not by way of Arrow. Arrow drops the
//! months of an interval, wraps INT96 times outside 1677 to 2262, and copies a dictionary's value
//! for each row of a batch. Here a column holds its dictionary and a page or two.

mod assemble;
mod column;
mod delta;
mod pages;
mod scalar;
mod shape;
mod variant;

use std::sync::Arc;

use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use self::assemble::Assembler;
use self::column::Column;
use self::shape::Node;
use super::input::Source;
use super::json::Json;
use super::{Decoder, Fault, MAX_BLOCK, Result};

pub(super) struct ParquetRows {
    source: Arc<Source>,
    metadata: ParquetMetaData,
    row: Node,
    /// The row group to open next.
    next_group: usize,
    /// Those of the open row group, if there is one.
    columns: Vec<Column>,
    /// In the open row group.
    rows_left: u64,
}

impl ParquetRows {
    pub fn open(source: Arc<Source>) -> Result<Self> {
        let metadata = ParquetMetaDataReader::decode_metadata(&footer(&source)?)?;
        let file = metadata.file_metadata();
        let mut counts = metadata.row_groups().iter().map(|group| u64::try_from(group.num_rows()));
        let rows = counts.try_fold(0u64, |sum, count| sum.checked_add(count.ok()?));
        // Some old writers leave the total at zero.
        if rows.is_none_or(|rows| rows < file.num_rows() as u64) {
            return Err(Fault::damaged("its row groups have fewer rows than its footer says"));
        }
        let row = shape::of_row(file.schema_descr())?;
        Ok(Self { source, metadata, row, next_group: 0, columns: Vec::new(), rows_left: 0 })
    }

    fn rows_in(&self, group: usize) -> Option<u64> {
        self.metadata.row_groups().get(group).map(|group| group.num_rows() as u64)
    }

    /// Opens the next row group that has more than `skipped` rows left after the groups before it,
    /// and passes over those. Returns how many rows the file had too few, or `None` if it goes on.
    fn advance(&mut self, mut skipped: u64) -> Result<Option<u64>> {
        self.columns.clear();
        self.rows_left = 0;
        while let Some(rows) = self.rows_in(self.next_group) {
            let group = self.metadata.row_group(self.next_group);
            self.next_group += 1;
            if rows > skipped {
                let open = |chunk| Column::open(&self.source, chunk, rows, skipped);
                self.columns = group.columns().iter().map(open).collect::<Result<_>>()?;
                self.rows_left = rows - skipped;
                return Ok(None);
            }
            skipped -= rows;
        }
        Ok(Some(skipped))
    }
}

impl Decoder for ParquetRows {
    fn write_row(&mut self, out: &mut Json) -> Result<bool> {
        if self.rows_left == 0 {
            self.columns.iter_mut().try_for_each(Column::expect_end)?;
            if self.advance(0)?.is_some() {
                return Ok(false);
            }
        }
        self.columns.iter_mut().try_for_each(Column::expect_row)?;
        Assembler { columns: &mut self.columns, out }.write_present(&self.row)?;
        self.rows_left -= 1;
        Ok(true)
    }

    fn skip(&mut self, rows: u64) -> Result<u64> {
        let mut behind = 0;
        // The columns have read ahead, so an open group is opened again.
        if self.rows_left > 0 {
            self.next_group -= 1;
            behind = self.rows_in(self.next_group).unwrap_or_default() - self.rows_left;
        }
        let wanted = behind.saturating_add(rows);
        Ok(wanted - behind - self.advance(wanted)?.unwrap_or(0))
    }
}

/// A file ends with its footer, the footer's length and `PAR1`.
fn footer(source: &Source) -> Result<Vec<u8>> {
    let cut = || {
        let why = "the file has no Parquet footer, so it was cut short or is still being written";
        Fault::Refused(why.into())
    };
    let end = source.size.checked_sub(8).ok_or_else(cut)?;
    let [a, b, c, d, b'P', b'A', b'R', b'1'] = source.read(end, 8)?[..] else { return Err(cut()) };
    match u64::from(u32::from_le_bytes([a, b, c, d])) {
        length if length <= end.min(MAX_BLOCK) => source.read(end - length, length),
        _ => Err(Fault::damaged("its footer has an impossible length")),
    }
}

impl From<ParquetError> for Fault {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::NYI(what) => Self::Refused(format!("it cannot be decoded: {what}")),
            ParquetError::General(why) | ParquetError::EOF(why) => Self::Damaged(why),
            ParquetError::External(cause) => Self::damaged(cause),
            other => Self::damaged(other),
        }
    }
}
