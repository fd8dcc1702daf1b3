//! The format of packs.
//!
//! A pack is a [`Head`] and then its records, all in postcard. Each record is a [`Row`], followed by
//! one [`Attribute`] for each that it has and by `Attribute::End`. Packs wait in topics and in the data
//! directory while hosts are upgraded, so these types keep the order of their fields and variants,
//! and any other layout needs another [`VERSION`].

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes as Raw;

use super::marks::{LaneStatus, Roster};
use crate::{BatchBuilder, EventFields, FlowFileId, Record, Sensitivity};

const VERSION: u8 = 1;
const SENSITIVITIES: [Sensitivity; 3] =
    [Sensitivity::None, Sensitivity::Content, Sensitivity::ContentAndOrigin];

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Head<'a> {
    /// The sending lane's stream, and its index there.
    #[serde(borrow)]
    pub lane: (&'a str, u32),
    /// It holds before the pack's records.
    pub roster: Option<Cow<'a, Roster>>,
    /// It holds after them.
    pub status: Option<LaneStatus>,
    /// The sending host's number.
    pub host: u64,
}

/// What the provenance of the host that has packed a record knows it as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SentAs {
    pub host: u64,
    pub id: FlowFileId,
}

/// The records that have been read from packs. The lists have one entry for each.
#[derive(Default)]
pub(super) struct Unpacked {
    pub records: BatchBuilder,
    pub sensitivities: Vec<Sensitivity>,
    pub sent_as: Vec<SentAs>,
}

#[derive(Serialize, Deserialize)]
struct Row<'a> {
    #[serde(borrow)]
    content: Option<&'a Raw>,
    key: Option<&'a Raw>,
    timestamp: Option<i64>,
    headers: Vec<(&'a Raw, Option<&'a Raw>)>,
    /// An index into [`SENSITIVITIES`].
    sensitivity: u8,
    value: Option<&'a Raw>,
    time: Option<i64>,
    mark: Option<i64>,
    came_from: &'a Raw,
    /// How much higher its flowfile id is than that of the record before, or than 0.
    id_step: i64,
}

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
#[derive(Default)]
pub(super) struct PackWriter {
    rows: Vec<u8>,
    count: u32,
    last_id: u64,
    attributes: Vec<(String, String)>,
}

impl PackWriter {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The size of the records so far.
    pub fn bytes(&self) -> usize {
        self.rows.len()
    }

    /// `content` is the record's, read from its blob if it has one.
    pub fn push(
        &mut self,
        (id, record): (FlowFileId, Record<'_>),
        content: Option<&[u8]>,
        event: EventFields<'_>,
    ) {
        let headers = record.headers().map(|(name, value)| (Raw::new(name), value.map(Raw::new)));
        let row = Row {
            content: content.map(Raw::new),
            key: record.key().map(Raw::new),
            timestamp: record.timestamp(),
            headers: headers.collect(),
            sensitivity: record.sensitivity() as u8,
            value: event.value.map(Raw::new),
            time: event.time,
            mark: event.mark,
            came_from: Raw::new(event.came_from),
            id_step: id.0.wrapping_sub(std::mem::replace(&mut self.last_id, id.0)) as i64,
        };
        append(&mut self.rows, &row);
        let mut place = 0;
        record.for_each_attribute(|name, value| {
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
            append(&mut self.rows, &attribute);
            place += 1;
        });
        append(&mut self.rows, &Attribute::End);
        self.count += 1;
    }

    /// Returns the pack, and leaves the writer empty.
    pub fn finish(&mut self, head: &Head<'_>) -> Bytes {
        let Self { rows, count, .. } = std::mem::take(self);
        let mut pack = Vec::with_capacity(rows.len() + 64);
        append(&mut pack, &(VERSION, head, count));
        pack.extend_from_slice(&rows);
        pack.into()
    }
}

/// Reads the packs in one message, in order.
pub(super) struct PackReader<'a>(pub &'a [u8]);

