//! Writing values into the YAML files that commands export.

/// The JSON text as YAML, which refuses a few characters that JSON need not escape.
pub fn from_json(json: &str) -> String {
    let mut yaml = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                yaml += &format!("\\u{:04x}", u32::from(character));
            }
            _ => yaml.push(character),
        }
    }
    yaml
}

/// The text as a string in double quotes.
pub fn quoted(text: &str) -> String {
    from_json(&serde_json::Value::from(text).to_string())
}
