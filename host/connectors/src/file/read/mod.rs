//! From a file's bytes to records.
//!
//! An input may have nothing for now (`WouldBlock`) and more later, so a [`Reader`] never blocks
//! and keeps what it has of a record until the rest comes.
//!
//! Each record has an *end*: the offset in the decoded text at which its content stops. Ends rise,
//! and are the same whenever the same bytes are read, so an end is a place to go on from.

mod csv;
mod csv_layout;
mod csv_row;
mod csv_sample;
mod csv_title;
mod decompress;
mod framed;
mod json;
mod lines;
mod rows;
mod text;
mod whole;

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use encoding_rs::Encoding;
use headrace_connector::units::Size;
use headrace_core::{
    Arrival, BatchBuilder, Blobs, Content, Position, RecordError, Room, attribute,
};
use headrace_datafiles::Format as RowFormat;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::csv_layout::CsvOptions;
pub use self::decompress::Compression;
pub(crate) use self::decompress::{Member, Members};
use self::framed::Framed;
pub(crate) use self::framed::content_of;
use self::rows::RowReader;

/// How a file is cut into records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// Each line that is not blank.
    #[default]
    Lines,
    /// Each element of a top-level array, or each of a run of values.
    Json,
    /// Each row, as a JSON object of strings.
    Csv,
    /// The file, byte for byte.
    Whole,
    /// Each line is a JSON object with a record's content, attributes, key and headers.
    Envelope,
    /// Each row of a Parquet file, as a JSON object.
    Parquet,
    /// Each record of an Avro container file, as JSON.
    Avro,
}

impl Format {
    /// Whether the file is text, which has an encoding and can be read while it grows.
    pub(crate) fn is_text(self) -> bool {
        !matches!(self, Self::Whole | Self::Parquet | Self::Avro)
    }
}

pub(crate) struct Options {
    pub format: Format,
    pub encoding: &'static Encoding,
    pub csv: CsvOptions,
    pub max_record: Size,
    pub blobs: Arc<dyn Blobs>,
}

impl Options {
    pub fn reader(&self, input: Box<dyn Read>) -> Box<dyn Reader> {
        match self.format {
            Format::Lines | Format::Envelope => Box::new(Framed::new(input, lines::Lines, self)),
            Format::Json => Box::new(Framed::new(input, json::Json::default(), self)),
            Format::Csv => Box::new(Framed::new(input, csv::Csv::new(self.csv.clone()), self)),
            Format::Whole => Box::new(whole::Whole::new(input, self.blobs.clone())),
            Format::Parquet => Box::new(RowReader::spooling(input, RowFormat::Parquet, self)),
            Format::Avro => Box::new(RowReader::spooling(input, RowFormat::Avro, self)),
        }
    }

    /// For input that is `file` after this compression has been undone. A format that is not read
    /// from start to end then needs no copy of a plain file.
    pub fn reader_of_file(
        &self,
        input: Box<dyn Read>,
        file: &File,
        compression: Compression,
    ) -> io::Result<Box<dyn Reader>> {
        let format = match (self.format, compression) {
            (Format::Parquet, Compression::None) => RowFormat::Parquet,
            (Format::Avro, Compression::None) => RowFormat::Avro,
            _ => return Ok(self.reader(input)),
        };
        Ok(Box::new(RowReader::in_place(input, file, format, self)?))
    }
}

pub(crate) trait Reader {
    /// Does a bounded amount of work. What it gathered before an error is good.
    fn read(&mut self, into: &mut Gather<'_>) -> Result<Status, Trouble>;

    /// Whether it has the start of a record, and waits for the rest.
    fn holds_part(&self) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    More,
    /// The input has nothing for now.
    Waiting,
    Ended,
}

/// Why the rest of a file cannot be read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Trouble {
    #[error("{0}")]
    Input(#[from] io::Error),
    #[error("line {line}: {message}")]
    Content { line: u64, message: String },
    /// Of a Parquet or Avro file. The message names the row, if there is one.
    #[error("{0}")]
    Rows(String),
    /// No fault of the file's.
    #[error("cannot keep a large record in the data directory: {0}")]
    Spool(io::Error),
}

/// What a file's records are labelled with.
pub(crate) struct Label {
    pub attributes: Vec<(&'static str, String)>,
    /// The file, as messages name it.
    pub shown: String,
}

/// The records of one arrival.
pub(crate) struct Gather<'a> {
    label: &'a Label,
    room: Room,
    /// Records that end before this are passed over.
    from: u64,
    first: Position,
    batch: BatchBuilder,
    positions: Vec<Position>,
    failed: Vec<(usize, RecordError)>,
}

impl<'a> Gather<'a> {
    /// What the flow adds to each record's bytes when it weighs a batch.
    const OVERHEAD: usize = 100;
    const MAX_BYTES: usize = 1024 * 1024;

    /// A record's position is `first`, plus how far after `from` it ends.
    pub fn new(label: &'a Label, room: Room, from: u64, first: Position) -> Self {
        let mut batch = BatchBuilder::default();
        for (name, value) in &label.attributes {
            batch.share(name, value);
        }
        let room = Room { bytes: room.bytes.min(Self::MAX_BYTES), ..room };
        Self { label, room, from, first, batch, positions: Vec::new(), failed: Vec::new() }
    }

    pub fn finish(self) -> Option<Arrival> {
        let next = Position(self.positions.last()?.0 + 1);
        let Self { batch, positions, failed, .. } = self;
        Some(Arrival { batch: batch.finish(), positions, next, failed, history: Vec::new() })
    }

    fn is_full(&self) -> bool {
        let records = self.batch.len();
        records >= self.room.records
            || (records > 0 && self.batch.bytes() + records * Self::OVERHEAD >= self.room.bytes)
    }

    fn wants(&self, end: u64) -> bool {
        end >= self.from
    }

    /// The caller pushes one record.
    #[inline]
    fn record(&mut self, end: u64) -> &mut BatchBuilder {
        self.positions.push(Position(self.first.0 + (end - self.from)));
        &mut self.batch
    }

    fn fail(&mut self, content: Content<'_>, end: u64, line: u64, why: &str) {
        let error = RecordError::invalid(format!("{}:{line}: {why}", self.label.shown));
        self.failed.push((self.batch.len(), error));
        self.record(end).push(content, None, None).number(attribute::FILE_LINE, line);
    }
}

#[cfg(test)]
mod tests;
