use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::attributes::Attributes;
use super::column::offset;
use super::sensitivity::Extra;
use super::{
    Assembler, BatchBuilder, Column, Content, EventFields, Mark, Pairs, Record, Sensitivity,
};
use crate::Blob;

/// Flowfiles, in order. Cloning one is cheap and shares everything.
#[derive(Clone, Default)]
pub struct Batch(pub(super) Arc<Parts>);

/// Every buffer and block here is used by some row, so a blob ends with its last flowfile.
#[derive(Clone, Default)]
pub(super) struct Parts {
    pub rows: Vec<Row>,
    pub buffers: Vec<Buffer>,
    pub fields: Vec<Arc<Fields>>,
    pub attributes: Vec<Arc<Attributes>>,
    /// The sum of the rows' weights.
    pub weight: usize,
    /// Of all the rows' content, blobs included.
    pub content_size: u64,
    /// Whether any row is sensitive.
    pub has_sensitive: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub content: Span,
    pub fields: BlockRow,
    pub attributes: BlockRow,
    pub extra: Extra,
}

/// A range of one of the batch's buffers, or one of the values that have no bytes.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub buffer: u32,
    pub start: u32,
    pub end: u32,
}

/// A row of one of the batch's blocks.
#[derive(Clone, Copy)]
pub(super) struct BlockRow {
    pub block: u32,
    pub row: u32,
}

#[derive(Clone)]
pub(super) enum Buffer {
    Bytes(Arc<Vec<u8>>),
    Blob(Blob),
}

/// The keys, headers and timestamps of many records.
#[derive(Debug, Default)]
pub(super) struct Fields {
    pub keys: Column,
    pub headers: Pairs,
    /// [`NO_TIMESTAMP`] where there is none.
    pub timestamps: Vec<i64>,
    /// Encoded [`EventFields`]. It ends at the last row that has any, so most blocks have no rows here.
    pub events: Column,
}

/// As in Kafka and the WIT.
pub(super) const NO_TIMESTAMP: i64 = -1;

/// What the host spends on a flowfile besides its bytes: its row, its ticket and its column ends.
const ROW_WEIGHT: usize = 96;

impl Span {
    pub const NULL: u32 = u32::MAX;
    pub const TICK: u32 = u32::MAX - 1;
    pub const LAST_TICK: u32 = u32::MAX - 2;

    pub fn empty(buffer: u32) -> Self {
        Self { buffer, start: 0, end: 0 }
    }

    pub fn has_buffer(self) -> bool {
        self.buffer < Self::LAST_TICK
    }
}

impl Row {
    #[inline]
    pub fn weight(&self) -> usize {
        ROW_WEIGHT + (self.content.end - self.content.start) as usize + self.extra.bytes()
    }
}

impl Fields {
    pub fn with_capacity(rows: usize) -> Self {
        Self {
            keys: Column::with_capacity(rows, 0),
            headers: Pairs::with_capacity(rows),
            timestamps: Vec::with_capacity(rows),
            events: Column::default(),
        }
    }

    #[inline]
    pub fn push(&mut self, key: Option<&[u8]>, timestamp: Option<i64>) {
        self.keys.push(key);
        self.timestamps.push(timestamp.unwrap_or(NO_TIMESTAMP));
        self.headers.push_row();
    }

    /// Gives the last row its event fields.
    #[inline]
    pub fn set_event(&mut self, event: EventFields<'_>) {
        while self.events.len() + 1 < self.timestamps.len() {
            self.events.push(Some(&[]));
        }
        self.events.push_with(|data| event.encode(data));
    }

    #[inline]
    pub fn encoded_event(&self, row: usize) -> &[u8] {
        if row < self.events.len() { self.events.get(row).unwrap_or_default() } else { &[] }
    }

    #[inline]
    pub fn row_weight(&self, row: usize) -> usize {
        self.keys.span(row).len() + self.headers.row_weight(row) + self.encoded_event(row).len()
    }
}

impl Parts {
    fn has_blob(&self) -> bool {
        self.buffers.iter().any(|buffer| matches!(buffer, Buffer::Blob(_)))
    }

