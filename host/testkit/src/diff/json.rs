//! Where two JSON texts differ, by jq's paths, with `[]` for every index.
//!
//! Numbers are compared as they are written and never as floats, so the last digit of a long id counts.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::RawValue;

/// What is nested deeper than this is compared as text.
const MAX_DEPTH: usize = 64;
/// The parts of a record that are not in its JSON.
const OTHER_PATHS: [&str; 8] =
    ["content", "key", "timestamp", "headers", "attributes", "relationship", "outputs", "error"];

type Members<'a> = BTreeMap<String, &'a RawValue>;

/// One place at which two records differ.
pub struct Place {
    pub path: String,
    /// The path without the names that may be a record's data. See [`Place::child`].
    pub discreet_path: String,
}

impl Place {
    pub fn named(path: &str) -> Self {
        Self { path: path.to_owned(), discreet_path: path.to_owned() }
    }

    /// A name is taken for part of a schema, and not for data, if it is an identifier that both
    /// versions have.
    pub fn child(&self, name: &str, is_in_both: bool) -> Self {
        let is_identifier = !name.is_empty()
            && !name.starts_with(|c: char| c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        // The names of headers and attributes often have dots and dashes, and need no quotes.
        let is_json = self.path.is_empty() || self.path.starts_with('.');
        let step = match is_identifier || !is_json {
            true => name.to_owned(),
            false => serde_json::Value::from(name).to_string(),
        };
        let discreet_step = if is_in_both && (is_identifier || !is_json) { &step } else { "*" };
        Self {
            discreet_path: format!("{}.{discreet_step}", self.discreet_path),
            path: format!("{}.{step}", self.path),
        }
    }

    fn items(&self) -> Self {
        let extend = |path: &str| format!("{}[]", if path.is_empty() { "." } else { path });
        Self { path: extend(&self.path), discreet_path: extend(&self.discreet_path) }
    }
}

/// Is told each place that differs, with the value on each side if there is one.
pub type Visit<'a> = dyn FnMut(Place, [Option<&str>; 2]) + 'a;

/// Returns false, and visits nothing, unless both are JSON.
pub fn visit_differences(texts: [&[u8]; 2], visit: &mut Visit) -> bool {
    let [Ok(a), Ok(b)] = texts.map(serde_json::from_slice::<&RawValue>) else { return false };
    walk(Place::named(""), [Some(a), Some(b)], 0, visit);
    true
}

fn walk(place: Place, values: [Option<&RawValue>; 2], depth: usize, visit: &mut Visit) {
    let texts = values.map(|value| value.map(RawValue::get));
    if let [Some(a), Some(b)] = texts {
        if a == b || is_same_scalar(a, b) {
            return;
        }
        if depth < MAX_DEPTH {
            if let [Ok(a), Ok(b)] = [a, b].map(serde_json::from_str::<Members>) {
                for name in a.keys().chain(b.keys()).collect::<BTreeSet<_>>() {
                    let values = [&a, &b].map(|members| members.get(name).copied());
                    let is_in_both = values.iter().all(Option::is_some);
                    walk(place.child(name, is_in_both), values, depth + 1, visit);
                }
                return;
            }
            if let [Ok(a), Ok(b)] = [a, b].map(serde_json::from_str::<Vec<&RawValue>>) {
                for index in 0..a.len().max(b.len()) {
                    let values = [&a, &b].map(|items| items.get(index).copied());
                    walk(place.items(), values, depth + 1, visit);
                }
                return;
            }
        }
    }
    visit(if depth == 0 { Place::named(".") } else { place }, texts);
}

/// Languages differ on what to escape, and on whether to write `1.0` or `1`.
fn is_same_scalar(a: &str, b: &str) -> bool {
    fn plain_number(text: &str) -> &str {
        let has_fraction =
            text.contains('.') && text.bytes().all(|it| it.is_ascii_digit() || b"-.".contains(&it));
        if has_fraction { text.trim_end_matches('0').trim_end_matches('.') } else { text }
    }
    match [a, b].map(serde_json::from_str::<String>) {
        [Ok(a), Ok(b)] => a == b,
        _ => plain_number(a) == plain_number(b),
    }
}

/// Checks the argument of `--ignore`, and spells it as the report would.
pub fn ignored_path(text: &str) -> Result<String, String> {
    let path = text.strip_prefix('$').unwrap_or(text).replace("[*]", "[]");
    let path = if path.starts_with('[') { format!(".{path}") } else { path };
    let is_other = |name: &&str| path.split('.').next() == Some(name);
    if !path.starts_with('.') && !OTHER_PATHS.iter().any(is_other) {
        let others = OTHER_PATHS.join(", ");
        return Err(format!("write a path in the JSON, such as `.{text}`, or one of {others}"));
    }
    let is_unquoted = !path.contains('"');
    if is_unquoted && path.split('[').skip(1).any(|rest| !rest.starts_with(']')) {
        return Err("write `[]`, which stands for every item of an array".to_owned());
    }
    Ok(path)
}

/// Whether `path` is one of the `ignored`, or lies within one.
pub fn is_ignored(path: &str, ignored: &[String]) -> bool {
    ignored.iter().any(|ignored| match ignored.as_str() {
        "." | "content" => path.starts_with('.') || path == "content",
        _ => (path.strip_prefix(ignored.as_str()))
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '['])),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(a: &str, b: &str) -> Vec<String> {
        let mut paths = Vec::new();
        let visit: &mut Visit = &mut |place, _| paths.push(place.path);
        assert!(visit_differences([a.as_bytes(), b.as_bytes()], visit));
        paths
    }

    #[test]
    fn spelling_is_no_difference() {
        let (a, b) = (r#"{"a":1.50,"b":["é",10.0]}"#, r#" {"b": ["\u00e9", 10], "a": 1.5}"#);
        assert_eq!(paths(a, b), [""; 0]);
    }

    #[test]
    fn each_difference_has_its_path() {
        let a = r#"{"id":90071992547409931,"items":[{"n":1},{"n":2}],"a b":10,"gone":null}"#;
        let b = r#"{"id":90071992547409932,"items":[{"n":1},{"n":3},4],"a b":100}"#;
        assert_eq!(paths(a, b), [r#"."a b""#, ".gone", ".id", ".items[].n", ".items[]"]);
        assert_eq!(paths("[1]", "[2]"), [".[]"]);
        assert_eq!(paths("1", "\"1\""), ["."]);
    }

    #[test]
    fn deep_nesting_does_not_overflow_the_stack() {
        let nested = |leaf| format!("{}{leaf}{}", "[".repeat(5000), "]".repeat(5000));
        assert_eq!(paths(&nested(1), &nested(2)).len(), 1);
    }

    #[test]
    fn an_ignored_path_covers_what_lies_within_it_and_nothing_else() {
        let ignored = ["$.at", ".items[*].id", "headers"].map(|it| ignored_path(it).unwrap());
        for path in [".at", ".at.day", ".at[]", ".items[].id", "headers.trace"] {
            assert!(is_ignored(path, &ignored), "{path}");
        }
        for path in [".attempt", ".items[]", ".headers", "key"] {
            assert!(!is_ignored(path, &ignored), "{path}");
        }
        assert!(ignored_path("at").is_err() && ignored_path(".items[0]").is_err());
    }
}
