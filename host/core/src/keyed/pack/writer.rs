//! Making a pack.

use std::sync::Arc;

use bytes::Bytes;
use postcard::ser_flavors::Flavor;
use serde::Serialize;
use serde_bytes::Bytes as Raw;

use super::{Attribute, CONTENTS_START, Context, Kind, Notice, Numbers, Row, VERSION};
use crate::record::SharedAttributes;
use crate::{EventFields, FlowFileId, NO_TIME, Record, Sensitivity};

/// The records of one pack that is being made.
pub(in crate::keyed) struct PackWriter {
    /// The pack up to the end of the contents, and the rest of it.
    front: Vec<u8>,
    items: Vec<u8>,
    /// The rest is about the last record.
    context: Option<(Arc<SharedAttributes>, Vec<u8>, Sensitivity)>,
    numbers: Numbers,
    attributes: Vec<(String, String)>,
}

impl PackWriter {
    pub fn new(host: u64, capacity: usize) -> Self {
        let (mut front, mut items) =
            (Vec::with_capacity(capacity), Vec::with_capacity(capacity / 8));
        front.resize(CONTENTS_START, VERSION);
        append(&mut items, &host);
        Self { front, items, context: None, numbers: Numbers::default(), attributes: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.context.is_none()
    }

    /// Its size so far.
    pub fn bytes(&self) -> usize {
        self.front.len() + self.items.len()
    }

    /// `content` is the record's, read from its blob if it has one.
    pub fn push(
        &mut self,
        (id, record): (FlowFileId, Record<'_>),
        content: Option<&[u8]>,
        event: EventFields<'_>,
    ) {
        self.push_context(record, event.came_from);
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
        self.front.extend_from_slice(content.unwrap_or_default());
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
        if let Some(last) = &self.context
            && (&last.0, &last.1[..], last.2) == (shared, came_from, sensitivity)
        {
            return;
        }
        let context = Context {
            shared_attributes: shared
                .values
                .iter()
                .map(|(name, value)| (&**name, &**value))
                .collect(),
            numbered: shared.numbered.as_deref(),
            came_from: Raw::new(came_from),
            sensitivity: sensitivity as u8,
        };
        let context = postcard::to_stdvec(&context).expect("a context has a known length");
        append(&mut self.items, &(Kind::Context, Raw::new(&context)));
        self.context = Some((shared.clone(), came_from.to_vec(), sensitivity));
    }

    pub fn finish(mut self, notice: &Notice<'_>) -> Bytes {
        append(&mut self.items, &(Kind::Notice, notice));
        let contents_size = (self.front.len() - CONTENTS_START) as u32;
        self.front[1..CONTENTS_START].copy_from_slice(&contents_size.to_le_bytes());
        self.front.reserve_exact(self.items.len());
        self.front.extend_from_slice(&self.items);
        self.front.into_boxed_slice().into()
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
