//! A zip archive with one file in it, which `gzip` reads too.

use std::io::{self, BufRead, ErrorKind, Read, Take};

use flate2::CrcReader;
use flate2::bufread::DeflateDecoder;

/// The fixed part of the header that stands before a file's name and data.
pub const HEADER: usize = 30;
pub const FILE_MARK: &[u8] = b"PK\x03\x04";
const DIRECTORY_MARK: &[u8] = b"PK\x01\x02";
const DESCRIPTOR_MARK: &[u8] = b"PK\x07\x08";
/// The longest descriptor, and the mark of what follows it.
const TRAILER: u64 = 28;

pub struct Zip<R> {
    data: CrcReader<Data<R>>,
    /// How much of the file's name and extra fields is still to be passed over.
    unread_header: u64,
    /// `None` if it stands in a descriptor after the data.
    checksum: Option<[u8; 4]>,
    trailer: Vec<u8>,
}

enum Data<R> {
    Stored(Take<R>),
    Deflated(DeflateDecoder<R>),
}

impl<R: BufRead> Zip<R> {
    /// `input` starts after `header`.
    pub fn new(input: R, header: &[u8; HEADER]) -> io::Result<Self> {
        let number = |at: usize| u64::from(u16::from_le_bytes([header[at], header[at + 1]]));
        let (is_encrypted, has_descriptor) = (number(6) & 1 != 0, number(6) & 8 != 0);
        let data = match number(8) {
            _ if is_encrypted => return Err(unreadable("the zip archive is encrypted")),
            0 => Data::Stored(input.take(number(18) | number(20) << 16)),
            8 => Data::Deflated(DeflateDecoder::new(input)),
            _ => return Err(unreadable("the zip archive's method is not deflate")),
        };
        Ok(Self {
            data: CrcReader::new(data),
            unread_header: number(26) + number(28),
            checksum: header[14..].first_chunk().copied().filter(|_| !has_descriptor),
            trailer: Vec::new(),
        })
    }

    /// Checks that the file was whole, and that the archive has no other.
    fn check_end(&mut self) -> io::Result<()> {
        let wanted = TRAILER - self.trailer.len() as u64;
        self.data.get_mut().input().take(wanted).read_to_end(&mut self.trailer)?;
        let descriptor = self.trailer.strip_prefix(DESCRIPTOR_MARK).unwrap_or(&self.trailer);
        let expected = self.checksum.or(descriptor.first_chunk().copied());
        if expected != Some(self.data.crc().sum().to_le_bytes()) {
            return Err(unreadable("the file in the zip archive does not match its checksum"));
        }
        let next = self.trailer.chunks(4).find(|mark| [FILE_MARK, DIRECTORY_MARK].contains(mark));
        if next != Some(DIRECTORY_MARK) {
            return Err(unreadable("the zip archive is cut or has several files: unpack it first"));
        }
        Ok(())
    }
}

impl<R: BufRead> Read for Zip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread_header > 0 {
            self.data.get_mut().input().read_exact(&mut [0])?;
            self.unread_header -= 1;
        }
        match self.data.read(buffer)? {
            0 if !buffer.is_empty() => self.check_end().map(|()| 0),
            read => Ok(read),
        }
    }
}

impl<R> Data<R> {
    fn input(&mut self) -> &mut R {
        match self {
            Self::Stored(input) => input.get_mut(),
            Self::Deflated(decoder) => decoder.get_mut(),
        }
    }
}

impl<R: BufRead> Read for Data<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Stored(input) => input.read(buffer),
            Self::Deflated(decoder) => decoder.read(buffer),
        }
    }
}

fn unreadable(why: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}
