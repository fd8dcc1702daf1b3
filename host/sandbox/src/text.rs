//! Making a guest's text safe to show.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::ensure;
use serde_json::Value;

/// Begins each line after the first, so that none can pass for a line of the host's.
const MARGIN: &str = "  | ";
const MASK: &str = "<secret>";
const MAX_NAME: usize = 200;
/// A shorter line of a longer secret, such as a brace, tells nothing by itself.
const MIN_FRAGMENT: usize = 4;

/// Makes text from outside safe for a log or a terminal. Control characters, and those that
/// reorder text, are written as escapes, and each line after the first gets a margin. Doing it
/// twice changes nothing.
pub fn sanitize(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for (number, mut line) in text.lines().enumerate() {
        if number > 0 {
            safe.push('\n');
            safe.push_str(MARGIN);
            line = line.strip_prefix(MARGIN).unwrap_or(line);
        }
        for character in line.chars() {
            if is_control(character) && character != '\t' {
                safe.extend(character.escape_default());
            } else {
                safe.push(character);
            }
        }
    }
    safe
}

fn is_control(character: char) -> bool {
    let moves_text = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_control() || moves_text
}

/// A name has to match as well as print, so it is refused where other text is sanitized.
pub(crate) fn check_name(name: &str) -> anyhow::Result<()> {
    ensure!(!name.is_empty(), "it is empty");
    ensure!(name.len() <= MAX_NAME, "it is longer than {MAX_NAME} bytes");
    ensure!(!name.chars().any(is_control), "{name:?} has a control character");
    Ok(())
}

/// The values of a node's secret properties, in the spellings that a careless plugin prints.
#[derive(Default)]
pub(crate) struct Secrets(BTreeSet<String>);

impl Secrets {
    pub fn add(&mut self, value: &Value) {
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Number(number) => self.add_text(&number.to_string()),
            Value::String(text) => self.add_text(text),
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(entries) => entries.values().for_each(|item| self.add(item)),
        }
    }

    fn add_text(&mut self, text: &str) {
        let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
        let in_query: String = url::form_urlencoded::byte_serialize(text.as_bytes()).collect();
        let spellings = [
            text.trim().to_owned(),
            unquoted(Value::from(text).to_string()),
            unquoted(format!("{text:?}")),
            in_query.replace('+', "%20"),
            in_query,
        ];
        self.0.extend(spellings.into_iter().filter(|spelling| !spelling.trim().is_empty()));
        // Output is logged line by line.
        let lines = text.lines().map(str::trim).filter(|line| line.len() >= MIN_FRAGMENT);
        self.0.extend(lines.map(str::to_owned));
    }

    /// How far past a cut one must look, to know that it does not fall inside a secret.
    pub fn reach(&self) -> usize {
        self.0.iter().map(String::len).max().unwrap_or(0)
    }

    /// The first `limit` bytes of a guest's text, without secrets and sanitized.
    pub fn clean(&self, text: &str, limit: usize) -> String {
        let cut = text.floor_char_boundary(limit);
        let searched = &text[..text.ceil_char_boundary(cut + self.reach())];
        let mut found: Vec<_> = (self.0.iter())
            .flat_map(|secret| searched.match_indices(secret.as_str()))
            .map(|(start, secret)| start..start + secret.len())
            .filter(|place| place.start < cut)
            .collect();
        found.sort_by_key(|place| (place.start, Reverse(place.end)));

        let (mut masked, mut done) = (String::new(), 0);
        for place in found {
            if place.start >= done {
                masked.extend([&text[done..place.start], MASK]);
            }
            done = done.max(place.end);
        }
        masked.push_str(&text[done.min(cut)..cut]);
        if done.max(cut) < text.len() {
            masked.push_str("...");
        }
        sanitize(&masked)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secrets(value: Value) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add(&value);
        secrets
    }

    #[test]
    fn escape_codes_and_line_ends_lose_their_power() {
        let safe = sanitize("a\x1b[2J\u{9b}\u{202e}\rb\tü\r\nERROR forged\n");
        assert_eq!(safe, "a\\u{1b}[2J\\u{9b}\\u{202e}\\rb\tü\n  | ERROR forged");
        assert_eq!(sanitize(&safe), safe);
    }

    #[test]
    fn a_secret_is_masked_however_it_is_quoted() {
        let secrets = secrets(json!({"password": "p\"w d/1", "pins": [4711]}));
        let text = r#"p"w d/1 "p\"w d/1" ?p=p%22w+d%2F1 p%22w%20d%2F1 4711"#;
        assert_eq!(
            secrets.clean(text, 100),
            r#"<secret> "<secret>" ?p=<secret> <secret> <secret>"#
        );
    }

    #[test]
    fn no_part_of_a_secret_survives_a_cut_an_overlap_or_a_line_break() {
        assert_eq!(secrets(json!("hunter2")).clean("is hunter2 ok", 6), "is <secret>...");
        assert_eq!(secrets(json!(["abcd", "cdef"])).clean("xabcdefx", 100), "x<secret>x");
        assert_eq!(secrets(json!("BEGIN\nMIIEvQ\nEND\n")).clean("MIIEvQ", 100), "<secret>");
    }

    #[test]
    fn an_empty_secret_masks_nothing_and_a_cut_keeps_characters_whole() {
        assert_eq!(secrets(json!("")).clean("aüb", 2), "a...");
    }
}
