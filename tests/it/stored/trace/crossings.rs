//! Tracing records through `partition-by` and `event-time`.

use headrace_tests::kafka::{Message, kafka, unique};
use headrace_tests::{Project, wait_until};
use serde_json::Value;

use super::{endings, tree};

/// The first record of `a` is overtaken in `gate`, so it and the next are put in order again.
const FLOW: &str = "
sources:
  a: {file: {path: a.txt}}
  b: {file: {path: b.txt}}
processors:
  split: {from: a, plugin: split, with: {delimiter: ','}}
  gate: {from: split, plugin: fault, with: {action: transient, match: '1', times: 1}, penalty: 5ms, order: any}
  fresh: {from: [gate, b], plugin: dedupe, partition-by: ., with: {key: .}, drop: [duplicate]}
sinks:
  out: {from: fresh, file: {path: out.txt}}
";

fn events(project: &Project, args: &[&str]) -> Vec<Value> {
    let printed = project.headrace(&[&["trace", "flow.yaml", "--json"], args].concat()).succeeds();
    printed.stdout.lines().map(|line| line.parse().unwrap()).collect()
}

/// The lines of a tree from the one after `gate`'s last.
fn after_gate(tree: &[String]) -> Vec<&str> {
    let last = tree.iter().rposition(|line| line.contains("gate")).unwrap();
    tree[last + 1..].iter().map(|line| line.trim()).collect()
}

#[test]
fn a_record_is_followed_to_its_new_lane_and_back() {
    let project = Project::with_flow(FLOW);
    project.write("a.txt", "1\n2,2\n").write("b.txt", "3\nnull\n").run().exits(3);
    let crossed = ["fresh CROSS", "fresh ROUTE", "out SEND => written"];
    assert_eq!(after_gate(&tree(&project, &["a.txt:1"])), crossed);
    assert_eq!(tree(&project, &["b.txt:1"])[1..], crossed);
    assert_eq!(
        endings(&project, &["a.txt:2"]),
        ["1 record dropped by fresh as duplicate", "1 record written by out"]
    );
    assert_eq!(
        endings(&project, &["b.txt:2"]),
        ["1 record failed in fresh (invalid), and kept as a failure"]
    );

    // The two pieces share their origin, and each leads back through its own crossing.
    let all = events(&project, &["a.txt:2"]);
    for (end, piece) in [("written", 1), ("dropped", 2)] {
        let id = all.iter().find(|it| it["end"] == end).unwrap()["flowfile"].as_str().unwrap();
        let way = events(&project, &["--flowfile", id]);
        assert_eq!(
            (way[0]["uri"].as_str(), way[1]["piece"].as_u64()),
            (Some("a.txt:2"), Some(piece))
        );
        assert_eq!(way.last().unwrap()["end"], end);
    }
}

#[test]
fn a_record_that_stays_in_its_lane_shows_no_step_of_the_host() {
    let flow = FLOW.replace("[gate, b]", "gate").replace("  b: {file: {path: b.txt}}\n", "");
    let project = Project::with_flow(&flow);
    project.write("a.txt", "1\n2\n").run().succeeds();
    for record in ["a.txt:1", "a.txt:2"] {
        assert_eq!(after_gate(&tree(&project, &[record])), ["fresh ROUTE", "out SEND => written"]);
    }
}

#[test]
fn only_the_mark_ticks_that_close_something_are_kept() {
    let project = Project::with_flow(
        "
        sources:
          in: {file: {path: '-'}}
          empty: {file: {path: empty.txt}}
        processors:
          count:
            from: [in, empty]
            plugin: window
            partition-by: .user
            event-time: {from: .at, grace: 0s, idle: 10ms}
            with: {size: 1s, values: {visits: count}}
            drop: [late]
        sinks:
          out: {from: count, file: {path: out.txt}}",
    );
    let mut running = project.write("empty.txt", "").start();
    running.send("{\"user\": 1, \"at\": \"2025-01-01T10:00:00Z\"}\n");
    wait_until("the window to close", || project.lines("out.txt").len() == 1);
    // The idle lane moves the mark on, and the end of the input brings one more tick.
    running.finish().succeeds();
    assert_eq!(endings(&project, &["--tick", "count"]), ["1 record written by out"]);
    assert_eq!(tree(&project, &["--tick", "count"])[0], "count CREATE");
    assert_eq!(endings(&project, &["stdin:1"]), ["1 record taken into the state of count"]);
}

#[test]
fn a_record_that_crosses_to_another_host_is_traced_on_both() {
    let (topic, brokers, group) = (kafka().topic("cross", 2), &kafka().address, unique("cross"));
    let flow = format!(
        "
        sources:
          in: {{kafka: {{brokers: '{brokers}', topics: [{topic}], group: {group}}}}}
        processors:
          fresh: {{from: in, plugin: dedupe, partition-by: ., with: {{key: .}}, drop: [duplicate]}}
        sinks:
          out: {{from: fresh, file: {{path: out.txt}}}}"
    );
    let projects = [(); 2].map(|()| Project::with_flow(&flow));
    let run = ["run", "flow.yaml", "--data-dir", ".headrace/flow"];
    let hosts = projects.each_ref().map(|project| project.spawn(&run));
    let has_its_share = |project: &Project| {
        let status = project.headrace(&["status", "flow.yaml", "--json"]).stdout;
        let status: Value = status.parse().unwrap_or_default();
        status["lanes"].as_array().is_some_and(|lanes| lanes.len() == 1)
            && status["nodes"][1]["crossing"]["lanes"].as_u64() > Some(0)
    };
    wait_until("the hosts to share the work", || projects.iter().all(has_its_share));
    let message = |n: usize| Message { partition: Some(0), ..Message::new(n.to_string()) };
    kafka().produce(&topic, (0..40).map(message));
    let written = || projects.each_ref().map(|project| project.lines("out.txt"));
    wait_until("all the records", || written().concat().len() == 40);
    let logs = hosts.map(|host| host.stop().succeeds().stderr);
    assert!(logs.iter().all(|log| log.contains("node=fresh part=crossing")), "{logs:?}");

    // Each record's content is its offset.
    let origins = written().map(|lines| format!("{topic}/0@{}", lines[0]));
    let is_reader =
        |host: usize| tree(&projects[host], &[&origins[host]])[0].starts_with("in RECEIVE");
    let (reader, other) = if is_reader(0) { (0, 1) } else { (1, 0) };
    let (stayed, left) = (&*origins[reader], &*origins[other]);
    assert_eq!(
        tree(&projects[reader], &[stayed])[1..],
        ["fresh CROSS", "fresh ROUTE", "out SEND => written"]
    );
    assert_eq!(
        endings(&projects[reader], &[left]),
        ["1 record sent to another lane of fresh, and not seen on this host since"]
    );
    assert_eq!(
        tree(&projects[other], &[left]),
        [&format!("fresh CROSS {left}"), "fresh ROUTE", "out SEND => written"]
    );
}
