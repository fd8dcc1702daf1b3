//! Rewrites the values that `json_to_recordset` would misread: bytes, JSON text and `hstore`, also
//! inside arrays and composites. Every other value reaches the server as the record spells it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::sql::bytes;
use crate::sql::table::Kind;

/// PostgreSQL's limit for an array.
const MAX_DIMENSIONS: usize = 6;

type Rewritten<'a> = Result<Cow<'a, str>, String>;

#[derive(Clone, Copy)]
pub struct Rewriter {
    /// The sink's setting of that name.
    pub strict: bool,
}

impl Rewriter {
    /// The JSON to send for a column. A JSON column is sent as a string and cast by the statement,
    /// since in any other form JSON's `null` would become SQL's NULL.
    pub fn column<'a>(self, json: &'a str, kind: &Kind) -> Rewritten<'a> {
        match kind {
            Kind::Json if json.starts_with('"') => Ok(to_json(&self.json_text(json)?)),
            _ => self.value(json, kind),
        }
    }

    fn value<'a>(self, json: &'a str, kind: &Kind) -> Rewritten<'a> {
        if !self.concerns(kind) || json == "null" {
            return Ok(json.into());
        }
        match (kind, json.as_bytes()[0]) {
            (Kind::Json, _) => self.json_text(json),
            (Kind::Bytes, _) => bytea(json),
            (Kind::Hstore, _) => hstore(json),
            (Kind::Time, b'-' | b'0'..=b'9') => {
                Err("a number does not say its unit: write a date, time or interval as text".into())
            }
            (Kind::Array(element), b'[') if **element == Kind::Json => self.json_array(json),
            (Kind::Array(element), b'[') => self.array(json, element, 1),
            (Kind::Composite(fields), b'{') => self.composite(json, fields),
            _ => Ok(json.into()),
        }
    }

    /// Whether a value of this kind may have to be rewritten or refused.
    fn concerns(self, kind: &Kind) -> bool {
        match kind {
            Kind::Json | Kind::Bytes | Kind::Hstore => true,
            Kind::Time => self.strict,
            Kind::Array(element) => self.concerns(element),
            Kind::Composite(fields) => fields.values().any(|kind| self.concerns(kind)),
            Kind::Text | Kind::Other => false,
        }
    }

    /// The JSON to store: the text that a string holds, or else the value itself.
    fn json_text(self, json: &str) -> Rewritten<'_> {
        if !json.starts_with('"') {
            return Ok(json.into());
        }
        let text: String = parse(json)?;
        if !self.strict && !text.trim_start().starts_with(['{', '[']) {
            return Ok(json.into());
        }
        match parse::<IgnoredAny>(&text) {
            Ok(_) => Ok(text.into()),
            Err(error) if self.strict => Err(format!("the string is not JSON text: {error}")),
            Err(_) => Ok(json.into()),
        }
    }

    /// In PostgreSQL's own syntax, since the server would take an element that is a JSON array for
    /// a second dimension.
    fn json_array(self, json: &str) -> Rewritten<'static> {
        let element = |element: &RawValue| match element.get() {
            "null" => Ok("NULL".to_owned()),
            json => self.json_text(json).map(|text| quoted(&text)),
        };
        let elements = parse::<Vec<&RawValue>>(json)?.into_iter().map(element);
        Ok(to_json(&format!("{{{}}}", elements.collect::<Result<Vec<_>, _>>()?.join(","))))
    }

    fn array(self, json: &str, kind: &Kind, dimension: usize) -> Rewritten<'static> {
        if dimension > MAX_DIMENSIONS {
            return Err(format!("an array has at most {MAX_DIMENSIONS} dimensions"));
        }
        let elements =
            parse::<Vec<&RawValue>>(json)?.into_iter().map(|element| match element.get() {
                inner if inner.starts_with('[') => self.array(inner, kind, dimension + 1),
                json => self.value(json, kind),
            });
        Ok(format!("[{}]", elements.collect::<Result<Vec<_>, _>>()?.join(",")).into())
    }

    fn composite(self, json: &str, fields: &BTreeMap<String, Kind>) -> Rewritten<'static> {
        let member = |(name, value): (String, &RawValue)| {
            let value = self.value(value.get(), fields.get(&name).unwrap_or(&Kind::Other))?;
            Ok(format!("{}:{value}", to_json(&name)))
        };
        let members = parse::<BTreeMap<String, &RawValue>>(json)?.into_iter().map(member);
        Ok(format!("{{{}}}", members.collect::<Result<Vec<_>, String>>()?.join(",")).into())
    }
}

fn bytea(json: &str) -> Rewritten<'_> {
    let bytes = match json.as_bytes()[0] {
        b'"' if json.starts_with(r#""\\x"#) => return Ok(json.into()),
        b'"' => Cow::from(bytes::decode(&parse::<String>(json)?)?),
        b'{' => json.as_bytes().into(),
        // An array of small numbers may mean the bytes themselves as well as its JSON text.
        b'[' if parse::<Vec<u8>>(json).is_err() => json.as_bytes().into(),
        _ => return Err(bytes::EXPECTED.into()),
    };
    Ok(format!(r#""\\x{}""#, hex::encode(bytes)).into())
}

/// An object, or the JSON text of one, in `hstore`'s syntax. Any other string is taken to be in it.
fn hstore(json: &str) -> Rewritten<'_> {
    let text = parse::<String>(json).map_or(Cow::from(json), Cow::from);
    let Ok(members) = parse::<BTreeMap<String, Option<&RawValue>>>(&text) else {
        return Ok(json.into());
    };
    let pairs = members.into_iter().map(|(name, value)| {
        let value = value.map_or("NULL".to_owned(), |value| {
            quoted(parse::<String>(value.get()).as_deref().unwrap_or(value.get()))
        });
        format!("{}=>{value}", quoted(&name))
    });
    Ok(to_json(&pairs.collect::<Vec<_>>().join(",")))
}

/// Quotes text for an array or an `hstore` in PostgreSQL's syntax.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|error| error.to_string())
}

fn to_json(text: &str) -> Cow<'static, str> {
    serde_json::to_string(text).expect("any text is a JSON string").into()
}
