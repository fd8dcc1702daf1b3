//! Kafka to Kafka, on a real broker.

mod archive;
mod changelogs;
mod checksums;
mod crossing;
mod cuts;
mod dead_letters;
mod ends;
mod exactly_once;
mod faults;
mod groups;
mod interruptions;
mod latest;
mod offsets;
mod other_flows;
mod outages;
mod patterns;
mod records;
mod refusals;
mod released;
mod replaced;
mod replays;
mod restarts;
mod security;
mod settings;
mod state;
mod state_home;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use headrace_tests::kafka::{Kafka, Message, Offsets, kafka, unique};
use headrace_tests::{Finished, Project, Running};
use serde_json::{Value, json};

/// A flow from one topic, through the stages that a test adds, to another, with a dead-letter topic.
struct Pipe<'a> {
    kafka: &'a Kafka,
    input: String,
    output: String,
    dead: String,
    group: String,
    /// The flow file, which is written as JSON at each start.
    flow: Value,
    project: Project,
}

impl Pipe<'static> {
    fn new(partitions: i32) -> Self {
        Pipe::on(kafka(), partitions)
    }
}

impl<'a> Pipe<'a> {
    fn on(kafka: &'a Kafka, partitions: i32) -> Self {
        let pipe = Self::without_topics(kafka);
        kafka.create_topic(&pipe.input, partitions, &[]);
        kafka.create_topic(&pipe.output, partitions.min(4), &[]);
        kafka.create_topic(&pipe.dead, 1, &[]);
        pipe
    }

    fn without_topics(kafka: &'a Kafka) -> Self {
        let [input, output, dead, group] = ["in", "out", "dead", "group"].map(unique);
        let brokers = &kafka.address;
        let flow = json!({
            "sources": {"in": {"kafka": {"brokers": brokers, "topics": [input], "group": group}}},
            "sinks": {
                "out": {"from": "in", "kafka": {"brokers": brokers, "topic": output}},
                "dead": {"kafka": {"brokers": brokers, "topic": dead}},
            },
            "failures": "dead",
        });
        Self { kafka, input, output, dead, group, flow, project: Project::new() }
    }

    /// Adds a processor in front of the sink.
    fn stage(&mut self, name: &str, mut processor: Value) -> &mut Self {
        processor["from"] = std::mem::replace(&mut self.flow["sinks"]["out"]["from"], json!(name));
        self.flow["processors"][name] = processor;
        self
    }

    /// A `fault` stage that misbehaves on records which contain `text`.
    fn fault(&mut self, action: &str, text: &str, penalty: &str) -> &mut Self {
        let with = json!({"action": action, "match": text});
        self.stage("fault", json!({"plugin": "fault", "with": with, "penalty": penalty}))
    }

    fn dedupe(&mut self) -> &mut Self {
        self.stage(
            "fresh",
            json!({"plugin": "dedupe", "partition-by": "lane", "with": {"key": ".id"}, "drop": ["duplicate"]}),
        )
    }

    fn source(&mut self) -> &mut Value {
        &mut self.flow["sources"]["in"]["kafka"]
    }

    fn sink(&mut self) -> &mut Value {
        &mut self.flow["sinks"]["out"]["kafka"]
    }

    /// Has the sink write to a new topic of one partition with this configuration.
    fn output_with(&mut self, config: &[(&str, &str)]) -> &mut Self {
        self.output = self.kafka.topic_with("out", 1, config);
        self.sink()["topic"] = json!(self.output);
        self
    }

    fn produce(&self, messages: impl IntoIterator<Item = Message>) -> &Self {
        self.kafka.produce(&self.input, messages);
        self
    }

    fn save(&self) -> &Project {
        self.project.flow(&format!("{:#}", self.flow))
    }

    fn start(&self) -> Running {
        self.start_host("data")
    }

    /// Hosts differ in their data directories.
    fn start_host(&self, data: &str) -> Running {
        self.save().spawn(&["run", "flow.yaml", "--data-dir", data])
    }

    /// Runs with `until: end`.
    fn run(&mut self) -> Finished {
        self.run_host("data")
    }

    fn run_host(&mut self, data: &str) -> Finished {
        self.source()["until"] = json!("end");
        self.start_host(data).finish()
    }

