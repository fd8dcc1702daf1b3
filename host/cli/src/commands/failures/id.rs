//! What the commands call a failure.

use std::fmt;
use std::str::FromStr;

use headrace_connector::dead_letters::LetterId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Id {
    Stored(u64),
    Letter(LetterId),
}

impl Id {
    pub fn stored(&self) -> Option<u64> {
        if let Self::Stored(id) = *self { Some(id) } else { None }
    }

    pub fn letter(&self) -> Option<LetterId> {
        if let Self::Letter(id) = *self { Some(id) } else { None }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stored(id) => id.fmt(f),
            Self::Letter(id) => id.fmt(f),
        }
    }
}

impl FromStr for Id {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = text.parse().map(Self::Stored).or_else(|_| text.parse().map(Self::Letter));
        id.map_err(
            |_| "an id is a number, or PARTITION@OFFSET for a dead letter, as `list` shows it",
        )
    }
}
