//! A file's schema, as the shape of a row's JSON.
//!
//! Writers have spelt lists and maps in several ways. The rules for telling them apart are those
//! of "Backward-compatibility rules" in the format's LogicalTypes.md.

use std::ops::Range;

use parquet::basic::{ConvertedType, LogicalType, Repetition};
use parquet::schema::types::{SchemaDescriptor, Type};

use super::scalar::Meaning;
use crate::read::{Fault, MAX_DEPTH, Result, json};

pub struct Node {
    /// The value is null if its columns' definition level is below this.
    pub definition: i16,
    /// The repetition level of the list that it is in.
    pub repetition: i16,
    /// The columns that it is made of. Only a row can have none.
    pub columns: Range<usize>,
    pub kind: Kind,
}

pub enum Kind {
    Scalar(Meaning),
    Struct(Vec<Member>),
    /// A struct whose members together are one value of any type.
    Variant(Vec<Member>),
    List(Box<Node>),
    Map {
        key: Box<Node>,
        value: Box<Node>,
    },
}

pub struct Member {
    pub name: String,
    pub label: Vec<u8>,
    pub node: Node,
}

impl Node {
    pub fn member(&self, name: &str) -> Option<&Self> {
        let (Kind::Struct(members) | Kind::Variant(members)) = &self.kind else { return None };
        members.iter().find(|member| member.name == name).map(|member| &member.node)
    }
}

pub fn of_row(schema: &SchemaDescriptor) -> Result<Node> {
    let mut walk = Walk { schema, next_column: 0 };
    let members = walk.members(schema.root_schema(), Levels::default())?;
    Ok(Levels::default().node(0..walk.next_column, Kind::Struct(members)))
}

#[derive(Clone, Copy, Default)]
struct Levels {
    definition: i16,
    repetition: i16,
    depth: usize,
}

impl Levels {
    fn node(self, columns: Range<usize>, kind: Kind) -> Node {
        Node { definition: self.definition, repetition: self.repetition, columns, kind }
    }

    /// Those of an item of a list.
    fn repeated(self) -> Self {
        Self { definition: self.definition + 1, repetition: self.repetition + 1, ..self }
    }
}

/// Goes through the schema in the order of its columns.
struct Walk<'a> {
    schema: &'a SchemaDescriptor,
    next_column: usize,
}

impl Walk<'_> {
    fn members(&mut self, group: &Type, levels: Levels) -> Result<Vec<Member>> {
        let mut members = Vec::new();
        for field in group.get_fields() {
            let (name, node) = (field.name(), self.field(field, levels)?);
            members.push(Member { name: name.into(), label: json::label(name), node });
        }
        Ok(members)
    }

    fn field(&mut self, field: &Type, levels: Levels) -> Result<Node> {
        match repetition(field) {
            Repetition::REQUIRED => self.value(field, levels),
            Repetition::OPTIONAL => {
                self.value(field, Levels { definition: levels.definition + 1, ..levels })
            }
            Repetition::REPEATED => {
                let item = Box::new(self.value(field, levels.repeated())?);
                Ok(levels.node(item.columns.clone(), Kind::List(item)))
            }
        }
    }

    /// One value of the field, whose own repetition `levels` already counts.
    fn value(&mut self, field: &Type, levels: Levels) -> Result<Node> {
        if levels.depth >= MAX_DEPTH {
            return Err(Fault::too_deep());
        }
        let first = self.next_column;
        let kind = if field.is_primitive() {
            self.next_column += 1;
            Kind::Scalar(Meaning::of(&self.schema.column(first)))
        } else {
            self.group(field, Levels { depth: levels.depth + 1, ..levels })?
        };
        if self.next_column == first {
            return Err(Fault::damaged(format_args!("`{}` has no columns", field.name())));
        }
        Ok(levels.node(first..self.next_column, kind))
    }

    fn group(&mut self, group: &Type, levels: Levels) -> Result<Kind> {
        let info = group.get_basic_info();
        let (logical, converted) = (info.logical_type_ref(), info.converted_type());
        let is_list = logical == Some(&LogicalType::List) || converted == ConvertedType::LIST;
        let is_map = logical == Some(&LogicalType::Map)
            || matches!(converted, ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE);
        let repeated = match group.get_fields() {
            [only] if (is_list || is_map) && repetition(only) == Repetition::REPEATED => only,
            _ if matches!(logical, Some(LogicalType::Variant(_))) => {
                return self.members(group, levels).map(Kind::Variant);
            }
            _ => return self.members(group, levels).map(Kind::Struct),
        };

        let inner = levels.repeated();
        let is_item = ["array", &format!("{}_tuple", group.name())].contains(&repeated.name());
        let fields = if repeated.is_group() { repeated.get_fields() } else { &[] };
        let item = match fields {
            [key, value] if is_map => {
                let key = Box::new(self.field(key, inner)?);
                let value = Box::new(self.field(value, inner)?);
                return Ok(Kind::Map { key, value });
            }
            [item] if !is_item && repetition(item) != Repetition::REPEATED => {
                self.field(item, inner)?
            }
            _ => self.value(repeated, inner)?,
        };
        Ok(Kind::List(Box::new(item)))
    }
}

fn repetition(field: &Type) -> Repetition {
    let info = field.get_basic_info();
    if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED }
}
