//! The name that a lane's state and stored records are kept under.

use std::fmt;
use std::sync::Arc;

/// Names a lane across runs and hosts, as `events/orders/3` does: the source, and then what the
/// source calls the lane. A source with one lane adds nothing to its own name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneName {
    text: Arc<str>,
    source_length: usize,
}

impl LaneName {
    pub fn new(source: &str, own: &str) -> Self {
        let text = if own.is_empty() { source.into() } else { format!("{source}/{own}").into() };
        Self { text, source_length: source.len() }
    }

    /// Reads the text that the data directory keeps. No node's name has a slash.
    pub fn from_stored(text: &str) -> Self {
        let (source, own) = text.split_once('/').unwrap_or((text, ""));
        Self::new(source, own)
    }

    /// The node that reads the lane.
    pub fn source(&self) -> &str {
        &self.text[..self.source_length]
    }

    /// The name as it is shown and stored.
    pub fn text(&self) -> &Arc<str> {
        &self.text
    }
}

impl fmt::Display for LaneName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_as_it_is_stored() {
        for (own, text) in [("", "events"), ("orders/3", "events/orders/3")] {
            let name = LaneName::new("events", own);
            assert_eq!((name.source(), &**name.text()), ("events", text));
            assert_eq!(LaneName::from_stored(text), name);
        }
    }
}
