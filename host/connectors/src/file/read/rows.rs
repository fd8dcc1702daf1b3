//! `format: parquet` and `format: avro`: each row as JSON. A row's end is its number.
//!
//! Parquet is read in any order, starting with its footer. So the input is first taken to its end.
//! For a plain file that only lets the source take its checksum, and the rows are read in place.
//! Anything else, such as a pipe or a compressed file, is kept in a spool and read from there.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

use headrace_core::{Blobs, Content, Spool, Spooled, attribute};
use headrace_datafiles::{Format, Input, Row, Rows, Unreadable};

use super::framed::content_of;
use super::text::CHUNK;
use super::{Gather, Options, Reader, Status, Trouble};

pub struct RowReader {
    format: Format,
    max_record: usize,
    blobs: Arc<dyn Blobs>,
    stage: Stage,
}

enum Stage {
    Receiving { input: Box<dyn Read>, store: Store, piece: Vec<u8> },
    Decoding(Rows),
    Ended,
}

/// Where the bytes will be once the input has ended.
enum Store {
    InPlace(Unchanged),
    Spool(Spool),
}

impl RowReader {
    pub fn spooling(input: Box<dyn Read>, format: Format, options: &Options) -> Self {
        Self::new(input, Store::Spool(Spool::new(options.blobs.clone())), format, options)
    }

    /// `input` has the bytes of `file`.
    pub fn in_place(
        input: Box<dyn Read>,
        file: &File,
        format: Format,
        options: &Options,
    ) -> io::Result<Self> {
        let file = Unchanged { file: file.try_clone()?, before: file.metadata()?, size: 0 };
        Ok(Self::new(input, Store::InPlace(file), format, options))
    }

    fn new(input: Box<dyn Read>, store: Store, format: Format, options: &Options) -> Self {
        Self {
            format,
            max_record: options.max_record.as_usize(),
            blobs: options.blobs.clone(),
            stage: Stage::Receiving { input, store, piece: Vec::new() },
        }
    }

    fn open(&self, store: Store, into: &Gather<'_>) -> Result<Rows, Trouble> {
        let mut rows = match store {
            Store::InPlace(file) => Rows::open(file, self.format, self.max_record)?,
            Store::Spool(spool) => {
                let spooled = Kept(spool.finish().map_err(Trouble::Spool)?);
                Rows::open(spooled, self.format, self.max_record)?
            }
        };
        rows.skip(into.from.saturating_sub(1))?;
        Ok(rows)
    }
}

impl Reader for RowReader {
    fn read(&mut self, into: &mut Gather<'_>) -> Result<Status, Trouble> {
        if let Stage::Receiving { input, store, piece } = &mut self.stage {
            match store.receive(input, piece)? {
                Status::Ended => {}
                status => return Ok(status),
            }
        }
        let mut rows = match std::mem::replace(&mut self.stage, Stage::Ended) {
            Stage::Receiving { store, .. } => self.open(store, into)?,
            Stage::Decoding(rows) => rows,
            Stage::Ended => return Ok(Status::Ended),
        };
        while !into.is_full() {
            match rows.next_row()? {
                Some(row) => push(&row, &self.blobs, into).map_err(Trouble::Spool)?,
                None => return Ok(Status::Ended),
            }
        }
        self.stage = Stage::Decoding(rows);
        Ok(Status::More)
    }

    fn holds_part(&self) -> bool {
        !matches!(self.stage, Stage::Ended)
    }
}

fn push(row: &Row<'_>, blobs: &Arc<dyn Blobs>, into: &mut Gather<'_>) -> io::Result<()> {
    let Some(why) = row.invalid else {
        let record = into.record(row.number).push(Content::Bytes(row.json), None, None);
        record.number(attribute::FILE_LINE, row.number);
        return Ok(());
    };
    let mut spool = Spool::new(blobs.clone());
    spool.write_all(row.json)?;
    into.fail(content_of(&spool.finish()?), row.number, row.number, why);
    Ok(())
}

impl Store {
    fn receive(&mut self, input: &mut dyn Read, piece: &mut Vec<u8>) -> Result<Status, Trouble> {
        piece.clear();
        let status = match input.take(CHUNK as u64).read_to_end(piece) {
            Ok(CHUNK) => Status::More,
            Ok(_) => Status::Ended,
            Err(error) if error.kind() == ErrorKind::WouldBlock => Status::Waiting,
            Err(error) => return Err(error.into()),
        };
        match self {
            Self::InPlace(file) => file.size += piece.len() as u64,
            Self::Spool(spool) => spool.write_all(piece).map_err(Trouble::Spool)?,
        }
        Ok(status)
    }
}

/// A file whose reads fail once it has been written to, so that no row mixes two versions of it.
struct Unchanged {
    file: File,
    before: Metadata,
    /// How much of it the input had.
    size: u64,
}

impl Input for Unchanged {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size)
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let filled = self.file.fill(buffer, offset);
        let now = self.file.metadata()?;
        if now.len() != self.before.len() || now.modified()? != self.before.modified()? {
            return Err(io::Error::other("it changed while it was being read"));
        }
        filled
    }
}

struct Kept(Spooled);

impl Input for Kept {
    fn size(&self) -> io::Result<u64> {
        Ok(content_of(&self.0).size())
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        content_of(&self.0).reader(offset).read_exact(buffer)
    }
}

impl From<Unreadable> for Trouble {
    fn from(unreadable: Unreadable) -> Self {
        match unreadable {
            Unreadable::Io(error) => Self::Input(error),
            Unreadable::Content(message) => Self::Rows(message),
        }
    }
}
