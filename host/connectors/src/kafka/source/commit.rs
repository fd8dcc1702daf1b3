//! Committing offsets: one request at a time, and again until each partition has succeeded.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use crate::kafka::PartitionId;
use crate::kafka::health::{STALL, text};
use crate::kafka::native::{Event, Queue};
use crate::kafka::offsets::{self, Offsets};

/// The least time between commits, and so about what a crash makes a busy flow read again.
const INTERVAL: Duration = Duration::from_millis(200);
/// The rest between tries when someone is waiting for the commit.
const HURRIED: Duration = Duration::from_millis(50);

pub struct Committer {
    node: Arc<str>,
    results: Queue,
    /// Offsets of partitions that we own, which the broker has not confirmed.
    wanted: Offsets,
    in_flight: bool,
    not_before: Instant,
    /// Why the last commit failed. A run of failures with one cause is reported once.
    failure: Option<Code>,
}

impl Committer {
    pub fn new(node: Arc<str>, results: Queue) -> Self {
        Self {
            node,
            results,
            wanted: Offsets::new(),
            in_flight: false,
            not_before: Instant::now(),
            failure: None,
        }
    }

    pub fn want(&mut self, partition: PartitionId, offset: u64) {
        self.wanted.insert(partition, offset);
    }

    /// Nobody else checks that a member commits only what it owns.
    pub fn forget(&mut self, partition: &PartitionId) {
        self.wanted.remove(partition);
    }

    /// Takes a result and starts a commit, as far as either is due. Returns when to call again.
    pub fn advance(&mut self) -> Option<Instant> {
        self.take_result(Duration::ZERO);
        if Instant::now() >= self.not_before {
            self.start();
        }
        (!self.in_flight && !self.wanted.is_empty()).then_some(self.not_before)
    }

    /// A commit that fails is logged, and this tells of one that gets no answer.
    pub fn trouble(&self) -> Option<String> {
        (self.in_flight && self.not_before.elapsed() >= STALL)
            .then(|| format!("Kafka has not answered an offset commit for {STALL:?}"))
    }

    /// Tries until all is committed or the deadline has come, and says if any is left.
    pub fn flush(&mut self, deadline: Instant) {
        while !self.wanted.is_empty()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            self.start();
            self.take_result(left.min(HURRIED));
            match self.failure {
                _ if self.in_flight => {}
                // The group has moved on without us, and trying again will not change that.
                Some(Code::UnknownMemberId | Code::FencedInstanceId | Code::AssignmentLost) => {
                    break;
                }
                Some(_) => std::thread::sleep(left.min(HURRIED)),
                None => {}
            }
        }
        if !self.wanted.is_empty() {
            tracing::warn!(
                node = &*self.node,
                "could not commit the offsets of {} partitions ({}); the records since their last \
                 commit will be read again",
                self.wanted.len(),
                self.failure.map_or_else(|| "no answer from Kafka".to_owned(), text),
            );
        }
    }

    fn start(&mut self) {
        if self.in_flight || self.wanted.is_empty() {
            return;
        }
        self.not_before = Instant::now() + INTERVAL;
        let list = offsets::list(self.wanted.iter().map(|(id, &offset)| (id, offsets::at(offset))));
        match self.results.commit(&list) {
            Ok(()) => self.in_flight = true,
            Err(code) => self.note(Some(code)),
        }
    }

    fn take_result(&mut self, timeout: Duration) {
        if !self.in_flight {
            return;
        }
        let Some(Event::Committed(results)) = self.results.poll(timeout) else { return };
        let mut failure = None;
        for (partition, result) in results {
            match result {
                Ok(offset) if self.wanted.get(&partition) == Some(&offset) => {
                    self.forget(&partition)
                }
                Ok(_) => {}
                Err(code) => failure = Some(code),
            }
        }
        self.in_flight = false;
        self.note(failure);
    }

    fn note(&mut self, failure: Option<Code>) {
        let node = &*self.node;
        match (std::mem::replace(&mut self.failure, failure), failure) {
            (before, now) if before == now => {}
            (_, Some(code)) => {
                tracing::warn!(
                    node,
                    "an offset commit failed, and will be tried again: {}",
                    text(code)
                );
            }
            (_, None) => tracing::info!(node, "offsets are being committed again"),
        }
    }
}
