//! What happened to records, told once for each session rather than for each record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::{Batch, FlowFileId, Parents, RecordError, Role, Time};

/// The bits of [`Transfer::changes`].
pub mod change {
    pub const CONTENT: u8 = 1;
    /// Attributes, the key, the headers or the timestamp.
    pub const ATTRIBUTES: u8 = 2;
}

/// What one session or one intake did. A session that rolled back makes a step only for its
/// retries and forced events.
#[derive(Clone, Debug)]
pub struct Step {
    /// In the system's time, as are the times in `notes`.
    pub at: Time,
    pub node: Arc<str>,
    pub role: Role,
    pub lane: Arc<str>,
    /// The digest of the plugin that ran.
    pub plugin: Option<Arc<str>>,
    pub transfers: Vec<Transfer>,
    /// Inputs that were settled and have no output. In an input part, they have gone into packs.
    pub removed: Vec<FlowFileId>,
    /// The plugin works in event time, so it has the removed inputs in its state, as a window does.
    pub keeps_inputs: bool,
    pub notes: Vec<(FlowFileId, Note)>,
}

/// The flowfiles that a step sent to one relationship.
#[derive(Clone, Debug)]
pub struct Transfer {
    pub relationship: Arc<str>,
    /// Each gets every flowfile, under the same id. With none, the flowfiles end here.
    pub readers: Arc<[Arc<str>]>,
    pub batch: Batch,
    /// The id of the first row. The others follow it without a gap.
    pub first: FlowFileId,
    /// Empty for records that a source has just read, or that have crossed from another host.
    pub parents: Parents<FlowFileId>,
    /// Empty, or the [`change`] bits of each row.
    pub changes: Vec<u8>,
    /// The rows that the guest penalized.
    pub penalties: BTreeMap<usize, Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    /// The host made this tick.
    Tick,
    /// The record stays queued, penalized. `attempts` counts its tries so far.
    Retry { error: Option<RecordError>, attempts: u32, until: Time },
    /// The record went to `failure`, as a child in one of the step's transfers.
    Failed { error: RecordError, attempts: u32 },
    /// SEND or RECEIVE, by a guest's word.
    Reported { event: &'static str, uri: Arc<str> },
}
