//! Places in PostgreSQL's write-ahead log.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A log sequence number: a count of bytes, which is written as in `0/16B3748`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Lsn(pub u64);

/// A record's place among the changes. Transactions are sent in the order of their commits, so places
/// rise, although the LSNs of the changes themselves do not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub commit: Lsn,
    pub index: u64,
}

impl Place {
    /// After every transaction that committed before `lsn`, and before all others.
    pub fn at(lsn: Lsn) -> Self {
        Self { commit: lsn, index: 0 }
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl From<Lsn> for String {
    fn from(lsn: Lsn) -> Self {
        lsn.to_string()
    }
}

impl TryFrom<String> for Lsn {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let number =
            text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
        number.map(Self).ok_or("an LSN that is not like 0/16B3748")
    }
}
