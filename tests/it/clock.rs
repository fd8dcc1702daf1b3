//! A system clock that is corrected while the flow runs.

use std::time::{Duration, SystemTime};

use headrace_tests::kafka::{Message, kafka, unique};
use headrace_tests::{Project, Running, SystemClock};
use serde_json::Value;

fn start(project: &Project, clock: &SystemClock) -> Running {
    Running::start(clock.govern(&mut project.command(&["run", "flow.yaml"])))
}

/// `in.txt`, which is followed, through a processor with these keys and into `out.txt`.
fn through(keys: &str) -> Project {
    let project = Project::with_flow(&format!(
        "
        sources:
          in: {{file: {{path: in.txt, follow: true}}}}
        processors:
          stage: {{from: in, {keys}}}
        sinks:
          out: {{from: stage, file: {{path: out.txt}}}}"
    ));
    project.write("in.txt", "");
    project
}

fn dedupe() -> Project {
    through("plugin: dedupe, with: {key: ., input: text, window: 1h}, drop: [duplicate]")
}

/// Sends a line, and says whether it came out. A unique line after it shows that it has had its turn.
fn passes(project: &Project, run: &mut Running, line: &str) -> bool {
    let (before, marker) = (project.lines("out.txt").len(), unique("marker"));
    project.append("in.txt", format!("{line}\n{marker}\n"));
    run.wait_until("the marker", || project.lines("out.txt").contains(&marker));
    project.lines("out.txt")[before] == line
}

fn printed(project: &Project, args: &[&str]) -> Vec<Value> {
    let output = project.headrace(args).stdout;
    serde_json::Deserializer::from_str(&output).into_iter().map(Result::unwrap).collect()
}

fn retries(project: &Project) -> usize {
    let events = printed(project, &["trace", "flow.yaml", "in.txt:1", "--json"]);
    events.iter().filter(|event| event["types"][0] == "RETRY").count()
}

#[test]
fn a_key_that_is_seen_after_a_step_forwards_is_remembered_for_its_whole_window() {
    let (project, clock) = (dedupe(), SystemClock::at("-2d"));
    let mut run = start(&project, &clock);
    assert!(passes(&project, &mut run, "old"));
    clock.set("+0");
    assert!(passes(&project, &mut run, "old"), "its window ended two days ago");
    assert!(passes(&project, &mut run, "new"));
    run.stop().succeeds();

    clock.set("+30m");
    assert!(!passes(&project, &mut start(&project, &clock), "new"));
}

#[test]
fn a_key_that_is_seen_after_a_step_backwards_is_forgotten_after_its_window() {
    let (project, clock) = (dedupe(), SystemClock::at("+2d"));
    let mut run = start(&project, &clock);
    assert!(passes(&project, &mut run, "old"));
    clock.set("+0");
    assert!(!passes(&project, &mut run, "old"));
    assert!(passes(&project, &mut run, "new"));
    assert!(!passes(&project, &mut run, "new"));
    run.stop().succeeds();

    clock.set("+90m");
    assert!(passes(&project, &mut start(&project, &clock), "new"));
}

#[test]
fn a_step_forwards_ends_no_penalty() {
    let project = through("plugin: fault, with: {action: transient, match: bad}, penalty: 1h");
    let clock = SystemClock::at("-2d");
    let mut run = start(&project, &clock);
    assert!(!passes(&project, &mut run, "bad"));
    clock.set("+0");
    assert!(passes(&project, &mut run, "good"));
    run.stop().succeeds();
    assert_eq!(retries(&project), 1);
}

#[test]
fn a_step_backwards_prolongs_no_penalty() {
    let project =
        through("plugin: fault, with: {action: transient, match: bad}, penalty: 50ms, hold: all");
    let clock = SystemClock::at("+2d");
    let mut run = start(&project, &clock);
    assert!(!passes(&project, &mut run, "bad"));
    clock.set("+0");
    // Provenance lags a little, so the first few that appear may be from before the step.
    let before = retries(&project);
    run.wait_until("more retries", || retries(&project) > before + 20);
}

