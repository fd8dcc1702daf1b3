//! Checks proto2's `required` fields, which the library does not. Java and C++ refuse a message that lacks one.

use prost_reflect::{DynamicMessage, MapKey, ReflectMessage, Value};

use crate::any;

/// The path of a `required` field that is not set, at any depth.
pub(crate) fn find_missing(message: &DynamicMessage) -> Option<String> {
    if let Some(inner) = any::unpack(message) {
        return find_missing(&inner);
    }
    let descriptor = message.descriptor();
    if let Some(field) = descriptor.fields().find(|it| it.is_required() && !message.has_field(it)) {
        return Some(format!(".{}", field.name()));
    }
    let within = |name: &str, value| missing_in(value).map(|path| format!(".{name}{path}"));
    let in_fields = message.fields().find_map(|(field, value)| within(field.name(), value));
    in_fields.or_else(|| message.extensions().find_map(|(it, value)| within(it.json_name(), value)))
}

fn missing_in(value: &Value) -> Option<String> {
    match value {
        Value::Message(message) => find_missing(message),
        Value::List(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| Some(format!("[{index}]{}", missing_in(item)?))),
        Value::Map(entries) => {
            let missing = entries.iter().filter_map(|(key, value)| Some((key, missing_in(value)?)));
            missing.min().map(|(key, path)| match key {
                MapKey::String(key) => format!(".{key}{path}"),
                other => format!(".{}{path}", Value::from(other.clone())),
            })
        }
        _ => None,
    }
}
