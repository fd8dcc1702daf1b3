//! What it costs to follow more logs than can be open at once.

use std::process::Command;

use headrace_tests::{Project, Running, binary, cache};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::{expect, following};

fn start_with_few_descriptors(project: &Project) -> Running {
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -n 128; exec \"$0\" run flow.yaml"]).arg(binary());
    Running::start(command.current_dir(project.root()).env("HEADRACE_CACHE", cache()))
}

fn bytes_read(run: &Running) -> usize {
    let counters = std::fs::read_to_string(format!("/proc/{}/io", run.pid())).unwrap();
    counters.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

#[test]
fn more_logs_than_descriptors_are_all_followed_and_none_is_read_twice() {
    const LOGS: usize = 300;
    const SIZE: usize = 50_000;
    let project = following("logs/*");
    let names = Vec::from_iter((0..LOGS).map(|number| format!("logs/{number}.log")));
    for name in &names {
        // A blank line takes reading, but gives no record.
        project.write(name, format!("{}\n{name}\n", " ".repeat(SIZE)));
    }
    let mut run = start_with_few_descriptors(&project);
    run.wait_until("a line of each log", || project.lines("out.txt").len() >= LOGS);

    let before = bytes_read(&run);
    for name in &names {
        project.append(name, format!("{name}\n"));
    }
    run.wait_until("a second line of each", || project.lines("out.txt").len() >= 2 * LOGS);
    let read = bytes_read(&run) - before;
    assert!(read < LOGS * SIZE / 3, "{read} bytes were read");
    let log = run.stop().succeeds().stderr;
    assert!(!log.contains("ERROR") && !log.contains("WARN"), "{log}");

    let (mut lines, mut expected) = (project.lines("out.txt"), [&names[..], &names[..]].concat());
    lines.sort();
    expected.sort();
    assert_eq!(lines, expected);
}

#[test]
fn a_source_that_can_open_no_file_says_so_and_goes_on_when_it_can() {
    for path in ["logs/a", "logs/*"] {
        let project = following(path);
        let mut run = project.write("logs/a", "1\n").start();
        expect(&mut run, &project, "1");
        let (pid, usual) = (Pid::from_raw(run.pid() as i32), getrlimit(Resource::Nofile));
        prlimit(pid, Resource::Nofile, Rlimit { current: Some(0), ..usual }).unwrap();
        project.append("logs/a", "2\n").rename("logs/a", "logs/a.1").write("logs/a", "3\n");
        run.wait_for_log("raise the limit with `ulimit -n`");
        prlimit(pid, Resource::Nofile, usual).unwrap();
        expect(&mut run, &project, "1 2 3");
    }
}
