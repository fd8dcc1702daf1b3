//! One file of an archive, while its records are read.
//!
//! A record's *end* is the same whenever the file is read: the number of a row, or the offset in the
//! text at which a line stops.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Context as _;
use headrace_archive::ENVELOPE_ENDING;
use headrace_core::{
    Arrival, BatchBuilder, Content, Position, RecordError, RollId, Room, attribute,
};
use headrace_datafiles::{self as datafiles, Rows};

use super::{ArchiveFormat, ArchiveSource};
use crate::file::read::{Compression, CsvOptions, Format, Gather, Label, Options, Reader, Status};

/// How many times its own size a compressed file may expand to, as in the `file` source.
const MAX_EXPANSION: u64 = 1100;
/// The same for a file that a sink has written, which must be read back even if its records are all alike.
const MAX_OWN_EXPANSION: u64 = 100_000;

pub struct OpenFile {
    label: Label,
    records: Records,
    /// The records that end before this have been read.
    pub next: u64,
}

enum Records {
    Text(Box<dyn Reader>),
    Rows(Box<Rows>),
}

impl OpenFile {
    /// Passes over the records that end before `from`.
    pub fn new(source: &ArchiveSource, name: &str, file: File, from: u64) -> anyhow::Result<Self> {
        let shown = format!("{}/{name}", source.url);
        let (folder, own_name) = shown.rsplit_once('/').context("it has no name")?;
        let mut start = [0; 8];
        let length = file.read_at(&mut start, 0)?;
        let format = source.format.unwrap_or_else(|| format_of(own_name, &start[..length]));
        let rows = |format, file| {
            let mut rows = Rows::open(file, format, source.max_record.as_usize())?;
            rows.skip(from.saturating_sub(1))?;
            anyhow::Ok(Records::Rows(Box::new(rows)))
        };
        let text = |format, file: File| {
            let options = Options {
                format,
                encoding: encoding_rs::UTF_8,
                csv: CsvOptions { delimiter: Some(b','), header_line: Some(1), columns: None },
                multiline: None,
                max_record: source.max_record,
                blobs: source.blobs.clone(),
            };
            let expansion =
                if RollId::of_name(own_name).is_some() { MAX_OWN_EXPANSION } else { MAX_EXPANSION };
            let input = Compression::of_name(Path::new(own_name)).decode(file, expansion)?;
            anyhow::Ok(Records::Text(options.reader(input)))
        };
        let records = match format {
            ArchiveFormat::Parquet => rows(datafiles::Format::Parquet, file),
            ArchiveFormat::Avro => rows(datafiles::Format::Avro, file),
            ArchiveFormat::Lines => text(Format::Lines, file),
            ArchiveFormat::Envelope => text(Format::Envelope, file),
            ArchiveFormat::Csv => text(Format::Csv, file),
        }?;
        let attributes =
            vec![(attribute::FILENAME, own_name.into()), (attribute::PATH, folder.into())];
        Ok(Self { label: Label { attributes, shown }, records, next: from })
    }

    /// Reads some records, whose positions are their ends, and says whether the file has more. Those
    /// that come with an error are good.
    pub fn read(&mut self, room: Room) -> (Option<Arrival>, anyhow::Result<bool>) {
        let (arrival, has_more) = match &mut self.records {
            Records::Text(reader) => {
                let mut gather = Gather::new(&self.label, room, self.next, Position(self.next));
                let status = reader.read(&mut gather);
                (gather.finish(), status.map(|it| it != Status::Ended).map_err(Into::into))
            }
            Records::Rows(rows) => read_rows(rows, &self.label, room),
        };
        self.next = arrival.as_ref().map_or(self.next, |arrival| arrival.next.0);
        (arrival, has_more)
    }
}

fn format_of(name: &str, start: &[u8]) -> ArchiveFormat {
    let name = name.to_ascii_lowercase();
    let is_compressed = Compression::of_name(Path::new(&name)) != Compression::None;
    let name = name.rsplit_once('.').filter(|_| is_compressed).map_or(&*name, |(stem, _)| stem);
    match datafiles::Format::of_content(start) {
        _ if name.ends_with(ENVELOPE_ENDING) => ArchiveFormat::Envelope,
        _ if name.ends_with(".jsonl") => ArchiveFormat::Lines,
        _ if name.ends_with(".csv") => ArchiveFormat::Csv,
        Some(datafiles::Format::Parquet) => ArchiveFormat::Parquet,
        Some(datafiles::Format::Avro) => ArchiveFormat::Avro,
        None if name.ends_with(".parquet") => ArchiveFormat::Parquet,
        None if name.ends_with(".avro") => ArchiveFormat::Avro,
        None => ArchiveFormat::Lines,
    }
}

fn read_rows(
    rows: &mut Rows,
    label: &Label,
    room: Room,
) -> (Option<Arrival>, anyhow::Result<bool>) {
    let (mut batch, mut positions, mut failed) = (BatchBuilder::default(), Vec::new(), Vec::new());
    label.attributes.iter().for_each(|(name, value)| _ = batch.share(name, value));
    let has_more = loop {
        if batch.len() >= room.records || batch.bytes() >= room.bytes.max(1) {
            break Ok(true);
        }
        let row = match rows.next_row() {
            Ok(Some(row)) => row,
            Ok(None) => break Ok(false),
            Err(error) => break Err(error.into()),
        };
        if let Some(why) = row.invalid {
            let error = RecordError::invalid(format!("{}:{}: {why}", label.shown, row.number));
            failed.push((batch.len(), error));
        }
        batch.push(Content::Bytes(row.json), None, None).number(attribute::FILE_LINE, row.number);
        positions.push(Position(row.number));
    };
    let next = positions.last().map(|last: &Position| Position(last.0 + 1));
    let arrival =
        |next| Arrival { batch: batch.finish(), positions, next, failed, history: Vec::new() };
    (next.map(arrival), has_more)
}
