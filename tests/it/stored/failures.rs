//! The failure store, and `headrace failures`.

use headrace_tests::{Project, wait_until};
use serde_json::json;

use super::{LARGE, blob_files, failures, following, gated, listed, objects, traced};
use crate::probe;

const REFUSING: &str = "with: {action: invalid, match: bad}";

/// Fails `text` in `parse` as invalid, and `"poison"` in `gate` as a trap.
fn with_two_failures() -> Project {
    let project = Project::with_flow(
        "
        sources:
          in: {file: {path: in.txt}}
        processors:
          parse: {from: in, plugin: jq, with: {filter: .}}
          gate: {from: parse, plugin: fault, with: {action: trap, match: poison}, attempts: 1}
        sinks:
          out: {from: gate, file: {path: out.txt}}",
    );
    project.write("in.txt", "text\n1\n\"poison\"\n").run().exits(3).says("headrace failures list");
    project
}

#[test]
fn a_trap_is_quarantined_exported_as_a_test_fixed_and_replayed_while_the_flow_runs() {
    let flow = following(&gated("penalty: 1ms")).replace("plugin: fault", "plugin: gate.wasm");
    let project = Project::with_flow(&flow);
    project.write("gate.wasm", probe::version("broken")).write("fixed.wasm", probe::version("two"));
    let mut host = project.write("in.txt", "print good\nstamp ${HOME} \u{85}\n").start();
    host.wait_until("the failure", || listed(&project, &[]).len() == 1);
    let shown = failures(&project, "show", &["1"]).succeeds().stdout;
    assert!(shown.contains("this version is broken") && shown.contains("in.txt:2"), "{shown}");

    let test = failures(&project, "export", &["1", "--format", "test"]).succeeds().stdout;
    project.write("bug.test.yaml", test).headrace(&["test"]).exits(1);
    project.headrace(&["test", "--plugin", "fixed.wasm"]).succeeds();

    project.rename("fixed.wasm", "gate.wasm");
    host.wait_for_log("now runs");
    let replay = failures(&project, "replay", &[]).succeeds().says("out of order");
    assert_eq!(replay.stdout, "replayed 1 record, to enter `gate` now\n");
    host.wait_until("the record", || project.lines("out.txt").len() == 2);
    assert_eq!(project.lines("out.txt"), ["done", "${HOME} \u{85} 1 two"]);
    host.stop();

    assert_eq!(listed(&project, &[]), [0; 0]);
    let events = traced(&project, "in.txt:2");
    assert!(events.iter().any(|event| event["types"] == json!(["REPLAY"])), "{events:?}");
    assert_eq!(events.last().unwrap()["end"], "written");
}

#[test]
fn an_exported_test_allows_its_plugin_no_more_than_the_flow_did() {
    let defaults = "\n        defaults: {allow: {env: [HOME]}, limits: {time: 1h}}";
    let keys = format!("{REFUSING}, allow: {{dirs: {{}}}}, limits: {{memory: 1GiB}}");
    let project = Project::with_flow(&(gated(&keys) + defaults));
    project.write("in.txt", "bad\n").run().exits(3);
    let test = failures(&project, "export", &["--format", "test"]).succeeds().stdout;
    assert!(!test.contains("HOME") && test.contains("1h") && test.contains("1GiB"), "{test}");
}