#[test]
fn a_step_forwards_expires_nothing_in_a_durable_queue_in_this_run_or_the_next() {
    let project = Project::with_flow(
        "
        sources:
          in: {file: {path: 'in/*.txt', follow: true, after: delete}}
        sinks:
          out: {from: in, file: {path: out.txt}, queue: {durable: true, records: 1, expire: 1h}}",
    );
    let steer = |run: &mut Running, verb| {
        run.wait_until(verb, || project.headrace(&[verb, "flow.yaml", "out"]).code == Some(0));
    };
    let store = |run: &mut Running, name: &str| {
        steer(run, "pause");
        project.write_lines("in/new", (0..5).map(|n| format!("{name} {n}")));
        project.rename("in/new", &format!("in/{name}.txt"));
        run.wait_until("the records to be stored", || project.list("in").is_empty());
    };
    let await_output = |run: &mut Running, count| {
        run.wait_until("the stored records", || {
            assert_eq!(printed(&project, &["failures", "list", "flow.yaml", "--json"]).len(), 0);
            project.lines("out.txt").len() == count
        });
    };

    let clock = SystemClock::at("-2d");
    let mut run = start(&project, &clock);
    store(&mut run, "before");
    clock.set("+0");
    steer(&mut run, "resume");
    await_output(&mut run, 5);

    store(&mut run, "after");
    run.kill();
    await_output(&mut start(&project, &clock), 10);
}

#[test]
fn failures_provenance_and_the_status_are_dated_by_the_corrected_clock() {
    let project = through("plugin: fault, with: {action: invalid, match: bad}");
    let clock = SystemClock::at("-2d");
    let mut run = start(&project, &clock);
    assert!(passes(&project, &mut run, "good"));
    clock.set("+0");
    assert!(!passes(&project, &mut run, "bad"));
    let status = printed(&project, &["status", "flow.yaml", "--json"]);
    run.stop().exits(3);

    let failures = printed(&project, &["failures", "list", "flow.yaml", "--json"]);
    let trace = printed(&project, &["trace", "flow.yaml", "in.txt:3", "--json"]);
    for dated in [&status[0], &failures[0], &trace[0]] {
        let time = humantime::parse_rfc3339(dated["time"].as_str().unwrap()).unwrap();
        let age = SystemTime::now().duration_since(time).unwrap();
        assert!(age < Duration::from_hours(1), "{dated}");
    }
}

#[test]
fn a_changelog_goes_by_the_corrected_clock_too() {
    let kafka = kafka();
    let (input, group) = (kafka.topic("in", 1), unique("group"));
    let project = Project::with_flow(&format!(
        "
        sources:
          in: {{kafka: {{brokers: '{}', topics: [{input}], group: {group}}}}}
        processors:
          fresh: {{from: in, plugin: dedupe, partition-by: lane, with: {{key: ., input: text}}, drop: [duplicate]}}
        sinks:
          out: {{from: fresh, file: {{path: out.txt}}}}",
        kafka.address
    ));
    let offsets = kafka.offsets(&group, &input);
    let send = |host: &mut Running, values: &[&str]| {
        kafka.produce(&input, values.iter().map(|&value| Message::keyed("key", value)));
        host.wait_until("a lag of 0", || offsets.lag() == 0);
    };

    let clock = SystemClock::at("-2d");
    let mut command = project.command(&["run", "flow.yaml", "--data-dir", "first"]);
    let mut first = Running::start(clock.govern(&mut command));
    first.wait_until("the flow to start", || project.exists("first/control/socket"));
    clock.set("+0");
    send(&mut first, &["a"]);
    first.stop().succeeds();

    let mut second = project.spawn(&["run", "flow.yaml", "--data-dir", "second"]);
    send(&mut second, &["a", "b"]);
    second.stop().succeeds();
    assert_eq!(project.lines("out.txt"), ["a", "b"]);
}
