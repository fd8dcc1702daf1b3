//! The flow that the harness runs, its input and its topics.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use fastrand::Rng;
use headrace_tests::kafka::{Kafka, Message};
use headrace_tests::{Running, repository};
use serde_json::json;

use super::checker::{Promise, SHARDS, Topics, WINDOW_IDS};
use super::logs::Logs;
use crate::kafka::{Pipe, now_ms};

pub const PARTITIONS: i32 = 6;
/// Of both group protocols. Most faults leave some partitions waiting this long.
pub const SESSION_TIMEOUT: Duration = Duration::from_millis(1500);
const HEARTBEAT_MS: u32 = 200;
/// A host that dies with its data directory leaves a transaction open for this long.
const TRANSACTION_TIMEOUT_MS: u32 = 3000;

/// An input's event time is 2020-01-01T00:00:00Z, and so much for each id.
const START_MS: u64 = 1_577_836_800_000;
const MS_PER_ID: u64 = 10;

/// Under the consumer group protocol, it is the brokers that set the group's times.
pub fn broker_properties() -> Vec<String> {
    let timeout = SESSION_TIMEOUT.as_millis();
    vec![
        format!("group.consumer.min.session.timeout.ms={timeout}"),
        format!("group.consumer.session.timeout.ms={timeout}"),
        format!("group.consumer.min.heartbeat.interval.ms={HEARTBEAT_MS}"),
        format!("group.consumer.heartbeat.interval.ms={HEARTBEAT_MS}"),
        "group.consumer.assignment.interval.ms=0".into(),
    ]
}

pub struct Flow<'a> {
    pub pipe: Pipe<'a>,
    bundles: String,
    counts: String,
    totals: String,
    pub windows: String,
}

impl<'a> Flow<'a> {
    /// Makes the topics, and writes the flow's files.
    pub fn new(kafka: &'a Kafka, promise: Promise, seed: u64) -> Self {
        let mut pipe = Pipe::on(kafka, PARTITIONS);
        let [bundles, counts, totals] =
            ["bundles", "counts", "totals"].map(|name| kafka.topic(name, 2));
        // Windows have their event times as timestamps, which are older than the usual retention.
        let windows = kafka.topic_with("windows", 2, &[("retention.ms", "-1")]);
        pipe.dedupe().fault("trap", "poison", "20ms");
        // No id may be forgotten, however long the run is.
        pipe.flow["processors"]["fresh"]["with"]["window"] = json!("1000d");
        pipe.flow["processors"]["fault"]["attempts"] = json!(2);
        let flaky = json!({"action": "transient", "match": "flaky", "times": 1});
        pipe.stage("flaky", json!({"plugin": "fault", "with": flaky, "penalty": "30ms"}));
        pipe.stage(
            "split",
            json!({"plugin": "jq", "with": {"filter": "{id, part: range(.parts)}"}}),
        );
        let batch = json!({"records": 20, "wait": "200ms"});
        pipe.flow["processors"]["merge"] =
            json!({"from": "split", "plugin": "merge", "with": {"format": "json"}, "batch": batch});
        pipe.flow["processors"]["count"] =
            json!({"from": "flaky", "plugin": "count.wasm", "every": "700ms"});
        // It writes nothing until the last host reaches the end, so its output shows the state itself.
        pipe.flow["processors"]["total"] =
            json!({"from": "flaky", "plugin": "count.wasm", "with": {"grace": "1000d"}});
        // Each shard gets records from every partition. Those of one partition are in the order of
        // their times, so with no grace a record is late only if it or a mark is out of place.
        pipe.flow["processors"]["window"] = json!({
            "from": "flaky",
            "plugin": "window",
            "partition-by": format!(".id % {SHARDS}"),
            "event-time": {"from": ".at", "grace": "0s", "idle": "1000d"},
            "with": {
                "size": format!("{}ms", WINDOW_IDS * MS_PER_ID),
                "values": {"first": "min(.id)", "count": "count", "sum": "sum(.id)"},
            },
            "drop": ["late"],
        });
        for (sink, from, topic) in [
            ("bundles", "merge", &bundles),
            ("counts", "count", &counts),
            ("totals", "total", &totals),
            ("windows", "window", &windows),
        ] {
            pipe.flow["sinks"][sink] =
                json!({"from": from, "kafka": {"brokers": kafka.address, "topic": topic}});
        }
        pipe.source()["config"] = match seed % 2 {
            0 => json!({
                "session.timeout.ms": SESSION_TIMEOUT.as_millis(),
                "heartbeat.interval.ms": HEARTBEAT_MS,
            }),
            _ => json!({"group.protocol": "consumer"}),
        };
        // Transactions take their properties from the sinks if they carry outputs, and otherwise
        // from the source.
        if promise == Promise::ExactlyOnce {
            pipe.flow["delivery"] = json!("exactly-once");
            for sink in pipe.flow["sinks"].as_object_mut().unwrap().values_mut() {
                sink["kafka"]["config"]["transaction.timeout.ms"] = json!(TRANSACTION_TIMEOUT_MS);
            }
        } else {
            pipe.source()["config"]["transaction.timeout.ms"] = json!(TRANSACTION_TIMEOUT_MS);
        }
        pipe.save();
        let flow = Self { pipe, bundles, counts, totals, windows };
        flow.install_plugin(0);
        flow
    }

