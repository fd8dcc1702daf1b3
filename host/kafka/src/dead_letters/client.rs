//! A consumer for a command. It joins no group, and gives up when Kafka does not answer.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::PartitionId;
use crate::client::health::{Health, Trouble, topic_trouble};
use crate::client::native::{Event, Handle, Notice, Queue};
use crate::client::offsets;
use crate::client::properties::{Connection, describe};
use crate::client::topic_id::{self, TopicId};
use crate::config::Start;

/// librdkafka assigns partitions only to a consumer that names a group. This one is never joined.
const UNUSED_GROUP: &str = "headrace.failures";
/// How long to wait for an answer, while no connection is known to have failed.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// The pause before a question is asked again.
pub const RETRY: Duration = Duration::from_millis(50);

pub struct Client {
    pub consumer: Arc<BaseConsumer>,
    pub health: Health,
    events: Queue,
    brokers: String,
}

/// Some offsets of a partition.
#[derive(Clone)]
pub struct Span {
    pub partition: PartitionId,
    pub offsets: Range<u64>,
}

impl Client {
    pub fn connect(connection: &Connection) -> anyhow::Result<Self> {
        let mut config = connection.consumer(UNUSED_GROUP);
        config.remove("group.instance.id").set("auto.offset.reset", "earliest");
        config.set("isolation.level", "read_committed").set("fetch.wait.max.ms", "20");
        // Each partition has a queue of its own, and these are the limits of one.
        config.set("queued.min.messages", "1000").set("queued.max.messages.kbytes", "1024");
        let consumer: Arc<BaseConsumer> =
            Arc::new(config.create().map_err(|error| anyhow!(describe(error)))?);
        // Destroying a consumer has no deadline, and can hang while its broker is down. So the last
        // reference is never dropped, and the consumer ends with the command.
        std::mem::forget(consumer.clone());
        let handle = Handle::Consumer(consumer.clone());
        let events = Queue::events(&handle);
        let health = Health::quiet(connection, handle, Trouble::default());
        Ok(Self { consumer, health, events, brokers: connection.brokers.clone() })
    }

    pub fn handle(&self) -> Handle {
        Handle::Consumer(self.consumer.clone())
    }

    /// A topic's id, and the committed offsets of each partition. `None` if there is no such topic.
    pub fn survey(&self, topic: &str) -> anyhow::Result<Option<(TopicId, Vec<Span>)>> {
        let deadline = Instant::now() + PATIENCE;
        self.serve(Duration::ZERO);
        loop {
            let code = match self.try_survey(topic) {
                Ok(found) => return Ok(found),
                Err(code) => code,
            };
            self.serve(RETRY);
            let is_late = Instant::now() >= deadline;
            match code {
                Code::OperationTimedOut | Code::BrokerTransportFailure | Code::AllBrokersDown
                    if is_late || self.health.trouble.get().is_some() =>
                {
                    return Err(self.silence());
                }
                _ if is_late || code == Code::TopicAuthorizationFailed => {
                    return Err(anyhow!(topic_trouble(code, topic, "Read")));
                }
                // A partition that is new, or whose leader is changing, is served again soon.
                _ => {}
            }
        }
    }

    /// Serves the client's events, and waits this long for the first.
    pub fn serve(&self, mut timeout: Duration) {
        while let Some(event) = self.events.poll(std::mem::take(&mut timeout)) {
            if let Event::Notice(notice) = event {
                self.notice(notice);
            }
        }
    }

    pub fn notice(&self, notice: Notice) {
        match notice {
            // The group is never used, so it needs no right.
            Notice::Error { code: Code::GroupAuthorizationFailed, .. } => {}
            // Retention has taken the oldest messages meanwhile, which a reader need not hear of.
            Notice::Log { facility, .. } if facility == "OFFSET" => {}
            notice => self.health.notice(notice),
        }
    }

    /// Why there has been no answer.
    pub fn silence(&self) -> anyhow::Error {
        let unknown = || format!("no answer from Kafka at {}", self.brokers);
        anyhow!(self.health.trouble.get().unwrap_or_else(unknown))
    }

    fn try_survey(&self, topic: &str) -> Result<Option<(TopicId, Vec<Span>)>, Code> {
        let Some((id, count)) = topic_id::find(&self.handle(), topic)? else { return Ok(None) };
        let partitions = PartitionId::all(topic, count);
        let look_up = |start| {
            let offsets = offsets::starts(&self.consumer, &partitions, start);
            offsets.map_err(|error| error.rdkafka_error_code().unwrap_or(Code::Fail))
        };
        let (starts, ends) = (look_up(Start::Earliest)?, look_up(Start::Latest)?);
        let span = |partition: &PartitionId| {
            let offsets = *starts.get(partition)?..*ends.get(partition)?;
            Some(Span { partition: partition.clone(), offsets })
        };
        let spans: Option<Vec<_>> = partitions.iter().map(span).collect();
        Ok(Some((id, spans.ok_or(Code::LeaderNotAvailable)?)))
    }
}