    pub fn into_batch(mut self) -> Batch {
        let add = |(weight, size, sensitive): (usize, u64, bool), row: &Row| {
            let length = u64::from(row.content.end - row.content.start);
            (weight + row.weight(), size + length, sensitive | row.extra.is_sensitive())
        };
        (self.weight, self.content_size, self.has_sensitive) =
            self.rows.iter().fold((0, 0, false), add);
        if self.has_blob() {
            let sizes = self.rows.iter().map(|row| Record { parts: &self, row }.content().size());
            self.content_size = sizes.sum();
        }
        Batch(Arc::new(self))
    }
}

impl Batch {
    pub fn len(&self) -> usize {
        self.0.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.rows.is_empty()
    }

    /// The memory that these records count for in queues and budgets. Blobs count for nothing.
    pub fn weight(&self) -> usize {
        self.0.weight
    }

    /// The bytes of all the records' content, blobs included.
    pub fn content_size(&self) -> u64 {
        self.0.content_size
    }

    /// Whether any of the records is sensitive.
    pub fn has_sensitive(&self) -> bool {
        self.0.has_sensitive
    }

    /// The same records, each with the sensitivity that `choose` gives for its row.
    pub fn with_sensitivity(&self, choose: impl Fn(usize, Record<'_>) -> Sensitivity) -> Self {
        let mut changed: Option<Parts> = None;
        for (row, record) in self.iter().enumerate() {
            let chosen = choose(row, record);
            if chosen != record.sensitivity() {
                let parts = changed.get_or_insert_with(|| Parts::clone(&self.0));
                parts.rows[row].extra = Extra::new(record.extra_weight(), chosen);
            }
        }
        changed.map_or_else(|| self.clone(), Parts::into_batch)
    }

    /// The same records, all of them sensitive.
    pub fn marked_sensitive(&self) -> Self {
        self.marked_sensitive_where(|_| true)
    }

    /// The same records. Those in the chosen rows are sensitive, and the others are as they were.
    pub fn marked_sensitive_where(&self, is_chosen: impl Fn(usize) -> bool) -> Self {
        self.with_sensitivity(|row, record| match record.sensitivity() {
            Sensitivity::None if is_chosen(row) => Sensitivity::Content,
            own => own,
        })
    }

    /// The data of the column of contents that a guest gets, in as few pieces as the buffers allow.
    pub fn content_pieces(&self) -> impl Iterator<Item = &[u8]> {
        let adjoin = |a: &Row, b: &Row| {
            (a.content.buffer, a.content.end) == (b.content.buffer, b.content.start)
        };
        self.0.rows.chunk_by(adjoin).filter_map(|rows| {
            let (first, last) = (rows[0].content, rows[rows.len() - 1].content);
            match self.0.buffers.get(first.buffer as usize)? {
                Buffer::Bytes(bytes) => Some(&bytes[first.start as usize..last.end as usize]),
                Buffer::Blob(_) => None,
            }
        })
    }

    /// The ends and the marks of that column.
    pub fn content_layout(&self) -> (Vec<u32>, Vec<u8>) {
        let (mut end, mut are_all_bytes) = (0, true);
        let ends = self.0.rows.iter().map(|Row { content, .. }| {
            are_all_bytes &= content.has_buffer();
            end += (content.end - content.start) as usize;
            offset(end)
        });
        let ends = ends.collect();
        let mark = |record: Record<'_>| match record.content() {
            Content::Bytes(_) => Mark::Bytes,
            Content::Null => Mark::Null,
            Content::Blob(_) => Mark::Blob,
            Content::Tick { last: false } if record.is_mark_tick() => Mark::MarkTick,
            Content::Tick { last: true } if record.is_mark_tick() => Mark::ClosingTick,
            Content::Tick { last: false } => Mark::Tick,
            Content::Tick { last: true } => Mark::LastTick,
        };
        let has_marks = !are_all_bytes || self.0.has_blob();
        let marks = || self.iter().map(|record| mark(record) as u8).collect();
        (ends, if has_marks { marks() } else { Vec::new() })
    }

    /// The contents as a guest gets them.
    pub(crate) fn contents(&self) -> Column {
        let ((ends, marks), pieces) =
            (self.content_layout(), Vec::from_iter(self.content_pieces()));
        Column::new(pieces.concat(), ends, marks).expect("the layout is that of the pieces")
    }

