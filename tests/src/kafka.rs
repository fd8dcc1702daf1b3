//! A real Apache Kafka on loopback, and plain clients to fill and read its topics.

mod cluster;
pub mod proxy;
mod server;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Header, Headers};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList};

pub use self::cluster::Cluster;
use self::server::{Server, broker_port};
use crate::{PATIENCE, wait_for, wait_until};

static SHARED: OnceLock<Kafka> = OnceLock::new();

/// The broker that all tests share. It stops when the test process ends, however that happens.
/// `HEADRACE_TEST_KAFKA` names one to use instead, which `scripts/kafka start` has started.
pub fn kafka() -> &'static Kafka {
    SHARED.get_or_init(|| match std::env::var("HEADRACE_TEST_KAFKA") {
        Ok(address) => Kafka::at(address),
        Err(_) => Kafka::start(|_| Vec::new()),
    })
}

/// Makes [`kafka`] a cluster of so many brokers, with one replica of each partition. Call this before that.
pub fn share_cluster(brokers: usize) {
    let properties = ["default.replication.factor=1", "min.insync.replicas=1"].map(String::from);
    let (kafka, servers) = cluster::start_brokers(brokers, &properties);
    // They stop when the process ends.
    std::mem::forget(servers);
    assert!(SHARED.set(kafka).is_ok(), "the shared broker is already in use");
}

/// A name that no other test, and no earlier run, has used.
pub fn unique(name: &str) -> String {
    format!("{name}-{:08x}", fastrand::u32(..))
}

pub struct Kafka {
    /// `127.0.0.1:PORT`, or for a cluster several of those with commas between them.
    pub address: String,
    server: Option<Server>,
}

impl Kafka {
    /// A broker that the test has started in another way.
    pub fn at(address: String) -> Self {
        Self { address, server: None }
    }

    /// A broker for a test that stops it or needs properties of its own. `properties` is given the
    /// broker's port; the controller has the next.
    pub fn start(properties: impl FnOnce(u16) -> Vec<String>) -> Self {
        Self::start_with_classes(&[], properties)
    }

    /// Like [`start`](Self::start), with Java source files whose classes the properties may name.
    pub fn start_with_classes(
        sources: &[&Path],
        properties: impl FnOnce(u16) -> Vec<String>,
    ) -> Self {
        let port = broker_port();
        let classes =
            sources.iter().flat_map(|file| ["--class".into(), file.display().to_string()]);
        let server = Server::start(port, classes, &properties(port));
        Self { address: format!("127.0.0.1:{port}"), server: Some(server) }
    }

    /// Shuts the broker down, and keeps its topics.
    pub fn stop(&self) {
        self.script(&["stop"]);
    }

    /// Like [`stop`](Self::stop), but by `kill -9`.
    pub fn kill(&self) {
        self.script(&["kill"]);
    }

    pub fn start_again(&self) {
        self.script(&["start"]);
    }

    /// Runs a Java source file with Kafka's jars, and the broker's address as its argument.
    pub fn run_java(&self, source: &Path) {
        self.script(&["java", &source.display().to_string()]);
    }

    fn script(&self, command: &[&str]) {
        self.server.as_ref().expect("a broker of the test's own").script(command);
    }

    pub fn client(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("socket.nagle.disable", "true");
        config
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client().create().expect("an admin client")
    }

    /// Creates a topic, and returns its name, which starts with `name`.
    pub fn topic(&self, name: &str, partitions: i32) -> String {
        self.topic_with(name, partitions, &[])
    }

    pub fn topic_with(&self, name: &str, partitions: i32, config: &[(&str, &str)]) -> String {
        let name = unique(name);
        self.create_topic(&name, partitions, config);
        name
    }

