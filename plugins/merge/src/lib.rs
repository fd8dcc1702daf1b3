//! The bundled `merge` plugin.

mod table;

use std::io::BufRead;
use std::time::Duration;

use headrace_filter::{Document, Format as Syntax};
use headrace_sdk::{
    Batch, Record, Refusal, Result, SUCCESS, Session, SessionProcessor, Setup, Writer,
};

use table::Table;

headrace_sdk::choices! {
    enum Format {
        Lines = "lines",
        Json = "json",
        Csv = "csv",
    }
}

headrace_sdk::choices! {
    enum Formulas {
        Escape = "escape",
        Keep = "keep",
    }
}

headrace_sdk::properties! {
    /// Joins records into one: lines, a JSON array or a CSV table.
    ///
    /// The node's `batch` forms the groups, by count, size, time and attribute. It defaults to 1,000 records, 4 MiB
    /// and 1 s. The output has what its records share, and their number in the attribute `merge.count`. A record that
    /// does not fit the format fails alone. A tombstone ends the output so far, and follows it unchanged.
    ///
    /// If the records come from one file or one Kafka partition, `merge.first` and `merge.last` are the line or offset
    /// of the first and the last. A sink can name each group's file by them: `name: "{{filename}}.{{merge.first}}"`.
    ///
    /// ```yaml
    /// plugin: merge
    /// with: {format: csv, columns: [id, amount]}
    /// batch: {records: 500, bytes: 1MiB, wait: 10s, by: country}
    /// ```
    struct Config {
        /// `lines` ends each record with a line feed, unless it has one. `json` takes JSON records. `csv` takes JSON
        /// objects and writes a header and a row for each: `null` is an empty cell, and an array or object is its JSON.
        format: Format = "lines",
        /// For `csv`, the members to write. By default, all that the group has, in the order met.
        columns: Vec<String>,
        /// For `csv`, the character between cells.
        delimiter: String = ",",
        /// For `csv`, `escape` puts `'` before a text that a spreadsheet would run as a formula: one that starts with
        /// `=`, `+`, `-`, `@`, a tab or a carriage return, and is not a number.
        formulas: Formulas = "escape",
    }
}

struct Merge {
    format: Format,
    document: Document,
    table: Table,
    /// The elements of the JSON array so far, each after a comma.
    elements: Vec<u8>,
}

impl SessionProcessor for Merge {
    type Config = Config;

    fn new(config: Config, setup: &mut Setup) -> Result<Self, Refusal> {
        let &[delimiter] = config.delimiter.as_bytes() else {
            return Err(r#"`delimiter` must be one ASCII character, such as ";" or "\t""#.into());
        };
        if config.format != Format::Csv && (!config.columns.is_empty() || delimiter != b',') {
            return Err("`columns` and `delimiter` are for `format: csv`".into());
        }
        setup.batch(Batch {
            records: Some(1000),
            bytes: Some(4 << 20),
            wait: Some(Duration::from_secs(1)),
            by: None,
        });
        let table = Table::new(config.columns, delimiter, config.formulas == Formulas::Escape);
        Ok(Self { format: config.format, document: Document::new([]), table, elements: Vec::new() })
    }

    fn on_trigger(&mut self, session: &Session) -> Result {
        let mut parents = Vec::new();
        for record in session.all_records() {
            if record.is_tombstone() {
                self.finish(session, &mut parents);
                record.transfer(SUCCESS);
                record.settle();
            } else if record.is_tick() {
                record.settle();
            } else {
                match self.add(record) {
                    Ok(()) => parents.push(record),
                    Err(error) => record.fail(error),
                }
            }
        }
        self.finish(session, &mut parents);
        Ok(())
    }
}

impl Merge {
    fn add(&mut self, record: Record) -> Result {
        if self.format == Format::Lines {
            return Ok(());
        }
        let value = self.document.load(record, Syntax::Json)?;
        if self.format == Format::Csv {
            return self.table.add(&self.document, value);
        }
        self.elements.push(b',');
        self.document.write(value, Syntax::Json, &mut self.elements);
        Ok(())
    }

    fn finish(&mut self, session: &Session, parents: &mut Vec<Record>) {
        if parents.is_empty() {
            return;
        }
        let mut writer = session.merge_writer(parents, SUCCESS);
        match self.format {
            Format::Lines => {
                parents.iter().for_each(|&record| append_line(record, &mut writer));
            }
            Format::Json => {
                [b"[", &self.elements[1..], b"]"].into_iter().for_each(|part| writer.append(part));
                self.elements.clear();
            }
            Format::Csv => self.table.drain_into(&mut writer).expect("streams do not fail"),
        }
        let output = writer.finish().set_attribute("merge.count", parents.len().to_string());
        match span_of(parents) {
            Some([first, last]) => {
                output.set_attribute("merge.first", first).set_attribute("merge.last", last)
            }
            // Those of an earlier merge would be wrong for this one.
            None => output.remove_attribute("merge.first").remove_attribute("merge.last"),
        };
        parents.drain(..).for_each(Record::settle);
    }
}

/// The offsets or lines of the first and last record, if all come from one partition or file.
fn span_of<'s>(records: &[Record<'s>]) -> Option<[&'s str; 2]> {
    const ORIGINS: [(&str, &[&str]); 2] = [
        ("kafka.offset", &["kafka.topic", "kafka.partition"]),
        ("file.line", &["filename", "path", "file.generation"]),
    ];
    let (first, last) = (records.first()?, records.last()?);
    let is_shared =
        |name| records.iter().all(|record| record.attribute(name) == first.attribute(name));
    ORIGINS.into_iter().find_map(|(position, origin)| {
        let span = [first.attribute(position)?, last.attribute(position)?];
        origin.iter().copied().all(is_shared).then_some(span)
    })
}

fn append_line(record: Record, writer: &mut Writer) {
    let (mut reader, mut is_ended) = (record.reader(), false);
    while let piece @ [.., last] = reader.fill_buf().expect("streams do not fail") {
        writer.append(piece);
        is_ended = *last == b'\n';
        let length = piece.len();
        reader.consume(length);
    }
    if !is_ended {
        writer.append("\n");
    }
}

headrace_sdk::export!(Merge as "merge");
