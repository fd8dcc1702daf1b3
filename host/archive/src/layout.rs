//! What a file looks like: from a record to the bytes in the spool, and from those to the file.

use std::io::{self, BufWriter, IntoInnerError, Write};

use flate2::write::GzEncoder;
use headrace_connector::envelope;
use headrace_core::{Record, RecordError};
use headrace_datafiles::{Checker, Columns, ParquetWriter};

use crate::config::{Compression, Formulas};
use crate::csv;

/// How the name of a file of envelopes ends, before the ending of its compression.
pub const ENVELOPE_ENDING: &str = ".envelope.jsonl";
/// A record is held in memory whole, when it is spooled and when it is written.
const LARGEST_RECORD: u64 = 64 << 20;
const BUFFER: usize = 256 << 10;

#[derive(PartialEq)]
pub struct Layout {
    pub encoding: Encoding,
    pub compression: Compression,
}

#[derive(PartialEq)]
pub enum Encoding {
    Lines,
    Envelope,
    Csv(Columns, Formulas),
    Parquet(Columns),
}

/// Why a record was not encoded.
pub enum Unencoded {
    Refused(RecordError),
    /// Its content could not be read from the data directory, which is no fault of its own.
    Unreadable(io::Error),
}

/// Takes the spooled bytes of one record.
pub type Visitor<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<()>;

impl Layout {
    pub fn checker(&self) -> Option<Checker> {
        match &self.encoding {
            Encoding::Csv(columns, _) | Encoding::Parquet(columns) => Some(Checker::new(columns)),
            Encoding::Lines | Encoding::Envelope => None,
        }
    }

    /// Appends what the spool keeps of a record. A record that passes here can be written to a file.
    pub fn encode(
        &self,
        record: Record<'_>,
        checker: Option<&mut Checker>,
        out: &mut Vec<u8>,
    ) -> Result<(), Unencoded> {
        let refuse = |why: &str| Unencoded::Refused(RecordError::invalid(why));
        if record.content().size() > LARGEST_RECORD {
            return Err(refuse(
                "the record has more than 64 MiB, which is the most for an archive",
            ));
        }
        if matches!(self.encoding, Encoding::Envelope) {
            envelope::write(record, out).map_err(Unencoded::Unreadable)?;
            out.push(b'\n');
            return Ok(());
        }
        let content = record.content().load().map_err(Unencoded::Unreadable)?;
        let content = content.ok_or_else(|| {
            refuse("the record is a tombstone, which only `format: envelope` can keep")
        })?;
        if let Some(checker) = checker {
            checker.check(&content).map_err(|invalid| refuse(&invalid.to_string()))?;
        }
        if let Encoding::Csv(columns, formulas) = &self.encoding {
            let written = csv::write_row(&content, columns, *formulas, out);
            return written
                .map_err(|error| refuse(&format!("the record is not a JSON object: {error}")));
        }
        out.extend_from_slice(&content);
        if matches!(self.encoding, Encoding::Lines) && !content.ends_with(b"\n") {
            out.push(b'\n');
        }
        Ok(())
    }

    /// Writes a whole file, with the records that `records` shows to its visitor.
    pub fn write_file(
        &self,
        out: &mut (impl Write + Send + ?Sized),
        records: impl FnOnce(Visitor<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        if let Encoding::Parquet(columns) = &self.encoding {
            let compression = match self.compression {
                Compression::None => headrace_datafiles::Compression::None,
                Compression::Gzip => headrace_datafiles::Compression::Gzip,
                Compression::Zstd => headrace_datafiles::Compression::Zstd,
            };
            let mut writer = ParquetWriter::new(out, columns, compression)?;
            // The cause is left out, since it may quote a sensitive record.
            let damaged = |_| io::Error::other("a record was damaged in the data directory");
            records(&mut |json| writer.push(json).map_err(damaged))?;
            return writer.finish().map(drop);
        }
        match self.compression {
            Compression::None => self.write_text(out, records).map(drop),
            Compression::Gzip => {
                let encoder = GzEncoder::new(out, flate2::Compression::default());
                self.write_text(encoder, records)?.finish().map(drop)
            }
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                self.write_text(encoder, records)?.finish().map(drop)
            }
        }
    }

    pub fn ending(&self) -> String {
        let format = match self.encoding {
            Encoding::Parquet(_) => return ".parquet".into(),
            Encoding::Lines => ".jsonl",
            Encoding::Envelope => ENVELOPE_ENDING,
            Encoding::Csv(..) => ".csv",
        };
        match self.compression {
            Compression::None => format.into(),
            Compression::Gzip => format!("{format}.gz"),
            Compression::Zstd => format!("{format}.zst"),
        }
    }

    fn write_text<W: Write>(
        &self,
        out: W,
        records: impl FnOnce(Visitor<'_>) -> io::Result<()>,
    ) -> io::Result<W> {
        let mut out = BufWriter::with_capacity(BUFFER, out);
        if let Encoding::Csv(columns, formulas) = &self.encoding {
            let mut header = Vec::new();
            csv::write_header(columns, *formulas, &mut header);
            out.write_all(&header)?;
        }
        records(&mut |line| out.write_all(line))?;
        out.into_inner().map_err(IntoInnerError::into_error)
    }
}
