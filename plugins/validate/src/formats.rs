//! The values of `format` that are checked.

use std::sync::Arc;

use jsonschema::json::JsonText;
use jsonschema::{Draft, Retrieve, ValidationError, ValidationOptions};
use serde_json::{Number, Value, json};

type Options = ValidationOptions<'static, Arc<dyn Retrieve>, JsonText>;

/// OpenAPI's formats that say how a value is stored or shown, and leave nothing to check.
const DESCRIPTIVE: [&str; 4] = ["binary", "double", "float", "password"];

/// Options that check every known format, and refuse a schema with any other.
pub(crate) fn options() -> Options {
    let mut options = Options::default()
        .should_validate_formats(true)
        .should_ignore_unknown_formats(false)
        .with_number_format("int32", |number| {
            is_whole_within(number, i32::MIN.into(), i32::MAX.into())
        })
        .with_number_format("int64", |number| is_whole_within(number, i64::MIN, i64::MAX));
    for name in DESCRIPTIVE {
        options = options.with_format(name, |_| true);
    }
    // The library skips a format that is newer than the schema's draft, but `uuid` is common in draft 7.
    let standard = jsonschema::options().should_validate_formats(true);
    for name in standard.known_formats(Draft::Draft202012) {
        if !standard.is_known_format(Draft::Draft4, name) {
            let check =
                standard.build(&json!({"format": name})).expect("the format is a standard one");
            options = options.with_format(name, move |text| check.is_valid(&text.into()));
        }
    }
    options
}

fn is_whole_within(number: &Number, minimum: i64, maximum: i64) -> bool {
    match number.as_i64() {
        Some(whole) => (minimum..=maximum).contains(&whole),
        // Such as 3.0 and 1e3, which only the library can compare exactly.
        None => {
            let range = json!({"type": "integer", "minimum": minimum, "maximum": maximum});
            jsonschema::is_valid(&range, &Value::Number(number.clone()))
        }
    }
}

/// The name of the unknown format, if that is why a schema was refused.
pub(crate) fn unknown_in(fault: &ValidationError) -> Option<String> {
    let is_about_format = fault.to_string().starts_with("Unknown format");
    fault.instance().as_str().filter(|_| is_about_format).map(str::to_owned)
}

/// The known format that differs from `name` only in case and punctuation.
pub(crate) fn meant_by(name: &str) -> Option<String> {
    let letters = |name: &str| name.replace(['-', '_', ' '], "").to_lowercase();
    let standard = jsonschema::options();
    let mut known = standard.known_formats(Draft::Draft202012).into_iter();
    known.find(|known| letters(known) == letters(name)).map(str::to_owned)
}
