//! An open file that knows which bytes were read from it, and notices when they change.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use flate2::Crc;
use serde::{Deserialize, Serialize};

use super::find::Stamp;

/// How many of the last bytes are read again before each read, to see that they are still there.
const TAIL: usize = 4096;

/// The first `length` bytes of a file, as they are on disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub length: u64,
    crc32: u32,
}

/// Clones share the file: one is read, and another steers it.
#[derive(Clone)]
pub struct Tracked(Rc<RefCell<State>>);

struct State {
    file: File,
    position: u64,
    crc: Crc,
    tail: Vec<u8>,
    /// Reading stops here, so that one busy file cannot keep the others waiting.
    limit: u64,
    /// Whether `limit` is the end of the input or only a pause.
    complete: bool,
    rewritten: bool,
}

impl Tracked {
    pub fn new(file: File) -> Self {
        let (crc, tail) = (Crc::new(), Vec::new());
        let state =
            State { file, position: 0, crc, tail, limit: 0, complete: false, rewritten: false };
        Self(Rc::new(RefCell::new(state)))
    }

    pub fn read_up_to(&self, limit: u64, complete: bool) {
        let mut state = self.0.borrow_mut();
        (state.limit, state.complete) = (limit, complete);
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        self.0.borrow().file.metadata().map(|metadata| Stamp::of(&metadata))
    }

    pub fn digest(&self) -> Digest {
        let state = self.0.borrow();
        Digest { length: state.position, crc32: state.crc.sum() }
    }

    /// Whether a read failed because the file changed under it.
    pub fn was_rewritten(&self) -> bool {
        self.0.borrow().rewritten
    }

    /// Reads the whole of `digest` again, to compare.
    pub fn begins_with(&self, digest: Digest) -> io::Result<bool> {
        let file = &self.0.borrow().file;
        let (mut crc, mut position) = (Crc::new(), 0);
        let mut buffer = vec![0; digest.length.min(256 * 1024) as usize];
        while position < digest.length {
            let wanted = (digest.length - position).min(buffer.len() as u64) as usize;
            match file.read_at(&mut buffer[..wanted], position)? {
                0 => return Ok(false),
                read => {
                    crc.update(&buffer[..read]);
                    position += read as u64;
                }
            }
        }
        Ok(crc.sum() == digest.crc32)
    }
}

impl Read for Tracked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let state = &mut *self.0.borrow_mut();
        let wanted = state.limit.saturating_sub(state.position).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return if state.complete { Ok(0) } else { Err(ErrorKind::WouldBlock.into()) };
        }
        let read = state.file.read_at(&mut buffer[..wanted], state.position)?;
        // Checked after the read, so that no new bytes are ever joined to old ones.
        if !state.tail_is_intact()? {
            state.rewritten = true;
            return Err(io::Error::other("it was rewritten while it was being read"));
        }
        if read == 0 && !state.complete {
            return Err(ErrorKind::WouldBlock.into());
        }
        state.position += read as u64;
        state.crc.update(&buffer[..read]);
        state.tail.extend_from_slice(&buffer[read.saturating_sub(TAIL)..read]);
        state.tail.drain(..state.tail.len().saturating_sub(TAIL));
        Ok(read)
    }
}

impl State {
    fn tail_is_intact(&self) -> io::Result<bool> {
        let now = &mut [0; TAIL][..self.tail.len()];
        match self.file.read_exact_at(now, self.position - self.tail.len() as u64) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
            read => read.map(|()| *now == *self.tail),
        }
    }
}
