//! Content of any size, a piece at a time.

use std::borrow::Cow;
use std::io::{self, BufRead, Read, Write};

use crate::host::streams as host;
use crate::{Output, Record, Relationship, Session};

/// How much crosses the boundary at a time. Content no longer than this travels in the batch's column.
pub(crate) const PIECE: usize = 1 << 20;

/// A record's content as a buffered stream. Reading never fails.
pub struct Reader<'s> {
    input: u32,
    piece: Cow<'s, [u8]>,
    consumed: usize,
    /// Where the next piece starts, unless `piece` is the whole content.
    next: Option<u64>,
}

impl<'s> Reader<'s> {
    pub(crate) fn new(record: Record<'s>, offset: u64) -> Self {
        let small = record.small_content();
        let (piece, next) = (small.unwrap_or_default(), small.is_none().then_some(offset));
        let consumed = offset.min(piece.len() as u64) as usize;
        Self { input: record.index, piece: piece.into(), consumed, next }
    }
}

impl BufRead for Reader<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if let Some(offset) = self.next.filter(|_| self.consumed == self.piece.len()) {
            self.piece = host::read(self.input, offset, PIECE as u32).into();
            self.consumed = 0;
            self.next = Some(offset + self.piece.len() as u64);
        }
        Ok(&self.piece[self.consumed..])
    }

    fn consume(&mut self, amount: usize) {
        self.consumed = self.piece.len().min(self.consumed + amount);
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(buffer)?;
        self.consume(amount);
        Ok(amount)
    }
}

/// The content of a new output. Writing never fails. Dropped without [`Self::finish`], it makes no output.
#[must_use = "there is no output until `finish` is called"]
pub struct Writer<'s> {
    session: &'s Session,
    parents: Vec<u32>,
    to: Relationship,
    piece: Vec<u8>,
    /// The host's number for the content, once that has outgrown one piece.
    content: Option<u32>,
}

impl<'s> Writer<'s> {
    pub(crate) fn new(session: &'s Session, parents: Vec<u32>, to: Relationship) -> Self {
        Self { session, parents, to, piece: Vec::new(), content: None }
    }

    /// Adds bytes to the content: [`Write::write_all`] with no error to handle.
    pub fn append(&mut self, bytes: impl AsRef<[u8]>) {
        for part in bytes.as_ref().chunks(PIECE) {
            if self.piece.len() + part.len() > PIECE {
                host::append(*self.content.get_or_insert_with(host::create), &self.piece);
                self.piece.clear();
            }
            self.piece.extend_from_slice(part);
        }
    }

    /// Ends the content and makes the output.
    pub fn finish(self) -> Output<'s> {
        let Some(content) = self.content else {
            return self
                .session
                .emit_row(&self.parents, self.to, |column| column.push(&self.piece));
        };
        host::append(content, &self.piece);
        let output = self.session.emit_row(&self.parents, self.to, |column| column.push(&[]));
        self.session.pending.borrow_mut().flush_outputs();
        host::attach(content, output.number);
        output
    }

    #[cold]
    pub(crate) fn finish_with(mut self, bytes: &[u8]) -> Output<'s> {
        self.append(bytes);
        self.finish()
    }
}

impl Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
