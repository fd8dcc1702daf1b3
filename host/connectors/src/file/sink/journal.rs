//! Appending to a file so that a crash leaves no torn line behind.
//!
//! Before each write, a bookmark notes which bytes it is about to add. A last line with no line end
//! is removed only if it lies within those. Any other is somebody else's, and is given a line end.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe;

use crate::file::{FileId, create_folder, folder_of, sync_folder};
use crate::{Bookmarks, Context};

const KEY: &str = "append";
const HEAD: usize = 64;
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// The bytes `start..end` of a file are ours, as far as it reaches.
#[derive(Clone, Serialize, Deserialize)]
struct Intent {
    file: FileId,
    start: u64,
    end: u64,
    /// Their beginning, in case the file is rewritten in place.
    head: Vec<u8>,
}

pub struct Journaled {
    path: PathBuf,
    node: Arc<str>,
    bookmarks: Arc<dyn Bookmarks>,
    /// There only while the last append succeeded, so that a failed one is repaired like a crash.
    open: Option<(File, FileId)>,
}

impl Journaled {
    pub fn new(path: PathBuf, context: &Context) -> Self {
        Self { path, node: context.node.clone(), bookmarks: context.bookmarks.clone(), open: None }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// When this succeeds, all that `write` wrote is synced.
    pub fn append(
        &mut self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return self.append_to_device(write);
        }
        // The file may have been rotated or deleted since.
        let kept = self.open.take().filter(|(_, id)| id.is_at(&self.path));
        let fresh = kept.is_none();
        let (file, id) = kept.map_or_else(|| self.open_file(), Ok)?;
        // Other sinks may share the file. An error closes it, and so unlocks it.
        lock(&file)?;
        if fresh {
            self.remove_torn_line(&file, &id)?;
        }
        let mut start = file.metadata()?.len();
        if line_start(&file, start.saturating_sub(1), start)? < start {
            (&file).write_all(b"\n")?;
            start += 1;
        }

        let intent = Intent { file: id.clone(), start, end: start, head: Vec::new() };
        let mut noted = Noted { file: &file, bookmarks: &*self.bookmarks, intent };
        if let Err(error) = write(&mut noted).and_then(|()| file.sync_data()) {
            // The records stay queued, so a full disk would otherwise fill with their copies.
            if file.metadata()?.len() == noted.intent.end {
                file.set_len(start)?;
                noted.intent.end = start;
            }
            // The last note claims bytes that were not written, and others may write there.
            _ = noted.note(0);
            return Err(error);
        }
        file.unlock()?;
        self.open = Some((file, id));
        Ok(())
    }

    /// A pipe or a device cannot be synced or cut, and a pipe's reader must not see it close.
    fn append_to_device(
        &mut self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut file, id) = match self.open.take().filter(|(_, id)| id.is_at(&self.path)) {
            Some(kept) => kept,
            None => identified(open_device(&self.path)?)?,
        };
        write(&mut file)?;
        self.open = Some((file, id));
        Ok(())
    }

    fn open_file(&self) -> io::Result<(File, FileId)> {
        create_folder(folder_of(&self.path))?;
        let file = File::options().read(true).append(true).create(true).open(&self.path)?;
        sync_folder(folder_of(&self.path))?;
        identified(file)
    }

    fn remove_torn_line(&self, file: &File, id: &FileId) -> io::Result<()> {
        let stored = self.bookmarks.load().map_err(io::Error::other)?;
        let json = stored.into_iter().find(|(key, _)| key == KEY).map(|(_, json)| json);
        let Some(intent) = json.and_then(|json| serde_json::from_slice::<Intent>(&json).ok())
        else {
            return Ok(());
        };
        let size = file.metadata()?.len();
        if intent.file != *id || size <= intent.start || size > intent.end {
            return Ok(());
        }
        let mut head = vec![0; intent.head.len().min((size - intent.start) as usize)];
        file.read_exact_at(&mut head, intent.start)?;
        let torn = line_start(file, intent.start, size)?;
        if intent.head.starts_with(&head) && torn < size {
            file.set_len(torn)?;
            let path = self.path.display();
            tracing::warn!(node = %self.node, "removed a line that a crash tore from the end of {path}");
        }
        Ok(())
    }
}

