//! Nodes with `partition-by` and `event-time`, as an operator sees them.

use headrace_tests::kafka::{Message, kafka, unique};
use headrace_tests::{Project, wait_until};
use serde_json::{Value, json};

use super::metrics::{has, scrape_with};
use super::{Host, RUN, node};

/// Its records cross, since there are two sources. `check` holds those that have `bad` in them.
pub(super) const FLOW: &str = "
sources:
  input: {file: {path: '-'}}
  other: {file: {path: other.jsonl}}
processors:
  check: {from: input, plugin: fault, with: {action: invalid, match: bad}, hold: all, penalty: 1h}
  count:
    from: [check, other]
    plugin: window
    partition-by: .user
    event-time: {from: .at, grace: 0s, idle: 1h}
    with: {size: 1m, values: {visits: count}}
    drop: [late]
sinks:
  output: {from: count, file: {path: out.txt}}
";

pub(super) fn project(flow: &str) -> Project {
    let project = Project::with_flow(flow);
    project.write("other.jsonl", visit("bob", "10:00:10"));
    project
}

fn visit(user: impl Into<Value>, time: &str) -> String {
    format!("{}\n", json!({"user": user.into(), "at": format!("2025-01-01T{time}Z")}))
}

#[track_caller]
fn assert_names_no_part(text: &str) {
    assert!(!["(input)", "(crossing)", "(unpack)"].iter().any(|it| text.contains(it)), "{text}");
}

