//! The functions that Headrace adds to jq. `c/prelude.jq` has those that are written in jq.

use std::borrow::Cow;
use std::ffi::{c_char, c_int};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use hmac::{Hmac, Mac};
use md5::Md5;
use sha2::{Digest, Sha256};

use crate::time::zones;
use crate::{Json, View, ffi, url};

/// A function's result, or the message of an error that the filter can catch.
pub(crate) type Outcome = Result<Json, String>;

/// jq's `struct cfunction`.
#[repr(C)]
pub(crate) struct Function {
    code: *const (),
    name: *const c_char,
    /// The input counts as one.
    arguments: c_int,
}

/// Defines the table that jq reads. The first argument of each function is its input.
macro_rules! functions {
    ($($name:literal($($argument:ident),+) => $body:expr,)+) => {
        pub(crate) const FUNCTIONS: &[Function] = &[$({
            fn body($($argument: &Json),+) -> Outcome {
                $body
            }
            extern "C" fn call(_: ffi::State, $($argument: Json),+) -> Json {
                body($(&$argument),+).unwrap_or_else(|message| ffi::jv_invalid_with_msg(Json::text(&message)))
            }
            let arguments = [$(stringify!($argument)),+].len() as c_int;
            Function { code: call as *const (), name: $name.as_ptr(), arguments }
        }),+];
    };
}

functions! {
    c"tombstone"(_input) => Ok(Json::tombstone()),
    c"uuid"(_input) => Ok(Json::text(&uuid::Uuid::new_v4().to_string())),
    c"md5"(input) => Ok(hex(Md5::digest(bytes("md5", input)?))),
    c"sha256"(input) => Ok(hex(Sha256::digest(bytes("sha256", input)?))),
    c"hmac_sha256"(input, key) => hmac_sha256(input, key),
    c"frombase64"(input) => from_base64(input),
    c"fromurl"(input) => url::parts(text("fromurl", input)?),
    c"fromrfc3339"(input) => zones::from_rfc3339(input),
    c"torfc3339"(input) => zones::to_rfc3339(input, None),
    c"torfc3339"(input, zone) => zones::to_rfc3339(input, Some(zone)),
    c"_zone_offset"(input, zone) => zones::offset(input, zone),
    c"_from_wall_clock"(input, zone) => zones::from_wall_clock(input, zone),
    c"_strftime_in_zone"(input, format, zone) => zones::strftime(input, format, zone),
    c"_between"(input, matches) => between(input, matches),
}

/// The error for a value of the wrong type. It names the type alone, since the value may be a secret key.
pub(crate) fn wrong_type(subject: &str, wanted: &str, value: &Json) -> String {
    let found = match value.view() {
        View::Null => "null",
        View::Boolean(_) => "a boolean",
        View::Number => "a number",
        View::String(_) => "a string",
        View::Array => "an array",
        View::Object => "an object",
        View::Tombstone => "a tombstone",
    };
    format!("{subject} needs {wanted}, not {found}")
}

pub(crate) fn text<'a>(subject: &str, value: &'a Json) -> Result<&'a str, String> {
    value.as_text().ok_or_else(|| wrong_type(subject, "a string", value))
}

fn bytes<'a>(subject: &str, value: &'a Json) -> Result<Cow<'a, [u8]>, String> {
    text(subject, value).map(crate::bytes::from_text)
}

fn hex(digest: impl std::fmt::LowerHex) -> Json {
    Json::text(&format!("{digest:x}"))
}

fn hmac_sha256(input: &Json, key: &Json) -> Outcome {
    let key = bytes("the key of hmac_sha256", key)?;
    let mac = Hmac::<Sha256>::new_from_slice(&key).expect("HMAC takes a key of any length");
    Ok(hex(mac.chain_update(bytes("hmac_sha256", input)?).finalize().into_bytes()))
}

/// Unlike `@base64d`, this keeps bytes that are not UTF-8.
fn from_base64(input: &Json) -> Outcome {
    let decoded = STANDARD_NO_PAD.decode(text("frombase64", input)?.trim_end_matches('='));
    Ok(Json::string(&decoded.map_err(|error| format!("frombase64 needs base64: {error}"))?))
}

/// The pieces of a string before, between and after these results of `match`, cut in one pass.
fn between(input: &Json, matches: &Json) -> Outcome {
    let text = text("a regular expression", input)?;
    let starts: Vec<_> = text.char_indices().map(|(at, _)| at as u32).collect();
    let byte_of = |character: usize| starts.get(character).map_or(text.len(), |&at| at as usize);
    let piece = |from: usize, to: usize| Json::text(&text[byte_of(from)..byte_of(to.max(from))]);

    let (mut pieces, mut end_of_last) = (Vec::new(), 0usize);
    for found in matches.elements() {
        let [offset, length] =
            ["offset", "length"].map(|name| found.member(name).as_number().unwrap_or(0.0) as usize);
        pieces.push(piece(end_of_last, offset));
        end_of_last = offset.saturating_add(length);
    }
    pieces.push(piece(end_of_last, usize::MAX));
    Ok(Json::array(pieces))
}
