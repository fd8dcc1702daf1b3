//! Sorts the entries of maps, in encoded messages and in their JSON.
//!
//! The library keeps a map in a hash table, whose order differs from run to run. Equal keys must have equal bytes to
//! reach the same partition, and equal records to be found as duplicates. Sorting changes no length, so it is done
//! in place, on what the library has just written.

use std::ops::Range;

use prost_reflect::prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, skip_field,
};
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor};

use crate::any;
use crate::json::{self, Visitor};

/// Puts the bytes of `pieces` in the order of their keys, with `separator` between them as before.
fn sort_pieces<K: Ord>(bytes: &mut [u8], mut pieces: Vec<(K, Range<usize>)>, separator: &[u8]) {
    let Some(start) = pieces.iter().map(|(_, range)| range.start).min() else { return };
    pieces.sort_by(|(a, _), (b, _)| a.cmp(b));
    let sorted = Vec::from_iter(pieces.into_iter().map(|(_, range)| &bytes[range])).join(separator);
    bytes[start..][..sorted.len()].copy_from_slice(&sorted);
}

/// Sorts the maps in the compact JSON of a message.
pub(crate) fn sort_json(bytes: &mut [u8], message: &MessageDescriptor) {
    struct Sorter<'a> {
        /// A copy of `bytes`, which stays unsorted while it is walked.
        original: &'a str,
        bytes: &'a mut [u8],
    }

    impl Visitor for Sorter<'_> {
        fn map(&mut self, object: &str, members: &json::Members) {
            let offset = |part: &str| part.as_ptr() as usize - self.original.as_ptr() as usize;
            let mut ends = Vec::from_iter(
                members.iter().map(|(key, it)| (offset(it.get()) + it.get().len(), key)),
            );
            ends.sort_unstable();
            // A member starts one byte after the opening brace, or after the comma that follows the member before.
            let mut previous_end = offset(object);
            let pieces = ends
                .into_iter()
                .map(|(end, key)| (key, std::mem::replace(&mut previous_end, end) + 1..end));
            sort_pieces(self.bytes, pieces.collect(), b",");
        }
    }

    let original = String::from_utf8(bytes.to_vec()).expect("JSON is UTF-8");
    json::walk(&original, message, &mut Sorter { original: &original, bytes });
}

/// Sorts the maps in an encoded message.
pub(crate) fn sort_encoded(bytes: &mut [u8], message: &MessageDescriptor) {
    let fields = split(bytes).expect("the library writes whole fields");
    for run in fields.chunk_by(|a, b| a.number == b.number) {
        let kind = match (message.get_field(run[0].number), &fields[..]) {
            (_, [url, value]) if any::is_any(message) && run[0].number == value.number => {
                let url = str::from_utf8(&bytes[url.inside.clone()]).ok();
                url.and_then(|url| any::type_at(message, url)).map(Kind::Message)
            }
            (Some(field), _) => Some(field.kind()),
            (None, _) => message.get_extension(run[0].number).map(|extension| extension.kind()),
        };
        let Some(Kind::Message(inner)) = kind else { continue };
        for field in run {
            sort_encoded(&mut bytes[field.inside.clone()], &inner);
        }
        if inner.is_map_entry() && run.len() > 1 {
            let key = |entry: &Field| {
                // The key is the first field, and is left out if it has its type's default.
                let inside = &bytes[entry.inside.clone()];
                let length =
                    split(inside)?.first().filter(|it| it.number == 1).map_or(0, |it| it.whole.end);
                let entry = DynamicMessage::decode(inner.clone(), &inside[..length]).ok()?;
                entry.get_field_by_number(1)?.into_owned().into_map_key()
            };
            let pieces = run.iter().map(|entry| (key(entry), entry.whole.clone())).collect();
            sort_pieces(bytes, pieces, b"");
        }
    }
}

/// Where one field is in an encoded message.
struct Field {
    number: u32,
    whole: Range<usize>,
    /// The value, without the tag and the length, or without a group's two tags.
    inside: Range<usize>,
}

fn split(bytes: &[u8]) -> Option<Vec<Field>> {
    let (mut rest, mut fields) = (bytes, Vec::new());
    let position = |rest: &[u8]| bytes.len() - rest.len();
    while !rest.is_empty() {
        let start = position(rest);
        let (number, wire_type) = decode_key(&mut rest).ok()?;
        let mut value = rest;
        skip_field(wire_type, number, &mut rest, DecodeContext::default()).ok()?;
        let mut end = position(rest);
        match wire_type {
            WireType::LengthDelimited => _ = decode_varint(&mut value).ok()?,
            // The closing tag is as long as the opening one.
            WireType::StartGroup => end -= position(value) - start,
            _ => {}
        }
        fields.push(Field { number, whole: start..position(rest), inside: position(value)..end });
    }
    Some(fields)
}
