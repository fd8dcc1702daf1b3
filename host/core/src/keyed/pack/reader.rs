//! Reading packs into a batch.

use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;
use serde_bytes::Bytes as Raw;

use super::{Attribute, Context, Kind, Notice, Numbers, Row, SENSITIVITIES, SentAs, VERSION};
use crate::record::SharedAttributes;
use crate::{BatchBuilder, EventFields, FlowFileId, NO_TIME, Sensitivity};

#[derive(Debug, thiserror::Error)]
pub(in crate::keyed) enum Unreadable {
    #[error("it is in format {0}, and this release reads only format {VERSION}")]
    Version(u8),
    #[error("it is not a pack ({0})")]
    Damaged(#[from] postcard::Error),
}

/// The records that have been read from packs.
#[derive(Default)]
pub(in crate::keyed) struct Unpacked {
    pub records: BatchBuilder,
    /// One for each record.
    pub sent_as: Vec<SentAs>,
    /// The contexts that have been read, by their bytes. With many lanes, packs are small and their contexts recur.
    contexts: HashMap<Box<[u8]>, ReadContext>,
}

impl Unpacked {
    pub fn with_capacity(records: usize) -> Self {
        let (sent_as, contexts) = Default::default();
        Self { records: BatchBuilder::with_capacity(records, 0), sent_as, contexts }
    }
}

/// A [`Context`], in the form in which a batch takes it.
#[derive(Clone)]
struct ReadContext {
    attributes: Arc<SharedAttributes>,
    came_from: Arc<[u8]>,
    sensitivity: Sensitivity,
}

impl ReadContext {
    fn of(bytes: &[u8]) -> postcard::Result<Self> {
        let Context { shared_attributes, numbered, came_from, sensitivity } =
            postcard::from_bytes(bytes)?;
        let values = shared_attributes.into_iter().map(|(name, value)| (name.into(), value.into()));
        let sensitivity = SENSITIVITIES.get(usize::from(sensitivity));
        Ok(Self {
            attributes: Arc::new(SharedAttributes {
                values: values.collect(),
                numbered: numbered.map(Box::from),
            }),
            came_from: came_from[..].into(),
            sensitivity: *sensitivity.ok_or(postcard::Error::DeserializeBadEnum)?,
        })
    }
}

/// Reads the packs in one message, in order.
pub(in crate::keyed) struct PackReader<'a>(pub &'a [u8]);

impl<'a> PackReader<'a> {
    /// Adds the next pack's records to `unpacked`, with marks of at least `node_mark`. Returns
    /// `None` after the last pack.
    pub fn next(
        &mut self,
        Unpacked { records, sent_as, contexts }: &mut Unpacked,
        node_mark: Option<i64>,
    ) -> Result<Option<Notice<'a>>, Unreadable> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let version = self.take()?;
        if version != VERSION {
            return Err(Unreadable::Version(version));
        }
        let contents_size = u32::from_le_bytes(self.take()?);
        let mut contents = split_off(&mut self.0, contents_size as usize)?;
        let host = self.take()?;
        let bytes = |raw: Option<&'a Raw>| raw.map(|raw| &**raw);
        let time = |number: i64| Some(number).filter(|&number| number != NO_TIME);
        let (mut context, mut numbers, mut attributes) = (None, Numbers::default(), Vec::new());
        loop {
            let row: Row<'a> = match self.take()? {
                Kind::Record => self.take()?,
                Kind::Context => {
                    let bytes: &'a [u8] = self.take()?;
                    if !contexts.contains_key(bytes) {
                        contexts.insert(bytes.into(), ReadContext::of(bytes)?);
                    }
                    records.share_from_here(&context.insert(contexts[bytes].clone()).attributes);
                    continue;
                }
                Kind::Notice => return Ok(Some(self.take()?)),
            };
            let ReadContext { attributes: shared, came_from, sensitivity } =
                context.as_ref().ok_or(postcard::Error::DeserializeBadEnum)?;
            let content =
                row.content_size.map(|size| split_off(&mut contents, size)).transpose()?;
            numbers = std::array::from_fn(|index| numbers[index].wrapping_add(row.steps[index]));
            let [timestamp, event_time, mark, id, number] = numbers;
            records.push_part(content, bytes(row.key), time(timestamp)).sensitivity(*sensitivity);
            if shared.numbered.is_some() {
                records.shared_number(number as u64);
            }
            for (name, value) in row.headers {
                records.header(name, bytes(value));
            }
            let (value, mark) = (bytes(row.value), time(mark).max(node_mark));
            records.event(EventFields { value, time: time(event_time), mark, came_from });
            let id = FlowFileId(id as u64);
            match sent_as.last_mut().filter(|last| last.host == host) {
                Some(last) => last.ids.push(id),
                None => sent_as.push(SentAs { host, ids: vec![id] }),
            }
            self.read_attributes(&mut attributes, records)?;
        }
    }

    /// `known` has the attributes of the record before, and gets those of this one.
    #[inline]
    fn read_attributes(
        &mut self,
        known: &mut Vec<(&'a str, &'a str)>,
        records: &mut BatchBuilder,
    ) -> Result<(), postcard::Error> {
        for place in 0.. {
            match (self.take()?, known.get_mut(place)) {
                (Attribute::End, _) => break,
                (Attribute::Same, Some(_)) => {}
                (Attribute::Value(value), Some((_, before))) => *before = value,
                (Attribute::Named(name, value), _) => {
                    known.truncate(place);
                    known.push((name, value));
                }
                (_, None) => return Err(postcard::Error::DeserializeBadEnum),
            }
            records.attribute(known[place].0, known[place].1);
        }
        Ok(())
    }

    #[inline]
    fn take<T: Deserialize<'a>>(&mut self) -> Result<T, postcard::Error> {
        let value;
        (value, self.0) = postcard::take_from_bytes(self.0)?;
        Ok(value)
    }
}

#[inline]
fn split_off<'a>(bytes: &mut &'a [u8], size: usize) -> postcard::Result<&'a [u8]> {
    bytes.split_off(..size).ok_or(postcard::Error::DeserializeUnexpectedEnd)
}

/// Whether a message of packs has any record, or only marks. One that cannot be read may have some.
pub fn packs_have_records(message: &[u8]) -> bool {
    let (mut reader, mut unpacked) = (PackReader(message), Unpacked::default());
    loop {
        match reader.next(&mut unpacked, None) {
            Ok(Some(_)) if unpacked.sent_as.is_empty() => {}
            outcome => return !matches!(outcome, Ok(None)),
        }
    }
}
