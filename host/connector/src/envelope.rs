//! A whole record as one JSON object, losing nothing.
//!
//! ```json
//! {"content":"hi","attributes":{"a":"1"},"key":"k","headers":[{"name":"h","value":null}],"timestamp":5}
//! ```
//!
//! A null `content` is a tombstone. Bytes that are not UTF-8 stand under `content_base64`,
//! `key_base64`, `name_base64` or `value_base64` instead.

mod tapped;

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use headrace_core::{Blob, Body, Content, FlowFile, Record};
use serde::{Deserialize, Deserializer};

pub use self::tapped::starts_like_tap;

/// Writes the object, with no line end. A blob is streamed.
pub fn write(record: Record<'_>, out: &mut impl Write) -> io::Result<()> {
    out.write_all(b"{")?;
    match record.content() {
        Content::Bytes(bytes) => write_field("content", Some(bytes), out)?,
        Content::Blob(blob) => write_blob(blob, out)?,
        Content::Null | Content::Tick { .. } => write_field("content", None, out)?,
    }

    out.write_all(br#","attributes":{"#)?;
    let (mut outcome, mut separator) = (Ok(()), "");
    record.for_each_attribute(|name, value| {
        if outcome.is_ok() {
            outcome = write_attribute(std::mem::replace(&mut separator, ","), name, value, out);
        }
    });
    outcome?;
    out.write_all(b"}")?;

    if let Some(key) = record.key() {
        out.write_all(b",")?;
        write_field("key", Some(key), out)?;
    }
    if record.headers().len() > 0 {
        out.write_all(br#","headers":["#)?;
        for (index, (name, value)) in record.headers().enumerate() {
            out.write_all(if index == 0 { b"{" } else { b",{" })?;
            write_field("name", Some(name), out)?;
            out.write_all(b",")?;
            write_field("value", value, out)?;
            out.write_all(b"}")?;
        }
        out.write_all(b"]")?;
    }
    if let Some(timestamp) = record.timestamp() {
        write!(out, r#","timestamp":{timestamp}"#)?;
    }
    out.write_all(b"}")
}

fn write_attribute(before: &str, name: &str, value: &str, out: &mut impl Write) -> io::Result<()> {
    out.write_all(before.as_bytes())?;
    serde_json::to_writer(&mut *out, name)?;
    out.write_all(b":")?;
    Ok(serde_json::to_writer(out, value)?)
}

fn write_field(name: &str, bytes: Option<&[u8]>, out: &mut impl Write) -> io::Result<()> {
    match bytes.map(str::from_utf8).transpose() {
        Ok(text) => {
            write!(out, r#""{name}":"#)?;
            Ok(serde_json::to_writer(out, &text)?)
        }
        Err(_) => write_base64(name, bytes.unwrap_or_default(), out),
    }
}

fn write_base64(name: &str, mut bytes: impl Read, out: &mut impl Write) -> io::Result<()> {
    write!(out, r#""{name}_base64":""#)?;
    let mut encoder = EncoderWriter::new(out, &BASE64_STANDARD);
    io::copy(&mut bytes, &mut encoder)?;
    encoder.finish()?.write_all(b"\"")
}

fn write_blob(blob: &Blob, out: &mut impl Write) -> io::Result<()> {
    if !visit_text(blob, |_| Ok(()))? {
        return write_base64("content", blob.reader(0), out);
    }
    out.write_all(br#""content":""#)?;
    visit_text(blob, |text| {
        let quoted = serde_json::to_vec(text)?;
        out.write_all(&quoted[1..quoted.len() - 1])
    })?;
    out.write_all(b"\"")
}

/// Visits the blob in pieces of whole characters. Returns whether all of it was UTF-8.
fn visit_text(blob: &Blob, mut visit: impl FnMut(&str) -> io::Result<()>) -> io::Result<bool> {
    let (mut offset, mut piece) = (0, Vec::new());
    while offset < blob.size() {
        piece.clear();
        blob.reader(offset).take(64 * 1024).read_to_end(&mut piece)?;
        match piece.utf8_chunks().next().map(|chunk| chunk.valid()) {
            None | Some("") => return Ok(false),
            Some(text) => {
                visit(text)?;
                offset += text.len() as u64;
            }
        }
    }
    Ok(true)
}

#[derive(Debug, thiserror::Error)]
#[error("not an envelope: {0}")]
pub struct Malformed(String);

/// Reads one object. Only `content` or `content_base64` is required. A line of `headrace tap --json`
/// is read too.
pub fn read(json: &[u8]) -> Result<FlowFile, Malformed> {
    match serde_json::from_slice(json) {
        Ok(envelope) => flowfile(envelope),
        Err(error) => tapped::read(json).unwrap_or_else(|| Err(Malformed(error.to_string()))),
    }
}

fn flowfile(envelope: Envelope) -> Result<FlowFile, Malformed> {
    if envelope.content.is_none() && envelope.content_base64.is_none() {
        return Err(Malformed("it has no `content`".into()));
    }
    let content = bytes("content", envelope.content.flatten(), envelope.content_base64)?;
    let header = |header: Header| {
        let name = bytes("name", header.name, header.name_base64)?;
        let name = name.ok_or_else(|| Malformed("a header has no `name`".into()))?;
        Ok((name, bytes("value", header.value, header.value_base64)?))
    };
    Ok(FlowFile {
        content: content.map_or(Body::Null, Body::Bytes),
        key: bytes("key", envelope.key, envelope.key_base64)?,
        headers: envelope.headers.into_iter().map(header).collect::<Result<_, _>>()?,
        timestamp: envelope.timestamp,
        attributes: envelope.attributes,
    })
}

fn bytes(
    name: &str,
    text: Option<String>,
    base64: Option<String>,
) -> Result<Option<Vec<u8>>, Malformed> {
    match (text, base64) {
        (text, None) => Ok(text.map(String::into_bytes)),
        (None, Some(base64)) => BASE64_STANDARD
            .decode(base64)
            .map(Some)
            .map_err(|error| Malformed(format!("`{name}_base64` is not base64: {error}"))),
        (Some(_), Some(_)) => Err(Malformed(format!("it has both `{name}` and `{name}_base64`"))),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `content`")]
struct Envelope {
    /// Absent, null or text.
    #[serde(default, deserialize_with = "present")]
    content: Option<Option<String>>,
    content_base64: Option<String>,
    #[serde(default)]
    attributes: BTreeMap<String, String>,
    key: Option<String>,
    key_base64: Option<String>,
    #[serde(default)]
    headers: Vec<Header>,
    timestamp: Option<i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `name` and `value`")]
struct Header {
    name: Option<String>,
    name_base64: Option<String>,
    value: Option<String>,
    value_base64: Option<String>,
}

fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(field).map(Some)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use headrace_core::Batch;

    use super::*;

    fn written(flowfile: FlowFile) -> String {
        let mut json = Vec::new();
        write(Batch::from_iter([flowfile]).get(0), &mut json).unwrap();
        String::from_utf8(json).unwrap()
    }

    #[test]
    fn every_part_of_a_record_comes_back() {
        let full = FlowFile {
            key: Some(vec![0xff, 0]),
            headers: vec![
                (b"h".into(), None),
                (b"h".into(), Some(vec![])),
                (vec![0xfe], Some(vec![0x80])),
            ],
            timestamp: Some(5),
            attributes: [("a".into(), "\"\n".into()), ("b".into(), String::new())].into(),
            ..FlowFile::new([0xc3, b'('])
        };
        let empty = FlowFile { key: Some(vec![]), ..FlowFile::new("") };
        for flowfile in [full, empty, FlowFile::default()] {
            assert_eq!(read(written(flowfile.clone()).as_bytes()).unwrap(), flowfile);
        }
    }

    #[test]
    fn a_plain_record_has_only_content_and_attributes() {
        assert_eq!(written(FlowFile::new("é\n")), r#"{"content":"é\n","attributes":{}}"#);
    }

    #[test]
    fn a_blob_is_written_like_its_bytes() {
        let text = "€\"".repeat(50_000).into_bytes();
        for bytes in [[&text[..], &[0xff]].concat(), text] {
            let content = Body::Blob(Blob::new(Arc::new(bytes.clone())));
            let from_blob = written(FlowFile { content, ..FlowFile::default() });
            assert_eq!(from_blob, written(FlowFile::new(bytes)));
        }
    }

    #[test]
    fn other_json_is_not_taken_for_an_envelope() {
        for json in ["{}", r#"{"content":"a","id":1}"#, r#"{"content":"a","content_base64":""}"#] {
            assert!(read(json.as_bytes()).is_err(), "{json}");
        }
    }
}
