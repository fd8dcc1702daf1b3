//! Records of several lines. `rotation/multiline.rs` has those of logs that are rotated.

use std::fs::File;
use std::io::Write;

use headrace_tests::{Project, Running};

use super::{assert_failed, flow, shell};

/// A record begins with a capital letter, and is not ended by time.
pub const PATIENT: &str = "multiline: {start: '^[A-Z]', wait: 1h}";
pub const HASTY: &str = "multiline: {start: '^[A-Z]', wait: 50ms}";

/// Writes what a `file` source with these settings reads to `out.jsonl`, as envelopes.
pub fn enveloping(settings: &str) -> String {
    flow(&format!("file: {{{settings}}}"), "file: {path: out.jsonl, format: envelope}")
}

/// Like [`enveloping`], but if `stuck` is set, a record with that word in it never finishes.
pub fn gated(settings: &str, stuck: bool) -> String {
    let action = if stuck { "transient" } else { "pass" };
    format!(
        "
        sources:
          input:
            file: {{{settings}}}
        processors:
          gate:
            from: input
            plugin: fault
            with: {{action: {action}, match: stuck}}
            hold: all
            order: any
            penalty: 1h
        sinks:
          output:
            from: gate
            file: {{path: out.jsonl, format: envelope}}
        "
    )
}

pub fn records(project: &Project) -> Vec<String> {
    let envelopes = project.json_lines("out.jsonl");
    envelopes.iter().map(|envelope| envelope["content"].as_str().unwrap().into()).collect()
}

pub fn first_lines(project: &Project) -> Vec<String> {
    let envelopes = project.json_lines("out.jsonl");
    envelopes.iter().map(|one| one["attributes"]["file.line"].as_str().unwrap().into()).collect()
}

/// Waits until there are as many records as expected, and compares them.
#[track_caller]
pub fn expect(run: &mut Running, project: &Project, expected: &[&str]) {
    run.wait_until(&format!("{expected:?}"), || records(project).len() >= expected.len());
    assert_eq!(records(project), expected);
}

#[test]
fn a_stack_trace_is_one_record_however_its_file_was_saved() {
    let trace =
        "2026-01-31 ERROR café\njava.io.IOException: no\n\tat A.b(A.java:1)\n\nCaused by: x";
    let text = format!("starting\nup\n{trace}\n\n \n2026-01-31 INFO next\n");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let source = r"path: 'in/*', multiline: {start: '(?i)^\d{4}-\S+ (error|info)\b'}";
    let project = Project::with_flow(&enveloping(source));
    project.write("in/a", text.trim_end()).write("in/b", &windows).write("in/c", &text);
    project.write("in/d", Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes)));
    shell(&project, "gzip in/c");
    project.run().succeeds();
    assert_eq!(records(&project), ["starting\nup", trace, "2026-01-31 INFO next"].repeat(4));
    assert_eq!(first_lines(&project), ["1", "3", "10"].repeat(4));
}

#[test]
fn bad_settings_are_refused_with_their_place() {
    for (settings, cause) in [
        ("multiline: {start: '^(a'}", "not a valid regular expression: unclosed group"),
        ("multiline: {start: '^(?!a)'}", "look-around"),
        ("multiline: {start: ''}", "`start` is empty"),
        ("multiline: {wait: 1s}", "`start`"),
        ("multiline: {start: a, wait: 2}", "`2s`"),
        ("multiline: {start: a}, format: json", "`multiline` needs `format: lines`"),
    ] {
        let project = Project::with_flow(&enveloping(&format!("path: a, {settings}")));
        project.headrace(&["check", "flow.yaml"]).exits(2).says(cause).says("flow.yaml:3:");
    }
}

