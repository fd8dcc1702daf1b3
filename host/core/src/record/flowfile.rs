//! A flowfile that owns its parts, for where convenience matters more than speed.

use std::collections::BTreeMap;

use super::{Batch, BatchBuilder, Content, Record};
use crate::Blob;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FlowFile {
    pub content: Body,
    pub key: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
    pub attributes: BTreeMap<String, String>,
}

/// The owned form of [`Content`].
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Body {
    Bytes(Vec<u8>),
    #[default]
    Null,
    Blob(Blob),
}

impl Body {
    pub fn as_content(&self) -> Content<'_> {
        match self {
            Self::Bytes(bytes) => Content::Bytes(bytes),
            Self::Null => Content::Null,
            Self::Blob(blob) => Content::Blob(blob),
        }
    }
}

impl FlowFile {
    pub fn new(content: impl Into<Vec<u8>>) -> Self {
        Self { content: Body::Bytes(content.into()), ..Self::default() }
    }
}

impl From<Record<'_>> for FlowFile {
    fn from(record: Record<'_>) -> Self {
        let content = match record.content() {
            Content::Bytes(bytes) => Body::Bytes(bytes.to_vec()),
            Content::Blob(blob) => Body::Blob(blob.clone()),
            Content::Null | Content::Tick { .. } => Body::Null,
        };
        let headers = record.headers().map(|(name, value)| (name.into(), value.map(Vec::from)));
        let mut attributes = BTreeMap::new();
        record.for_each_attribute(|name, value| {
            attributes.insert(name.to_owned(), value.to_owned());
        });
        Self {
            content,
            key: record.key().map(Vec::from),
            headers: headers.collect(),
            timestamp: record.timestamp(),
            attributes,
        }
    }
}

impl BatchBuilder {
    pub fn push_flowfile(&mut self, flowfile: &FlowFile) -> &mut Self {
        self.push(flowfile.content.as_content(), flowfile.key.as_deref(), flowfile.timestamp);
        for (name, value) in &flowfile.headers {
            self.header(name, value.as_deref());
        }
        for (name, value) in &flowfile.attributes {
            self.attribute(name, value);
        }
        self
    }
}

impl FromIterator<FlowFile> for Batch {
    fn from_iter<I: IntoIterator<Item = FlowFile>>(flowfiles: I) -> Self {
        let mut builder = BatchBuilder::default();
        for flowfile in flowfiles {
            builder.push_flowfile(&flowfile);
        }
        builder.finish()
    }
}
