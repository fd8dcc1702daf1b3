//! The attribute that says which branch of a union a bare JSON value came from.
//!
//! It is a JSON object of paths and branch names, such as `{".event":"shop.Closed"}`, and lists each value that
//! another branch could be taken for. Other nodes may change the JSON before it is written as Avro again, and
//! an entry must never be applied to a value that it was not made for:
//!
//! - If the items of an array all have one branch, the path has no index (`.events[]`), so they may be filtered,
//!   sorted and edited.
//! - Otherwise each path has its index, and `.events#` holds a fingerprint of the outermost array. The indexes
//!   count only while the array has that fingerprint.
//! - A map's key is given by its fingerprint, which keeps the record's content out of its attributes.
//! - If values of different branches could change places, the member `origins` holds their fingerprints, and
//!   `marks` lets a filter say where it has put each of them.

mod origins;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use apache_avro::Schema;
use apache_avro::schema::UnionSchema;
use apache_avro::types::Value;
use headrace_marks::{Mark, Marks, PathHash};
use serde::de::Error as _;
use serde_json::Value as Json;

use self::origins::Origins;
use crate::schema::Place;
use crate::time::Temporal;
use crate::to_json::AsJson;

/// The attribute's member that holds the [`Origins`]. It is no path, since those start with a dot.
const ORIGINS: &str = "origins";

/// Where a value is in a datum.
#[derive(Clone, Copy)]
pub(crate) enum Path<'p> {
    Root,
    Field(&'p Path<'p>, &'p str),
    Key(&'p Path<'p>, &'p str),
    Item(&'p Path<'p>, usize),
}

impl Path<'_> {
    fn is_in_array(self) -> bool {
        match self {
            Self::Root => false,
            Self::Field(outer, _) | Self::Key(outer, _) => outer.is_in_array(),
            Self::Item(..) => true,
        }
    }

    /// The path as the attribute writes it.
    fn entry(self, with_indexes: bool) -> String {
        match self {
            Self::Root => ".".to_owned(),
            Self::Field(Self::Root, name) => format!(".{name}"),
            Self::Field(outer, name) => format!("{}.{name}", outer.entry(with_indexes)),
            Self::Key(outer, key) => {
                format!("{}{{{}}}", outer.entry(with_indexes), fingerprint(key))
            }
            Self::Item(outer, index) if with_indexes => format!("{}[{index}]", outer.entry(true)),
            Self::Item(outer, _) => format!("{}[]", outer.entry(false)),
        }
    }

    fn hash(self) -> PathHash {
        match self {
            Self::Root => PathHash::ROOT,
            Self::Field(outer, name) | Self::Key(outer, name) => {
                outer.hash().member(name.as_bytes())
            }
            Self::Item(outer, index) => outer.hash().item(index),
        }
    }

    fn fingerprint_entry(self) -> String {
        self.entry(true) + "#"
    }
}

/// The path as an error names it. The root is an empty text.
impl Display for Path<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Field(outer, name) | Self::Key(outer, name) => {
                write!(formatter, "{outer}.{name}")
            }
            Self::Item(outer, index) => write!(formatter, "{outer}[{index}]"),
        }
    }
}

/// The attribute's entries.
#[derive(Default)]
pub(crate) struct Branches {
    entries: BTreeMap<String, String>,
    origins: Origins,
    marks: Marks,
    /// Whether the outermost array that was entered last is as it was when the entries were made.
    indexes_hold: bool,
}

impl Branches {
    pub(crate) fn parse(attribute: &str) -> serde_json::Result<Self> {
        let mut members: serde_json::Map<String, Json> = serde_json::from_str(attribute)?;
        let origins = members.remove(ORIGINS).map(serde_json::from_value).transpose()?;
        let marks = members.remove(headrace_marks::MEMBER).map(|marks| {
            let marks = marks.as_str().and_then(Marks::parse);
            marks.ok_or_else(|| serde_json::Error::custom("its marks are malformed"))
        });
        Ok(Self {
            marks: marks.transpose()?.unwrap_or_default(),
            entries: serde_json::from_value(members.into())?,
            origins: origins.unwrap_or_default(),
            indexes_hold: false,
        })
    }

    /// Must be called with each array's JSON before its items are looked up.
    pub(crate) fn enter_array(&mut self, path: Path, json: &str) {
        if !self.entries.is_empty() && !path.is_in_array() {
            let expected = self.entries.get(&path.fingerprint_entry());
            self.indexes_hold =
                expected.is_some_and(|it| Some(it) == fingerprint_of_json(json).as_ref());
        }
    }

