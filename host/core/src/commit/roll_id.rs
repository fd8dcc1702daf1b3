//! The name of a roll, by which whoever owns a lane tells what to do with the files that are staged.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Time;

/// Names the files that one cut commits.
///
/// The rolls that are committed in one place, such as a partition's offset, form a *chain*. Two hosts
/// may each stage a roll with the next number, and at most one of the two is committed. No roll is
/// staged until the one before it has been published.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RollId {
    /// The millisecond in which the chain began, and 48 random bits. So names sort by age.
    chain: u128,
    number: u64,
    random: u32,
}

impl RollId {
    /// The start of a new chain. It has no files, and must be committed before the next is staged.
    pub fn first(system_time: Time, random: u64) -> Self {
        let chain = (system_time.as_millis() as u128) << 48 | u128::from(random >> 16);
        Self { chain, number: 0, random: 0 }
    }

    pub fn next(self, random: u32) -> Self {
        Self { number: self.number + 1, random, ..self }
    }

    pub fn follows(self, earlier: Self) -> bool {
        earlier.next(self.random) == self
    }

    /// Whether nothing that is staged under `other` is needed once this roll is committed and
    /// published. That stays true for ever, so even a host that has lost the lane may act on it.
    pub fn supersedes(self, other: Self) -> bool {
        self.chain == other.chain && other.number <= self.number
    }

    /// The roll that a file's name begins with.
    pub fn of_name(name: &str) -> Option<Self> {
        let mut fields = name.split(['-', '.']);
        let chain = fields.next().filter(|chain| chain.len() == 24)?;
        Some(Self {
            chain: u128::from_str_radix(chain, 16).ok()?,
            number: fields.next()?.parse().ok()?,
            random: u32::from_str_radix(fields.next()?, 16).ok()?,
        })
    }
}

impl fmt::Display for RollId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:024x}-{:010}-{:08x}", self.chain, self.number, self.random)
    }
}

impl FromStr for RollId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::of_name(text).ok_or("this is not the name of a roll")
    }
}

impl From<RollId> for String {
    fn from(roll: RollId) -> Self {
        roll.to_string()
    }
}

impl TryFrom<String> for RollId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
