//! A compiled .proto file.

use std::collections::HashSet;

use headrace_confluent::Source;
use prost_reflect::{DescriptorPool, Kind, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use crate::indexes::Indexes;
use crate::{any, built_in};

pub(crate) struct Schema {
    /// The message that the flow names, or else the first.
    pub(crate) message: MessageDescriptor,
    pub(crate) indexes: Indexes,
    /// How the framing names `message`.
    pub(crate) message_indexes: Vec<u8>,
    /// Whether a message of the file can hold a map, at any depth. Without one, nothing needs sorting.
    pub(crate) has_maps: bool,
    /// Whether it can hold a `required` field.
    pub(crate) has_required: bool,
}

struct Files {
    main: File,
    imports: Vec<(String, String)>,
}

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if name == self.main.name() {
            return Ok(self.main.clone());
        }
        let given = self.imports.iter().find(|(known, _)| known == name);
        match given.map(|(_, text)| text.clone()).or_else(|| built_in::text(name)) {
            Some(text) => File::from_source(name, &text),
            None => GoogleFileResolver::new().open_file(name),
        }
    }
}

impl Schema {
    pub(crate) fn compile(source: &Source, message: Option<&str>) -> Result<Self, String> {
        // Only the debug form has the line and column.
        let describe = |error: protox::Error| format!("{error:?}");
        let mut name = "schema.proto".to_owned();
        while source.references.iter().any(|(taken, _)| *taken == name) {
            name.insert(0, '_');
        }
        let parsed = File::from_source(&name, &source.text).map_err(describe)?;
        let files = Files { main: parsed.clone(), imports: source.references.clone() };
        let mut compiler = protox::Compiler::with_file_resolver(files);
        compiler.open_file(&name).map_err(describe)?;
        let pool = compiler.descriptor_pool();
        let file = pool.get_file_by_name(&name).expect("the file was compiled");

        let message = match message {
            None => file.messages().next().ok_or("it has no message")?,
            Some(name) => [name.to_owned(), format!("{}.{name}", file.package_name())]
                .iter()
                .filter_map(|name| pool.get_message_by_name(name))
                .find(|message| message.parent_file() == file && !message.is_map_entry())
                .ok_or_else(|| {
                    let names: Vec<_> =
                        file.messages().map(|message| message.name().to_owned()).collect();
                    format!("it has no message `{name}`, only {}", names.join(", "))
                })?,
        };
        let own = pool.all_messages().filter(|message| message.parent_file() == file);
        let reachable = reachable(own.collect(), &pool);
        let indexes = Indexes::new(&file, parsed.file_descriptor_proto());
        Ok(Self {
            message_indexes: indexes.of(&message),
            message,
            indexes,
            has_maps: reachable.iter().any(MessageDescriptor::is_map_entry),
            has_required: reachable.iter().any(|it| it.fields().any(|field| field.is_required())),
        })
    }
}

/// These messages, and all that they can hold.
fn reachable(mut found: Vec<MessageDescriptor>, pool: &DescriptorPool) -> Vec<MessageDescriptor> {
    let mut seen: HashSet<_> = found.iter().map(|message| message.full_name().to_owned()).collect();
    let mut next = 0;
    while let Some(message) = found.get(next).cloned() {
        if any::is_any(&message) {
            return pool.all_messages().collect();
        }
        let kinds =
            message.fields().map(|it| it.kind()).chain(message.extensions().map(|it| it.kind()));
        for kind in kinds {
            if let Kind::Message(inner) = kind
                && seen.insert(inner.full_name().to_owned())
            {
                found.push(inner);
            }
        }
        next += 1;
    }
    found
}
