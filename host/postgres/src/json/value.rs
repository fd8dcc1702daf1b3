//! One value, from PostgreSQL's text to JSON. The connection's settings fix the form of that text.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::array::write_array;
use crate::config::JsonForm;

#[derive(Debug)]
pub enum Kind {
    /// A string of the text as it is.
    Text,
    Boolean,
    Number,
    Timestamp,
    Bytes,
    Json(JsonForm),
    Array {
        element: Box<Kind>,
        delimiter: u8,
    },
}

impl Kind {
    #[inline]
    pub fn write(&self, text: &[u8], out: &mut Vec<u8>) {
        match self {
            // The others are NaN and the infinities, for which JSON has no number.
            Self::Number if text.last().is_some_and(u8::is_ascii_digit) => {
                out.extend_from_slice(text)
            }
            Self::Number | Self::Text | Self::Json(JsonForm::Text) => write_string(text, out),
            Self::Boolean => self.write_bare(text, out),
            Self::Timestamp | Self::Bytes => {
                out.push(b'"');
                self.write_bare(text, out);
                out.push(b'"');
            }
            // A record stays on one line. In JSON, a line break can only be white space.
            Self::Json(JsonForm::Nested) => {
                out.extend(
                    text.iter().map(|&it| if matches!(it, b'\n' | b'\r') { b' ' } else { it }),
                );
            }
            Self::Array { element, delimiter } => write_array(text, element, *delimiter, out),
        }
    }

    /// The value's text, with no quotes and no escapes.
    #[inline]
    pub fn write_bare(&self, text: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Boolean => out.extend_from_slice(if text == b"t" { b"true" } else { b"false" }),
            Self::Timestamp => write_timestamp(text, out),
            Self::Bytes => write_base64(text.strip_prefix(b"\\x").unwrap_or(text), out),
            _ => out.extend_from_slice(text),
        }
    }
}

/// From `2026-01-31 10:00:00+00` to `2026-01-31T10:00:00Z`. The zone can be missing, ` BC` can follow,
/// and the whole can be `infinity`.
fn write_timestamp(text: &[u8], out: &mut Vec<u8>) {
    let (text, era) = text.strip_suffix(b" BC").map_or((text, ""), |text| (text, " BC"));
    let (text, zone) = text.strip_suffix(b"+00").map_or((text, ""), |text| (text, "Z"));
    out.extend(text.iter().map(|&byte| if byte == b' ' { b'T' } else { byte }));
    out.extend(zone.bytes().chain(era.bytes()));
}

fn write_base64(hex: &[u8], out: &mut Vec<u8>) {
    let digit = |digit: u8| (digit & 0xf) + 9 * (digit >> 6);
    // A multiple of three bytes needs no padding, so the pieces can be joined.
    let (mut bytes, mut encoded) = ([0; 192], [0; 256]);
    for piece in hex.chunks(2 * bytes.len()) {
        for (byte, pair) in bytes.iter_mut().zip(piece.chunks_exact(2)) {
            *byte = digit(pair[0]) << 4 | digit(pair[1]);
        }
        let length = BASE64_STANDARD.encode_slice(&bytes[..piece.len() / 2], &mut encoded);
        out.extend_from_slice(&encoded[..length.expect("three bytes take four")]);
    }
}

#[inline]
pub fn write_string(text: &[u8], out: &mut Vec<u8>) {
    let is_special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    out.push(b'"');
    // With no early exit, the compiler tests many bytes at once.
    if text.iter().fold(false, |any, &byte| any | is_special(byte)) {
        for &byte in text {
            match byte {
                b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                b'\t' => out.extend_from_slice(b"\\t"),
                0x08 => out.extend_from_slice(b"\\b"),
                0x0c => out.extend_from_slice(b"\\f"),
                ..b' ' => out.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
                _ => out.push(byte),
            }
        }
    } else {
        out.extend_from_slice(text);
    }
    out.push(b'"');
}
