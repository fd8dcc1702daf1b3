//! A file as a reader's input. It knows which bytes were read from it, and notices when they change.

use std::cell::RefCell;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use flate2::Crc;

use super::fingerprint::{Digest, Fingerprint};
use super::handle::Handle;

/// How many of the last bytes are read again with each read, to see that they are still there.
const TAIL: usize = 1024;

/// Clones share their state: a reader has one, and the source steers it through another.
#[derive(Clone)]
pub struct Tracked(Rc<RefCell<State>>);

/// What may be read in one turn.
pub struct Extent {
    pub file: Handle,
    /// Reading stops here, so that one busy file cannot keep the others waiting.
    pub limit: u64,
    /// Whether `limit` is the end of the input or only a pause.
    pub complete: bool,
    /// What the file must still have after each read.
    pub expected: Fingerprint,
}

struct State {
    /// There is none between turns, so that the file can be closed while its reader lives on.
    extent: Option<Extent>,
    start: u64,
    position: u64,
    /// Of the bytes from `start` to `position`.
    crc: Crc,
    /// Of the last bytes before `position`.
    tail: Digest,
    rewritten: bool,
}

impl Tracked {
    pub fn starting_at(start: u64) -> Self {
        let (crc, tail) = (Crc::new(), Digest::of(start, &[]));
        let state = State { extent: None, start, position: start, crc, tail, rewritten: false };
        Self(Rc::new(RefCell::new(state)))
    }

    pub fn allow(&self, extent: Option<Extent>) {
        self.0.borrow_mut().extent = extent;
    }

    /// Of all that has been read.
    pub fn digest(&self) -> Digest {
        let state = self.0.borrow();
        Digest { start: state.start, length: state.position - state.start, crc32: state.crc.sum() }
    }

    /// Whether a read failed because the file changed under it.
    pub fn was_rewritten(&self) -> bool {
        self.0.borrow().rewritten
    }
}

impl Read for Tracked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let state = &mut *self.0.borrow_mut();
        let Some(extent) = &state.extent else { return Err(ErrorKind::WouldBlock.into()) };
        let wanted = extent.limit.saturating_sub(state.position).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return if extent.complete { Ok(0) } else { Err(ErrorKind::WouldBlock.into()) };
        }
        let read = extent.file.read_at(&mut buffer[..wanted], state.position)?;

        // This is checked after the read, so that no new bytes are ever joined to old ones.
        let mut last = Vec::with_capacity(2 * TAIL);
        extent.file.reader_at(state.tail.start).take(state.tail.length).read_to_end(&mut last)?;
        if Digest::of(state.tail.start, &last) != state.tail
            || !extent.expected.is_in(&extent.file)?
        {
            state.rewritten = true;
            return Err(io::Error::other("it was rewritten while it was being read"));
        }
        if read == 0 && !extent.complete {
            return Err(ErrorKind::WouldBlock.into());
        }
        state.position += read as u64;
        state.crc.update(&buffer[..read]);
        last.extend_from_slice(&buffer[read.saturating_sub(TAIL)..read]);
        let last = &last[last.len().saturating_sub(TAIL)..];
        state.tail = Digest::of(state.position - last.len() as u64, last);
        Ok(read)
    }
}
