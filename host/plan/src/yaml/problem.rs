//! What is wrong, where, and what to do about it.

use std::fmt::{self, Display};
use std::ops::Range;

use serde::de;

/// [`Document::explain`](super::Document::explain) shows one with its place in the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub message: String,
    pub help: Option<String>,
    /// Bytes of the file.
    pub span: Option<Range<usize>>,
    /// Whether it may pass with no change to the file, as a registry's outage does.
    pub is_transient: bool,
}

impl Problem {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), help: None, span: None, is_transient: false }
    }

    /// `name` is none of the `known` ones. `what` is a noun, such as "key".
    pub fn unknown(what: &str, name: &str, known: &[impl AsRef<str>]) -> Self {
        Self::new(format!("unknown {what} `{name}`")).suggest(name, known)
    }

    /// Helps with the nearest of the `known` names, or with all of them if none is near.
    pub fn suggest(self, name: &str, known: &[impl AsRef<str>]) -> Self {
        let name = name.to_lowercase();
        let likeness = |known: &str| {
            let known = known.to_lowercase();
            let contained =
                name.len().min(known.len()) > 2 && (known.contains(&name) || name.contains(&known));
            let likeness = strsim::normalized_damerau_levenshtein(&name, &known);
            if contained { likeness.max(0.6) } else { likeness }
        };
        let scored = known.iter().rev().map(|known| (likeness(known.as_ref()), known.as_ref()));
        match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((likeness, nearest)) if likeness >= 0.6 => {
                self.help(format!("did you mean `{nearest}`?"))
            }
            Some(_) => self.help(format!("expected {}", Self::either(known))),
            None => self.help("there are none"),
        }
    }

    /// "`a`, `b` or `c`"
    pub fn either(names: &[impl AsRef<str>]) -> String {
        let names: Vec<_> = names.iter().map(|name| format!("`{}`", name.as_ref())).collect();
        match names.split_last() {
            Some((last, others)) if !others.is_empty() => {
                format!("{} or {last}", others.join(", "))
            }
            _ => names.concat(),
        }
    }

    pub fn help(self, help: impl Display) -> Self {
        Self { help: Some(help.to_string()), ..self }
    }

    /// Gives it a place, unless it has one: the innermost is the most exact.
    pub fn at(self, span: &Range<usize>) -> Self {
        Self { span: self.span.or_else(|| Some(span.clone())), ..self }
    }

    /// Says what the problem is about, before its message.
    pub fn about(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "\n  = help: {help}"))
    }
}

impl std::error::Error for Problem {}

impl de::Error for Problem {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }

    /// Leaves out what was found, which may be a password in the wrong place.
    fn invalid_type(_: de::Unexpected, expected: &dyn de::Expected) -> Self {
        Self::new(format!("expected {expected}"))
    }

    fn invalid_value(found: de::Unexpected, expected: &dyn de::Expected) -> Self {
        Self::new(match found {
            de::Unexpected::Unsigned(0) => "`0` is too small: the least is 1".to_owned(),
            de::Unexpected::Unsigned(number) => format!("`{number}` is too large"),
            de::Unexpected::Signed(number) => format!("`{number}` is out of range"),
            _ => format!("expected {expected}"),
        })
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Self::unknown("value", variant, expected)
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        Self::unknown("key", field, expected)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(format!("the key `{field}` is missing"))
    }
}
