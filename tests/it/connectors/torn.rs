//! What the appending sink does with the end of its file.

use std::process::Command;

use headrace_tests::{Project, Running, binary, cache};

use super::copying;

/// Leaves `out.txt` with two lines of ours, and no clean exit.
fn crashed() -> Project {
    let project = copying("path: '-'");
    let mut run = project.start();
    run.send("ours\ntoo\n").wait_until("the lines", || project.read("out.txt") == "ours\ntoo\n");
    run.kill();
    project
}

fn write_next(project: &Project) {
    let mut run = project.start();
    run.send("next\n");
    run.finish().succeeds();
}

#[test]
fn a_line_that_a_crash_tore_is_removed() {
    let project = crashed();
    // As if the kill had come in the middle of the write.
    write_next(project.write("out.txt", "ours\nto"));
    assert_eq!(project.read("out.txt"), "ours\nnext\n");
}

/// Adds bytes to `out.txt` that no note tells of, and dates them before the machine's start.
fn cut_power(project: &Project, rest: &str) {
    let path = project.append("out.txt", rest).path("out.txt");
    let file = std::fs::File::options().append(true).open(path).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
}

fn set_aside(project: &Project) -> Vec<String> {
    let names = project.list(".").into_iter().filter(|name| name.ends_with(".torn"));
    names.map(|name| project.read(&name)).collect()
}

#[test]
fn a_line_that_a_power_cut_tore_is_moved_out_of_the_file() {
    for torn in ["ne", "\0\0\0\0"] {
        let project = crashed();
        cut_power(&project, &format!("whole\n{torn}"));
        write_next(&project);
        assert_eq!(project.read("out.txt"), "ours\ntoo\nwhole\nnext\n");
        assert_eq!(set_aside(&project), [torn]);
    }
}

#[test]
fn a_power_cut_after_a_clean_exit_changes_nothing() {
    let project = copying("path: '-'");
    write_next(&project);
    cut_power(&project, "theirs");
    write_next(&project);
    assert_eq!(project.read("out.txt"), "next\ntheirs\nnext\n");
    assert!(set_aside(&project).is_empty());
}

#[test]
fn a_file_that_was_truncated_is_guarded_against_a_power_cut_from_its_start() {
    let project = copying("path: '-'");
    let mut run = project.write("out.txt", "a long line from before\n").start();
    run.send("1\n").wait_until("the line", || project.read("out.txt").ends_with("1\n"));
    project.write("out.txt", "");
    run.send("2\n").wait_until("the line", || project.read("out.txt") == "2\n");
    run.kill();
    cut_power(&project, "ne");
    write_next(&project);
    assert_eq!(project.read("out.txt"), "2\nnext\n");
}

#[test]
fn a_write_that_fails_half_way_leaves_nothing_behind() {
    let project = copying("path: in.txt");
    // The limit falls within our second line, and far above the data directory's files.
    let (limit, line) = (16 << 20, "x".repeat(999));
    let theirs = "-".repeat(limit - 500) + "\n";
    project.write("out.txt", &theirs).write_lines("in.txt", ["short", &line]);
    let mut command = Command::new("prlimit");
    command.arg(format!("--fsize={limit}")).arg(binary()).args([
        "run",
        "flow.yaml",
        "--drain",
        "1s",
    ]);
    let mut run =
        Running::start(command.current_dir(project.root()).env("HEADRACE_CACHE", cache()));
    run.wait_for_log("File too large");
    run.stop().succeeds();

    project.run().succeeds();
    assert_eq!(project.read("out.txt").strip_prefix(&theirs), Some(&*format!("short\n{line}\n")));
}

#[test]
fn what_others_wrote_is_never_cut() {
    let project = crashed();
    write_next(project.append("out.txt", "theirs"));
    assert_eq!(project.read("out.txt"), "ours\ntoo\ntheirs\nnext\n");

    let project = crashed();
    write_next(project.write("out.txt", "new"));
    assert_eq!(project.read("out.txt"), "new\nnext\n");
}

#[test]
fn after_a_clean_exit_even_our_own_line_is_left_as_its_owner_edited_it() {
    let project = copying("path: '-'");
    write_next(&project);
    write_next(project.write("out.txt", "nex"));
    assert_eq!(project.read("out.txt"), "nex\nnext\n");
}

#[test]
fn a_file_that_is_rotated_away_is_made_anew() {
    let project = copying("path: '-'");
    let mut run = project.start();
    run.send("1\n").wait_until("the line", || project.read("out.txt") == "1\n");
    project.rename("out.txt", "out.txt.1");
    run.send("2\n");
    run.finish().succeeds();
    assert_eq!([project.read("out.txt.1"), project.read("out.txt")], ["1\n", "2\n"]);
}

#[test]
fn a_full_disk_is_waited_out() {
    let project = copying("path: in.txt");
    std::os::unix::fs::symlink("/dev/full", project.path("out.txt")).unwrap();
    let mut run = project.write("in.txt", "kept\n").start();
    run.wait_for_log("No space left on device");
    std::fs::remove_file(project.path("out.txt")).unwrap();
    run.finish().succeeds();
    assert_eq!(project.read("out.txt"), "kept\n");
}

#[test]
fn a_lock_on_the_file_is_reported_and_waited_out() {
    let project = copying("path: in.txt");
    let holder = std::fs::File::create(project.path("out.txt")).unwrap();
    holder.lock().unwrap();
    let mut run = project.write("in.txt", "kept\n").start();
    run.wait_for_log("another writer has it locked");
    holder.unlock().unwrap();
    run.finish().succeeds();
    assert_eq!(project.read("out.txt"), "kept\n");
}

#[test]
fn a_pipe_with_no_reader_is_reported_and_waited_out() {
    let project = copying("path: in.txt");
    Running::start(Command::new("mkfifo").arg(project.path("out.txt"))).finish().succeeds();
    let mut run = project.write("in.txt", "kept\n").start();
    run.wait_for_log("the pipe has no reader");
    let reader = Running::start(Command::new("cat").arg(project.path("out.txt")));
    run.finish().succeeds();
    assert_eq!(reader.finish().succeeds().stdout, "kept\n");
}
