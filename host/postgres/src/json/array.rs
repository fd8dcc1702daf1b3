//! An array, from `{{1,NULL},{"a b",4}}` to JSON.

use super::value::{Kind, write_string};

pub fn write_array(text: &[u8], element: &Kind, delimiter: u8, out: &mut Vec<u8>) {
    // A JSON array cannot say that the first index is not 1, as `[0:1]={7,8}` does. Nor can it tell a
    // second dimension from an element that is a JSON array.
    if !text.starts_with(b"{") || (matches!(element, Kind::Json(_)) && text.starts_with(b"{{")) {
        return write_string(text, out);
    }
    let (mut rest, mut unescaped) = (text, Vec::new());
    while let Some((&first, after)) = rest.split_first() {
        rest = match first {
            b'"' => {
                let after = unescape(after, &mut unescaped);
                element.write(&unescaped, out);
                after
            }
            b'{' | b'}' => {
                out.push(if first == b'{' { b'[' } else { b']' });
                after
            }
            _ if first == delimiter => {
                out.push(b',');
                after
            }
            _ => {
                let end = rest.iter().position(|&byte| byte == delimiter || byte == b'}');
                let (bare, after) = rest.split_at(end.unwrap_or(rest.len()));
                match bare {
                    b"NULL" => out.extend_from_slice(b"null"),
                    _ => element.write(bare, out),
                }
                after
            }
        };
    }
}

/// Replaces `out` with the text up to the closing quote, and returns what follows that.
fn unescape<'a>(text: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
    out.clear();
    let mut bytes = text.iter();
    while let Some(&byte) = bytes.next() {
        match byte {
            b'"' => break,
            b'\\' => out.extend(bytes.next()),
            _ => out.push(byte),
        }
    }
    bytes.as_slice()
}
