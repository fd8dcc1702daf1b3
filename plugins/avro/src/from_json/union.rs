//! Chooses the branch of a union that a JSON value is written as.
//!
//! The value is either bare, or in Avro's named form: an object whose only member is named after the branch.
//! Of the readings that fit, the record's attribute decides first, and then the [`Rank`]. A tie is an error.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use apache_avro::Schema;
use apache_avro::schema::{RecordSchema, UnionSchema};
use serde_json::value::RawValue;

use super::{Encoder, Misfit, Result};
use crate::branches::Path;
use crate::scalar::Given;
use crate::schema::Place;
use crate::time::Temporal;
use crate::wire;

/// One way to take a value: as this branch, with this JSON.
#[derive(Clone, Copy)]
struct Reading<'a> {
    index: usize,
    branch: Place<'a>,
    given: Given<'a>,
    /// Whether `given` was the member of an object that named the branch.
    is_named: bool,
}

/// How well a branch suits a value that fits it, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// The value is not a number, and has the form in which the branch's values are printed.
    Usual,
    /// An `int` or a `long`, for a number with neither a point nor an exponent.
    Integer,
    Decimal,
    Double,
    Float,
    /// An `int` or a `long`, for a number such as 3.0.
    WholeNumber,
    /// A time as its integer, a decimal or a float as a string, or a `uuid` string that is no UUID.
    Unusual,
    RoundedDouble,
    RoundedFloat,
}

impl Reading<'_> {
    fn rank(self) -> Rank {
        let text = self.given.json.get();
        let is_number = text.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        match self.branch.schema {
            _ if self.is_named => Rank::Usual,
            Schema::Int | Schema::Long if text.contains(['.', 'e', 'E']) => Rank::WholeNumber,
            Schema::Int | Schema::Long => Rank::Integer,
            Schema::Decimal(_) | Schema::BigDecimal if is_number => Rank::Decimal,
            Schema::Double if is_number && self.given.keeps_its_digits_as::<f64>() => Rank::Double,
            Schema::Float if is_number && self.given.keeps_its_digits_as::<f32>() => Rank::Float,
            Schema::Double if is_number => Rank::RoundedDouble,
            Schema::Float if is_number => Rank::RoundedFloat,
            Schema::Decimal(_) | Schema::BigDecimal | Schema::Double | Schema::Float => {
                Rank::Unusual
            }
            schema if is_number && Temporal::of(schema).is_some() => Rank::Unusual,
            Schema::Uuid(_) if self.given.uuid().is_err() => Rank::Unusual,
            _ => Rank::Usual,
        }
    }

    /// Whether the branch is a plain number. Two of those with the same rank hold the same number.
    fn is_plain_number(self) -> bool {
        !self.is_named
            && matches!(
                self.branch.schema,
                Schema::Int
                    | Schema::Long
                    | Schema::Float
                    | Schema::Double
                    | Schema::Decimal(_)
                    | Schema::BigDecimal
            )
    }
}

