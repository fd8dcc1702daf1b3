//! The writer and the readers, against pyarrow, DuckDB and fastavro.

mod columns;
mod damage;
mod peers;
mod values;

use std::io;

use headrace_datafiles::{Columns, Compression, Format, Input, ParquetWriter, Rows, Unreadable};

struct Memory(Vec<u8>);

impl Input for Memory {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.len() as u64)
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
        Ok(())
    }
}

fn open(file: &[u8], format: Format) -> Result<Rows, Unreadable> {
    Rows::open(Memory(file.to_vec()), format, usize::MAX)
}

/// The JSON of the rows that are left, or in its place the reason that a row is invalid.
fn rest(mut rows: Rows) -> Result<Vec<String>, Unreadable> {
    let mut lines = Vec::new();
    while let Some(row) = rows.next_row()? {
        lines.push(row.invalid.unwrap_or(str::from_utf8(row.json).unwrap()).to_owned());
    }
    Ok(lines)
}

fn read(file: &[u8], format: Format) -> Result<Vec<String>, Unreadable> {
    rest(open(file, format)?)
}

#[track_caller]
fn columns(yaml: &str) -> Columns {
    serde_saphyr::from_str(yaml).unwrap()
}

fn write(columns: &Columns, compression: Compression, rows: &[String]) -> Vec<u8> {
    let mut writer = ParquetWriter::new(Vec::new(), columns, compression).unwrap();
    writer.set_max_row_group_bytes(64 * 1024);
    for row in rows {
        writer.push(row.as_bytes()).unwrap();
    }
    writer.finish().unwrap()
}

#[track_caller]
fn assert_says(message: impl ToString, expected: &str) {
    let message = message.to_string();
    assert!(message.contains(expected), "expected `{expected}` in `{message}`");
}
