//! `partition-by` and `event-time` with no Kafka. Kafka's crossing is tested in `kafka/`.

mod changes;
mod refusals;

use std::collections::BTreeSet;
use std::process::Command;

use headrace_tests::{Project, free_port};
use serde_json::{Value, json};

const START: i64 = 1_700_000_040_000;

/// An event of this user, so many seconds after a whole minute.
fn event(user: &str, second: i64) -> String {
    json!({"user": user, "at": START + second * 1000}).to_string()
}

/// Counts the events of each user and minute. `before` has more processors, and `keys` more keys.
fn windows(sources: &str, before: &str, keys: &str) -> String {
    format!(
        "
        sources: {{{sources}}}
        processors:
          {before}
          count: {{plugin: window, partition-by: .user, with: {{size: 1m, values: {{n: count}}}}, {keys}}}
        sinks:
          out: {{from: count, file: {{path: out.jsonl}}}}
          late: {{from: count.late, file: {{path: late.jsonl}}}}"
    )
}

/// The windows that have come out, each as its user, its minute and its count. They can repeat.
fn counts(project: &Project) -> BTreeSet<String> {
    let lines = if project.exists("out.jsonl") { project.json_lines("out.jsonl") } else { vec![] };
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    lines
        .iter()
        .map(|it| format!("{} {} {}", text(&it["key"]), &text(&it["start"])[11..16], it["n"]))
        .collect()
}

fn set<const N: usize>(lines: [&str; N]) -> BTreeSet<String> {
    lines.map(str::to_owned).into()
}

const TWO_FILES: &str = "a: {file: {path: 'a/*'}}, b: {file: {path: 'b/*'}}";

#[test]
fn a_penalty_on_the_way_makes_no_record_late() {
    let gate = "gate: {from: a, plugin: fault, penalty: 300ms, with: {action: transient, match: slow, times: 1}}";
    let project = Project::with_flow(&windows(
        "a: {file: {path: a.jsonl}}",
        gate,
        "from: gate, event-time: {from: .at}",
    ));
    project
        .write_lines("a.jsonl", [event("slow", 1), event("ann", 200), event("ann", 2)])
        .run()
        .succeeds();
    assert_eq!(counts(&project), set(["slow 22:14 1", "ann 22:17 1"]));
    assert_eq!(project.lines("late.jsonl"), [event("ann", 2)]);
}

#[test]
fn each_file_is_judged_by_its_own_mark_and_a_second_run_opens_no_window_again() {
    let project =
        Project::with_flow(&windows(TWO_FILES, "", "from: [a, b], event-time: {from: .at}"));
    project.write_lines("a/1", [event("ann", 1), event("ann", 600), event("ann", 601)]);
    project.write_lines("b/1", [event("ann", 2)]).run().succeeds();
    assert_eq!(counts(&project), set(["ann 22:14 2", "ann 22:24 2"]));

    project.write_lines("a/2", [event("ann", 602), event("ann", 9000)]);
    project.write_lines("b/2", [event("ann", 660)]).run().succeeds();
    assert_eq!(counts(&project), set(["ann 22:14 2", "ann 22:24 2", "ann 22:25 1", "ann 00:44 1"]));
    assert_eq!(project.lines("late.jsonl"), [event("ann", 602)]);
}

#[test]
fn records_of_two_files_count_once_through_kills() {
    let slow = "slow: {from: b, plugin: fault, rate: 4000}";
    let project =
        Project::with_flow(&windows(TWO_FILES, slow, "from: [a, slow], event-time: {from: .at}"));
    for file in ["a/1", "b/1"] {
        project.write_lines(file, (0..6000).map(|second| event("ann", second)));
    }
    for windows in [10, 40] {
        let mut host = project.start();
        host.wait_until("windows", || counts(&project).len() >= windows);
        host.kill();
    }
    project.run().succeeds();
    let counts = counts(&project);
    assert!(counts.len() == 100 && counts.iter().all(|it| it.ends_with(" 120")), "{counts:?}");
}

#[test]
fn the_last_window_closes_when_a_followed_file_falls_quiet_beside_one_that_has_ended() {
    let sources = "a: {file: {path: a.log, follow: true}}, b: {file: {path: b.jsonl}}";
    let project = Project::with_flow(&windows(
        sources,
        "",
        "from: [a, b], event-time: {from: .at, grace: 0s, idle: 500ms}",
    ));
    project.write_lines("a.log", [event("ann", 59)]).write_lines("b.jsonl", [event("ann", 3)]);
    let mut host = project.start();
    host.wait_until("the window", || counts(&project) == set(["ann 22:14 2"]));
    project.append("a.log", event("bob", 59) + "\n");
    host.wait_until("the late record", || {
        project.exists("late.jsonl") && project.lines("late.jsonl") == [event("bob", 59)]
    });
    host.stop().succeeds();
}

