//! The compression that a request's `Content-Encoding` names.

use std::io::Read;

use axum::http::header::{CONTENT_ENCODING, HeaderMap};
use flate2::bufread::ZlibDecoder;

use crate::file::read::Members;

#[derive(Clone, Copy)]
pub enum Coding {
    Gzip,
    Zstd,
    /// In HTTP this means the zlib format.
    Deflate,
}

impl Coding {
    pub const ACCEPTED: &str = "gzip, zstd, deflate";

    /// `None` for a plain body.
    pub fn of(headers: &HeaderMap) -> Result<Option<Self>, String> {
        let values = headers.get_all(CONTENT_ENCODING).iter();
        let names: Vec<_> = values
            .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
            .map(|name| name.trim_ascii().to_ascii_lowercase())
            .filter(|name| !matches!(&name[..], b"" | b"identity"))
            .collect();
        match &names.join(&b',')[..] {
            b"" => Ok(None),
            b"gzip" | b"x-gzip" => Ok(Some(Self::Gzip)),
            b"zstd" => Ok(Some(Self::Zstd)),
            b"deflate" => Ok(Some(Self::Deflate)),
            _ => Err(format!("`Content-Encoding` must be one of {}", Self::ACCEPTED)),
        }
    }

    pub fn decoder(self, body: &[u8]) -> Box<dyn Read + '_> {
        match self {
            Self::Gzip | Self::Zstd => Box::new(Members::new(body)),
            Self::Deflate => Box::new(ZlibDecoder::new(body)),
        }
    }
}