    pub fn create_topic(&self, name: &str, partitions: i32, config: &[(&str, &str)]) {
        // A replication factor of -1 asks for the default, which is one replica on each broker.
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(-1));
        let topic = config.iter().fold(topic, |topic, (name, value)| topic.set(name, value));
        let results = block_on(self.admin().create_topics([&topic], &patient()));
        results.expect("an answer")[0].as_ref().expect("a new topic");
        self.await_partitions(name, partitions);
    }

    /// Gives a topic this many partitions in all.
    pub fn grow_topic(&self, name: &str, partitions: i32) {
        let more = NewPartitions::new(name, partitions as usize);
        let results = block_on(self.admin().create_partitions([&more], &patient()));
        results.expect("an answer")[0].as_ref().expect("new partitions");
        self.await_partitions(name, partitions);
    }

    /// Replaces all the settings that a topic has been given.
    pub fn configure_topic(&self, name: &str, config: &[(&str, &str)]) {
        let change = AlterConfig::new(ResourceSpecifier::Topic(name));
        let change = config.iter().fold(change, |change, (name, value)| change.set(name, value));
        let results = block_on(self.admin().alter_configs([&change], &patient()));
        results.expect("an answer")[0].as_ref().expect("new settings");
    }

    /// The topic need not exist.
    pub fn delete_topic(&self, name: &str) {
        let results = block_on(self.admin().delete_topics(&[name], &patient())).expect("an answer");
        assert!(matches!(results[0], Ok(_) | Err((_, RDKafkaErrorCode::UnknownTopicOrPartition))));
        wait_until("the topic to go", || !self.topics().iter().any(|topic| topic == name));
    }

    /// Deletes the messages before this offset, in partition 0.
    pub fn delete_records(&self, topic: &str, before: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, 0, Offset::Offset(before)).expect("a valid offset");
        // A change of the topic's policy takes a moment to reach the partition.
        wait_until("the records to be deleted", || {
            let answer = block_on(self.admin().delete_records(&list, &AdminOptions::new()));
            answer.is_ok_and(|list| list.elements()[0].error().is_ok())
        });
    }

    pub fn topics(&self) -> Vec<String> {
        let metadata = self.admin().inner().fetch_metadata(None, PATIENCE).expect("metadata");
        metadata.topics().iter().map(|topic| topic.name().to_owned()).collect()
    }

    /// The file on the broker's disk that has the first records of a topic's partition 0.
    pub fn first_segment(&self, topic: &str) -> PathBuf {
        let answers =
            block_on(self.admin().describe_configs([&ResourceSpecifier::Broker(1)], &patient()));
        let broker = answers.expect("an answer").remove(0).expect("the broker's settings");
        let folder =
            broker.get("log.dirs").and_then(|entry| entry.value.clone()).expect("a folder");
        Path::new(&folder).join(format!("{topic}-0/{:020}.log", 0))
    }

    fn await_partitions(&self, name: &str, partitions: i32) {
        let admin = self.admin();
        wait_until("the new partitions to be served", || {
            (0..partitions)
                .all(|it| admin.inner().fetch_watermarks(name, it, Duration::from_secs(5)).is_ok())
        });
    }

    /// Writes messages, and waits until all are confirmed.
    pub fn produce(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        self.writer(&[]).write(topic, messages);
    }

    /// A producer with these properties.
    pub fn writer(&self, properties: &[(&str, &str)]) -> Writer {
        let mut config = self.client();
        config.set("enable.idempotence", "true").set("partitioner", "murmur2_random");
        config.set("queue.buffering.max.messages", "0");
        for (name, value) in properties {
            config.set(*name, *value);
        }
        Writer(config.create_with_context(Failures::default()).expect("a producer"))
    }

    /// Every committed message that the topic has now, one partition after another.
    pub fn read(&self, topic: &str) -> Vec<Message> {
        // The marker that shows a transaction's messages is written just after its commit.
        wait_until(&format!("the transactions in {topic} to end"), || {
            !self.has_open_transaction(topic)
        });
        let consumer = self.consumer(&unique("reader"), "read_committed");
        let mut open = partitions(&consumer, topic);
        open.set_all_offsets(Offset::Beginning).expect("a valid offset");
        consumer.assign(&open).expect("an assignment");
        let mut reading: Vec<_> = open.elements().iter().map(|it| it.partition()).collect();
        let mut messages = Vec::new();
        wait_until(&format!("the end of {topic}"), || {
            while !reading.is_empty()
                && let Some(polled) = consumer.poll(Duration::from_millis(100))
            {
                match polled {
                    Ok(message) => messages.push(Message::from(&message)),
                    Err(KafkaError::PartitionEOF(partition)) => {
                        reading.retain(|&it| it != partition)
                    }
                    Err(error) => eprintln!("while reading {topic}: {error}"),
                }
            }
            reading.is_empty()
        });
        messages.sort_by_key(|message| message.partition);
        messages
    }

    /// The values of [`read`](Self::read), as text.
    pub fn values(&self, topic: &str) -> Vec<String> {
        self.read(topic).iter().map(Message::text).collect()
    }

    /// Watches the offsets of a topic, and those that a group has committed there.
    pub fn offsets(&self, group: &str, topic: &str) -> Offsets {
        // This level also shows the group's offsets while a transaction is about to change them.
        self.offsets_at("read_uncommitted", group, topic)
    }

    /// Like [`offsets`](Self::offsets), but waits for transactions that would change them.
    pub fn settled_offsets(&self, group: &str, topic: &str) -> Offsets {
        self.offsets_at("read_committed", group, topic)
    }

    pub fn has_open_transaction(&self, topic: &str) -> bool {
        let [all, stable] = ["read_uncommitted", "read_committed"]
            .map(|level| self.offsets_at(level, "none", topic).written());
        stable < all
    }

    fn offsets_at(&self, isolation: &str, group: &str, topic: &str) -> Offsets {
        let consumer = self.consumer(group, isolation);
        Offsets { partitions: partitions(&consumer, topic), consumer }
    }

    fn consumer(&self, group: &str, isolation: &str) -> BaseConsumer {
        let mut config = self.client();
        config
            .set("isolation.level", isolation)
            .set("group.id", group)
            .set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        config.set("fetch.queue.backoff.ms", "10").set("reconnect.backoff.max.ms", "500");
        config.create().expect("a consumer")
    }
}

