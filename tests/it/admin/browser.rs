//! The console in headless Chromium. The tests themselves are in host/cli/console/test.

use std::path::PathBuf;
use std::process::Command;

use headrace_tests::{Project, binary, cache, repository};

#[test]
fn the_console_works_in_chromium() {
    run("test/console.test.js");
}

#[test]
fn the_console_and_the_status_say_what_is_so() {
    run("test/status.test.js");
}

#[test]
fn the_graph_and_the_panel_can_be_used_at_any_size() {
    run("test/graph.test.js");
}

#[test]
fn the_console_finds_failures() {
    run("test/failures.test.js");
}

#[test]
fn the_console_traces_records() {
    run("test/trace.test.js");
}

#[test]
fn the_console_shows_marks_and_crossings() {
    run("test/keyed.test.js");
}

#[test]
fn the_console_shows_a_running_diff() {
    run("test/diff.test.js");
}

#[test]
fn the_console_shows_a_compile() {
    let project = Project::new();
    project.write("slow.wasm", crate::compiling::hostile::slow());
    run_with("test/compiling.test.js", &[("SLOW_PLUGIN", project.path("slow.wasm"))]);
}

fn run(file: &str) {
    run_with(file, &[]);
}

fn run_with(file: &str, variables: &[(&str, PathBuf)]) {
    let tested = Command::new("node")
        .args(["--test", file])
        .current_dir(repository().join("host/cli/console"))
        .envs([("HEADRACE", binary()), ("HEADRACE_CACHE", cache())])
        .envs(variables.iter().cloned())
        .output()
        .expect("Node.js, and what scripts/setup.d/console installs");
    let [stdout, stderr] =
        [&tested.stdout, &tested.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(tested.status.success(), "{stdout}{stderr}");
}
