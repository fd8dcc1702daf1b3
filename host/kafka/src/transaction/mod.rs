//! Committing outputs, state and offsets together.
//!
//! A source that has a changelog, or whose flow is exactly-once, commits its cuts in Kafka
//! transactions, on a thread of its own. Every transaction carries the offsets of its cuts, so the
//! group refuses that of a member which has lost the partition. The protocol is the core's
//! [`Transactions`](headrace_core::Transactions).

mod cache;
pub mod changelog;
mod claim;
mod committer;
mod locate;
mod producer;
mod reader;
mod restore;
mod retention;
mod staging;
mod sweep;
mod upload;
mod worker;

use std::sync::Arc;
use std::time::UNIX_EPOCH;

pub use cache::Cache;
pub use changelog::Changelog;
pub use committer::{Tenure, TransactionalCommitter};
use headrace_core::{Batch, Scope, SealedCut};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerGroupMetadata};
pub use reader::Restored;
pub use restore::Restorer;
pub use staging::{Staging, StagingSink};
pub use upload::{Upload, Uploader};

use super::PartitionId;
use super::offsets::Commit;
use crate::Template;

/// A lane's sealed cut, and where in Kafka its parts go.
struct PartitionCut {
    partition: PartitionId,
    commit: Commit,
    /// The partition of the changelog that the cut's writes go to, if the flow has state.
    log: Option<PartitionId>,
    sealed: Arc<SealedCut<Output>>,
}

/// Records that a sink has staged.
struct Output {
    sink: Arc<str>,
    topic: Arc<Template>,
    batch: Batch,
}

/// The identity that a transaction commits offsets under, unless the member has lost its place.
fn membership(consumer: &BaseConsumer) -> Option<Arc<ConsumerGroupMetadata>> {
    // A member that has lost its place has no id, and the broker lets anyone without one commit.
    // So the order matters: first the identity, then the check that it was still good.
    consumer.group_metadata().filter(|_| !consumer.assignment_lost()).map(Arc::new)
}

fn scope(node: &str, input: &PartitionId) -> Scope {
    Scope { node: node.into(), lane: input.to_string().into() }
}

fn now_ms() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