fn patient() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE))
}

fn partitions(consumer: &BaseConsumer, topic: &str) -> TopicPartitionList {
    let count = wait_for(&format!("the partitions of {topic}"), || {
        let metadata = consumer.fetch_metadata(Some(topic), Duration::from_secs(5)).ok()?;
        Some(metadata.topics()[0].partitions().len()).filter(|&count| count > 0)
    });
    let mut list = TopicPartitionList::new();
    list.add_partition_range(topic, 0, count as i32 - 1);
    list
}

/// What a group has committed in one partition.
#[derive(Clone, Debug)]
pub struct Commit {
    pub offset: i64,
    pub metadata: String,
}

pub struct Offsets {
    consumer: BaseConsumer,
    partitions: TopicPartitionList,
}

impl Offsets {
    /// The group's offset in each partition that has one.
    pub fn committed(&self) -> BTreeMap<i32, i64> {
        self.ask(|consumer, list| consumer.committed_offsets(list, Duration::from_secs(5)))
    }

    /// What is committed with the offset of partition 0.
    pub fn metadata(&self) -> String {
        self.commits().swap_remove(0).metadata
    }

    /// What the group has committed, in the order of the partitions.
    pub fn commits(&self) -> Vec<Commit> {
        let answers = self.consumer.committed_offsets(self.partitions.clone(), PATIENCE);
        let answers = answers.expect("the group's offsets");
        let commits = answers.elements().into_iter().map(|it| Commit {
            offset: it.offset().to_raw().expect("a valid offset"),
            metadata: it.metadata().to_owned(),
        });
        commits.collect()
    }

    /// Sets the offset of every partition, as an operator would while the group has no members.
    pub fn set(&self, offset: i64, metadata: &str) {
        self.set_each(&vec![Commit { offset, metadata: metadata.into() }; self.partitions.count()]);
    }

