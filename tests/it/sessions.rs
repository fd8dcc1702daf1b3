//! Traps, limits, penalties and backoff, with real guests.

use std::time::{Duration, Instant};

use headrace_tests::{Project, Running, Signal};
use serde_json::{Value, json};

/// `in.txt`, through the `fault` plugin, to `out.txt` and `dead.jsonl`.
fn faulty(settings: &str, source: &str) -> Project {
    Project::with_flow(&format!(
        "
sources:
  input: {{file: {{{source}}}}}
processors:
  stage: {{from: input, plugin: fault, {settings}}}
sinks:
  out: {{from: stage, file: {{path: out.txt}}}}
  dead: {{file: {{path: dead.jsonl, format: envelope}}}}
failures: dead
"
    ))
}

const FILE: &str = "path: in.txt";
const STDIN: &str = "path: '-'";

/// Runs 10,000 records of which one misbehaves, and returns that one's attributes.
fn one_bad_record(action: &str, limits: &str) -> Value {
    const POISON: &str = "6173 poison \t caf\u{e9} ";
    let settings = format!(
        "with: {{action: {action}, match: poison}}, penalty: 10ms, attempts: 2, limits: {{{limits}}}"
    );
    let project = faulty(&settings, FILE);
    let line = |number| if number == 6173 { POISON.to_owned() } else { format!("{number}") };
    project.write_lines("in.txt", (0..10_000).map(line));
    project.run().succeeds();

    let others: Vec<_> = (0..10_000).filter(|&number| number != 6173).map(line).collect();
    assert_eq!(project.lines("out.txt"), others);
    let [dead] = &project.json_lines("dead.jsonl")[..] else {
        panic!("{}", project.read("dead.jsonl"))
    };
    assert_eq!(dead["content"], POISON);
    let attributes = &dead["attributes"];
    assert_eq!(attributes["file.line"], "6174");
    assert_eq!(attributes["error.processor"], "stage");
    assert_eq!(attributes["error.attempts"], "2");
    assert!(attributes["error.plugin"].as_str().unwrap().starts_with("sha256:"));
    attributes.clone()
}

#[track_caller]
fn assert_error(attributes: &Value, kind: &str, text: &str) {
    assert_eq!(attributes["error.kind"], kind);
    assert!(attributes["error.message"].as_str().unwrap().contains(text), "{attributes}");
}

#[test]
fn a_panic_fails_its_record_alone_with_its_text() {
    assert_error(&one_bad_record("trap", ""), "trap", "fault: trap on purpose");
}

#[test]
fn a_stack_overflow_fails_its_record_alone() {
    assert_error(&one_bad_record("overflow", ""), "trap", "stack");
}

#[test]
fn a_spin_fails_its_record_alone() {
    assert_error(&one_bad_record("spin", "time: 1s"), "timeout", "limits.time");
}

#[test]
fn a_sleep_fails_its_record_alone() {
    assert_error(&one_bad_record("sleep", "time: 1s"), "timeout", "limits.time");
}

#[test]
fn a_memory_hog_fails_its_record_alone() {
    assert_error(&one_bad_record("allocate", "memory: 64MiB"), "memory", "limits.memory");
}

#[test]
fn a_forgotten_record_fails_alone() {
    assert_error(&one_bad_record("forget", ""), "contract", "claimed");
}

#[test]
fn one_poison_record_in_every_thousand_does_not_stop_the_rest() {
    let project = faulty("with: {action: trap, match: poison}, penalty: 1h", STDIN);
    let line =
        |number| if number % 1000 == 7 { "poison\n".to_owned() } else { format!("{number}\n") };
    let mut flow = project.start();
    flow.send((0..120_000).map(line).collect::<String>());
    flow.wait_until("all the others are out", || project.lines("out.txt").len() == 119_880);
    flow.stop().succeeds().says("120 records did not finish");
}

#[test]
fn a_plugin_that_always_traps_rests_longer_and_longer_and_keeps_its_records() {
    let project = faulty("with: {action: trap}, backoff: 100ms, penalty: 1h", STDIN);
    let mut flow = project.spawn(&["run", "flow.yaml", "--log-level", "debug", "--drain", "0s"]);
    let rests = |log: &str| -> Vec<String> {
        let rests = log.lines().filter_map(|line| line.split_once("backing off for "));
        rests.map(|(_, rest)| rest.split(' ').next().unwrap().to_owned()).collect()
    };
    for sent in 1..=6 {
        flow.send("record\n");
        headrace_tests::wait_until("it backs off", || rests(&flow.stderr()).len() == sent);
    }
    assert_eq!(rests(&flow.stderr()), ["10ms", "20ms", "40ms", "80ms", "100ms", "100ms"]);
    flow.stop().succeeds().says("6 records did not finish, and this source cannot read its input");
    assert_eq!(project.read("dead.jsonl"), "");
}

