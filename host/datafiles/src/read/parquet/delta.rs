//! Two things about the delta encoding that the library does not cope with.

use std::sync::Arc;

use parquet::basic::{self, Encoding};
use parquet::column::page::Page;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, Type};

/// Whether the column has 32-bit integers, all in this encoding.
///
/// DuckDB works out their deltas in 64 bits, and the library refuses those that need more than 32.
/// So they are decoded as 64-bit integers. Their low halves are right whichever way they were made.
pub fn needs_widening(chunk: &ColumnChunkMetaData) -> bool {
    let mut of_values = chunk.encodings().filter(|encoding| *encoding != Encoding::RLE);
    chunk.column_type() == basic::Type::INT32
        && of_values.next() == Some(Encoding::DELTA_BINARY_PACKED)
        && of_values.next().is_none()
}

pub fn widened(column: &ColumnDescriptor) -> Result<ColumnDescPtr> {
    let wide = Arc::new(Type::primitive_type_builder(column.name(), basic::Type::INT64).build()?);
    let (definition, repetition) = (column.max_def_level(), column.max_rep_level());
    Ok(Arc::new(ColumnDescriptor::new(wide, definition, repetition, column.path().clone())))
}

/// Whether a page of strings has more lengths than values. Other damage is left for the library.
///
/// The library takes memory for as many lengths as the data says it has. One damaged number there
/// can ask for terabytes, and an allocation that fails ends the process.
pub fn has_too_many_lengths(page: &Page, column: &ColumnDescriptor) -> bool {
    let lists = match page.encoding() {
        Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
        // The prefixes' lengths, and then the suffixes'.
        Encoding::DELTA_BYTE_ARRAY => 2,
        _ => return false,
    };
    let Some(mut data) = values_of(page, column) else { return false };
    for _ in 0..lists {
        match Header::take(&mut data) {
            Some(header) if header.count > page.num_values().into() => return true,
            Some(header) if header.skip_blocks(&mut data).is_some() => {}
            _ => break,
        }
    }
    false
}

/// What follows the page's levels.
fn values_of<'a>(page: &'a Page, column: &ColumnDescriptor) -> Option<&'a [u8]> {
    let mut data = &page.buffer()[..];
    if let Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } = page {
        return data.get(*def_levels_byte_len as usize + *rep_levels_byte_len as usize..);
    }
    for highest_level in [column.max_rep_level(), column.max_def_level()] {
        if highest_level > 0 {
            let (length, rest) = data.split_first_chunk()?;
            data = rest.get(u32::from_le_bytes(*length) as usize..)?;
        }
    }
    Some(data)
}

struct Header {
    block_size: u64,
    miniblocks: u64,
    count: u64,
}

impl Header {
    fn take(data: &mut &[u8]) -> Option<Self> {
        Some(Self { block_size: varint(data)?, miniblocks: varint(data)?, count: varint(data)? })
    }

    /// The first value comes alone. A block is a number, a bit width for each miniblock, and those
    /// miniblocks that have values.
    fn skip_blocks(&self, data: &mut &[u8]) -> Option<()> {
        let per_miniblock = self.block_size.checked_div(self.miniblocks)?;
        varint(data)?;
        let mut left = self.count.saturating_sub(1);
        while left > 0 {
            varint(data)?;
            for &width in data.split_off(..self.miniblocks as usize)? {
                if left > 0 {
                    data.split_off(..(per_miniblock.checked_mul(width.into())? / 8) as usize)?;
                    left = left.saturating_sub(per_miniblock);
                }
            }
        }
        Some(())
    }
}

pub fn varint(data: &mut &[u8]) -> Option<u64> {
    let last = data.iter().take(10).position(|byte| *byte < 0x80)?;
    let bytes = data.split_off(..=last)?;
    Some(bytes.iter().rfold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f)))
}
