//! Provenance, and `headrace trace`.

use headrace_tests::Project;
use headrace_tests::kafka::{Message, kafka, unique};

use super::{gated, traced};

/// The tree without its times and digests.
fn tree(project: &Project, args: &[&str]) -> Vec<String> {
    let printed = project.headrace(&[&["trace", "flow.yaml"], args].concat()).succeeds().stdout;
    let plain = |line: &str| match line[26..].split_once(" [") {
        Some((node, rest)) => format!("{node}{}", &rest[13..]),
        None => line[26..].to_owned(),
    };
    printed.lines().map(plain).collect()
}

#[test]
fn the_tree_has_every_split_retry_merge_and_end() {
    let project = Project::with_flow(
        "
        sources:
          in: {file: {path: data/in.txt}}
        processors:
          split: {from: in, plugin: split, with: {delimiter: ','}}
          fresh: {from: split, plugin: dedupe, with: {key: .}, drop: [duplicate]}
          gate: {from: fresh, plugin: fault, with: {action: transient, match: '3', times: 1}, penalty: 5ms}
          merge: {from: gate, plugin: merge, with: {format: json}, batch: {records: 3, wait: 1h}, queue: {durable: true}}
        sinks:
          out: {from: merge, file: {path: out.txt}}",
    );
    project.write("data/in.txt", "1\n2,1,3,x\n").run().exits(3);
    let mut tree = tree(&project, &["--file", "data/in.txt", "--line", "2"]);
    let invalid = tree.len() - 2;
    tree[invalid] = tree[invalid].split(" (invalid: ").next().unwrap().into();
    assert_eq!(
        tree,
        [
            "in RECEIVE data/in.txt:2",
            "├─ split FORK CONTENT_MODIFIED ATTRIBUTES_MODIFIED (1 of 4)",
            "│  fresh ROUTE",
            "│  gate CONTENT_MODIFIED",
            "│  merge (queue) STORE",
            "│  merge JOIN CONTENT_MODIFIED ATTRIBUTES_MODIFIED (of 3 records)",
            "│  out SEND => written",
            "├─ split FORK CONTENT_MODIFIED ATTRIBUTES_MODIFIED (2 of 4)",
            "│  fresh ROUTE DROP to duplicate => dropped",
            "├─ split FORK CONTENT_MODIFIED ATTRIBUTES_MODIFIED (3 of 4)",
            "│  fresh ROUTE",
            "│  gate RETRY after attempt 1 with a penalty of 5ms (transient: fault: transient on purpose)",
            "│  gate CONTENT_MODIFIED",
            "│  merge (queue) STORE",
            "│  merge JOIN => merged with another branch",
            "└─ split FORK CONTENT_MODIFIED ATTRIBUTES_MODIFIED (4 of 4)",
            "   fresh ROUTE to failure after attempt 1",
            "   (failure store) STORE => kept as a failure",
        ]
    );
    let digest = traced(&project, "in.txt:1")[1]["plugin"].to_string();
    assert!(digest.starts_with("\"sha256:") && digest.len() == 73, "{digest}");
}

#[test]
fn a_session_that_rolled_back_leaves_no_events() {
    let project = Project::with_flow(&gated("with: {action: trap, match: bad}, attempts: 1"));
    project.write("in.txt", "good\nbad\n").run().exits(3);
    assert_eq!(
        tree(&project, &["in.txt:1"]),
        ["in RECEIVE in.txt:1", "gate CONTENT_MODIFIED", "out SEND => written"]
    );
}

#[test]
fn a_kafka_record_is_found_by_topic_partition_and_offset() {
    let topic = kafka().topic("traced", 1);
    kafka().produce(&topic, ["a", "b", "c"].map(Message::new));
    let project = Project::with_flow(&format!(
        "
        sources:
          in: {{kafka: {{brokers: '{}', topics: [{topic}], group: {}, until: end}}}}
        sinks:
          one: {{from: in, file: {{path: one.txt}}}}
          two: {{from: one, file: {{path: two.txt}}}}",
        kafka().address,
        unique("traced")
    ));
    project.headrace(&["run", "flow.yaml", "--data-dir", super::DATA]).succeeds();
    let expected = [&format!("in RECEIVE {topic}/0@1"), "one SEND", "two SEND => written"];
    assert_eq!(tree(&project, &[&format!("{topic}/0@1")]), expected);
    assert_eq!(tree(&project, &["--topic", &topic, "--partition", "0", "--offset", "1"]), expected);
}

#[test]
fn a_record_that_was_read_twice_has_two_trees() {
    let project = Project::with_flow(&gated(""));
    project.write("in.txt", "a\n").run().succeeds();
    project.headrace(&["run", "flow.yaml", "--fresh"]).succeeds();
    let events = traced(&project, "in.txt:1");
    let after = Vec::from_iter(events.iter().map(|event| event["after"].as_u64()));
    assert_eq!(after, [None, Some(0), Some(1), None, Some(3), Some(4)]);
}

#[test]
fn a_record_that_is_not_known_is_explained() {
    let project = Project::with_flow(&(gated("") + "\n        provenance: false"));
    let trace = |record| project.headrace(&["trace", "flow.yaml", record]).exits(1);
    project.write("in.txt", "a\nb\n").run().succeeds();
    trace("in.txt:1").says("no provenance has been recorded");

    project.flow(&gated("")).headrace(&["run", "flow.yaml", "--fresh"]).succeeds();
    trace("in.txt:3").says("lines 1 to 2 of in.txt");
    trace("in.txt").says("give a line");
    trace("other/in.txt:1").says("has nothing from other/in.txt");
    trace("orders/0@1").says("has nothing from orders/0");
}
