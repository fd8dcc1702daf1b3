//! Records one after another, in a file or on standard output.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use headrace_core::{Content, Record};

use super::SinkFormat;
use super::journal::Journaled;
use crate::{Context, Delivery, Sink, envelope};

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

    fn append(&mut self, deliveries: &[Delivery]) -> io::Result<()> {
        let format = self.format;
        let write_all = |out: &mut dyn Write| {
            let weight: usize = deliveries.iter().map(|delivery| delivery.batch().weight()).sum();
            let mut out = BufWriter::with_capacity(weight.clamp(64 * 1024, BUFFER), out);
            let mut records = deliveries.iter().flat_map(|delivery| delivery.batch().iter());
            records.try_for_each(|record| write_record(record, format, &mut out))?;
            out.flush()
        };
        let Some(target) = &mut self.target else {
            // The lock keeps two sinks' lines apart. Rust's own handle would write line by line.
            let stdout = io::stdout().lock();
            let mut file = File::from(stdout.as_fd().try_clone_to_owned()?);
            write_all(&mut file)?;
            return if file.metadata()?.is_file() { file.sync_data() } else { Ok(()) };
        };
        target.append(write_all)
    }
}

impl Sink for AppendSink {
    fn write(&mut self, mut deliveries: Vec<Delivery>) {
        let outcome = self.append(&deliveries).map_err(|error| match &self.target {
            Some(target) => format!("cannot write {}: {error}", target.path().display()),
            None => {
                self.reader_left = error.kind() == ErrorKind::BrokenPipe;
                format!("cannot write to standard output: {error}")
            }
        });
        for delivery in &mut deliveries {
            match &outcome {
                Ok(()) => delivery.written(0..delivery.batch().len()),
                Err(reason) => delivery.unavailable(reason, None),
            }
        }
    }

    fn closed(&self) -> Option<&str> {
        self.reader_left.then_some("standard output was closed")
    }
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
