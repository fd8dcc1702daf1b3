//! The data of the Unix `compress` program (`.Z`), which `gzip` reads too.
//!
//! It is a run of codes, each of which stands for a byte, or for an earlier code's text and one more
//! byte. The format has no checksum and no end mark, so a cut cannot be noticed.

use std::io::{self, BufRead, ErrorKind, Read};

pub const MARK: &[u8] = b"\x1f\x9d";
/// The mark, and a byte with the settings.
pub const HEADER: usize = 3;
const FIRST_WIDTH: u32 = 9;
/// The code that empties the table.
const CLEAR: usize = 256;

pub struct Lzw<R> {
    input: R,
    /// Bits that were read and not yet used, the oldest lowest, and how many there are.
    bits: u32,
    bit_count: u32,
    width: u32,
    max_width: u32,
    may_clear: bool,
    /// Codes are written in groups of eight, and a new width starts a new group.
    codes_in_group: u32,
    /// The bits that fill the last group of the width before.
    padding: u32,
    /// For each code from 256 on: an earlier code, and the byte that follows that code's text.
    table: Vec<(u16, u8)>,
    /// The last code, and the first byte of its text.
    previous: Option<(u16, u8)>,
    /// What is left to give out of the last code's text, last byte first.
    text: Vec<u8>,
}

impl<R: BufRead> Lzw<R> {
    /// `input` starts after the header, of which `settings` is the last byte.
    pub fn new(input: R, settings: u8) -> io::Result<Self> {
        let (max_width, may_clear) = (u32::from(settings & 0x1f), settings & 0x80 != 0);
        if !(FIRST_WIDTH..=16).contains(&max_width) {
            return Err(damaged());
        }
        Ok(Self {
            input,
            bits: 0,
            bit_count: 0,
            width: FIRST_WIDTH,
            max_width,
            may_clear,
            codes_in_group: 0,
            padding: 0,
            table: vec![(0, 0); usize::from(may_clear)],
            previous: None,
            text: Vec::new(),
        })
    }

    fn next_code(&mut self) -> io::Result<Option<usize>> {
        while self.bit_count < self.width {
            let Some(&byte) = self.input.fill_buf()?.first() else { return Ok(None) };
            self.input.consume(1);
            self.bits |= u32::from(byte) << self.bit_count;
            self.bit_count += 8;
            self.drop_padding();
        }
        let code = self.bits & ((1 << self.width) - 1);
        (self.bits, self.bit_count) = (self.bits >> self.width, self.bit_count - self.width);
        self.codes_in_group = (self.codes_in_group + 1) % 8;
        Ok(Some(code as usize))
    }

    fn drop_padding(&mut self) {
        let dropped = self.padding.min(self.bit_count);
        self.bits >>= dropped;
        self.bit_count -= dropped;
        self.padding -= dropped;
    }

    fn set_width(&mut self, width: u32) {
        self.padding = (8 - self.codes_in_group) % 8 * self.width;
        (self.width, self.codes_in_group) = (width, 0);
        self.drop_padding();
    }

    /// Puts the code's text in `self.text`, and adds to the table.
    fn expand(&mut self, code: usize) -> io::Result<()> {
        if code == CLEAR && self.may_clear {
            self.table.truncate(1);
            self.previous = None;
            self.set_width(FIRST_WIDTH);
            return Ok(());
        }
        let (unused, mut link) = (256 + self.table.len(), code);
        if code >= unused {
            // A code may name the very entry that it adds.
            let (previous, first) = self.previous.filter(|_| code == unused).ok_or_else(damaged)?;
            self.text.push(first);
            link = previous.into();
        }
        while let Some(entry) = link.checked_sub(256) {
            let &(earlier, byte) = self.table.get(entry).ok_or_else(damaged)?;
            self.text.push(byte);
            link = earlier.into();
        }
        let first = link as u8;
        self.text.push(first);
        if let Some((previous, _)) = self.previous.replace((code as u16, first))
            && unused < 1 << self.max_width
        {
            self.table.push((previous, first));
        }
        if 256 + self.table.len() == 1 << self.width && self.width < self.max_width {
            self.set_width(self.width + 1);
        }
        Ok(())
    }
}

impl<R: BufRead> Read for Lzw<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.is_empty() {
            let Some(code) = self.next_code()? else { return Ok(0) };
            self.expand(code)?;
        }
        let left = self.text.len().saturating_sub(buffer.len());
        let given = self.text.drain(left..).rev();
        Ok(buffer.iter_mut().zip(given).map(|(place, byte)| *place = byte).count())
    }
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its codes are damaged")
}