impl Drop for Journaled {
    fn drop(&mut self) {
        // Nothing is torn, and from now on the file is its owner's to edit.
        if self.open.is_some()
            && let Err(fault) = self.bookmarks.save(&[(KEY.into(), None)])
        {
            tracing::debug!(node = %self.node, "cannot clear the note of the last write: {fault}");
        }
    }
}

fn lock(file: &File) -> io::Result<()> {
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if started.elapsed() > LOCK_TIMEOUT => {
                return Err(io::Error::other("another writer has it locked"));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

fn open_device(path: &Path) -> io::Result<File> {
    const ENXIO: i32 = 6;
    if !path.metadata()?.file_type().is_fifo() {
        return File::options().append(true).open(path);
    }
    // A plain open would wait for a reader, however long that takes.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _entered = runtime.enter();
    match pipe::OpenOptions::new().open_sender(path) {
        Err(error) if error.raw_os_error() == Some(ENXIO) => {
            Err(io::Error::other("the pipe has no reader"))
        }
        sender => sender?.into_blocking_fd().map(File::from),
    }
}

fn identified(file: File) -> io::Result<(File, FileId)> {
    let id = FileId::of(&file.metadata()?);
    Ok((file, id))
}

/// The offset after the last line end in `floor..end`, or `floor` if there is none.
fn line_start(file: &File, floor: u64, mut end: u64) -> io::Result<u64> {
    let mut buffer = [0; 4096];
    while end > floor {
        let piece = &mut buffer[..(end - floor).min(4096) as usize];
        end -= piece.len() as u64;
        file.read_exact_at(piece, end)?;
        if let Some(at) = memchr::memrchr(b'\n', piece) {
            return Ok(end + at as u64 + 1);
        }
    }
    Ok(floor)
}

/// Notes each write before it makes it.
struct Noted<'a> {
    file: &'a File,
    bookmarks: &'a dyn Bookmarks,
    /// It ends where our bytes really do.
    intent: Intent,
}

impl Noted<'_> {
    /// Notes what was written, and that `more` bytes may follow.
    fn note(&self, more: usize) -> io::Result<()> {
        let intent = Intent { end: self.intent.end + more as u64, ..self.intent.clone() };
        let note = (KEY.to_owned(), Some(serde_json::to_vec(&intent)?));
        self.bookmarks.note(&[note]).map_err(io::Error::other)
    }
}

impl Write for Noted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.intent.head.is_empty() {
            self.intent.head = bytes[..bytes.len().min(HEAD)].to_vec();
        }
        self.note(bytes.len())?;
        let written = self.file.write(bytes)?;
        self.intent.end += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use headrace_core::HostFault;

    use super::*;

    struct Full;

    impl Bookmarks for Full {
        fn load(&self) -> Result<Vec<(String, Vec<u8>)>, HostFault> {
            Ok(Vec::new())
        }

        fn save(&self, _: &[(String, Option<Vec<u8>>)]) -> Result<(), HostFault> {
            Err(io::Error::other("full").into())
        }
    }

    #[test]
    fn a_failed_append_leaves_what_another_program_added_meanwhile() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let (node, bookmarks) = ("sink".into(), Arc::new(Full));
        let mut journaled = Journaled { path: path.clone(), node, bookmarks, open: None };
        let outcome = journaled.append(|out| {
            File::options().append(true).open(&path)?.write_all(b"theirs\n")?;
            out.write_all(b"a longer line of ours\n")
        });
        assert!(outcome.is_err());
        assert_eq!(std::fs::read_to_string(path).unwrap(), "theirs\n");
    }
}