#[test]
fn a_broken_plugin_does_not_drain_its_input_into_failure() {
    let project = faulty("with: {action: trap}, backoff: 10ms", FILE);
    project.write_lines("in.txt", (0..1000).map(|number| number.to_string()));
    // The second run finds all the records again, so the first has committed none.
    for _ in 0..2 {
        let run = project.headrace(&["run", "flow.yaml"]).exits(1);
        run.says("the plugin is taken to be broken").says("passed 0 records, and 1000 are left");
    }
    assert_eq!(project.read("dead.jsonl"), "");
}

#[test]
fn a_file_with_bursts_of_traps_at_both_ends_finishes() {
    let project = faulty("with: {action: trap, match: bad}, penalty: 10ms", FILE);
    let line = |number| if (300..2300).contains(&number) { "good" } else { "bad" };
    project.write_lines("in.txt", (0..2400).map(|number| format!("{} {number}", line(number))));
    project.headrace(&["run", "flow.yaml"]).succeeds();
    assert_eq!(project.lines("dead.jsonl").len(), 400);
}

#[test]
fn good_records_pass_spinners_whose_attempts_run_on_an_instance_of_their_own() {
    let project = faulty("with: {action: spin, match: bad}, limits: {time: 1s}, attempts: 1", FILE);
    let line = |number| if number % 100 == 50 { "bad" } else { "good" };
    project.write_lines("in.txt", (0..300).map(|number| format!("{} {number}", line(number))));
    project.headrace(&["run", "flow.yaml"]).succeeds();
    let dead = project.lines("dead.jsonl");
    assert_eq!(dead.len(), 3);
    assert!(dead.iter().all(|record| record.contains("bad") && record.contains("after 1s")));
}

#[test]
fn a_retried_record_is_overtaken_by_other_keys_and_never_by_its_own() {
    let settings = "with: {action: transient, match: flaky, times: 2}, penalty: 20ms";
    let project = faulty(settings, "path: in.txt, format: envelope");
    let content = |number: usize| {
        format!("{} {number}{}", number % 7, if number % 101 == 3 { " flaky" } else { "" })
    };
    let envelope =
        |number| json!({"content": content(number), "key": (number % 7).to_string()}).to_string();
    project.write_lines("in.txt", (0..2000).map(envelope));
    project.run().succeeds();

    let (mut out, mut sent) =
        (project.lines("out.txt"), (0..2000).map(content).collect::<Vec<_>>());
    assert_ne!(out, sent, "other keys go on meanwhile");
    for lines in [&mut out, &mut sent] {
        lines.sort_by_key(|line| line.as_bytes()[0]);
    }
    assert_eq!(out, sent);
}

#[test]
fn a_spinning_guest_starves_no_other_branch() {
    let project = Project::with_flow(
        "
sources:
  input: {file: {path: in.txt}}
defaults: {queue: {records: 100000}}
processors:
  stuck: {from: input, plugin: fault, with: {action: spin}, limits: {time: 1h}, drop: [success]}
  healthy: {from: input, plugin: fault}
sinks:
  out: {from: healthy, file: {path: out.txt}}
",
    );
    project.write_lines("in.txt", (0..50_000).map(|number| number.to_string()));
    let mut flow = project.spawn(&["run", "flow.yaml", "--drain", "100ms"]);
    flow.wait_until("the healthy branch is done", || project.lines("out.txt").len() == 50_000);
    flow.stop().succeeds().says("50,000 records did not finish");
}

/// The share of a core that a flow takes when it has nothing to do. CPU time, so load does not matter.
fn idle_share(flow: &Running) -> f64 {
    // The last record's checkpoint and provenance may still be on their way.
    let windows = (0..3).map(|_| {
        let (began, before) = (Instant::now(), flow.cpu_time());
        std::thread::sleep(Duration::from_secs(3));
        (flow.cpu_time() - before).as_secs_f64() / began.elapsed().as_secs_f64()
    });
    windows.into_iter().find(|&share| share < 0.01).unwrap_or(1.0)
}

#[test]
fn an_idle_flow_and_one_with_only_penalized_records_use_no_cpu() {
    let project = faulty("with: {action: transient, match: flaky}, penalty: 1h", STDIN);
    let mut flow = project.start();
    flow.send("fine\n").wait_until("it is out", || project.lines("out.txt") == ["fine"]);
    assert!(idle_share(&flow) < 0.01);
    flow.send("flaky\n".repeat(1000)).wait_for_log("waits out a penalty of 1h");
    assert!(idle_share(&flow) < 0.01);
}

