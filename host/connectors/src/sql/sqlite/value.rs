//! JSON values as SQLite's. A column's declared type is free text there, from which SQLite itself
//! derives only an affinity: the storage class that it prefers. Declared types are in upper case here.

use rusqlite::types::Value;
use serde_json::value::RawValue;

use crate::sql::bytes;
use crate::sql::table::{Column, Kind};

/// How the usual names for numbers, booleans, dates and times begin, besides those with `INT`.
const NEVER_EMPTY: [&str; 15] = [
    "BIGSERIAL",
    "BIT",
    "BOOL",
    "CURRENCY",
    "DATE",
    "DEC",
    "DOUB",
    "FLOA",
    "MONEY",
    "NUM",
    "REAL",
    "SERIAL",
    "SMALLDATE",
    "TIME",
    "YEAR",
];
/// Names that promise every digit, although SQLite stores a double for all but a 64-bit integer.
const MEANT_AS_EXACT: [&str; 5] = ["CURRENCY", "DEC", "INT", "MONEY", "NUM"];
/// Names that mean text to people, but give a column SQLite's numeric affinity.
const MEANT_AS_TEXT: [&str; 4] = ["ENUM", "GUID", "STRING", "UUID"];

pub fn kind(declared: &str) -> Kind {
    let mut words = declared.split(|letter: char| !letter.is_ascii_alphabetic());
    if has_text_affinity(declared) {
        Kind::Text
    } else if mentions(declared, &["BLOB", "BINARY", "BYTEA"]) {
        Kind::Bytes
    } else if declared.contains("INT")
        || words.any(|word| NEVER_EMPTY.iter().any(|name| word.starts_with(name)))
    {
        Kind::Other
    } else {
        Kind::Text
    }
}

/// Such a column casts nothing, so in it 1 and '1' differ.
pub fn is_untyped(declared: &str) -> bool {
    matches!(declared, "" | "ANY")
}

fn has_text_affinity(declared: &str) -> bool {
    mentions(declared, &["CHAR", "CLOB", "TEXT"])
}

fn mentions(declared: &str, words: &[&str]) -> bool {
    words.iter().any(|word| declared.contains(word))
}

pub fn value(json: &RawValue, column: &Column) -> Result<Value, String> {
    let (json, declared) = (json.get(), column.declared_type.as_str());
    let value = match json.as_bytes()[0] {
        b'n' => Ok(Value::Null),
        b'"' => match serde_json::from_str::<String>(json) {
            Ok(text) if column.kind == Kind::Bytes => bytes::decode(&text).map(Value::Blob),
            Ok(text) => string(text, column),
            Err(error) => Err(error.to_string()),
        },
        b'{' | b'[' => Ok(Value::Text(json.into())),
        _ if has_text_affinity(declared) => Ok(Value::Text(json.into())),
        b't' | b'f' => Ok(Value::Integer((json == "true").into())),
        _ => match (json.parse(), json.parse::<f64>()) {
            (Ok(integer), _) => Ok(Value::Integer(integer)),
            (_, Ok(real)) if real.is_infinite() => Err(format!("{json} does not fit in a double")),
            (_, Ok(real)) if json.contains(['.', 'e', 'E']) => {
                keeps_digits(json, declared).map(|()| Value::Real(real))
            }
            _ => string(json.into(), column),
        },
    };
    value.map_err(|why| column.blame(why))
}

/// SQLite itself casts a string that spells a number, unless the column is untyped or has text
/// affinity. A string that this would spoil is refused.
fn string(text: String, column: &Column) -> Result<Value, String> {
    let declared = column.declared_type.as_str();
    if has_text_affinity(declared) || is_untyped(declared) || declared.contains("BLOB") {
        return Ok(Value::Text(text));
    }
    let digits = text.strip_prefix('-').unwrap_or(&text);
    let is_integer = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    if mentions(declared, &MEANT_AS_TEXT) && is_respelled_as_number(&text) {
        return Err(format!("SQLite would store {text:?} as a number: declare the column as TEXT"));
    }
    if is_integer && text.parse::<i64>().is_err() && !mentions(declared, &["REAL", "FLOA", "DOUB"])
    {
        return Err(format!("{text} does not fit in a 64-bit integer"));
    }
    keeps_digits(text.trim(), declared)?;
    let truth =
        declared.starts_with("BOOL").then(|| text.to_ascii_lowercase().parse::<bool>().ok());
    Ok(truth.flatten().map_or(Value::Text(text), |truth| Value::Integer(truth.into())))
}

/// Refuses a number that a column for exact numbers would round. One that is a double's own spelling,
/// in the fewest digits or in 17, is not rounded.
fn keeps_digits(number: &str, declared: &str) -> Result<(), String> {
    let significant = |number: &str| {
        let mantissa = number.chars().take_while(|it| !matches!(it, 'e' | 'E'));
        String::from_iter(mantissa.filter(char::is_ascii_digit)).trim_matches('0').to_owned()
    };
    let may_be_rounded = number.len() > f64::DIGITS as usize
        && mentions(declared, &MEANT_AS_EXACT)
        && number.parse::<i64>().is_err();
    match number.parse::<f64>() {
        Ok(real) if may_be_rounded => {
            let spellings = [format!("{real:e}"), format!("{real:.16e}")];
            if spellings.iter().any(|spelling| significant(spelling) == significant(number)) {
                return Ok(());
            }
            Err(format!("SQLite would round {number}: declare the column as TEXT, or as REAL"))
        }
        _ => Ok(()),
    }
}

/// Whether the text is a number that would be read back in another spelling, as `007` is.
fn is_respelled_as_number(text: &str) -> bool {
    match (text.parse::<i64>(), text.trim().parse::<f64>()) {
        (Ok(integer), _) => integer.to_string() != text,
        // Rust also reads `inf` and `nan`, which SQLite leaves as text.
        (_, Ok(real)) => text.contains(|it: char| it.is_ascii_digit()) && real.to_string() != text,
        _ => false,
    }
}