    /// Like [`set`](Self::set), with one commit for each partition, in their order.
    pub fn set_each(&self, commits: &[Commit]) {
        let list = self.partitions.clone();
        assert_eq!(commits.len(), list.count());
        for (mut element, commit) in list.elements().into_iter().zip(commits) {
            element.set_offset(Offset::Offset(commit.offset)).expect("a valid offset");
            element.set_metadata(&commit.metadata);
        }
        wait_until("the group to take an offset", || {
            self.consumer.commit(&list, CommitMode::Sync).is_ok()
        });
    }

    /// How many offsets the topic has used: its messages, unless it was written in transactions.
    pub fn written(&self) -> i64 {
        self.ask(|consumer, mut list| {
            list.set_all_offsets(Offset::End)?;
            consumer.offsets_for_times(list, Duration::from_secs(5))
        })
        .values()
        .sum()
    }

    /// The sum of [`committed`](Self::committed).
    pub fn done(&self) -> i64 {
        self.committed().values().sum()
    }

    pub fn lag(&self) -> i64 {
        self.written() - self.done()
    }

    fn ask(
        &self,
        question: impl Fn(&BaseConsumer, TopicPartitionList) -> Result<TopicPartitionList, KafkaError>,
    ) -> BTreeMap<i32, i64> {
        let answers = wait_for("the broker to give offsets", || {
            let answers = question(&self.consumer, self.partitions.clone()).ok()?;
            answers.elements().iter().all(|it| it.error().is_ok()).then_some(answers)
        });
        let offsets = answers.elements().into_iter().filter_map(|it| match it.offset() {
            Offset::Offset(offset) => Some((it.partition(), offset)),
            _ => None,
        });
        offsets.collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    pub timestamp: Option<i64>,
    /// When it is written without one, the key decides.
    pub partition: Option<i32>,
}

impl Message {
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    pub fn keyed(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..Self::new(value) }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.value.as_deref().unwrap_or_default()).into_owned()
    }

    /// The last header of this name, as text.
    pub fn header(&self, name: &str) -> Option<String> {
        let (_, value) = self.headers.iter().rfind(|(own, _)| own == name)?;
        Some(String::from_utf8_lossy(value.as_deref()?).into_owned())
    }
}

impl From<&rdkafka::message::BorrowedMessage<'_>> for Message {
    fn from(message: &rdkafka::message::BorrowedMessage<'_>) -> Self {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Self {
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: headers.map(|it| (it.key.to_owned(), it.value.map(Vec::from))).collect(),
            timestamp: message.timestamp().to_millis(),
            partition: Some(message.partition()),
        }
    }
}

pub struct Writer(pub BaseProducer<Failures>);

impl Writer {
    /// Writes messages, and waits until all are confirmed.
    pub fn write(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        self.send(topic, messages);
        self.confirm();
    }

    /// Queues messages, and does not wait for the broker.
    pub fn send(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        for message in messages {
            let mut record = BaseRecord::<[u8], [u8]>::to(topic);
            (record.key, record.payload) = (message.key.as_deref(), message.value.as_deref());
            (record.timestamp, record.partition) = (message.timestamp, message.partition);
            for (key, value) in &message.headers {
                let headers = record.headers.take().unwrap_or_default();
                record.headers = Some(headers.insert(Header { key, value: value.as_deref() }));
            }
            self.0.send(record).map_err(|(error, _)| error).expect("a queued message");
        }
    }

    /// Waits until all that was sent is confirmed.
    pub fn confirm(&self) {
        self.0.flush(PATIENCE).expect("confirmed messages");
        let failures = self.0.context().0.lock().expect("no panic in a report");
        assert_eq!(
            failures.first(),
            None,
            "Kafka refused {} of the test's messages",
            failures.len()
        );
    }
}

#[derive(Default)]
pub struct Failures(Mutex<Vec<Option<RDKafkaErrorCode>>>);

impl ClientContext for Failures {}

impl ProducerContext for Failures {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.lock().expect("no panic in a report").push(error.rdkafka_error_code());
        }
    }
}