#[test]
fn the_last_record_of_a_log_goes_out_after_wait_and_later_lines_follow_it() {
    let project = Project::with_flow(&enveloping(&format!("path: a, follow: true, {HASTY}")));
    let mut run = project.write("a", "A\n 1\n\n").start();
    expect(&mut run, &project, &["A\n 1"]);
    project.append("a", " 2\n 3\n");
    expect(&mut run, &project, &["A\n 1", " 2\n 3"]);
    run.stop().succeeds();

    let mut run = project.append("a", " 4\nB\n 5\nhalf a li").start();
    expect(&mut run, &project, &["A\n 1", " 2\n 3", " 4", "B\n 5"]);
    project.append("a", "ne\n");
    expect(&mut run, &project, &["A\n 1", " 2\n 3", " 4", "B\n 5", "half a line"]);
    run.stop().succeeds();
    assert_eq!(first_lines(&project), ["1", "4", "6", "7", "9"]);
    project.start().wait_for_log("skipping a, which was already read");
}

#[test]
fn a_drain_or_a_kill_in_the_middle_of_a_record_does_not_split_it() {
    let project = Project::with_flow(&enveloping(&format!("path: a, follow: true, {PATIENT}")));
    let mut run = project.write("a", "A\n 1\nB\n 2\n\n").start();
    expect(&mut run, &project, &["A\n 1"]);
    run.stop().succeeds();

    let mut run = project.append("a", " 3\n").start();
    run.wait_for_log("skipping the part of a");
    run.kill();

    let mut run = project.append("a", " 4\nC\n").start();
    expect(&mut run, &project, &["A\n 1", "B\n 2\n\n 3\n 4"]);
    run.stop().succeeds();
    assert_eq!(first_lines(&project), ["1", "3"]);
}

#[test]
fn an_unfinished_record_is_read_again_whole_and_those_behind_it_are_not() {
    let settings = format!("path: a, follow: true, {HASTY}");
    let project = Project::with_flow(&gated(&settings, true));
    let mut run = project.write("a", "A\n 1\nB\n stuck\n 2\nC\n 3\n").start();
    expect(&mut run, &project, &["A\n 1", "C\n 3"]);
    run.stop();

    let mut run = project.flow(&gated(&settings, false)).append("a", " 4\n").start();
    expect(&mut run, &project, &["A\n 1", "C\n 3", "B\n stuck\n 2", " 4"]);
}

#[test]
fn turning_multiline_on_or_off_loses_and_repeats_no_line() {
    let (off, on) = ("path: a, follow: true", format!("path: a, follow: true, {PATIENT}"));
    let project = Project::new();
    let mut expected = Vec::new();
    for (settings, stuck, text, records) in [
        (off, true, "A\n stuck\n 1\n", &["A", " 1"][..]),
        (&on, false, " 2\n 3\nB\n 4\n", &[" stuck", " 2\n 3"]),
        (&on, true, " stuck\nC\n 5\nD\n 6\n", &["C\n 5"]),
        (off, false, "", &["B", " 4", " stuck", "D", " 6"]),
    ] {
        let mut run = project.flow(&gated(settings, stuck)).append("a", text).start();
        expected.extend(records);
        expect(&mut run, &project, &expected);
        run.stop();
    }
    assert_eq!(records(&project), expected);
}

#[test]
fn each_of_many_logs_keeps_its_own_record() {
    // That is more logs than a source keeps open.
    const LOGS: usize = 300;
    let project = Project::with_flow(&enveloping(&format!("path: in/*, follow: true, {PATIENT}")));
    shell(&project, "mkdir in");
    let mut run = project.start();
    for (round, text) in ["A\nB#\n", " #\nC#\n", "\n #\nD\n"].into_iter().enumerate() {
        for log in 0..LOGS {
            project.append(&format!("in/{log}x"), text.replace('#', &log.to_string()));
        }
        run.wait_until("a record of each", || {
            project.lines("out.jsonl").len() == (round + 1) * LOGS
        });
    }
    let of_log = |log| ["A".into(), format!("B{log}\n {log}"), format!("C{log}\n\n {log}")];
    let (mut expected, mut found) = (Vec::from_iter((0..LOGS).flat_map(of_log)), records(&project));
    expected.sort();
    found.sort();
    assert_eq!(found, expected);
}

