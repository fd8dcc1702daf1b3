//! How values become the bytes of a row: postcard, and then a checksum, which SQLite does not keep.
//!
//! Postcard does not describe itself, so every type that passes through here is part of the
//! format: its fields and variants keep their order for good.

use serde::{Deserialize, Serialize, Serializer};

use crate::error::Cause;

/// Bytes that are written in one piece, where serde would write a slice one byte at a time.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct Raw<'a>(pub &'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

pub(crate) fn append(bytes: &mut Vec<u8>, value: &impl Serialize) {
    postcard::to_io(value, bytes).expect("stored types have known lengths, and a Vec takes all");
}

/// Takes the next value off the front.
pub(crate) fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T, Cause> {
    let (value, rest) = postcard::take_from_bytes(bytes)?;
    *bytes = rest;
    Ok(value)
}

pub(crate) fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

pub(crate) fn unseal(sealed: &[u8]) -> Result<&[u8], Cause> {
    match sealed.split_last_chunk() {
        Some((bytes, checksum)) if crc32fast::hash(bytes).to_le_bytes() == *checksum => Ok(bytes),
        _ => Err(Cause::damaged("a row does not match its checksum")),
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(&mut bytes, value);
    seal(bytes)
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(sealed: &'a [u8]) -> Result<T, Cause> {
    take(&mut unseal(sealed)?)
}

/// A column's bytes, without a copy.
pub(crate) fn column<'a>(row: &'a rusqlite::Row<'_>, index: usize) -> Result<&'a [u8], Cause> {
    row.get_ref(index)?.as_blob().map_err(|error| Cause::Damaged(error.to_string()))
}