#[test]
fn an_exported_test_of_a_keyed_node_fails_as_its_record_did() {
    let window = "plugin: window, with: {size: 1m, values: {total: sum(.cents)}}, drop: [late]";
    for inputs in [
        "from: b, partition-by: .b, event-time: {from: .at}",
        "from: [b], partition-by: {b: .b}, event-time: {from: .at}",
        "from: [a, b.success], partition-by: {a: .a, b: .b}, event-time: {from: .at}",
        "from: [a, b], partition-by: .b, event-time: {from: .at}",
    ] {
        let unused = if inputs.contains("[a") { "a: {file: {path: a.txt}}," } else { "" };
        let project = Project::with_flow(&format!(
            "
            sources: {{{unused} b: {{file: {{path: b.txt}}}}}}
            processors: {{sum: {{{inputs}, {window}}}}}
            sinks: {{out: {{from: sum, file: {{path: out.txt}}}}}}"
        ));
        let record = json!({"b": 1, "at": "2026-01-01T10:00:00Z", "cents": "many"});
        project.write("a.txt", "").write("b.txt", format!("{record}\n")).run().exits(3);
        let test = failures(&project, "export", &["--format", "test"]).succeeds().stdout;
        let failed = project.write("bug.test.yaml", &test).headrace(&["test"]).exits(1);
        assert!(failed.stdout.contains("cannot be summed"), "{inputs}: {failed}");
        let fixed = test.replace("sum(.cents)", "count(.cents)");
        project.write("bug.test.yaml", fixed).headrace(&["test"]).succeeds();
    }
}

#[test]
fn failures_are_picked_by_id_node_kind_and_time() {
    let project = with_two_failures();
    let nodes = |args: &[&str]| {
        let mut nodes =
            Vec::from_iter(listed(&project, args).iter().map(|each| each["node"].to_string()));
        nodes.sort();
        nodes.join(" ").replace('"', "")
    };
    assert_eq!(nodes(&[]), "gate parse");
    assert_eq!(nodes(&["--node", "gate"]), "gate");
    assert_eq!(nodes(&["--kind", "invalid"]), "parse");
    assert_eq!(nodes(&["--kind", "invalid", "--node", "gate"]), "");
    assert_eq!(nodes(&["--since", "1h", "--kind", "trap,invalid"]), "gate parse");
    assert_eq!(nodes(&["--until", "1h"]), "");
    assert_eq!(nodes(&["--since", "2020-01-01", "--until", "2200-01-01 10:00"]), "gate parse");
    assert_eq!(listed(&project, &["2"])[0]["id"], 2);

    failures(&project, "list", &["--node", "gaet"]).succeeds().says("1 trap in `gate`");
    failures(&project, "list", &["--since", "soon"]).exits(2).says("such as 2h");
    failures(&project, "show", &["9"]).exits(2).says("there is no failure 9");
    failures(&project, "export", &["--format", "test"]).exits(2).says("--node");
}

#[test]
fn a_failure_is_exported_whole_and_stays() {
    let project = with_two_failures();
    let envelope = &objects(failures(&project, "export", &["--node", "parse"]).succeeds())[0];
    assert_eq!(
        (&envelope["content"], &envelope["attributes"]["error.kind"]),
        (&json!("text"), &json!("invalid"))
    );
    let shown = &objects(failures(&project, "show", &["--node", "parse", "--json"]).succeeds())[0];
    assert_eq!((&shown["record"], &shown["origin"]), (envelope, &json!("in.txt:1")));
    let content = failures(&project, "export", &["--node", "gate", "--format", "content"]);
    assert_eq!(content.succeeds().stdout, "\"poison\"");
    assert_eq!(listed(&project, &[]).len(), 2);
}

#[test]
fn a_replay_enters_at_the_node_that_failed_in_the_next_run() {
    let project = with_two_failures();
    // Had it gone through `parse` again, it would now be changed.
    let flow = project.read("flow.yaml").replace("filter: .", "filter: '[.]'");
    project.flow(
        &flow
            .replace("action: trap", "action: pass")
            .replace("out.txt", "out.txt, format: envelope"),
    );
    let replay = failures(&project, "replay", &["--node", "gate"]).succeeds();
    assert!(replay.stdout.contains("at the next `headrace run`"), "{replay}");
    project.write("out.txt", "").run().succeeds();
    let attributes = json!({"filename": "in.txt", "file.line": "3", "path": "."});
    assert_eq!(
        project.json_lines("out.txt"),
        [json!({"content": "\"poison\"", "attributes": attributes})]
    );

    failures(&project, "replay", &[]).succeeds();
    project.run().exits(3);
    assert_eq!(listed(&project, &[])[0]["id"], 3);
}

