//! The format of packs.
//!
//! A pack is the [`VERSION`], the size of its records' contents in four bytes, and those contents end to end. The
//! rest is in postcard: the sending host's number, and a list of items. Each item begins with its [`Kind`], and the last
//! is the [`Notice`]. With the contents apart, unpacking does not have to read them.
//!
//! Packs wait in topics and in the data directory while hosts are upgraded. So these types keep the order of their
//! fields and variants, and any other layout needs another version.

mod reader;
mod writer;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes as Raw;

pub use self::reader::packs_have_records;
pub(super) use self::reader::{PackReader, Unpacked, Unreadable};
pub(super) use self::writer::PackWriter;
use super::marks::{LaneStatus, Roster};
use crate::{FlowFileId, Sensitivity};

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

/// What the provenance of the host that has packed some neighbouring records knows them as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SentAs {
    pub host: u64,
    pub ids: Vec<FlowFileId>,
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

/// The partition of a crossing that a value belongs to. State is stored by it, so it never changes.
/// It is 64-bit FNV-1a, with the high half folded in because the low bits alone mix poorly.
pub(super) fn partition_of(value: &[u8], partitions: u32) -> u32 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = value.iter().fold(0xcbf2_9ce4_8422_2325, step);
    (hash ^ (hash >> 32)) as u32 % partitions
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::{Batch, BatchBuilder, Content, EventFields, FlowFile, Record};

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
        writer.end_pack(&Notice {
            lane: ("in/t", 1),
            roster: Some(Cow::Owned(roster)),
            status: Some(status),
        });
        writer.finish()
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
        assert_eq!(sent_as, [SentAs { host: 7, ids: IDS.repeat(2) }]);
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
