//! The directory itself: its format, its lock, its permissions, and damage to it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use headrace_tests::{Project, repository};

use super::{DATA, failures, following, gated, listed, shell};

/// Leaves state, the failure `refused`, and `waiting` in a durable queue.
fn used() -> Project {
    let project = Project::with_flow(
        r#"
        sources:
          in: {file: {path: in.txt}}
        processors:
          fresh: {from: in, plugin: dedupe, with: {key: .}, drop: [duplicate]}
          gate:
            from: fresh
            plugin: fault
            with: {action: transient}
            penalty: 1h
            queue: {durable: true}
        sinks:
          out: {from: gate, file: {path: out.txt}}"#,
    );
    let mut host = project.write("in.txt", "\"waiting\"\nrefused\n").start();
    host.wait_for_log("penalty").wait_until("a failure", || listed(&project, &[]).len() == 1);
    host.stop().exits(3).says("1 record waits in the data directory for the next run");
    project
}

fn files(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        match fs::read(&path) {
            Ok(bytes) => files.push((path.display().to_string(), bytes)),
            Err(_) => files.extend(self::files(&path)),
        }
    }
    files.sort();
    files
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let project = used();
    project.write(&format!("{DATA}/format"), "3\n");
    let before = files(&project.path(DATA));
    project.headrace(&["run", "flow.yaml", "--fresh"]).exits(1).says("has format 3");
    failures(&project, "drop", &["--all"]).exits(1).says("has format 3");
    assert!(files(&project.path(DATA)) == before);
}

#[test]
fn a_second_host_is_refused_and_told_of_the_first() {
    let project = Project::with_flow(&following(&gated("")));
    let mut first = project.write("in.txt", "a\n").start();
    first.wait_until("output", || project.exists("out.txt"));
    project.run().exits(1).says(&format!("in use by another host (process {})", first.pid()));
    first.stop().succeeds();
}

#[test]
fn only_the_owner_can_look_inside() {
    let project = used();
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&project.path(DATA)), 0o700);
    for entry in fs::read_dir(project.path(DATA)).unwrap() {
        let path = entry.unwrap().path();
        assert_eq!(mode(&path) & 0o077, 0, "{}", path.display());
    }
}

#[test]
fn a_folder_with_other_things_of_our_names_is_not_taken_over() {
    let project = Project::with_flow(&gated(""));
    project.write("in.txt", "a\n").write("mine/blobs/1", "precious");
    project
        .headrace(&["run", "flow.yaml", "--data-dir", "mine"])
        .exits(1)
        .says("not a data directory");
    project.write("yours/lock", "precious");
    project.headrace(&["run", "flow.yaml", "--data-dir", "yours"]).exits(1).says("`lock`");
    assert_eq!([project.read("mine/blobs/1"), project.read("yours/lock")], ["precious"; 2]);
}

#[test]
fn damage_is_reported_and_nothing_is_emptied() {
    let project = used();
    let path = project.path(DATA).join("headrace.db");
    let whole = fs::read(&path).unwrap();
    let commit_counter = project.bytes(&format!("{DATA}/headrace.db.commits"));
    let restore = |database: &[u8]| {
        project.write(&format!("{DATA}/headrace.db.commits"), &commit_counter);
        fs::write(&path, database).unwrap();
    };
    let changed = |text: &[u8]| {
        let mut bytes = whole.clone();
        let places = whole.windows(text.len()).enumerate().filter(|(_, found)| *found == text);
        places.for_each(|(at, _)| bytes[at] ^= 1);
        bytes
    };
    let zeroed = [&whole[..whole.len() / 2], &vec![0; whole.len() / 2]].concat();
    let cut = whole[..whole.len() / 2].to_vec();
    for damaged in [Vec::new(), vec![b'x'; 9000], cut, zeroed, changed(b"waiting")] {
        restore(&damaged);
        project.run().exits(1).says("headrace.db is damaged");
        assert_eq!(project.bytes("out.txt"), b"");
        assert!(fs::read(&path).unwrap().len() >= damaged.len());
    }

    restore(&changed(b"refused"));
    failures(&project, "export", &[]).exits(1).says("failure 1 does not match its checksum");
    let repaired = project.headrace(&["repair", "flow.yaml"]).succeeds().stdout;
    assert!(repaired.starts_with("damaged: failure 1, of `fresh`"), "{repaired}");
    assert_eq!(listed(&project, &[]), [0; 0]);
    fs::remove_file(&path).unwrap();
    project.run().exits(1).says("headrace.db is damaged: the file is missing");
    assert!(!path.exists());

    restore(&whole);
    fs::remove_dir_all(project.path(DATA).join("state")).unwrap();
    project.run().exits(1).says("a node's state is missing");
    assert_eq!(listed(&project, &[]).len(), 1);
}

#[test]
fn fresh_keeps_queued_and_failed_records() {
    let project = used();
    let mut host = project.write("in.txt", "").spawn(&["run", "flow.yaml", "--fresh"]);
    host.wait_for_log("1 record waits in the data directory from an earlier run");
    host.stop().succeeds();
    assert_eq!(listed(&project, &[]).len(), 1);
}

#[test]
fn a_directory_of_format_1_is_run_and_replayed() {
    let project = Project::with_flow(
        "
        sources:
          in: {file: {path: '-'}}
        sinks:
          out: {from: in, file: {path: out.jsonl, format: envelope}, queue: {durable: true}}",
    );
    let fixture = repository().join("host/store/tests/fixtures/format-1");
    let mut copy = shell(&project, &[], "mkdir .headrace && cp -R \"$1\" .headrace/flow");
    assert!(copy.arg(fixture).status().unwrap().success());

    failures(&project, "replay", &[]).succeeds();
    project.run().succeeds();
    let contents =
        project.json_lines("out.jsonl").into_iter().map(|line| line["content"].to_string());
    assert_eq!(Vec::from_iter(contents), [r#""retried""#, "null", r#""large""#, r#""failed""#]);
}
