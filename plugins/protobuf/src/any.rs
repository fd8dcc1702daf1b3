//! `google.protobuf.Any`, which holds the bytes of another message and the URL of its type.

use prost_reflect::prost_types::Any;
use prost_reflect::{DynamicMessage, MessageDescriptor, ReflectMessage};

pub(crate) fn is_any(message: &MessageDescriptor) -> bool {
    message.full_name() == "google.protobuf.Any"
}

/// The type that an `Any` with this URL holds, if the schema has it.
pub(crate) fn type_at(any: &MessageDescriptor, url: &str) -> Option<MessageDescriptor> {
    any.parent_pool().get_message_by_name(url.rsplit('/').next()?)
}

/// The message inside, if `message` is an `Any` that can be read.
pub(crate) fn unpack(message: &DynamicMessage) -> Option<DynamicMessage> {
    let any: Any = is_any(&message.descriptor()).then(|| message.transcode_to().ok())??;
    DynamicMessage::decode(type_at(&message.descriptor(), &any.type_url)?, &any.value[..]).ok()
}
