//! Answering an edit that is about to remove a crossing, so that no record stays behind in it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_connector::{Flush, Intake};
use rdkafka::Offset;
use rdkafka::consumer::BaseConsumer;

use crate::client::native::Handle;
use crate::client::offsets::{self, Offsets, TIMEOUT};
use crate::crossing::CrossingTopic;

/// How often to ask how far the group is.
pub const INTERVAL: Duration = Duration::from_millis(100);

/// A request that the source has not answered yet.
pub struct Flushing {
    pub request: Flush,
    /// Where the crossing ended when the request was first looked at.
    ends: Option<Offsets>,
    not_before: Instant,
}

impl Flushing {
    pub fn new(request: Flush) -> Self {
        Self { request, ends: None, not_before: Instant::now() }
    }

    /// Answers if it can. `is_committed` says whether all the source's cuts are, and `reads` is the
    /// crossing that it reads. If that could never be made, nothing can be in it.
    pub fn advance(
        &mut self,
        is_committed: bool,
        reads: Option<&CrossingTopic>,
        consumer: &Arc<BaseConsumer>,
        intake: &dyn Intake,
    ) {
        let is_done = match reads {
            _ if !self.request.empties_crossing => is_committed,
            Some(topic) => self.is_read(topic, consumer).unwrap_or(false),
            None => true,
        };
        if is_done {
            intake.flushed(self.request);
        }
    }

    /// Whether the group has finished what the crossing held. Returns `None` if that is not known.
    fn is_read(&mut self, topic: &CrossingTopic, consumer: &Arc<BaseConsumer>) -> Option<bool> {
        if Instant::now() < self.not_before {
            return None;
        }
        self.not_before = Instant::now() + INTERVAL;
        let partitions = topic.partitions();
        if self.ends.is_none() {
            let list = offsets::list(partitions.iter().map(|id| (id, Offset::End)));
            self.ends = Handle::Consumer(consumer.clone()).high_watermarks(&list, TIMEOUT).ok();
        }
        let (ends, committed) =
            (self.ends.as_ref()?, offsets::committed(consumer, &partitions).ok()?);
        let position = |id| committed.get(id).map_or(0, |it| it.finished.position().0);
        Some(ends.iter().all(|(id, &end)| position(id) >= end))
    }
}
