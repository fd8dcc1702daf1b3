//! Going on where the finished records end, following files, and `after`.

use std::os::unix::fs::MetadataExt;

use headrace_tests::{Project, Running};

use super::{copying, flow};

#[track_caller]
fn expect(run: &mut Running, project: &Project, lines: &[&str]) {
    run.wait_until(&format!("{} lines", lines.len()), || {
        project.lines("out.txt").len() >= lines.len()
    });
    assert_eq!(project.lines("out.txt"), lines);
}

/// Reads `in.txt`, and holds for ever any record with `stuck` in it, if `stuck` is set.
fn holding(settings: &str, stuck: bool) -> String {
    let action = if stuck { "transient" } else { "pass" };
    format!(
        "
        sources:
          input:
            file: {{path: in.txt, {settings}}}
        processors:
          gate:
            from: input
            plugin: fault
            with: {{action: {action}, match: stuck}}
            hold: all
            penalty: 1h
        sinks:
          output:
            from: gate
            file: {{path: out.txt}}
        "
    )
}

#[test]
fn a_second_run_skips_what_is_done_and_says_so() {
    let project = copying("path: in.csv, format: csv");
    project.write("in.csv", "n\n1\n2").run().succeeds();
    project.run().succeeds().says("skipping in.csv").says("`--fresh`");
    project.append("in.csv", "\n3\n").run().succeeds().says("skipping the part of in.csv");
    let rows = [r#"{"n":"1"}"#, r#"{"n":"2"}"#, r#"{"n":"3"}"#];
    assert_eq!(project.lines("out.txt"), rows);

    project.headrace(&["run", "flow.yaml", "--fresh"]).succeeds();
    assert_eq!(project.lines("out.txt"), [rows, rows].concat());
}

#[test]
fn a_file_with_one_byte_changed_in_its_middle_is_new() {
    let project = copying("path: in.txt");
    let content = |middle| format!("{0}\n{middle}\n{0}\n", "x".repeat(50_000));
    project.write("in.txt", content("a")).run().succeeds();
    project.write("in.txt", content("b")).run().succeeds().says("rewritten");
    assert!(project.read("out.txt") == content("a") + &content("b"));
}

#[test]
fn a_restart_reads_only_the_unfinished_record_and_only_then_is_the_file_deleted() {
    let project = Project::with_flow(&holding("after: delete", true));
    project.write("in.txt", "1\n2\nstuck\n4\n");
    let mut run = project.start();
    expect(&mut run, &project, &["1", "2", "4"]);
    run.stop().succeeds();
    assert!(project.exists("in.txt"));

    project.flow(&holding("after: delete", false)).run().succeeds();
    assert_eq!(project.lines("out.txt"), ["1", "2", "4", "stuck"]);
    assert!(!project.exists("in.txt"));
}

#[test]
fn kills_in_mid_file_lose_nothing() {
    let project = copying("path: in.json, format: json");
    let numbers: Vec<_> = (0..150_000).map(|number| number.to_string()).collect();
    project.write("in.json", format!("[{}]", numbers.join(",")));
    for _ in 0..4 {
        let before = project.bytes("out.txt").len();
        let mut run = project.start();
        headrace_tests::wait_until("more output", || {
            project.bytes("out.txt").len() > before + 100_000 || !run.is_running()
        });
        run.kill();
    }
    project.run().succeeds();
    let mut seen = std::collections::HashSet::new();
    let mut lines = project.lines("out.txt");
    lines.retain(|line| seen.insert(line.clone()));
    assert!(lines == numbers, "{} different lines", lines.len());
}

#[test]
fn follow_goes_through_half_lines_rotation_and_truncation() {
    let project = copying("path: app.log, follow: true, settle: 1h");
    let mut run = project.start();
    run.wait_for_log("no file matches app.log yet");
    project.append("app.log", "1\nhal");
    expect(&mut run, &project, &["1"]);
    project.append("app.log", "f\n");
    expect(&mut run, &project, &["1", "half"]);

    project.rename("app.log", "app.log.1").append("app.log", "new file\n");
    expect(&mut run, &project, &["1", "half", "new file"]);
    project.append("app.log.1", "late\n");
    expect(&mut run, &project, &["1", "half", "new file", "late"]);

    project.write("app.log", "cut\n");
    expect(&mut run, &project, &["1", "half", "new file", "late", "cut"]);
    project.write("app.log", "longer than before\n");
    expect(&mut run, &project, &["1", "half", "new file", "late", "cut", "longer than before"]);
    run.stop().succeeds();
}

#[test]
fn a_log_that_was_rotated_while_the_flow_was_down_is_finished_first() {
    let project = copying("path: app.log, follow: true, settle: 0s");
    project.write("app.log", "1\n");
    let mut run = project.start();
    expect(&mut run, &project, &["1"]);
    run.stop().succeeds();

    project.append("app.log", "2").rename("app.log", "app.log.1").write("app.log", "1\n3\n");
    expect(&mut project.start(), &project, &["1", "2", "1", "3"]);
}

#[test]
fn a_file_that_is_renamed_within_the_glob_is_not_read_again() {
    let project = copying("path: 'logs/**/*', follow: true");
    project.write("logs/a", "1\n");
    let mut run = project.start();
    expect(&mut run, &project, &["1"]);
    project.rename("logs/a", "logs/a.1").write("logs/deep/b", "2\n");
    expect(&mut run, &project, &["1", "2"]);
}

#[test]
fn a_dropped_file_is_taken_only_when_it_has_settled_and_then_moved() {
    let source = "file: {path: 'in/**/*', follow: true, settle: 1h, after: move, move-to: in/done}";
    let project = Project::with_flow(&flow(source, "file: {path: out.txt}"));
    let drop_settled = |content| {
        project.write(".next", content);
        let file = std::fs::File::open(project.path(".next")).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        project.rename(".next", "in/b.txt");
    };
    project.write("in/a.txt", "still being written\n");
    let mut run = project.start();
    for (content, moved) in [("first", "in/done/b.txt"), ("second", "in/done/b.txt.1")] {
        drop_settled(content);
        run.wait_until(moved, || project.read(moved) == content);
    }
    run.stop().succeeds();
    assert_eq!(project.lines("out.txt"), ["first", "second"]);
    assert_eq!(project.list("in"), ["a.txt", "done"]);
}

#[test]
fn a_log_that_was_long_quiet_is_still_followed_after_its_rotation() {
    let project = copying("path: app.log, follow: true, settle: 1h");
    let log = std::fs::File::open(project.write("app.log", "old\n").path("app.log")).unwrap();
    log.set_modified(std::time::UNIX_EPOCH).unwrap();
    let (mut run, mut lines) = (project.start(), vec!["old"]);
    expect(&mut run, &project, &lines);
    project.rename("app.log", "app.log.1");
    // Each line takes another look at the files.
    for name in ["app.log", "app.log", "app.log", "app.log.1"] {
        project.append(name, format!("{name}\n"));
        lines.push(name);
        expect(&mut run, &project, &lines);
    }
}

const BACKLOG: usize = 4000;

/// Starts a flow that is held up within the file `first`, until `out.txt` is removed.
fn held_up(settings: &str, first: &str, others: &[(&str, &str)]) -> (Project, Running) {
    let flow = flow(&format!("file: {{{settings}}}"), "file: {path: out.txt}");
    let project = Project::with_flow(&(flow + "in-flight: 1MiB\n"));
    std::os::unix::fs::symlink("/dev/full", project.path("out.txt")).unwrap();
    project.write_lines(first, vec!["x".repeat(1000); BACKLOG]);
    for (name, content) in others {
        project.write(name, content);
    }
    let mut run = project.start();
    run.wait_for_log("No space left on device");
    (project, run)
}

#[test]
fn a_log_that_comes_and_is_rotated_while_the_sink_is_down_is_read() {
    let (project, mut run) = held_up("path: app.log, follow: true", "app.log", &[]);
    project.rename("app.log", "app.log.2").write("app.log", "middle\n");
    let id = format!("{}-", project.path("app.log").metadata().unwrap().ino());
    run.wait_until("the new log's bookmark", || {
        let stored =
            ["db", "db-wal"].map(|end| project.bytes(&format!(".headrace/flow/headrace.{end}")));
        String::from_utf8_lossy(&stored.concat()).contains(&id)
    });
    project.rename("app.log", "app.log.1").write("app.log", "last\n");
    std::fs::remove_file(project.path("out.txt")).unwrap();
    run.wait_until("the last line", || project.read("out.txt").ends_with("last\n"));
    assert_eq!(project.lines("out.txt")[BACKLOG..], ["middle", "last"]);
}

#[test]
fn a_log_that_is_copied_and_truncated_while_it_waits_for_its_turn_is_read_from_its_copy() {
    // A writer that does not append leaves a hole where the text was.
    for after in ["", "\0\0\0\0"] {
        let (project, mut run) =
            held_up("path: in/*.log, follow: true", "in/a.log", &[("in/b.log", "old\n")]);
        project.write("in/b.log.1", "old\n").write("in/b.log", after);
        std::fs::remove_file(project.path("out.txt")).unwrap();
        // A log that comes later is read only once the waiting turn is over.
        project.write("in/c.log", "other\n");
        run.wait_until("the later log", || project.read("out.txt").contains("other\n"));
        project.append("in/b.log", "new\n");
        run.wait_until("the last line", || project.read("out.txt").ends_with("new\n"));
        let mut lines = project.lines("out.txt").split_off(BACKLOG);
        lines.retain(|line| line != "other");
        assert_eq!(lines, ["old", "new"]);
    }
}

#[test]
fn a_file_that_changes_while_it_waits_for_its_turn_is_not_cut() {
    for settings in ["path: in/*", "path: in/*, follow: true, settle: 0s, after: delete"] {
        let (project, mut run) = held_up(settings, "in/a", &[("in/b", "old\n")]);
        project.write("in/b", "longer than before\n");
        std::fs::remove_file(project.path("out.txt")).unwrap();
        headrace_tests::wait_until("the last line", || {
            project.read("out.txt").ends_with("before\n") || !run.is_running()
        });
        assert_eq!(project.lines("out.txt")[BACKLOG..], ["longer than before"]);
    }
}
