//! Checksums that tell whether a file still has, or has been given, bytes that were seen before.

use std::io::{self, Read};

use flate2::Crc;
use serde::{Deserialize, Serialize};

use super::handle::{Handle, changed};
use super::{Setup, hole};
use crate::file::read::Compression;

/// How many bytes a fingerprint covers at each of its ends.
const SAMPLE: u64 = 1024;

/// The checksum of `length` bytes from the offset `start`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    #[serde(default)]
    pub start: u64,
    pub length: u64,
    pub crc32: u32,
}

impl Digest {
    pub fn of(start: u64, bytes: &[u8]) -> Self {
        let mut crc = Crc::new();
        crc.update(bytes);
        Self { start, length: bytes.len() as u64, crc32: crc.sum() }
    }

    pub fn end(self) -> u64 {
        self.start + self.length
    }

    /// Whether the file, as it is on disk, has these bytes.
    pub fn is_in(self, file: &Handle) -> io::Result<bool> {
        Ok(Self::read(self.start, self.length, &mut file.reader_at(self.start))? == self)
    }

    /// Covers the next `length` bytes of an input that is at `start`, or fewer if it ends first.
    fn read(start: u64, length: u64, input: &mut impl Read) -> io::Result<Self> {
        let mut buffer = vec![0; length.min(256 * 1024) as usize];
        let (mut input, mut crc) = (input.take(length), Crc::new());
        while let read @ 1.. = input.read(&mut buffer)? {
            crc.update(&buffer[..read]);
        }
        Ok(Self { start, length: length - input.limit(), crc32: crc.sum() })
    }
}

/// The first and the last bytes of a log's text, as far as the text has been seen.
///
/// Many logs begin alike, so the beginning alone cannot tell them apart. The offsets count
/// decompressed bytes and include a hole, so a fingerprint also fits any copy of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    head: Digest,
    /// It begins at or after the end of `head`, and is empty if `head` covers the whole text.
    tail: Digest,
}

impl From<Digest> for Fingerprint {
    fn from(head: Digest) -> Self {
        Self { head, tail: Digest::of(head.end(), &[]) }
    }
}

impl Fingerprint {
    /// An empty fingerprint fits every file, so it identifies none.
    pub fn is_empty(self) -> bool {
        self.head.length == 0
    }

    pub fn end(self) -> u64 {
        self.tail.end()
    }

    pub fn beginning(self) -> Self {
        self.head.into()
    }

    /// Whether a file that is not compressed has this text.
    pub fn is_in(self, file: &Handle) -> io::Result<bool> {
        Ok(self.head.is_in(file)? && self.tail.is_in(file)?)
    }
}

/// How a file compares with the text that a fingerprint stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Likeness {
    #[default]
    Different,
    Same,
    /// The file begins with the text, and has more.
    Longer,
}

/// The text of a file, which may be compressed.
pub struct Content<'a> {
    pub file: Handle,
    pub compression: Compression,
    pub setup: &'a Setup,
}

impl Content<'_> {
    /// Of the first `size` bytes of a plain file. Of a compressed file it covers only the
    /// beginning, because the end is costly to reach. An `earlier` fingerprint of the same text
    /// saves measuring its hole again.
    pub fn fingerprint(&self, size: u64, earlier: Fingerprint) -> io::Result<Fingerprint> {
        if self.compression != Compression::None {
            let (hole, mut text) = self.decompress()?;
            return Digest::read(hole, SAMPLE, &mut text).map(Fingerprint::from);
        }
        let sample = |start: u64| {
            let length = SAMPLE.min(size - start);
            let digest = Digest::read(start, length, &mut self.file.reader_at(start))?;
            if digest.length == length { Ok(digest) } else { Err(changed()) }
        };
        let head = if earlier.is_empty() {
            sample(hole::measure(&self.file, size, self.setup)?)?
        } else {
            sample(earlier.head.start.min(size))?
        };
        Ok(Fingerprint { head, tail: sample(head.end().max(size.saturating_sub(SAMPLE)))? })
    }

    /// Reads a compressed file to its end, so it fails if the file is only half written.
    pub fn whole_fingerprint(&self) -> io::Result<Fingerprint> {
        let (hole, mut text) = self.decompress()?;
        let head = Digest::read(hole, SAMPLE, &mut text)?;
        let (mut end, mut last) = (head.end(), Vec::new());
        while let read @ 1.. = text.by_ref().take(256 * 1024).read_to_end(&mut last)? {
            end += read as u64;
            last.drain(..last.len().saturating_sub(SAMPLE as usize));
        }
        Ok(Fingerprint { head, tail: Digest::of(end - last.len() as u64, &last) })
    }

    pub fn compare(&self, fingerprint: Fingerprint) -> io::Result<Likeness> {
        let mut rest = if self.compression == Compression::None {
            if !fingerprint.is_in(&self.file)? {
                return Ok(Likeness::Different);
            }
            Box::new(self.file.reader_at(fingerprint.end()))
        } else {
            let (mut position, mut text) = self.decompress()?;
            for digest in [fingerprint.head, fingerprint.tail] {
                let gap = digest.start.saturating_sub(position);
                position += io::copy(&mut text.by_ref().take(gap), &mut io::sink())?;
                if Digest::read(position, digest.length, &mut text)? != digest {
                    return Ok(Likeness::Different);
                }
                position = digest.end();
            }
            text
        };
        Ok(if rest.read(&mut [0])? == 0 { Likeness::Same } else { Likeness::Longer })
    }

    fn decompress(&self) -> io::Result<(u64, Box<dyn Read>)> {
        self.setup.decompress(self.file.reader_at(0), self.compression)
    }
}
