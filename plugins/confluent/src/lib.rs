//! What the `avro`, `protobuf` and `validate` plugins share: Confluent's framing, and where a schema comes from.

mod converter;
mod frame;
mod only_id;
mod registry;
mod rules;
mod schemas;

use headrace_sdk::{ErrorKind, Record, Result};

pub use converter::{Codec, Converter, Framing};
pub use frame::{Frame, Part, SchemaId};
pub use rules::Direction;
pub use schemas::{Format, SchemaSettings, Schemas, Source};

/// Declares a converting plugin's `Config`: its own properties, and after them those that `avro` and `protobuf` share.
#[macro_export]
macro_rules! properties {
    ($(#[doc = $doc:literal])* struct Config { $($own:tt)* }) => {
        headrace_sdk::properties! {
            $(#[doc = $doc])*
            struct Config {
                $($own)*
                /// Whether to convert the content or the key. For both, use two nodes. A tombstone's content, and a
                /// missing key, stay as they are.
                part: $crate::Part = "value",
                /// Where the schema's id is written: `confluent` puts it before the data, and `header` in the
                /// `__value_schema_id` or `__key_schema_id` header. Either one reads both. `none` is the data alone.
                framing: $crate::Framing = "confluent",
                /// The URL of a [Schema Registry](schemas.md), which the node's `allow.http` must name.
                registry: Option<String>,
                /// The user for the registry's basic authentication.
                registry_user: Option<String>,
                /// The user's password.
                registry_password: Option<headrace_sdk::Secret>,
                /// Write with this subject's latest version, as of the node's start. With `schema`, write with the id
                /// that this schema has in the subject. For `schema-id`, and for the ids in records, it only gives the
                /// [context](schemas.md#contexts).
                subject: Option<String>,
                /// The id to write. When converting to JSON, data with another id is `invalid`.
                schema_id: Option<u32>,
                /// To convert to JSON with a `schema` and no `schema-id`: read data of every id with that schema, and not
                /// just that of [one](schemas.md#a-schema-in-the-flow-file).
                any_schema_id: bool = false,
            }
        }

        impl Config {
            fn converter<C: $crate::Codec>(
                self,
                codec: C,
                to_json: bool,
                schema: Option<$crate::Source>,
            ) -> Result<$crate::Converter<C>, headrace_sdk::Refusal> {
                let Self { part, framing, registry, registry_user, registry_password, subject, schema_id, any_schema_id, .. } = self;
                let settings = $crate::SchemaSettings { schema, schema_id, subject, registry, registry_user, registry_password };
                let direction = if to_json { $crate::Direction::Read } else { $crate::Direction::Write };
                $crate::Converter::new(codec, direction, part, framing, any_schema_id, settings)
            }
        }
    };
}

/// Makes the node yield on a transient error, which comes from the registry and is not the record's fault.
pub fn yield_if_transient(record: Record, result: Result) -> Result {
    match result {
        Err(error) if error.kind() == ErrorKind::Transient => {
            record.session().postpone(None, &error.to_string());
            Ok(())
        }
        other => other,
    }
}
