//! Making a compressed file fit to be appended to.
//!
//! Each write adds one member, as gzip calls a part that is compressed on its own. A reader stops at
//! the first member that is not whole, so whatever was appended after one would be lost to it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::file::read::Member;
use crate::file::{Compression, folder_of, sync_folder};
use crate::file_per_record::temporary_name;

/// What a file has after its whole members, and the offset at which that starts.
pub enum Tail {
    Nothing,
    /// Zeros to the end of the file. `gzip` accepts them, but reads no member that follows them.
    Padding(u64),
    /// A member that stops short.
    Torn(u64),
    /// Bytes that were never compressed.
    Plain(u64),
    /// A member that cannot be read, and why.
    Damaged(u64, String),
}

/// Reads the members from `start`, where one begins, to the end of the file.
pub fn inspect(file: &File, start: u64, compression: Compression) -> io::Result<Tail> {
    let mut input = reader_at(file, start)?;
    let (at, error) = loop {
        let at = input.stream_position()?;
        let mut member = match compression {
            _ if input.fill_buf()?.is_empty() => return Ok(Tail::Nothing),
            Compression::Zstd => Member::zstd(&mut input)?,
            _ => Member::gzip(&mut input),
        };
        match io::copy(&mut member, &mut io::sink()) {
            Ok(_) => {}
            Err(error) if error.raw_os_error().is_some() => return Err(error),
            Err(error) => break (at, error),
        }
    };

    let mut head = Vec::new();
    reader_at(file, at)?.take(Compression::MARK_LENGTH).read_to_end(&mut head)?;
    let first_not_zero = reader_at(file, at)?.bytes().find(|byte| !matches!(byte, Ok(0)));
    let found = Compression::of_content(&head);
    Ok(match head[..] {
        _ if first_not_zero.transpose()?.is_none() => Tail::Padding(at),
        // The cut fell within the mark that a member begins with.
        [0x1f] | [0x28] | [0x28, 0xb5] | [0x28, 0xb5, 0x2f] => Tail::Torn(at),
        _ if found == compression && error.kind() == ErrorKind::UnexpectedEof => Tail::Torn(at),
        _ if found == compression => Tail::Damaged(at, error.to_string()),
        _ if found != Compression::None => Tail::Damaged(at, format!("it is {}", found.name())),
        [0, 0, 0, 0, ..] if at > 0 => Tail::Damaged(at, "more follows a run of zeros".into()),
        _ => Tail::Plain(at),
    })
}

/// Moves the bytes from `start` on into a hidden file beside this one, and returns its path.
pub fn set_aside(file: &File, path: &Path, start: u64) -> io::Result<PathBuf> {
    let aside = path.with_file_name(format!(".headrace-{:016x}.torn", fastrand::u64(..)));
    write_new(&aside, file, |out| io::copy(&mut reader_at(file, start)?, out).map(drop))?;
    sync_folder(folder_of(path))?;
    file.set_len(start)?;
    Ok(aside)
}

/// Replaces the file, in one step, by a copy in which the bytes from `start` on are compressed too.
pub fn compress_tail(
    file: &File,
    path: &Path,
    start: u64,
    compression: Compression,
) -> io::Result<()> {
    // If the path is a link, it stays one.
    let path = path.canonicalize()?;
    let temporary = path.with_file_name(temporary_name(""));
    write_new(&temporary, file, |out| {
        io::copy(&mut reader_at(file, 0)?.take(start), out)?;
        compression.encode(out, |plain| {
            io::copy(&mut reader_at(file, start)?, plain)?;
            let mut last = [0];
            reader_at(file, file.metadata()?.len().saturating_sub(1))?.read_exact(&mut last)?;
            if last == *b"\n" { Ok(()) } else { plain.write_all(b"\n") }
        })
    })?;
    fs::rename(&temporary, &path)?;
    sync_folder(folder_of(&path))
}

/// Writes and syncs a file with the permissions of `model`, or leaves none.
fn write_new(
    path: &Path,
    model: &File,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    let permitted = model.metadata().and_then(|model| file.set_permissions(model.permissions()));
    let written = permitted.and_then(|()| write(&mut file)).and_then(|()| file.sync_all());
    // The first error is the one to report.
    written.inspect_err(|_| _ = fs::remove_file(path))
}

fn reader_at(mut file: &File, offset: u64) -> io::Result<BufReader<&File>> {
    file.seek(SeekFrom::Start(offset))?;
    Ok(BufReader::with_capacity(64 * 1024, file))
}
