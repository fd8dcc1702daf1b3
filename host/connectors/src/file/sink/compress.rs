//! Compressed output.

use std::io::{self, Write};
use std::path::Path;

use flate2::write::GzEncoder;

use crate::file::Compression;

/// Refuses a name that promises a compression which cannot be written, unless the content already
/// has it. `start` is the content's first six bytes, or empty if there is no content yet.
pub fn check_ending(name: &str, start: &[u8]) -> Result<(), String> {
    let ending = Path::new(name).extension().unwrap_or_default().to_ascii_lowercase();
    let program = match ending.to_str() {
        Some("xz") if !start.starts_with(b"\xfd7zXZ\0") => "xz",
        Some("bz2") if !start.starts_with(b"BZh") => "bzip2",
        _ => return Ok(()),
    };
    Err(format!(
        "`{name}` names a file compressed with {program}, which cannot be written: use `.gz` or `.zst`"
    ))
}

impl Compression {
    /// Writes what `write` writes as one complete gzip member or zstd frame, with its checksum. The
    /// same bytes always give the same member.
    pub(crate) fn encode(
        self,
        out: &mut dyn Write,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        match self {
            Self::None => write(out),
            Self::Gzip => {
                let mut encoder = GzEncoder::new(out, flate2::Compression::default());
                write(&mut encoder)?;
                encoder.finish().map(drop)
            }
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                write(&mut encoder)?;
                encoder.finish().map(drop)
            }
        }
    }
}
