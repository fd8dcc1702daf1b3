//! Whether the group still counts a member's partitions as that member's.
//!
//! librdkafka's own answer, `assignment_lost`, misses one case. If the group has dropped a static
//! member, and the member learns this by asking to join, librdkafka gets a new member id and keeps the
//! old partitions. Another host may have read them meanwhile, and Kafka accepts commits under the new
//! id. So partitions count as owned only under the id with which they were taken.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerGroupMetadata};

use super::native::Handle;

/// How long after a member has lost its id a request with that id may still be answered.
const LATE_ANSWERS: Duration = Duration::from_secs(30);

/// The member's id at the last rebalance, and when it was last found to have changed.
#[derive(Default)]
struct NotedId {
    id: Option<String>,
    changed_at: Option<Instant>,
}

/// Clones share one state.
#[derive(Clone)]
pub struct Ownership {
    consumer: Arc<BaseConsumer>,
    /// The member id with which the partitions were taken. It is `None` while there are none.
    owner: Arc<Mutex<Option<String>>>,
    noted: Arc<Mutex<NotedId>>,
}

impl Ownership {
    pub fn new(consumer: Arc<BaseConsumer>) -> Self {
        Self { consumer, owner: Arc::default(), noted: Arc::default() }
    }

    /// Call this at each rebalance.
    pub fn note_member_id(&self) {
        let (id, mut noted) = (self.member_id(), self.noted.lock());
        if noted.id.replace(id.clone()).is_some_and(|before| before != id) {
            noted.changed_at = Some(Instant::now());
        }
    }

    /// Whether the member has lost its id lately, even if it has joined again since.
    pub fn was_just_dropped(&self) -> bool {
        self.note_member_id();
        self.noted.lock().changed_at.is_some_and(|at| at.elapsed() < LATE_ANSWERS)
    }

    /// Call this before taking partitions. If the member has some already, their owner stays.
    pub fn begin(&self) {
        self.owner.lock().get_or_insert_with(|| self.member_id());
    }

    /// Call this when the member has no partition left.
    pub fn end(&self) {
        *self.owner.lock() = None;
    }

    /// Whether another member may be reading the partitions, so that nothing may be committed for them.
    pub fn is_lost(&self) -> bool {
        self.has_other_id() || self.consumer.assignment_lost()
    }

    /// Whether the partitions are lost, and librdkafka is not going to revoke them.
    pub fn is_lost_unnoticed(&self) -> bool {
        self.has_other_id() && !self.consumer.assignment_lost()
    }

    /// The identity that a transaction commits offsets under, unless the partitions are lost.
    pub fn identity(&self) -> Option<Arc<ConsumerGroupMetadata>> {
        // A member that has lost its place has no id, and the broker lets anyone without one commit.
        // So the order matters: first the identity, then the check that it was still good.
        self.consumer.group_metadata().filter(|_| !self.is_lost()).map(Arc::new)
    }

    fn has_other_id(&self) -> bool {
        let owner = self.owner.lock();
        owner.as_ref().is_some_and(|owner| owner.is_empty() || *owner != self.member_id())
    }

    fn member_id(&self) -> String {
        Handle::Consumer(self.consumer.clone()).member_id()
    }
}
