//! `status`, `tap`, `pause` and `resume`, which need no port.

use std::os::unix::fs::PermissionsExt;

use headrace_tests::{Project, Running, Signal, wait_for};
use serde_json::Value;

use super::{FLOW, node};

fn start(project: &Project) -> Running {
    let running = project.start();
    status_when(project, |_| true);
    running
}

#[track_caller]
fn status_when(project: &Project, is_wanted: impl Fn(&Value) -> bool) -> Value {
    wait_for("the right status", || {
        let printed = project.headrace(&["status", "flow.yaml", "--json"]).stdout;
        serde_json::from_str(&printed).ok().filter(&is_wanted)
    })
}

fn tap(project: &Project, args: &[&str]) -> Running {
    let mut tap = project.spawn(&[&["tap", "flow.yaml"], args].concat());
    tap.wait_for_log("tapping");
    tap
}

#[test]
fn a_paused_node_blocks_its_feeder_until_it_is_resumed() {
    let project =
        Project::with_flow(&FLOW.replace("from: check,", "from: check, queue: {records: 1},"));
    let mut flow = start(&project);
    assert_eq!(
        project.headrace(&["pause", "flow.yaml", "output"]).succeeds().stdout,
        "paused output\n"
    );
    flow.send("one\n");
    status_when(&project, |status| node(status, "output")["queue"]["fill"] == 1.0);
    flow.send("two\n");
    status_when(&project, |status| node(status, "check")["condition"]["state"] == "blocked");

    let table = project.headrace(&["status", "flow.yaml"]).succeeds().stdout;
    let row = |name| table.lines().find(|line| line.starts_with(name)).unwrap();
    assert!(
        row("check").ends_with("blocked by output") && row("output").ends_with("paused"),
        "{table}"
    );
    assert_eq!(project.read("out.txt"), "");

    assert_eq!(project.headrace(&["pause", "flow.yaml"]).succeeds().stdout, "paused input\n");
    let resumed = project.headrace(&["resume", "flow.yaml"]).succeeds();
    assert_eq!(resumed.stdout, "resumed input, output\n");
    flow.finish().succeeds();
    assert_eq!(project.lines("out.txt"), ["one", "two"]);
}

#[test]
fn a_watch_goes_on_until_the_flow_stops() {
    let project = Project::with_flow(FLOW);
    let mut flow = start(&project);
    let watch = project.spawn(&["status", "flow.yaml", "--watch", "--json"]);
    let has_seen = |records: u64| {
        let mut readings = watch.stdout().lines().map(serde_json::from_str).collect::<Vec<_>>();
        let last: Option<Value> = readings.pop().and_then(Result::ok);
        last.is_some_and(|status| node(&status, "output")["received"]["records"] == records)
    };
    flow.wait_until("a first reading", || has_seen(0)).send("one\n");
    flow.wait_until("a later reading", || has_seen(1));
    flow.finish().succeeds();
    watch.finish().succeeds().says("the flow has stopped");
}

#[test]
fn a_watch_says_that_a_frozen_flow_does_not_answer() {
    let project = Project::with_flow(FLOW);
    let mut flow = start(&project);
    flow.signal(Signal::STOP);
    let mut watch = project.spawn(&["status", "flow.yaml", "--watch"]);
    watch.wait_for_log("the flow has not answered");
    flow.signal(Signal::CONT);
    flow.wait_until("a reading", || watch.stdout().contains("running"));
}

#[test]
fn a_tap_shows_one_relationship_as_text_and_survives_a_reload() {
    let quiet = format!("{FLOW}provenance: false\n");
    let project = Project::with_flow(&quiet);
    let mut flow = start(&project);
    let (all, failed) = (tap(&project, &["check"]), tap(&project, &["check.failure", "--json"]));
    flow.send("good \x1b[2J\nbad\n")
        .wait_until("both records", || all.stdout().lines().count() == 2);

    project.flow(&quiet.replace("match: bad", "match: worse"));
    flow.wait_for_log("reloaded").send("worse\n");
    flow.wait_until("the second failure", || failed.stdout().contains("worse"));
    flow.finish().exits(3);

    let all = all.finish().succeeds().says("the flow has stopped").stdout;
    assert!(
        all.lines().any(|line| line.starts_with("success") && line.ends_with(r"good \u{1b}[2J")),
        "{all}"
    );
    let failed = failed.finish().succeeds().stdout;
    let failed: Vec<Value> =
        failed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(failed.iter().map(|line| &line["content"]).collect::<Vec<_>>(), ["bad", "worse"]);
    assert_eq!(failed[0]["attributes"]["error.kind"], "trap");
    assert!(!project.exists(".headrace/flow/provenance.db"), "a tap records no provenance");
}

#[test]
fn a_tap_that_is_not_read_holds_nothing_up_and_counts_what_it_skips() {
    const RECORDS: u64 = 30_000;
    let project = Project::with_flow(FLOW);
    let mut flow = start(&project);
    let mut frozen = tap(&project, &["input", "--rate", "10000", "--json"]);
    frozen.signal(Signal::STOP);
    flow.send(format!("{}\n", "x".repeat(1000)).repeat(RECORDS as usize));
    status_when(&project, |status| node(status, "output")["received"]["records"] == RECORDS);

    frozen.signal(Signal::CONT);
    let mut sent = RECORDS;
    let (shown, skipped) = wait_for("the tap to account for every record", || {
        let printed = frozen.stdout();
        let lines = printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let skips: Vec<_> = lines.map(|line| line["skipped"].as_u64().unwrap()).collect();
        let (shown, skipped) = (skips.len() as u64, skips.iter().sum::<u64>());
        if shown + skipped >= RECORDS {
            return Some((shown, skipped));
        }
        // What was skipped last is told with the next record.
        flow.send("more\n");
        sent += 1;
        None
    });
    assert!(
        skipped > 0 && shown + skipped <= sent,
        "{shown} shown and {skipped} skipped of {sent}"
    );
}

#[test]
fn a_name_that_the_flow_lacks_is_refused_with_the_nearest() {
    let project = Project::with_flow(FLOW);
    let _flow = start(&project);
    project.headrace(&["pause", "flow.yaml", "outptu"]).exits(2).says("did you mean `output`");
    project.headrace(&["tap", "flow.yaml", "a/b?c"]).exits(2).says("unknown node `a/b?c`");
    project.headrace(&["tap", "flow.yaml", "check.failur"]).exits(2).says("did you mean `failure`");
    project.headrace(&["status", "other.yaml"]).exits(2).says("no flow file at other.yaml");
}

#[test]
fn the_socket_is_private_and_works_in_a_deep_folder_and_after_a_crash() {
    let project = Project::with_flow(FLOW);
    let data = format!("{}/data", "deep".repeat(50));
    let command = |name| [name, "flow.yaml", "--data-dir", &data];
    let start = || {
        let mut flow = project.spawn(&command("run"));
        flow.wait_until("an answer", || project.headrace(&command("resume")).code == Some(0));
        flow
    };
    project.headrace(&command("status")).exits(1).says("is not running");
    start().kill();
    project.headrace(&command("status")).exits(1).says("is not running");

    let flow = start();
    let folder = project.path(&format!("{data}/control"));
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    // A second host is turned away, and leaves the first one's socket alone.
    project.headrace(&command("run")).exits(1).says("in use");
    project.headrace(&command("status")).succeeds();
    flow.finish().succeeds();
    assert_eq!(folder.read_dir().unwrap().count(), 0);
}
