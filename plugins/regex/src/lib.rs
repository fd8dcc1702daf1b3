//! The bundled `regex` plugin.

use headrace_sdk::{Context, Processor, Record, Refusal, Result, SUCCESS, Setup};
use regex::{Regex, bytes};

headrace_sdk::properties! {
    /// Turns a pattern's named groups into a JSON object, or replaces its matches.
    ///
    /// Without `replace`, the first match becomes an object of strings, with `null` for a group that took no part.
    /// A record that does not match is `invalid`. The syntax is that of Rust's `regex` crate: matching takes linear
    /// time, and there is no look-around or back-reference.
    ///
    /// ```yaml
    /// plugin: regex
    /// with:
    ///   pattern: '^(?<client>\S+) "(?<method>[A-Z]+) (?<path>\S+)" (?<status>\d+)'
    /// ```
    struct Config {
        /// The regular expression. `(?i)` at its start ignores case.
        pattern: String,
        /// What to put in place of every match. `$1` and `$name` are groups, and `$$` is a dollar sign. Before a
        /// letter or digit a group needs braces, which a flow file writes as `$${1}st`.
        replace: Option<String>,
    }
}

enum Matcher {
    Extract(Regex),
    Replace(bytes::Regex, String),
}

impl Processor for Matcher {
    type Config = Config;

    fn new(config: Config, _: &mut Setup) -> Result<Self, Refusal> {
        let malformed = |error| format!("`pattern`: {error}");
        if let Some(replacement) = config.replace {
            let pattern = bytes::Regex::new(&config.pattern).map_err(malformed)?;
            check_references(&pattern, &replacement)?;
            return Ok(Self::Replace(pattern, replacement));
        }
        let pattern = Regex::new(&config.pattern).map_err(malformed)?;
        if pattern.capture_names().flatten().next().is_none() {
            return Err(
                r"`pattern` needs a named group, such as (?<id>\d+), unless `replace` is given"
                    .into(),
            );
        }
        Ok(Self::Extract(pattern))
    }

    fn process(&mut self, record: Record) -> Result {
        match self {
            Self::Replace(pattern, with) => {
                record.emit(SUCCESS, pattern.replace_all(record.content(), with.as_bytes()))
            }
            Self::Extract(pattern) => {
                record.emit_with(SUCCESS, |json| extract(pattern, record.text()?, json))?
            }
        };
        Ok(())
    }
}

fn extract(pattern: &Regex, text: &str, json: &mut Vec<u8>) -> Result {
    let groups = pattern.captures(text).or_invalid("the record does not match the pattern")?;
    for name in pattern.capture_names().flatten() {
        json.push(if json.is_empty() { b'{' } else { b',' });
        serde_json::to_writer(&mut *json, name).expect("a string is JSON");
        json.push(b':');
        serde_json::to_writer(&mut *json, &groups.name(name).map(|group| group.as_str()))
            .expect("a string is JSON");
    }
    json.push(b'}');
    Ok(())
}

/// The regex crate would silently put nothing in place of a group that does not exist, as in `$1st`.
fn check_references(pattern: &bytes::Regex, replacement: &str) -> Result<(), Refusal> {
    for reference in Regex::new(r"\$(?:\$|\{([^}]*)\}|([0-9A-Za-z_]+))")?.captures_iter(replacement)
    {
        let Some(group) = reference.get(1).or(reference.get(2)).map(|group| group.as_str()) else {
            continue;
        };
        let numbered = group.parse().is_ok_and(|number: usize| number < pattern.captures_len());
        if !numbered && !pattern.capture_names().any(|name| name == Some(group)) {
            return Err(format!(
                "`replace` names the group `{group}`, which `pattern` does not have"
            )
            .into());
        }
    }
    Ok(())
}

headrace_sdk::export!(Matcher as "regex");
