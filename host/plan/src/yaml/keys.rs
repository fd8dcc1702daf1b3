//! The keys that a type reads, so that they are listed only in its definition.

use serde::de::{DeserializeOwned, Deserializer, Visitor};

use super::Problem;

type Keys = &'static [&'static str];

/// The fields of a struct, or the variants of an enum.
pub fn keys_of<T: DeserializeOwned>() -> Keys {
    let mut keys: Keys = &[];
    // The probe always fails, once it has been told the keys.
    let _ = T::deserialize(Probe(&mut keys));
    keys
}

struct Probe<'a>(&'a mut Keys);

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Problem> {
        Err(Problem::new("only probing"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: Keys,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: Keys,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.deserialize_struct(name, variants, visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}
