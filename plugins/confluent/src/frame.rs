//! How a record names its schema: with an id before the data, or in a header.
//!
//! In both places the id is a zero byte and a 32-bit number, or a one byte and a GUID. For Protobuf, the
//! indexes of the message follow it.

use std::fmt::{self, Display};

use headrace_sdk::{Context, Output, Record, Result};
use uuid::Uuid;

headrace_sdk::choices! {
    /// The part of a record that holds the data.
    pub enum Part {
        /// The content.
        Value = "value",
        /// The key.
        Key = "key",
    }
}

impl Part {
    fn header(self) -> &'static str {
        match self {
            Self::Value => "__value_schema_id",
            Self::Key => "__key_schema_id",
        }
    }

    /// The subject that Confluent's serializers use by default for this part of a topic's records.
    pub(crate) fn subject_of(self, topic: &str) -> String {
        match self {
            Self::Value => format!("{topic}-value"),
            Self::Key => format!("{topic}-key"),
        }
    }

    /// Replaces the header that names this part's schema, or removes it.
    ///
    /// Readers trust the header more than the data, so it must never outlive the bytes that it describes.
    pub fn replace_header(self, input: Record, output: Output, value: Option<&[u8]>) {
        let is_ours = |name: &[u8]| name == self.header().as_bytes();
        if value.is_some() || input.headers().any(|(name, _)| is_ours(name)) {
            let others = input.headers().filter(|(name, _)| !is_ours(name));
            let others = others.map(|(name, value)| (String::from_utf8_lossy(name), value));
            output.set_headers(others.chain(value.map(|_| (self.header().into(), value))));
        }
    }
}

/// What a registry knows a schema by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SchemaId {
    /// It is unique only within one of the registry's contexts.
    Number(u32),
    Guid(Uuid),
}

impl SchemaId {
    /// The id at the start of `bytes`, and what follows it.
    fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        match bytes.split_first()? {
            (0, rest) => rest
                .split_first_chunk()
                .map(|(id, rest)| (Self::Number(u32::from_be_bytes(*id)), rest)),
            (1, rest) => {
                rest.split_first_chunk().map(|(id, rest)| (Self::Guid(Uuid::from_bytes(*id)), rest))
            }
            _ => None,
        }
    }

    pub(crate) fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Number(id) => out.extend([0].into_iter().chain(id.to_be_bytes())),
            Self::Guid(id) => out.extend([1].into_iter().chain(id.into_bytes())),
        }
    }
}

impl Display for SchemaId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(id) => id.fmt(formatter),
            Self::Guid(id) => id.fmt(formatter),
        }
    }
}

/// A record's key or content, apart from the id of its schema.
pub struct Frame<'r> {
    pub id: SchemaId,
    /// What follows the id in the header, if the id came from there.
    pub rest_of_header: Option<&'r [u8]>,
    pub data: &'r [u8],
}

impl<'r> Frame<'r> {
    /// Finds the id of `bytes`, which are this part of the record. A header comes first, as it does for
    /// Confluent's deserializers, and the data then starts at its first byte.
    pub fn find(record: Record<'r>, part: Part, bytes: &'r [u8]) -> Result<Option<Self>> {
        let Some(header) = record.header(part.header()) else {
            return Ok(SchemaId::split(bytes).map(|(id, data)| Self {
                id,
                rest_of_header: None,
                data,
            }));
        };
        let (id, rest) = SchemaId::split(header)
            .or_invalid(format_args!("the header `{}` holds no schema id", part.header()))?;
        Ok(Some(Self { id, rest_of_header: Some(rest), data: bytes }))
    }
}
