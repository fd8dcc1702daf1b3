//! Making a batch from the rows of another, copying only what changes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::attributes::Attributes;
use super::batch::{Batch, BlockRow, Buffer, Fields, Parts, Row, Span};
use super::column::offset;
use super::sensitivity::Extra;
use super::{EventFields, Pairs, Record};
use crate::Blob;

/// How a child differs from its parent, besides its content.
#[derive(Default)]
pub(crate) struct Edits<'a> {
    pub key: Option<Option<&'a [u8]>>,
    pub timestamp: Option<Option<i64>>,
    pub headers: Option<(&'a Pairs, usize)>,
    /// Applied in order. A null value removes the attribute.
    pub first_attributes: Option<(&'a Pairs, usize)>,
    pub later_attributes: Vec<(&'a Pairs, usize)>,
    /// Without this, a child keeps its parent's event fields, and a merge has none.
    pub event: Option<EventFields<'a>>,
}

/// Builds a batch whose rows descend from the rows of `parent`.
pub(crate) struct Assembler<'a> {
    parent: &'a Batch,
    parts: Parts,
    buffers: Remap,
    field_blocks: Remap,
    attribute_blocks: Remap,
    /// The buffer that `push_slice` last used, and where it lies in `parts`.
    last_slice: Option<(*const Vec<u8>, u32)>,
    /// Edited rows. Their block number is `EDITED` until `finish`.
    fields: Fields,
    attributes: Attributes,
}

const EDITED: u32 = u32::MAX;
/// Up to so many changes to a record's attributes, comparing each with each is quicker than a map.
const FEW_CHANGES: usize = 8;

/// For each of the parent's buffers or blocks, its index in the new batch, once it is used.
enum Remap {
    Dense(Vec<Option<u32>>),
    /// For a few rows of a batch with many buffers, whose number a guest can choose.
    Sparse(foldhash::HashMap<u32, Option<u32>>),
}

impl Remap {
    fn new(blocks: usize, rows: usize) -> Self {
        if blocks <= 16 * (rows + 1) {
            Self::Dense(vec![None; blocks])
        } else {
            Self::Sparse(Default::default())
        }
    }

    #[inline]
    fn adopt<T: Clone>(&mut self, index: u32, from: &[T], into: &mut Vec<T>) -> u32 {
        let place = match self {
            Self::Dense(places) => &mut places[index as usize],
            Self::Sparse(places) => places.entry(index).or_default(),
        };
        *place.get_or_insert_with(|| {
            into.push(from[index as usize].clone());
            offset(into.len() - 1)
        })
    }
}

impl<'a> Assembler<'a> {
    pub fn new(parent: &'a Batch, rows: usize) -> Self {
        Self {
            parent,
            parts: Parts { rows: Vec::with_capacity(rows), ..Parts::default() },
            buffers: Remap::new(parent.0.buffers.len(), rows),
            field_blocks: Remap::new(parent.0.fields.len(), rows),
            attribute_blocks: Remap::new(parent.0.attributes.len(), rows),
            last_slice: None,
            fields: Fields::default(),
            attributes: Attributes::default(),
        }
    }

    /// Adds one of the parent's rows. A tick's child has null for content.
    #[inline]
    pub fn push_child(&mut self, row: usize) {
        if self.parent.get(row).is_tick() { self.push_null(row) } else { self.push(row) }
    }

    /// Adds one of the parent's rows as it is.
    #[inline]
    pub fn push(&mut self, row: usize) {
        let from = &self.parent.0;
        let mut content = from.rows[row].content;
        if content.has_buffer() {
            content.buffer =
                self.buffers.adopt(content.buffer, &from.buffers, &mut self.parts.buffers);
        }
        self.push_with(row, content);
    }

    pub fn push_null(&mut self, row: usize) {
        self.push_with(row, Span::empty(Span::NULL));
    }

    pub fn push_blob(&mut self, row: usize, blob: Blob) {
        self.parts.buffers.push(Buffer::Blob(blob));
        self.push_with(row, Span::empty(offset(self.parts.buffers.len() - 1)));
    }

    /// Adds a child of `row` whose content is part of `bytes`.
    #[inline]
    pub fn push_slice(&mut self, row: usize, bytes: &Arc<Vec<u8>>, range: Range<usize>) {
        let buffer = match self.last_slice {
            Some((last, buffer)) if last == Arc::as_ptr(bytes) => buffer,
            _ => {
                self.parts.buffers.push(Buffer::Bytes(bytes.clone()));
                let buffer = offset(self.parts.buffers.len() - 1);
                self.last_slice = Some((Arc::as_ptr(bytes), buffer));
                buffer
            }
        };
        self.push_with(row, Span { buffer, start: offset(range.start), end: offset(range.end) });
    }

    #[inline]
    fn push_with(&mut self, row: usize, content: Span) {
        let (from, into) = (&self.parent.0, &mut self.parts);
        let mut row = Row { content, ..from.rows[row] };
        row.fields.block =
            self.field_blocks.adopt(row.fields.block, &from.fields, &mut into.fields);
        row.attributes.block = self.attribute_blocks.adopt(
            row.attributes.block,
            &from.attributes,
            &mut into.attributes,
        );
        into.rows.push(row);
    }

    /// Gives the last row what all its `parents` share, and then the edits.
    pub fn edit_last(&mut self, parents: &[u32], edits: &Edits<'_>) {
        let batch = self.parent;
        let first = batch.get(parents[0] as usize);
        let others = parents[1..].iter().map(|&parent| batch.get(parent as usize));
        let merged = parents.len() > 1;
        let mut row = self.parts.rows.pop().expect("a row is pushed before it is edited");

        let mut fields = first.fields();
        let Edits { key, timestamp, headers, event, .. } = edits;
        if merged || key.is_some() || timestamp.is_some() || headers.is_some() || event.is_some() {
            row.fields = BlockRow { block: EDITED, row: offset(self.fields.timestamps.len()) };
            push_fields(&mut self.fields, first, others.clone(), edits);
            fields = (&self.fields, row.fields.row as usize);
        }
        let mut attributes = first.attributes();
        if merged || edits.first_attributes.is_some() {
            row.attributes = BlockRow { block: EDITED, row: offset(self.attributes.own.len()) };
            push_attributes(&mut self.attributes.own, first, others, edits);
            attributes = (&self.attributes, row.attributes.row as usize);
        }
        let bytes = fields.0.row_weight(fields.1) + attributes.0.own.row_weight(attributes.1);
        row.extra = Extra::new(bytes, row.extra.sensitivity());
        self.parts.rows.push(row);
    }

    pub fn finish(self) -> Batch {
        let mut parts = self.parts;
        if !self.fields.timestamps.is_empty() {
            let places = parts.rows.iter_mut().map(|row| &mut row.fields);
            add_edited(&mut parts.fields, self.fields, places);
        }
        if !self.attributes.own.is_empty() {
            let places = parts.rows.iter_mut().map(|row| &mut row.attributes);
            add_edited(&mut parts.attributes, self.attributes, places);
        }
        parts.into_batch()
    }
}

/// Adds the block of edited rows, and lets go of the blocks that the edits left unused.
fn add_edited<'a, T>(
    blocks: &mut Vec<Arc<T>>,
    edited: T,
    places: impl Iterator<Item = &'a mut BlockRow>,
) {
    let mut all = std::mem::take(blocks);
    all.push(Arc::new(edited));
    let mut remap = Remap::new(all.len(), all.len());
    for place in places {
        let block = if place.block == EDITED { offset(all.len() - 1) } else { place.block };
        place.block = remap.adopt(block, &all, blocks);
    }
}

