//! Three brokers that replicate everything, for tests that kill them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::metadata::Metadata;
use serde_json::Value;

use super::Kafka;
use super::server::{Server, broker_port};
use crate::wait_for;

const BROKERS: usize = 3;

/// These make a dead broker cost seconds, and keep several clusters affordable on a small machine.
const PROPERTIES: &[&str] = &[
    "broker.heartbeat.interval.ms=300",
    "broker.session.timeout.ms=2000",
    "controller.quorum.fetch.timeout.ms=1500",
    "replica.fetch.backoff.ms=200",
    // A broker that has come back soon leads its partitions again, which moves them a second time.
    "leader.imbalance.check.interval.seconds=5",
    // Small segments are compacted, so neither a restart nor a restore reads a whole run's history.
    "log.segment.bytes=1048576",
    "offsets.topic.segment.bytes=1048576",
    "transaction.state.log.segment.bytes=1048576",
    "log.flush.offset.checkpoint.interval.ms=5000",
    "num.network.threads=1",
    "num.io.threads=2",
];

/// Each broker is also a voter of the controller's quorum, and their ids are 1 to 3. Every topic has
/// three replicas, and a write needs two of them.
pub struct Cluster {
    pub kafka: Kafka,
    servers: Vec<Server>,
    admin: AdminClient<DefaultClientContext>,
    logs: PathBuf,
}

pub(super) fn start_brokers(count: usize, properties: &[String]) -> (Kafka, Vec<Server>) {
    let ports = Vec::from_iter((0..count).map(|_| broker_port()));
    let list = |show: fn(&u16) -> String| Vec::from_iter(ports.iter().map(show)).join(",");
    let options = &["--cluster".to_owned(), list(u16::to_string)];
    // No broker serves until a majority is up, so they must start together.
    let servers = thread::scope(|scope| {
        let start = |&port| scope.spawn(move || Server::start(port, options.clone(), properties));
        let starting = Vec::from_iter(ports.iter().map(start));
        starting.into_iter().map(|thread| thread.join().expect("a running broker")).collect()
    });
    (Kafka::at(list(|port| format!("127.0.0.1:{port}"))), servers)
}

impl Cluster {
    /// The brokers' logs are gathered in the folder `logs`, and so is their data if the test fails.
    pub fn start(logs: &Path, properties: &[String]) -> Self {
        let properties: Vec<_> =
            PROPERTIES.iter().map(ToString::to_string).chain(properties.to_vec()).collect();
        let (kafka, servers) = start_brokers(BROKERS, &properties);
        let admin = kafka.client().set("reconnect.backoff.max.ms", "500").create();
        Self { kafka, servers, admin: admin.expect("an admin client"), logs: logs.to_owned() }
    }

    /// `kill -9`.
    pub fn kill(&self, broker: i32) {
        self.server(broker).script(&["kill"]);
        self.gather_log(broker).expect("a copy of the broker's log");
    }

    /// Returns when the broker serves, which may be before its replicas are in sync.
    pub fn start_again(&self, broker: i32) {
        self.server(broker).script(&["start"]);
    }

    /// The broker that leads a partition.
    pub fn leader(&self, topic: &str, partition: i32) -> i32 {
        wait_for(&format!("a leader of {topic}"), || {
            let metadata = self.metadata()?;
            let topic = metadata.topics().iter().find(|it| it.name() == topic)?;
            let partition = topic.partitions().iter().find(|it| it.id() == partition)?;
            Some(partition.leader()).filter(|&leader| leader > 0)
        })
    }

    /// `scripts/kafka` gives the topic of offsets one partition, so all groups have one coordinator.
    pub fn group_coordinator(&self) -> i32 {
        self.leader("__consumer_offsets", 0)
    }

    /// Likewise, all transactions have one coordinator.
    pub fn transaction_coordinator(&self) -> i32 {
        self.leader("__transaction_state", 0)
    }

    /// The active controller. Brokers name a random one to clients, so this reads the voters' files.
    pub fn controller(&self) -> i32 {
        let election = |server: &Server| {
            let file = server.folder.join("data/__cluster_metadata-0/quorum-state");
            let state: Value = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
            Some((state["leaderEpoch"].as_i64()?, state["leaderId"].as_i64()? as i32))
        };
        wait_for("an active controller", || {
            let (_, leader) = self.servers.iter().filter_map(election).max()?;
            (leader > 0).then_some(leader)
        })
    }

    /// Whether every partition has all its replicas in sync. Panics if one has too few replicas.
    pub fn is_in_sync(&self) -> bool {
        let Some(metadata) = self.metadata() else { return false };
        metadata.topics().iter().all(|topic| {
            topic.partitions().iter().all(|partition| {
                assert_eq!(partition.replicas().len(), BROKERS, "replicas of {}", topic.name());
                partition.isr().len() == BROKERS
            })
        })
    }

    fn metadata(&self) -> Option<Metadata> {
        self.admin.inner().fetch_metadata(None, Duration::from_secs(1)).ok()
    }

    fn server(&self, broker: i32) -> &Server {
        &self.servers[broker as usize - 1]
    }

    /// Moves a dead broker's log to the end of its earlier ones, since each start begins a new log.
    fn gather_log(&self, broker: i32) -> io::Result<()> {
        let log = self.server(broker).folder.join("log");
        let all = self.logs.join(format!("broker-{broker}.log"));
        io::copy(
            &mut File::open(&log)?,
            &mut File::options().append(true).create(true).open(all)?,
        )?;
        fs::remove_file(log)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for (broker, server) in (1..).zip(&self.servers) {
            // The last broker could not shut down in order, for want of a quorum. These steps may
            // fail if a broker is already dead, which must not hide the test's own failure.
            server.try_script(&["kill"]);
            if thread::panicking() {
                let _ = self.gather_log(broker);
                let kept = self.logs.join(format!("broker-{broker}"));
                let _ = fs::rename(server.folder.join("data"), kept);
            }
        }
    }
}
