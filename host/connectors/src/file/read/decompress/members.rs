//! gzip, zstd, xz and bzip2 data. Each is a run of parts that were compressed on their own, which
//! gzip calls members, zstd frames and the others streams. They are called members here.

use std::io::{self, BufRead, ErrorKind, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;

use super::xz::Xz;

/// Reads one member, and no byte of the input after it.
pub enum Member<R: BufRead> {
    Gzip(Box<GzDecoder<R>>),
    Zstd(zstd::Decoder<'static, R>),
    Xz(Box<Xz<R>>),
    Bzip2(BzDecoder<R>),
}

impl<R: BufRead> Member<R> {
    pub fn gzip(input: R) -> Self {
        Self::Gzip(Box::new(GzDecoder::new(input)))
    }

    pub fn zstd(input: R) -> io::Result<Self> {
        Ok(Self::Zstd(zstd::Decoder::with_buffer(input)?.single_frame()))
    }

    fn into_input(self) -> R {
        match self {
            Self::Gzip(decoder) => decoder.into_inner(),
            Self::Zstd(decoder) => decoder.finish(),
            Self::Xz(decoder) => decoder.into_input(),
            Self::Bzip2(decoder) => decoder.into_inner(),
        }
    }
}

impl<R: BufRead> Read for Member<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Gzip(decoder) => decoder.read(buffer),
            Self::Zstd(decoder) => decoder.read(buffer),
            Self::Xz(decoder) => decoder.read(buffer),
            Self::Bzip2(decoder) => decoder.read(buffer),
        }
    }
}

/// Reads every member. It passes over the zeros with which tape, `tar` and `dd` fill a last block.
pub struct Members<R: BufRead> {
    /// The input is here between two members, and otherwise in `member`.
    input: Option<R>,
    member: Option<Member<R>>,
}

impl<R: BufRead> Members<R> {
    pub fn new(input: R) -> Self {
        Self { input: Some(input), member: None }
    }

    /// Returns false at the end of the input.
    fn open_next(&mut self) -> io::Result<bool> {
        let Some(input) = &mut self.input else { return Ok(false) };
        let open: fn(R) -> io::Result<Member<R>> = loop {
            let bytes = input.fill_buf()?;
            match bytes.first() {
                None => return Ok(false),
                Some(0) => {
                    let zeros = bytes.iter().take_while(|&&byte| byte == 0).count();
                    input.consume(zeros);
                }
                Some(0x1f) => break |input| Ok(Member::gzip(input)),
                // The range is that of zstd's skippable frames.
                Some(0x28 | 0x50..=0x5f) => break Member::zstd,
                Some(0xfd) => break |input| Ok(Member::Xz(Box::new(Xz::new(input)))),
                Some(b'B') => break |input| Ok(Member::Bzip2(BzDecoder::new(input))),
                Some(_) => {
                    let why = "the compressed data is followed by bytes that are not compressed";
                    return Err(io::Error::new(ErrorKind::InvalidData, why));
                }
            }
        };
        self.member = self.input.take().map(open).transpose()?;
        Ok(true)
    }
}

impl<R: BufRead> Read for Members<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !buffer.is_empty() {
            if let Some(member) = &mut self.member {
                match member.read(buffer)? {
                    0 => self.input = self.member.take().map(Member::into_input),
                    read => return Ok(read),
                }
            } else if !self.open_next()? {
                break;
            }
        }
        Ok(0)
    }
}
