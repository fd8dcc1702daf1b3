//! Content that is too large to keep in memory.

use std::fmt;
use std::io;
use std::sync::Arc;

/// Content longer than this lives in a blob.
pub const BLOB_THRESHOLD: usize = 4 * 1024 * 1024;

/// Where blobs are made.
pub trait Blobs: Send + Sync {
    fn create(&self) -> io::Result<Box<dyn BlobWriter>>;
}

/// A blob being written. Dropping it unfinished discards it.
pub trait BlobWriter: io::Write + Send {
    fn finish(self: Box<Self>) -> io::Result<Blob>;
}

/// The storage behind a [`Blob`]. It is dropped when the last flowfile in memory lets go of it.
pub trait BlobContent: Send + Sync {
    /// Names the blob to the store that made it.
    fn id(&self) -> u64;
    fn size(&self) -> u64;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
}

/// Large content that never changes. Clones share it.
#[derive(Clone)]
pub struct Blob(Arc<dyn BlobContent>);

impl Blob {
    pub fn new(content: Arc<dyn BlobContent>) -> Self {
        Self(content)
    }

    pub fn id(&self) -> u64 {
        self.0.id()
    }

    pub fn size(&self) -> u64 {
        self.0.size()
    }

    pub fn reader(&self, offset: u64) -> impl io::Read + Send + use<> {
        Reader { blob: self.clone(), offset }
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "blob {} of {} bytes", self.id(), self.size())
    }
}

impl PartialEq for Blob {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

struct Reader {
    blob: Blob,
    offset: u64,
}

impl io::Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.blob.0.read_at(buffer, self.offset)?;
        self.offset += read as u64;
        Ok(read)
    }
}

/// Collects content of unknown size: in memory up to [`BLOB_THRESHOLD`], then in a blob.
pub struct Spool {
    blobs: Arc<dyn Blobs>,
    memory: Vec<u8>,
    spilled: Option<Box<dyn BlobWriter>>,
}

/// What a [`Spool`] collected.
pub enum Spooled {
    Bytes(Vec<u8>),
    Blob(Blob),
}

impl Spool {
    pub fn new(blobs: Arc<dyn Blobs>) -> Self {
        Self { blobs, memory: Vec::new(), spilled: None }
    }

    pub fn in_memory(&self) -> usize {
        self.memory.len()
    }

    pub fn finish(self) -> io::Result<Spooled> {
        match self.spilled {
            Some(writer) => writer.finish().map(Spooled::Blob),
            None => Ok(Spooled::Bytes(self.memory)),
        }
    }
}

impl io::Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.spilled.is_none() && self.memory.len() + bytes.len() > BLOB_THRESHOLD {
            let mut writer = self.blobs.create()?;
            writer.write_all(&self.memory)?;
            self.memory = Vec::new();
            self.spilled = Some(writer);
        }
        match &mut self.spilled {
            Some(writer) => writer.write(bytes),
            None => self.memory.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps blobs in memory, for runs that leave nothing behind.
pub struct MemoryBlobs;

impl Blobs for MemoryBlobs {
    fn create(&self) -> io::Result<Box<dyn BlobWriter>> {
        Ok(Box::new(Vec::new()))
    }
}

impl BlobWriter for Vec<u8> {
    fn finish(self: Box<Self>) -> io::Result<Blob> {
        Ok(Blob::new(Arc::new(*self)))
    }
}

impl BlobContent for Vec<u8> {
    fn id(&self) -> u64 {
        0
    }

    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut &self[offset.min(self.size()) as usize..], buffer)
    }
}
