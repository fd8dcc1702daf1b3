//! Compressed output.

use std::io::{self, Write};
use std::path::Path;

use flate2::write::GzEncoder;

use crate::file::Compression;

/// Refuses a name that promises a compression which cannot be written, unless the content already
/// has it. `start` is the content's first bytes, or empty if there is no content yet.
pub fn check_ending(name: &str, start: &[u8]) -> Result<(), String> {
    match Compression::of_name(Path::new(name)) {
        named @ (Compression::Xz | Compression::Bzip2)
            if Compression::of_content(start) != named =>
        {
            Err(format!(
                "`{name}` names a file compressed with {}, which cannot be written: use `.gz` or \
                 `.zst`",
                named.name()
            ))
        }
        _ => Ok(()),
    }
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
            // `check_ending` refuses the names that would lead here.
            Self::Xz | Self::Bzip2 => Err(io::ErrorKind::Unsupported.into()),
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
