//! The Kafka source: one member of a consumer group, on one thread.
//!
//! The group's events and the fetched records come through separate queues. The member serves the
//! first at all times, which keeps it in its group, and reads the second only while the flow has
//! room, which stops the fetching. Each queue wakes the thread, so nothing polls.

mod commit;
mod finish;
mod lanes;
mod member;
mod progress;

use std::sync::Arc;

use anyhow::{anyhow, ensure};
use member::Member;
use rdkafka::ClientConfig;
use rdkafka::consumer::BaseConsumer;
use rdkafka::producer::BaseProducer;

use super::properties::{Connection, TRANSACTIONAL_ID};
use super::transaction::changelog;
use super::{KafkaSourceConfig, check_topic};
use crate::{Bookmarks, Context, Intake, Source};

struct KafkaSource {
    config: KafkaSourceConfig,
    connection: Connection,
    /// For transactions, if the source commits in them.
    producer: Option<Connection>,
    bookmarks: Arc<dyn Bookmarks>,
}

impl KafkaSourceConfig {
    pub(crate) fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Source>> {
        ensure!(!self.group.trim().is_empty(), "`group` is empty");
        ensure!(!self.topics.is_empty(), "`topics` is empty");
        for (index, topic) in self.topics.iter().enumerate() {
            ensure!(!self.topics[..index].contains(topic), "`topics` has {topic} twice");
        }
        self.named_topics().try_for_each(check_topic).map_err(|cause| {
            anyhow!("`topics`: {cause}. Give several topics as a list; a pattern starts with `^`")
        })?;
        let connection = Connection::of_source(self, context)?;
        let producer = match &self.duties.sink {
            Some(sink) => Some(Connection::of_sink(sink, context)?),
            None => self.duties.are_transactional().then(|| connection.clone()),
        };
        let bookmarks = context.bookmarks.clone();
        let source = KafkaSource { config: self.clone(), connection, producer, bookmarks };
        source.check()?;
        Ok(Box::new(source))
    }

    /// Those that are not patterns.
    fn named_topics(&self) -> impl Iterator<Item = &str> {
        self.topics.iter().map(String::as_str).filter(|topic| !topic.starts_with('^'))
    }
}

impl KafkaSource {
    fn check(&self) -> anyhow::Result<()> {
        let mut without_group = self.consumer();
        without_group.remove("group.id");
        Connection::rehearse::<BaseConsumer>(without_group)?;
        let Some(producer) = &self.producer else { return Ok(()) };
        ensure!(
            !self.connection.is("isolation.level", "read_uncommitted"),
            "`config` may not set `isolation.level` to read_uncommitted: this source commits in \
             transactions, and would take aborted ones for real"
        );
        let logged = self.config.named_topics().filter(|_| !self.config.duties.logged.is_empty());
        for input in logged {
            let name = changelog::topic(&self.config.group, input);
            check_topic(&name)
                .map_err(|cause| anyhow!("the changelog needs a shorter `group`: {cause}"))?;
        }
        Connection::rehearse::<BaseProducer>(producer.transactional_producer("rehearsal"))
    }

    fn consumer(&self) -> ClientConfig {
        let mut config = self.connection.consumer(&self.config.group);
        if self.config.named_topics().count() < self.config.topics.len() {
            let own = config.get("topic.blacklist").into_iter();
            let hidden: Vec<_> = own.chain([changelog::PATTERN]).collect();
            config.set("topic.blacklist", hidden.join(","));
        }
        config
    }

    /// It is this host's own, and the same after a restart, which then ends at once a transaction
    /// that a crash left open.
    fn transactional_id(&self, producer: &Connection) -> anyhow::Result<String> {
        const BOOKMARK: &str = "host";
        let given =
            [&self.connection, producer].into_iter().find_map(|it| it.given.get(TRANSACTIONAL_ID));
        if let Some(given) = given {
            let suffix = self.config.duties.shares_id.then(|| format!("-{}", self.connection.node));
            return Ok(format!("{given}{}", suffix.unwrap_or_default()));
        }
        let kept = self.bookmarks.load()?.into_iter().find(|(name, _)| name == BOOKMARK);
        let host = match kept {
            Some((_, host)) => String::from_utf8_lossy(&host).into_owned(),
            None => {
                let host = format!("{:016x}", fastrand::u64(..));
                self.bookmarks.save(&[(BOOKMARK.to_owned(), Some(host.clone().into_bytes()))])?;
                host
            }
        };
        Ok(format!("{}-{host}", self.config.group))
    }
}

impl Source for KafkaSource {
    fn run(self: Box<Self>, intake: Arc<dyn Intake>) -> anyhow::Result<()> {
        Member::join(&self, intake)?.run()
    }
}
