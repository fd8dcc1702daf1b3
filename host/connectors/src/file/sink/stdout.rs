//! Writing to standard output.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::time::Duration;

/// How long to wait before asking a full pipe again.
const PAUSE: Duration = Duration::from_millis(2);

/// When this succeeds, all that `write` wrote has been taken, and synced if it went to a file.
pub fn append(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    // The lock keeps two sinks' lines apart. Rust's own handle would write line by line.
    let stdout = io::stdout().lock();
    let file = File::from(stdout.as_fd().try_clone_to_owned()?);
    let (before, mut out) = (file.metadata()?, Blocking { file: &file, written: 0 });
    let outcome = write(&mut out);
    if !before.is_file() {
        return outcome;
    }
    let outcome = outcome.and_then(|()| file.sync_data());
    // The records stay queued, so what was written of them would be there twice.
    if outcome.is_err() && file.metadata()?.len() == before.len() + out.written {
        file.set_len(before.len())?;
        (&file).seek(SeekFrom::End(0))?;
    }
    outcome
}

/// Waits for room in a pipe that the parent process has made non-blocking, as Node.js does. Giving up
/// would mean writing the start of the batch again.
struct Blocking<'a> {
    file: &'a File,
    written: u64,
}

impl Write for Blocking<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.file.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => std::thread::sleep(PAUSE),
                outcome => return outcome.inspect(|&written| self.written += written as u64),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
