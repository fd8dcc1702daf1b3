//! Records one after another, in a file or on standard output.

use std::io::{self, BufReader, BufWriter, ErrorKind, IntoInnerError, Read, Write};
use std::path::PathBuf;

use headrace_connector::{Context, Delivery, Sink, envelope};
use headrace_core::{Content, Record};

use super::journal::Journaled;
use super::{SinkFormat, stdout};

const BUFFER: usize = 1024 * 1024;

pub struct AppendSink {
    /// `None` for standard output.
    target: Option<Journaled>,
    format: SinkFormat,
    reader_left: bool,
}

impl AppendSink {
    pub fn new(path: Option<PathBuf>, format: SinkFormat, context: &Context) -> Self {
        Self { target: path.map(|path| Journaled::new(path, context)), format, reader_left: false }
    }

    /// Writes so many of the first records of each delivery.
    fn append(&mut self, deliveries: &[Delivery], counts: &[usize]) -> io::Result<()> {
        let format = self.format;
        let write_all = |out: &mut dyn Write| {
            let weight: usize = deliveries.iter().map(|delivery| delivery.batch().weight()).sum();
            let mut out = BufWriter::with_capacity(weight.clamp(64 * 1024, BUFFER), out);
            for (delivery, &count) in deliveries.iter().zip(counts) {
                let mut records = delivery.batch().iter().take(count);
                records.try_for_each(|record| write_record(record, format, &mut out))?;
            }
            out.into_inner().map(drop).map_err(IntoInnerError::into_error)
        };
        match &mut self.target {
            _ if counts.iter().all(|&count| count == 0) => Ok(()),
            Some(target) => target.append(write_all),
            None => stdout::append(write_all),
        }
    }
}

impl Sink for AppendSink {
    fn write(&mut self, mut deliveries: Vec<Delivery>) {
        let counts: Vec<_> = deliveries.iter_mut().map(count_readable).collect();
        let outcome = self.append(&deliveries, &counts).map_err(|error| match &self.target {
            Some(target) => format!("cannot write {}: {error}", target.path().display()),
            None => {
                self.reader_left = error.kind() == ErrorKind::BrokenPipe;
                format!("cannot write to standard output: {error}")
            }
        });
        for (delivery, count) in deliveries.iter_mut().zip(counts) {
            match &outcome {
                Ok(()) => delivery.written(0..count),
                Err(reason) => delivery.unavailable(reason, None),
            }
        }
    }

    fn closed(&self) -> Option<&str> {
        self.reader_left.then_some("standard output was closed")
    }
}

/// How many records come before the first one whose content file is damaged. The sink waits at that
/// one. Content files are read through beforehand, because a pipe cannot take back half a record.
fn count_readable(delivery: &mut Delivery) -> usize {
    let damaged = delivery.batch().iter().enumerate().find_map(|(row, record)| {
        let Content::Blob(blob) = record.content() else { return None };
        let mut content = BufReader::with_capacity(BUFFER, blob.reader(0));
        Some((row, io::copy(&mut content, &mut io::sink()).err()?))
    });
    let Some((row, error)) = damaged else { return delivery.batch().len() };
    delivery.unavailable(&error.to_string(), None);
    row
}

fn write_record(record: Record<'_>, format: SinkFormat, out: &mut impl Write) -> io::Result<()> {
    let content = record.content();
    let last = match content {
        _ if format == SinkFormat::Envelope => envelope::write(record, out).map(|()| None)?,
        Content::Bytes(bytes) => out.write_all(bytes).map(|()| bytes.last().copied())?,
        _ => {
            io::copy(&mut content.reader(0), out)?;
            let mut last = Vec::new();
            content.reader(content.size().saturating_sub(1)).read_to_end(&mut last)?;
            last.pop()
        }
    };
    if format == SinkFormat::Whole || last == Some(b'\n') { Ok(()) } else { out.write_all(b"\n") }
}
