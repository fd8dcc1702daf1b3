//! Reading one row of a batch.

use std::borrow::Cow;
use std::io::{self, Read};
use std::sync::Arc;

use super::attributes::{AttributeParts, Attributes};
use super::batch::{Buffer, Fields, NO_TIMESTAMP, Parts, Row, Span};
use super::{EventFields, Sensitivity};
use crate::Blob;

/// One flowfile of a [`Batch`](super::Batch).
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(super) parts: &'a Parts,
    pub(super) row: &'a Row,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content<'a> {
    Bytes(&'a [u8]),
    /// A tombstone.
    Null,
    Blob(&'a Blob),
    /// Only a processor's input can be a tick.
    Tick {
        last: bool,
    },
}

impl<'a> Content<'a> {
    pub fn size(self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Blob(blob) => blob.size(),
            Self::Null | Self::Tick { .. } => 0,
        }
    }

    /// Streams the content from `offset`. A tombstone reads as empty.
    pub fn reader(self, offset: u64) -> Box<dyn Read + Send + 'a> {
        match self {
            Self::Bytes(bytes) => Box::new(&bytes[offset.min(self.size()) as usize..]),
            Self::Blob(blob) => Box::new(blob.reader(offset)),
            Self::Null | Self::Tick { .. } => Box::new(io::empty()),
        }
    }

    /// All of the content, or `None` for a tombstone. Check [`size`](Self::size) first: this
    /// reads a blob into memory.
    pub fn load(self) -> io::Result<Option<Cow<'a, [u8]>>> {
        Ok(match self {
            Self::Bytes(bytes) => Some(bytes.into()),
            Self::Blob(blob) => {
                let mut bytes = Vec::new();
                blob.reader(0).read_to_end(&mut bytes)?;
                Some(bytes.into())
            }
            Self::Null | Self::Tick { .. } => None,
        })
    }
}

impl<'a> From<Option<&'a [u8]>> for Content<'a> {
    fn from(bytes: Option<&'a [u8]>) -> Self {
        bytes.map_or(Self::Null, Self::Bytes)
    }
}

impl<'a> Record<'a> {
    #[inline]
    pub fn content(self) -> Content<'a> {
        let span = self.row.content;
        match span.buffer {
            Span::NULL => Content::Null,
            Span::TICK => Content::Tick { last: false },
            Span::LAST_TICK => Content::Tick { last: true },
            buffer => match &self.parts.buffers[buffer as usize] {
                Buffer::Bytes(all) => Content::Bytes(&all[span.start as usize..span.end as usize]),
                Buffer::Blob(blob) => Content::Blob(blob),
            },
        }
    }

    #[inline]
    pub fn is_tick(self) -> bool {
        matches!(self.row.content.buffer, Span::TICK | Span::LAST_TICK)
    }

    /// Whether it is a tick that tells of the node's mark, and not one of `every`.
    pub fn is_mark_tick(self) -> bool {
        self.is_tick() && self.event().is_some()
    }

    /// Only a record that has passed a `partition-by` filter or `event-time` has these.
    #[inline]
    pub fn event(self) -> Option<EventFields<'a>> {
        let (fields, row) = self.fields();
        EventFields::decode(fields.encoded_event(row))
    }

    #[inline]
    pub fn key(self) -> Option<&'a [u8]> {
        let (fields, row) = self.fields();
        fields.keys.get(row)
    }

    /// Milliseconds since 1970.
    #[inline]
    pub fn timestamp(self) -> Option<i64> {
        let (fields, row) = self.fields();
        Some(fields.timestamps[row]).filter(|&timestamp| timestamp != NO_TIMESTAMP)
    }

    #[inline]
    pub fn headers(self) -> impl ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone {
        let (fields, row) = self.fields();
        fields.headers.row(row)
    }

    pub fn attribute(self, name: &str) -> Option<Cow<'a, str>> {
        let (attributes, row) = self.attributes();
        attributes.get(row, name)
    }

    /// An attribute that holds a whole number, such as `kafka.offset`, without rendering it.
    #[inline]
    pub fn number(self, name: &str) -> Option<u64> {
        let (attributes, row) = self.attributes();
        attributes.number(row, name)
    }

    pub fn for_each_attribute(self, visit: impl FnMut(&str, &str)) {
        let (attributes, row) = self.attributes();
        attributes.for_each(row, visit);
    }

    /// Whether both have only the attributes that a source shared between them, so that only the numbered one can
    /// differ. It compares no text, so only a yes is certain.
    #[inline]
    pub fn shares_all_attributes_with(self, other: Self) -> bool {
        let (own, others) = (self.attribute_parts(), other.attribute_parts());
        Arc::ptr_eq(own.shared(), others.shared()) && own.own().len() + others.own().len() == 0
    }

    #[inline]
    pub(crate) fn attribute_parts(self) -> AttributeParts<'a> {
        let (attributes, row) = self.attributes();
        attributes.parts(row)
    }

    #[inline]
    pub fn sensitivity(self) -> Sensitivity {
        self.row.extra.sensitivity()
    }

    #[inline]
    pub fn is_sensitive(self) -> bool {
        self.row.extra.is_sensitive()
    }

    /// This record's part of [`Batch::weight`](super::Batch::weight).
    #[inline]
    pub fn weight(self) -> usize {
        self.row.weight()
    }

    /// The bytes of the key, the headers and the attributes that are not shared.
    #[inline]
    pub(crate) fn extra_weight(self) -> usize {
        self.row.extra.bytes()
    }

    #[inline]
    pub(super) fn fields(self) -> (&'a Fields, usize) {
        (&self.parts.fields[self.row.fields.block as usize], self.row.fields.row as usize)
    }

    #[inline]
    pub(super) fn attributes(self) -> (&'a Attributes, usize) {
        let place = self.row.attributes;
        (&self.parts.attributes[place.block as usize], place.row as usize)
    }
}
