//! The zero bytes at the start of a log that was truncated under a writer which does not append.
//!
//! Such a writer, as in `app > app.log`, goes on at its old offset, and the file system fills the
//! gap with zeros. They are not part of the text.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{UTF_16BE, UTF_16LE};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::Setup;
use super::handle::Handle;
use crate::file::read::Format;

/// The length of the hole in the first `size` bytes of a file that is not compressed.
pub fn measure(file: &Handle, size: u64, setup: &Setup) -> io::Result<u64> {
    if setup.options.format == Format::Whole {
        return Ok(0);
    }
    // The hole grows with each rotation. Most file systems know where it ends without reading it.
    let unstored = match seek(&**file, SeekFrom::Data(0)) {
        Ok(data) => data.min(size),
        Err(Errno::NXIO) => size,
        Err(_) => 0,
    };
    let mut rest = BufReader::with_capacity(512, file.reader_at(unstored).take(size - unstored));
    let zeros = unstored + skip_zeros(&mut rest)?;
    Ok(length(zeros, zeros < size, setup))
}

/// The length of the hole in decompressed input, and the input that follows the hole.
pub fn skip(input: Box<dyn Read>, setup: &Setup) -> io::Result<(u64, Box<dyn Read>)> {
    if setup.options.format == Format::Whole {
        return Ok((0, input));
    }
    let mut rest = BufReader::new(input);
    let zeros = skip_zeros(&mut rest)?;
    let hole = length(zeros, !rest.buffer().is_empty(), setup);
    Ok((hole, Box::new(io::repeat(0).take(zeros - hole).chain(rest))))
}

fn skip_zeros(input: &mut impl BufRead) -> io::Result<u64> {
    let mut skipped = 0;
    loop {
        match input.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
            0 => return Ok(skipped),
            zeros => {
                input.consume(zeros);
                skipped += zeros as u64;
            }
        }
    }
}

/// How many of the zeros that a file begins with are a hole. The reader refuses any that are not.
fn length(zeros: u64, text_follows: bool, setup: &Setup) -> u64 {
    // Binary files, such as videos and icons, can begin with a few zeros too.
    let is_hole = if setup.follows_logs() { zeros >= 2 } else { zeros >= 8 && text_follows };
    // In UTF-16 the last zero may be half of the first character.
    let is_utf16 = [UTF_16LE, UTF_16BE].contains(&setup.options.encoding);
    match (is_hole, is_utf16) {
        (false, _) => 0,
        (true, false) => zeros,
        (true, true) => zeros - zeros % 2,
    }
}