    fn check(&self) -> Finished {
        self.save().headrace(&["check", "flow.yaml"])
    }

    /// The group's, in the input topic.
    fn offsets(&self) -> Offsets {
        self.kafka.offsets(&self.group, &self.input)
    }

    #[track_caller]
    fn catch_up(&self, host: &mut Running) {
        let offsets = self.offsets();
        host.wait_until("a lag of 0", || offsets.lag() == 0);
    }

    /// Waits until the output topic has used this many offsets.
    #[track_caller]
    fn await_output(&self, host: &mut Running, count: i64) {
        let output = self.kafka.offsets(&self.group, &self.output);
        host.wait_until(&format!("{count} records of output"), || output.written() >= count);
    }

    /// The usual name of the flow's changelog, if the group's name has only what a topic's may.
    fn changelog(&self) -> String {
        format!("headrace.state.{}.{}", self.group, self.input)
    }

    /// Has the source read this topic, in this group.
    fn reading(&mut self, group: &str, input: &str) -> &mut Self {
        (self.group, self.input) = (group.to_owned(), input.to_owned());
        self.source()["group"] = json!(group);
        self.source()["topics"] = json!([input]);
        self
    }

    /// Has new topics and partitions be noticed without the usual ten seconds.
    fn watchful(&mut self) -> &mut Self {
        self.source()["config"]["topic.metadata.refresh.interval.ms"] = json!(500);
        self
    }

    /// Unpacks a data directory that Headrace 0.1.0 left, as `data`.
    fn released_data(&self, name: &str) -> &Self {
        let archive =
            headrace_tests::repository().join(format!("tests/it/kafka/released/{name}.tar.gz"));
        let mut tar = std::process::Command::new("tar");
        Running::start(tar.current_dir(self.project.root()).arg("xzf").arg(archive))
            .finish()
            .succeeds();
        self
    }

    /// Copies the data directory `data`.
    fn copy_data(&self, to: &str) {
        let mut copy = std::process::Command::new("cp");
        Running::start(copy.current_dir(self.project.root()).args(["-a", "data", to]))
            .finish()
            .succeeds();
    }

    fn outputs(&self) -> Vec<Message> {
        self.kafka.read(&self.output)
    }

    fn dead_letters(&self) -> Vec<Message> {
        self.kafka.read(&self.dead)
    }
}

/// `{"id":N}`, under one of 97 keys.
fn record(id: u64) -> Message {
    Message::keyed(format!("key-{}", id % 97), format!(r#"{{"id":{id}}}"#))
}

fn records(ids: Range<u64>) -> impl Iterator<Item = Message> {
    ids.map(record)
}

/// [`record`], with a further field.
fn noted(id: u64, note: &str) -> Message {
    Message { value: Some(json!({"id": id, "note": note}).to_string().into()), ..record(id) }
}

fn id(message: &Message) -> u64 {
    let value: Value = serde_json::from_str(&message.text()).unwrap();
    value["id"].as_u64().unwrap()
}

fn ids(messages: &[Message]) -> Vec<u64> {
    messages.iter().map(id).collect()
}

/// Each of these ids is there, perhaps several times, and no other.
#[track_caller]
fn assert_none_lost(messages: &[Message], expected: impl IntoIterator<Item = u64>) {
    let (seen, expected): (BTreeSet<_>, BTreeSet<_>) =
        (messages.iter().map(id).collect(), expected.into_iter().collect());
    let wrong: Vec<_> = seen.symmetric_difference(&expected).take(20).collect();
    assert!(
        wrong.is_empty(),
        "{} of {} ids; missing or unexpected: {wrong:?}",
        seen.len(),
        expected.len()
    );
}

/// Each of these ids is there once, and those of one key rise.
#[track_caller]
fn assert_once_in_order(messages: &[Message], expected: impl IntoIterator<Item = u64>) {
    assert_none_lost(messages, expected);
    let mut latest = BTreeMap::new();
    for message in messages {
        let (id, before) = (id(message), latest.insert(&message.key, id(message)));
        assert!(before < Some(id), "{id} came after {before:?}, which has its key");
    }
}

fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}
