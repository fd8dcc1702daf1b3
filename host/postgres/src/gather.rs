//! Collects records for the lane, and gives them their positions.

use std::io::Write;
use std::sync::Arc;

use headrace_core::{
    Arrival, BLOB_THRESHOLD, BatchBuilder, Blob, Blobs, Content, Position, RecordError, Room,
};

use crate::client::Value;
use crate::halt::{Halt, Result};
use crate::json::RowFormat;
use crate::lsn::Place;
use crate::progress::{Admitted, Part};

pub mod attribute {
    pub const TABLE: &str = "postgres.table";
    pub const SCHEMA: &str = "postgres.schema";
    pub const NAME: &str = "postgres.name";
    pub const OPERATION: &str = "postgres.operation";
    pub const LSN: &str = "postgres.lsn";
}

/// What the flow adds to each record's bytes when it weighs a batch.
const OVERHEAD: usize = 100;

/// A record to be made.
pub struct Item<'a> {
    pub part: Part,
    /// It rises within the part.
    pub offset: u64,
    pub table: &'a str,
    pub format: &'a RowFormat,
    pub row: &'a [Value<'a>],
    pub is_tombstone: bool,
    pub time_ms: i64,
    /// Why it must go to `failure`.
    pub flaw: Option<String>,
}

pub struct Gather {
    blobs: Arc<dyn Blobs>,
    pub batch: BatchBuilder,
    positions: Vec<Position>,
    failed: Vec<(usize, RecordError)>,
    /// The position after the last record.
    next: Position,
    /// The part of the last record, and its first position.
    part: Option<(Position, Part)>,
    new_parts: Vec<(Position, Part)>,
    /// Every change before this place has been gathered, or needs no record.
    pub read: Place,
    json: Vec<u8>,
    key: Vec<u8>,
}

impl Gather {
    pub fn new(blobs: Arc<dyn Blobs>) -> Self {
        Self {
            blobs,
            batch: BatchBuilder::default(),
            positions: Vec::new(),
            failed: Vec::new(),
            next: Position(0),
            part: None,
            new_parts: Vec::new(),
            read: Place::default(),
            json: Vec::new(),
            key: Vec::new(),
        }
    }

    pub fn fills(&self, room: Room) -> bool {
        let records = self.batch.len();
        records >= room.records
            || (records > 0 && self.batch.bytes() + records * OVERHEAD >= room.bytes)
    }

    /// Adds a record, to which the caller then gives its attributes.
    #[inline]
    pub fn push(&mut self, item: Item<'_>) -> Result<&mut BatchBuilder> {
        let Item { part, offset, table, format, row, is_tombstone, time_ms, mut flaw } = item;
        format.write_key(row, &mut self.key);
        let blob;
        let content = if is_tombstone {
            Content::Null
        } else {
            format.write_row(row, &mut self.json);
            if str::from_utf8(&self.json).is_err() {
                flaw = Some(not_utf8(format, row));
            }
            if self.json.len() > BLOB_THRESHOLD {
                blob = self.spill()?;
                Content::Blob(&blob)
            } else {
                Content::Bytes(&self.json)
            }
        };
        if let Some(flaw) = flaw {
            self.failed.push((self.batch.len(), RecordError::invalid(format!("{table}: {flaw}"))));
        }
        let first = match self.part {
            Some((first, current)) if current == part => first,
            _ => {
                self.new_parts.push(*self.part.insert((self.next, part)));
                self.next
            }
        };
        self.positions.push(Position(first.0 + offset));
        self.next = Position(first.0 + offset + 1);
        Ok(self.batch.push(content, Some(&self.key), Some(time_ms)))
    }

    /// Takes the records so far, and what the lane's progress must know before they are admitted.
    pub fn take(&mut self) -> (Arrival, Admitted) {
        // The next batch is likely to be of about the same size.
        let empty = BatchBuilder::with_capacity(self.batch.len(), self.batch.bytes());
        let arrival = Arrival {
            batch: std::mem::replace(&mut self.batch, empty).finish(),
            positions: std::mem::take(&mut self.positions),
            next: self.next,
            failed: std::mem::take(&mut self.failed),
            history: Vec::new(),
        };
        let parts = std::mem::take(&mut self.new_parts);
        (arrival, Admitted { parts, next: self.next, read: self.read })
    }

    fn spill(&mut self) -> Result<Blob> {
        let json = std::mem::take(&mut self.json);
        let stored = self.blobs.create().and_then(|mut blob| {
            blob.write_all(&json)?;
            blob.finish()
        });
        stored.map_err(|error| {
            Halt::Unavailable(format!("cannot keep a large row in the data directory: {error}"))
        })
    }
}

/// Only a database with the encoding SQL_ASCII can send such a row.
fn not_utf8(format: &RowFormat, row: &[Value]) -> String {
    let is_bad =
        |value: &Value| matches!(value, Value::Text(text) if str::from_utf8(text).is_err());
    let column = row.iter().position(is_bad).unwrap_or_default();
    format!("the value of `{}` is not UTF-8", format.name(column))
}
