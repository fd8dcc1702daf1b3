//! The bytes that a JSON string stands for, in a column of bytes.

use base64::prelude::{BASE64_STANDARD, Engine};

pub const EXPECTED: &str = "bytes must be a string in base64, or in hex after `\\x`";

/// Decodes base64, which is how JSON usually carries bytes, or hex after `\x`, which is how
/// PostgreSQL writes them. Line breaks are ignored, since many encoders wrap their output.
pub fn decode(text: &str) -> Result<Vec<u8>, String> {
    let digits = |text: &str| text.bytes().filter(|byte| !b"\r\n".contains(byte)).collect();
    let bytes = match text.strip_prefix("\\x") {
        Some(hex) => hex::decode::<Vec<u8>>(digits(hex)).ok(),
        None => BASE64_STANDARD.decode::<Vec<u8>>(digits(text)).ok(),
    };
    bytes.ok_or_else(|| EXPECTED.into())
}
