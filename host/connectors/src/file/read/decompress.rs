//! Compressed input, with a limit on how far it may expand.

use std::cell::Cell;
use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;

use flate2::read::MultiGzDecoder;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::units::Size;

/// Up to this much, input may expand by any factor.
const FREE: Size = Size::mib(64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub(crate) fn of_name(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("gz") => Self::Gzip,
            Some("zst" | "zstd") => Self::Zstd,
            _ => Self::None,
        }
    }

    pub(crate) fn decode(
        self,
        input: impl Read + 'static,
        factor: u64,
    ) -> io::Result<Box<dyn Read>> {
        let consumed = Rc::new(Cell::new(0));
        let counted = |input| Counted { input, count: consumed.clone() };
        let (decoder, name): (Box<dyn Read>, _) = match self {
            Self::None => return Ok(Box::new(input)),
            Self::Gzip => (Box::new(MultiGzDecoder::new(counted(input))), "gzip"),
            Self::Zstd => (Box::new(zstd::Decoder::new(counted(input))?), "zstd"),
        };
        Ok(Box::new(Limited { decoder, name, consumed, produced: 0, factor }))
    }
}

struct Counted<R> {
    input: R,
    count: Rc<Cell<u64>>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|&read| self.count.update(|count| count + read as u64))
    }
}

struct Limited {
    decoder: Box<dyn Read>,
    name: &'static str,
    consumed: Rc<Cell<u64>>,
    produced: u64,
    factor: u64,
}

impl Read for Limited {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.decoder.read(buffer).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot decompress it as {}: {error}", self.name))
        })?;
        self.produced += read as u64;
        if self.produced > FREE.0.max(self.consumed.get().saturating_mul(self.factor)) {
            return Err(io::Error::other(format!(
                "it expands to more than {} times its size: if that is right, raise `max-expansion`",
                self.factor
            )));
        }
        Ok(read)
    }
}
