//! Declaring a processor's properties once, for the host's checks, the docs and the code.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::de::{DeserializeOwned, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::processor::without_nulls;

/// Declares a struct whose fields are the node's `with`. The host checks a flow against it.
///
/// The struct's doc comment describes the plugin, and each field's its property. A default is written
/// as a user would write it. A field with no default is required, unless it is an `Option`, a list
/// or a [`Map`]. `max_size` is `max-size` in a flow. See [`Property`] for the types.
///
/// ```
/// headrace_sdk::properties! {
///     /// Looks each record up.
///     struct Config {
///         /// Where to ask.
///         url: String,
///         /// How long an answer is good for.
///         max_age: std::time::Duration = "1h",
///         /// Sent with each request.
///         token: Option<headrace_sdk::Secret>,
///     }
/// }
/// ```
#[macro_export]
macro_rules! properties {
    (
        $(#[doc = $doc:literal])*
        $visibility:vis struct $name:ident {
            $($(#[doc = $field_doc:literal])* $field_visibility:vis $field:ident: $type:ty $(= $default:expr)?),* $(,)?
        }
    ) => {
        $(#[doc = $doc])*
        $visibility struct $name {
            $($(#[doc = $field_doc])* $field_visibility $field: $type,)*
        }

        impl $crate::Properties for $name {
            fn describe() -> (::std::string::String, ::std::vec::Vec<$crate::__private::serde_json::Value>) {
                let properties = ::std::vec![$($crate::__private::declare::<$type>(
                    stringify!($field),
                    &[$($field_doc),*],
                    $crate::__private::serde_json::json!([$($default)?]),
                )),*];
                ($crate::__private::unindent(&[$($doc),*]), properties)
            }

            fn read(_given: &$crate::__private::Given) -> ::std::result::Result<Self, ::std::string::String> {
                Ok(Self { $($field: _given.get(stringify!($field))?),* })
            }
        }
    };
}

/// Declares an enum for a property that is one of a few words.
///
/// ```
/// headrace_sdk::choices! {
///     enum Case { Upper = "upper", Lower = "lower" }
/// }
/// ```
#[macro_export]
macro_rules! choices {
    (
        $(#[$attribute:meta])*
        $visibility:vis enum $name:ident { $($(#[$variant_attribute:meta])* $variant:ident = $word:literal),+ $(,)? }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name { $($(#[$variant_attribute])* $variant),+ }

        impl $crate::Property for $name {
            const TYPE: &'static str = "string";
            const CHOICES: &'static [&'static str] = &[$($word),+];

            fn from_json(json: &str) -> ::std::result::Result<Self, ::std::string::String> {
                match <::std::string::String as $crate::Property>::from_json(json)?.as_str() {
                    $($word => Ok(Self::$variant),)+
                    other => Err(format!("`{other}` is not one of {}", Self::CHOICES.join(", "))),
                }
            }
        }
    };
}

/// A processor's configuration: a struct declared by [`properties!`](crate::properties), or `()` for none.
pub trait Properties: Sized {
    /// The plugin's description, and each property's.
    #[doc(hidden)]
    fn describe() -> (String, Vec<Value>);
    #[doc(hidden)]
    fn read(given: &Given) -> Result<Self, String>;
}

impl Properties for () {
    fn describe() -> (String, Vec<Value>) {
        Default::default()
    }

    fn read(_: &Given) -> Result<Self, String> {
        Ok(())
    }
}

/// The type of one property: `String`, `bool`, a number, `Duration`, [`Size`], [`Secret`], `Vec<String>`,
/// [`Map`], [`Json`] of any serde type, an enum from [`choices!`](crate::choices), or an `Option` of one.
pub trait Property: Sized {
    /// The type that the host checks and converts the value to, as the interface names it.
    const TYPE: &'static str;
    /// The only values allowed, if there are few.
    const CHOICES: &'static [&'static str] = &[];
    /// Whether the host must never show the value.
    const SECRET: bool = false;

    /// Reads the value that the host has converted.
    fn from_json(json: &str) -> Result<Self, String>;

    /// The value when a flow gives none and there is no default. `None` makes the property required.
    fn absent() -> Option<Self> {
        None
    }
}

/// A number of bytes, which a flow writes as `64MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

/// A text that the host never shows.
#[derive(Clone)]
pub struct Secret(pub String);

/// Names and texts, in the order written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Map(pub Vec<(String, String)>);

/// Any structure that serde can read.
#[derive(Clone, Debug)]
pub struct Json<T>(pub T);

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|error| {
        // The position is in the host's JSON, which the user has never seen.
        let message = error.to_string();
        message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause).to_owned()
    })
}

macro_rules! plain_properties {
    ($($name:literal: $($type:ty),+;)+) => {$($(
        impl Property for $type {
            const TYPE: &'static str = $name;

            fn from_json(json: &str) -> Result<Self, String> {
                parse(json)
            }
        }
    )+)+};
}

plain_properties! {
    "string": String;
    "boolean": bool;
    "integer": u8, u16, u32, u64, usize, i32, i64, std::num::NonZeroU32;
    "number": f64;
}

impl Property for Duration {
    const TYPE: &'static str = "duration";

    fn from_json(json: &str) -> Result<Self, String> {
        parse(json).map(Self::from_millis)
    }
}

impl Property for Size {
    const TYPE: &'static str = "size";

    fn from_json(json: &str) -> Result<Self, String> {
        parse(json).map(Self)
    }
}

impl Property for Secret {
    const TYPE: &'static str = "string";
    const SECRET: bool = true;

    fn from_json(json: &str) -> Result<Self, String> {
        parse(json).map(Self)
    }
}

impl<T: DeserializeOwned> Property for Json<T> {
    const TYPE: &'static str = "json";

    fn from_json(json: &str) -> Result<Self, String> {
        parse(json).map(Self)
    }
}

impl Property for Vec<String> {
    const TYPE: &'static str = "list";

    fn from_json(json: &str) -> Result<Self, String> {
        parse(json)
    }

    fn absent() -> Option<Self> {
        Some(Self::new())
    }
}

impl Property for Map {
    const TYPE: &'static str = "map";

    fn from_json(json: &str) -> Result<Self, String> {
        serde_json::Deserializer::from_str(json)
            .deserialize_map(InOrder)
            .map_err(|error| error.to_string())
    }

    fn absent() -> Option<Self> {
        Some(Self::default())
    }
}

struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = Map;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map of strings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Map, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Map)
    }
}

impl<T: Property> Property for Option<T> {
    const TYPE: &'static str = T::TYPE;
    const CHOICES: &'static [&'static str] = T::CHOICES;
    const SECRET: bool = T::SECRET;

    fn from_json(json: &str) -> Result<Self, String> {
        T::from_json(json).map(Some)
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

/// The properties that the host has sent, each still as JSON.
pub struct Given<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Given<'a> {
    pub(crate) fn parse(json: &'a str) -> Result<Self, String> {
        serde_json::from_str(json)
            .map(Self)
            .map_err(|error| format!("the properties are not a JSON object: {error}"))
    }

    /// Reads the property that a field stands for.
    pub fn get<T: Property>(&self, field: &str) -> Result<T, String> {
        let name = property_name(field);
        match self.0.get(&name).map(|value| value.get()) {
            None | Some("null") => T::absent().ok_or_else(|| format!("`{name}` is required")),
            Some(json) => T::from_json(json).map_err(|cause| format!("`{name}`: {cause}")),
        }
    }
}

fn property_name(field: &str) -> String {
    field.trim_start_matches("r#").replace('_', "-")
}

/// Describes one property. `default` is a list of none or one.
pub fn declare<T: Property>(field: &str, doc: &[&str], default: Value) -> Value {
    without_nulls(json!({
        "name": property_name(field),
        "type": T::TYPE,
        "description": unindent(doc),
        "required": default[0].is_null() && T::absent().is_none(),
        "default": default[0],
        "secret": T::SECRET,
        "choices": T::CHOICES,
    }))
}

/// The text of a doc comment.
pub fn unindent(lines: &[&str]) -> String {
    lines.iter().map(|line| line.strip_prefix(' ').unwrap_or(line)).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    choices! {
        enum Case { Upper = "upper", Lower = "lower" }
    }

    properties! {
        /// Does things.
        struct Config {
            /// Which
            /// records.
            r#match: String,
            max_age: Duration = "1h",
            case: Option<Case>,
            routes: Map,
            tries: u8 = 3,
        }
    }

    fn read(json: &str) -> Result<Config, String> {
        Config::read(&Given::parse(json)?)
    }

    #[test]
    fn one_declaration_gives_the_description() {
        let (description, properties) = Config::describe();
        assert_eq!(description, "Does things.");
        let column =
            |key: &str| Value::from_iter(properties.iter().map(|property| property[key].clone()));
        assert_eq!(column("name"), json!(["match", "max-age", "case", "routes", "tries"]));
        assert_eq!(column("type"), json!(["string", "duration", "string", "map", "integer"]));
        assert_eq!(column("required"), json!([true, false, false, false, false]));
        assert_eq!(column("default"), json!([null, "1h", null, null, 3]));
        assert_eq!(properties[0]["description"], "Which\nrecords.");
        assert_eq!(properties[2]["choices"], json!(["upper", "lower"]));
    }

    #[test]
    fn values_arrive_typed_and_maps_in_order() {
        let config =
            read(r#"{"match": "x", "max-age": 1500, "routes": {"z": "1", "a": "2"}, "tries": 3}"#)
                .unwrap();
        assert_eq!((config.r#match.as_str(), config.case, config.tries), ("x", None, 3));
        assert_eq!(config.max_age, Duration::from_millis(1500));
        assert_eq!(config.routes.0, [("z".into(), "1".into()), ("a".into(), "2".into())]);
    }

    #[test]
    fn a_refusal_names_the_property() {
        let refusal = read(r#"{"match": "x", "max-age": 1, "tries": 300}"#).err().unwrap();
        assert_eq!(refusal, "`tries`: invalid value: integer `300`, expected u8");
    }
}