    /// The name of the branch that the value at `path` came from.
    pub(crate) fn get(&self, path: Path) -> Option<&str> {
        if self.entries.is_empty() {
            return None;
        }
        let by_index = self.indexes_hold.then(|| self.entries.get(&path.entry(true))).flatten();
        by_index.or_else(|| self.entries.get(&path.entry(false))).map(String::as_str)
    }

    /// Which of the `candidates` the value that is now at `path` was read as, according to its mark.
    ///
    /// Marks that no filter has traced say no more than the entries do. A processor other than `jq` leaves the marks
    /// where they were, so they never choose a branch.
    pub(crate) fn marked_as<'n>(
        &self,
        path: Path,
        mut candidates: impl Iterator<Item = &'n str>,
    ) -> Option<&'n str> {
        if !self.marks.are_traced {
            return None;
        }
        let mark = self.marks.get(path.hash())?;
        candidates.find(|name| Mark::of(name) == mark)
    }

    /// Which of the `candidates` the value may have been moved from, if it is not the `noted` one that was at `path`.
    ///
    /// Call it once for each value. It counts them, to notice when an array has gained a copy of one of its items.
    pub(crate) fn moved_from<'n>(
        &mut self,
        path: Path,
        json: &str,
        noted: &str,
        candidates: impl Iterator<Item = &'n str> + Clone,
    ) -> Option<&'n str> {
        if let Some(other) = self.marked_as(path, candidates.clone()).filter(|it| *it != noted) {
            return Some(other);
        }
        let is_number = json.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        if is_number || self.origins.is_empty() {
            return None;
        }
        let fingerprint = fingerprint_of_json(json)?;
        let paths = self.origins.get_mut(noted).and_then(|it| it.get_mut(&fingerprint));
        if let Some(count) = paths.and_then(|it| it.get_mut(&path.entry(false)))
            && *count > 0
        {
            *count -= 1;
            return None;
        }
        candidates.filter(|name| *name != noted).find(|name| {
            self.origins.get(*name).is_some_and(|values| values.contains_key(&fingerprint))
        })
    }
}

/// The attribute for a decoded datum, if it needs one.
pub(crate) fn describe(value: &Value, place: Place) -> Option<String> {
    let mut survey = Survey::default();
    survey.visit(value, place, Path::Root);
    if survey.entries.is_empty() {
        return None;
    }
    let mut attribute = Json::from_iter(survey.entries);
    let (origins, marks) = origins::describe(value, place, &survey.types);
    if let Some(origins) = origins {
        attribute[ORIGINS] = origins;
    }
    if !marks.is_empty() {
        attribute[headrace_marks::MEMBER] = marks.to_string().into();
    }
    Some(attribute.to_string())
}

#[derive(Default)]
struct Survey<'s> {
    entries: BTreeMap<String, String>,
    /// The names of all the branches of the unions that have entries.
    types: BTreeSet<&'s str>,
    /// What was found in the current outermost array, for each path without indexes.
    in_array: BTreeMap<String, Found<'s>>,
}

/// The values that share a path without indexes.
struct Found<'s> {
    /// Their branch, if all have the same. Those that need no entry count too, since one without indexes would
    /// apply to them as well.
    common_branch: Option<&'s str>,
    /// The full paths and the branches of those that need an entry.
    ambiguous: Vec<(String, &'s str)>,
}

