//! A disk that is full, or refuses writes.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::process::Command;

use headrace_tests::{Project, Running, Signal};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::cuts::{DURABLE, HOLDS, await_lines, beside_the_gate, total};
use super::{following, gated, shell};

const RUN: &str = "exec \"$0\" run flow.yaml --data-dir disk/data";
const MOUNT: &str = "mount -t tmpfs -o size=64m none disk";
const UNSHARE: [&str; 3] = ["unshare", "--map-root-user", "--mount"];
const STOPPED: &str = "intake stops until it can store";

/// How the host's writes are made to fail.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// The data directory is on a small file system that only the host sees.
    FullDisk,
    /// The host may not write beyond the first 256 KiB of any file.
    SizeLimit,
}

impl Fault {
    /// A full disk where the machine lets a user mount one. Elsewhere the test says so, and goes on
    /// with the nearest thing.
    fn full_disk(project: &Project) -> Self {
        fs::create_dir(project.path("disk")).unwrap();
        if shell(project, &UNSHARE, MOUNT).output().is_ok_and(|ran| ran.status.success()) {
            return Self::FullDisk;
        }
        // The test harness does not capture what is written in this way.
        let note =
            b"no tmpfs can be mounted here, so a limit on file size stands in for a full disk\n";
        io::Write::write_all(&mut io::stderr(), note).unwrap();
        Self::SizeLimit
    }

    fn start(self, project: &Project) -> Running {
        Running::start(&mut match self {
            Self::FullDisk => shell(project, &UNSHARE, &format!("{MOUNT} && {RUN}")),
            Self::SizeLimit => shell(project, &[], RUN),
        })
    }

    fn set(self, project: &Project, host: &Running, on: bool) {
        let root = PathBuf::from(format!("/proc/{}/cwd", host.pid()));
        let ballast = root.join("disk/ballast");
        match self {
            Self::FullDisk if on => {
                let filled = io::copy(&mut io::repeat(1), &mut File::create(ballast).unwrap());
                assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
                assert!(!project.exists("disk/ballast"));
            }
            Self::FullDisk => fs::remove_file(ballast).unwrap(),
            Self::SizeLimit => {
                let limit = Rlimit { current: on.then_some(256 << 10), maximum: None };
                prlimit(Pid::from_raw(host.pid() as i32), Resource::Fsize, limit).unwrap();
            }
        }
    }

    /// Another process, which stays in a read of the database until it is sent a line.
    fn read_for_long(self, project: &Project, host: &Running) -> Running {
        let script = "import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute('BEGIN').execute('SELECT count(*) FROM sqlite_schema')
print('reading', flush=True)
input()";
        let mut command = Command::new("env");
        if self == Self::FullDisk {
            command.args(["nsenter", "--user", "--mount", "--preserve-credentials", "--target"]);
            command.arg(host.pid().to_string());
        }
        command.args(["python3", "-c", script]).arg(project.path("disk/data/headrace.db"));
        Running::start(&mut command)
    }

    fn message(self) -> &'static str {
        match self {
            Self::FullDisk => "the disk is full: there is no room to write disk/data/headrace.db",
            Self::SizeLimit => "cannot write disk/data/headrace.db",
        }
    }
}

fn lines(numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|nth| format!("{nth}{}", "x".repeat(300_000))).collect()
}

fn intake_stops_and_goes_on(project: &Project, fault: Fault) {
    let mut host = fault.start(
        project.flow(&following(&gated("queue: {durable: true}"))).write("in.txt", "first\n"),
    );
    host.wait_until("the first record", || project.lines("out.txt").len() == 1);

    fault.set(project, &host, true);
    project.append("in.txt", lines(0..10).join("\n") + "\n");
    host.wait_for_log(&format!("{STOPPED}: {}", fault.message()));
    assert_eq!(project.lines("out.txt"), ["first"]);

    fault.set(project, &host, false);
    host.wait_until("all the records", || project.lines("out.txt").len() >= 11);
    host.stop().succeeds();
    assert!(project.lines("out.txt")[1..] == lines(0..10));
}

#[test]
fn a_full_disk_stops_intake_until_there_is_room() {
    let project = Project::new();
    intake_stops_and_goes_on(&project, Fault::full_disk(&project));
}

#[test]
fn a_write_error_stops_intake_until_it_is_over() {
    intake_stops_and_goes_on(&Project::new(), Fault::SizeLimit);
}

/// The first queue can shrink only if the second has room to grow.
fn two_queues(action: &str) -> String {
    gated(&format!("with: {{action: {action}}}")) + "\n        defaults: {queue: {durable: true}}"
}

#[test]
fn a_backlog_that_fills_the_disk_can_still_be_worked_off() {
    let project = Project::with_flow(&two_queues("yield"));
    let fault = Fault::full_disk(&project);
    let mut host = fault.start(project.write_lines("in.txt", lines(0..250)));
    if fault == Fault::FullDisk {
        host.wait_for_log(STOPPED);
    }
    host.wait_for_log("yielding");
    project.flow(&two_queues("pass"));
    host.finish().succeeds();
    assert!(project.lines("out.txt") == lines(0..250));
}

