//! Reads typed values from a tree. A scalar becomes whatever type is asked of it.

use std::str::FromStr;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value as Json;

use super::{Entry, Node, Problem, Value};

type Read<T> = Result<T, Problem>;

impl Node {
    fn number<T: FromStr>(&self, expected: &str) -> Read<T> {
        let text = self.text()?;
        let number = text.trim().replace('_', "").parse();
        number.map_err(|_| self.problem(format!("`{text}` is not {expected}")))
    }
}

macro_rules! numbers {
    ($visit:ident, $expected:literal: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
            visitor.$visit(self.number($expected)?)
        }
    )*};
}

macro_rules! same_as {
    ($target:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &Node {
    type Error = Problem;

    /// Unquoted text is a number or a boolean only if JSON would spell it so.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match &self.value {
            Value::Null(_) => visitor.visit_unit(),
            Value::Quoted(text) => visitor.visit_str(text),
            Value::Plain(text) => match serde_json::from_str(text) {
                // Not through the JSON value's own deserializer, whose errors quote it.
                Ok(Json::Bool(truth)) => visitor.visit_bool(truth),
                Ok(Json::Number(number)) if let Some(whole) = number.as_u64() => {
                    visitor.visit_u64(whole)
                }
                Ok(Json::Number(number)) if let Some(whole) = number.as_i64() => {
                    visitor.visit_i64(whole)
                }
                Ok(Json::Number(number)) if let Some(real) = number.as_f64() => {
                    visitor.visit_f64(real)
                }
                _ => visitor.visit_str(text),
            },
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        let text = self.text()?;
        match text.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            _ => Err(self.problem(format!("`{text}` is neither `true` nor `false`"))),
        }
    }

    numbers!(visit_i64, "a whole number": deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    numbers!(visit_u64, "a whole number of 0 or more": deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    numbers!(visit_f64, "a number": deserialize_f32 deserialize_f64);
    same_as!(deserialize_str: deserialize_string deserialize_char deserialize_identifier);

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_str(self.text()?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Read<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_seq(Items(self.items().iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_map(Entries(self.entries()?))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Read<V::Value> {
        let keys =
            |problem: Problem| problem.help(format!("a key may be {}", Problem::either(fields)));
        self.entries().map_err(keys)?;
        self.only(&[fields])?;
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Read<V::Value> {
        let Value::Map(entries) = &self.value else {
            let text = self.text()?;
            let variant = variants.iter().find(|variant| variant.eq_ignore_ascii_case(text));
            return visitor.visit_enum(StrDeserializer::new(variant.unwrap_or(&text)));
        };
        self.only(&[variants])?;
        let choice = Problem::either(variants);
        match &entries[..] {
            [] => Err(self.problem(format!("expected one of the keys {choice}"))),
            [_] => visitor.visit_enum(MapAccessDeserializer::new(Entries(entries))),
            [_, second, ..] => {
                Err(Problem::new(format!("give only one of {choice}")).at(&second.key_span))
            }
        }
    }

    serde::forward_to_deserialize_any! {
        bytes byte_buf unit unit_struct tuple tuple_struct ignored_any
    }
}

struct Items<'a>(std::slice::Iter<'a, Node>);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Problem;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Read<Option<T::Value>> {
        let read = |item: &Node| seed.deserialize(item).map_err(|problem| problem.at(&item.span));
        self.0.next().map(read).transpose()
    }
}

/// Those that are still to be read.
struct Entries<'a>(&'a [Entry]);

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Problem;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Read<Option<K::Value>> {
        let Some(entry) = self.0.first() else { return Ok(None) };
        let key = seed.deserialize(&Node::detached(Value::Quoted(entry.key.clone())));
        key.map(Some).map_err(|problem| Problem { span: Some(entry.key_span.clone()), ..problem })
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Read<T::Value> {
        let entry = self.0.split_off_first().expect("serde asks for a key before its value");
        seed.deserialize(&entry.node).map_err(|problem| problem.at(&entry.node.span))
    }
}
