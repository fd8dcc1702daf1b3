//! The Kafka source: one member of a consumer group, on one thread.
//!
//! The group's events and the fetched records come through separate queues. The member serves the
//! first at all times, which keeps it in its group, and reads the second only while the flow has
//! room, which stops the fetching. Each queue wakes the thread, so nothing polls.

mod assignment;
mod commit;
mod finish;
mod lanes;
mod latest;
mod local_cuts;
mod member;
mod membership;
mod other_flows;
mod placement;
mod progress;
mod replacement;
mod state;
mod subscription;
mod topics;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use headrace_connector::{
    Bookmarks, Context, FlowNeeds, Intake, Objection, Secret, Source, SourceAbilities,
    SourceConnector,
};
use rdkafka::ClientConfig;
use rdkafka::consumer::BaseConsumer;
use rdkafka::producer::BaseProducer;

use self::member::{Ending, Member};
use self::replacement::KnownIds;
use self::topics::Topics;
use crate::client::properties::{Connection, TRANSACTIONAL_ID, needless_transactional_id};
use crate::{KafkaSinkConfig, KafkaSourceConfig, StateHome};

/// The bookmark that holds the random part of this host's transactional id.
const HOST: &str = "host";

struct KafkaSource {
    config: KafkaSourceConfig,
    needs: FlowNeeds,
    topics: Topics,
    connection: Connection,
    /// The connection of the transactional producer, if the source commits in transactions.
    producer: Option<Connection>,
    bookmarks: Arc<dyn Bookmarks>,
}

impl SourceConnector for KafkaSourceConfig {
    fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Source>> {
        Ok(Box::new(KafkaSource::new(self, context)?))
    }

    fn abilities(&self, _: &Path) -> SourceAbilities {
        let has_several = self.topics.len() > 1 || self.topics.iter().any(|it| it.starts_with('^'));
        SourceAbilities {
            can_read_again: true,
            needs_durable_readers: false,
            commits_elsewhere: true,
            has_transactions: true,
            never_fails_records: true,
            reads_several: has_several.then_some("topics"),
        }
    }

    /// Other sources matter only if they could have the same transactional id.
    fn relevant(&self, needs: FlowNeeds) -> FlowNeeds {
        let has_id = |config: &BTreeMap<String, Secret>| config.contains_key(TRANSACTIONAL_ID);
        let is_given = has_id(&self.config) || sinks(&needs).is_some_and(|it| has_id(&it.config));
        FlowNeeds { has_siblings: needs.has_siblings && is_given, ..needs }
    }
}

impl KafkaSource {
    fn new(config: &KafkaSourceConfig, context: &Context) -> anyhow::Result<Self> {
        ensure!(!config.group.trim().is_empty(), "`group` is empty");
        let connection = Connection::of_source(config, context)?;
        let blacklist = connection.given.get("topic.blacklist").map_or("", String::as_str);
        let mut source = Self {
            config: config.clone(),
            needs: context.needs.clone(),
            topics: Topics::parse(&config.topics, blacklist)?,
            connection,
            producer: None,
            bookmarks: context.bookmarks.clone(),
        };
        let transacts = source.needs.transaction.is_some() || !source.logged().is_empty();
        source.producer = match sinks(&source.needs) {
            Some(sinks) => Some(Connection::of_sink(sinks, context)?),
            None => transacts.then(|| source.connection.clone()),
        };
        source.check()?;
        source.objection().map_or(Ok(source), |objection| Err(objection.into()))
    }

    /// The nodes whose state goes to the changelog.
    fn logged(&self) -> &[Arc<str>] {
        match self.config.state {
            StateHome::Changelog => &self.needs.stateful,
            StateHome::Local => &[],
        }
    }

    /// Whether each cut is stored in the data directory too, in one step with what is kept only there.
    fn has_local_cuts(&self) -> bool {
        self.needs.stateful.len() > self.logged().len() || !self.needs.behind_queues.is_empty()
    }

    fn objection(&self) -> Option<Objection> {
        if self.producer.is_none() && self.config.config.contains_key(TRANSACTIONAL_ID) {
            return Some(needless_transactional_id());
        }
        let transaction = self.needs.transaction.as_ref()?;
        let is_same_cluster =
            sinks(&self.needs).is_some_and(|it| it.brokers == self.config.brokers);
        if transaction.sinks.is_some() && !is_same_cluster {
            return Some(Objection {
                cause:
                    "has other `brokers` than the sinks, and an exactly-once flow's transactions \
                        cannot span two clusters"
                        .into(),
                help: "give them the same `brokers`",
            });
        }
        let node = self.needs.stateful.first().filter(|_| self.config.state == StateHome::Local)?;
        Some(Objection {
            cause: format!(
                "has `state: local`, which leaves the state of `{node}` outside an exactly-once \
                 flow's transactions"
            ),
            help: "remove `state: local`",
        })
    }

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
            config.set("client.id", other_flows::client_id(&self.needs.flow_name));
        }
        config
    }

    /// The source's transactional id on this host. It stays the same after a restart, so that the
    /// new producer at once ends any transaction that a crash left open.
    fn transactional_id(&self, producer: &Connection) -> anyhow::Result<String> {
        if let Some(given) = self.given_id(producer) {
            let suffix = self.needs.has_siblings.then(|| format!("-{}", self.connection.node));
            return Ok(format!("{given}{}", suffix.unwrap_or_default()));
        }
        let host = self.kept(HOST)?.map_or_else(|| self.choose_host(), Ok)?;
        Ok(format!("{}-{host}", self.config.group))
    }

    fn choose_host(&self) -> anyhow::Result<String> {
        let host = random_id();
        self.bookmarks.save(&[(HOST.to_owned(), Some(host.clone().into_bytes()))])?;
        Ok(host)
    }

    /// Takes a new transactional id, because a host with a copy of the data directory has this one.
    fn renew_transactional_id(&self) -> anyhow::Result<()> {
        self.kept(HOST)?.map_or(Ok(()), |_| self.choose_host().map(drop))
    }

    /// Whether the source may have committed in transactions from this data directory before.
    fn may_have_transacted(&self, producer: &Connection) -> anyhow::Result<bool> {
        Ok(self.given_id(producer).is_some() || self.kept(HOST)?.is_some())
    }

    fn given_id<'a>(&'a self, producer: &'a Connection) -> Option<&'a String> {
        [&self.connection, producer].into_iter().find_map(|it| it.given.get(TRANSACTIONAL_ID))
    }

    fn kept(&self, bookmark: &str) -> anyhow::Result<Option<String>> {
        let kept = self.bookmarks.load()?.into_iter().find(|(name, _)| name == bookmark);
        Ok(kept.map(|(_, id)| String::from_utf8_lossy(&id).into_owned()))
    }
}

fn random_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

impl Source for KafkaSource {
    fn run(mut self: Box<Self>, intake: Arc<dyn Intake>) -> anyhow::Result<()> {
        while Member::new(&self, intake.clone())?.run(&mut self)? == Ending::StartAgain {
            intake.waiting_for(None);
        }
        Ok(())
    }
}

/// How the sinks of an exactly-once flow reach Kafka, if it has any.
fn sinks(needs: &FlowNeeds) -> Option<&KafkaSinkConfig> {
    needs.transaction.as_ref()?.sinks.as_ref()?.get()
}
