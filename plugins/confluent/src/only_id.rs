//! Keeping a schema from the flow file to the data of one id.
//!
//! Neither Avro nor Protobuf carries the names of fields, so data that was written with another schema can decode
//! to wrong values with no error. The flow says that its schema is the one that the data was written with. A schema
//! has one id, so that cannot be true of two.

use headrace_sdk::{Error, Result, log};

use crate::frame::SchemaId;

/// The id of the first data that the schema could decode.
#[derive(Default)]
pub(crate) struct OnlyId(Option<SchemaId>);

impl OnlyId {
    /// Call it for data that has been decoded, so that data which plainly has another schema decides nothing.
    pub(crate) fn admit(&mut self, id: SchemaId) -> Result {
        match self.0 {
            Some(first) if first == id => Ok(()),
            Some(first) => Err(Error::invalid(format!(
                "the data has schema {id} and earlier data had schema {first}, so `schema` could read one of them \
                 as wrong values: give its own `schema-id`, or a `registry` in its place, or `any-schema-id: true` \
                 if it fits both"
            ))),
            None => {
                self.0 = Some(id);
                if let SchemaId::Number(number) = id {
                    log::warn(format!(
                        "taking `schema` for schema {number}, which the first data has: if that is right, add \
                         `schema-id: {number}`, so that it holds after a restart too"
                    ));
                }
                Ok(())
            }
        }
    }
}
