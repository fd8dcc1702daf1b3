//! What the flow file asks of a node with `partition-by` or `event-time`, and what sources and the
//! flow tell each other about it.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::{Feeder, Input};

/// A node's `partition-by` and `event-time`, apart from their filters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keying {
    /// Whether `partition-by` is a filter, which gives each record a partition value.
    pub has_values: bool,
    pub transport: Transport,
    pub event_time: Option<EventTime>,
    /// The node's `from`, in the order written.
    pub inputs: Vec<Input>,
    /// Where the lanes that reach the node begin.
    pub feeders: Vec<Feeder>,
    /// Says in words how records are divided among the node's lanes. State that was stored under one
    /// fingerprint is of no use under another.
    pub fingerprint: Arc<str>,
}

impl Keying {
    /// The fingerprint of a node whose records stay in their lanes, as they do by default.
    pub const BY_LANE: &str = "lane";
}

/// How a record gets to the lane of its partition value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// It stays in its lane, because there is only one or `partition-by` is `lane`.
    SameLane,
    /// All lanes send their packs through the data directory, into one lane.
    Local,
    /// Sources write the packs in their transactions, and another source reads them.
    Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventTime {
    /// How far a lane's mark stays behind its highest time.
    pub grace: Duration,
    /// How far it stays behind a mark that an earlier node has passed on.
    pub passed_grace: Duration,
    /// How long a lane must have been quiet to be left out of the node's mark.
    pub idle: Duration,
    /// Whether the plugin has asked for mark ticks.
    pub takes_ticks: bool,
    /// How far the mark that the node passes on stays behind its own.
    pub lag: Duration,
}

/// Says that the flow file does not have this node, which does part of the work of another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub owner: Arc<str>,
    pub kind: PartKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartKind {
    /// Takes each lane's records in source order, runs the filters and keeps the lane's mark.
    Input,
    /// The source whose records are the packs that `Input` has sent.
    Crossing,
    /// Turns packs into records again, and keeps the marks of all the lanes that send.
    Unpack,
}

impl PartKind {
    /// The name of this part of a node. No node in a flow file can have it.
    pub fn name(self, owner: &str) -> Arc<str> {
        format!("{owner} ({})", self.word()).into()
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Crossing => "crossing",
            Self::Unpack => "unpack",
        }
    }

    /// The owner and the kind of the part with this name, or `None` if the name is no part's.
    pub fn parse(name: &str) -> Option<(&str, Self)> {
        let (owner, word) = name.strip_suffix(')')?.split_once(" (")?;
        let mut kinds = [Self::Input, Self::Crossing, Self::Unpack].into_iter();
        Some((owner, kinds.find(|kind| kind.word() == word)?))
    }
}

/// The name by which users know a node. A part goes by its owner's name, and the durable queue of an
/// input part by that of its owner's queue.
pub fn shown_name(name: &str) -> Cow<'_, str> {
    match (PartKind::parse(name), name.strip_suffix(" (input) (queue)")) {
        (Some((owner, _)), _) => owner.into(),
        (None, Some(owner)) => format!("{owner} (queue)").into(),
        (None, None) => name.into(),
    }
}

/// Records and a mark on their way from one lane to one partition of a node's crossing. Packs that
/// are joined end to end can be read as one record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pack {
    /// The node that has the `partition-by`.
    pub node: Arc<str>,
    pub partition: u32,
    pub bytes: Bytes,
}

impl Pack {
    /// Whether these are enough to be worth a transaction. Waiting for more would only take memory.
    pub fn are_many<'a>(packs: impl Iterator<Item = &'a Self>) -> bool {
        packs.map(|pack| pack.bytes.len()).sum::<usize>() >= 1 << 20
    }
}

/// What a lane must know of a crossing to send packs to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CrossingShape {
    pub partitions: u32,
    /// The most bytes that one pack may have.
    pub largest_pack: usize,
}

/// Lanes that a source has on all hosts together, such as the partitions of a topic. The source names
/// each of them `name/index`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    pub name: Arc<str>,
    /// For each lane, the position at which this run stops reading it, if there is one.
    pub ends: Vec<Option<u64>>,
}
