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

use std::sync::{Arc, Weak};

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
    pub lease: LeaseWatch,
}

/// A partition's cuts may be committed only while its lease exists.
///
/// The group's own check is not enough. A member that loses a partition can get it back with the same
/// id and epoch, and the group would then accept a late transaction of the lane that was withdrawn,
/// whose records the new lane reads again.
#[derive(Default)]
pub struct Lease(Arc<()>);

/// Tells another thread whether a [`Lease`] still exists.
pub struct LeaseWatch(Weak<()>);

impl Lease {
    pub fn watch(&self) -> LeaseWatch {
        LeaseWatch(Arc::downgrade(&self.0))
    }
}

impl LeaseWatch {
    fn is_held(&self) -> bool {
        self.0.upgrade().is_some()
    }
}
