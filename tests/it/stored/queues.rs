//! Durable queues.

use headrace_tests::{Project, repository, wait_until};

use super::{MIB, following, gated, listed, queues_size, retries, size};

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|nth| nth.to_string()).collect()
}

#[test]
fn records_keep_their_order_through_queues_that_hold_little_in_memory() {
    let project = Project::with_flow(&format!(
        "{}\n        defaults: {{queue: {{durable: true, records: 70}}}}",
        gated("")
    ));
    project.write_lines("in.txt", numbers(5000)).run().succeeds();
    assert!(project.lines("out.txt") == numbers(5000));
    project.run().succeeds();
    assert_eq!(project.lines("out.txt").len(), 5000);
}

#[test]
fn a_drain_leaves_the_backlog_on_disk_and_repeats_nothing() {
    let project = Project::with_flow(&gated("rate: 100, queue: {durable: true, records: 10}"));
    let mut host = project.write_lines("in.txt", numbers(30_000)).start();
    host.wait_until("output", || !project.lines("out.txt").is_empty());
    host.stop().succeeds().says("records wait in the data directory for the next run");

    project.flow(&gated("queue: {durable: true}")).run().succeeds();
    assert!(project.lines("out.txt") == numbers(30_000));
}

#[test]
fn attempts_and_penalties_survive_a_restart() {
    let flow = |penalty| {
        gated(&format!(
            "with: {{action: transient, match: bad}}, penalty: {penalty}, queue: {{durable: true}}"
        ))
    };
    let project = Project::with_flow(&flow("[1ms, 8s]"));
    let host = project.write("in.txt", "bad\ngood\n").start();
    wait_until("two attempts", || retries(&project, "in.txt:1") == 2);
    let retry =
        super::traced(&project, "in.txt:1").into_iter().find(|event| event["attempts"] == 2);
    host.stop();

    // With its attempts forgotten, the record would wait an hour.
    project.flow(&flow("1h")).run();
    let [failure] = &listed(&project, &[])[..] else { panic!("one record has failed") };
    assert_eq!(failure["attempts"], 3);
    let time = |event: &serde_json::Value| {
        humantime::parse_rfc3339(event["time"].as_str().unwrap()).unwrap()
    };
    assert!(time(failure).duration_since(time(&retry.unwrap())).unwrap().as_millis() >= 7999);
    assert_eq!(project.lines("out.txt"), ["good"]);
}

#[test]
fn a_record_that_waited_too_long_on_disk_expires() {
    let flow = |queue| gated(&format!("with: {{action: transient}}, penalty: 1h, queue: {queue}"));
    let project = Project::with_flow(&flow("{durable: true}"));
    let mut host = project.write("in.txt", "old\n").start();
    host.wait_for_log("penalty");
    host.stop().succeeds();

    project.flow(&flow("{durable: true, expire: 1ms}")).run().exits(3);
    assert_eq!(listed(&project, &["--kind", "expired"]).len(), 1);
    assert!(project.headrace(&["trace", "flow.yaml", "in.txt:1"]).stdout.contains("EXPIRE"));
}

#[test]
fn parked_records_do_not_pin_the_entries_that_they_were_stored_in() {
    let keys = "with: {action: transient, match: parked}, penalty: 1h, queue: {durable: true}";
    let project = Project::with_flow(&gated(keys));
    let lines = (0..40).flat_map(|_| ["parked".into(), "x".repeat(500_000)]);
    let mut host = project.write_lines("in.txt", lines).start();
    host.wait_until("the large records", || size(&project.path("out.txt")) == 40 * 500_001);
    host.wait_until("their space to come back", || queues_size(&project) < 2 * MIB);
    host.stop().succeeds().says("40 records wait");
}

#[test]
fn the_end_of_the_input_reaches_batches_and_ticks_behind_durable_queues() {
    let count = repository().join("tests/guests/counter/counter.wasm");
    let project = Project::with_flow(&format!(
        "
        defaults: {{queue: {{durable: true}}}}
        sources:
          in: {{file: {{path: in.jsonl, format: envelope}}}}
        processors:
          count: {{from: in, plugin: '{}', every: 1h}}
          merge: {{from: count, plugin: merge, with: {{format: json}}, batch: {{records: 100, wait: 1h}}}}
        sinks:
          out: {{from: merge, file: {{path: out.jsonl}}}}",
        count.display()
    ));
    let record = |key| format!(r#"{{"content":"","key":"{key}","timestamp":60000}}"#);
    project.write_lines("in.jsonl", ["a", "b", "a"].map(record)).run().succeeds();
    let count = |key, count| serde_json::json!({"key": key, "minute": 60000, "count": count});
    assert_eq!(
        project.json_lines("out.jsonl"),
        [serde_json::json!([count("a", 2), count("b", 1)])]
    );
    assert!(project.headrace(&["trace", "flow.yaml", "--tick", "count"]).stdout.contains("CREATE"));
}

#[test]
fn a_cycle_of_durable_queues_comes_to_its_end() {
    let project = Project::with_flow(
        r#"
        defaults: {queue: {durable: true}}
        sources:
          in: {file: {path: in.txt}}
        processors:
          down: {from: [in, more], plugin: jq, with: {filter: ". - 1"}}
          more: {from: down, plugin: jq, with: {filter: "select(. > 0)"}}
        sinks:
          out: {from: down, file: {path: out.txt}}"#,
    );
    project.write("in.txt", "4\n").run().succeeds();
    assert_eq!(project.lines("out.txt"), ["3", "2", "1", "0"]);
}

#[test]
fn records_for_a_node_that_is_gone_wait_until_it_is_back() {
    let project = Project::with_flow(&gated("with: {action: yield}, queue: {durable: true}"));
    let mut host = project.write("in.txt", "kept\n").start();
    host.wait_for_log("yielding");
    host.kill();

    project.write("in.txt", "").flow(&following(&gated("")).replace("gate", "renamed"));
    let mut host = project.start();
    host.wait_for_log("wait in the data directory for `gate`, which the flow does not have");
    project.flow(&following(&gated("")));
    host.wait_until("the record", || project.lines("out.txt") == ["kept"]);
    host.stop().succeeds();
}