    /// The values of one attribute as a guest gets them.
    pub(crate) fn attribute(&self, name: &str) -> Column {
        if !self.0.attributes.iter().any(|block| block.may_have(name)) {
            return Column::nulls(self.len());
        }
        let mut column = Column::with_capacity(self.len(), 0);
        for record in self.iter() {
            column.push(record.attribute(name).as_deref().map(str::as_bytes));
        }
        column
    }

    /// The same records with other contents: the usual result of a session, made in one pass.
    pub(crate) fn with_contents(
        &self,
        bytes: Arc<Vec<u8>>,
        ranges: impl Iterator<Item = Range<u32>>,
    ) -> Self {
        let rows = self.0.rows.iter().zip(ranges);
        let row = |(row, Range { start, end }): (&Row, _)| Row {
            content: Span { buffer: 0, start, end },
            ..*row
        };
        let (fields, attributes) = (self.0.fields.clone(), self.0.attributes.clone());
        let buffers = vec![Buffer::Bytes(bytes)];
        Parts { rows: rows.map(row).collect(), buffers, fields, attributes, ..Parts::default() }
            .into_batch()
    }

    #[inline]
    pub fn get(&self, row: usize) -> Record<'_> {
        Record { parts: &self.0, row: &self.0.rows[row] }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Record<'_>> + DoubleEndedIterator + Clone {
        self.0.rows.iter().map(|row| Record { parts: &self.0, row })
    }

    /// These rows, in this order. No bytes are copied.
    pub fn select(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        let rows = rows.into_iter();
        let mut assembler = Assembler::new(self, rows.size_hint().0);
        rows.for_each(|row| assembler.push(row));
        assembler.finish()
    }

    /// One batch after another. No bytes are copied.
    pub fn concat<'a>(batches: impl IntoIterator<Item = &'a Self, IntoIter: Clone>) -> Self {
        let (mut all, batches) = (Parts::default(), batches.into_iter());
        all.rows.reserve_exact(batches.clone().map(Self::len).sum());
        for Self(parts) in batches {
            all.weight += parts.weight;
            all.content_size += parts.content_size;
            all.has_sensitive |= parts.has_sensitive;
            let buffers = all.buffers.len() as u32;
            let fields = all.fields.len() as u32;
            let attributes = all.attributes.len() as u32;
            all.rows.extend(parts.rows.iter().copied().map(|mut row| {
                if row.content.has_buffer() {
                    row.content.buffer += buffers;
                }
                row.fields.block += fields;
                row.attributes.block += attributes;
                row
            }));
            all.buffers.extend_from_slice(&parts.buffers);
            all.fields.extend_from_slice(&parts.fields);
            all.attributes.extend_from_slice(&parts.attributes);
        }
        Self(Arc::new(all))
    }

    /// The same records, copied out if they would keep much more than their own weight alive.
    pub fn unpinned(self) -> Self {
        if self.pinned() <= 4 * self.weight() { self } else { self.copied() }
    }

    /// Like [`unpinned`](Self::unpinned), but stricter. It is for records that wait for a penalty,
    /// since those can fill the whole budget.
    pub(crate) fn compacted(self) -> Self {
        if self.pinned() <= self.weight() * 3 / 2 { self } else { self.copied() }
    }

    fn copied(&self) -> Self {
        let bytes = self.0.rows.iter().map(|row| (row.content.end - row.content.start) as usize);
        let mut builder = BatchBuilder::with_capacity(self.len(), bytes.sum());
        for record in self.iter() {
            let attributes = record.attribute_parts();
            builder.share_from_here(attributes.shared());
            builder.push_without_attributes(record).sensitivity(record.sensitivity());
            attributes.number().into_iter().for_each(|number| builder.shared_number(number));
            attributes.own().for_each(|(name, value)| _ = builder.attribute(name, value));
        }
        builder.finish()
    }

    fn pinned(&self) -> usize {
        let buffers = self.0.buffers.iter().map(|buffer| match buffer {
            Buffer::Bytes(bytes) => bytes.capacity(),
            Buffer::Blob(_) => 0,
        });
        let fields = self.0.fields.iter().map(|fields| {
            let bytes = fields.keys.bytes() + fields.headers.weight() + fields.events.bytes();
            bytes + 16 * fields.timestamps.len()
        });
        let attributes = self.0.attributes.iter().map(|all| all.own.weight() + 12 * all.own.len());
        buffers.chain(fields).chain(attributes).sum()
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batch({} records, {} bytes)", self.len(), self.weight())
    }
}
