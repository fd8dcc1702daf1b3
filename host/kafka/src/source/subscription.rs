//! Keeping the member subscribed to the topics that the source names or that match its patterns.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::time::{Duration, Instant};

use headrace_connector::Intake;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;

use super::topics::Topics;

/// A large cluster takes a while to list its topics.
const LISTING: Duration = Duration::from_secs(10);

pub struct Subscription {
    topics: Topics,
    consumer: Arc<BaseConsumer>,
    intake: Arc<dyn Intake>,
    /// The topics to subscribe to. If there are patterns, this is `None` until the cluster's topics
    /// have been listed.
    wanted: Option<BTreeSet<String>>,
    /// Whether the consumer has yet to be told of `wanted`.
    changed: bool,
    /// Where the listing that is under way will arrive.
    listing: Option<Receiver<Vec<String>>>,
    next_listing: Instant,
    interval: Duration,
}

impl Subscription {
    /// `interval` is how often to look for new topics.
    pub fn new(
        topics: Topics,
        consumer: Arc<BaseConsumer>,
        intake: Arc<dyn Intake>,
        interval: Duration,
    ) -> Self {
        let wanted = (!topics.has_patterns()).then(|| topics.select(&[]));
        let (changed, next_listing) = (wanted.is_some(), Instant::now());
        Self { topics, consumer, intake, wanted, changed, listing: None, next_listing, interval }
    }

    pub fn wanted(&self) -> Option<&BTreeSet<String>> {
        self.wanted.as_ref()
    }

    /// Whether the consumer has been told to join the group.
    pub fn is_applied(&self) -> bool {
        self.consumer.subscription().is_ok_and(|topics| topics.count() > 0)
    }

    /// Looks for new and deleted topics when that is due, and never blocks. If the wanted topics
    /// have changed, returns the patterns that match none.
    pub fn refresh(&mut self) -> Vec<String> {
        if self.topics.has_patterns()
            && self.listing.is_none()
            && Instant::now() >= self.next_listing
        {
            self.listing = Some(self.list());
        }
        match self.listing.as_ref().map(Receiver::try_recv) {
            None | Some(Err(TryRecvError::Empty)) => {}
            // The listing failed. The client's own notices report why.
            Some(Err(TryRecvError::Disconnected)) => self.listing = None,
            Some(Ok(existing)) => {
                (self.listing, self.next_listing) = (None, Instant::now() + self.interval);
                let wanted = self.topics.select(&existing);
                if self.wanted.as_ref() != Some(&wanted) {
                    self.changed = true;
                    return self.topics.unmatched(self.wanted.insert(wanted));
                }
            }
        }
        Vec::new()
    }

    /// Tells the group of the wanted topics, if they have changed. The first call joins it.
    pub fn apply(&mut self) -> KafkaResult<()> {
        if !std::mem::take(&mut self.changed) {
            return Ok(());
        }
        let names: Vec<_> = self.wanted.iter().flatten().map(String::as_str).collect();
        if names.is_empty() {
            self.consumer.unsubscribe();
            return Ok(());
        }
        self.consumer.subscribe(&names)
    }

    /// Lists the cluster's topics on another thread, so that records need not wait for it.
    fn list(&self) -> Receiver<Vec<String>> {
        let (consumer, intake) = (self.consumer.clone(), self.intake.clone());
        let (answer, listing) = channel();
        let list = move || {
            if let Ok(metadata) = consumer.fetch_metadata(None, LISTING) {
                let names = metadata.topics().iter().map(|topic| topic.name().to_owned());
                let _ = answer.send(names.collect());
                intake.wake();
            }
        };
        // Without a thread the channel closes, which counts as a listing that failed.
        let _ = headrace_threads::spawn("kafka-topics", list);
        listing
    }
}
