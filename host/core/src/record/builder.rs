//! Making a batch from bytes that lie elsewhere.

use std::sync::Arc;

use super::attributes::{Attributes, SharedAttributes};
use super::batch::{Batch, BlockRow, Buffer, Fields, Parts, Row, Span};
use super::column::{entry_weight, offset};
use super::sensitivity::Extra;
use super::{Content, EventFields, Pairs, Record, Sensitivity};

/// Copies records into a new [`Batch`]. [`push`](Self::push) starts a record, and the calls that
/// follow add to it.
#[derive(Default)]
pub struct BatchBuilder {
    data: Vec<u8>,
    /// Buffer 0 is `data`, and buffer `n` is `shared_buffers[n - 1]`.
    rows: Vec<Row>,
    shared_buffers: Vec<Buffer>,
    fields: Fields,
    /// The block that takes the next record's attributes, and those before it.
    attributes: Attributes,
    earlier_attributes: Vec<Arc<Attributes>>,
}

impl BatchBuilder {
    pub fn with_capacity(records: usize, content_bytes: usize) -> Self {
        Self {
            data: Vec::with_capacity(content_bytes),
            rows: Vec::with_capacity(records),
            fields: Fields::with_capacity(records),
            ..Self::default()
        }
    }

    /// Gives every record of the batch an attribute, which is kept once.
    pub fn share(&mut self, name: &str, value: &str) -> &mut Self {
        let shared = &mut Arc::make_mut(&mut self.attributes.shared).values;
        shared.retain(|(own, _)| **own != *name);
        shared.push((name.into(), value.into()));
        self
    }

    /// The records from the next one on have these shared attributes, in place of the earlier ones.
    #[inline]
    pub(crate) fn share_from_here(&mut self, shared: &Arc<SharedAttributes>) {
        if !Arc::ptr_eq(&self.attributes.shared, shared) {
            // The next block is likely to be about as long as this one.
            let rows = self.attributes.own.len();
            let (own, numbers) = (Pairs::with_capacity(rows), Vec::with_capacity(rows));
            self.begin_block_of_attributes(Attributes { own, shared: shared.clone(), numbers });
        }
    }

    #[inline]
    pub fn push(
        &mut self,
        content: Content<'_>,
        key: Option<&[u8]>,
        timestamp: Option<i64>,
    ) -> &mut Self {
        let content = match content {
            Content::Bytes(bytes) => {
                let start = offset(self.data.len());
                self.data.extend_from_slice(bytes);
                Span { buffer: 0, start, end: offset(self.data.len()) }
            }
            Content::Blob(blob) => {
                self.shared_buffers.push(Buffer::Blob(blob.clone()));
                Span::empty(offset(self.shared_buffers.len()))
            }
            Content::Null => Span::empty(Span::NULL),
            Content::Tick { last: false } => Span::empty(Span::TICK),
            Content::Tick { last: true } => Span::empty(Span::LAST_TICK),
        };
        self.push_row(content, key, timestamp)
    }

    /// Lets [`push_part`](Self::push_part) point into the buffer that has this record's content.
    pub(crate) fn share_content_of(&mut self, Record { parts, row }: Record<'_>) {
        if let Some(Buffer::Bytes(bytes)) = parts.buffers.get(row.content.buffer as usize)
            && !matches!(self.shared_buffers.last(), Some(Buffer::Bytes(last)) if Arc::ptr_eq(last, bytes))
        {
            self.shared_buffers.push(Buffer::Bytes(bytes.clone()));
        }
    }

    /// Like [`push`](Self::push), but content that lies in the buffer which was last shared is not copied.
    #[inline]
    pub(crate) fn push_part(
        &mut self,
        content: Option<&[u8]>,
        key: Option<&[u8]>,
        timestamp: Option<i64>,
    ) -> &mut Self {
        if let (Some(Buffer::Bytes(whole)), Some(part @ [first, ..])) =
            (self.shared_buffers.last(), content)
            && let Some(start) = whole.element_offset(first)
        {
            let buffer = self.shared_buffers.len() as u32;
            return self.push_row(
                Span { buffer, start: offset(start), end: offset(start + part.len()) },
                key,
                timestamp,
            );
        }
        self.push(content.into(), key, timestamp)
    }

