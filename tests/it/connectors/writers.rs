//! Files that a writer still has open.

use std::fs::File;
use std::io::Write;

use headrace_tests::Project;

use super::{assert_failed, copying};

const WAITING: &str = "in/a is still open for writing";

fn begin(project: &Project, text: &str) -> File {
    let path = project.write("in/a", text).path("in/a");
    File::options().append(true).open(path).unwrap()
}

#[test]
fn a_file_is_not_taken_while_its_writer_pauses() {
    for (settings, first, rest, expected) in [
        ("after: delete", "one\ntw", "o\n", "one\ntwo\n"),
        ("after: move, move-to: done, format: json", "[1,\n", "2]", "1\n2\n"),
        ("format: whole", "one\n", "two\n", "one\ntwo\n"),
    ] {
        let project = copying(&format!("path: in/*, follow: true, settle: 1ms, {settings}"));
        let mut writer = begin(&project, first);
        let mut run = project.start();
        run.wait_for_log(WAITING);
        writer.write_all(rest.as_bytes()).unwrap();
        drop(writer);
        run.wait_until("the records", || project.read("out.txt") == expected);
        run.wait_until("its `after`", || project.exists("in/a") != settings.contains("after"));
        run.stop().succeeds();
        assert_failed(&project, &[]);
    }
}

#[test]
fn whole_lines_are_read_from_an_open_file_which_is_deleted_once_it_is_closed() {
    let project = copying("path: in/*, follow: true, settle: 1ms, after: delete");
    let mut writer = begin(&project, "one\n");
    let mut run = project.start();
    run.wait_for_log(WAITING);
    assert_eq!(project.read("out.txt"), "one\n");
    writer.write_all(b"two\n").unwrap();
    run.wait_until("the second line", || project.read("out.txt") == "one\ntwo\n");
    assert!(project.exists("in/a"));
    drop(writer);
    run.wait_until("the deletion", || !project.exists("in/a"));
    run.stop().succeeds();
    assert_eq!(project.read("out.txt"), "one\ntwo\n");
}

#[test]
fn a_single_run_leaves_an_open_file_to_the_next() {
    for (first, rest) in [("one\ntw", "o\n"), ("one\n", "two\n")] {
        let project = copying("path: in/*, after: delete");
        let mut writer = begin(&project, first);
        project.run().succeeds().says(WAITING);
        writer.write_all(rest.as_bytes()).unwrap();
        drop(writer);
        project.run().succeeds();
        assert_eq!(project.read("out.txt"), "one\ntwo\n");
        assert!(!project.exists("in/a"));
    }
}