fn rows(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn check_and_graph_have_the_nodes_as_written() {
    let project = project(FLOW);
    let checked = project.headrace(&["check", "flow.yaml"]).succeeds().stdout;
    assert_eq!(checked.trim(), "flow.yaml is valid: 2 sources, 2 processors, 1 sink");
    let graph = project.headrace(&["graph", "flow.yaml"]).succeeds().stdout;
    assert_names_no_part(&graph.replace("#40;", "(").replace("#41;", ")"));
    assert!(graph.contains("count<br><i>window</i><br>event-time"), "{graph}");
    assert_eq!(graph.matches("==>|partition-by|").count(), 2, "{graph}");
}

#[test]
fn counts_and_failures_are_the_nodes_own_and_packs_are_in_none() {
    let project = project(FLOW);
    let mut host = Host::start(&project);
    let mut tap = project.spawn(&["tap", "flow.yaml", "count.failure", "--limit", "1"]);
    let mut failed = 0;
    wait_until("the tap to show a failure", || {
        host.process.send(visit(Value::Null, "10:00:20"));
        failed += 1;
        !tap.is_running()
    });
    assert!(tap.finish().succeeds().stdout.contains(r#""user":null"#));
    host.process.send(visit("ada", "10:00:30") + &visit("ada", "10:02:00"));

    let all = failed + 3;
    let status = host.wait_for("status", |it| node(it, "output")["received"]["records"] == 2);
    assert_names_no_part(&status.to_string());
    let count = node(&status, "count");
    assert_eq!(count["received"]["records"], all);
    assert_eq!(count["sent"]["failure"]["records"], failed);
    assert_eq!(count["failing"]["failed"], failed);
    let into = status["edges"].as_array().unwrap().iter().filter(|edge| edge["to"] == "count");
    assert_eq!(Vec::from_iter(into.map(|edge| &edge["from"])), ["check", "other"]);
    assert_names_no_part(&scrape_with(&host, &format!("record_latency_seconds_count {all}")));
    assert_eq!(host.get("/api/v1/nodes/count%20(input)").status, 404);

    let log = host.process.finish().exits(3).stderr;
    assert_names_no_part(&log);
    assert!(rows(&log).contains(&format!("count {all} 3 0 {failed}")), "{log}");
}

#[test]
fn the_status_names_the_lane_that_a_mark_waits_for_and_the_record_that_holds_it() {
    let project = project(FLOW);
    let mut host = Host::start(&project);
    let mark = |status: &Value| node(status, "count")["mark"].clone();
    host.wait_for("status", |it| {
        mark(it) == json!({"millis": null, "time": null, "waits_for": "input"})
    });

    host.process.send(visit("ada", "10:00:30"));
    let status = host.wait_for("status", |it| mark(it)["time"] == "2025-01-01T10:00:30.000Z");
    assert_eq!(node(&status, "count")["held_by"], Value::Null);
    host.process.send(visit("bad", "10:00:40") + &visit("ada", "10:05:00"));
    let status = host.wait_for("status", |it| {
        let count = node(it, "count");
        count["queue"]["records"] == 1 && count["held_by"]["origin"] == "stdin:2"
    });
    assert_eq!(mark(&status)["millis"], 1_735_725_630_000_i64);
    let queued = host.get("/api/v1/nodes/count").json()["queued"].clone();
    assert_eq!(queued.as_array().unwrap().len(), 1);
    assert_eq!(queued[0]["record"]["origin"], "stdin:3");

    let text = project.headrace(&["status", "flow.yaml"]).succeeds().stdout;
    for note in [
        "count: its mark is 2025-01-01T10:00:30.000Z, and waits for the lane input",
        "count: the lane input is held up by stdin:2, which waits in check",
    ] {
        assert!(text.lines().any(|line| line == note), "{text}");
    }
    let page = scrape_with(&host, r#"mark_timestamp_seconds{node="count"} 1735725630"#);
    assert!(has(&page, r#"mark_waiting_info{node="count",lane="input"} 1"#), "{page}");
    assert!(has(&page, r#"node_held{node="count"} 1"#), "{page}");
}

#[test]
fn a_record_that_its_filters_hold_is_in_the_nodes_queue_and_condition() {
    let project =
        project(&FLOW.replace("drop: [late]", "drop: [late]\n    hold: all\n    penalty: 1h"));
    let mut host = Host::start(&project);
    host.process.send(visit(Value::Null, "10:00:20"));
    let status =
        host.wait_for("status", |it| node(it, "count")["condition"]["state"] == "penalized");
    let count = node(&status, "count");
    assert_eq!(
        [&count["queue"]["records"], &count["queue"]["penalized"], &count["penalties"]],
        [1; 3]
    );
    assert_eq!(count["held_by"]["node"], "count");
}

#[test]
fn a_pause_keeps_records_in_the_nodes_queue_which_may_be_durable() {
    let project =
        project(&FLOW.replace("drop: [late]", "drop: [late]\n    queue: {durable: true}"));
    let mut host = Host::start(&project);
    host.wait_for("status", |it| node(it, "count")["received"]["records"] == 1);
    host.post("nodes/count/pause", "");
    host.process.send(visit("ada", "10:00:30") + &visit(Value::Null, "10:00:30"));
    let status = host.wait_for("status", |it| {
        let queue = &node(it, "count")["queue"];
        queue["records"] == 2 && queue["stored"] == 2
    });
    assert_names_no_part(&status.to_string());
    assert_eq!(node(&status, "count")["queue"]["durable"], true);
    assert_eq!(node(&status, "count")["condition"]["state"], "paused");

    assert_eq!(host.post("resume", "").json(), json!({"nodes": ["count"]}));
    host.wait_for("status", |it| node(it, "count")["received"]["records"] == 3);
    assert_eq!(host.post("pause", "").json(), json!({"nodes": ["input", "other"]}));
}

#[test]
fn a_kafka_crossings_lag_and_log_are_its_nodes() {
    let (topic, brokers, group) = (kafka().topic("seen", 2), &kafka().address, unique("seen"));
    let project = Project::with_flow(&format!(
        "
        sources:
          input: {{kafka: {{brokers: '{brokers}', topics: [{topic}], group: {group}}}}}
        processors:
          check:
            from: input
            plugin: fault
            partition-by: .user
            with: {{action: invalid, match: bad}}
            hold: all
            penalty: 1h
        sinks:
          output: {{from: check, file: {{path: out.txt}}}}"
    ));
    let args = ["--data-dir", "data", "--log-format", "json"];
    let host = Host::start_by(project.command(&RUN).args(args));
    kafka().produce(&topic, [Message::new(visit("bad", "10:00:00"))]);

    let status = host.wait_for("status", |status| {
        let (crossing, lanes) =
            (&node(status, "check")["crossing"], status["lanes"].as_array().unwrap());
        crossing["lag"].as_u64() > Some(0)
            && crossing["unfinished"] == 1
            && lanes.iter().all(|lane| lane["lag"] == 0)
    });
    assert_eq!(status["lanes"].as_array().unwrap().len(), 2);
    scrape_with(&host, r#"crossing_unfinished_messages{node="check"} 1"#);

    let log = host.process.stderr();
    let lines: Vec<Value> = log.lines().filter_map(|line| line.parse().ok()).collect();
    lines.iter().for_each(|line| assert_names_no_part(&line["node"].to_string()));
    assert!(
        lines.iter().any(|line| line["node"] == "check" && line["part"] == "crossing"),
        "{log}"
    );
}
