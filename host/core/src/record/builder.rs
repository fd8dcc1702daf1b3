//! Making a batch from bytes that lie elsewhere.

use std::sync::Arc;

use super::attributes::Attributes;
use super::batch::{Batch, BlockRow, Buffer, Fields, Parts, Row, Span};
use super::column::offset;
use super::sensitivity::Extra;
use super::{Content, EventFields, Record, Sensitivity};
use crate::Blob;

/// Copies records into a new [`Batch`]. [`push`](Self::push) starts a record, and the calls that
/// follow add to it.
#[derive(Default)]
pub struct BatchBuilder {
    data: Vec<u8>,
    /// Until `finish`, buffer 0 is `data` and buffer `n` is `blobs[n - 1]`.
    contents: Vec<Span>,
    blobs: Vec<Blob>,
    fields: Fields,
    attributes: Attributes,
}

impl BatchBuilder {
    pub fn with_capacity(records: usize, content_bytes: usize) -> Self {
        Self {
            data: Vec::with_capacity(content_bytes),
            contents: Vec::with_capacity(records),
            ..Self::default()
        }
    }

    /// Gives every record of the batch an attribute, which is kept once.
    pub fn share(&mut self, name: &str, value: &str) -> &mut Self {
        self.attributes.shared.retain(|(own, _)| **own != *name);
        self.attributes.shared.push((name.into(), value.into()));
        self
    }

    #[inline]
    pub fn push(
        &mut self,
        content: Content<'_>,
        key: Option<&[u8]>,
        timestamp: Option<i64>,
    ) -> &mut Self {
        let span = match content {
            Content::Bytes(bytes) => {
                let start = offset(self.data.len());
                self.data.extend_from_slice(bytes);
                Span { buffer: 0, start, end: offset(self.data.len()) }
            }
            Content::Blob(blob) => {
                self.blobs.push(blob.clone());
                Span::empty(offset(self.blobs.len()))
            }
            Content::Null => Span::empty(Span::NULL),
            Content::Tick { last: false } => Span::empty(Span::TICK),
            Content::Tick { last: true } => Span::empty(Span::LAST_TICK),
        };
        self.contents.push(span);
        self.fields.push(key, timestamp);
        self.attributes.own.push_row();
        self
    }

    pub fn header(&mut self, name: &[u8], value: Option<&[u8]>) -> &mut Self {
        self.fields.headers.push_entry(name, value);
        self
    }

    pub(crate) fn event(&mut self, event: EventFields<'_>) -> &mut Self {
        self.fields.set_event(event);
        self
    }

    /// Each name may be given once for a record. It hides a shared attribute of that name.
    pub fn attribute(&mut self, name: &str, value: &str) -> &mut Self {
        self.attributes.own.push_entry(name.as_bytes(), Some(value.as_bytes()));
        self
    }

    /// An attribute that is rendered only when it is read. A batch has one such attribute at most,
    /// and then every record must have it.
    #[inline]
    pub fn number(&mut self, name: &'static str, value: u64) -> &mut Self {
        self.attributes.numbers.get_or_insert_with(|| (name, Vec::new())).1.push(value);
        self
    }

    /// Adds a record with everything that a guest can see of it, which leaves out its sensitivity.
    pub fn push_copy(&mut self, record: Record<'_>) {
        self.push(record.content(), record.key(), record.timestamp());
        for (name, value) in record.headers() {
            self.header(name, value);
        }
        record.for_each_attribute(|name, value| {
            self.attribute(name, value);
        });
        if let Some(event) = record.event() {
            self.event(event);
        }
    }

    pub fn len(&self) -> usize {
        self.contents.len()
    }

    pub fn is_empty(&self) -> bool {
        self.contents.is_empty()
    }

    /// The bytes copied so far.
    pub fn bytes(&self) -> usize {
        self.data.len()
            + self.fields.keys.bytes()
            + self.fields.headers.weight()
            + self.attributes.own.weight()
    }

    pub fn finish(self) -> Batch {
        let Self { data, contents, blobs, fields, attributes } = self;
        if let Some((name, numbers)) = &attributes.numbers {
            assert_eq!(numbers.len(), contents.len(), "every record needs its {name}");
        }
        let row = |(index, content)| {
            let place = BlockRow { block: 0, row: index as u32 };
            let bytes = fields.row_weight(index) + attributes.own.row_weight(index);
            let extra = Extra::new(bytes, Sensitivity::None);
            Row { content, fields: place, attributes: place, extra }
        };
        let rows = contents.into_iter().enumerate().map(row).collect();
        let mut buffers = vec![Buffer::Bytes(Arc::new(data))];
        buffers.extend(blobs.into_iter().map(Buffer::Blob));
        let (fields, attributes) = (vec![Arc::new(fields)], vec![Arc::new(attributes)]);
        Parts { rows, buffers, fields, attributes, ..Parts::default() }.into_batch()
    }
}