impl Encoder<'_> {
    pub(super) fn write_union(
        &mut self,
        given: Given,
        union: &UnionSchema,
        place: Place,
        path: Path,
    ) -> Result {
        let readings = self.readings(given, union, place);
        if let [only] = readings[..] {
            return self.write_reading(only, path);
        }
        if readings.is_empty() {
            let names = union.variants().iter().map(|branch| place.enter(branch).name());
            let form = if self.named_unions { "an object that names one of" } else { "one of" };
            let expected = format!("{form} {}", Vec::from_iter(names).join(", "));
            return Err(Misfit::new(path, given.unexpected(expected)));
        }
        // A default belongs to the first branch that it fits. Its text does not last, so its address is no key.
        if given.is_default {
            let first = self.fitting(readings, path)?[0];
            return self.write_reading(first, path);
        }
        if self.is_trial {
            let key = (given.json.get().as_ptr(), place.schema as *const Schema);
            if !self.tried.contains_key(&key) {
                let outcome = self.fitting(readings, path).map(drop);
                self.tried.insert(key, outcome);
            }
            return self.tried[&key].clone();
        }
        let fitting = self.fitting(readings, path)?;
        let chosen = self.choose(&fitting, path)?;
        self.check_change_of_record(chosen, union, place, path)?;
        self.write_reading(chosen, path)
    }

    /// A value that was read as one record may become another type only if it is named so or given other fields.
    fn check_change_of_record(
        &self,
        chosen: Reading,
        union: &UnionSchema,
        place: Place,
        path: Path,
    ) -> Result {
        let name = chosen.branch.name();
        let names = union.variants().iter().map(|it| place.enter(it).name());
        let read_as = [self.branches.marked_as(path, names), self.branches.get(path)];
        let Some(noted) = read_as.into_iter().flatten().find(|it| *it != name && !chosen.is_named)
        else {
            return Ok(());
        };
        let branch =
            union.variants().iter().map(|it| place.enter(it)).find(|it| it.name() == noted);
        let Some(Schema::Record(record)) = branch.map(|it| it.schema) else { return Ok(()) };
        let fields = field_names(record);
        let members = chosen.given.read::<BTreeMap<String, &RawValue>>("an object");
        let has_same_fields = members.is_ok_and(|it| it.keys().eq(fields.iter().copied()))
            || matches!(chosen.branch.schema, Schema::Record(other) if field_names(other) == fields);
        if !has_same_fields {
            return Ok(());
        }
        Err(Misfit::new(
            path,
            format_args!(
                "the value was read as {noted} and no longer fits it: to make it {name}, write {{\"{name}\": ...}}"
            ),
        ))
    }

    /// The readings that are worth trying.
    fn readings<'a>(
        &self,
        given: Given<'a>,
        union: &'a UnionSchema,
        place: Place<'a>,
    ) -> Vec<Reading<'a>> {
        let text = given.json.get();
        let members: Option<BTreeMap<String, &RawValue>> =
            text.starts_with('{').then(|| serde_json::from_str(text).ok()).flatten();
        let only_member = members.as_ref().filter(|all| all.len() == 1 && !given.is_default);
        let only_member = only_member.and_then(BTreeMap::first_key_value);

        let mut readings = Vec::new();
        for (index, branch) in union.variants().iter().enumerate() {
            let branch = place.enter(branch);
            let is_null = matches!(branch.schema, Schema::Null);
            let may_be_bare = !self.named_unions || given.is_default || is_null;
            if may_be_bare && is_null == (text == "null") {
                readings.push(Reading { index, branch, given, is_named: false });
            }
            if let Some((_, &json)) =
                only_member.filter(|(name, _)| !is_null && *name == branch.name())
            {
                readings.push(Reading {
                    index,
                    branch,
                    given: Given { json, ..given },
                    is_named: true,
                });
            }
        }
        // Most values have the shape of just one branch, and need no trial. If a value has the shape of none, the
        // trials will say what is wrong with it.
        let has_shape = |reading: &Reading| match (reading.branch.schema, &members) {
            _ if reading.is_named => true,
            (Schema::Record(record), Some(members)) => {
                members.keys().all(|name| record.lookup.contains_key(name))
            }
            (Schema::Map(_), Some(_)) => true,
            (Schema::Record(_) | Schema::Map(_), None) | (_, Some(_)) => false,
            (Schema::Array(_) | Schema::Duration(_), None) => text.starts_with('['),
            (_, None) => !text.starts_with('['),
        };
        if readings.iter().any(has_shape) {
            readings.retain(has_shape);
        }
        readings
    }

    /// Those of the readings that fit, of which there is at least one.
    fn fitting<'a>(
        &mut self,
        mut readings: Vec<Reading<'a>>,
        path: Path,
    ) -> Result<Vec<Reading<'a>>> {
        let (start, was_trial) = (self.out.len(), mem::replace(&mut self.is_trial, true));
        let mut misfits = Vec::new();
        readings.retain(|reading| {
            let outcome = self.write(reading.given, reading.branch, path);
            self.out.truncate(start);
            outcome.map_err(|misfit| misfits.push((reading.is_named, misfit))).is_ok()
        });
        self.is_trial = was_trial;
        // The branch that was named, or else the one that got furthest, is most likely the one that was meant.
        let likeliest = misfits
            .into_iter()
            .rev()
            .max_by_key(|(is_named, misfit)| (*is_named, misfit.path.len()));
        match likeliest {
            Some((_, misfit)) if readings.is_empty() => Err(misfit),
            _ => Ok(readings),
        }
    }

    fn choose<'a>(&mut self, fitting: &[Reading<'a>], path: Path) -> Result<Reading<'a>> {
        if let [only] = fitting {
            return Ok(*only);
        }
        if let Some(name) = self.branches.get(path)
            && let Some(noted) = fitting.iter().find(|it| !it.is_named && it.branch.name() == name)
            // A number that was changed on the way may have outgrown the branch that it came from.
            && noted.rank() < Rank::RoundedDouble
        {
            let (name, json) = (noted.branch.name(), noted.given.json.get());
            let candidates = fitting.iter().filter(|it| !it.is_named).map(|it| it.branch.name());
            let Some(other) = self.branches.moved_from(path, json, name, candidates) else {
                return Ok(*noted);
            };
            return Err(Misfit::new(
                path,
                format_args!(
                    "the value may have been moved: it is or equals one that was read as {other}, and this place \
                     had {name}. Name its branch, as in {{\"{other}\": ...}}, or set `unions: named` both where \
                     the data is read and here"
                ),
            ));
        }
        let rank = fitting.iter().map(|reading| reading.rank()).min();
        let best: Vec<_> = fitting.iter().filter(|reading| Some(reading.rank()) == rank).collect();
        if best.len() == 1 || best.iter().all(|reading| reading.is_plain_number()) {
            return Ok(*best[0]);
        }
        let names: Vec<_> = best.iter().map(|reading| reading.branch.name()).collect();
        Err(Misfit::new(
            path,
            format_args!(
                "the value fits several branches of the union ({}): name one, as in {{\"{}\": ...}}, \
                 or set `unions: named` both where the data is read and here",
                names.join(", "),
                names[0]
            ),
        ))
    }

    fn write_reading(&mut self, reading: Reading, path: Path) -> Result {
        wire::long(reading.index as i64, self.out);
        self.write(reading.given, reading.branch, path)
    }
}

fn field_names(record: &RecordSchema) -> BTreeSet<&String> {
    record.fields.iter().map(|field| &field.name).collect()
}