    #[inline]
    fn push_row(&mut self, content: Span, key: Option<&[u8]>, timestamp: Option<i64>) -> &mut Self {
        let (block, row) = (self.earlier_attributes.len() as u32, self.attributes.own.len() as u32);
        self.rows.push(Row {
            content,
            fields: BlockRow { block: 0, row: self.rows.len() as u32 },
            attributes: BlockRow { block, row },
            extra: Extra::new(key.map_or(0, <[u8]>::len), Sensitivity::None),
        });
        self.fields.push(key, timestamp);
        self.attributes.own.push_row();
        self
    }

    pub fn header(&mut self, name: &[u8], value: Option<&[u8]>) -> &mut Self {
        self.fields.headers.push_entry(name, value);
        self.extra().add_bytes(entry_weight(name, value));
        self
    }

    #[inline]
    pub(crate) fn event(&mut self, event: EventFields<'_>) -> &mut Self {
        let before = self.fields.events.bytes();
        self.fields.set_event(event);
        let added = self.fields.events.bytes() - before;
        self.extra().add_bytes(added);
        self
    }

    #[inline]
    pub(crate) fn sensitivity(&mut self, sensitivity: Sensitivity) -> &mut Self {
        let extra = self.extra();
        *extra = Extra::new(extra.bytes(), sensitivity);
        self
    }

    /// Each name may be given once for a record. It hides a shared attribute of that name.
    pub fn attribute(&mut self, name: &str, value: &str) -> &mut Self {
        let (name, value) = (name.as_bytes(), Some(value.as_bytes()));
        self.attributes.own.push_entry(name, value);
        self.extra().add_bytes(entry_weight(name, value));
        self
    }

    /// An attribute that is rendered only when it is read. A batch has one such attribute at most,
    /// and then every record must have it.
    #[inline]
    pub fn number(&mut self, name: &'static str, value: u64) -> &mut Self {
        if self.attributes.numbers.is_empty() {
            Arc::make_mut(&mut self.attributes.shared).numbered = Some(name.into());
        }
        self.shared_number(value);
        self
    }

    /// The record's value of [`SharedAttributes::numbered`].
    #[inline]
    pub(crate) fn shared_number(&mut self, value: u64) {
        self.attributes.numbers.push(value);
    }

    /// Adds a record with everything that a guest can see of it, which leaves out its sensitivity.
    pub fn push_copy(&mut self, record: Record<'_>) {
        self.push_without_attributes(record);
        record.for_each_attribute(|name, value| {
            self.attribute(name, value);
        });
    }

    #[inline]
    pub(super) fn push_without_attributes(&mut self, record: Record<'_>) -> &mut Self {
        self.push(record.content(), record.key(), record.timestamp());
        for (name, value) in record.headers() {
            self.header(name, value);
        }
        if let Some(event) = record.event() {
            self.event(event);
        }
        self
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The bytes copied so far.
    pub fn bytes(&self) -> usize {
        self.data.len()
            + self.fields.keys.bytes()
            + self.fields.headers.weight()
            + self.attributes.own.weight()
    }

    pub fn finish(mut self) -> Batch {
        self.begin_block_of_attributes(Attributes::default());
        let Self { data, rows, shared_buffers, fields, earlier_attributes: attributes, .. } = self;
        let mut buffers = vec![Buffer::Bytes(Arc::new(data))];
        buffers.extend(shared_buffers);
        let fields = vec![Arc::new(fields)];
        Parts { rows, buffers, fields, attributes, ..Parts::default() }.into_batch()
    }

    #[inline]
    fn extra(&mut self) -> &mut Extra {
        &mut self.rows.last_mut().expect("a record is pushed before it is added to").extra
    }

    fn begin_block_of_attributes(&mut self, next: Attributes) {
        let block = std::mem::replace(&mut self.attributes, next);
        if block.own.is_empty() {
            return;
        }
        if let Some(name) = &block.shared.numbered {
            assert_eq!(block.numbers.len(), block.own.len(), "every record needs its {name}");
        }
        self.earlier_attributes.push(Arc::new(block));
    }
}
