//! Signals that arrive before a command is at work.
//!
//! A start-up is held at a chosen point by making a named pipe of the file that it reads there.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use headrace_tests::{Project, Running, Signal, free_port, wait_for, wait_until};
use rustix::fs::{CWD, Mode, OFlags, mkfifoat};

const FLOW: &str = "
    sources:
      in: {file: {path: in.txt, follow: true}}
    sinks:
      out: {from: in, file: {path: '${file:output}'}}";

fn project() -> Project {
    let project = Project::with_flow(FLOW);
    project.write("in.txt", "one\n").write("output", "first.txt");
    project
}

/// Starts a run, and returns when it waits to read the file `name`. What is written to the
/// returned pipe is that file's content.
fn start_held_at(project: &Project, name: &str) -> (Running, File) {
    project.write(name, "");
    fs::remove_file(project.path(name)).unwrap();
    mkfifoat(CWD, project.path(name), Mode::RUSR | Mode::WUSR).unwrap();
    let mut run = project.spawn(&["run", "flow.yaml", "--data-dir", "data", "--no-watch"]);
    let mut pipe = None;
    run.wait_until(&format!("{name} to be opened"), || {
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        pipe = rustix::fs::open(project.path(name), flags, Mode::empty()).ok();
        pipe.is_some()
    });
    (run, pipe.unwrap().into())
}

#[test]
fn a_stop_at_any_point_of_the_start_up_is_clean() {
    for signal in [Signal::TERM, Signal::INT] {
        for held_at in ["flow.yaml", "slow.wasm", "data/format"] {
            let project = project();
            if held_at == "slow.wasm" {
                let stage = "\n    processors: {slow: {from: in, plugin: slow.wasm}}";
                project.flow(&(FLOW.replace("from: in", "from: slow") + stage));
            }
            let (mut run, _pipe) = start_held_at(&project, held_at);
            run.signal(signal);
            run.finish().succeeds().says("stopped while starting, before any record was read");
            assert!(!project.exists("first.txt"));
        }
    }
}

#[test]
fn a_hangup_during_the_start_up_reloads_once_the_flow_runs() {
    let project = project();
    let (mut run, mut pipe) = start_held_at(&project, "output");
    project.write("edited", "second.txt").rename("edited", "output");
    run.signal(Signal::HUP);
    pipe.write_all(b"first.txt").unwrap();
    drop(pipe);

    run.wait_for_log("reloaded: new settings");
    project.append("in.txt", "two\n");
    run.wait_until("the edit to apply", || project.read("second.txt").ends_with("two\n"));
    run.stop().succeeds();
    assert_eq!(project.read("first.txt") + &project.read("second.txt"), "one\ntwo\n");
}

#[test]
fn a_stop_while_no_broker_has_ever_answered_is_clean() {
    let brokers = format!("127.0.0.1:{}", free_port());
    let project = Project::with_flow(&format!(
        "
        sources:
          in: {{kafka: {{brokers: '{brokers}', topics: [in], group: group}}}}
        sinks:
          out: {{from: in, hold: all, kafka: {{brokers: '{brokers}', topic: out}}}}"
    ));
    let mut run = project.start();
    run.wait_for_log("cannot reach Kafka").signal(Signal::HUP).wait_for_log("reloaded");
    run.stop().succeeds();
}

/// Starts `headrace dev` on a Rust project, where this script is `cargo`.
fn dev_with_cargo(project: &Project, script: &str) -> Running {
    project.write("Cargo.toml", "").write("sample.txt", "one\n");
    project.write(".bin/cargo", format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(project.path(".bin/cargo"), fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", project.path(".bin").display(), std::env::var("PATH").unwrap());
    Running::start(project.command(&["dev"]).env("PATH", path))
}

#[test]
fn dev_stops_in_its_first_build_and_takes_the_compiler_with_it() {
    let project = Project::new();
    let dev = dev_with_cargo(&project, "echo $$ >.compiler; exec sleep 1000");
    let compiler = wait_for("the build to start", || project.lines(".compiler").pop());
    dev.stop().succeeds();
    wait_until("the compiler to end", || {
        // A process that has ended has no command line, even if nobody has reaped it.
        fs::read(format!("/proc/{compiler}/cmdline")).unwrap_or_default().is_empty()
    });
}

#[test]
fn a_hangup_during_a_build_has_dev_build_again() {
    let project = Project::new();
    let first_build_hangs_up = "[ -e .builds ] || kill -HUP $PPID; echo build >>.builds; exit 1";
    let mut dev = dev_with_cargo(&project, first_build_hangs_up);
    dev.wait_until("a second build", || project.lines(".builds").len() >= 2);
    dev.stop().succeeds();
}
