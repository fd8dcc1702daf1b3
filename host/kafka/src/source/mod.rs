//! The Kafka source: one member of a consumer group, on one thread.
//!
//! The group's events and the fetched records come through separate queues. The member serves the
//! first at all times, which keeps it in its group, and reads the second only while the flow has
//! room, which stops the fetching. Each queue wakes the thread, so nothing polls.

mod commit;
mod finish;
mod lanes;
mod latest;
mod local_cuts;
mod member;
mod other_flows;
mod placement;
mod progress;
mod replacement;
mod state;
mod subscription;
mod topics;

use std::sync::Arc;

use anyhow::ensure;
use rdkafka::ClientConfig;
use rdkafka::consumer::BaseConsumer;
use rdkafka::producer::BaseProducer;

use self::member::{Ending, Member};
use self::replacement::KnownIds;
use self::topics::Topics;
use super::KafkaSourceConfig;
use super::properties::{Connection, TRANSACTIONAL_ID};
use crate::{Bookmarks, Context, Intake, Source};

/// The bookmark that holds the random part of this host's transactional id.
const HOST: &str = "host";

struct KafkaSource {
    config: KafkaSourceConfig,
    topics: Topics,
    connection: Connection,
    /// The connection of the transactional producer, if the source commits in transactions.
    producer: Option<Connection>,
    bookmarks: Arc<dyn Bookmarks>,
}

impl KafkaSourceConfig {
    pub(crate) fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Source>> {
        Ok(Box::new(self.source(context)?))
    }

    /// Whether a running source can take the new settings and stay in its group, with its
    /// partitions. It can if only `needs` differs, which comes from the rest of the flow.
    pub(crate) fn can_update_to(&self, new: &Self) -> bool {
        *new == Self { needs: new.needs.clone(), ..self.clone() }
    }

    fn source(&self, context: &Context) -> anyhow::Result<KafkaSource> {
        ensure!(!self.group.trim().is_empty(), "`group` is empty");
        let connection = Connection::of_source(self, context)?;
        let blacklist = connection.given.get("topic.blacklist").map_or("", String::as_str);
        let topics = Topics::parse(&self.topics, blacklist)?;
        let producer = match &self.needs.sink {
            Some(sink) => Some(Connection::of_sink(sink, context)?),
            None => self.needs.include_transactions().then(|| connection.clone()),
        };
        let bookmarks = context.bookmarks.clone();
        let source = KafkaSource { config: self.clone(), topics, connection, producer, bookmarks };
        source.check()?;
        Ok(source)
    }
}

impl KafkaSource {
    fn check(&self) -> anyhow::Result<()> {
        let mut without_group = self.consumer();
        without_group.remove("group.id");
        Connection::check_config::<BaseConsumer>(without_group)?;
        let Some(producer) = &self.producer else { return Ok(()) };
        ensure!(
            !self.connection.is("isolation.level", "read_uncommitted"),
            "`config` may not set `isolation.level` to read_uncommitted: this source commits in \
             transactions, and would take aborted ones for real"
        );
        Connection::check_config::<BaseProducer>(producer.transactional_producer("check"))
    }

    fn consumer(&self) -> ClientConfig {
        let mut config = self.connection.consumer(&self.config.group);
        KnownIds::enable(&mut config);
        if !self.connection.given.contains_key("client.id") {
            config.set("client.id", other_flows::client_id(&self.config.flow_name));
        }
        config
    }

    /// The source's transactional id on this host. It stays the same after a restart, so that the
    /// new producer at once ends any transaction that a crash left open.
    fn transactional_id(&self, producer: &Connection) -> anyhow::Result<String> {
        if let Some(given) = self.given_id(producer) {
            let suffix = self.config.needs.shares_id.then(|| format!("-{}", self.connection.node));
            return Ok(format!("{given}{}", suffix.unwrap_or_default()));
        }
        let host = match self.kept_host()? {
            Some(host) => host,
            None => {
                let host = format!("{:016x}", fastrand::u64(..));
                self.bookmarks.save(&[(HOST.to_owned(), Some(host.clone().into_bytes()))])?;
                host
            }
        };
        Ok(format!("{}-{host}", self.config.group))
    }

    /// Whether the source may have committed in transactions from this data directory before.
    fn may_have_transacted(&self, producer: &Connection) -> anyhow::Result<bool> {
        Ok(self.given_id(producer).is_some() || self.kept_host()?.is_some())
    }

    fn given_id<'a>(&'a self, producer: &'a Connection) -> Option<&'a String> {
        [&self.connection, producer].into_iter().find_map(|it| it.given.get(TRANSACTIONAL_ID))
    }

    fn kept_host(&self) -> anyhow::Result<Option<String>> {
        let kept = self.bookmarks.load()?.into_iter().find(|(name, _)| name == HOST);
        Ok(kept.map(|(_, host)| String::from_utf8_lossy(&host).into_owned()))
    }
}

impl Source for KafkaSource {
    fn run(mut self: Box<Self>, intake: Arc<dyn Intake>) -> anyhow::Result<()> {
        while Member::new(&self, intake.clone())?.run(&mut self)? == Ending::StartAgain {
            intake.waiting_for(None);
        }
        Ok(())
    }
}