    /// Replaces the plugin that counts. Its versions differ in their number of empty custom sections.
    /// There are three, so that two swaps which a host notices together still change something.
    pub fn install_plugin(&self, version: usize) {
        let mut plugin =
            std::fs::read(repository().join("tests/guests/counter/counter.wasm")).unwrap();
        plugin.extend(b"\0\x02\x01x".repeat(version % 3));
        self.pipe.project.write("next.wasm", plugin).rename("next.wasm", "count.wasm");
    }

    /// Has one host with no data directory read what is left, and write out the counts in state.
    pub fn run_to_end(&mut self, logs: &Logs) {
        // A record in each partition makes the host take up all of them.
        self.pipe.produce((0..PARTITIONS).map(|partition| {
            let id = u64::from(u32::MAX) + partition as u64;
            let message = input(id, &format!("last-{partition}"), 1, "fine");
            Message { partition: Some(partition), ..message }
        }));
        self.pipe.source()["until"] = json!("end");
        let mut command = self.pipe.save().command(&["run", "flow.yaml", "--data-dir", "last"]);
        let log = logs.folder().join("host-last.log");
        Running::start_with_log(&mut command, &log).finish().succeeds();
    }

    pub fn topics(&self) -> Topics {
        let values = |topic| {
            let texts = self.pipe.kafka.values(topic);
            texts.iter().map(|text| serde_json::from_str(text).unwrap()).collect()
        };
        Topics {
            input: values(&self.pipe.input),
            parts: values(&self.pipe.output),
            bundles: values(&self.bundles),
            counts: values(&self.counts),
            totals: values(&self.totals),
            windows: values(&self.windows),
            dead: values(&self.pipe.dead),
            lag: self.pipe.offsets().lag(),
        }
    }
}

/// Writes about 160 records a second until the channel closes: some poisoned, some flaky, and some
/// sent again much later. It waits for no broker, so the living ones have input while one is dead.
pub fn feed(kafka: &Kafka, topic: &str, seed: u64, until: Receiver<()>) {
    const NEW_IDS: u64 = 7;
    const PAUSE: Duration = Duration::from_millis(50);
    let numbered = |id: u64| {
        let mut random = Rng::with_seed(seed << 32 | id);
        let user = format!("user-{}", random.u8(..40));
        let note = match random.u8(..100) {
            0 => "poison",
            1..=3 => "flaky",
            _ => "fine",
        };
        input(id, &user, random.u8(1..=3), note)
    };
    let (writer, mut random) =
        (kafka.writer(&[("reconnect.backoff.max.ms", "500")]), Rng::with_seed(seed));
    let mut next = 0;
    while until.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
        let ids = next..next + NEW_IDS;
        next = ids.end;
        writer.send(topic, ids.chain([random.u64(..next)]).map(numbered));
    }
    writer.confirm();
}

fn input(id: u64, user: &str, parts: u8, note: &str) -> Message {
    let at = START_MS + id * MS_PER_ID;
    let value = json!({"id": id, "at": at, "user": user, "parts": parts, "note": note});
    // Long ago, so that each tick of `count` writes what it has.
    Message { timestamp: Some(now_ms() - 3_600_000), ..Message::keyed(user, value.to_string()) }
}
