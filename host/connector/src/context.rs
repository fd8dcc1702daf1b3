//! What a connector is given when it is opened.

use std::any::Any;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use headrace_core::{Blobs, HostFault, MemoryBlobs};

use crate::dead_letters::FlowIdentity;
use crate::{BookmarkChange, Bookmarks};

#[derive(Clone)]
pub struct Context {
    pub node: Arc<str>,
    /// The flow file's folder, which relative paths start from.
    pub base: PathBuf,
    pub bookmarks: Arc<dyn Bookmarks>,
    pub blobs: Arc<dyn Blobs>,
    /// A folder on the data directory's disk, for temporary files that have no name.
    pub scratch: PathBuf,
    pub needs: FlowNeeds,
}

/// What the rest of the flow asks of one connector. A sink is told only of its `transaction` and of
/// `failures_of`, and a source only of what it finds [relevant](crate::SourceConnector::relevant).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FlowNeeds {
    pub flow_name: String,
    /// The stateful nodes at or after a durable queue, whose state stays with that queue.
    pub behind_queues: Vec<Arc<str>>,
    /// The other nodes that keep state for each of the source's lanes.
    pub stateful: Vec<Arc<str>>,
    /// Whether the flow has another source of the same kind.
    pub has_siblings: bool,
    /// It is set if the node takes part in the transactions of an exactly-once flow.
    pub transaction: Option<Transaction>,
    /// Whether the source's lanes carry the marks of a node with `event-time`.
    pub has_marks: bool,
    /// Whether the source's lanes lead to a rolling sink, and so have cuts that name rolls.
    pub has_rolls: bool,
    /// The crossings to which the source's lanes may send packs.
    pub crossings: Vec<Crossing>,
    /// It is set for the source that reads a crossing, in place of what its settings name. Those are a
    /// copy of the settings of the first source that feeds the crossing.
    pub reads: Option<Crossing>,
    /// It is set for a sink that reads a `failure`, whose dead letters must say whose they are.
    pub failures_of: Option<FlowIdentity>,
    /// Whether the source must log [receipts](headrace_core::RECEIPTS) even if it has no state to log,
    /// because its transactions are to commit a replay.
    pub logs_receipts: bool,
}

/// The way by which records get to the lanes of their partition values in one node.
#[derive(Clone, Debug, PartialEq)]
pub struct Crossing {
    /// The node that has the `partition-by`.
    pub node: Arc<str>,
    /// The [home](crate::SourceConnector::crossing_home) that the first feeding source gave.
    pub home: SinkConnection,
    /// The node's [fingerprint](headrace_core::Keying::fingerprint), if it keeps state. A source must
    /// refuse to send over state that it has stored under another.
    pub fingerprint: Option<Arc<str>>,
}

/// The transactions in which each source commits its position together with the sinks' output.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transaction {
    /// For a source, the connection that all those sinks share, if there are any.
    pub sinks: Option<SinkConnection>,
}

/// The settings with which a source can write for a sink. Only the sink's own connector can read
/// them, and the planner only compares them.
#[derive(Clone)]
pub struct SinkConnection {
    settings: Arc<dyn Any + Send + Sync>,
    is_equal: fn(&Self, &Self) -> bool,
}

impl Context {
    /// For a connector that has no data directory, such as one that is opened only to be checked.
    pub fn detached(node: &str, base: &Path, needs: FlowNeeds) -> Self {
        let (bookmarks, blobs) = (Arc::new(NoBookmarks), Arc::new(MemoryBlobs));
        let scratch = std::env::temp_dir();
        Self { node: node.into(), base: base.to_owned(), bookmarks, blobs, scratch, needs }
    }
}

impl SinkConnection {
    pub fn new<T: Any + PartialEq + Send + Sync>(settings: T) -> Self {
        Self { settings: Arc::new(settings), is_equal: |a, b| a.get::<T>() == b.get::<T>() }
    }

    /// Returns `None` if the sink is of another connector.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.settings.downcast_ref()
    }
}

impl PartialEq for SinkConnection {
    fn eq(&self, other: &Self) -> bool {
        (self.is_equal)(self, other)
    }
}

impl fmt::Debug for SinkConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SinkConnection")
    }
}

struct NoBookmarks;

impl Bookmarks for NoBookmarks {
    fn load(&self) -> Result<Vec<(String, Vec<u8>)>, HostFault> {
        Ok(Vec::new())
    }

    fn save(&self, _: &[BookmarkChange]) -> Result<(), HostFault> {
        Ok(())
    }
}
