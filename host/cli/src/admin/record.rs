//! A record as the API shows it: always as text, and never at full length.

use std::collections::BTreeMap;
use std::io::Read;

use headrace_core::{Content, FlowFileId, Record};
use serde::{Deserialize, Serialize};

use crate::commands::failures::view::{text, whole_characters};

/// Of the content, and of each key, header and attribute.
const SHOWN_BYTES: usize = 16 * 1024;

#[derive(Serialize, Deserialize)]
pub struct Shown {
    /// Such as `orders/3@1042` or `orders.csv:17`.
    pub origin: Option<String>,
    /// What to trace it by. It is text, since JavaScript cannot hold every such number.
    flowfile: String,
    /// Of all its content, in bytes.
    pub size: u64,
    /// The record is sensitive, and so has no `parts`.
    pub hidden: bool,
    #[serde(flatten)]
    pub parts: Option<Parts>,
}

#[derive(Serialize, Deserialize)]
pub struct Parts {
    /// `None` for a tombstone.
    pub content: Option<String>,
    /// Given if the bytes are not UTF-8, and so cannot be told from the text.
    #[serde(skip_serializing_if = "Option::is_none")]
    content_hex: Option<String>,
    pub truncated: bool,
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_hex: Option<String>,
    headers: Vec<(String, Option<String>)>,
    timestamp: Option<i64>,
    attributes: BTreeMap<String, String>,
}

impl Shown {
    /// This reads from disk if the content is a blob.
    pub fn new(record: Record<'_>, flowfile: FlowFileId) -> Self {
        let hidden = record.is_sensitive();
        Self {
            origin: record.shown_origin().map(|origin| origin.to_string()),
            flowfile: flowfile.0.to_string(),
            size: record.content().size(),
            hidden,
            parts: (!hidden).then(|| Parts::new(record)),
        }
    }
}

impl Parts {
    fn new(record: Record<'_>) -> Self {
        let truncated = record.content().size() > SHOWN_BYTES as u64;
        let (content, content_hex) = match record.content() {
            Content::Null | Content::Tick { .. } => (None, None),
            content => {
                let mut bytes = Vec::new();
                let read = content.reader(0).take(SHOWN_BYTES as u64).read_to_end(&mut bytes);
                let bytes = if truncated { whole_characters(&bytes) } else { &bytes };
                match read {
                    Ok(_) => (Some(text(bytes)), hex_unless_text(bytes)),
                    Err(error) => (Some(format!("(cannot be read: {error})")), None),
                }
            }
        };
        let start = |bytes: &[u8]| text(cut(bytes));
        let mut attributes = BTreeMap::new();
        record.for_each_attribute(|name, value| {
            attributes.insert(name.to_owned(), start(value.as_bytes()));
        });
        Self {
            content,
            content_hex,
            truncated,
            key: record.key().map(start),
            key_hex: record.key().map(cut).and_then(hex_unless_text),
            headers: record
                .headers()
                .map(|(name, value)| (start(name), value.map(start)))
                .collect(),
            timestamp: record.timestamp(),
            attributes,
        }
    }
}

fn cut(bytes: &[u8]) -> &[u8] {
    if bytes.len() > SHOWN_BYTES { whole_characters(&bytes[..SHOWN_BYTES]) } else { bytes }
}

fn hex_unless_text(bytes: &[u8]) -> Option<String> {
    str::from_utf8(bytes).is_err().then(|| hex::encode(bytes))
}
