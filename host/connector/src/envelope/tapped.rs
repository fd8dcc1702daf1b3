//! Reading a record back from a line of `headrace tap --json`.

use std::collections::BTreeMap;

use headrace_core::{Body, FlowFile};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Envelope, Malformed, flowfile};

#[derive(Deserialize)]
struct Line {
    /// This and `hidden` are what a line is known by.
    #[serde(rename = "flowfile")]
    _flowfile: IgnoredAny,
    hidden: bool,
    /// It is there if the other members lack any of the record.
    envelope: Option<Envelope>,
    #[serde(default)]
    truncated: bool,
    content: Option<String>,
    content_hex: Option<IgnoredAny>,
    key: Option<String>,
    key_hex: Option<IgnoredAny>,
    #[serde(default)]
    headers: Vec<(String, Option<String>)>,
    timestamp: Option<i64>,
    #[serde(default)]
    attributes: BTreeMap<String, String>,
}

/// Whether an input that begins with these bytes is what `headrace tap --json` prints.
pub fn starts_like_tap(start: &[u8]) -> bool {
    let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let first_line = String::from_utf8_lossy(first_line);
    let members = ["node", "relationship", "skipped", "flowfile", "hidden"];
    first_line.starts_with('{')
        && members.iter().all(|it| first_line.contains(&format!("\"{it}\":")))
}

/// `None` if it is no such line.
pub(super) fn read(json: &[u8]) -> Option<Result<FlowFile, Malformed>> {
    let line: Line = serde_json::from_slice(json).ok()?;
    Some(if let Some(envelope) = line.envelope {
        flowfile(envelope)
    } else if line.hidden {
        Err(Malformed("the tap hid this record, which is sensitive".into()))
    } else if line.truncated || line.content_hex.is_some() || line.key_hex.is_some() {
        Err(Malformed("the tap did not keep all the bytes of this record".into()))
    } else {
        let header = |(name, value): (String, Option<String>)| (name.into(), value.map(Vec::from));
        Ok(FlowFile {
            content: line.content.map_or(Body::Null, |text| Body::Bytes(text.into())),
            key: line.key.map(Vec::from),
            headers: line.headers.into_iter().map(header).collect(),
            timestamp: line.timestamp,
            attributes: line.attributes,
        })
    })
}