#[test]
fn a_record_past_the_limit_fails_whole_and_alone_in_bounded_memory() {
    const SIZE: u64 = 96 << 20;
    let project = Project::with_flow(&format!(
        "
        sources:
          input:
            file: {{path: a, follow: true, max-record: 1MiB, {PATIENT}}}
        sinks:
          output: {{from: input, file: {{path: out.jsonl, format: envelope}}}}
          failed:
            file: {{path: failed, format: whole, name: '{{{{file.line}}}}'}}
        failures: failed
        "
    ));
    let mut run = project.write("a", "A\nB\n").start();
    expect(&mut run, &project, &["A"]);
    let before = run.peak_rss();
    // Half of it is many lines, and half is one.
    let line = " ".to_owned() + &"x".repeat((1 << 16) - 2) + "\n";
    let half = SIZE as usize / 2;
    project.append("a", line.repeat(half / line.len()) + &"y".repeat(half) + "\nC\n 1\nD\n");
    expect(&mut run, &project, &["A", "C\n 1"]);
    run.wait_until("the failure", || project.exists("failed/2"));
    assert!(run.peak_rss() < before + SIZE / 2, "from {before} to {}", run.peak_rss());
    assert!(project.bytes("failed/2") == project.bytes("a")[2..4 + SIZE as usize]);
}

#[test]
fn a_failure_names_the_first_line_of_its_record() {
    let project = Project::with_flow(&enveloping(&format!("path: a, max-record: 8B, {PATIENT}")));
    project.write("a", b"A\nB\n 1234\n 5678\nC\n \xe9\nD\n").run().succeeds();
    assert_eq!(records(&project), ["A", "D"]);
    assert_failed(
        &project,
        &["a:2: the record is larger than `max-record`", "a:5: this is not UTF-8"],
    );
}

#[test]
fn the_last_record_of_standard_input_goes_out_after_wait() {
    let project = Project::with_flow(&enveloping(&format!("path: '-', {HASTY}")));
    let mut run = project.start();
    expect(run.send("A\n 1\n"), &project, &["A\n 1"]);
    expect(run.send(" 2\nB\n\n 3\n"), &project, &["A\n 1", " 2", "B\n\n 3"]);
    run.finish().succeeds();
}

#[test]
fn the_last_record_of_a_pipe_goes_out_at_its_end_or_at_a_drain() {
    for is_drained in [false, true] {
        let project = Project::with_flow(&enveloping(&format!("path: pipe, {PATIENT}")));
        shell(&project, "mkfifo pipe");
        let mut run = project.start();
        let mut pipe = File::options().write(true).open(project.path("pipe")).unwrap();
        pipe.write_all(b"A\nB\n 1\n").unwrap();
        expect(&mut run, &project, &["A"]);
        if is_drained {
            run.stop().succeeds();
        } else {
            drop(pipe);
            run.finish().succeeds();
        }
        assert_eq!(records(&project), ["A", "B\n 1"]);
    }
}

#[test]
fn a_dropped_file_is_not_read_while_its_writer_may_add_to_a_record() {
    let settings = format!("path: in/*, follow: true, settle: 1ms, after: delete, {PATIENT}");
    let project = Project::with_flow(&enveloping(&settings));
    shell(&project, "mkdir in");
    let mut writer = File::create(project.path("in/a")).unwrap();
    writer.write_all(b"A\n 1\n").unwrap();
    let mut run = project.start();
    run.wait_for_log("still open for writing");
    writer.write_all(b" 2\n").unwrap();
    drop(writer);
    expect(&mut run, &project, &["A\n 1\n 2"]);
    run.wait_until("its `after`", || !project.exists("in/a"));
}
