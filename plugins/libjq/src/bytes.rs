//! Carries bytes that are not UTF-8 through jq, whose strings must be.
//!
//! Kafka keys and headers are often binary, and replacing their odd bytes with U+FFFD would make different keys
//! equal. So each such byte becomes one of the last 128 private-use characters on its way in, and a byte again on its
//! way out. A record without such bytes is never translated, so those characters mean themselves in it.

use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::c_int;
use std::ops::RangeInclusive;

use crate::{Json, ffi};

/// The characters that stand for the bytes 0x80 to 0xFF, which are their low eight bits.
const STAND_INS: RangeInclusive<char> = '\u{10ff80}'..='\u{10ffff}';

thread_local! {
    static HAS_RAW_BYTES: Cell<bool> = const { Cell::new(false) };
}

/// Call this before the first value of each record is made, with all of the text that its values may be made from.
pub fn start_record(text: &[u8]) {
    HAS_RAW_BYTES.set(!text.is_ascii() && str::from_utf8(text).is_err());
}

pub(crate) fn to_text(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes)
        && !(HAS_RAW_BYTES.get() && text.contains(|character| STAND_INS.contains(&character)))
    {
        return text.into();
    }
    HAS_RAW_BYTES.set(true);
    let stand_in =
        |byte: &u8| char::from_u32(0x10ff00 | u32::from(*byte)).expect("a private-use character");
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if STAND_INS.contains(&character) {
                text.extend(character.encode_utf8(&mut [0; 4]).as_bytes().iter().map(stand_in));
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().iter().map(stand_in));
    }
    text.into()
}

pub(crate) fn from_text(text: &str) -> Cow<'_, [u8]> {
    if !HAS_RAW_BYTES.get() {
        return text.as_bytes().into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        if STAND_INS.contains(&character) {
            bytes.push(character as u8);
        } else {
            bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
    bytes.into()
}

/// The string's real bytes, for a function of jq that reads them one by one. No other may be given the result.
pub(crate) extern "C" fn raw_bytes(string: Json) -> Json {
    let Some(Cow::Owned(bytes)) = string.as_text().map(from_text) else {
        return string.clone();
    };
    // SAFETY: The pointer and the length are those of one vector.
    unsafe { ffi::jv_string_unchecked(bytes.as_ptr(), bytes.len() as c_int) }
}
