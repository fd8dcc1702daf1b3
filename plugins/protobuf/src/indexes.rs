//! The indexes by which Confluent's framing names a message in its file.
//!
//! There is one for each level of nesting, and they count the messages that the schema's text spells out. The compiler
//! adds an entry message for each `map<K, V>` field, which does not count. A text that the registry has made from
//! a compiled descriptor spells the entries out, with `option map_entry = true`, and those do count.

use headrace_sdk::{Context, Result};
use prost_reflect::prost::encoding::{decode_varint, encode_varint};
use prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto};
use prost_reflect::{FileDescriptor, MessageDescriptor};

/// Each message of a file that can be sent, which a map's entry cannot.
pub(crate) struct Indexes(Vec<Numbered>);

struct Numbered {
    message: MessageDescriptor,
    in_text: Vec<u64>,
    /// Its indexes if all map entries are counted.
    in_descriptor: Vec<u64>,
}

impl Indexes {
    /// `parsed` is the file before its options are interpreted, when only the generated entries are marked as entries.
    pub(crate) fn new(file: &FileDescriptor, parsed: &FileDescriptorProto) -> Self {
        let mut indexes = Self(Vec::new());
        indexes.add(file.messages().collect(), &parsed.message_type, &[], &[]);
        indexes
    }

    fn add(
        &mut self,
        messages: Vec<MessageDescriptor>,
        parsed: &[DescriptorProto],
        outer_in_text: &[u64],
        outer_in_descriptor: &[u64],
    ) {
        let is_generated =
            |parsed: &DescriptorProto| parsed.options.as_ref().is_some_and(|it| it.map_entry());
        let all = messages.into_iter().zip(parsed).zip(0..);
        for (((message, parsed), compiled), written) in
            all.filter(|((_, it), _)| !is_generated(it)).zip(0..)
        {
            let in_text = [outer_in_text, &[written]].concat();
            let in_descriptor = [outer_in_descriptor, &[compiled]].concat();
            self.add(
                message.child_messages().collect(),
                &parsed.nested_type,
                &in_text,
                &in_descriptor,
            );
            if !message.is_map_entry() {
                self.0.push(Numbered { message, in_text, in_descriptor });
            }
        }
    }

    /// The bytes that name a message: zigzag varints of the count and of each index, or just a zero for the first.
    pub(crate) fn of(&self, message: &MessageDescriptor) -> Vec<u8> {
        let numbered = self.0.iter().find(|known| known.message == *message);
        let indexes = &numbered.expect("the message is in the file").in_text;
        if *indexes == [0] {
            return vec![0];
        }
        let mut bytes = Vec::new();
        for number in [indexes.len() as u64].iter().chain(indexes) {
            encode_varint(number * 2, &mut bytes);
        }
        bytes
    }

    /// Reads the indexes at the start of `data`.
    pub(crate) fn take_message(&self, data: &mut &[u8]) -> Result<MessageDescriptor> {
        // An odd zigzag varint is negative.
        let mut number = || decode_varint(data).ok().filter(|it| it % 2 == 0).map(|it| it / 2);
        let mut find = || {
            let indexes = match number()? {
                0 => vec![0],
                count => (0..count).map(|_| number()).collect::<Option<_>>()?,
            };
            // Confluent's Python serializer counts all map entries, whatever the text is. Indexes that name nothing
            // in the text can only have been counted so.
            let in_text = self.0.iter().find(|known| known.in_text == indexes);
            in_text.or_else(|| self.0.iter().find(|known| known.in_descriptor == indexes))
        };
        let found =
            find().or_invalid("the data's message indexes name no message of its schema")?;
        Ok(found.message.clone())
    }
}
