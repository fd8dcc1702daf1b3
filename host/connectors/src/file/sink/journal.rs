//! Appending to a file so that a crash leaves no torn line behind.
//!
//! Before each write, a bookmark notes which bytes it is about to add. A last line with no line end
//! is removed only if it lies within those. Any other is somebody else's, and is given a line end.
//! A power cut can lose that note. A last line within our [`Claim`] may then be ours or not, so it
//! is moved to a file of its own.
//!
//! In a compressed file, each write is one member, and a member that is torn is removed whole.

use std::fs::{File, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_connector::{Bookmarks, Context};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe;

use super::claim::Claim;
use super::compressed_end::{self, Tail};
use crate::file::{Compression, FileId, create_folder, folder_of, sync_folder};

const KEY: &str = "append";
const HEAD: usize = 64;
/// An encoder writes small pieces, and each write costs a note.
const COMPRESSED_BUFFER: usize = 1024 * 1024;
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// The bytes `start..end` of a file are ours, as far as it reaches.
#[derive(Clone, Serialize, Deserialize)]
struct Intent {
    file: FileId,
    start: u64,
    end: u64,
    /// Their beginning, in case the file is rewritten in place.
    head: Vec<u8>,
    /// They are a member of a compressed file, and so all before them are whole members.
    #[serde(default)]
    compressed: bool,
}

pub struct Journaled {
    path: PathBuf,
    compression: Compression,
    node: Arc<str>,
    bookmarks: Arc<dyn Bookmarks>,
    /// There only while the last append succeeded, so that a failed one is repaired like a crash.
    open: Option<(File, FileId)>,
    /// What the last append that succeeded wrote.
    last: Option<Intent>,
    /// What this run has stored. A compressed file needs none, because a torn member shows.
    claim: Option<Claim>,
}

impl Journaled {
    pub fn new(path: PathBuf, context: &Context) -> Self {
        let (node, bookmarks) = (context.node.clone(), context.bookmarks.clone());
        Self {
            compression: Compression::of_name(&path),
            path,
            node,
            bookmarks,
            open: None,
            last: None,
            claim: None,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// When this succeeds, all that `write` wrote is synced.
    pub fn append(
        &mut self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let compression = self.compression;
        let write = |out: &mut dyn Write| {
            if compression == Compression::None {
                return write(out);
            }
            let mut out = BufWriter::with_capacity(COMPRESSED_BUFFER, out);
            compression.encode(&mut out, write)?;
            out.flush()
        };
        if self.path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return self.append_to_device(write);
        }
        let (file, id) = self.lock_and_repair()?;
        let (start, compressed) = (file.metadata()?.len(), compression != Compression::None);
        if !compressed {
            self.claim_from(&id, start)?;
        }
        let intent = Intent { file: id.clone(), start, end: start, head: Vec::new(), compressed };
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
        self.last = Some(noted.intent);
        self.open = Some((file, id));
        Ok(())
    }

    /// Stores a claim, unless the last one still holds: the file is neither new nor was it truncated.
    fn claim_from(&mut self, id: &FileId, start: u64) -> io::Result<()> {
        if !self.claim.as_ref().is_some_and(|claim| claim.covers(id, start)) {
            let claim = Claim::new(id.clone(), start);
            let change = (Claim::KEY.to_owned(), Some(serde_json::to_vec(&claim)?));
            self.bookmarks.save(&[change]).map_err(io::Error::other)?;
            self.claim = Some(claim);
        }
        Ok(())
    }

    /// Returns the file at the path, locked, and with an end that can be appended to.
    fn lock_and_repair(&mut self) -> io::Result<(File, FileId)> {
        loop {
            let fresh = self.open.is_none();
            let (file, id) = self.open.take().map_or_else(|| self.open_file(), Ok)?;
            // Other sinks may share the file. An error closes it, and so unlocks it.
            lock(&file)?;
            // The file may have been rotated, replaced or deleted since it was opened.
            if !id.is_at(&self.path) {
                continue;
            }
            if self.compression == Compression::None {
                self.end_last_line(&file, &id, fresh)?;
            } else if !self.end_last_member(&file, &id, fresh)? {
                continue;
            }
            return Ok((file, id));
        }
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

    fn load<T: DeserializeOwned>(&self, wanted: &str) -> io::Result<Option<T>> {
        let stored = self.bookmarks.load().map_err(io::Error::other)?;
        let json = stored.into_iter().find(|(key, _)| key == wanted).map(|(_, json)| json);
        Ok(json.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    fn end_last_line(&self, mut file: &File, id: &FileId, fresh: bool) -> io::Result<()> {
        let mut size = file.metadata()?.len();
        if fresh
            && let Some(intent) = self.load::<Intent>(KEY)?
            && size <= intent.end
            && intent.is_in(file, id)?
            && let torn = line_start(file, intent.start, size)?
            && torn < size
        {
            self.remove_torn(file, torn, "a line")?;
            size = torn;
        }
        if line_start(file, size.saturating_sub(1), size)? < size
            && !(fresh && self.set_aside_after_power_cut(file, id, size)?)
        {
            file.write_all(b"\n")?;
        }
        Ok(())
    }

    /// Moves the last line, which has no line end, out of the file if a power cut may have torn it.
    fn set_aside_after_power_cut(&self, file: &File, id: &FileId, size: u64) -> io::Result<bool> {
        let metadata = file.metadata()?;
        let claim = self.load::<Claim>(Claim::KEY)?;
        let Some(claim) = claim.filter(|claim| claim.predates_boot(&metadata)) else {
            return Ok(false);
        };
        let start = line_start(file, 0, size)?;
        if !claim.covers(id, start) {
            return Ok(false);
        }
        match self.set_aside(file, start) {
            // The right to write a file does not always come with the right to make one beside it.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
                ) =>
            {
                let path = self.path.display();
                tracing::warn!(node = %self.node, "the last line of {path} may be cut short, and stays because it cannot be moved to another file: {error}");
                Ok(false)
            }
            moved => moved.map(|()| true),
        }
    }

    fn set_aside(&self, file: &File, start: u64) -> io::Result<()> {
        let aside = compressed_end::set_aside(file, &self.path, start)?;
        let (path, aside) = (self.path.display(), aside.display());
        tracing::warn!(node = %self.node, "the end of {path} was cut short, and has been moved to {aside}");
        Ok(())
    }

    /// Returns false if that took a new file, which is now at the path.
    fn end_last_member(&self, file: &File, id: &FileId, fresh: bool) -> io::Result<bool> {
        let (size, path) = (file.metadata()?.len(), self.path.display());
        let last = if fresh { self.load(KEY)? } else { self.last.clone() };
        // Only what follows our own last write has to be read. Without one, the whole file has.
        let (unchecked, ours) = match last {
            // That write never began, or was taken back.
            Some(last) if last.compressed && last.file == *id && last.start == size => (size, None),
            Some(last) if last.compressed && last.is_in(file, id)? => {
                let unchecked = if fresh || size < last.end { last.start } else { last.end };
                (unchecked, (size <= last.end).then_some(last.start))
            }
            // The file was written as plain text, and a crash may have torn its last line.
            Some(last) if size <= last.end && last.is_in(file, id)? => {
                self.end_last_line(file, id, fresh)?;
                (0, None)
            }
            _ => (0, None),
        };
        match compressed_end::inspect(file, unchecked, self.compression)? {
            Tail::Nothing => {}
            Tail::Padding(start) => file.set_len(start)?,
            Tail::Torn(start) if ours == Some(start) => self.remove_torn(file, start, "a write")?,
            Tail::Torn(start) => self.set_aside(file, start)?,
            Tail::Plain(start) => {
                compressed_end::compress_tail(file, &self.path, start, self.compression)?;
                tracing::warn!(node = %self.node, "{path} had plain text in it, which has been compressed");
                return Ok(false);
            }
            Tail::Damaged(start, why) => {
                return Err(io::Error::other(format!(
                    "from byte {start} on it cannot be read as {} ({why}), so nothing after that \
                     could be read either: move it away",
                    self.compression.name()
                )));
            }
        }
        Ok(true)
    }

    fn remove_torn(&self, file: &File, start: u64, what: &str) -> io::Result<()> {
        file.set_len(start)?;
        let path = self.path.display();
        tracing::warn!(node = %self.node, "removed {what} that a crash tore from the end of {path}");
        Ok(())
    }
}

impl Intent {
    /// Whether the file has the beginning of these bytes in their place.
    fn is_in(&self, file: &File, id: &FileId) -> io::Result<bool> {
        let size = file.metadata()?.len();
        if self.file != *id || size <= self.start {
            return Ok(false);
        }
        let mut head = vec![0; self.head.len().min((size - self.start) as usize)];
        file.read_exact_at(&mut head, self.start)?;
        Ok(self.head.starts_with(&head))
    }
}

impl Drop for Journaled {
    fn drop(&mut self) {
        if self.open.is_none() {
            return;
        }
        // Nothing is torn, and from now on the file is its owner's to edit, so no byte of it is
        // claimed. For a compressed file, the place of the last member saves reading it all again.
        let last = self.last.take().filter(|last| last.compressed);
        let note =
            last.and_then(|last| serde_json::to_vec(&Intent { end: last.start, ..last }).ok());
        if let Err(fault) = self.bookmarks.save(&[(KEY.into(), note), (Claim::KEY.into(), None)]) {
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
            Ok(())
        }

        fn note(&self, _: &[(String, Option<Vec<u8>>)]) -> Result<(), HostFault> {
            Err(io::Error::other("full").into())
        }
    }

    /// Has this key and value, and forgets any other.
    struct Noting(&'static str, String);

    impl Bookmarks for Noting {
        fn load(&self) -> Result<Vec<(String, Vec<u8>)>, HostFault> {
            Ok(vec![(self.0.into(), self.1.clone().into())])
        }

        fn save(&self, _: &[(String, Option<Vec<u8>>)]) -> Result<(), HostFault> {
            Ok(())
        }
    }

    fn journaled(path: &Path, bookmarks: impl Bookmarks + 'static) -> Journaled {
        let detached = Context::detached("sink", Path::new(""), Default::default());
        let context = Context { bookmarks: Arc::new(bookmarks), ..detached };
        Journaled::new(path.into(), &context)
    }

    #[test]
    fn a_line_that_0_1_tore_in_a_gz_file_is_removed_before_the_rest_is_compressed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.gz");
        std::fs::write(&path, "a\nb\nto").unwrap();
        let FileId(id) = FileId::of(&path.metadata().unwrap());
        let note =
            format!(r#"{{"file":"{id}","start":2,"end":9,"head":[98,10,116,111,114,110,10]}}"#);
        journaled(&path, Noting(KEY, note)).append(|out| out.write_all(b"torn\n")).unwrap();
        let decoder = flate2::read::MultiGzDecoder::new(File::open(path).unwrap());
        assert_eq!(io::read_to_string(decoder).unwrap(), "a\nb\ntorn\n");
    }

    #[test]
    fn a_claim_from_another_start_of_the_machine_counts_whatever_the_clock_says() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        for (start, expected) in [(2, "a\ntorn\n"), (3, "a\nto\ntorn\n")] {
            std::fs::write(&path, "a\nto").unwrap();
            let FileId(id) = FileId::of(&path.metadata().unwrap());
            let claim = format!(r#"{{"file":"{id}","start":{start},"boot":"earlier"}}"#);
            let mut sink = journaled(&path, Noting(Claim::KEY, claim));
            sink.append(|out| out.write_all(b"torn\n")).unwrap();
            assert_eq!(std::fs::read_to_string(&path).unwrap(), expected);
        }
    }

    #[test]
    fn a_failed_append_leaves_what_another_program_added_meanwhile() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let outcome = journaled(&path, Full).append(|out| {
            File::options().append(true).open(&path)?.write_all(b"theirs\n")?;
            out.write_all(b"a longer line of ours\n")
        });
        assert!(outcome.is_err());
        assert_eq!(std::fs::read_to_string(path).unwrap(), "theirs\n");
    }
}
