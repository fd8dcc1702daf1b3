//! What a trace is made of.

use std::time::Duration;

use headrace_core::Time;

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
}

/// NiFi's types, and two for what it does not record.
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
        }
    }
}

/// Why nothing follows an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// A sink wrote it.
    Written,
    Dropped,
    InFailureStore,
    InDurableQueue,
    /// It became part of the flowfile that the event with this index made.
    Merged(usize),
    /// It reached this node, and no more is known: it is still there, or the host stopped.
    Unfinished,
}