fn push_fields<'a>(
    into: &mut Fields,
    first: Record<'a>,
    others: impl Iterator<Item = Record<'a>> + Clone,
    edits: &Edits<'_>,
) {
    let shared_key =
        || first.key().filter(|&key| others.clone().all(|other| other.key() == Some(key)));
    let latest = || others.clone().map(Record::timestamp).fold(first.timestamp(), Option::max);
    into.push(edits.key.unwrap_or_else(shared_key), edits.timestamp.unwrap_or_else(latest));
    let inherited = || first.event().filter(|_| others.clone().next().is_none());
    if let Some(event) = edits.event.or_else(inherited) {
        into.set_event(event);
    }

    if let Some((headers, row)) = edits.headers {
        headers.row(row).for_each(|(name, value)| into.headers.push_entry(name, value));
        return;
    }
    let mut shared: Vec<_> = first.headers().collect();
    for other in others {
        if !other.headers().eq(shared.iter().copied()) {
            let theirs: foldhash::HashSet<_> = other.headers().collect();
            shared.retain(|header| theirs.contains(header));
        }
    }
    shared.into_iter().for_each(|(name, value)| into.headers.push_entry(name, value));
}

fn push_attributes<'a>(
    into: &mut Pairs,
    first: Record<'a>,
    others: impl ExactSizeIterator<Item = Record<'a>>,
    Edits { first_attributes, later_attributes, .. }: &Edits<'_>,
) {
    if let (Some((changes, row)), [], 0) = (*first_attributes, &later_attributes[..], others.len())
        && changes.row(row).len() <= FEW_CHANGES
    {
        return push_with_few_changes(into, first, changes.row(row));
    }
    // Maps, since a guest chooses how many attributes there are.
    let edits = first_attributes.iter().chain(later_attributes);
    let changes: BTreeMap<_, _> = edits.flat_map(|(pairs, row)| pairs.row(*row)).collect();
    let merged = others.len();
    let mut agreeing = foldhash::HashMap::<String, (String, usize)>::default();
    if merged > 0 {
        first.for_each_attribute(|name, value| {
            agreeing.insert(name.to_owned(), (value.to_owned(), 0));
        });
    }
    for other in others {
        other.for_each_attribute(|name, value| match agreeing.get_mut(name) {
            Some((shared, count)) if shared == value => *count += 1,
            _ => {}
        });
    }

    into.push_row();
    first.for_each_attribute(|name, value| {
        let shared = merged == 0 || agreeing[name].1 == merged;
        if shared && !changes.contains_key(name.as_bytes()) {
            into.push_entry(name.as_bytes(), Some(value.as_bytes()));
        }
    });
    for (name, value) in changes.into_iter().filter(|(_, value)| value.is_some()) {
        into.push_entry(name, value);
    }
}

/// What [`push_attributes`] gives for a record with one parent, with no map.
fn push_with_few_changes<'a>(
    into: &mut Pairs,
    parent: Record<'_>,
    changes: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
) {
    let (mut latest, mut count) = ([(&[][..], None); FEW_CHANGES], 0);
    for change in changes {
        let place = latest[..count].iter().position(|(name, _)| *name == change.0).unwrap_or(count);
        (latest[place], count) = (change, count.max(place + 1));
    }
    let changes = &mut latest[..count];
    into.push_row();
    parent.for_each_attribute(|name, value| {
        if changes.iter().all(|(changed, _)| *changed != name.as_bytes()) {
            into.push_entry(name.as_bytes(), Some(value.as_bytes()));
        }
    });
    changes.sort_unstable_by_key(|(name, value)| value.map(|_| *name));
    for (name, value) in changes.iter().filter(|(_, value)| value.is_some()) {
        into.push_entry(name, *value);
    }
}
