//! A group that Headrace 0.1.0 left is taken up where it stopped, by a host with no data directory.

use std::path::PathBuf;
use std::process::Command;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use headrace_tests::kafka::Commit;
use headrace_tests::repository;

use super::*;

const DELIVERIES: [&str; 2] = ["at-least-once", "exactly-once"];
/// The ids that the release has read.
const READ: Range<u64> = 0..12;

#[test]
fn offsets_that_the_first_release_committed_at_least_once_are_resumed() {
    resumes("at-least-once");
}

#[test]
fn offsets_that_the_first_release_committed_exactly_once_are_resumed() {
    resumes("exactly-once");
}

fn resumes(delivery: &str) {
    let (mut pipe, [copies, totals]) = after_its_input(delivery);
    load_fixture(&pipe, delivery);
    pipe.produce((0..24).map(placed));
    pipe.run().succeeds();

    // Each new message was read once, and no old one.
    assert_once_in_order(&kafka().read(&copies), 0..24);
    // `dedupe` remembers what the release saw, and the counts go on from the release's.
    assert_once_in_order(&pipe.outputs(), READ.end..24);
    let total = |text: &String| serde_json::from_str::<Value>(text).unwrap()["count"].as_u64();
    let totals: Vec<_> = kafka().values(&totals).iter().filter_map(total).collect();
    assert_eq!(BTreeSet::from_iter(totals), BTreeSet::from([4, 8, 12]));
    assert_eq!(pipe.offsets().lag(), 0);
}

/// A flow whose input has the ids in [`READ`], with the topics of its two further sinks: one copies
/// the input, and the other gets each key's count when the input ends.
fn after_its_input(delivery: &str) -> (Pipe<'static>, [String; 2]) {
    let mut pipe = Pipe::new(3);
    pipe.dedupe().flow["delivery"] = json!(delivery);
    pipe.flow["processors"]["fresh"]["with"]["window"] = json!("36500d");
    let plugin = repository().join("tests/guests/counter/counter.wasm");
    pipe.project.write("count.wasm", std::fs::read(plugin).unwrap());
    pipe.flow["processors"]["total"] =
        json!({"from": "fresh", "plugin": "count.wasm", "with": {"grace": "36500d"}});
    let topics = [("copies", "in"), ("totals", "total")].map(|(sink, from)| {
        let topic = kafka().topic(sink, 1);
        pipe.flow["sinks"][sink] =
            json!({"from": from, "kafka": {"brokers": kafka().address, "topic": topic}});
        topic
    });
    pipe.produce(READ.map(placed));
    (pipe, topics)
}

/// The partitions get different shares, so that their offsets differ. Each has one key, and all
/// records have one timestamp, so each partition has one count.
fn placed(id: u64) -> Message {
    let partition = [0, 1, 1, 2, 2, 2][id as usize % 6];
    Message {
        key: Some(format!("key-{partition}").into()),
        partition: Some(partition),
        timestamp: Some(1_700_000_000_000),
        ..record(id)
    }
}

fn fixture(delivery: &str) -> PathBuf {
    repository().join(format!("tests/it/kafka/released/{delivery}.txt"))
}

/// Gives the flow's group the release's offsets and changelog.
fn load_fixture(pipe: &Pipe, delivery: &str) {
    let (mut commits, mut changelog) = (Vec::new(), Vec::new());
    for line in std::fs::read_to_string(fixture(delivery)).unwrap().lines() {
        match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
            ["offset", _, offset, metadata] => commits.push(Commit {
                offset: offset.parse().unwrap(),
                metadata: serde_json::from_str(metadata).unwrap(),
            }),
            ["state", partition, key, value] => changelog.push(Message {
                partition: Some(partition.parse().unwrap()),
                ..Message::keyed(STANDARD.decode(key).unwrap(), STANDARD.decode(value).unwrap())
            }),
            _ => panic!("an unknown line in the fixture: {line}"),
        }
    }
    kafka().create_topic(&pipe.changelog(), 3, &[("cleanup.policy", "compact")]);
    kafka().produce(&pipe.changelog(), changelog);
    pipe.offsets().set_each(&commits);
}

#[test]
#[ignore = "writes the fixtures, with the binary of 0.1.0 that HEADRACE_RELEASED names"]
fn capture() {
    let binary = std::env::var("HEADRACE_RELEASED").expect("HEADRACE_RELEASED");
    for delivery in DELIVERIES {
        let (mut pipe, _) = after_its_input(delivery);
        pipe.flow["processors"]["fresh"].as_object_mut().unwrap().remove("partition-by");
        let mut command = Command::new(&binary);
        command.args(["run", "flow.yaml"]).current_dir(pipe.save().root());
        let mut host = Running::start(&mut command);
        pipe.catch_up(&mut host);
        host.stop().succeeds();

        let mut text = String::new();
        for (partition, Commit { offset, metadata }) in pipe.offsets().commits().iter().enumerate()
        {
            text += &format!("offset {partition} {offset} {metadata:?}\n");
        }
        for message in kafka().read(&pipe.changelog()) {
            let [key, value] = [message.key, message.value].map(|it| STANDARD.encode(it.unwrap()));
            text += &format!("state {} {key} {value}\n", message.partition.unwrap());
        }
        std::fs::write(fixture(delivery), text).unwrap();
    }
}