#[test]
fn a_drain_does_not_wait_out_a_penalty_and_the_record_is_read_again() {
    let project = faulty("with: {action: transient, match: flaky}, penalty: 1h", FILE);
    project.write("in.txt", "first\nflaky\nlast\n");
    let mut flow = project.spawn(&["run", "flow.yaml", "--drain", "1h"]);
    flow.wait_until("the others are out", || project.lines("out.txt").len() == 2);
    flow.signal(Signal::INT);
    let told = "1 record did not finish, so the lane will be read again from in.txt:2";
    flow.finish().succeeds().says(told);

    project.write("flow.yaml", project.read("flow.yaml").replace("transient", "pass"));
    project.run().succeeds();
    assert_eq!(project.lines("out.txt"), ["first", "last", "flaky"]);
}

#[test]
fn a_drain_names_the_line_of_a_record_that_was_split_and_wrote_state() {
    let project = Project::with_flow(
        "
sources:
  input: {file: {path: 'in-*'}}
processors:
  split: {from: input, plugin: split, with: {format: json}}
  fresh: {from: split, plugin: dedupe, with: {key: .}, drop: [duplicate]}
  stage: {from: fresh, plugin: fault, with: {action: transient, match: '0'}, penalty: 1h}
sinks:
  out: {from: stage, file: {path: out.txt}}
",
    );
    let mut flow = project.write("in-a", "[1]\n").write("in-b", "[2]\n[3,40]\n[50,6]\n").start();
    flow.wait_until("the others are out", || project.lines("out.txt").len() == 4);
    flow.stop().succeeds().says("read again from in-b:2");
}

#[test]
fn the_log_tells_of_a_few_failed_and_penalized_records_and_counts_the_rest() {
    let project = faulty("with: {action: transient}, attempts: 2, penalty: 1ms", FILE);
    let began = Instant::now();
    let log = project.write_lines("in.txt", ["record"; 1000]).run().succeeds().stderr;
    for (each, rest) in [("goes to failure", "failed records"), ("waits out a", "penalties")] {
        let summary = format!("{rest} that were not logged: ");
        let counts = log.split(&summary).skip(1).map(|after| after.split(['.', ' ']).next());
        let counted: u64 = counts.map(|count| count.unwrap().parse::<u64>().unwrap()).sum();
        let told = log.matches(each).count() as u64;
        assert_eq!(told + counted, 1000, "{log}");
        assert!((5..=5 + 5 * (began.elapsed().as_secs() / 30)).contains(&told), "{log}");
    }
}

#[test]
fn a_wait_that_was_left_out_of_the_log_is_told_while_it_lasts() {
    let project = crate::probe::project("");
    let mut flow = project.start();
    for nth in 1..=9 {
        flow.send(format!("yield reason {nth}\n"));
        flow.wait_until("the answer", || project.lines("out").len() == nth);
    }
    flow.wait_for_log("reason 9");
}

#[test]
fn a_run_says_what_it_waits_for_and_a_second_signal_ends_the_drain() {
    let project = faulty("with: {action: yield}", FILE);
    project.write("in.txt", "record\n");
    let mut flow = project.spawn(&["run", "flow.yaml", "--drain", "1h"]);
    flow.wait_for_log("waiting: fault: yielding on purpose");
    flow.signal(Signal::TERM).wait_for_log("draining");
    flow.stop().succeeds().says("1 record did not finish");
}

#[test]
fn a_run_ends_with_each_nodes_counts() {
    let project = faulty("with: {action: invalid, match: bad}", FILE);
    project.write("in.txt", "good\nbad\ngood\n");
    let stderr = project.run().succeeds().stderr;
    let table: Vec<_> = stderr.lines().skip_while(|line| !line.starts_with("node")).collect();
    let mut rows: Vec<_> =
        table.iter().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    rows[3..].sort();
    assert_eq!(
        rows,
        [
            "node in out dropped failed",
            "input 3 3 0 0",
            "stage 3 2 0 1",
            "dead 1 1 0 0",
            "out 2 2 0 0"
        ]
    );
}

#[test]
fn tiny_queues_and_a_tiny_budget_still_drain_through_a_split_and_a_fan_out() {
    let project = Project::with_flow(
        "
in-flight: 1KiB
defaults: {queue: {records: 1}}
sources:
  input: {file: {path: in.txt}}
processors:
  wide: {from: input, plugin: jq, with: {filter: 'range(. * 50; . * 50 + 50)'}}
  twice: {from: wide, plugin: fault, concurrency: 2}
sinks:
  left: {from: twice, file: {path: left.txt}}
  right: {from: wide, file: {path: right.txt}}
",
    );
    project.write_lines("in.txt", (0..4).map(|number| number.to_string()));
    project.run().succeeds();
    let all: Vec<_> = (0..200).map(|number| number.to_string()).collect();
    assert_eq!((project.lines("left.txt"), project.lines("right.txt")), (all.clone(), all));
}
