//! Large content, one file each.
//!
//! A file lives while a flowfile in memory holds it, or a queue entry or a failure names it.
//! Whoever lets go last deletes it. A row is committed only while its blob is held in memory and
//! after the file is synced, so no row names a file that is gone. After a crash nothing is in
//! memory, and a sweep deletes what no row names.
//!
//! A file holds the content and then a CRC-32 for each [`BLOCK`] of it, so any part can be checked
//! without the rest. They start from the blob's id, so one blob's file does not pass for another's.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use headrace_core::{Batch, Blob, BlobContent, BlobWriter, Blobs};
use parking_lot::Mutex;

use crate::database::Database;
use crate::error::{At, Cause, Result};
use crate::folder::{self, ignore_missing, private_file};
use crate::records;

const WRITE_BUFFER: usize = 64 << 10;
/// Part of the format. It is what `io::copy` reads at a time.
const BLOCK: u64 = 8 << 10;
const CHECKSUM: usize = size_of::<u32>();
/// So much stays in the processor's cache between being read, checked and handed over.
const LONGEST_READ: usize = 256 << 10;

#[derive(Clone)]
pub(crate) struct BlobFiles(Arc<BlobFolder>);

struct BlobFolder {
    folder: PathBuf,
    database: Arc<Database>,
    /// `None` in a process that does not hold the lock. It cannot know what the host has in
    /// memory, so it deletes nothing.
    next_id: Option<AtomicU64>,
    /// How many [`Handle`]s each blob has. Never zero.
    held: Mutex<HashMap<u64, usize>>,
}

impl BlobFiles {
    pub fn new(folder: PathBuf, database: Arc<Database>, first_id: Option<u64>) -> Self {
        let next_id = first_id.map(AtomicU64::new);
        Self(Arc::new(BlobFolder { folder, database, next_id, held: Mutex::default() }))
    }

    /// A blob that a row names. Its file is checked when it is read.
    pub fn stored(&self, id: u64, size: u64) -> Blob {
        Blob::new(Arc::new(self.hold(id, size)))
    }

    /// Call it before committing the rows that name this batch's blobs.
    pub fn sync(&self, batch: &Batch) -> Result<()> {
        for id in batch.iter().filter_map(records::blob_id) {
            let path = self.path(id as u64);
            folder::sync(&path).and_then(|()| folder::sync(&self.0.folder)).at("write", &path)?;
        }
        Ok(())
    }

    /// Deletes the blob, unless it is still wanted. A row that named it must be gone for good,
    /// which means synced.
    pub fn let_go(&self, id: u64) {
        if let Err(error) = self.release(id) {
            tracing::warn!("a content file stays until the next start: {error}");
        }
    }

    fn release(&self, id: u64) -> Result<()> {
        // Memory is asked first: once nothing holds the blob, no new row can name it. And it is
        // asked again, since the last row may have been read just before it went.
        let is_held = || self.0.held.lock().contains_key(&id);
        if self.0.next_id.is_none() || is_held() || self.is_named(id)? || is_held() {
            return Ok(());
        }
        let path = self.path(id);
        fs::remove_file(&path).or_else(ignore_missing).at("delete", &path)
    }

    pub fn sweep(&self) -> Result<()> {
        folder::numbered(&self.0.folder)?.into_iter().try_for_each(|id| self.release(id))
    }

    pub fn is_named(&self, id: u64) -> Result<bool> {
        const NAMED: &str = "SELECT 1 FROM queue_entries WHERE blob = ?1
                             UNION ALL SELECT 1 FROM failures WHERE blob = ?1";
        self.0.database.read(|db| Ok(db.prepare_cached(NAMED)?.exists([id as i64])?))
    }

    fn hold(&self, id: u64, size: u64) -> Handle {
        *self.0.held.lock().entry(id).or_default() += 1;
        Handle { files: self.clone(), id, size }
    }

    pub fn path(&self, id: u64) -> PathBuf {
        self.0.folder.join(id.to_string())
    }
}

