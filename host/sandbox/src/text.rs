//! Making a guest's text safe to show.

use anyhow::ensure;
use icu_properties::props::{
    BinaryProperty, DefaultIgnorableCodePoint, JoinControl, VariationSelector,
};

/// Begins each line after the first, so that none can pass for a line of the host's.
const MARGIN: &str = "  | ";
const MAX_NAME: usize = 200;

/// Makes text from outside safe for a log or a terminal. Control characters, invisible ones and
/// those that reorder text are written as escapes, and each line after the first gets a margin.
/// Doing it twice changes nothing.
pub fn sanitize(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for (number, mut line) in text.lines().enumerate() {
        if number > 0 {
            safe.push('\n');
            safe.push_str(MARGIN);
            line = line.strip_prefix(MARGIN).unwrap_or(line);
        }
        for character in line.chars() {
            if (is_control(character) && character != '\t') || is_invisible(character) {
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

/// Characters that change a value and cannot be seen in it. Joiners and variation selectors do not
/// count, because emoji and some scripts are spelt with them.
fn is_invisible(character: char) -> bool {
    DefaultIgnorableCodePoint::for_char(character)
        && !JoinControl::for_char(character)
        && !VariationSelector::for_char(character)
}

/// A name has to match as well as print, so it is refused where other text is sanitized.
pub(crate) fn check_name(name: &str) -> anyhow::Result<()> {
    ensure!(!name.is_empty(), "it is empty");
    ensure!(name.len() <= MAX_NAME, "it is longer than {MAX_NAME} bytes");
    ensure!(!name.chars().any(is_control), "{name:?} has a control character");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_and_line_ends_lose_their_power() {
        let safe = sanitize("a\x1b[2J\u{9b}\u{202e}\rb\tü\r\nERROR forged\n");
        assert_eq!(safe, "a\\u{1b}[2J\\u{9b}\\u{202e}\\rb\tü\n  | ERROR forged");
        assert_eq!(sanitize(&safe), safe);
        assert_eq!(sanitize("a\u{ad}\u{3164}\u{e0041}"), "a\\u{ad}\\u{3164}\\u{e0041}");
        assert_eq!(sanitize("❤\u{fe0f}\u{200d}🔥"), "❤\u{fe0f}\u{200d}🔥");
    }
}
