//! Reading back what a `failures` sink has written, for `headrace failures`.
//!
//! Dead letters stay where they are, so their place also keeps a list of those that are *handled*, which
//! every host sees. No step can span that list and a data directory. So a replay first *claims* its
//! letters, then queues those that no earlier claim has, and then settles the claim.

use std::fmt;
use std::str::FromStr;

use headrace_core::{Batch, Time};
use serde::{Deserialize, Serialize};

/// A sink's dead letters, as they were when it was opened. Later ones are not seen, so a replayed
/// record that fails again is not met twice.
pub trait DeadLetters {
    /// What users call the place, such as a topic's name.
    fn name(&self) -> &str;

    /// The committed letters of any flow, oldest first, handled or not. With `ids`, it may leave out others.
    fn read(&self, ids: &[LetterId]) -> anyhow::Result<LetterStream>;

    /// Whether the letter has been dropped, or belongs to a claim that has not been released.
    fn is_handled(&self, id: LetterId) -> bool;

    /// How many letters belong to claims that are not settled.
    fn unsettled(&self) -> u64;

    /// Claims letters under a name that no other claim has. Returns those that were not handled
    /// already. After an error the claim may have been made all the same.
    fn claim(&self, claim: &str, ids: &[LetterId]) -> anyhow::Result<Vec<LetterId>>;

    /// It may be repeated, and a claim may be released even if it was never made.
    fn settle(&self, claim: &str, outcome: ClaimOutcome) -> anyhow::Result<()>;

    /// Marks letters as handled, with no replay.
    fn discard(&self, ids: &[LetterId]) -> anyhow::Result<()>;
}

pub type LetterStream = Box<dyn Iterator<Item = anyhow::Result<DeadLetter>>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimOutcome {
    /// The letters are in a data directory, and stay handled.
    Queued,
    /// They are in none, and another claim may have them.
    Released,
}

pub struct DeadLetter {
    pub id: LetterId,
    /// When it was written.
    pub at: Time,
    /// One record, as it failed, with its `error.*` attributes and its sensitivity.
    pub record: Batch,
    /// Headrace 0.1.0 did not write this.
    pub sender: Option<Sender>,
}

/// Where a dead letter lies. It is written as `PARTITION@OFFSET`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LetterId {
    pub partition: u32,
    pub offset: u64,
}

/// The flow and the lane in which a record failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sender {
    #[serde(flatten)]
    pub flow: FlowIdentity,
    pub lane: String,
}

/// What tells one flow's dead letters from another's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FlowIdentity {
    #[serde(rename = "flow")]
    pub name: String,
    /// The [groups](crate::SourceConnector::group) of its sources.
    pub groups: Vec<String>,
}

impl FlowIdentity {
    /// A group belongs to one flow, and outlasts a change of its name. So names count only if one of the
    /// two flows has no group.
    pub fn is_same_flow(&self, other: &Self) -> bool {
        if self.groups.is_empty() || other.groups.is_empty() {
            return self.name == other.name;
        }
        self.groups.iter().any(|group| other.groups.contains(group))
    }
}

impl fmt::Display for LetterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.partition, self.offset)
    }
}

impl FromStr for LetterId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (partition, offset) = text.split_once('@').unwrap_or((text, ""));
        Ok(Self { partition: partition.parse()?, offset: offset.parse()? })
    }
}