#[test]
fn requests_behind_a_durable_queue_are_windowed() {
    let address = format!("127.0.0.1:{}", free_port());
    let keys = "from: web, queue: {durable: true}, event-time: {from: .at, grace: 0s, idle: 500ms}";
    let project =
        Project::with_flow(&windows(&format!("web: {{http: {{listen: '{address}'}}}}"), "", keys));
    let mut host = project.start();
    let post = |body: &str| {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail", "--noproxy", "*", "--json", body, &address]);
        curl.output().unwrap().status.success()
    };
    host.wait_until("the server", || post(&event("ann", 59)));
    host.wait_until("the window", || counts(&project) == set(["ann 22:14 1"]));
    host.stop().succeeds();
}

#[test]
fn a_failure_names_its_node_and_is_replayed_by_the_filter_of_its_own_input() {
    let flow = |unit: &str| {
        let times = format!("from: [a, b], event-time: {{from: {{a: .at, b: .seconds{unit}}}}}");
        windows(
            "a: {file: {path: a.log, follow: true}}, b: {file: {path: b.log, follow: true}}",
            "",
            &times,
        )
    };
    let project = Project::with_flow(&flow(""));
    project.write_lines("a.log", [event("ann", 1)]);
    project.write_lines("b.log", [json!({"user": "ann", "seconds": START / 1000}).to_string()]);
    let mut host = project.start();
    let failures = || project.headrace(&["failures", "list", "flow.yaml"]).stdout;
    host.wait_until("the failure", || failures().contains("count  invalid  b.log:1"));

    project.flow(&flow(" * 1000"));
    host.wait_for_log("reloaded");
    project.headrace(&["failures", "replay", "flow.yaml", "--all"]).succeeds();
    host.wait_until("the replay", || !failures().contains("b.log"));
    host.stop().exits(3);
    project.flow(&flow(" * 1000").replace(", follow: true", "")).run().succeeds();
    assert_eq!(counts(&project), set(["ann 22:14 2"]));
}

#[test]
fn a_file_that_waits_for_room_is_not_idle() {
    for durable in [false, true] {
        // The records of `blocker` keep the queue of `gate` full for a while, which stops `early`.
        let project = Project::with_flow(&format!(
            r#"
            sources:
              blocker: {{file: {{path: blocker.jsonl}}}}
              early: {{file: {{path: early.jsonl}}}}
              later: {{file: {{path: later.jsonl}}}}
            processors:
              gate:
                from: [blocker, early]
                plugin: fault
                with: {{action: yield, match: wait, times: 1}}
                yield: 2s
                order: any
                queue: {{records: 1}}
                drop: [success]
              pass: {{from: early, plugin: fault, queue: {{durable: {durable}}}}}
              count:
                from: [pass, later]
                plugin: window
                partition-by: .k
                event-time: {{from: .at, idle: 1ms}}
                with: {{size: 1m, values: {{n: count}}}}
                drop: [late]
            sinks:
              out: {{from: count, file: {{path: out.jsonl}}}}
            "#
        ));
        project.write_lines("blocker.jsonl", ["wait"; 2]);
        project.write_lines("early.jsonl", [r#"{"k":1,"at":"2025-01-01T10:00:00Z"}"#; 50]);
        project.write_lines("later.jsonl", [r#"{"k":1,"at":"2025-01-01T11:00:00Z"}"#]);
        project.run().succeeds();
        let windows = project.json_lines("out.jsonl");
        assert_eq!(Vec::from_iter(windows.iter().map(|it| &it["n"])), [50, 1], "{durable}");
    }
}

#[test]
fn grace_applies_to_the_marks_that_an_earlier_node_passes_on() {
    let first = "first: {from: a, plugin: fault, event-time: {from: .paid}}";
    let order = |at: i64, paid: i64| {
        json!({"user": "ann", "at": START + at * 1000, "paid": START + paid * 1000}).to_string()
    };
    for (grace, late) in [("", 1), (", grace: 1h", 0)] {
        let keys = format!("from: first, event-time: {{from: .at{grace}}}");
        let project = Project::with_flow(&windows("a: {file: {path: a.jsonl}}", first, &keys));
        project.write_lines("a.jsonl", [order(290, 300), order(1, 301)]).run().succeeds();
        assert_eq!(counts(&project).len(), 2 - late);
    }
}

#[test]
fn a_way_through_a_node_with_only_partition_by_moves_the_mark() {
    let before = "
          timed: {from: a, plugin: fault, event-time: {from: .at}}
          keyed: {from: a, plugin: fault, partition-by: .user}";
    let keys = "from: [timed, keyed], event-time: {from: .at, idle: 1d}";
    let project =
        Project::with_flow(&windows("a: {file: {path: a.log, follow: true}}", before, keys));
    project.write_lines("a.log", [event("ann", 1), event("ann", 600)]);
    let mut host = project.start();
    host.wait_until("the window", || counts(&project) == set(["ann 22:14 2"]));
    host.stop().succeeds();
}
