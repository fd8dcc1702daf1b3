//! Committing outputs, state and offsets together.
//!
//! A source that has a changelog, or whose flow is exactly-once, turns each lane's progress into
//! [`Cut`]s, and a thread of its own commits them in Kafka transactions. Every transaction carries
//! the offsets of its cuts, so the group refuses that of a member which has lost the partition.
//!
//! An aborted transaction is tried again as it is, as long as its lanes are still ours. The source
//! rewinds only when the outcome is unknown, or when a record must take another way.

pub mod changelog;
mod cuts;
mod producer;
mod reader;
mod restore;
mod staging;
mod sweep;
mod worker;

use std::sync::Arc;
use std::time::UNIX_EPOCH;

pub use cuts::{Next, Transactions};
use headrace_core::{Batch, LaneId, Scope, Writes};
pub use restore::Restorer;
pub use staging::{Staging, StagingSink};

use super::PartitionId;
use crate::Template;

/// What one lane did up to an offset.
struct Cut {
    lane: LaneId,
    partition: PartitionId,
    offset: u64,
    outputs: Vec<Output>,
    writes: Vec<Writes>,
}

/// Records that a sink has staged.
struct Output {
    sink: Arc<str>,
    topic: Arc<Template>,
    batch: Batch,
}

impl Cut {
    fn weight(&self) -> usize {
        let writes = self.writes.iter().flat_map(|writes| &writes.writes);
        let writes = writes
            .map(|write| 128 + write.key.len() + write.value.as_ref().map_or(0, |it| it.len()));
        self.outputs.iter().map(|output| output.batch.weight()).chain(writes).sum()
    }
}

fn scope(node: &str, input: &PartitionId) -> Scope {
    Scope { node: node.into(), lane: input.to_string().into() }
}

fn now_ms() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
