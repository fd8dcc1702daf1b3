//! JSON strings, to and from their bytes.

use std::borrow::Cow;
use std::io::Write;

/// Writes `bytes` as a JSON string, escaping what jq escapes. Bytes that are not UTF-8 stay as they are.
pub(crate) fn quote(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    escape(bytes, out);
    out.push(b'"');
}

pub(crate) fn escape(mut bytes: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = bytes.iter().position(|byte| matches!(byte, 0..0x20 | b'"' | b'\\' | 0x7f))
    {
        out.extend_from_slice(&bytes[..at]);
        match bytes[at] {
            byte @ (b'"' | b'\\') => out.extend([b'\\', byte]),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            0x08 => out.extend(b"\\b"),
            0x0c => out.extend(b"\\f"),
            byte => _ = write!(out, "\\u{byte:04x}"),
        }
        bytes = &bytes[at + 1..];
    }
    out.extend_from_slice(bytes);
}

/// The bytes of a JSON string that the scanner has accepted.
pub(crate) fn unquote(string: &[u8]) -> Cow<'_, [u8]> {
    let mut rest = &string[1..string.len() - 1];
    if !rest.contains(&b'\\') {
        return rest.into();
    }
    let mut bytes = Vec::with_capacity(rest.len());
    while let Some(at) = rest.iter().position(|&byte| byte == b'\\') {
        let (character, length) =
            unescape(&rest[at..]).expect("the scanner has checked each escape");
        bytes.extend_from_slice(&rest[..at]);
        bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        rest = &rest[at + length..];
    }
    bytes.extend_from_slice(rest);
    bytes.into()
}

/// The character that the escape at the start of `text` stands for, and the escape's length.
pub(crate) fn unescape(text: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits
            .iter()
            .try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    };
    let character = match text.get(1)? {
        &byte @ (b'"' | b'\\' | b'/') => byte.into(),
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'b' => '\x08',
        b'f' => '\x0c',
        _ => {
            let character = char::decode_utf16([0, 6].into_iter().map_while(unit)).next()?.ok()?;
            return Some((character, 6 * character.len_utf16()));
        }
    };
    Some((character, 2))
}
