//! A file's lines, and the outputs of `merge` and `split`, at a sink that writes a file for each record.

use std::ops::RangeInclusive;

use headrace_tests::Project;

use super::{assert_failed, flow};

const CONFLICT: &str = "may hold another part of the same input";

/// Reads `in/*` through this processor into `out`.
fn through(source: &str, processor: &str, sink: &str) -> Project {
    Project::with_flow(&format!(
        "
        sources:
          input: {{file: {{path: in/*, {source}}}}}
        processors:
          node: {{from: input, {processor}}}
        sinks:
          output: {{from: node, file: {{path: out, format: whole, {sink}}}}}
          failed: {{file: {{path: failed.jsonl, format: envelope}}}}
        failures: failed
        "
    ))
}

fn rows(numbers: RangeInclusive<u32>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

fn failed_text(project: &Project) -> String {
    let failed = project.json_lines("failed.jsonl");
    failed.iter().map(|record| record["content"].as_str().unwrap()).collect()
}

const MERGE: &str = "plugin: merge, batch: {records: 1000, wait: 1h}";

#[test]
fn no_merged_row_is_skipped_or_replaced() {
    for choice in ["skip", "replace"] {
        let project = through("after: delete", MERGE, &format!("on-conflict: {choice}"));
        project.write("in/a", rows(1..=2500)).run().succeeds();
        assert_failed(&project, &[CONFLICT, CONFLICT]);
        assert!(project.read("out/a") + &failed_text(&project) == rows(1..=2500), "{choice}");
    }
}

#[test]
fn a_group_that_is_formed_after_a_kill_leaves_the_earlier_one() {
    for choice in ["skip", "replace"] {
        let merge = "plugin: merge, batch: {records: 100, wait: 1h}";
        let project = through("follow: true", merge, &format!("on-conflict: {choice}"));
        let mut run = project.write("in/a", rows(1..=200)).start();
        run.wait_until("the second group", || project.lines("failed.jsonl").len() == 1);
        run.kill();

        // The restart reads again from line 1, 101 or 201, as far as the kill let the position get.
        let flow = project.read("flow.yaml").replace("follow: true", "").replace("100", "1000");
        project.flow(&flow).append("in/a", rows(201..=600)).run().succeeds();
        let all = project.read("out/a") + &failed_text(&project);
        let arrived: std::collections::BTreeSet<_> = all.lines().collect();
        assert_eq!(arrived.len(), 600, "{choice}");
    }
}

#[test]
fn a_later_run_does_not_replace_the_rows_that_it_goes_on_from() {
    let project = through("", MERGE, "on-conflict: replace");
    project.write("in/a", rows(1..=500)).run().succeeds();
    project.append("in/a", rows(501..=600)).run().succeeds();
    assert_eq!([project.read("out/a"), failed_text(&project)], [rows(1..=500), rows(501..=600)]);
}

#[test]
fn a_new_version_of_the_input_replaces_the_old_one() {
    let project = through("after: delete", MERGE, "on-conflict: replace");
    project.write("out/a", "from before");
    for version in [rows(1..=5), rows(11..=13)] {
        project.write("in/a", &version).run().succeeds();
        assert_eq!(project.read("out/a"), version);
    }
    assert_failed(&project, &[]);
}

#[test]
fn groups_that_are_named_by_their_first_line_all_arrive() {
    let project = through("", MERGE, "name: '{{filename}}.{{merge.first}}-{{merge.last}}'");
    project.write("in/a", rows(1..=2500)).run().succeeds();
    let names = project.list("out");
    assert_eq!(names, ["a.1-1000", "a.1001-2000", "a.2001-2500"]);
    let all: String = names.iter().map(|name| project.read(&format!("out/{name}"))).collect();
    assert!(all == rows(1..=2500));
}

#[test]
fn a_group_of_several_files_never_replaces_another() {
    let merge = "plugin: merge, batch: {records: 4, wait: 1h}";
    let project = through("", merge, "name: all, on-conflict: replace");
    for (name, first) in [("a", 1), ("b", 3), ("c", 5), ("d", 7)] {
        project.write(&format!("in/{name}"), rows(first..=first + 1));
    }
    project.run().succeeds();
    assert_eq!([project.read("out/all"), failed_text(&project)], [rows(1..=4), rows(5..=8)]);
}

#[test]
fn the_pieces_of_one_record_do_not_replace_each_other() {
    let project = through("format: whole, after: delete", "plugin: split", "on-conflict: replace");
    project.write("in/a", "1\n2\n3\n").run().succeeds();
    assert_eq!([project.read("out/a"), failed_text(&project)], ["1", "23"]);
    assert_failed(&project, &["`{{fragment.index}}`"; 2]);

    project.write("in/a", "new\n").run().succeeds();
    assert_eq!(project.read("out/a"), "new");
}

/// Follows a log of three lines until it is merged, rotates it, and does the same with the new log.
fn merge_two_generations(name: &str) -> Project {
    let merge = "plugin: merge, batch: {records: 3, wait: 1h, by: file.generation}";
    let project = through("follow: true", merge, &format!("name: '{name}', on-conflict: replace"));
    let settled = || project.list("out").len() + project.lines("failed.jsonl").len();
    let mut run = project.write("in/app.log", rows(1..=3)).start();
    run.wait_until("the first group", || settled() >= 1);
    run.stop().succeeds();

    std::fs::rename(project.root().join("in/app.log"), project.root().join("in/app.log.1"))
        .unwrap();
    let mut run = project.write("in/app.log", rows(4..=6)).start();
    run.wait_until("the second group", || settled() >= 2);
    run.stop().succeeds();
    project
}

#[test]
fn a_log_does_not_replace_the_groups_of_the_one_that_was_rotated_away() {
    let project = merge_two_generations("{{filename}}.{{merge.first}}");
    assert_eq!([project.read("out/app.log.1"), failed_text(&project)], [rows(1..=3), rows(4..=6)]);

    let project = merge_two_generations("{{filename}}.{{file.generation}}.{{merge.first}}");
    let read = |name| project.read(&format!("out/{name}"));
    let mut groups: Vec<_> = project.list("out").into_iter().map(read).collect();
    groups.sort();
    assert_eq!(groups, [rows(1..=3), rows(4..=6)]);
}

/// Writes each record of `in/*` to a file in `out`, with `on-conflict: replace`.
fn replacing(format: &str, name: &str) -> Project {
    Project::with_flow(&flow(
        &format!("file: {{path: in/*, format: {format}, after: delete}}"),
        &format!("file: {{path: out, format: whole, on-conflict: replace, {name}}}"),
    ))
}

#[test]
fn the_lines_of_one_file_do_not_replace_each_other_but_a_new_version_does() {
    let project = replacing("lines", "");
    project.write("in/a", rows(1..=3)).run().succeeds();
    assert_eq!([project.read("out/a"), failed_text(&project)], ["1", "23"]);
    assert_failed(&project, &["`{{file.line}}`"; 2]);

    project.write("in/a", rows(4..=5)).run().succeeds();
    assert_eq!([project.read("out/a"), failed_text(&project)], ["4", "235"]);

    let project = replacing("csv", "name: '{{path}}/{{ filename }}.json'");
    project.write("in/a", "n\n1\n2\n").run().succeeds();
    let kept = [project.read("out/in/a.json"), failed_text(&project)];
    assert_eq!(kept, [r#"{"n":"1"}"#, r#"{"n":"2"}"#]);
}

#[test]
fn the_pieces_of_one_line_do_not_replace_those_of_another() {
    let sink = "name: '{{filename}}.{{fragment.index}}', on-conflict: replace";
    let project = through("", "plugin: split, with: {format: json}", sink);
    project.write("in/a", "[1,2]\n[3,4]\n").run().succeeds();
    let kept = [project.read("out/a.0"), project.read("out/a.1"), failed_text(&project)];
    assert_eq!(kept, ["1", "2", "34"]);
    assert_failed(&project, &["`{{file.line}}`"; 2]);
}

#[test]
fn the_last_line_wins_under_a_name_that_does_not_go_by_its_file() {
    let line = |content| format!(r#"{{"content":"{content}","attributes":{{"id":"7"}}}}"#);
    for (name, file) in [("latest", "latest"), ("{{id}}", "7"), ("{{filename}}.{{id}}", "a.7")] {
        let project = replacing("envelope", &format!("name: '{name}'"));
        project.write_lines("in/a", ["old", "new"].map(line)).run().succeeds();
        assert_eq!(project.read(&format!("out/{file}")), "new");
        assert_failed(&project, &[]);
    }
}

const EACH: &str = "plugin: jq, with: {filter: '.[]'}";
const OTHER_OUTPUT: &str = "another output of the same record";

#[test]
fn the_outputs_of_one_record_do_not_replace_each_other_but_a_later_record_does() {
    for defaults in ["", "defaults: {queue: {durable: true}}"] {
        let project = through("format: whole, after: delete", EACH, "on-conflict: replace");
        project.append("flow.yaml", format!("\n{defaults}\n"));
        project.write("in/a", "[1, 2, 1, 3]").run().succeeds();
        assert_eq!([project.read("out/a"), failed_text(&project)], ["1", "23"]);
        assert_failed(&project, &[OTHER_OUTPUT; 2]);

        for (version, kept) in [("[4, 4]", "4"), ("[5]", "5")] {
            project.write("in/a", version).run().succeeds();
            assert_eq!([project.read("out/a"), failed_text(&project)], [kept, "23"]);
        }
    }
}

#[test]
fn outputs_with_names_of_their_own_replace_those_of_an_earlier_record() {
    let each = "plugin: jq, with: {filter: '.[]', attributes: {id: '.[0]'}}";
    let project = through("", each, "name: '{{id}}', on-conflict: replace");
    project.write("in/a", "[[1,10],[2,20]]\n[[2,21],[1,11]]\n").run().succeeds();
    assert_eq!([project.read("out/1"), project.read("out/2")], ["[1,11]", "[2,21]"]);
    assert_failed(&project, &[]);
}

#[test]
fn what_a_second_filter_makes_of_those_outputs_is_kept_apart_too() {
    let project = Project::with_flow(&format!(
        "
        sources:
          input: {{file: {{path: in/*, format: whole}}}}
        processors:
          outer: {{from: input, {EACH}}}
          inner: {{from: outer, {EACH}}}
        sinks:
          output: {{from: inner, file: {{path: out, format: whole, on-conflict: replace}}}}
          failed: {{file: {{path: failed.jsonl, format: envelope}}}}
        failures: failed
        "
    ));
    project.write("in/a", "[[1, 2], [3], [4, 5]]").run().succeeds();
    assert_eq!([project.read("out/a"), failed_text(&project)], ["1", "2345"]);
}
