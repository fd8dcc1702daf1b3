//! SHA-256 digests, as registries write them.

use std::fmt;

use sha2::{Digest as _, Sha256};

/// Always 64 lower-case hexadecimal digits, so it is safe in a path and in a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Digest(String);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(format!("{:x}", Sha256::digest(bytes)))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let hex = text.strip_prefix("sha256:")?;
        let is_valid = hex.len() == 64 && hex.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_valid.then(|| Self(hex.to_ascii_lowercase()))
    }

    pub fn hex(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}
