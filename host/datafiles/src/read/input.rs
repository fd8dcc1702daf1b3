//! The bytes of a file.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use parking_lot::Mutex;

use super::{Fault, Result};

/// Bytes that can be read in any order.
pub trait Input: Send + Sync {
    fn size(&self) -> io::Result<u64>;

    /// Fills the whole buffer.
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl Input for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => io::Error::other("it shrank while it was being read"),
            _ => error,
        })
    }
}

/// An input that remembers its own error. The libraries above it would report a failing disk and
/// damaged data alike.
pub(super) struct Source {
    input: Box<dyn Input>,
    pub size: u64,
    error: Mutex<Option<io::Error>>,
}

impl Source {
    pub fn new(input: Box<dyn Input>) -> io::Result<Self> {
        Ok(Self { size: input.size()?, input, error: Mutex::new(None) })
    }

    pub fn read(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        if offset.checked_add(length).is_none_or(|end| end > self.size) {
            return Err(Self::cut());
        }
        let mut bytes = vec![0; length as usize];
        self.input.fill(&mut bytes, offset).map_err(|error| {
            let fault = Fault::Refused(error.to_string());
            *self.error.lock() = Some(error);
            fault
        })?;
        Ok(bytes)
    }

    pub fn cut() -> Fault {
        Fault::damaged("it ends too early, so it may have been cut short")
    }

    pub fn take_error(&self) -> Option<io::Error> {
        self.error.lock().take()
    }
}
