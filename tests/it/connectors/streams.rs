//! Standard input and output.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use headrace_tests::{Project, wait_for};

use super::{copying, flow};

#[test]
fn standard_input_is_handed_over_as_it_comes() {
    let project = copying("path: '-'");
    let mut run = project.start();
    run.send("a\n").wait_until("the first line", || project.lines("out.txt") == ["a"]);
    run.send("b\nno line ")
        .wait_until("the second line", || project.lines("out.txt") == ["a", "b"]);
    run.send("end");
    run.finish().succeeds();
    assert_eq!(project.lines("out.txt"), ["a", "b", "no line end"]);
}

#[test]
fn a_drain_does_not_wait_for_standard_input() {
    let project = copying("path: '-'");
    let mut run = project.spawn(&["run", "flow.yaml", "--drain", "1h"]);
    run.send("a\n").wait_until("the line", || project.lines("out.txt") == ["a"]);
    run.stop().succeeds();
}

#[test]
fn a_closed_standard_output_ends_the_run_and_confirms_nothing() {
    let project = Project::with_flow(&flow("file: {path: in.txt}", "file: {path: '-'}"));
    // More than a pipe holds, in case another test's child has the reading end for a moment.
    let line = "x".repeat(2 << 20) + "\n";
    project.write("in.txt", &line);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = project.command(&["run", "flow.yaml", "--drain", "1h"]);
    command.stdin(Stdio::null()).stdout(writer).stderr(File::create(project.path("log")).unwrap());
    let mut child = command.spawn().unwrap();
    let status = wait_for("the run to end", || child.try_wait().unwrap());
    assert_eq!(status.code(), Some(1));
    assert!(project.read("log").contains("standard output was closed"), "{}", project.read("log"));
    assert!(project.run().succeeds().stdout == line);
}

#[test]
fn a_standard_output_that_does_not_block_gets_each_line_once() {
    let project = Project::with_flow(&flow("file: {path: in.txt}", "file: {path: '-'}"));
    project.write_lines("in.txt", (0..10_000).map(|number| format!("{number:0200}")));
    let (reader, writer) = UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    let mut command = project.command(&["run", "flow.yaml"]);
    command.stdin(Stdio::null()).stdout(OwnedFd::from(writer)).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    drop(command);
    let (expected, mut printed) = (project.bytes("in.txt"), Vec::new());
    reader.take(expected.len() as u64 + 1).read_to_end(&mut printed).unwrap();
    assert!(printed == expected && child.wait().unwrap().success());
}
