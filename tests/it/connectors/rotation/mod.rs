//! Following logs through rotation, and following many of them.

mod copies;
mod many;
mod multiline;
mod schedules;
mod schemes;
mod upgrade;

use std::process::Command;

use headrace_tests::{Project, Running, cache};

use super::copying;

/// Follows the logs at `path`. No file settles, so no result depends on how long a step takes.
fn following(path: &str) -> Project {
    copying(&format!("path: '{path}', follow: true, settle: 1h"))
}

#[track_caller]
fn shell(project: &Project, script: &str) {
    let mut command = Command::new("sh");
    Running::start(command.args(["-ec", script]).current_dir(project.root())).finish().succeeds();
}

/// Appends a line to `logs/app.log`, and rotates it with these directives, which commas separate.
fn write_and_rotate(project: &Project, line: &str, directives: &str) {
    project.append("logs/app.log", format!("{line}\n"));
    let (log, directives) = (project.path("logs/app.log"), directives.replace(", ", "\n"));
    project.write("logrotate.conf", format!("{log:?} {{\nrotate 9\n{directives}\n}}\n"));
    // The pause gives the files different times, as rotations that are hours apart do.
    shell(project, "mkdir -p logs/old; chmod 644 logrotate.conf; sleep 0.02");
    let mut command = Command::new(cache().join("logrotate/usr/sbin/logrotate"));
    command.args(["--force", "--state", "logrotate.state", "logrotate.conf"]);
    Running::start(command.current_dir(project.root())).finish().succeeds();
}

/// Waits until the output has as many lines as `expected` has words, and compares them.
#[track_caller]
fn expect(run: &mut Running, project: &Project, expected: &str) {
    let expected: Vec<_> = expected.split_whitespace().collect();
    run.wait_until(&format!("{expected:?}"), || {
        let lines = project.lines("out.txt");
        lines.len() >= expected.len() || lines != expected[..lines.len()]
    });
    assert_eq!(project.lines("out.txt"), expected);
}

/// Runs the flow until the whole output so far is `expected`.
#[track_caller]
fn run_until(project: &Project, expected: &str) -> String {
    let mut run = project.start();
    expect(&mut run, project, expected);
    let log = run.stop().succeeds().stderr;
    assert_eq!(project.lines("out.txt").join(" "), expected);
    log
}
