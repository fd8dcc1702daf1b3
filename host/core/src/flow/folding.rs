//! Folding the statuses of a node's hidden parts into its own, so that users see one node.

use super::{Condition, Failing, NodeStatus};
use crate::{FAILURE, PartKind, shown_name};

impl NodeStatus {
    /// Takes in the status of one of this node's parts. Only an input part has records, and the
    /// others have packs, which are not counted.
    pub fn absorb(&mut self, part: &Self) {
        self.absorb_condition(part);
        self.stats.busy += part.stats.busy;
        self.stats.failed_ticks += part.stats.failed_ticks;
        self.failing = match (self.failing.take(), &part.failing) {
            (Some(own), Some(other)) => Some(own.joined_with(other)),
            (own, other) => own.or_else(|| other.clone()),
        };
        if !part.spec.is_part(PartKind::Input) {
            return;
        }

        self.queue += part.queue;
        self.in_sessions += part.in_sessions;
        self.oldest = self.oldest.into_iter().chain(part.oldest).min();
        // Each of the two queues has the node's bounds, so the fuller one counts.
        let (own, other) = (self.counted_against_bound, part.counted_against_bound);
        self.counted_against_bound = (own.0.max(other.0), own.1.max(other.1));

        let (stats, other) = (&mut self.stats, &part.stats);
        stats.rollbacks += other.rollbacks;
        stats.traps += other.traps;
        stats.penalties += other.penalties;
        // What the part has passed on is counted when the node itself settles it.
        if let Some(failed) = other.sent.get(FAILURE) {
            stats.records_in += failed.records;
            stats.bytes_in += failed.bytes;
            let sent = stats.sent.entry(FAILURE.into()).or_default();
            sent.records += failed.records;
            sent.bytes += failed.bytes;
            sent.dropped += failed.dropped;
        }
    }

    /// A part's trouble is shown unless the node has some of its own.
    fn absorb_condition(&mut self, part: &Self) {
        if !matches!(self.condition, Condition::Idle | Condition::Running) {
            return;
        }
        let has_records = part.spec.is_part(PartKind::Input);
        self.condition = match &part.condition {
            Condition::Running if has_records && part.queue.ready + part.in_sessions > 0 => {
                Condition::Running
            }
            Condition::Idle | Condition::Running => return,
            Condition::Blocked { by } if shown_name(by) == *self.spec.name => return,
            &Condition::Penalized { until } if !has_records => {
                let reason = part.failing.as_ref().map(|it| it.last_error.message.clone());
                Condition::Yielding { until, reason }
            }
            trouble => trouble.clone(),
        };
    }
}

impl Failing {
    /// The records that a part has passed go on to its owner, so only the owner's count as passed.
    fn joined_with(mut self, part: &Self) -> Self {
        self.since = self.since.min(part.since);
        self.counts.failed += part.counts.failed;
        self.counts.failed_ticks += part.counts.failed_ticks;
        self.counts.retried += part.counts.retried;
        self.counts.traps += part.counts.traps;
        if part.last_error_at > self.last_error_at {
            (self.last_error, self.last_error_at) = (part.last_error.clone(), part.last_error_at);
        }
        self
    }
}
