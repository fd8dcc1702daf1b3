//! The format of packs.
//!
//! A pack is the [`VERSION`], the size of its records' contents in four bytes, and those contents end to end. The
//! rest is in postcard: the sending host's number, and a list of items. Each item begins with its [`Kind`], and the last
//! is the [`Notice`]. With the contents apart, unpacking does not have to read them.
//!
//! Packs wait in topics and in the data directory while
//! hosts are upgraded, so these types keep the order of their fields and variants, and any other layout needs
//! another version.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes as Raw;

use super::marks::{LaneStatus, Roster};
use crate::record::SharedAttributes;
use crate::{BatchBuilder, EventFields, FlowFileId, NO_TIME, Record, Sensitivity};

const VERSION: u8 = 1;
const CONTENTS_START: usize = 1 + size_of::<u32>();
const SENSITIVITIES: [Sensitivity; 3] =
    [Sensitivity::None, Sensitivity::Content, Sensitivity::ContentAndOrigin];

#[derive(Serialize, Deserialize)]
enum Kind {
    /// A [`Row`], one [`Attribute`] for each that the record does not share, and `Attribute::End`.
    Record,
    /// A [`Context`], as a string of bytes, by which a reader can tell that it has seen it before.
    Context,
    Notice,
}

/// What the sending lane says about event time. It holds after the pack's records.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Notice<'a> {
    /// The sending lane's stream, and its index there.
    #[serde(borrow)]
    pub lane: (&'a str, u32),
    pub roster: Option<Cow<'a, Roster>>,
    pub status: Option<LaneStatus>,
}

/// What the provenance of the host that has packed a record knows it as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SentAs {
    pub host: u64,
    pub id: FlowFileId,
}

/// The records that have been read from packs.
#[derive(Default)]
pub(super) struct Unpacked {
    pub records: BatchBuilder,
    /// One for each record.
    pub sent_as: Vec<SentAs>,
    /// The contexts that have been read, by their bytes. With many lanes, packs are small and their contexts recur.
    contexts: HashMap<Box<[u8]>, ReadContext>,
}

impl Unpacked {
    pub fn with_capacity(records: usize) -> Self {
        let (sent_as, contexts) = (Vec::with_capacity(records), HashMap::default());
        Self { records: BatchBuilder::with_capacity(records, 0), sent_as, contexts }
    }
}

/// What neighbours mostly have in common. It holds for the records up to the next context.
#[derive(Serialize, Deserialize)]
struct Context<'a> {
    #[serde(borrow)]
    shared_attributes: Vec<(&'a str, &'a str)>,
    /// The name of the attribute whose value is among a row's numbers.
    numbered: Option<&'a str>,
    came_from: &'a Raw,
    /// An index into [`SENSITIVITIES`].
    sensitivity: u8,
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

#[derive(Serialize, Deserialize)]
struct Row<'a> {
    content_size: Option<usize>,
    #[serde(borrow)]
    key: Option<&'a Raw>,
    value: Option<&'a Raw>,
    /// How much higher each of its [`Numbers`] is than that of the record before, or than 0.
    steps: Numbers,
    headers: Vec<(&'a Raw, Option<&'a Raw>)>,
}

/// A record's timestamp, time and mark, or [`NO_TIME`] for each that is missing, then its flowfile id, and then
/// its numbered attribute, or 0.
type Numbers = [i64; 5];

