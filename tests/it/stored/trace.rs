//! Provenance, and `headrace trace`.

mod crossings;

use headrace_tests::Project;
use headrace_tests::kafka::{Message, kafka, unique};

use super::{failures, gated, listed, traced};

/// The paragraphs that `trace` prints: the endings, the tree, and any notes.
fn paragraphs(project: &Project, args: &[&str]) -> Vec<Vec<String>> {
    let printed = project.headrace(&[&["trace", "flow.yaml"], args].concat()).succeeds().stdout;
    printed.split("\n\n").map(|lines| lines.lines().map(String::from).collect()).collect()
}

fn endings(project: &Project, args: &[&str]) -> Vec<String> {
    let mut endings = paragraphs(project, args).remove(0);
    endings.sort();
    endings
}

/// The tree without its times and digests.
fn tree(project: &Project, args: &[&str]) -> Vec<String> {
    let plain = |line: &String| match line[26..].split_once(" [") {
        Some((node, rest)) => format!("{node}{}", &rest[13..]),
        None => line[26..].to_owned(),
    };
    paragraphs(project, args)[1].iter().map(plain).collect()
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
            "│  merge JOIN => merged with another branch, then written by out",
            "└─ split FORK CONTENT_MODIFIED ATTRIBUTES_MODIFIED (4 of 4)",
            "   fresh ROUTE to failure after attempt 1",
            "   (failure store) STORE => kept as failure 1",
        ]
    );
    assert_eq!(
        endings(&project, &["in.txt:2"]),
        [
            "1 record dropped by fresh as duplicate",
            "1 record failed in fresh (invalid), and kept as a failure",
            "1 record, merged from 2 pieces, written by out",
        ]
    );
    let digest = traced(&project, "in.txt:1")[1]["plugin"].to_string();
    assert!(digest.starts_with("\"sha256:") && digest.len() == 73, "{digest}");
}

#[test]
fn a_wide_split_is_summed_up_and_folded_and_one_piece_is_traced_alone() {
    let project = Project::with_flow(
        "
        sources:
          in: {file: {path: in.txt}}
        processors:
          split: {from: in, plugin: split, with: {delimiter: ','}}
          gate: {from: split, plugin: fault, with: {action: invalid, match: bad}}
        sinks:
          out: {from: gate, file: {path: out.txt}, queue: {durable: true}}",
    );
    let pieces = Vec::from_iter((1..=7000).map(|nth| if nth == 6543 { "bad" } else { "good" }));
    project.write("in.txt", pieces.join(",")).run().exits(3);
    let failed = "1 record failed in gate (invalid), and kept as a failure";
    assert_eq!(endings(&project, &["in.txt:1"]), [failed, "6,999 records written by out"]);
    let forks = |args: &[&str]| -> Vec<String> {
        tree(&project, args)
            .iter()
            .filter_map(|line| Some(line.split_once("MODIFIED (")?.1.into()))
            .collect()
    };
    assert_eq!(forks(&["in.txt:1"]), ["1 of 7000) and 6,998 more like it", "6543 of 7000)"]);
    assert_eq!(
        forks(&["in.txt:1", "--piece", "70"])[..2],
        ["1 of 7000) and 6,997 more like it", "70 of 7000)"]
    );
    assert_eq!(forks(&["in.txt:1", "--all"]).len(), 7000);
    assert_eq!(forks(&["--failure", "1"]), ["6543 of 7000)"]);
    assert_eq!(endings(&project, &["--failure", "1"]), [failed]);
}

#[test]
fn a_long_run_of_retries_is_folded() {
    let keys = "with: {action: transient, times: 20}, attempts: 30, penalty: 1ms";
    let project = Project::with_flow(&gated(keys));
    project.write("in.txt", "a\n").run().succeeds();
    let tree = tree(&project, &["in.txt:1"]);
    assert_eq!((tree.len(), &*tree[2]), (6, "… 18 more retries"), "{tree:#?}");
    assert!(tree[3].contains("after attempt 20"), "{tree:#?}");
}

#[test]
fn a_failure_that_was_dropped_or_replayed_is_not_called_kept() {
    let project = Project::with_flow(&gated("with: {action: invalid}"));
    project.write("in.txt", "a\nb\nc\n").run().exits(3);
    failures(&project, "drop", &["--origin", "in.txt:1"]).succeeds();
    failures(&project, "replay", &["--origin", "in.txt:2"]).succeeds();
    let ends =
        || ["in.txt:1", "in.txt:2", "in.txt:3"].map(|it| endings(&project, &[it]).join("\n"));
    let dropped = "1 record failed in gate (invalid), and dropped from the failure store";
    let kept = "1 record failed in gate (invalid), and kept as a failure";
    assert_eq!(ends(), [dropped, "1 record not finished in gate", kept]);
    project.flow(&gated("")).run().succeeds();
    assert_eq!(ends(), [dropped, "1 record written by out", kept]);
}

#[test]
fn a_failed_merge_names_the_records_that_went_into_it() {
    let project = Project::with_flow(
        "
        sources:
          in: {file: {path: '*/in.txt'}}
        processors:
          merge: {from: in, plugin: merge, batch: {records: 3, wait: 1h}, queue: {durable: true}}
          gate: {from: merge, plugin: fault, with: {action: invalid, match: bad}}
        sinks:
          out: {from: gate, file: {path: out.txt}}",
    );
    project.write("a/in.txt", "1\n2\n3\n4\n").write("b/in.txt", "bad\n6\n7\n").run().exits(3);
    let flowfile = listed(&project, &[])[0]["flowfile"].as_str().unwrap().to_owned();
    assert_eq!(
        paragraphs(&project, &["--flowfile", &flowfile])[0][1],
        "It begins as a merge of what came from 3 records: a/in.txt:4, b/in.txt:1, b/in.txt:2"
    );
    project
        .headrace(&["trace", "flow.yaml", "--flowfile", "999999"])
        .exits(1)
        .says("no flowfile 999999");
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