impl<'a> PackReader<'a> {
    /// Adds the next pack's records to `unpacked`, with marks of at least `node_mark`. Returns
    /// `None` after the last pack.
    pub fn next(
        &mut self,
        unpacked: &mut Unpacked,
        node_mark: Option<i64>,
    ) -> Result<Option<Head<'a>>, Unreadable> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let version = self.take()?;
        if version != VERSION {
            return Err(Unreadable::Version(version));
        }
        let (head, count): (Head<'a>, u32) = self.take()?;
        let bytes = |raw: Option<&'a Raw>| raw.map(|raw| &**raw);
        let Unpacked { records, sensitivities, sent_as } = unpacked;
        let (mut attributes, mut id) = (Vec::new(), 0u64);
        for _ in 0..count {
            let row: Row<'a> = self.take()?;
            records.push(bytes(row.content).into(), bytes(row.key), row.timestamp);
            for (name, value) in row.headers {
                records.header(name, bytes(value));
            }
            let (value, mark) = (bytes(row.value), row.mark.max(node_mark));
            records.event(EventFields { value, time: row.time, mark, came_from: row.came_from });
            let sensitivity = SENSITIVITIES.get(usize::from(row.sensitivity));
            sensitivities.push(*sensitivity.ok_or(postcard::Error::DeserializeBadEnum)?);
            id = id.wrapping_add_signed(row.id_step);
            sent_as.push(SentAs { host: head.host, id: FlowFileId(id) });
            self.read_attributes(&mut attributes, records)?;
        }
        Ok(Some(head))
    }

    /// `known` has the attributes of the record before, and gets those of this one.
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

    fn take<T: Deserialize<'a>>(&mut self) -> Result<T, postcard::Error> {
        let value;
        (value, self.0) = postcard::take_from_bytes(self.0)?;
        Ok(value)
    }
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

pub(super) fn append(bytes: &mut Vec<u8>, value: &impl Serialize) {
    postcard::to_io(value, bytes).expect("these types have known lengths, and a Vec takes all");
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
        let mut builder = BatchBuilder::default();
        builder.push(Content::Bytes(b"a"), Some(b"k"), Some(7)).header(b"h", None);
        builder.attribute("topic", "t").attribute("offset", "1");
        builder.push(Content::Null, None, None).attribute("topic", "t").attribute("offset", "2");
        builder.push(Content::Bytes(b""), Some(b""), None).attribute("other", "");
        builder.finish().marked_sensitive_where(|row| row == 1)
    }

    fn pack(records: &Batch) -> Bytes {
        let mut writer = PackWriter::default();
        for (id, record) in IDS.into_iter().zip(records.iter()) {
            writer.push((id, record), record.content().load().unwrap().as_deref(), EVENT);
        }
        let roster = Roster([("in/t".into(), vec![Some(9), None])].into());
        let status =
            LaneStatus { mark: Some(1), highest: Some(2), idle_ms: None, reached: Some(9) };
        writer.finish(&Head {
            lane: ("in/t", 1),
            roster: Some(Cow::Owned(roster)),
            status: Some(status),
            host: 7,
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
        let Unpacked { records: received, sensitivities, sent_as } =
            read(&pack(&records()).repeat(2)).unwrap();
        let received = received.finish();
        assert_eq!(sent_as, IDS.map(|id| SentAs { host: 7, id }).repeat(2));
        let flowfiles = |batch: &Batch| batch.iter().map(FlowFile::from).collect::<Vec<_>>();
        assert_eq!(flowfiles(&received), flowfiles(&sent));
        assert!(sensitivities.into_iter().eq(sent.iter().map(Record::sensitivity)));
        assert!(received.iter().all(|record| record.event() == Some(EVENT)));
    }

    #[test]
    fn the_stored_format_is_fixed() {
        let head =
            b"\x01\x04in/t\x01\x01\x01\x04in/t\x02\x01\x09\x00\x01\x01\x02\x01\x04\x00\x01\x09\x07\x01";
        let row =
            b"\x01\x01a\x01\x01k\x01\x0e\x01\x01h\x00\x00\x01\x02DE\x01\x09\x01\x06\x02in\x0a";
        let attributes = b"\x03\x05topic\x01t\x03\x06offset\x011\x00";
        assert_eq!(pack(&records().select([0])), [&head[..], row, attributes].concat());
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
