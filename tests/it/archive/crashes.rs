//! Each line of a file ends up in exactly one file of the archive, whatever happens to the run.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::*;

const LINES: u32 = 30_000;

/// Kills runs at random moments after each has published something, and then lets one finish.
fn run_through_kills(project: &Project, flow: &Value, seed: u64) -> Vec<String> {
    let mut random = Rng::with_seed(seed);
    save(project, flow);
    for _ in 0..6 {
        let (before, mut run) = (archived_lines(project).len(), project.start());
        headrace_tests::wait_until("another file", || {
            archived_lines(project).len() > before || !run.is_running()
        });
        sleep(Duration::from_millis(random.u64(..60)));
        run.kill();
    }
    project.run().succeeds();
    assert_eq!(project.list("lake/_headrace"), [""; 0]);
    let mut lines = archived_lines(project);
    lines.sort_by_key(|line| line.parse::<u32>().unwrap());
    lines
}

fn slow_flow() -> Value {
    let mut flow = to_archive("lines", json!({"url": "lake", "roll": {"age": "30ms"}}));
    flow["sinks"]["lake"]["rate"] = json!(20_000);
    flow
}

#[test]
fn pieces_of_deduplicated_records_are_archived_once_through_kills() {
    let project = Project::new();
    let array = |first| json!([first, first + 1, first + 2]).to_string();
    project.write_lines("in.txt", (0..LINES).step_by(3).flat_map(|it| [array(it), array(it)]));
    let mut flow = slow_flow();
    flow["processors"] = json!({
        "fresh": {"from": "in", "plugin": "dedupe", "with": {"key": ".[0]"}, "drop": ["duplicate"]},
        "pieces": {"from": "fresh", "plugin": "split", "with": {"format": "json"}},
    });
    flow["sinks"]["lake"]["from"] = json!("pieces");
    assert!(run_through_kills(&project, &flow, 1) == numbers(0..LINES));
}

#[test]
fn a_durable_queue_keeps_its_records_until_their_files_are_committed() {
    let project = Project::new();
    project.write_lines("in.txt", numbers(0..LINES));
    let mut flow = slow_flow();
    flow["sinks"]["lake"]["queue"] = json!({"durable": true});
    let mut lines = run_through_kills(&project, &flow, 2);
    // A crash may put a line into the queue twice.
    lines.dedup();
    assert!(lines == numbers(0..LINES));
}

#[test]
fn the_archive_source_feeds_an_archive_once_through_kills() {
    let project = Project::new();
    for first in (0..LINES).step_by(7500) {
        project.write_lines(&format!("old/{first:05}.jsonl"), numbers(first..first + 7500));
    }
    let mut flow = slow_flow();
    flow["sources"]["in"] = json!({"archive": {"url": "old"}});
    assert!(run_through_kills(&project, &flow, 3) == numbers(0..LINES));
}

#[test]
fn a_stop_publishes_the_open_files_and_a_reload_keeps_them() {
    let project = Project::new();
    project.write_lines("in.txt", numbers(0..3));
    let mut flow = to_archive("lines", json!({"url": "lake"}));
    flow["sources"]["in"]["file"]["follow"] = json!(true);
    flow["sinks"]["taken"] = json!({"from": "lake", "file": {"path": "taken.txt"}});
    let mut run = save(&project, &flow).start();
    run.wait_until("three lines", || project.lines("taken.txt").len() == 3);

    flow["sinks"]["lake"]["archive"]["format"] = json!("envelope");
    save(&project, &flow);
    run.signal(headrace_tests::Signal::HUP).wait_for_log("reloaded: new settings");
    project.append("in.txt", "3\n");
    run.wait_until("the fourth", || project.lines("taken.txt").len() == 4);
    assert_eq!(archived_lines(&project), [""; 0]);
    run.stop().succeeds();

    let lines = archived_lines(&project);
    assert_eq!((&lines[..3], lines.len()), (&numbers(0..3)[..], 4));
    assert!(lines[3].starts_with(r#"{"content":"3""#), "{lines:?}");
}

#[test]
fn an_edit_that_removes_the_sink_publishes_its_open_files_first() {
    let project = Project::new();
    project.write_lines("in.txt", numbers(0..3));
    let mut flow = to_archive("lines", json!({"url": "lake"}));
    flow["sources"]["in"]["file"]["follow"] = json!(true);
    flow["sinks"]["taken"] = json!({"from": "lake", "file": {"path": "taken.txt"}});
    let mut run = save(&project, &flow).start();
    run.wait_until("three lines", || project.lines("taken.txt").len() == 3);

    flow["sinks"]["lake"] = json!({"from": "in", "file": {"path": "plain.txt"}});
    save(&project, &flow);
    run.signal(headrace_tests::Signal::HUP).wait_for_log("reloaded: new settings");
    assert_eq!(archived_lines(&project), numbers(0..3));
    project.append("in.txt", "3\n");
    run.wait_until("the fourth", || project.lines("plain.txt") == ["3"]);
    run.stop().succeeds();
}

#[test]
fn files_that_were_committed_and_not_published_are_published_by_the_next_run() {
    let project = Project::new();
    // The folder cannot be made while a file has its name.
    project.write_lines("in.txt", numbers(0..3)).write("lake/all", "");
    let mut flow = to_archive("lines", json!({"url": "lake", "folders": "all"}));
    flow["sources"]["in"]["file"]["after"] = json!("delete");
    let mut run = save(&project, &flow).start();
    run.wait_for_log("cannot publish files");
    run.kill();
    assert!(project.exists("in.txt"));

    std::fs::remove_file(project.path("lake/all")).unwrap();
    project.run().succeeds().says("already read");
    assert_eq!(archived_lines(&project), numbers(0..3));
    assert_eq!(project.list("lake/_headrace"), [""; 0]);
}

#[test]
fn records_that_cross_between_two_sources_are_archived_once_through_kills() {
    let project = Project::new();
    project.write_lines("in.txt", numbers(0..LINES)).write_lines("more.txt", numbers(0..LINES));
    let mut flow = slow_flow();
    flow["sources"]["more"] = json!({"file": {"path": "more.txt"}});
    flow["processors"]["fresh"] = json!({
        "from": ["in", "more"], "plugin": "dedupe", "partition-by": ".", "with": {"key": "."}, "drop": ["duplicate"],
    });
    flow["sinks"]["lake"]["from"] = json!("fresh");
    assert!(run_through_kills(&project, &flow, 4) == numbers(0..LINES));
}
