//! The pages of one column in one row group, with limits on the memory that they can take.

use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use super::delta::{has_too_many_lengths, needs_widening, varint};
use crate::MAX_ROW;
use crate::read::input::Source;
use crate::read::{Fault, MAX_BLOCK};

/// How many more data pages the column's reader may have. When there are none, it is told that
/// the column has ended, and returns what it has. So a batch never holds on to many large pages.
#[derive(Clone, Default)]
pub struct Allowance(Arc<AtomicUsize>);

impl Allowance {
    pub fn set(&self, pages: usize) {
        self.0.store(pages, Ordering::Relaxed);
    }

    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

pub struct Pages {
    inner: SerializedPageReader<PageBytes>,
    column: ColumnDescPtr,
    allowance: Allowance,
    /// The most values that a data page may say it has.
    max_values: u64,
    is_widened: bool,
}

impl Pages {
    pub fn new(
        source: Arc<Source>,
        chunk: &ColumnChunkMetaData,
        rows: u64,
        allowance: Allowance,
    ) -> Result<Self> {
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        if start < 0 || chunk.compressed_size() < 0 {
            return Err(general("it has an impossible place in the file"));
        }
        if chunk.file_path().is_some_and(|path| !path.is_empty()) {
            return Err(ParquetError::NYI("its data is in another file".into()));
        }
        let inner =
            SerializedPageReader::new(Arc::new(PageBytes(source)), chunk, rows as usize, None)?;
        // A list is decoded at once as far as its page goes, and each item is two bytes of JSON.
        let column = chunk.column_descr_ptr();
        let max_values = if column.max_rep_level() > 0 { MAX_ROW as u64 / 2 } else { rows };
        Ok(Self { inner, column, allowance, max_values, is_widened: needs_widening(chunk) })
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        if self.allowance.get() == 0 {
            return Ok(None);
        }
        let Some(page) = self.inner.get_next_page()? else { return Ok(None) };
        if self.is_widened && page.encoding() != Encoding::DELTA_BINARY_PACKED {
            return Err(general("a page has an encoding that the footer does not list"));
        }
        let max_values = if page.is_dictionary_page() {
            // Only the two booleans take less than a byte each.
            page.buffer().len().max(2) as u64
        } else {
            self.allowance.set(self.allowance.get() - 1);
            self.max_values
        };
        if u64::from(page.num_values()) > max_values || has_too_many_lengths(&page, &self.column) {
            return Err(general("a page has too many values"));
        }
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.inner.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.inner.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.inner.at_record_boundary()
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

/// The file, as the library reads pages from it: a header as a stream, and then its data at once.
struct PageBytes(Arc<Source>);

impl Length for PageBytes {
    fn len(&self) -> u64 {
        self.0.size
    }
}

impl ChunkReader for PageBytes {
    type T = BufReader<Header>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(BufReader::with_capacity(256, Header { source: self.0.clone(), start, at: start }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.0.read(start, length as u64).map(Bytes::from).map_err(|fault| general(text(fault)))
    }
}

/// The library takes as much memory as a page's header asks for, and has no limit to set. So the
/// size is checked here, as the header passes.
struct Header {
    source: Arc<Source>,
    start: u64,
    at: u64,
}

impl Read for Header {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.size.saturating_sub(self.at).min(buffer.len() as u64);
        let bytes = self.source.read(self.at, length).map_err(text).map_err(io::Error::other)?;
        if self.at == self.start && stated_size(&bytes).is_some_and(|size| size > MAX_BLOCK) {
            return Err(io::Error::other("a page is larger than 512 MiB, the most that is read"));
        }
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.at += length;
        Ok(bytes.len())
    }
}

/// A header is a Thrift struct that begins with the page's type and its size when decompressed.
fn stated_size(header: &[u8]) -> Option<u64> {
    let [0x15, _, 0x15, rest @ ..] = header else { return None };
    varint(&mut &*rest).map(|zigzag| zigzag >> 1)
}

fn general(why: impl Into<String>) -> ParquetError {
    ParquetError::General(why.into())
}

fn text(fault: Fault) -> String {
    let (Fault::Damaged(why) | Fault::Refused(why)) = fault;
    why
}