#[test]
fn a_replay_for_a_node_that_is_gone_needs_another() {
    let project = Project::with_flow(&gated(REFUSING));
    project.write("in.txt", "bad\n").run().exits(3);
    project.flow(&gated("").replace("gate", "renamed"));
    failures(&project, "replay", &[]).exits(2).says("has no node `gate`");
    failures(&project, "replay", &["--to", "renamed"]).succeeds();
    project.run().succeeds();
    assert_eq!(project.lines("out.txt"), ["bad"]);
}

#[test]
fn what_a_source_could_not_read_is_not_replayed_in_any_format() {
    for (format, input) in [
        ("csv", &b"a,b\nbad,1\nx,y\nmalformed\n"[..]),
        ("json", b"\"bad\"\n{\"malformed\":}\n"),
        ("envelope", b"{\"content\": \"bad\"}\nmalformed\n"),
        ("lines", b"bad\nmalformed \xff\n"),
    ] {
        let flow = |keys| gated(keys).replace("in.txt", &format!("in.txt, format: {format}"));
        let project = Project::with_flow(&flow(REFUSING));
        project.write("in.txt", input).run().exits(3);
        project.flow(&flow(""));
        for args in [&["--node", "in"][..], &["--node", "in", "--to", "out"]] {
            failures(&project, "replay", args).exits(2).says("a source could not read");
        }
        let replay = failures(&project, "replay", &["--json"]).succeeds().says("leaves 1 failure");
        assert_eq!(objects(replay), [json!({"replayed": 1, "unreadable": 1})], "{format}");
        project.run().succeeds();
        let written = project.read("out.txt");
        assert!(written.contains("bad") && !written.contains("malformed"), "{format}: {written}");
        assert_eq!(listed(&project, &[])[0]["unreadable"], true);
    }
}

#[test]
fn what_a_source_could_not_read_is_sent_on_raw_when_that_is_asked_for() {
    let project = Project::with_flow(&gated("").replace("in.txt", "in.txt, format: envelope"));
    project.write("in.txt", "no envelope\n").run().exits(3);
    failures(&project, "replay", &["--raw"]).succeeds();
    project.run().succeeds();
    assert_eq!(project.lines("out.txt"), ["no envelope"]);
}

#[test]
fn failures_are_grouped_by_cause_and_picked_by_origin_text_and_cause() {
    let project = Project::with_flow(
        "
        sources:
          in: {file: {path: '*/in.txt'}}
        processors:
          parse: {from: in, plugin: jq, with: {input: text, filter: 'error(\"no \" + .)'}}
        sinks:
          out: {from: parse, file: {path: out.txt}}",
    );
    project.write_lines("a/in.txt", (1..=20).map(|nth| format!("user {nth} in v2")));
    project.write("b/in.txt", "user 21 in v2\nGröße\n").run().exits(3);
    let origins = |args: &[&str]| {
        Vec::from_iter(listed(&project, args).iter().map(|it| it["origin"].to_string()))
            .join(" ")
            .replace('"', "")
    };
    assert_eq!(origins(&["--origin", "in.txt:2"]), "a/in.txt:2 b/in.txt:2");
    assert_eq!(origins(&["--origin", "b"]), "b/in.txt:1 b/in.txt:2");
    assert_eq!(origins(&["--text", "GRÖ"]), "b/in.txt:2");
    assert_eq!(origins(&["--text", "user 2", "--origin", "a/in.txt"]), "a/in.txt:2 a/in.txt:20");
    failures(&project, "drop", &["--text", ""]).exits(2);

    let causes = objects(failures(&project, "causes", &["--json"]).succeeds());
    assert!(causes.iter().map(|cause| &cause["records"]).eq([21, 1]), "{causes:?}");
    assert!(causes[0]["message"].as_str().unwrap().ends_with("no user … in v2"), "{causes:?}");
    let cause = causes[0]["cause"].as_str().unwrap();
    assert_eq!(failures(&project, "drop", &["--cause", cause]).stdout, "dropped 21 records\n");
    assert!(failures(&project, "list", &[]).stdout.ends_with("  Größe\n"));
}