impl<'s> Survey<'s> {
    fn visit(&mut self, value: &Value, place: Place<'s>, path: Path) {
        match (value, place.schema) {
            (Value::Union(index, value), Schema::Union(union)) => {
                let branch = place.enter(&union.variants()[*index as usize]);
                let needs_entry = is_ambiguous(value, branch, union);
                if needs_entry {
                    self.types.extend(union.variants().iter().map(|it| place.enter(it).name()));
                }
                if needs_entry || has_choice(branch, union) {
                    self.add(path, branch.name(), needs_entry);
                }
                self.visit(value, branch, path);
            }
            (Value::Record(values), Schema::Record(record)) => {
                for ((name, value), field) in values.iter().zip(&record.fields) {
                    self.visit(value, place.enter(&field.schema), Path::Field(&path, name));
                }
            }
            (Value::Map(entries), Schema::Map(map)) => {
                for (key, value) in entries {
                    self.visit(value, place.enter(&map.types), Path::Key(&path, key));
                }
            }
            (Value::Array(items), Schema::Array(array)) => {
                for (index, item) in items.iter().enumerate() {
                    self.visit(item, place.enter(&array.items), Path::Item(&path, index));
                }
                if !path.is_in_array() {
                    self.finish_array(AsJson { value, place, named_unions: false }, path);
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, path: Path, branch: &'s str, needs_entry: bool) {
        if path.is_in_array() {
            let first = Found { common_branch: Some(branch), ambiguous: Vec::new() };
            let found = self.in_array.entry(path.entry(false)).or_insert(first);
            found.common_branch = found.common_branch.filter(|common| *common == branch);
            if needs_entry {
                found.ambiguous.push((path.entry(true), branch));
            }
        } else if needs_entry {
            self.entries.insert(path.entry(true), branch.to_owned());
        }
    }

    fn finish_array(&mut self, array: AsJson, path: Path) {
        let mut uses_indexes = false;
        for (without_indexes, found) in std::mem::take(&mut self.in_array) {
            if found.ambiguous.is_empty() {
                continue;
            }
            if let Some(branch) = found.common_branch {
                self.entries.insert(without_indexes, branch.to_owned());
            } else {
                uses_indexes = true;
                let each = found.ambiguous.into_iter();
                self.entries.extend(each.map(|(path, branch)| (path, branch.to_owned())));
            }
        }
        if uses_indexes {
            let fingerprint =
                serde_json::to_string(&array).ok().and_then(|json| fingerprint_of_json(&json));
            self.entries.extend(fingerprint.map(|it| (path.fingerprint_entry(), it)));
        }
    }
}

/// The kinds of JSON value.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Number,
    Text,
    Array,
    Object,
}

impl Kind {
    /// The kind that a type's values usually have. Only one branch can be null or boolean, so they need none.
    fn of(schema: &Schema) -> Option<Self> {
        Some(match schema {
            Schema::Null | Schema::Boolean => return None,
            Schema::Int | Schema::Long | Schema::Float | Schema::Double => Self::Number,
            Schema::Decimal(_) | Schema::BigDecimal => Self::Number,
            Schema::Array(_) | Schema::Duration(_) => Self::Array,
            Schema::Record(_) | Schema::Map(_) => Self::Object,
            _ => Self::Text,
        })
    }
}

/// Whether an entry could give a value of this branch to another one. That is not so for a type that is only optional.
fn has_choice(branch: Place, union: &UnionSchema) -> bool {
    let with_kind = union.variants().iter().filter(|it| Kind::of(it).is_some());
    Kind::of(branch.schema).is_some() && with_kind.count() > 1
}

/// Whether the JSON of `value`, which is of this branch, could be taken for another branch or for the named form.
///
/// This goes by the kind of JSON alone, so that the entry is still there for a value that is edited on the way.
fn is_ambiguous(value: &Value, branch: Place, union: &UnionSchema) -> bool {
    let Some(usual) = Kind::of(branch.schema) else { return false };
    let unusual = match value {
        _ if is_number_as_text(value) => Some(Kind::Text),
        // A date or a time that the calendar does not reach is written as its integer.
        _ => Temporal::of(branch.schema).map(|_| Kind::Number),
    };
    let only_member = match value {
        Value::Record(fields) if fields.len() == 1 => Some(&fields[0].0),
        Value::Map(entries) if entries.len() == 1 => entries.keys().next(),
        _ => None,
    };
    union.variants().iter().map(|other| branch.enter(other)).any(|other| {
        let is_alike =
            Kind::of(other.schema).is_some_and(|kind| kind == usual || Some(kind) == unusual);
        (is_alike && !std::ptr::eq(other.schema, branch.schema))
            || only_member.is_some_and(|member| member == other.name())
    })
}

/// Whether the value is a number that JSON lacks, and so is written as a word such as `"NaN"`.
fn is_number_as_text(value: &Value) -> bool {
    match value {
        Value::Float(float) => !float.is_finite(),
        Value::Double(double) => !double.is_finite(),
        _ => false,
    }
}

/// A fingerprint that spacing, escapes, the order of members and the spelling of numbers do not change.
fn fingerprint_of_json(json: &str) -> Option<String> {
    fn respell_numbers(json: &mut Json) {
        match json {
            Json::Number(number) if number.is_f64() => {
                let whole = number.as_f64().filter(|float| *float == (*float as i64) as f64);
                *number = whole.map_or(number.clone(), |float| (float as i64).into());
            }
            Json::Array(items) => items.iter_mut().for_each(respell_numbers),
            Json::Object(members) => members.values_mut().for_each(respell_numbers),
            _ => {}
        }
    }
    let mut json: Json = json.parse().ok()?;
    respell_numbers(&mut json);
    json.sort_all_objects();
    Some(fingerprint(&json.to_string()))
}

/// Avro's own 64-bit fingerprint, which stays the same from release to release.
fn fingerprint(text: &str) -> String {
    use digest::Digest;
    format!("{:016x}", u64::from_le_bytes(apache_avro::rabin::Rabin::digest(text).into()))
}
