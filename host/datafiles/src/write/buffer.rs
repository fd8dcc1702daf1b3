//! The values of a batch of rows, column by column, and the parsing of records into them.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, ListArray, StructArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, Field, Fields};
use foldhash::HashMap;

use super::misfit::Misfit;
use super::scalar::Scalars;
use super::scanner::Scanner;
use crate::columns::Type;

/// The columns of a row or a struct. Between values, all have the same length.
pub struct Members {
    members: Vec<Member>,
    by_name: HashMap<String, usize>,
}

struct Member {
    name: String,
    /// The name as JSON.
    quoted: Vec<u8>,
    column: Column,
}

struct Column {
    /// For each value, whether it is not null.
    present: Vec<bool>,
    values: Values,
}

/// The `offsets` say where each value's items begin, and where those of the last one end.
enum Values {
    Scalars(Scalars),
    Struct(Members),
    List { offsets: Vec<i32>, items: Box<Column> },
    Map { offsets: Vec<i32>, keys: Scalars, items: Box<Column> },
}

impl Members {
    pub fn new(members: &[(String, Type)]) -> Self {
        let member = |(name, column): &(String, Type)| Member {
            name: name.clone(),
            quoted: serde_json::Value::from(name.as_str()).to_string().into(),
            column: Column::new(column),
        };
        Self {
            members: members.iter().map(member).collect(),
            by_name: members.iter().map(|(name, _)| name.clone()).zip(0..).collect(),
        }
    }

    /// Takes an object, which follows `len` others.
    pub fn push(&mut self, json: &mut Scanner<'_>, len: usize) -> Result<(), Misfit> {
        // Members mostly come in the order of the columns, and then no name is parsed or hashed.
        let (mut expected, mut count) = (0, 0);
        json.sequence(*b"{}", |json| {
            let index = match self.members.get(expected) {
                Some(member) if json.take(&member.quoted) => expected,
                _ => {
                    let name = json.string()?;
                    let unknown = || Misfit::new("there is no such column").in_member(&name);
                    *self.by_name.get(&*name).ok_or_else(unknown)?
                }
            };
            (expected, count) = (index + 1, count + 1);
            let Member { name, column, .. } = &mut self.members[index];
            if column.len() > len {
                return Err(Misfit::new("it is given twice").in_member(name));
            }
            json.expect(b':')?;
            column.push(json).map_err(|misfit| misfit.in_member(name))
        })?;
        if count < self.members.len() {
            self.columns().filter(|column| column.len() == len).for_each(Column::push_null);
        }
        Ok(())
    }

    pub fn truncate(&mut self, len: usize) {
        self.columns().for_each(|column| column.truncate(len));
    }

    pub fn to_arrays(&self) -> Result<(Fields, Vec<ArrayRef>), ArrowError> {
        let arrays = self.members.iter().map(|member| member.column.to_array());
        let arrays = arrays.collect::<Result<Vec<_>, _>>()?;
        let fields = self.members.iter().zip(&arrays);
        Ok((fields.map(|(member, array)| field(&member.name, array, true)).collect(), arrays))
    }

    fn columns(&mut self) -> impl Iterator<Item = &mut Column> {
        self.members.iter_mut().map(|member| &mut member.column)
    }
}

impl Column {
    fn new(column: &Type) -> Self {
        let values = match column {
            Type::Scalar(scalar) => Values::Scalars(Scalars::new(*scalar)),
            Type::Struct(members) => Values::Struct(Members::new(members)),
            Type::List(item) => Values::List { offsets: vec![0], items: Box::new(Self::new(item)) },
            Type::Map(key, item) => Values::Map {
                offsets: vec![0],
                keys: Scalars::new(*key),
                items: Box::new(Self::new(item)),
            },
        };
        Self { present: Vec::new(), values }
    }

    fn len(&self) -> usize {
        self.present.len()
    }

