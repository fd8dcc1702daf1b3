//! A diff on a file, with no flow running.

use std::net::TcpListener;

use super::*;

#[test]
fn a_difference_fails_the_command_unless_its_path_is_ignored() {
    let project = flow(DATES);
    let found = report(&diff_file(&project, &orders(), &["--with", SWAPPED, "--json"]).exits(1));
    assert_eq!((counts(&found), paths(&found)), ([1, 11, 0], vec![".due.date"]));
    assert_eq!(found["differences"][0]["relationship"], "success");
    assert!(found["cpu_ratio"].as_f64().unwrap() > 0.0);

    let args = ["--with", SWAPPED, "--ignore", ".due", "--limit", "5", "--json"];
    assert_eq!(counts(&report(&diff_file(&project, &orders(), &args).succeeds())), [5, 0, 0]);
    diff_file(&project, &[], &[]).exits(1);
    project.headrace(&["diff", "flow.yaml", "work", "--input", "no.txt"]).exits(2).says("no.txt");
    assert!(!project.exists("out.txt") && !project.exists(".headrace"));
}

#[test]
fn a_record_that_both_fail_is_the_same_and_one_that_is_mended_differs() {
    let project = flow("plugin: fault, with: {action: trap, match: bad}");
    let lines = ["good", "bad", "too bad", "fine"].map(String::from);
    let found = report(&diff_file(&project, &lines, &["--with", "match=too", "--json"]).exits(1));
    assert_eq!(counts(&found), [3, 1, 0]);
    let group = &found["differences"][0];
    assert_eq!([&group["relationship"], &group["candidate_relationship"]], ["failure", "success"]);
}

#[test]
fn a_plugin_file_is_a_candidate_and_gets_only_the_properties_that_it_has() {
    let project = flow("plugin: fault, with: {action: invalid, match: bad}");
    project.write("new.wasm", include_bytes!("../../../bench/rewrite/rewrite.wasm"));
    let lines = ["good", "bad"].map(String::from);
    let found = report(&diff_file(&project, &lines, &["new.wasm", "--json"]).exits(1));
    assert_eq!(counts(&found), [1, 1, 0]);
    assert_ne!(found["candidate"]["digest"], found["running"]["digest"]);
}

#[test]
fn each_version_keeps_its_own_state() {
    let project = flow("plugin: dedupe, with: {key: .id}, drop: [duplicate]");
    let lines =
        Vec::from_iter((0..3000).map(|id| json!({"id": id, "user": id % 2000}).to_string()));
    let found = report(&diff_file(&project, &lines, &["--with", "key=.user", "--json"]).exits(1));
    assert_eq!(counts(&found), [2000, 1000, 0]);
    assert_eq!(found["differences"][0]["candidate_relationship"], "duplicate");
}

#[test]
fn windows_are_compared_when_they_close() {
    let project = flow(WINDOW);
    let found = report(&diff_file(&project, &sales(0..3000), &["--json"]).succeeds());
    assert_eq!(counts(&found), [3000 + found["ticks"].as_u64().unwrap(), 0, 0]);
    let args = ["--with", "values={cents: max(.cents)}", "--json"];
    let found = report(&diff_file(&project, &sales(0..3000), &args).exits(1));
    assert_eq!((counts(&found)[0], paths(&found)), (3000, vec![".cents"]));
}

#[test]
fn splits_and_merges_are_the_same_as_themselves() {
    let lines = Vec::from_iter((0..20).map(|nth| json!([nth, nth + 1]).to_string()));
    for processor in ["plugin: split, with: {format: json}", "plugin: merge, batch: {records: 7}"] {
        let finished = diff_file(&flow(processor), &lines, &["--json"]).succeeds();
        assert_eq!(counts(&report(&finished)), [20, 0, 0]);
    }
}

#[test]
fn neither_version_reaches_a_server_unless_that_is_granted() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let address = server.local_addr().unwrap();
    let allow = format!("{{http: ['http://{address}']}}");
    let project =
        flow(&format!("plugin: http, with: {{url: 'http://{address}/'}}, allow: {allow}"));
    let finished = diff_file(&project, &["one".into()], &[]);
    assert!(server.accept().is_err(), "{finished}");

    let grant = format!("allow={allow}");
    let mut diff =
        project.spawn(&["diff", "flow.yaml", "work", "--input", "in.txt", "--set", &grant]);
    diff.wait_until("a request", || server.accept().is_ok());
}