#[test]
fn nothing_is_dropped_unless_it_is_picked() {
    let project = with_two_failures();
    failures(&project, "drop", &[]).exits(2).says("--all");
    assert_eq!(failures(&project, "drop", &["--kind", "trap"]).stdout, "dropped 1 record\n");
    assert_eq!(objects(failures(&project, "drop", &["--all", "--json"])), [json!({"dropped": 1})]);
    failures(&project, "list", &[]).succeeds().says("the failure store is empty");
}

#[test]
fn a_full_failure_store_stops_intake_until_room_is_made() {
    let limits = "\n        failure-store: {size: 100KB}\n        in-flight: 1MiB";
    let project = Project::with_flow(&(gated(REFUSING) + limits));
    let bad = (0..100).map(|nth| format!("bad {nth} {}", "x".repeat(60_000)));
    let mut host = project.write_lines("in.txt", bad.chain(["good".into()])).start();
    host.wait_for_log("the failure store is full");
    assert_eq!((listed(&project, &[]).len(), project.read("out.txt")), (2, String::new()));

    failures(&project, "drop", &["1"]).succeeds();
    host.wait_until("the next failure", || listed(&project, &[]).last().unwrap()["id"] == 3);
    project.flow(&gated(REFUSING));
    host.finish().exits(3);
    assert_eq!((listed(&project, &[]).len(), project.read("out.txt")), (99, "good\n".into()));
}

#[test]
fn large_content_lives_as_long_as_its_failure() {
    let whole = gated("with: {action: invalid}").replace("in.txt", "'in*.txt', format: whole");
    let project = Project::with_flow(&whole);
    let content = "x".repeat(LARGE);
    project.write("in1.txt", &content).write("in2.txt", &content).run().exits(3);
    assert_eq!(blob_files(&project), 2);
    assert_eq!(["XX", "xy"].map(|text| listed(&project, &["--text", text]).len()), [2, 0]);
    assert!(failures(&project, "export", &["1", "--format", "content"]).stdout == content);
    failures(&project, "drop", &["1"]).succeeds();
    assert_eq!(blob_files(&project), 1);

    let mut host = project.flow(&following(&gated(""))).write("in.txt", "a\n").start();
    host.wait_until("output", || project.exists("out.txt"));
    failures(&project, "drop", &["2"]).succeeds();
    wait_until("the host to delete the file", || blob_files(&project) == 0);
}

#[test]
fn a_record_cannot_steer_the_terminal() {
    let project = Project::with_flow(&gated(REFUSING));
    project.write("in.txt", "bad \x1b[2J\u{200f}\n").run().exits(3);
    for action in ["show", "list"] {
        let shown = failures(&project, action, &[]).succeeds().stdout;
        assert!(shown.contains("bad \\u{1b}[2J\\u{200f}") && !shown.contains('\x1b'), "{shown}");
    }
    let shown = failures(&project, "show", &["--hex"]).succeeds().stdout;
    assert!(shown.contains("0000  62 61 64 20 1b 5b 32 4a e2 80 8f"), "{shown}");
}

#[test]
fn looking_makes_no_data_directory() {
    let project = Project::with_flow(&gated(""));
    failures(&project, "list", &[]).succeeds().says("has not run yet");
    failures(&project, "list", &["--data-dir", "elsewhere"]).exits(2).says("no data directory at");
    project.headrace(&["failures", "list", "flwo.yaml"]).exits(2).says("no flow file at flwo.yaml");
    assert!(!project.exists(".headrace") && !project.exists("elsewhere"));
}
