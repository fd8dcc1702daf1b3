//! Walks the JSON of a message by its descriptor. The library has written or accepted that JSON before.

use std::collections::BTreeMap;

use prost_reflect::{Kind, MessageDescriptor};
use serde_json::value::RawValue;

use crate::any;

pub(crate) type Members<'j> = BTreeMap<String, &'j RawValue>;

/// Each text that a visitor is given is a slice of the JSON that is walked.
pub(crate) trait Visitor {
    /// A map field, after its values.
    fn map(&mut self, _object: &str, _members: &Members) {}
    /// A value that is not a message, and the name of its field.
    fn scalar(&mut self, _json: &str, _kind: &Kind, _field: &str) {}
}

pub(crate) fn walk(json: &str, message: &MessageDescriptor, visitor: &mut impl Visitor) {
    walk_value(json, &Kind::Message(message.clone()), "", visitor);
}

fn walk_value(json: &str, kind: &Kind, field: &str, visitor: &mut impl Visitor) {
    let Kind::Message(message) = kind else { return visitor.scalar(json, kind, field) };
    let members = || serde_json::from_str::<Members>(json).unwrap_or_default();
    if any::is_any(message) {
        let members = members();
        let url =
            members.get("@type").and_then(|url| serde_json::from_str::<String>(url.get()).ok());
        if let Some(inner) = url.and_then(|url| any::type_at(message, &url)) {
            let value = members.get("value").filter(|_| has_own_form(&inner));
            walk_value(
                value.map_or(json, |value| value.get()),
                &Kind::Message(inner),
                field,
                visitor,
            );
        }
    } else if message.is_map_entry() {
        let (members, kind) = (members(), message.map_entry_value_field().kind());
        members.values().for_each(|value| walk_value(value.get(), &kind, field, visitor));
        visitor.map(json, &members);
    } else if !has_own_form(message) {
        walk_fields(&members(), message, visitor);
    } else if let Some(wrapped) = message.get_field_by_name("value") {
        visitor.scalar(json, &wrapped.kind(), field);
    }
}

fn walk_fields(members: &Members, message: &MessageDescriptor, visitor: &mut impl Visitor) {
    for (name, json) in members {
        let field =
            message.get_field_by_name(name).or_else(|| message.get_field_by_json_name(name));
        let extension =
            || message.get_extension_by_json_name(name).map(|it| (it.kind(), it.is_list()));
        match field.map(|it| (it.kind(), it.is_list())).or_else(extension) {
            Some((kind, true)) => {
                let items: Vec<&RawValue> = serde_json::from_str(json.get()).unwrap_or_default();
                items.into_iter().for_each(|item| walk_value(item.get(), &kind, name, visitor));
            }
            Some((kind, false)) => walk_value(json.get(), &kind, name, visitor),
            None => {}
        }
    }
}

/// Whether the message is a well-known type whose JSON is not an object of its fields. The library sorts a `Struct`.
fn has_own_form(message: &MessageDescriptor) -> bool {
    const FILES: [&str; 6] = ["any", "duration", "field_mask", "struct", "timestamp", "wrappers"];
    let file = message.parent_file();
    let stem =
        file.name().strip_prefix("google/protobuf/").and_then(|it| it.strip_suffix(".proto"));
    stem.is_some_and(|stem| FILES.contains(&stem))
}
