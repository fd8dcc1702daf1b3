//! Editing the flow file.

use super::Live;
use crate::probe;

/// The probe's flow, with one more processor between the probe and its sink.
fn with_stage(keys: &str) -> String {
    probe::flow("")
        .replace("sinks:", &format!("  stage: {{from: probe, {keys}}}\nsinks:"))
        .replace("out: {from: probe", "out: {from: stage")
}

#[test]
fn an_edit_changes_only_the_nodes_that_changed() {
    // The penalty would end if the probe were reloaded with the sink.
    let keys = "hold: all, penalty: 1h, backoff: 10ms";
    let mut live = Live::with(keys);
    live.change("waits out a penalty", |live| _ = live.run.send("panic once\n"));

    let edited = probe::flow(keys).replace("path: out", "path: moved");
    live.edit("reloaded: new settings", &edited);
    live.edit("no node has changed", &format!("# A comment\n{edited}"));
    live.run.send("stamp it\n");
    assert_eq!(live.wait_for_lines("moved", 1), ["it 2 one"]);
    assert_eq!((live.logged("new settings"), live.logged("new settings node=out")), (1, 1));
    assert_eq!(live.logged("waits out a penalty"), 1);
}

#[test]
fn a_node_can_be_added_rewired_and_removed() {
    let mut live = Live::with("");
    let shouting =
        with_stage("plugin: jq, with: {filter: ascii_upcase, input: text, output: text}");
    live.edit("added", &shouting);
    assert_eq!(live.stamp(), "IT 2 ONE");

    let beside = shouting.replace("stage: {from: probe", "stage: {from: orders");
    live.edit(
        "added",
        &beside.replace("sinks:", "sinks:\n  aside: {from: probe, file: {path: aside}}"),
    );
    assert_eq!(live.stamp(), "STAMP IT");
    assert_eq!(live.wait_for_lines("aside", 1), ["it 3 one"]);

    live.edit("removed", &probe::flow(""));
    assert_eq!(live.stamp(), "4 one");
    live.finish();
}

#[test]
fn a_removed_node_finishes_its_records_first() {
    let mut live = Live::with("");
    live.edit(
        "added",
        &with_stage("plugin: fault, with: {action: transient, times: 1}, penalty: 2s"),
    );
    live.change("waits out a penalty", |live| _ = live.run.send("stamp a\n"));
    live.edit("removed", &probe::flow(""));
    live.run.send("stamp b\n");
    assert_eq!(live.finish().lines("out"), ["it 1 one", "a 2 one", "b 3 one"]);
}

#[test]
fn removing_a_node_that_cannot_finish_is_refused_with_the_reason() {
    let stage = |action| {
        with_stage(&format!("plugin: fault, with: {{action: {action}}}, hold: all, penalty: 1h"))
    };
    let mut live = Live::with("");
    live.edit("added", &stage("transient"));
    live.change("waits out a penalty", |live| _ = live.run.send("stamp a\n"));
    live.edit("`stage` must first finish its records", &probe::flow(""));
    assert_eq!(live.logged("1 record (1 penalized)"), 1);

    live.edit("new settings", &stage("pass"));
    live.run.send("stamp b\n");
    assert_eq!(live.finish().lines("out"), ["it 1 one", "a 2 one", "b 3 one"]);
}

#[test]
fn a_broken_edit_is_reported_with_its_place_and_changes_nothing() {
    let mut live = Live::with("");
    live.edit("unknown key `atempts`", &probe::flow("with: {label: '!'}, atempts: 5"));
    assert_eq!((live.stamp(), live.logged("flow.yaml:4:")), ("2 one".into(), 1));
    live.edit("new settings", &probe::flow("with: {label: '!'}, attempts: 5"));
    assert_eq!(live.stamp(), "3 one!");
    live.finish();
}

#[test]
fn the_backlog_of_a_failing_sink_goes_to_the_corrected_one() {
    const BACKLOG: usize = 500;
    let writing_to = |path: &str| {
        let sink = format!("yield: 1h, queue: {{records: 100}}, file: {{path: {path}}}");
        probe::flow("").replace("file: {path: out}", &sink)
    };
    let mut live = Live::with("");
    // A file stands where the sink needs a folder.
    live.edit("new settings", &writing_to("out/below"));
    live.change("waiting", |live| _ = live.run.send("stamp a\n".repeat(BACKLOG)));
    live.deploy("two");
    live.edit("new settings", &writing_to("corrected"));

    let lines = live.finish().lines("corrected");
    let counts = lines.iter().map(|line| line.split(' ').nth(1).unwrap().parse::<usize>().unwrap());
    assert!(counts.eq(2..BACKLOG + 2), "{lines:?}");
}
