//! Durations and sizes, as people type them.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

/// A length of time with its unit, such as `30s`, `30 sec`, `1.5h` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

/// A number of bytes with its unit, such as `64MB` or `64 MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl Size {
    pub const fn mib(count: u64) -> Self {
        Self(count * bytesize::MIB)
    }

    pub fn as_usize(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if is_bare_number(text) {
            return Err(format!("`{text}` needs a unit, such as `{text}s` or `{text}ms`"));
        }
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err(format!("`M` in `{text}` is ambiguous: write `min` or `months`"));
        }
        // humantime knows `millis`, but not the whole word.
        let spelled =
            text.to_lowercase().replace("milliseconds", "ms").replace("millisecond", "ms");
        humantime::parse_duration(&spelled).map(Self).map_err(|_| {
            format!("`{text}` is not a duration: write one like `500ms`, `30s`, `5 min` or `1.5h`")
        })
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if is_bare_number(text) {
            return Err(format!("`{text}` needs a unit, such as `{text}MiB` or `{text}B`"));
        }
        text.parse().map(|ByteSize(bytes)| Self(bytes)).map_err(|_| {
            format!("`{text}` is not a size: write one like `512KiB`, `64MB` or `1.5 GiB`")
        })
    }
}

fn is_bare_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&ByteSize(self.0).to_string().replace(".0 ", " "))
    }
}

/// Takes numbers too, so that they get the hint about units rather than a type error.
struct WithUnit<T>(&'static str, PhantomData<T>);

impl<T: FromStr<Err = String>> Visitor<'_> for WithUnit<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WithUnit("a duration, such as `30s`", PhantomData))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WithUnit("a size, such as `64MiB`", PhantomData))
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "examples": ["500ms", "30s", "5 min", "1.5h"]})
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "examples": ["512KiB", "64MB", "1.5 GiB"]})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_typed() {
        let cases = [
            ("30s", 30_000),
            ("30 sec", 30_000),
            ("1.5h", 5_400_000),
            ("2 Hours", 7_200_000),
            ("1h 30m", 5_400_000),
            ("250 Milliseconds", 250),
            ("5 MIN", 300_000),
        ];
        for (text, millis) in cases {
            assert_eq!(text.parse(), Ok(Span(Duration::from_millis(millis))), "{text}");
        }
    }

    #[test]
    fn sizes_are_read_as_typed() {
        let cases = [("64MB", 64_000_000), ("64 MiB", 64 << 20), ("1.5 kib", 1536), ("10B", 10)];
        for (text, bytes) in cases {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        assert_eq!(Size::mib(64).to_string(), "64 MiB");
    }

    #[test]
    fn bare_numbers_and_a_capital_m_get_a_hint() {
        assert!(serde_json::from_str::<Span>("30").unwrap_err().to_string().contains("`30s`"));
        assert!(serde_json::from_str::<Size>("64").unwrap_err().to_string().contains("`64MiB`"));
        assert!("1M".parse::<Span>().unwrap_err().contains("`min` or `months`"));
    }
}
