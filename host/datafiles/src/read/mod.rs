//! From a Parquet or Avro container file to JSON, a row at a time.
//!
//! A file is not trusted. Each size that it states is checked before memory is taken for it, and a
//! row is given only when it has been decoded to its end.

mod avro;
mod input;
mod json;
mod parquet;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{fmt, io};

use self::avro::AvroRows;
pub use self::input::Input;
use self::input::Source;
use self::json::Json;
use self::parquet::ParquetRows;

/// The most that is decompressed at once: a page of Parquet, or a block of Avro.
const MAX_BLOCK: u64 = 512 * 1024 * 1024;
/// How deep values may nest, which keeps the decoders within their stack.
const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Parquet,
    Avro,
}

impl Format {
    /// By a file's first bytes, of which 8 are enough. No text is taken for either format.
    pub fn of_content(start: &[u8]) -> Option<Self> {
        match start {
            // A page's header or the footer follows the mark, and both begin with this byte.
            [b'P', b'A', b'R', b'1', 0x15, ..] => Some(Self::Parquet),
            [b'O', b'b', b'j', 1, ..] => Some(Self::Avro),
            _ => None,
        }
    }

    /// What to tell someone who reads such a file as another format.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Parquet => "this is a Parquet file: set `format: parquet`",
            Self::Avro => "this is an Avro container file: set `format: avro`",
        }
    }
}

/// Why the rest of a file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// The input failed, which is no fault of what is in it.
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Content(String),
}

/// What stops a decoder.
#[derive(Clone, Debug)]
enum Fault {
    /// The file breaks the rules of its format.
    Damaged(String),
    /// It has another format, or passes a limit. The text stands by itself.
    Refused(String),
}

impl Fault {
    fn damaged(why: impl fmt::Display) -> Self {
        Self::Damaged(why.to_string())
    }

    fn too_deep() -> Self {
        Self::Refused(format!("its values nest more than {MAX_DEPTH} deep"))
    }
}

type Result<T = (), E = Fault> = std::result::Result<T, E>;

trait Decoder: Send {
    /// Returns false at the end of the file.
    fn write_row(&mut self, out: &mut Json) -> Result<bool>;

    /// Returns how many there were to skip.
    fn skip(&mut self, rows: u64) -> Result<u64>;
}

pub struct Row<'a> {
    /// It counts from 1, so it is also what to skip in order to go on after this row.
    pub number: u64,
    pub json: &'a [u8],
    /// Set if the row must go to `failure`, such as for being larger than `max_record`.
    pub invalid: Option<&'a str>,
}

/// The rows of a file, as JSON.
pub struct Rows {
    source: Arc<Source>,
    /// A decoder that has failed is not used again.
    decoder: Result<Box<dyn Decoder>>,
    max_record: usize,
    /// How many rows have been given or skipped.
    done: u64,
    json: Json,
}

impl Rows {
    pub fn open(
        input: impl Input + 'static,
        format: Format,
        max_record: usize,
    ) -> Result<Self, Unreadable> {
        let source = Arc::new(Source::new(Box::new(input))?);
        let decoder = without_panic(|| open_decoder(&source, format))
            .map_err(|fault| explain(&source, fault, None))?;
        Ok(Self { source, decoder: Ok(decoder), max_record, done: 0, json: Json::default() })
    }

    /// Passes over the next `rows` rows, or as many as are left.
    pub fn skip(&mut self, rows: u64) -> Result<(), Unreadable> {
        self.done += self.decode(|decoder, _| decoder.skip(rows))?;
        Ok(())
    }

    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, Unreadable> {
        self.json.clear();
        if !self.decode(|decoder, json| decoder.write_row(json))? {
            return Ok(None);
        }
        self.done += 1;
        if self.json.bytes.len() > self.max_record {
            let [size, limit] = [self.json.bytes.len(), self.max_record]
                .map(|bytes| bytesize::ByteSize(bytes as u64).display().iec());
            self.json.invalidate(format_args!(
                "the row is {size} as JSON, larger than `max-record`, which is {limit}"
            ));
        }
        let Json { bytes, invalid } = &self.json;
        Ok(Some(Row { number: self.done, json: bytes, invalid: invalid.as_deref() }))
    }

    fn decode<T>(
        &mut self,
        step: impl FnOnce(&mut dyn Decoder, &mut Json) -> Result<T>,
    ) -> Result<T, Unreadable> {
        let outcome = match &mut self.decoder {
            Ok(decoder) => without_panic(|| step(&mut **decoder, &mut self.json)),
            Err(fault) => Err(fault.clone()),
        };
        outcome.map_err(|fault| {
            self.decoder = Err(fault.clone());
            explain(&self.source, fault, Some(self.done + 1))
        })
    }
}

fn open_decoder(source: &Arc<Source>, format: Format) -> Result<Box<dyn Decoder>> {
    let start = source.read(0, source.size.min(8))?;
    let why = match (format, Format::of_content(&start)) {
        (Format::Parquet, _) if start.starts_with(b"PAR1") => {
            return Ok(Box::new(ParquetRows::open(source.clone())?));
        }
        (Format::Avro, Some(Format::Avro)) => return Ok(Box::new(AvroRows::open(source.clone())?)),
        (_, Some(other)) => other.advice(),
        _ if start.is_empty() => "the file is empty, so it lacks even its schema",
        (Format::Parquet, _) if start.starts_with(b"PARE") => "encrypted Parquet is not supported",
        (Format::Parquet, _) => "this is not a Parquet file: it does not begin with `PAR1`",
        (Format::Avro, _) => {
            "this is not an Avro container file: it does not begin with `Obj`. The `avro` plugin \
             reads single Avro records"
        }
    };
    Err(Fault::Refused(why.into()))
}

/// The parquet crate panics on some damaged files, and one file must not stop the host.
fn without_panic<T>(step: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(step))
        .unwrap_or_else(|_| Err(Fault::damaged("its data cannot be decoded")))
}

fn explain(source: &Source, fault: Fault, row: Option<u64>) -> Unreadable {
    if let Some(error) = source.take_error() {
        return Unreadable::Io(error);
    }
    let place = row.map(|row| format!("row {row}: ")).unwrap_or_default();
    Unreadable::Content(match fault {
        Fault::Damaged(why) => format!("{place}the file is damaged: {why}"),
        Fault::Refused(why) => format!("{place}{why}"),
    })
}
