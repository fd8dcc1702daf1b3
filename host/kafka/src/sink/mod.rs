//! The Kafka sink, which writes by itself or leaves its records to the source's transactions.

mod at_least_once;
mod deliveries;
mod exactly_once;
mod hurry;

use anyhow::anyhow;
use headrace_connector::dead_letters::DeadLetters;
use headrace_connector::{Context, Sink, SinkConnection, SinkConnector, Template};
use rdkafka::producer::BaseProducer;

use self::at_least_once::AtLeastOnceSink;
pub use self::exactly_once::Destination;
use self::exactly_once::ExactlyOnceSink;
use crate::client::properties::{Connection, TRANSACTIONAL_ID, needless_transactional_id};
use crate::dead_letters::DeadLetterTopic;
use crate::{KafkaSinkConfig, check_topic};

impl SinkConnector for KafkaSinkConfig {
    fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Sink>> {
        let named = self.topic.literal().map_or(Ok(()), check_topic);
        named.map_err(|cause| anyhow!("`topic`: {cause}"))?;
        let connection = Connection::of_sink(self, context)?;
        Connection::check_config::<BaseProducer>(connection.producer())?;
        let failures_of = context.needs.failures_of.clone();
        if context.needs.transaction.is_some() {
            let mut connection = connection;
            connection.given.remove(TRANSACTIONAL_ID);
            let direct = AtLeastOnceSink::new(connection, self.topic.clone(), failures_of)?;
            Ok(Box::new(ExactlyOnceSink::new(self.topic.clone(), direct)))
        } else if self.config.contains_key(TRANSACTIONAL_ID) {
            Err(needless_transactional_id().into())
        } else {
            Ok(Box::new(AtLeastOnceSink::new(connection, self.topic.clone(), failures_of)?))
        }
    }

    /// Sinks that differ only in their topics can share a producer.
    fn connection(&self) -> Option<SinkConnection> {
        Some(SinkConnection::new(Self { topic: Template::default(), ..self.clone() }))
    }

    fn keeps_dead_letters(&self) -> bool {
        true
    }

    fn open_dead_letters(&self, context: &Context) -> anyhow::Result<Box<dyn DeadLetters>> {
        let name = self.topic.literal().ok_or_else(|| {
            anyhow!(
                "its `topic` is the template `{}`, so there is no one topic to read. Use a copy \
                 of the flow file that names one of its topics",
                self.topic
            )
        })?;
        check_topic(name).map_err(|cause| anyhow!("`topic`: {cause}"))?;
        Ok(Box::new(DeadLetterTopic::open(Connection::of_sink(self, context)?, name)?))
    }
}