impl Blobs for BlobFiles {
    fn create(&self) -> io::Result<Box<dyn BlobWriter>> {
        let next_id = self.0.next_id.as_ref().ok_or(io::ErrorKind::ReadOnlyFilesystem)?;
        let handle = self.hold(next_id.fetch_add(1, Ordering::Relaxed), 0);
        let file = handle.explain("write", private_file().create_new(true).open(handle.path()))?;
        let file = BufWriter::with_capacity(WRITE_BUFFER, file);
        Ok(Box::new(Writer { file, handle, checksums: Vec::new() }))
    }
}

/// It keeps no file open, since a queue may hold thousands.
struct Handle {
    files: BlobFiles,
    id: u64,
    size: u64,
}

impl Handle {
    fn path(&self) -> PathBuf {
        self.files.path(self.id)
    }

    fn explain<T>(&self, verb: &'static str, result: io::Result<T>) -> io::Result<T> {
        result.map_err(|error| {
            let kind = error.kind();
            let cause = match kind {
                io::ErrorKind::NotFound => Cause::damaged("the file is missing"),
                io::ErrorKind::InvalidData => Cause::damaged(error.to_string()),
                _ => error.into(),
            };
            io::Error::new(kind, cause.repairable().at(verb, &self.path()))
        })
    }

    /// The checksum of a block with nothing in it yet.
    fn seed(&self) -> u32 {
        self.id as u32
    }

    /// `start` is that of a block, and `content` ends with a block or with the blob.
    fn read_blocks(&self, start: u64, content: &mut [u8]) -> io::Result<()> {
        let mut checksums = vec![0; content.len().div_ceil(BLOCK as usize) * CHECKSUM];
        let file = File::open(self.path())?;
        file.read_exact_at(content, start)?;
        file.read_exact_at(&mut checksums, self.size + start / BLOCK * CHECKSUM as u64)?;
        let found = content.chunks(BLOCK as usize).map(|block| extend(self.seed(), block));
        if found.map(u32::to_le_bytes).ne(checksums.as_chunks::<CHECKSUM>().0.iter().copied()) {
            let cause = "the content does not match its checksum";
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        Ok(())
    }
}

fn extend(checksum: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(checksum);
    hasher.update(bytes);
    hasher.finalize()
}

impl BlobContent for Handle {
    fn id(&self) -> u64 {
        self.id
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let length = self.size.saturating_sub(offset).min(buffer.len().min(LONGEST_READ) as u64);
        if length == 0 {
            return Ok(0);
        }
        let skipped = offset % BLOCK;
        if skipped == 0 && length >= BLOCK {
            let whole = &mut buffer[..(length - length % BLOCK) as usize];
            return self.explain("read", self.read_blocks(offset, whole)).map(|()| whole.len());
        }
        let (start, mut block) = (offset - skipped, [0; BLOCK as usize]);
        let block = &mut block[..BLOCK.min(self.size - start) as usize];
        self.explain("read", self.read_blocks(start, block))?;
        (&block[skipped as usize..]).read(buffer)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut held = self.files.0.held.lock();
        match held.get_mut(&self.id) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                held.remove(&self.id);
                drop(held);
                self.files.let_go(self.id);
            }
        }
    }
}

struct Writer {
    file: BufWriter<File>,
    handle: Handle,
    /// Of each block so far, the last of which may not be full.
    checksums: Vec<u32>,
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.handle.explain("write", self.file.write(bytes))?;
        let mut rest = &bytes[..written];
        while !rest.is_empty() {
            let filled = self.handle.size % BLOCK;
            let part;
            (part, rest) = rest.split_at(rest.len().min((BLOCK - filled) as usize));
            let so_far = self.checksums.pop_if(|_| filled > 0).unwrap_or(self.handle.seed());
            self.checksums.push(extend(so_far, part));
            self.handle.size += part.len() as u64;
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.handle.explain("write", self.file.flush())
    }
}

impl BlobWriter for Writer {
    fn finish(mut self: Box<Self>) -> io::Result<Blob> {
        let Self { file, handle, checksums } = &mut *self;
        let written = checksums.iter().try_for_each(|each| file.write_all(&each.to_le_bytes()));
        handle.explain("write", written)?;
        self.flush()?;
        Ok(Blob::new(Arc::new(self.handle)))
    }
}
