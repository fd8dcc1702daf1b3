//! Making packs.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use postcard::ser_flavors::Flavor;
use serde::Serialize;
use serde_bytes::Bytes as Raw;

use super::{Attribute, CONTENTS_START, Context, Kind, Notice, Numbers, Row, VERSION};
use crate::record::SharedAttributes;
use crate::{EventFields, FlowFileId, NO_TIME, Record, Sensitivity};

/// Writes packs end to end into one buffer.
pub(in crate::keyed) struct PackWriter {
    host: u64,
    /// The packs that have ended, and then from `start` the open one up to the end of its contents.
    packs: Vec<u8>,
    start: usize,
    /// The rest of the open pack.
    items: Vec<u8>,
    has_records: bool,
    context: Option<WrittenContext>,
    /// These are of the open pack's last record.
    numbers: Numbers,
    attributes: Vec<(String, String)>,
}

/// The last record's [`Context`], and its bytes. The next pack usually begins with the same one.
struct WrittenContext {
    of: (Arc<SharedAttributes>, Vec<u8>, Sensitivity),
    bytes: Vec<u8>,
}

impl PackWriter {
    pub fn new(host: u64, capacity: usize) -> Self {
        let (start, items, has_records, context, numbers, attributes) = Default::default();
        let packs = Vec::with_capacity(capacity);
        let mut writer =
            Self { host, packs, start, items, has_records, context, numbers, attributes };
        writer.begin_pack();
        writer
    }

    fn begin_pack(&mut self) {
        (self.start, self.has_records, self.numbers) =
            (self.packs.len(), false, Numbers::default());
        self.packs.extend([VERSION; CONTENTS_START]);
        self.attributes.clear();
        self.items.clear();
        append(&mut self.items, &self.host);
    }

    /// Whether the open pack has any.
    pub fn has_records(&self) -> bool {
        self.has_records
    }

    /// The size of the open pack so far.
    pub fn bytes(&self) -> usize {
        self.packs.len() - self.start + self.items.len()
    }

    /// `content` is the record's, read from its blob if it has one.
    pub fn push(
        &mut self,
        (id, record): (FlowFileId, Record<'_>),
        content: Option<&[u8]>,
        event: EventFields<'_>,
    ) {
        self.push_context(record, event.came_from);
        self.has_records = true;
        let attributes = record.attribute_parts();
        let [timestamp, time, mark] =
            [record.timestamp(), event.time, event.mark].map(|it| it.unwrap_or(NO_TIME));
        let numbers = [timestamp, time, mark, id.0 as i64, attributes.number().unwrap_or(0) as i64];
        let before = std::mem::replace(&mut self.numbers, numbers);
        let headers = record.headers().map(|(name, value)| (Raw::new(name), value.map(Raw::new)));
        let row = Row {
            content_size: content.map(<[u8]>::len),
            key: record.key().map(Raw::new),
            value: event.value.map(Raw::new),
            steps: std::array::from_fn(|index| numbers[index].wrapping_sub(before[index])),
            headers: headers.collect(),
        };
        self.packs.extend_from_slice(content.unwrap_or_default());
        append(&mut self.items, &(Kind::Record, row));
        for (place, (name, value)) in attributes.own().enumerate() {
            let attribute = match self.attributes.get_mut(place) {
                Some((known, before)) if known == name && before == value => Attribute::Same,
                Some((known, before)) if known == name => {
                    value.clone_into(before);
                    Attribute::Value(value)
                }
                _ => {
                    self.attributes.truncate(place);
                    self.attributes.push((name.to_owned(), value.to_owned()));
                    Attribute::Named(name, value)
                }
            };
            append(&mut self.items, &attribute);
        }
        append(&mut self.items, &Attribute::End);
    }

    #[inline]
    fn push_context(&mut self, record: Record<'_>, came_from: &[u8]) {
        let (shared, sensitivity) = (record.attribute_parts().shared(), record.sensitivity());
        let is_same = |last: &&WrittenContext| {
            (&last.of.0, &last.of.1[..], last.of.2) == (shared, came_from, sensitivity)
        };
        let context = match self.context.as_ref().filter(is_same) {
            Some(_) if self.has_records => return,
            Some(last) => last,
            None => self.context.insert(WrittenContext::new(shared, came_from, sensitivity)),
        };
        append(&mut self.items, &(Kind::Context, Raw::new(&context.bytes)));
    }

    /// Ends the open pack and begins the next. Returns where the pack lies in the result of [`finish`](Self::finish).
    pub fn end_pack(&mut self, notice: &Notice<'_>) -> Range<usize> {
        append(&mut self.items, &(Kind::Notice, notice));
        let front = &mut self.packs[self.start..];
        let contents_size = (front.len() - CONTENTS_START) as u32;
        front[1..CONTENTS_START].copy_from_slice(&contents_size.to_le_bytes());
        self.packs.extend_from_slice(&self.items);
        let range = self.start..self.packs.len();
        self.begin_pack();
        range
    }

    /// All the packs that have ended.
    pub fn finish(mut self) -> Bytes {
        self.packs.truncate(self.start);
        self.packs.into_boxed_slice().into()
    }
}

impl WrittenContext {
    fn new(shared: &Arc<SharedAttributes>, came_from: &[u8], sensitivity: Sensitivity) -> Self {
        let values = shared.values.iter().map(|(name, value)| (&**name, &**value));
        let context = Context {
            shared_attributes: values.collect(),
            numbered: shared.numbered.as_deref(),
            came_from: Raw::new(came_from),
            sensitivity: sensitivity as u8,
        };
        let bytes = postcard::to_stdvec(&context).expect("a context has a known length");
        Self { of: (shared.clone(), came_from.to_vec(), sensitivity), bytes }
    }
}

#[inline]
fn append(bytes: &mut Vec<u8>, value: &impl Serialize) {
    postcard::serialize_with_flavor(value, Appender(bytes))
        .expect("these types have known lengths, and a Vec takes all");
}

/// Most of a row's numbers take one byte, for which postcard's own writers would call `memcpy`.
struct Appender<'a>(&'a mut Vec<u8>);

impl Flavor for Appender<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            [byte] => self.0.push(*byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
