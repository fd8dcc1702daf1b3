//! Writes JSON as the Avro datum that a schema calls for.

mod union;

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Display};

use apache_avro::Schema;
use apache_avro::schema::{RecordField, RecordSchema};
use serde_json::value::RawValue;

use crate::branches::{Branches, Path};
use crate::scalar::Given;
use crate::schema::{Place, default_of};
use crate::{MAX_DEPTH, wire};

/// Where the JSON does not fit, and why.
#[derive(Clone)]
pub(crate) struct Misfit {
    path: String,
    cause: String,
}

type Result<T = ()> = std::result::Result<T, Misfit>;

impl Misfit {
    fn new(path: Path, cause: impl Display) -> Self {
        Self { path: path.to_string(), cause: cause.to_string() }
    }
}

impl Display for Misfit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { path, cause } = self;
        if path.is_empty() { cause.fmt(formatter) } else { write!(formatter, "{path}: {cause}") }
    }
}

/// Writes one datum.
pub(crate) struct Encoder<'o> {
    out: &'o mut Vec<u8>,
    branches: Branches,
    /// Whether every union's value must name its branch.
    named_unions: bool,
    /// Whether the value is only being tried against a branch, and what is written will be discarded.
    is_trial: bool,
    /// What trials have found, by the addresses of the JSON and of the union. Without it, each level of nested unions
    /// would multiply the work.
    tried: HashMap<(*const u8, *const Schema), Result>,
}

impl<'o> Encoder<'o> {
    pub(crate) fn new(out: &'o mut Vec<u8>, branches: Branches, named_unions: bool) -> Self {
        Self { out, branches, named_unions, is_trial: false, tried: HashMap::new() }
    }

    pub(crate) fn encode(mut self, json: &RawValue, root: Place) -> Result {
        self.write(Given { json, is_default: false }, root, Path::Root)
    }

    fn write(&mut self, given: Given, place: Place, path: Path) -> Result {
        let misfit = |cause| Misfit::new(path, cause);
        if place.depth > MAX_DEPTH {
            return Err(misfit(format!("it nests more than {MAX_DEPTH} deep")));
        }
        match place.schema {
            Schema::Array(array) => {
                let items: Vec<&RawValue> = given.read("an array").map_err(misfit)?;
                self.branches.enter_array(path, given.json.get());
                self.write_block(items.into_iter().enumerate(), |encoder, (index, json)| {
                    encoder.write(
                        Given { json, ..given },
                        place.enter(&array.items),
                        Path::Item(&path, index),
                    )
                })
            }
            Schema::Map(map) => {
                let sorted: BTreeMap<String, &RawValue> =
                    given.read("an object").map_err(misfit)?;
                self.write_block(sorted.into_iter(), |encoder, (key, json)| {
                    wire::bytes(key.as_bytes(), encoder.out);
                    encoder.write(
                        Given { json, ..given },
                        place.enter(&map.types),
                        Path::Key(&path, &key),
                    )
                })
            }
            Schema::Record(record) => self.write_record(given, record, place, path),
            Schema::Union(union) => self.write_union(given, union, place, path),
            scalar => given.write_scalar(scalar, self.out).map_err(misfit),
        }
    }

    /// Writes the items of an array or a map: one block with its count, and then an empty block.
    fn write_block<T>(
        &mut self,
        mut items: impl ExactSizeIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Result,
    ) -> Result {
        if items.len() > 0 {
            wire::long(items.len() as i64, self.out);
            items.try_for_each(|item| write(self, item))?;
        }
        wire::long(0, self.out);
        Ok(())
    }

    fn write_record(
        &mut self,
        given: Given,
        record: &RecordSchema,
        place: Place,
        path: Path,
    ) -> Result {
        let mut members: BTreeMap<String, &RawValue> =
            given.read("an object").map_err(|cause| Misfit::new(path, cause))?;
        // This comes first so that, in a union of records, a wrong branch is left before any field is converted.
        if let Some(name) = members.keys().find(|name| !record.lookup.contains_key(*name)) {
            let cause = format_args!("{} has no such field", record.name);
            return Err(Misfit::new(Path::Field(&path, name), cause));
        }
        for field in &record.fields {
            let (place, path) = (place.enter(&field.schema), Path::Field(&path, &field.name));
            let aliases = field.aliases.iter();
            let aliases =
                aliases.filter(|alias| record.fields.iter().all(|other| other.name != **alias));
            match [&field.name].into_iter().chain(aliases).find_map(|name| members.remove(name)) {
                Some(json) => self.write(Given { json, ..given }, place, path)?,
                None => self.write_missing(field, place, path)?,
            }
        }
        match members.keys().next() {
            Some(alias) => Err(Misfit::new(
                Path::Field(&path, alias),
                "its field is also given by another name",
            )),
            None => Ok(()),
        }
    }

    fn write_missing(&mut self, field: &RecordField, place: Place, path: Path) -> Result {
        let Some(default) = default_of(field) else {
            let null = Given { json: RawValue::NULL, is_default: true };
            return self.write(null, place, path).map_err(|_| Misfit::new(path, "it is missing"));
        };
        let json = serde_json::value::to_raw_value(default).expect("a JSON value has a text");
        self.write(Given { json: &json, is_default: true }, place, path).map_err(|misfit| {
            Misfit::new(
                path,
                format_args!("it is missing, and the schema's default is wrong: {}", misfit.cause),
            )
        })
    }
}
