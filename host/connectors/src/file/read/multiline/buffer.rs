//! Text that stays in memory up to `max-record`, and goes to the data directory past that.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use headrace_connector::units::Size;
use headrace_core::{Blobs, Spool, Spooled};

/// How much memory an emptied buffer keeps for the next record.
const KEPT: usize = 64 * 1024;

pub struct Buffer {
    pub limit: Size,
    blobs: Arc<dyn Blobs>,
    /// It is empty while there is a `spool`.
    memory: Vec<u8>,
    spool: Option<Spool>,
    length: u64,
}

impl Buffer {
    pub fn new(limit: Size, blobs: Arc<dyn Blobs>) -> Self {
        Self { limit, blobs, memory: Vec::new(), spool: None, length: 0 }
    }

    /// An empty buffer with the same limit.
    pub fn another(&self) -> Self {
        Self::new(self.limit, self.blobs.clone())
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// All the text, unless it is past the limit.
    pub fn in_memory(&self) -> Option<&[u8]> {
        self.spool.is_none().then_some(&self.memory[..])
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length += bytes.len() as u64;
        if self.length <= self.limit.0 {
            self.memory.extend_from_slice(bytes);
            return Ok(());
        }
        let spool = self.spool.get_or_insert_with(|| Spool::new(self.blobs.clone()));
        spool.write_all(&std::mem::take(&mut self.memory))?;
        spool.write_all(bytes)
    }

    pub fn append(&mut self, other: Self) -> io::Result<()> {
        if self.length == 0 {
            *self = other;
            return Ok(());
        }
        let all = 0..other.length;
        self.copy(other, all)
    }

    /// Empties the buffer, and gives this part of its text.
    pub fn take(&mut self, part: Range<u64>) -> io::Result<Spooled> {
        let another = self.another();
        let whole = std::mem::replace(self, another);
        if part == (0..whole.length) {
            return whole.finish();
        }
        let mut copy = self.another();
        copy.copy(whole, part)?;
        copy.finish()
    }

    pub fn clear(&mut self) {
        self.memory.clear();
        self.memory.shrink_to(KEPT);
        (self.spool, self.length) = (None, 0);
    }

    fn copy(&mut self, from: Self, part: Range<u64>) -> io::Result<()> {
        let blob = match from.finish()? {
            Spooled::Bytes(all) => return self.write(&all[part.start as usize..part.end as usize]),
            Spooled::Blob(blob) => blob,
        };
        let (mut input, mut piece) =
            (blob.reader(part.start).take(part.end - part.start), vec![0; KEPT]);
        while let read @ 1.. = input.read(&mut piece)? {
            self.write(&piece[..read])?;
        }
        Ok(())
    }

    fn finish(self) -> io::Result<Spooled> {
        self.spool.map_or(Ok(Spooled::Bytes(self.memory)), Spool::finish)
    }
}
