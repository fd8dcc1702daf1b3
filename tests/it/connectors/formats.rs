//! Formats, compression and limits. The readers' own tests cover the ways of saving a file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use headrace_tests::Project;
use serde_json::json;

use super::{assert_failed, copying, flow, shell, writing};

#[test]
fn records_know_their_file_and_line() {
    let project =
        Project::with_flow(&flow("file: {path: in/*.txt}", "file: {path: '-', format: envelope}"));
    project.write("in/a.txt", "\none\r\n").write("in/.hidden.txt", "two\n");
    let attributes = json!({"filename": "a.txt", "path": "in", "file.line": "2"});
    let printed: serde_json::Value =
        serde_json::from_str(&project.run().succeeds().stdout).unwrap();
    assert_eq!(printed, json!({"content": "one", "attributes": attributes}));
}

#[test]
fn an_envelope_loses_nothing() {
    let attributes = json!({"filename": "x", "path": "y", "file.line": "9", "a": "\n"});
    let headers = json!([{"name": "h", "value": null}, {"name": "h", "value_base64": "/w=="}]);
    let envelopes = [
        json!({"content_base64": "/wA=", "attributes": attributes, "key": "", "timestamp": 5}),
        json!({"content": null, "attributes": attributes, "key_base64": "/g==", "headers": headers}),
    ];
    let project = writing("file: {path: out.jsonl, format: envelope}", envelopes.clone());
    project.run().succeeds();
    assert_eq!(project.json_lines("out.jsonl"), envelopes);
}

#[test]
fn a_spreadsheets_export_is_read_and_its_bad_row_fails_alone() {
    let project = copying("path: in.csv, format: csv");
    let text = "\u{feff}Parts;\r\n;\r\nid;note\r\n007;\"a\r\nb\"\r\n8;x;y\r\n9;é";
    project.write("in.csv", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    project.run().succeeds();
    assert_eq!(
        project.lines("out.txt"),
        [r#"{"id":"007","note":"a\r\nb"}"#, r#"{"id":"9","note":"é"}"#]
    );
    assert_failed(&project, &["in.csv:6: the row has 3 fields, and the header 2"]);
    assert_eq!(project.json_lines("failed.jsonl")[0]["content"], "8;x;y");
}

#[test]
fn a_file_that_cannot_be_read_is_kept_and_the_others_go_on() {
    let project = copying("path: '*.csv', format: csv, after: delete");
    project.write("a.csv", b"caf\xe9\n1\n").write("b.csv", "n\n2\n");
    project.run().exits(1).says("cannot read a.csv: line 1").says("set `encoding`");
    assert!(project.exists("a.csv") && !project.exists("b.csv"));

    let settled = "file: {path: '*.csv', format: csv, encoding: windows-1252}";
    project.flow(&flow(settled, "file: {path: out.txt}")).run().succeeds();
    assert_eq!(project.lines("out.txt"), [r#"{"n":"2"}"#, r#"{"café":"1"}"#]);
}

#[test]
fn a_name_that_is_not_utf8_is_reported_and_the_others_go_on() {
    let project = copying("path: in/*.txt");
    project.write("in/good.txt", "1\n");
    std::fs::write(project.path("in").join(OsStr::from_bytes(b"caf\xe9.txt")), "2\n").unwrap();
    project.run().exits(1).says("cannot read in/caf\u{fffd}.txt: its path is not UTF-8");
    assert_eq!(project.lines("out.txt"), ["1"]);
}

#[test]
fn compressed_files_are_read_to_their_last_member() {
    let project = copying("path: in/*");
    shell(
        &project,
        "mkdir in; for n in 1 2; do echo g$n | gzip >>in/a.gz; echo z$n | zstd >>in/b.ZST; done",
    );
    project.run().succeeds();
    assert_eq!(project.lines("out.txt"), ["g1", "g2", "z1", "z2"]);
}

#[test]
fn a_compressed_file_that_is_cut_or_expands_too_far_is_reported() {
    let project = copying("path: in/*, format: whole, compression: zstd");
    shell(
        &project,
        "mkdir in; head -c 200M /dev/zero | zstd -1 >in/bomb; seq 9999 | zstd | head -c 999 >in/cut",
    );
    project
        .run()
        .exits(1)
        .says("raise `max-expansion`")
        .says("in/cut: cannot decompress it as zstd");
    assert!(!project.exists("out.txt"));
}

#[test]
fn a_line_past_the_limit_fails_with_all_its_bytes() {
    let project = copying("path: in.txt, max-record: 1 KB");
    let long = "x".repeat(5 << 20);
    project.write_lines("in.txt", ["before", &long, "after"]).run().succeeds();
    assert_eq!(project.lines("out.txt"), ["before", "after"]);
    assert_failed(&project, &["in.txt:2: the record is larger than `max-record`"]);
    assert!(project.json_lines("failed.jsonl")[0]["content"] == long);
}

#[test]
fn a_missing_file_is_an_error() {
    copying("path: absent.txt").run().exits(1).says("absent.txt: No such file");
}

#[test]
fn settings_that_cannot_work_are_refused_with_the_fix() {
    let (source, sink) = ("file: {path: in.txt}", "file: {path: out.txt}");
    let cases = [
        ("file: {path: .}", sink, "write `./*`"),
        ("file: {path: a, after: move}", sink, "`move-to`"),
        ("file: {path: a, delimiter: ';'}", sink, "need `format: csv`"),
        ("file: {path: a, encoding: ansi}", sink, "`windows-1252`"),
        ("file: {path: a, settle: 5}", sink, "`5s`"),
        ("http: {listen: '0.0.0.0:1'}", sink, "needs a `token`"),
        (source, "file: {path: 'out/{{filename}}', format: whole}", "template in `name`"),
        (source, "file: {path: out, format: whole, name: '../{{a}}'}", "leads out"),
        (source, "sql: {url: 'mysql://a:hunter2@b', table: t}", "`sqlite:PATH`"),
        (source, "sftp: {host: h, user: u}", "`key`"),
    ];
    for (source, sink, hint) in cases {
        Project::with_flow(&flow(source, sink))
            .headrace(&["check", "flow.yaml"])
            .exits(2)
            .says(hint);
    }
}

#[test]
fn a_single_column_with_bare_commas_is_not_read_as_a_title_and_a_table() {
    let column = "name\nLee,Ann\nRay,Bo\n";
    let project = copying("path: in.csv, format: csv");
    project
        .write("in.csv", column)
        .run()
        .exits(1)
        .says("set `header-line` to 2")
        .says("`delimiter: tab`");
    assert_eq!(project.read("out.txt"), "");

    let project = copying("path: in.csv, format: csv, delimiter: tab");
    project.write("in.csv", column).run().succeeds();
    assert_eq!(project.lines("out.txt"), [r#"{"name":"Lee,Ann"}"#, r#"{"name":"Ray,Bo"}"#]);

    let project = copying("path: in.csv, format: csv");
    project.write("in.csv", "Staff\nName,City\nAnn,Oslo\n").run().succeeds();
    assert_eq!(project.lines("out.txt"), [r#"{"Name":"Ann","City":"Oslo"}"#]);
}
