//! Why a value was refused, and where in its record it is.

use std::fmt;

/// It is boxed, because every step of the parser returns it and hardly any has one.
#[derive(Debug)]
pub struct Misfit(Box<Details>);

#[derive(Debug)]
struct Details {
    /// As jq writes it. It grows at its front while the parser unwinds.
    path: String,
    cause: String,
}

impl Misfit {
    #[cold]
    pub fn new(cause: impl Into<String>) -> Self {
        Self(Box::new(Details { path: String::new(), cause: cause.into() }))
    }

    #[cold]
    pub fn of_value(json: &str, column: impl fmt::Display, why: &str) -> Self {
        Self::new(format!("{} does not fit {column}: {why}", excerpt(json)))
    }

    #[cold]
    pub fn in_member(mut self, name: &str) -> Self {
        let is_word = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let name = excerpt(name);
        let step = if is_word { format!(".{name}") } else { format!(".{name:?}") };
        self.0.path.insert_str(0, &step);
        self
    }

    #[cold]
    pub fn in_item(mut self, index: usize) -> Self {
        self.0.path.insert_str(0, &format!("[{index}]"));
        self
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Details { path, cause } if path.is_empty() => f.write_str(cause),
            Details { path, cause } => write!(f, "{path}: {cause}"),
        }
    }
}

/// As much of a text as a message has room for.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}
