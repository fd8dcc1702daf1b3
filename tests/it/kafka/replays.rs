//! Failures that are replayed from the failure store into state with a changelog count once.

use headrace_tests::Signal;

use super::cuts::{counting, final_count};
use super::*;

const WAITING: &str = "replayed failures wait until this host reads";

/// The host `data` has counted 90 records, and stored 10 as failures. `fault` would now pass them.
fn with_ten_failures() -> Pipe<'static> {
    let mut pipe = counting("changelog");
    pipe.flow.as_object_mut().unwrap().remove("failures");
    pipe.flow["sinks"].as_object_mut().unwrap().remove("dead");
    pipe.flow["processors"]["fault"]["with"] = json!({"action": "invalid", "match": "bad"});
    pipe.produce((0..100).map(|id| if id % 10 == 0 { noted(id, "bad") } else { record(id) }));
    let mut host = pipe.start();
    pipe.catch_up(&mut host);
    host.stop();
    pipe.flow["processors"]["fault"]["with"] = json!({});
    pipe
}

fn replay(pipe: &Pipe) {
    pipe.save().headrace(&["failures", "replay", "flow.yaml", "--data-dir", "data"]).succeeds();
}

#[test]
fn a_replay_that_waited_for_the_next_run_reaches_the_changelog() {
    let mut pipe = with_ten_failures();
    replay(&pipe);
    let mut host = pipe.start();
    pipe.await_output(&mut host, 100);
    host.stop().succeeds();
    assert_eq!(final_count(&mut pipe, "other"), 100);
    assert_eq!(final_count(&mut pipe, "data"), 100);
    assert_eq!(pipe.outputs().len(), 100);
}

#[test]
fn a_run_to_the_end_commits_a_replay_before_its_last_tick() {
    let mut pipe = with_ten_failures();
    pipe.flow["processors"]["fault"]["batch"] = json!({"records": 1000, "wait": "1h"});
    pipe.produce([record(100)]);
    replay(&pipe);
    assert_eq!(final_count(&mut pipe, "data"), 101);
    assert!(!pipe.run().succeeds().stderr.contains("in the data directory"));
    assert_eq!(final_count(&mut pipe, "other"), 101);
}

#[test]
fn a_replay_waits_while_another_host_has_its_partition() {
    let mut pipe = with_ten_failures();
    let mut other = pipe.start_host("other");
    other.wait_for_log("reading");
    replay(&pipe);
    let mut host = pipe.start();
    let waiting = format!("{WAITING} in/{}/0", pipe.input);
    let status = || pipe.project.headrace(&["status", "flow.yaml", "--data-dir", "data", "--json"]);
    host.wait_for_log(&waiting).wait_until("the status", || status().stdout.contains(&waiting));
    assert_eq!(pipe.outputs().len(), 90);

    other.stop().succeeds();
    pipe.await_output(&mut host, 100);
    assert!(!status().succeeds().stdout.contains(WAITING));
    host.stop().succeeds();
    assert_eq!(final_count(&mut pipe, "other"), 100);
}

#[test]
fn a_crash_before_the_commit_leaves_the_replay_for_the_next_run() {
    let mut pipe = with_ten_failures();
    replay(&pipe);
    // The broker allows no transaction this long, so nothing can be committed.
    pipe.source()["config"] = json!({"transaction.timeout.ms": 3_600_000});
    let mut host = pipe.start();
    pipe.await_output(&mut host, 100);
    // The source reports this only once it has a cut, and so once the save of the replay is stored.
    host.wait_for_log("waiting");
    host.kill();

    pipe.source()["config"] = json!({});
    assert_eq!(final_count(&mut pipe, "data"), 100);
}

/// A copy of the data directory from before the commit stands for a crash just after it.
#[test]
fn a_crash_after_the_commit_does_not_repeat_the_replay() {
    let mut pipe = with_ten_failures();
    replay(&pipe);
    pipe.flow["processors"]["fault"]["with"] = json!({"action": "transient"});
    let mut host = pipe.start();
    host.wait_for_log("transient").signal(Signal::STOP);
    pipe.copy_data("before");
    host.signal(Signal::CONT);
    pipe.flow["processors"]["fault"]["with"] = json!({});
    pipe.save();
    pipe.await_output(&mut host, 100);
    host.stop().succeeds();

    // Another host has the partition in between, and overwrites all but the changelog.
    let mut other = pipe.produce([record(100)]).start_host("other");
    pipe.catch_up(&mut other);
    other.stop().succeeds();
    assert_eq!(final_count(&mut pipe, "before"), 101);
    assert_eq!(pipe.outputs().len(), 101);
}

#[test]
fn a_replay_that_is_withdrawn_with_its_partition_is_read_again() {
    let mut pipe = with_ten_failures();
    // This assignor gives the partition to the member whose name sorts first.
    let member = |name| json!({"partition.assignment.strategy": "range", "client.id": name});
    pipe.source()["config"] = member("b");
    // The replay is counted, and then held on its way out, so it is in no cut.
    pipe.stage(
        "gate",
        json!({"plugin": "fault", "with": {"action": "transient"}, "penalty": "1h"}),
    );
    replay(&pipe);
    let mut host = pipe.save().spawn(&["run", "flow.yaml", "--data-dir", "data", "--no-watch"]);
    host.wait_for_log("transient");
    let waits = host.stderr().matches(WAITING).count();

    pipe.flow["processors"]["gate"]["with"] = json!({});
    pipe.source()["config"] = member("a");
    let mut other = pipe.produce([record(100)]).start_host("other");
    host.wait_for_log_times(WAITING, waits + 1);
    other.wait_for_log("reading");
    other.stop().succeeds();
    pipe.source()["config"] = member("b");
    pipe.save();
    pipe.await_output(host.signal(Signal::HUP), 101);
    host.stop().succeeds();
    assert_eq!(final_count(&mut pipe, "other"), 101);
}