/// Neighbours mostly have the same attributes, so each is given by how it differs from the one at
/// its place in the record before.
#[derive(Serialize, Deserialize)]
enum Attribute<'a> {
    End,
    Same,
    Value(&'a str),
    Named(&'a str, &'a str),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unreadable {
    #[error("it is in format {0}, and this release reads only format {VERSION}")]
    Version(u8),
    #[error("it is not a pack ({0})")]
    Damaged(#[from] postcard::Error),
}

/// The records of one pack that is being made.
pub(super) struct PackWriter {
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

/// Reads the packs in one message, in order.
pub(super) struct PackReader<'a>(pub &'a [u8]);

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
            sent_as.push(SentAs { host, id: FlowFileId(id as u64) });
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

/// The partition of a crossing that a value belongs to. State is stored by it, so it never changes.
/// It is 64-bit FNV-1a, with the high half folded in because the low bits alone mix poorly.
pub(super) fn partition_of(value: &[u8], partitions: u32) -> u32 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = value.iter().fold(0xcbf2_9ce4_8422_2325, step);
    (hash ^ (hash >> 32)) as u32 % partitions
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Batch, Content, FlowFile};

    const EVENT: EventFields<'_> =
        EventFields { value: Some(b"DE"), time: Some(-5), mark: Some(3), came_from: b"in" };

    const IDS: [FlowFileId; 3] = [FlowFileId(5), FlowFileId(1 << 62), FlowFileId(6)];

    fn records() -> Batch {
        let (mut read, mut made) = (BatchBuilder::default(), BatchBuilder::default());
        read.share("topic", "t");
        read.push(Content::Bytes(b"a"), Some(b"k"), Some(7)).header(b"h", None);
        read.number("offset", 1).attribute("own", "x");
        read.push(Content::Null, None, None)
            .number("offset", u64::MAX)
            .attribute("own", "x")
            .attribute("topic", "u");
        made.push(Content::Bytes(b""), Some(b""), None).attribute("other", "");
        Batch::concat([&read.finish(), &made.finish()]).marked_sensitive_where(|row| row == 1)
    }

    fn pack(records: &Batch) -> Bytes {
        let mut writer = PackWriter::new(7, 0);
        for (id, record) in IDS.into_iter().zip(records.iter()) {
            writer.push((id, record), record.content().load().unwrap().as_deref(), EVENT);
        }
        let roster = Roster([("in/t".into(), vec![Some(9), None])].into());
        let status =
            LaneStatus { mark: Some(1), highest: Some(2), idle_ms: None, reached: Some(9) };
        writer.finish(&Notice {
            lane: ("in/t", 1),
            roster: Some(Cow::Owned(roster)),
            status: Some(status),
        })
    }

    fn read(message: &[u8]) -> Result<Unpacked, Unreadable> {
        let (mut reader, mut unpacked) = (PackReader(message), Unpacked::default());
        while reader.next(&mut unpacked, None)?.is_some() {}
        Ok(unpacked)
    }

    #[test]
    fn packs_that_are_joined_end_to_end_give_their_records_back() {
        let sent = Batch::concat([&records(), &records()]);
        let Unpacked { records: received, sent_as, .. } =
            read(&pack(&records()).repeat(2)).unwrap();
        let received = received.finish();
        assert_eq!(sent_as, IDS.map(|id| SentAs { host: 7, id }).repeat(2));
        let flowfiles = |batch: &Batch| batch.iter().map(FlowFile::from).collect::<Vec<_>>();
        assert_eq!(flowfiles(&received), flowfiles(&sent));
        assert!(received.iter().map(Record::sensitivity).eq(sent.iter().map(Record::sensitivity)));
        assert!(received.iter().all(|record| record.event() == Some(EVENT)));
    }

    #[test]
    fn the_stored_format_is_fixed() {
        let front = b"\x01\x01\x00\x00\x00a\x07";
        let context = b"\x01\x15\x01\x05topic\x01t\x01\x06offset\x02in\x00";
        let row = b"\x00\x01\x01\x01\x01k\x01\x02DE\x0e\x09\x06\x0a\x02\x01\x01h\x00";
        let attributes = b"\x03\x03own\x01x\x00";
        let notice =
            b"\x02\x04in/t\x01\x01\x01\x04in/t\x02\x01\x09\x00\x01\x01\x02\x01\x04\x00\x01\x09";
        assert_eq!(
            pack(&records().select([0])),
            [&front[..], context, row, attributes, notice].concat()
        );
        // The published FNV-1a hash of "a" is af63dc4c8601ec8c.
        assert_eq!(partition_of(b"a", u32::MAX), 0xaf63_dc4c ^ 0x8601_ec8c);
    }

    #[test]
    fn marks_alone_are_no_records() {
        let marks = pack(&Batch::default()).repeat(2);
        assert!(!packs_have_records(&marks));
        assert!(packs_have_records(&[&marks[..], &pack(&records())].concat()));
    }

    #[test]
    fn a_pack_that_is_cut_short_or_newer_is_refused() {
        let pack = pack(&records());
        assert!((1..pack.len()).all(|end| read(&pack[..end]).is_err()));
        assert!(matches!(read(&[2]), Err(Unreadable::Version(2))));
    }
}
