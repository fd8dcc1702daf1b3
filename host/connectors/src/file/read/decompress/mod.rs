//! Compressed input, with a limit on how far it may expand.

mod lzw;
mod members;
mod xz;
mod zip;

use std::cell::Cell;
use std::io::{self, BufReader, Cursor, ErrorKind, Read};
use std::path::Path;
use std::rc::Rc;

use headrace_connector::units::Size;
use schemars::JsonSchema;
use serde::Deserialize;

use self::lzw::Lzw;
pub(crate) use self::members::{Member, Members};
use self::zip::Zip;

/// Up to this much, input may expand by any factor.
const FREE: Size = Size::mib(64);
const BUFFER: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

impl Compression {
    /// How many bytes [`Self::of_content`] needs to tell every compression.
    pub(crate) const MARK_LENGTH: u64 = 10;

    pub(crate) fn of_name(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("gz" | "gzip") => Self::Gzip,
            Some("zst" | "zstd") => Self::Zstd,
            Some("xz") => Self::Xz,
            Some("bz2") => Self::Bzip2,
            _ => Self::None,
        }
    }

    /// The compression whose mark these bytes begin with.
    pub(crate) fn of_content(start: &[u8]) -> Self {
        match start {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            // A text can begin with these letters too, so the mark of a block or of the end must follow.
            [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..]
                if rest.starts_with(b"1AY&SY") || rest.starts_with(b"\x17rE8P\x90") =>
            {
                Self::Bzip2
            }
            _ => Self::None,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Xz => "xz",
            Self::Bzip2 => "bzip2",
        }
    }

    /// Like the `gzip` and `zstd` programs, it goes by the input's first bytes, so a file that is
    /// named for the wrong compression is read too. It reads nothing before it is read from, and
    /// can go on after the input has returned `WouldBlock`.
    pub(crate) fn decode(
        self,
        input: impl Read + 'static,
        factor: u64,
    ) -> io::Result<Box<dyn Read>> {
        self.decode_with_hole(input, factor, false)
    }

    /// With `may_have_hole`, the zeros that the text begins with do not count as expansion.
    pub(crate) fn decode_with_hole(
        self,
        input: impl Read + 'static,
        factor: u64,
        may_have_hole: bool,
    ) -> io::Result<Box<dyn Read>> {
        if self == Self::None {
            return Ok(Box::new(input));
        }
        let consumed = Rc::new(Cell::new(0));
        let input = Box::new(Counted { input, count: consumed.clone() });
        let decoder = Decoder { input, head: Some(Vec::new()) };
        let (name, in_hole) = (self.name(), may_have_hole);
        Ok(Box::new(Limited { decoder, name, consumed, produced: 0, factor, in_hole }))
    }
}

/// Whether these bytes begin one of the two other formats that `compression: gzip` reads.
pub(super) fn is_zip_or_lzw(start: &[u8]) -> bool {
    start.starts_with(zip::FILE_MARK) || start.starts_with(lzw::MARK)
}

struct Decoder {
    /// The compressed input while there is a `head`, and after that its decompressed bytes.
    input: Box<dyn Read>,
    /// The first bytes, until there are enough to tell the format by.
    head: Option<Vec<u8>>,
}

impl Read for Decoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(head) = &mut self.head {
            self.input.by_ref().take((zip::HEADER - head.len()) as u64).read_to_end(head)?;
            let rest = std::mem::replace(&mut self.input, Box::new(io::empty()));
            self.input = decoder_for(head, rest)?;
            self.head = None;
        }
        self.input.read(buffer)
    }
}

fn decoder_for(head: &[u8], rest: Box<dyn Read>) -> io::Result<Box<dyn Read>> {
    let input_from = |start: usize| {
        BufReader::with_capacity(BUFFER, Cursor::new(head[start..].to_vec()).chain(rest))
    };
    let why = match (head, head.first_chunk()) {
        _ if Compression::of_content(head) != Compression::None => {
            return Ok(Box::new(Members::new(input_from(0))));
        }
        ([_, _, settings, ..], _) if head.starts_with(lzw::MARK) => {
            return Ok(Box::new(Lzw::new(input_from(lzw::HEADER), *settings)?));
        }
        (_, Some(header)) if head.starts_with(zip::FILE_MARK) => {
            return Ok(Box::new(Zip::new(input_from(zip::HEADER), header)?));
        }
        ([], _) => "it is empty",
        _ => "it does not begin as compressed data does: if it is plain, set `compression: none`",
    };
    Err(io::Error::new(ErrorKind::InvalidData, why))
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
    decoder: Decoder,
    name: &'static str,
    consumed: Rc<Cell<u64>>,
    produced: u64,
    factor: u64,
    in_hole: bool,
}

impl Read for Limited {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.decoder.read(buffer).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot decompress it as {}: {error}", self.name))
        })?;
        self.in_hole = self.in_hole && buffer[..read].iter().all(|&byte| byte == 0);
        self.produced += if self.in_hole { 0 } else { read as u64 };
        if self.produced > FREE.0.max(self.consumed.get().saturating_mul(self.factor)) {
            return Err(io::Error::other(format!(
                "it expands to more than {} times its size: if that is right, raise `max-expansion`",
                self.factor
            )));
        }
        Ok(read)
    }
}
