//! A record as the API shows it: always as text, and never at full length.

use std::collections::BTreeMap;
use std::io::Read;

use headrace_core::{Content, Record};
use serde::{Deserialize, Serialize};

use crate::commands::failures::view::text;

/// Of the content, and of each key, header and attribute.
const SHOWN_BYTES: usize = 16 * 1024;

#[derive(Serialize, Deserialize)]
pub struct Shown {
    /// Such as `orders/3@1042` or `orders.csv:17`.
    pub origin: Option<String>,
    /// Of all its content, in bytes.
    pub size: u64,
    /// If so, there is nothing more.
    pub hidden: bool,
    #[serde(flatten)]
    pub parts: Option<Parts>,
}

#[derive(Serialize, Deserialize)]
pub struct Parts {
    /// `None` for a tombstone.
    pub content: Option<String>,
    pub truncated: bool,
    key: Option<String>,
    headers: Vec<(String, Option<String>)>,
    timestamp: Option<i64>,
    attributes: BTreeMap<String, String>,
}

impl Shown {
    /// This reads from disk if the content is a blob.
    pub fn new(record: Record<'_>, hidden: bool) -> Self {
        Self {
            origin: record.origin().map(|origin| origin.to_string()),
            size: record.content().size(),
            hidden,
            parts: (!hidden).then(|| Parts::new(record)),
        }
    }
}

impl Parts {
    fn new(record: Record<'_>) -> Self {
        let content = match record.content() {
            Content::Null | Content::Tick { .. } => None,
            content => {
                let mut bytes = Vec::new();
                Some(match content.reader(0).take(SHOWN_BYTES as u64).read_to_end(&mut bytes) {
                    Ok(_) => text(&bytes),
                    Err(error) => format!("(cannot be read: {error})"),
                })
            }
        };
        let start = |bytes: &[u8]| text(&bytes[..bytes.len().min(SHOWN_BYTES)]);
        let mut attributes = BTreeMap::new();
        record.for_each_attribute(|name, value| {
            attributes.insert(name.to_owned(), start(value.as_bytes()));
        });
        Self {
            content,
            truncated: record.content().size() > SHOWN_BYTES as u64,
            key: record.key().map(start),
            headers: record
                .headers()
                .map(|(name, value)| (start(name), value.map(start)))
                .collect(),
            timestamp: record.timestamp(),
            attributes,
        }
    }
}
