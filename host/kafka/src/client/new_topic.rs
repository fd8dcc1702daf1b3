//! Making the topics that a source keeps for itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};

use super::health::{Health, Trouble, text};
use super::native::{Handle, Notice};
use super::offsets;
use super::properties::{Connection, describe};
use super::topic_id::{self, TopicId};
use crate::PartitionId;

const TIMEOUT: Duration = Duration::from_secs(10);

/// It is meant for a few requests in a row, because it does not renew its login token.
pub struct TopicMaker(Arc<AdminClient<DefaultClientContext>>);

/// Why a topic was not made or changed.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Refusal {
    /// The broker's answer, if it gave one.
    pub code: Option<Code>,
    cause: String,
}

impl TopicMaker {
    pub fn new(connection: &Connection) -> anyhow::Result<Self> {
        let admin = connection.admin().create().map_err(|it| anyhow::anyhow!(describe(it)))?;
        let admin = Arc::new(admin);
        Health::quiet(connection, Handle::Admin(Arc::clone(&admin)), Trouble::default())
            .notice(Notice::TokenWanted);
        Ok(Self(admin))
    }

    /// It is no error if another host was quicker.
    pub fn create(
        &self,
        name: &str,
        partitions: usize,
        settings: &[(&str, &str)],
    ) -> Result<(), Refusal> {
        // A replication factor of -1 asks for the cluster's default.
        let topic = NewTopic::new(name, partitions as i32, TopicReplication::Fixed(-1));
        let topic = settings.iter().fold(topic, |topic, (name, value)| topic.set(name, value));
        outcome(block_on(self.0.create_topics([&topic], &options())), "Create")
    }

    /// Gives a topic this many partitions in all. It is no error if another host was quicker.
    pub fn grow(&self, name: &str, partitions: usize) -> Result<(), Refusal> {
        let more = NewPartitions::new(name, partitions);
        outcome(block_on(self.0.create_partitions([&more], &options())), "Alter")
    }
}

/// Waits a little until a new topic has at least this many partitions, and brokers serve them. Returns
/// its id and the number that it has, or `None` if it is not ready in time.
pub fn await_served(
    consumer: &Arc<BaseConsumer>,
    name: &str,
    needed: usize,
) -> Result<Option<(TopicId, usize)>, Code> {
    let (client, deadline) =
        (Handle::Consumer(consumer.clone()), Instant::now() + offsets::TIMEOUT);
    loop {
        // A new partition is listed before its leader serves it.
        if let Some((id, count)) = topic_id::find(&client, name)?
            && count >= needed
            && offsets::ends(consumer, &PartitionId::all(name, count)).is_ok()
        {
            return Ok(Some((id, count)));
        }
        if Instant::now() >= deadline {
            return Ok(None);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

/// `right` is the one that the request needs.
fn outcome(
    results: KafkaResult<Vec<Result<String, (String, Code)>>>,
    right: &str,
) -> Result<(), Refusal> {
    let results = results.map_err(|error| Refusal { code: None, cause: describe(error) })?;
    let Some(Err((_, code))) = results.into_iter().next() else { return Ok(()) };
    let cause = match code {
        Code::TopicAlreadyExists | Code::InvalidPartitions => return Ok(()),
        Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
            format!("this login lacks the right {right} on it")
        }
        _ => text(code),
    };
    Err(Refusal { code: Some(code), cause })
}
