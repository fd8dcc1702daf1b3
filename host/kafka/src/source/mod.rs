//! The Kafka source: one member of a consumer group, on one thread.
//!
//! The group's events and the fetched records come through separate queues. The member serves the
//! first at all times, which keeps it in its group, and reads the second only while the flow has
//! room, which stops the fetching. Each queue wakes the thread, so nothing polls.

mod assignment;
mod commit;
mod crossings;
mod fetchers;
mod finish;
mod flush;
mod lag;
mod lanes;
mod latest;
mod local_cuts;
mod member;
mod membership;
mod other_flows;
mod partitioning;
mod placement;
mod preparation;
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
    Bookmarks, Context, Crossing, FlowNeeds, Intake, Objection, Secret, SinkConnection, Source,
    SourceAbilities, SourceConnector, TableSource,
};
use headrace_core::RECEIPTS;
use rdkafka::ClientConfig;
use rdkafka::consumer::BaseConsumer;
use rdkafka::producer::BaseProducer;

use self::member::{Ending, Member};
pub use self::replacement::KnownIds;
pub use self::topics::Topics;
use crate::client::properties::{
    Connection, INSTANCE_ID, TRANSACTIONAL_ID, needless_transactional_id,
};
use crate::config::Start;
use crate::crossing::{self, Names};
use crate::{KafkaSinkConfig, KafkaSourceConfig, StateHome, legal};

/// The bookmark that holds the random part of this host's transactional id.
const HOST: &str = "host";
const HEARTBEAT: &str = "heartbeat.interval.ms";
/// A group with a crossing has several members on each host, which join one after another. A member
/// learns at its next heartbeat that another is waiting, so these come more often than usual.
const CROSSING_HEARTBEAT_MS: &str = "200";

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

    fn open_for_tables(&self, context: &Context) -> anyhow::Result<Box<dyn TableSource>> {
        Ok(Box::new(crate::table::TableTopics::open(self, context)?))
    }

    fn abilities(&self, _: &Path) -> SourceAbilities {
        let has_several = self.topics.len() > 1 || self.topics.iter().any(|it| it.starts_with('^'));
        SourceAbilities {
            can_read_again: true,
            needs_durable_readers: false,
            commits_elsewhere: true,
            logs_state: self.state == StateHome::Changelog,
            has_transactions: true,
            never_fails_records: true,
            reads_several: has_several.then_some("topics"),
        }
    }

    fn crossing_home(&self) -> Option<SinkConnection> {
        Some(SinkConnection::new(self.clone()))
    }

    fn group(&self) -> Option<&str> {
        Some(&*self.group).filter(|group| !group.is_empty())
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
        ensure!(
            !config.group.trim().is_empty(),
            "`group` is empty or missing: only a source that feeds tables has none"
        );
        let of_reader = context.needs.reads.as_ref().map(|it| config_of_reader(config, it));
        let config = of_reader.as_ref().unwrap_or(config);
        let mut connection = Connection::of_source(config, context)?;
        if of_reader.is_some() {
            connection.given.remove("isolation.level");
            connection.given.remove("auto.offset.reset");
            connection.given.remove("topic.blacklist");
            let instance = connection.given.get_mut(INSTANCE_ID).filter(|id| !id.is_empty());
            instance.into_iter().for_each(|id| *id = format!("{id}-{}", legal(&context.node)));
        }
        let mut source = Self {
            config: config.clone(),
            needs: context.needs.clone(),
            topics: Topics::of_config(config)?,
            connection,
            producer: None,
            bookmarks: context.bookmarks.clone(),
        };
        if source.needs.logs_receipts && source.needs.stateful.is_empty() {
            source.needs.stateful.push(RECEIPTS.into());
            source.config.state = StateHome::Changelog;
        }
        // A plain commit that is late can land after the next owner has removed the roll's files.
        let transacts = source.needs.transaction.is_some()
            || source.needs.has_rolls
            || !source.logged().is_empty();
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

    fn has_crossings(&self) -> bool {
        self.needs.reads.is_some() || !self.needs.crossings.is_empty()
    }

    fn crossing_tags(&self) -> Vec<String> {
        self.needs.crossings.iter().map(crossing::tag).collect()
    }

    fn objection_to(&self, crossing: &Crossing) -> Option<Objection> {
        let node = &crossing.node;
        let (cause, help) = if self.config.state == StateHome::Local {
            let cause = format!(
                "has `state: local`, and the records that it sends to `{node}` by `partition-by` \
                 must be committed in one transaction with its state"
            );
            (cause, "remove `state: local`, or write `partition-by: lane`")
        } else if crossing::home(crossing).brokers != self.config.brokers {
            let cause = format!(
                "has other `brokers` than the first source that feeds `{node}`, and the topic by \
                 which `partition-by` moves records cannot span two clusters"
            );
            (cause, "give them the same `brokers`, or first copy the records to one cluster")
        } else {
            // Such a source stores its cuts in the data directory before it commits them. The
            // packs of a cut that a crash left between the two would never be sent.
            let stored = self.needs.behind_queues.first()?;
            let cause = format!(
                "feeds `{stored}`, whose state is kept with a durable queue, and so cannot commit \
                 the records that it sends to `{node}` by `partition-by` in one step with it"
            );
            (cause, "remove the durable queue, or feed it from a source with another `group`")
        };
        Some(Objection { cause, help })
    }

    fn objection(&self) -> Option<Objection> {
        if let Some(objection) = self.needs.crossings.iter().find_map(|it| self.objection_to(it)) {
            return Some(objection);
        }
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
        let is_default = !self.connection.given.contains_key(HEARTBEAT);
        if self.has_crossings() && is_default && config.get(HEARTBEAT).is_some() {
            config.set(HEARTBEAT, CROSSING_HEARTBEAT_MS);
        }
        if !self.connection.given.contains_key("client.id") {
            config.set("client.id", other_flows::client_id(&self.needs.flow_name));
        }
        config
    }

    /// The source's transactional id on this host. It stays the same after a restart, so that the
    /// new producer at once ends any transaction that a crash left open.
    fn transactional_id(&self, producer: &Connection) -> anyhow::Result<String> {
        if let Some(given) = self.given_id(producer) {
            let is_shared = self.needs.has_siblings || self.needs.reads.is_some();
            let suffix = is_shared.then(|| format!("-{}", self.connection.node));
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
        loop {
            match Member::new(&self, intake.clone())?.run(&mut self)? {
                Ending::StartAgain => intake.waiting_for(None),
                Ending::Finished => break finish::await_stop(&*intake),
                Ending::Stop(_) => break,
            }
        }
        Ok(())
    }
}

/// The settings of the source that reads a crossing, from those of the first source that feeds it.
fn config_of_reader(feeder: &KafkaSourceConfig, crossing: &Crossing) -> KafkaSourceConfig {
    KafkaSourceConfig {
        topics: vec![Names::of(crossing).packs],
        group: crossing::home(crossing).group.clone(),
        start: Start::Earliest,
        state: StateHome::Changelog,
        ..feeder.clone()
    }
}

/// How the sinks of an exactly-once flow reach Kafka, if it has any.
fn sinks(needs: &FlowNeeds) -> Option<&KafkaSinkConfig> {
    needs.transaction.as_ref()?.sinks.as_ref()?.get()
}
