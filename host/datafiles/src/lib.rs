//! Writes Parquet from JSON, and reads Parquet and Avro container files as JSON.
//!
//! This is the interface alone. The bodies follow.
#![allow(unused)]

use std::fs::File;
use std::io::{self, Write};

use schemars::JsonSchema;
use serde::Deserialize;

/// The names and types of a Parquet file's columns, in order.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Columns(serde_json::Value);

impl Columns {
    /// The names of the columns at the top level.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::empty()
    }
}

/// Why a record does not fit the columns. It names the member and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

/// Tells whether a `ParquetWriter` with the same columns would take a record. It is `Send`.
pub struct Checker(());

impl Checker {
    pub fn new(columns: &Columns) -> Self {
        todo!()
    }

    pub fn check(&mut self, json: &[u8]) -> Result<(), Invalid> {
        todo!()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    Zstd,
    Gzip,
    Snappy,
    None,
}

pub struct ParquetWriter<W: Write + Send>(W);

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new(out: W, columns: &Columns, compression: Compression) -> io::Result<Self> {
        todo!()
    }

    /// About how much encoded data is kept in memory before it is written out. Default: 32 MiB.
    pub fn set_max_row_group_bytes(&mut self, bytes: usize) {
        todo!()
    }

    /// Adds a row. A record that is refused leaves no trace. An error of the output is kept for `finish`.
    pub fn push(&mut self, json: &[u8]) -> Result<(), Invalid> {
        todo!()
    }

    /// Writes the rest and the footer, and returns the flushed output.
    pub fn finish(self) -> io::Result<W> {
        todo!()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Parquet,
    Avro,
}

impl Format {
    /// By a file's first bytes, of which 8 are enough.
    pub fn of_content(start: &[u8]) -> Option<Self> {
        todo!()
    }
}

/// Why the rest of a file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// The disk failed, which is no fault of the file's.
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Content(String),
}

pub struct Row<'a> {
    /// It counts from 1, so it is also what to skip in order to go on after this row.
    pub number: u64,
    pub json: &'a [u8],
    /// Set if the row must go to `failure`, such as for being larger than `max_record`.
    pub invalid: Option<&'a str>,
}

/// The rows of a file, as JSON. It is `Send`.
pub struct Rows(());

impl Rows {
    pub fn open(file: File, format: Format, max_record: usize) -> Result<Self, Unreadable> {
        todo!()
    }

    /// Passes over the next `rows` rows, or as many as are left.
    pub fn skip(&mut self, rows: u64) -> Result<(), Unreadable> {
        todo!()
    }

    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, Unreadable> {
        todo!()
    }
}
