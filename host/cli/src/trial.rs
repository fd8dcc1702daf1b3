//! Runs one plugin over a sample and shows what comes out, for `try` and `dev`.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use headrace_connector::envelope;
use headrace_core::{Batch, Content, FAILURE, Record, SUCCESS, attribute};
use headrace_plan::{PluginSource, open_sandbox};
use headrace_sandbox::sanitize;

use crate::exit::{OrBadInput, Outcome, Status};

/// How much of a failed record is shown beside its error.
const EXCERPT: usize = 200;

#[derive(Clone, Default, clap::Args)]
pub struct Trial {
    /// The name of a bundled plugin, the path of a .wasm file, or an oci:// reference
    pub plugin: String,
    /// A property of the plugin
    #[arg(long, value_name = "KEY=VALUE")]
    pub with: Vec<String>,
    /// A setting of the node, as in a flow file: allow, batch, partition-by, event-time and so on
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// A table for the plugin to read: a YAML or JSON file with a map from each key to its row
    #[arg(long, value_name = "NAME=FILE")]
    pub table: Vec<String>,
    /// How the input is cut into records: lines, json, csv, whole or envelope [default: lines, or
    /// envelope for what `tap --json` prints]
    #[arg(long, value_name = "FORMAT")]
    pub input: Option<String>,
    /// How records are printed
    #[arg(long, value_name = "FORMAT", default_value = "lines")]
    pub output: Output,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    /// Only the content
    #[default]
    Lines,
    /// A JSON object with the content, key, headers, timestamp and attributes
    Envelope,
}

impl Trial {
    /// `sample` is a file, or `-` for standard input.
    pub fn run(&self, sample: &Path) -> Outcome {
        let plugin = PluginSource::new(&self.plugin, Path::new(""));
        let input = (&*sample.to_string_lossy(), self.input.as_deref());
        let trial = headrace_testkit::Trial::new(
            &open_sandbox()?,
            plugin,
            &self.with,
            &self.set,
            &self.table,
            input,
        )
        .or_bad_input()?;
        let mut status = Status::Done;
        let mut printer = Printer { output: self.output, last_error: String::new() };
        let result = trial.run(|relationship, batch| {
            if relationship == FAILURE {
                status = Status::Failed;
            }
            printer.print(relationship, batch)
        });
        match result {
            Err(error) if !is_broken_pipe(&error) => Err(error.into()),
            _ => Ok(status),
        }
    }
}

struct Printer {
    output: Output,
    /// Records that fail in the same way are listed under one copy of the error.
    last_error: String,
}

impl Printer {
    fn print(&mut self, relationship: &str, batch: &Batch) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        for record in batch.iter() {
            // A tombstone has no line of its own, and an empty one would hide it.
            let has_line = self.output == Output::Envelope || record.content() != Content::Null;
            if relationship == SUCCESS && has_line {
                self.write(record, &mut out)?;
                writeln!(out)?;
            } else {
                out.flush()?;
                writeln!(io::stderr(), "{}", self.describe(relationship, record)?)?;
            }
        }
        out.flush()
    }

    fn write(&self, record: Record<'_>, out: &mut impl Write) -> io::Result<()> {
        match (self.output, record.content()) {
            (Output::Envelope, _) => envelope::write(record, out),
            (Output::Lines, Content::Null) => out.write_all(b"(tombstone)"),
            (Output::Lines, content) => io::copy(&mut content.reader(0), out).map(drop),
        }
    }

    fn describe(&mut self, relationship: &str, record: Record<'_>) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.write(record, &mut bytes)?;
        let text = sanitize(&String::from_utf8_lossy(&bytes));
        if relationship != FAILURE || self.output == Output::Envelope {
            self.last_error.clear();
            return Ok(format!("{relationship}: {text}"));
        }
        let [kind, message] = [attribute::ERROR_KIND, attribute::ERROR_MESSAGE]
            .map(|name| sanitize(&record.attribute(name).unwrap_or_default()));
        let origin =
            record.origin().map_or("record".to_owned(), |origin| sanitize(&origin.to_string()));
        let (excerpt, rest) = text.split_at(text.floor_char_boundary(EXCERPT));
        let more = if rest.is_empty() { "" } else { "…" };
        let error = format!("{FAILURE}: {kind}: {message}\n");
        let heading = if error == self.last_error { "" } else { &error };
        let description = format!("{heading}  {origin}: {excerpt}{more}");
        self.last_error = error;
        Ok(description)
    }
}

/// Whoever read the output has gone, as `head` does.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
