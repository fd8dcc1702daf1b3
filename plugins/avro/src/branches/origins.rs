//! Fingerprints of a datum's values, which show that a value may have been moved from one path to another.
//!
//! A value that was moved looks the same as one that was edited until it equals the other. So the fingerprints never
//! choose a branch. They only show when the branch that is noted for a path cannot be trusted.

use std::collections::{BTreeMap, BTreeSet};

use apache_avro::Schema;
use apache_avro::schema::RecordSchema;
use apache_avro::types::Value;
use headrace_marks::{Mark, Marks};
use serde_json::Value as Json;

use super::{Kind, Path, fingerprint_of_json, is_ambiguous, is_number_as_text};
use crate::schema::{Place, default_of};
use crate::to_json::AsJson;

/// For each type's name and each fingerprint, how many such values were at each path. The paths have no indexes.
pub(super) type Origins = BTreeMap<String, BTreeMap<String, BTreeMap<String, usize>>>;

/// The fingerprints and the marks of the values of these `types`, unless no value could be taken for one of another
/// type.
pub(super) fn describe(
    value: &Value,
    place: Place,
    types: &BTreeSet<&str>,
) -> (Option<Json>, Marks) {
    let mut search = Search { types, found: Vec::new(), marks: Marks::default() };
    search.visit(value, place, Path::Root, false);
    let Search { found, marks, .. } = search;
    let found_types: BTreeMap<_, _> =
        found.iter().map(|(_, it)| (it.place.name(), it.place.schema)).collect();
    if found_types.len() < 2 {
        return (None, Marks::default());
    }
    // Marks slow a filter down, so they are left out where a value's JSON will always show its type.
    let has_rivals = found_types.iter().any(|(name, one)| {
        found_types.iter().any(|(other_name, other)| name < other_name && can_both_fit(one, other))
    });
    let marks = if has_rivals { marks } else { Marks::default() };
    // The items of one array need no fingerprints, since the array has its own.
    if found.windows(2).all(|pair| pair[0].0 == pair[1].0) {
        return (None, marks);
    }
    let mut origins = Origins::new();
    for (path, value) in found {
        let json = serde_json::to_string(&value).ok();
        if let Some(fingerprint) = json.and_then(|json| fingerprint_of_json(&json)) {
            let of_type = origins.entry(value.place.name().to_owned()).or_default();
            *of_type.entry(fingerprint).or_default().entry(path).or_default() += 1;
        }
    }
    (serde_json::to_value(origins).ok(), marks)
}

/// Whether one JSON value might fit both of these types. In doubt it might.
fn can_both_fit(one: &Schema, other: &Schema) -> bool {
    let is_object = |schema| Kind::of(schema) == Some(Kind::Object);
    match (one, other) {
        (Schema::Record(one), Schema::Record(other)) => {
            !needs_field_that_is_not_in(one, other) && !needs_field_that_is_not_in(other, one)
        }
        _ => is_object(one) == is_object(other),
    }
}

fn needs_field_that_is_not_in(record: &RecordSchema, other: &RecordSchema) -> bool {
    record.fields.iter().any(|field| {
        let may_be_missing =
            default_of(field).is_some() || matches!(field.schema, Schema::Union(_) | Schema::Null);
        !may_be_missing && field.aliases.is_empty() && !other.lookup.contains_key(&field.name)
    })
}

struct Search<'a> {
    types: &'a BTreeSet<&'a str>,
    found: Vec<(String, AsJson<'a>)>,
    marks: Marks,
}

impl<'a> Search<'a> {
    fn visit(&mut self, value: &'a Value, place: Place<'a>, path: Path, has_entry: bool) {
        // A record or an enum can also be moved into a union from a field that has only that type.
        let can_be_mistaken = has_entry || place.schema.name().is_some();
        // Numbers are left out. They keep their digits in whichever branch they get, and edits often make two equal.
        let is_number = Kind::of(place.schema) == Some(Kind::Number) && !is_number_as_text(value);
        if can_be_mistaken && !is_number && self.types.contains(place.name()) {
            self.found.push((path.entry(false), AsJson { value, place, named_unions: false }));
            self.marks.insert(path.hash(), Mark::of(place.name()));
        }
        match (value, place.schema) {
            (Value::Union(index, value), Schema::Union(union)) => {
                let branch = place.enter(&union.variants()[*index as usize]);
                self.visit(value, branch, path, is_ambiguous(value, branch, union));
            }
            (Value::Record(values), Schema::Record(record)) => {
                for ((name, value), field) in values.iter().zip(&record.fields) {
                    self.visit(value, place.enter(&field.schema), Path::Field(&path, name), false);
                }
            }
            (Value::Map(entries), Schema::Map(map)) => {
                for (key, value) in entries {
                    self.visit(value, place.enter(&map.types), Path::Key(&path, key), false);
                }
            }
            (Value::Array(items), Schema::Array(array)) => {
                for (index, item) in items.iter().enumerate() {
                    self.visit(item, place.enter(&array.items), Path::Item(&path, index), false);
                }
            }
            _ => {}
        }
    }
}
