//! Joins the data directory to a running flow.
//!
//! Sinks put records into durable queues and the failure store, and one thread, the [`reader`],
//! brings back whatever waits on disk: a durable queue's records, and failures that a command has
//! replayed.

mod committer;
mod held;
mod logged;
mod provisional;
mod reader;
mod sinks;

use std::collections::BTreeSet;
use std::sync::Arc;

use headrace_connector::Bookmarks;
use headrace_core::{HostFault, LaneName};
use headrace_store::NodeBookmarks;
pub(crate) use provisional::Provisional;
pub(crate) use reader::start;
pub(crate) use sinks::{DurableQueue, FailureStore};

/// The records of one lane that wait on disk for one node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueKey {
    pub node: Arc<str>,
    pub lane: LaneName,
}

impl QueueKey {
    pub fn new(node: &Arc<str>, lane: &LaneName) -> Self {
        Self { node: node.clone(), lane: lane.clone() }
    }
}

/// What has changed on disk since the reader last looked. A run does not end while there is any.
#[derive(Default)]
pub(crate) struct News {
    grown: BTreeSet<QueueKey>,
    /// A command has replayed or dropped failures.
    signalled: bool,
    /// A lane that logs state has come to the end of its input, and waits for the reader to end it.
    is_end_due: bool,
}

impl News {
    pub fn note_growth(&mut self, queues: impl IntoIterator<Item = QueueKey>) {
        self.grown.extend(queues);
    }

    pub fn note_end_due(&mut self) {
        self.is_end_due = true;
    }

    pub fn is_empty(&self) -> bool {
        self.grown.is_empty() && !self.signalled && !self.is_end_due
    }
}

pub(crate) struct StoredBookmarks(pub NodeBookmarks);

impl Bookmarks for StoredBookmarks {
    fn load(&self) -> Result<Vec<(String, Vec<u8>)>, HostFault> {
        self.0.load()
    }

    fn save(&self, changes: &[(String, Option<Vec<u8>>)]) -> Result<(), HostFault> {
        self.0.save(changes)
    }

    fn note(&self, changes: &[(String, Option<Vec<u8>>)]) -> Result<(), HostFault> {
        self.0.note(changes)
    }
}
