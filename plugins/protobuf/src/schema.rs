//! A compiled .proto file, and the indexes by which Confluent's framing names a message in it.

use headrace_confluent::Source;
use headrace_sdk::{Context, Result};
use prost_reflect::prost::encoding::{decode_varint, encode_varint};
use prost_reflect::{FileDescriptor, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

const MAIN: &str = "schema.proto";

/// Files that a registry's schemas import without a reference.
const CONFLUENT_FILES: [(&str, &str); 4] = [
    (
        "google/type/date.proto",
        r#"syntax = "proto3"; package google.type;
           message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"#,
    ),
    (
        "google/type/timeofday.proto",
        r#"syntax = "proto3"; package google.type;
           message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        r#"syntax = "proto3"; package confluent.type;
           message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"#,
    ),
    (
        "confluent/meta.proto",
        r#"syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
           message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
           extend google.protobuf.FileOptions { Meta file_meta = 1088; }
           extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
           extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
           extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
           extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
];

pub(crate) struct Schema {
    file: FileDescriptor,
    /// The message that the flow names, or else the first.
    pub(crate) message: MessageDescriptor,
    /// How the framing names `message`.
    pub(crate) indexes: Vec<u8>,
}

struct Files(Vec<(String, String)>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let given = self.0.iter().map(|(name, text)| (name.as_str(), text.as_str()));
        match given.chain(CONFLUENT_FILES).find(|(known, _)| *known == name) {
            Some((_, text)) => File::from_source(name, text),
            None => GoogleFileResolver::new().open_file(name),
        }
    }
}

impl Schema {
    pub(crate) fn compile(source: &Source, message: Option<&str>) -> Result<Self, String> {
        let files =
            [(MAIN.to_owned(), source.text.clone())].into_iter().chain(source.references.clone());
        let mut compiler = protox::Compiler::with_file_resolver(Files(files.collect()));
        // Only the debug form has the line and column.
        compiler.open_file(MAIN).map_err(|error| format!("{error:?}"))?;
        let pool = compiler.descriptor_pool();
        let file = pool.get_file_by_name(MAIN).expect("the file was compiled");

        let message = match message {
            None => file.messages().next().ok_or("it has no message")?,
            Some(name) => [name.to_owned(), format!("{}.{name}", file.package_name())]
                .iter()
                .find_map(|name| {
                    pool.get_message_by_name(name).filter(|message| message.parent_file() == file)
                })
                .ok_or_else(|| {
                    let names: Vec<_> =
                        file.messages().map(|message| message.name().to_owned()).collect();
                    format!("it has no message `{name}`, only {}", names.join(", "))
                })?,
        };
        Ok(Self { indexes: indexes(&message), file, message })
    }

    /// Reads the indexes at the start of `data`.
    pub(crate) fn take_message(&self, data: &mut &[u8]) -> Result<MessageDescriptor> {
        // They are zigzag varints, of which the odd ones are negative.
        let mut number =
            || usize::try_from(decode_varint(data).ok().filter(|number| number % 2 == 0)? / 2).ok();
        let mut find = || {
            let count = number()?;
            let top = self.file.messages().nth(if count == 0 { 0 } else { number()? })?;
            (1..count).try_fold(top, |outer, _| outer.child_messages().nth(number()?))
        };
        find().or_invalid("the data's message indexes name no message of its schema")
    }
}

fn indexes(message: &MessageDescriptor) -> Vec<u8> {
    // A descriptor's path is a field number and an index for each level.
    let path: Vec<_> =
        message.path().iter().skip(1).step_by(2).map(|&index| index as u64).collect();
    if path == [0] {
        return vec![0];
    }
    let mut bytes = Vec::new();
    for number in [path.len() as u64].into_iter().chain(path) {
        encode_varint(number * 2, &mut bytes);
    }
    bytes
}
