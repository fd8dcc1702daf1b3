//! Committing outputs, packs, state and offsets together.
//!
//! A source that has a changelog, or whose flow is exactly-once, commits its cuts in Kafka
//! transactions, on a thread of its own. Every transaction carries the offsets of its cuts, so the
//! group refuses that of a member which has lost the partition. The protocol is the core's
//! [`Transactions`](headrace_core::Transactions).

mod committer;
mod faults;
mod outputs;
mod packs;
mod steps;
mod worker;

use std::sync::Arc;

pub use committer::{Tenure, TransactionalCommitter};
use headrace_core::SealedCut;
pub use worker::{Job, Reply};

use crate::PartitionId;
use crate::client::offsets::Commit;

/// A lane's sealed cut, and where in Kafka its parts go.
pub struct PartitionCut {
    pub partition: PartitionId,
    pub commit: Commit,
    /// The partition of the changelog that the cut's writes go to, if the flow has state.
    pub log: Option<PartitionId>,
    pub sealed: Arc<SealedCut>,
}