    /// After an error, part of the value is left until [`truncate`](Self::truncate).
    fn push(&mut self, json: &mut Scanner<'_>) -> Result<(), Misfit> {
        let next = json.peek();
        if next == b'n' && json.take(b"null") {
            self.push_null();
            return Ok(());
        }
        let mut is_present = true;
        match (&mut self.values, next) {
            (Values::Scalars(scalars), _) => is_present = scalars.push(json)?,
            (Values::Struct(members), b'{') => members.push(json, self.present.len())?,
            (Values::List { offsets, items }, b'[') => {
                let first = items.len();
                json.sequence(*b"[]", |json| {
                    items.push(json).map_err(|misfit| misfit.in_item(items.len() - first))
                })?;
                offsets.push(items.len() as i32);
            }
            (Values::Map { offsets, keys, items }, b'{') => {
                push_entries(json, keys, items)?;
                offsets.push(items.len() as i32);
            }
            (values, _) => {
                let (column, why) = match values {
                    Values::List { .. } => ("a list", "expected an array"),
                    Values::Map { .. } => ("a map", "expected an object"),
                    _ => ("a struct", "expected an object"),
                };
                return Err(Misfit::of_value(json.raw_value()?, column, why));
            }
        }
        self.present.push(is_present);
        Ok(())
    }

    fn push_null(&mut self) {
        self.present.push(false);
        match &mut self.values {
            Values::Scalars(scalars) => scalars.push_null(),
            Values::Struct(members) => members.columns().for_each(Self::push_null),
            Values::List { offsets, items } | Values::Map { offsets, items, .. } => {
                offsets.push(items.len() as i32);
            }
        }
    }

    fn truncate(&mut self, len: usize) {
        self.present.truncate(len);
        match &mut self.values {
            Values::Scalars(scalars) => scalars.truncate(len),
            Values::Struct(members) => members.truncate(len),
            Values::List { offsets, items } => {
                offsets.truncate(len + 1);
                items.truncate(offsets[len] as usize);
            }
            Values::Map { offsets, keys, items } => {
                offsets.truncate(len + 1);
                keys.truncate(offsets[len] as usize);
                items.truncate(offsets[len] as usize);
            }
        }
    }

    fn to_array(&self) -> Result<ArrayRef, ArrowError> {
        let nulls = self.present.contains(&false).then(|| NullBuffer::from(&self.present[..]));
        let (offsets, items, may_be_null) = match &self.values {
            Values::Scalars(scalars) => return scalars.to_array(nulls),
            Values::Struct(members) => {
                let (fields, arrays) = members.to_arrays()?;
                return Ok(Arc::new(StructArray::try_new(fields, arrays, nulls)?));
            }
            Values::List { offsets, items } => (offsets, items.to_array()?, true),
            // Parquet stores a map as it does a list of pairs.
            Values::Map { offsets, keys, items } => {
                let pair = vec![keys.to_array(None)?, items.to_array()?];
                let fields = vec![field("key", &pair[0], false), field("value", &pair[1], true)];
                let pairs: ArrayRef = Arc::new(StructArray::try_new(fields.into(), pair, None)?);
                (offsets, pairs, false)
            }
        };
        let item = Arc::new(field("element", &items, may_be_null));
        let offsets = OffsetBuffer::new(offsets.clone().into());
        Ok(Arc::new(ListArray::try_new(item, offsets, items, nulls)?))
    }
}

fn push_entries(
    json: &mut Scanner<'_>,
    keys: &mut Scalars,
    items: &mut Column,
) -> Result<(), Misfit> {
    let (first, mut names) = (items.len(), Vec::new());
    json.sequence(*b"{}", |json| {
        let name = json.string()?;
        json.expect(b':')?;
        let pushed = keys.push_key(&name).and_then(|()| items.push(json));
        pushed.map_err(|misfit| misfit.in_member(&name))?;
        names.push((items.len() - 1, name));
        Ok(())
    })?;
    // One repeated key would make DuckDB and Spark refuse the whole file.
    if items.len() - first > 1 {
        names.sort_by_key(|(index, _)| keys.stored(*index));
        let same = names.windows(2).find(|pair| keys.stored(pair[0].0) == keys.stored(pair[1].0));
        if let Some(pair) = same {
            return Err(Misfit::new("it is given twice").in_member(&pair[1].1));
        }
    }
    Ok(())
}

fn field(name: &str, array: &ArrayRef, may_be_null: bool) -> Field {
    Field::new(name, array.data_type().clone(), may_be_null)
}
