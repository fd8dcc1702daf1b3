//! Keeps an output's own error. The library turns some into text, and a full disk must be known as one.

use std::io::{self, ErrorKind, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use parquet::errors::ParquetError;

pub struct Output<W> {
    pub inner: W,
    error: FirstError,
}

#[derive(Clone, Default)]
pub struct FirstError(Arc<Mutex<Option<io::Error>>>);

impl<W> Output<W> {
    pub fn new(inner: W) -> (Self, FirstError) {
        let error = FirstError::default();
        (Self { inner, error: error.clone() }, error)
    }
}

impl<W: Write> Write for Output<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).map_err(|error| self.error.keep(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush().map_err(|error| self.error.keep(error))
    }
}

impl FirstError {
    /// The output's error if it had one, and otherwise the library's.
    pub fn or(&self, other: ParquetError) -> io::Error {
        self.0.lock().take().unwrap_or_else(|| io::Error::other(other))
    }

    /// Returns an error of the same kind for the library.
    fn keep(&self, error: io::Error) -> io::Error {
        let kind = error.kind();
        if kind != ErrorKind::Interrupted {
            self.0.lock().get_or_insert(error);
        }
        kind.into()
    }
}
