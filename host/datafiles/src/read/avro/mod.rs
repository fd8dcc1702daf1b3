//! The rows of an Avro container file, in the JSON that the `avro` plugin gives.
//!
//! Apache's crate only decompresses the blocks. Its reader builds a tree of each row that can be
//! far larger than the row, cannot skip a block, and refuses schemas that other libraries write.

mod datum;
mod schema;
mod wire;

use std::sync::Arc;

use apache_avro::Codec;

use self::datum::Datum;
use self::schema::Schema;
use self::wire::Wire;
use super::input::Source;
use super::json::Json;
use super::{Decoder, Fault, MAX_BLOCK, Result};

/// The length of the marker that follows the header and each block.
const MARKER: u64 = 16;
/// The most bytes that a `long` takes.
const LONG: u64 = 10;

pub(super) struct AvroRows {
    file: Cursor,
    schema: Schema,
    codec: Codec,
    marker: Vec<u8>,
    /// The open block, decompressed, and how much of it has been decoded.
    block: Vec<u8>,
    decoded: usize,
    rows_left: u64,
}

impl AvroRows {
    pub fn open(source: Arc<Source>) -> Result<Self> {
        let mut file = Cursor { source, at: 4 };
        let (mut schema, mut codec) = (None, b"null".to_vec());
        loop {
            let count = file.long()?;
            if count == 0 {
                break;
            }
            if count < 0 {
                // The size of these entries, which is there for skipping them.
                file.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                match (&file.bytes()?[..], file.bytes()?) {
                    (b"avro.schema", value) => schema = Some(value),
                    (b"avro.codec", value) => codec = value,
                    _ => {}
                }
            }
        }
        let marker = file.take(MARKER)?;
        let schema = Schema::parse(&schema.ok_or_else(|| Fault::damaged("it has no schema"))?)
            .map_err(|why| Fault::Refused(format!("its schema cannot be used: {why}")))?;
        let name = String::from_utf8_lossy(&codec);
        let codec = name.parse().map_err(|_| {
            Fault::Refused(format!(
                "its codec is `{name:.40}`, and not null, deflate, snappy, zstandard, bzip2 or xz"
            ))
        })?;
        Ok(Self { file, schema, codec, marker, block: Vec::new(), decoded: 0, rows_left: 0 })
    }

    /// Opens the next block that has more than `skipped` rows left after the blocks before it.
    /// Returns how many of `skipped` were not in those blocks.
    fn open_block(&mut self, mut skipped: u64) -> Result<u64> {
        if self.decoded < self.block.len() {
            return Err(Fault::damaged("a block has more data than rows"));
        }
        (self.block, self.decoded) = (Vec::new(), 0);
        while self.file.at < self.file.source.size {
            let (rows, size) = (self.file.length()?, self.file.length()?);
            let mut data = Cursor { source: self.file.source.clone(), at: self.file.at };
            self.file.at = self.file.at.saturating_add(size);
            if self.file.take(MARKER)? != self.marker {
                return Err(Fault::damaged("a block does not end with the file's marker"));
            }
            // A block that says it has no rows is opened too, to see that this is so.
            if rows > skipped || (rows == 0 && size > 0) {
                self.block = data.take(size)?;
                self.codec.decompress(&mut self.block).map_err(Fault::damaged)?;
                self.rows_left = rows;
                break;
            }
            skipped -= rows;
        }
        Ok(skipped)
    }

    fn is_at_end(&self) -> bool {
        self.file.at == self.file.source.size && self.decoded == self.block.len()
    }
}

impl Decoder for AvroRows {
    fn write_row(&mut self, out: &mut Json) -> Result<bool> {
        while self.rows_left == 0 {
            if self.is_at_end() {
                return Ok(false);
            }
            self.open_block(0)?;
        }
        let mut datum = Datum::new(&self.schema, Wire(&self.block[self.decoded..]), out);
        datum.write(self.schema.root())?;
        self.decoded = self.block.len() - datum.wire.0.len();
        self.rows_left -= 1;
        Ok(true)
    }

    fn skip(&mut self, rows: u64) -> Result<u64> {
        let (mut left, mut unused) = (rows, Json::default());
        while left > 0 {
            if self.rows_left > 0 {
                unused.clear();
                self.write_row(&mut unused)?;
                left -= 1;
            } else if self.is_at_end() {
                break;
            } else {
                left = self.open_block(left)?;
            }
        }
        Ok(rows - left)
    }
}

/// A place in the file, outside the blocks' data.
struct Cursor {
    source: Arc<Source>,
    at: u64,
}

impl Cursor {
    fn long(&mut self) -> Result<i64> {
        let left = self.source.size.saturating_sub(self.at);
        let bytes = self.source.read(self.at, left.min(LONG))?;
        let mut wire = Wire(&bytes);
        let long = wire.long().map_err(|fault| if left < LONG { Source::cut() } else { fault })?;
        self.at += (bytes.len() - wire.0.len()) as u64;
        Ok(long)
    }

    fn length(&mut self) -> Result<u64> {
        self.long()?.try_into().map_err(|_| Fault::damaged("a length is negative"))
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        let length = self.length()?;
        self.take(length)
    }

    fn take(&mut self, length: u64) -> Result<Vec<u8>> {
        if length > MAX_BLOCK && length <= self.source.size {
            let why = "a block is larger than 512 MiB, the most that is read";
            return Err(Fault::Refused(why.into()));
        }
        self.source.read(self.at, length).inspect(|_| self.at += length)
    }
}
