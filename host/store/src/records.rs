//! A batch of records as the bytes of a row.
//!
//! Neighbours mostly have the same attributes, but for an offset or a line number. So the first
//! record's are written once, and each record says which of them it has.

use headrace_core::attribute::{FILE_LINE, KAFKA_OFFSET};
use headrace_core::{Batch, BatchBuilder, Content, History, Record, Sensitivity};
use serde::{Deserialize, Serialize};

use crate::blobs::BlobFiles;
use crate::codec::{self, Raw};
use crate::database::Purpose;
use crate::error::Cause;

/// The attributes that count records, and are kept as numbers.
const NUMBERED: [&str; 2] = [KAFKA_OFFSET, FILE_LINE];
/// A sensitivity is stored as its place in this list.
const SENSITIVITIES: [Sensitivity; 3] =
    [Sensitivity::None, Sensitivity::Content, Sensitivity::ContentAndOrigin];
/// The bit of [`Row::has`] that stands for [`Row::number`]. The others stand for [`Head::common`].
const HAS_NUMBER: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Head {
    records: usize,
    /// An index into [`NUMBERED`].
    numbered: usize,
    /// At most 63.
    common: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
struct Row<'a> {
    #[serde(borrow)]
    content: Body<'a>,
    key: Option<Raw<'a>>,
    timestamp: Option<i64>,
    headers: Vec<(Raw<'a>, Option<Raw<'a>>)>,
    has: u64,
    number: u64,
    /// The other attributes' names and values, one after another.
    own: Raw<'a>,
}

#[derive(Serialize, Deserialize)]
enum Body<'a> {
    Null,
    Bytes(#[serde(borrow)] Raw<'a>),
    Blob { id: u64, size: u64 },
}

fn common_bit(index: usize) -> u64 {
    2 << index
}

/// Appends a [`Head`] and a [`Row`] for each record. If any record is sensitive, a byte with each
/// one's sensitivity follows, which format 1 never has. Last are the bits that all rows have, in
/// 8 bytes.
pub(crate) fn append<'a>(
    bytes: &mut Vec<u8>,
    records: impl ExactSizeIterator<Item = Record<'a>> + Clone,
) {
    let mut head = Head { records: records.len(), numbered: 0, common: Vec::new() };
    if let Some(first) = records.clone().next() {
        head.numbered = NUMBERED.iter().position(|name| first.number(name).is_some()).unwrap_or(0);
        first.for_each_attribute(|name, value| {
            if name != NUMBERED[head.numbered] && head.common.len() < 63 {
                head.common.push((name.to_owned(), value.to_owned()));
            }
        });
    }
    bytes.reserve(records.clone().map(Record::weight).sum());
    codec::append(bytes, &head);

    let (mut all_have, mut own) = (u64::MAX, Vec::new());
    for record in records.clone() {
        let (mut has, mut number) = (0, 0);
        own.clear();
        record.for_each_attribute(|name, value| {
            if name == NUMBERED[head.numbered]
                && let Some(parsed) = plain_number(value)
            {
                (has, number) = (has | HAS_NUMBER, parsed);
            } else if let Some(index) = head.common.iter().position(|c| c.0 == name && c.1 == value)
            {
                has |= common_bit(index);
            } else {
                codec::append(&mut own, &(name, value));
            }
        });
        all_have &= has;
        let content = match record.content() {
            Content::Bytes(bytes) => Body::Bytes(Raw(bytes)),
            Content::Blob(blob) => Body::Blob { id: blob.id(), size: blob.size() },
            Content::Null | Content::Tick { .. } => Body::Null,
        };
        let headers = record.headers().map(|(name, value)| (Raw(name), value.map(Raw))).collect();
        let (key, timestamp) = (record.key().map(Raw), record.timestamp());
        codec::append(
            bytes,
            &Row { content, key, timestamp, headers, has, number, own: Raw(&own) },
        );
    }
    if records.clone().any(Record::is_sensitive) {
        bytes.extend(records.map(|record| record.sensitivity() as u8));
    }
    bytes.extend(all_have.to_le_bytes());
}

/// A number that is rendered as this very text again.
fn plain_number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| text == "0" || !text.starts_with(['0', '+']))
}

pub(crate) fn decode(bytes: &[u8], blobs: &BlobFiles) -> Result<Batch, Cause> {
    let (mut rest, all_have) =
        bytes.split_last_chunk().ok_or_else(|| Cause::damaged("a row is cut short"))?;
    let all_have = u64::from_le_bytes(*all_have);
    let head: Head = codec::take(&mut rest)?;
    let numbered = *NUMBERED.get(head.numbered).ok_or(postcard::Error::DeserializeBadEnum)?;
    let common = |bits: u64| {
        let numbered = head.common.iter().enumerate();
        numbered.filter(move |(index, _)| bits & common_bit(*index) != 0).map(|(_, pair)| pair)
    };

    let mut builder = BatchBuilder::with_capacity(head.records, rest.len());
    for (name, value) in common(all_have) {
        builder.share(name, value);
    }
    for _ in 0..head.records {
        let row: Row<'_> = codec::take(&mut rest)?;
        let key = row.key.map(|key| key.0);
        match row.content {
            Body::Null => builder.push(Content::Null, key, row.timestamp),
            Body::Bytes(Raw(bytes)) => builder.push(Content::Bytes(bytes), key, row.timestamp),
            Body::Blob { id, size } => {
                builder.push(Content::Blob(&blobs.stored(id, size)), key, row.timestamp)
            }
        };
        for (Raw(name), value) in row.headers {
            builder.header(name, value.map(|value| value.0));
        }
        if all_have & HAS_NUMBER != 0 {
            builder.number(numbered, row.number);
        } else if row.has & HAS_NUMBER != 0 {
            builder.attribute(numbered, &row.number.to_string());
        }
        for (name, value) in common(row.has & !all_have) {
            builder.attribute(name, value);
        }
        let mut own = row.own.0;
        while !own.is_empty() {
            let (name, value) = codec::take(&mut own)?;
            builder.attribute(name, value);
        }
    }
    with_sensitivities(builder.finish(), rest)
}

/// `stored` is empty, or has a byte for each record.
fn with_sensitivities(batch: Batch, stored: &[u8]) -> Result<Batch, Cause> {
    if stored.is_empty() {
        return Ok(batch);
    }
    let all: Option<Vec<_>> = stored.iter().map(|&it| SENSITIVITIES.get(it as usize)).collect();
    let all = all.filter(|all| all.len() == batch.len());
    let all = all.ok_or_else(|| Cause::damaged("a row's marks of sensitivity cannot be read"))?;
    Ok(batch.with_sensitivity(|row, _| *all[row]))
}

/// The id of the record's blob, as a column holds it.
pub(crate) fn blob_id(record: Record<'_>) -> Option<i64> {
    match record.content() {
        Content::Blob(blob) => Some(blob.id() as i64),
        _ => None,
    }
}

/// Records of one lane on their way into the data directory.
pub struct Parcel<'a> {
    pub lane: &'a str,
    pub batch: &'a Batch,
    /// One for each record.
    pub history: Vec<History>,
    /// They descend from stored records, whose space comes back once these are stored.
    pub from_disk: bool,
    /// In a queue, they are not read until a save has made them final.
    pub is_provisional: bool,
}

impl Parcel<'_> {
    pub(crate) fn purpose(&self) -> Purpose {
        if self.from_disk { Purpose::Progress } else { Purpose::Intake }
    }
}
