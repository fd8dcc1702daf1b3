//! What a trace is made of.

use std::time::Duration;

use headrace_core::{FlowFileId, Origin, Time};

/// What provenance knows of one record. It has no events if the record is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    /// Each comes before those that follow from it. A record that was read more than once has a
    /// root for each time.
    pub events: Vec<Event>,
    /// If the first event is a merge, the records that went into it, in the order of their reading.
    pub merged_from: Vec<Reading>,
    /// Branches that do not lead to the wanted flowfile were left out.
    pub is_partial: bool,
}

/// One time that a source read a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub flowfile: FlowFileId,
    pub origin: Option<Origin>,
}

/// Something that happened to a flowfile in a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// The index of the event that led to this one.
    pub after: Option<usize>,
    /// `None` only with [`End::Unfinished`].
    pub at: Option<Time>,
    pub node: String,
    /// The digest of the plugin that ran.
    pub plugin: Option<String>,
    pub types: Vec<EventType>,
    /// Where it was received from or sent to.
    pub uri: Option<String>,
    /// Where the node sent it.
    pub relationship: Option<String>,
    /// With a fork, which child this is, counting from 1, and of how many.
    pub fork: Option<(usize, usize)>,
    /// With a join, the number of parents.
    pub joined: Option<usize>,
    /// Its kind and its message.
    pub error: Option<(String, String)>,
    pub attempts: Option<u32>,
    pub penalty: Option<Duration>,
    pub end: Option<End>,
    /// The flowfile that the event made, if it made one.
    pub flowfile: Option<FlowFileId>,
    /// With [`End::InFailureStore`], its id there.
    pub failure: Option<u64>,
}

/// NiFi's types, and three for what it does not record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    Create,
    Receive,
    Send,
    Fork,
    Join,
    Clone,
    Route,
    ContentModified,
    AttributesModified,
    Drop,
    Expire,
    Replay,
    /// It stays queued, penalized.
    Retry,
    /// It went into the data directory.
    Store,
    /// It left its lane for that of its partition value, or came from a lane of another host.
    Cross,
}

impl EventType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Receive => "RECEIVE",
            Self::Send => "SEND",
            Self::Fork => "FORK",
            Self::Join => "JOIN",
            Self::Clone => "CLONE",
            Self::Route => "ROUTE",
            Self::ContentModified => "CONTENT_MODIFIED",
            Self::AttributesModified => "ATTRIBUTES_MODIFIED",
            Self::Drop => "DROP",
            Self::Expire => "EXPIRE",
            Self::Replay => "REPLAY",
            Self::Retry => "RETRY",
            Self::Store => "STORE",
            Self::Cross => "CROSS",
        }
    }
}

/// Why nothing follows an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum End {
    /// A sink wrote it.
    Written,
    Dropped,
    /// A plugin in event time took it in, for an output that a timer makes later.
    InState,
    InFailureStore,
    /// It was replayed or dropped, and provenance was not told which.
    LeftFailureStore,
    InDurableQueue,
    /// It left for the lane of its partition value, and has not been seen to arrive on this host.
    Crossed,
    /// It became part of the flowfile that the event with this index made.
    Merged(usize),
    /// It reached this node, and no more is known: it is still there, or the host stopped.
    Unfinished,
}
