//! Shortening an error message for a row, a condition or a cause.

/// The one line that says what an error is. In a crash's output that is seldom the first.
pub fn gist(message: &str) -> String {
    let lines = message.lines().map(|line| line.strip_prefix("  | ").unwrap_or(line));
    let lines: Vec<_> = lines.collect();
    let of_crash = |index: usize| {
        let (line, mut later) = (lines[index], lines[index + 1..].iter());
        if let Some((_, place)) = line.split_once(" panicked at ") {
            Some(format!("{} (panicked at {})", later.next()?, place.trim_end_matches(':')))
        } else if line.ends_with("Traceback (most recent call last):") {
            later.find(|line| !line.starts_with(' ')).map(ToString::to_string)
        } else {
            line.starts_with("panic: ").then(|| line.to_owned())
        }
    };
    (0..lines.len()).rev().find_map(of_crash).unwrap_or_else(|| match lines[..] {
        [first, second, ..] if first.ends_with(':') => format!("{first} {}", second.trim()),
        [first, ..] => first.to_owned(),
        [] => String::new(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gist_of_a_crash_is_its_message() {
        for (output, wanted) in [
            (
                "a warning\nthread '<unnamed>' (1) panicked at src/lib.rs:6:3:\nno such user",
                "no such user (panicked at src/lib.rs:6:3)",
            ),
            (
                "Traceback (most recent call last):\n  File \"p.py\", line 4\n    1 / n\nKeyError: 'id'",
                "KeyError: 'id'",
            ),
            ("a warning\npanic: nil map\ngoroutine 1 [running]:\nmain.run()", "panic: nil map"),
            ("the server said:\nbusy\nand more", "the server said: busy"),
            ("stack overflow\nin recurse", "stack overflow"),
        ] {
            assert_eq!(gist(&output.replace('\n', "\n  | ")), wanted);
        }
    }
}
