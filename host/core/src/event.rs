//! What the flow has to tell: to the log, to metrics and to provenance.

use std::sync::Arc;
use std::time::Duration;

use crate::{Barrier, FlowFileId, HostFault, Origin, RecordError, Rollback, Score, Step};

#[derive(Clone, Debug)]
pub enum Event {
    Step(Step),
    Trouble(Trouble),
    /// How many more records one session failed or penalized for errors than it told of.
    Untold {
        node: Arc<str>,
        failed: usize,
        penalized: usize,
    },
    /// The node has begun to wait for something, or for something else than before.
    Waiting {
        node: Arc<str>,
        reason: Arc<str>,
    },
    /// The node that was waiting has settled a record.
    Resumed {
        node: Arc<str>,
    },
    Backoff {
        node: Arc<str>,
        duration: Duration,
    },
    /// So many records in a row have trapped that the plugin is taken to be at fault.
    Broken {
        node: Arc<str>,
        records: u32,
        error: RecordError,
    },
    /// A record has got through a broken plugin.
    Recovered {
        node: Arc<str>,
    },
    /// The node runs its previous version again, which has this plugin. `error` is one of those
    /// for which the new version was withdrawn.
    RolledBack {
        node: Arc<str>,
        rollback: Rollback,
        plugin: Option<Arc<str>>,
        error: Option<RecordError>,
    },
    /// The previous version does better than the new one and may not take over, so the node is broken.
    FailedProbation {
        node: Arc<str>,
        score: Score,
        barrier: Barrier,
        error: Option<RecordError>,
    },
    Fault {
        node: Arc<str>,
        fault: HostFault,
    },
    /// An edit has made the node one that sensitive records can reach, so its earlier errors may
    /// quote what is sensitive now.
    BecameSensitive {
        node: Arc<str>,
    },
    /// All the records of one arrival have finished, this long after they were read.
    Finished {
        records: usize,
        latency: Duration,
    },
}

/// An error, and what the flow did about it. A session tells of its first few only.
#[derive(Clone, Debug)]
pub struct Trouble {
    pub node: Arc<str>,
    pub error: RecordError,
    /// Of the first record.
    pub origin: Option<Origin>,
    /// The first record, as provenance knows it.
    pub flowfile: Option<FlowFileId>,
    pub records: usize,
    pub consequence: Consequence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consequence {
    /// The batch is offered again in parts, to find the record at fault. With no records, a
    /// checkpoint had covered them all.
    Narrowing,
    /// `held` says that `hold`, or a broken plugin, keeps it from ever going to `failure`.
    Retry {
        attempts: u32,
        penalty: Duration,
        held: bool,
    },
    Failed {
        attempts: u32,
    },
    TickDropped,
}
