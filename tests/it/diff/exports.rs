//! The test files that `--export` writes.

use super::*;

#[test]
fn exported_cases_fail_until_the_candidate_is_mended() {
    let project = flow(DATES);
    let mut lines = orders();
    lines.push(json!({"id": "\u{7f}${HOME}", "date": "01/01/2026"}).to_string());
    let filter = format!("{SWAPPED} | .id += 0");
    project.write("tests/.keep", "");
    let args = ["--with", &filter, "--export", "tests/work.test.yaml"];
    diff_file(&project, &lines, &args).exits(1).says("wrote 2 cases");
    let failed = project.headrace(&["test"]).exits(1);
    assert!(failed.stdout.contains("2026-01-03"), "{failed}");

    let mended = project.read("tests/work.test.yaml").replace(" | .id += 0", "");
    project.write("tests/work.test.yaml", mended.replace(r"[0])-\\(.[1]", r"[1])-\\(.[0]"));
    project.headrace(&["test"]).succeeds();
}

#[test]
fn a_case_has_the_state_that_its_record_found() {
    let project = flow("plugin: dedupe, with: {key: .id}, drop: [duplicate]");
    let lines =
        [(1, 7), (2, 8), (1, 9)].map(|(id, user)| json!({"id": id, "user": user}).to_string());
    diff_file(&project, &lines, &["--with", "key=.user", "--export", "work.test.yaml"]).exits(1);
    project.headrace(&["test"]).exits(1);
    project.write("work.test.yaml", project.read("work.test.yaml").replace(".user", ".id"));
    project.headrace(&["test"]).succeeds();
}

#[test]
fn no_secret_gets_into_the_report_or_the_file() {
    const SECRET: &str = "correct-horse-battery";
    let project = flow(r#"plugin: jq, with: {filter: 'if .id == 1 then .token = "${TOKEN}" end'}"#);
    project.write_lines("in.txt", [r#"{"id":1}"#, r#"{"id":2}"#]);
    let run = |args: &[&str]| Running::start(project.command(args).env("TOKEN", SECRET)).finish();
    let args =
        ["diff", "flow.yaml", "work", "fault", "--input", "in.txt", "--export", "a.test.yaml"];
    let finished = run(&args).exits(1);
    assert!(finished.stdout.contains(r#"- "${TOKEN}""#), "{finished}");
    assert!(!format!("{finished}").contains(SECRET) && !project.exists("a.test.yaml"));

    // The candidate differs only in its limit, so the file has the node's own filter.
    project.write_lines("in.txt", [json!({"id": 2, "text": "x".repeat(5000)}).to_string()]);
    let args = ["diff", "flow.yaml", "work", "--set", "limits={output: 1KiB}", "--input", "in.txt"];
    run(&[&args[..], &["--export", "a.test.yaml"]].concat()).exits(1);
    let file = project.read("a.test.yaml");
    assert!(file.contains("${TOKEN}") && !file.contains(SECRET), "{file}");
}
