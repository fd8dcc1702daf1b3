//! The Kafka source that feeds tables. It joins no group and commits nothing: every host reads every
//! partition, and keeps its offsets with its rows.

mod place;
mod reader;

use anyhow::ensure;
use headrace_connector::{Context, PassEnd, TablePass, TableSource};
use rdkafka::ClientConfig;
use rdkafka::consumer::BaseConsumer;

use self::reader::Reader;
use crate::KafkaSourceConfig;
use crate::client::properties::Connection;
use crate::config::Start;
use crate::source::{KnownIds, Topics};

/// librdkafka assigns partitions only to a consumer that names a group. This one is never joined.
const UNUSED_GROUP: &str = "headrace.tables";

pub struct TableTopics {
    connection: Connection,
    topics: Topics,
    /// Whether to read on after the tables have loaded.
    follows: bool,
}

impl TableTopics {
    pub fn open(config: &KafkaSourceConfig, context: &Context) -> anyhow::Result<Self> {
        ensure!(
            config.group.is_empty(),
            "it feeds a table, so every host reads all of it: remove its `group`"
        );
        ensure!(
            config.start == Start::Earliest,
            "it feeds a table, which needs the earliest records too: remove its `start`"
        );
        let connection = Connection::of_source(config, context)?;
        let topics = Topics::of_config(config)?;
        let source = Self { connection, topics, follows: config.until.is_none() };
        let mut without_group = source.consumer();
        without_group.remove("group.id");
        Connection::check_config::<BaseConsumer>(without_group)?;
        Ok(source)
    }

    fn consumer(&self) -> ClientConfig {
        let mut config = self.connection.consumer(UNUSED_GROUP);
        KnownIds::enable(&mut config);
        // Going on from another offset could pass over a tombstone, so the reader must hear of it.
        config.remove("group.instance.id").set("auto.offset.reset", "error");
        config
    }
}

impl TableSource for TableTopics {
    fn read(&self, pass: &dyn TablePass) -> anyhow::Result<PassEnd> {
        Reader::run(self, pass)
    }

    fn has_keys(&self) -> bool {
        true
    }
}