/// While anyone reads, SQLite cannot copy its log into the database. It will need room for that.
#[test]
fn a_backlog_that_came_during_a_long_read_can_still_be_worked_off() {
    let project = Project::with_flow(&following(&two_queues("yield")));
    let fault = Fault::full_disk(&project);
    let mut host = fault.start(project.write_lines("in.txt", lines(0..1)));
    host.wait_for_log("yielding");
    let mut reader = fault.read_for_long(&project, &host);
    headrace_tests::wait_until("the read to begin", || reader.stdout() == "reading\n");

    project.append("in.txt", lines(1..250).join("\n") + "\n");
    if fault == Fault::FullDisk {
        host.wait_for_log(STOPPED);
    }
    reader.send("\n");
    reader.finish().succeeds();
    project.flow(&following(&two_queues("pass")));
    host.wait_until("all the records", || project.lines("out.txt").len() >= 250);
    host.stop().succeeds();
    assert!(project.lines("out.txt") == lines(0..250));
}

#[test]
fn state_that_cannot_be_stored_is_stored_later() {
    let project = Project::with_flow(
        "
        sources:
          in: {file: {path: '-'}}
        processors:
          fresh: {from: in, plugin: dedupe, with: {key: .}, drop: [duplicate]}
        sinks:
          out: {from: fresh, file: {path: '-'}}",
    );
    let mut host = Fault::SizeLimit.start(&project);
    host.send("0\n");
    headrace_tests::wait_until("the first record", || host.stdout() == "0\n");
    Fault::SizeLimit.set(&project, &host, true);
    // Their writes pass the limit, and their output does not.
    let numbers: String = (0..20_000).map(|nth| format!("{nth}\n")).collect();
    host.send(&numbers).wait_for_log("cannot store state");
    Fault::SizeLimit.set(&project, &host, false);
    assert!(host.finish().succeeds().stdout == numbers);

    let mut again = Fault::SizeLimit.start(&project);
    again.send(&numbers).send("-1\n");
    assert_eq!(again.finish().succeeds().stdout, "-1\n");
}

/// The data directory as the host sees it.
fn data_of(host: &Running) -> String {
    format!("/proc/{}/cwd/disk/data", host.pid())
}

/// Kills the host, and runs `flow` to its end on a copy of the data directory as the kill left it.
fn crash_and_finish(project: &Project, mut host: Running, flow: &str) {
    let data = data_of(host.signal(Signal::STOP));
    let mut copy = Command::new("cp");
    Running::start(copy.arg("-a").arg(data).arg(project.path("copy"))).finish().succeeds();
    host.kill();
    project.flow(flow).headrace(&["run", "flow.yaml", "--data-dir", "copy"]).succeeds();
}

#[test]
fn a_queue_that_cannot_be_written_still_waits_for_a_line_on_another_branch() {
    let project = Project::with_flow(&beside_the_gate(DURABLE, "follow: true", HOLDS));
    let fault = Fault::full_disk(&project);
    let mut host = fault.start(project.write("in/a", "stuck\n1\n2\n"));
    await_lines(&project, &mut host, 2);

    fault.set(&project, &host, true);
    project.append("in/a", lines(0..1).concat() + "\n");
    host.wait_for_log(STOPPED);
    fault.set(&project, &host, false);
    let data = data_of(&host);
    host.wait_until("the last line to be queued", || {
        let status = project.headrace(&["status", "flow.yaml", "--data-dir", &data, "--json"]);
        let status: serde_json::Value = serde_json::from_str(&status.succeeds().stdout).unwrap();
        let mut nodes = status["nodes"].as_array().unwrap().iter();
        nodes.find(|node| node["name"] == "count").unwrap()["queue"]["stored"] == 4
    });
    crash_and_finish(&project, host, &beside_the_gate(DURABLE, "", ""));
    assert_eq!(total(&project), 4);
}

#[test]
fn a_line_with_more_pieces_than_the_disk_holds_gets_through_a_queue_to_a_count() {
    let plugin = headrace_tests::repository().join("tests/guests/counter/counter.wasm");
    let project = Project::with_flow(&format!(
        "
        sources:
          in: {{file: {{path: in.txt}}}}
        processors:
          pieces: {{from: in, plugin: jq, with: {{filter: 'range(.)'}}}}
          large: {{from: pieces, plugin: jq, with: {{filter: '\"x\" * 300000'}}, batch: {{records: 10}}}}
          count: {{{DURABLE} from: large, plugin: {plugin:?}, with: {{grace: 1000d}}}}
        sinks:
          counts: {{from: count, file: {{path: counts.jsonl}}}}"
    ));
    let fault = Fault::full_disk(&project);
    let finished = fault.start(project.write("in.txt", "250\n")).finish().succeeds();
    assert_eq!(finished.stderr.contains(STOPPED), fault == Fault::FullDisk);
    assert_eq!(total(&project), 250);
}
