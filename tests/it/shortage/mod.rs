//! A host that is short of memory, threads or CPU. No record may be charged for that.

mod budget;
mod growth;
mod plugin;
mod system;
mod time;

use headrace_tests::{Project, Running, wait_for};
use serde_json::Value;

const MIB: u64 = 1024 * 1024;
/// The keys of a node that gives each record an instance of its own.
const WIDE: &str = "concurrency: 1024, order: any, batch: {records: 1}";
const SLEEP_FOR_EVER: &str = "(call $sleep (i64.const 100000000))";

/// Each processor is given by its name and its keys, and runs `NAME.wasm`. `out` gets the outputs of
/// those in `last`. A record that is charged one attempt goes to `dead`.
fn flow(top: &str, processors: &[(&str, &str)], last: &str) -> String {
    let node = |(name, keys): &(&str, &str)| format!("  {name}: {{plugin: {name}.wasm, {keys}}}\n");
    format!(
        "{top}
sources:
  input: {{file: {{path: '-'}}}}
processors:
{}sinks:
  out: {{from: [{last}], file: {{path: out}}}}
  dead: {{file: {{path: dead, format: envelope}}}}
failures: dead
defaults: {{attempts: 1, backoff: 200ms, limits: {{time: 1h}}}}
",
        String::from_iter(processors.iter().map(node))
    )
}

/// A flow with the one processor `work`.
fn single(top: &str, keys: &str) -> String {
    flow(top, &[("work", &format!("from: input, {keys}"))], "work")
}

fn project(top: &str, keys: &str, work: &str) -> Project {
    let project = Project::with_flow(&single(top, keys));
    project.write("work.wasm", plugin::doing(work));
    project
}

fn numbers(count: usize) -> String {
    (0..count).map(|number| format!("{number:04}\n")).collect()
}

#[track_caller]
fn await_status(project: &Project, is_wanted: impl Fn(&Value) -> bool) -> Value {
    wait_for("the right status", || {
        let status = project.headrace(&["status", "flow.yaml", "--json"]).stdout;
        serde_json::from_str(&status).ok().filter(&is_wanted)
    })
}

fn node<'a>(status: &'a Value, name: &str) -> &'a Value {
    status["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name).unwrap()
}

fn used(status: &Value) -> u64 {
    status["guest_memory"]["used_bytes"].as_u64().unwrap()
}

/// Waits until `out` has so many records. None may have failed.
#[track_caller]
fn await_output(project: &Project, run: &mut Running, count: usize) {
    run.wait_until("the output", || {
        project.lines("out").len() >= count || !project.read("dead").is_empty()
    });
    assert_eq!(project.read("dead"), "");
}

/// Ends the input, and returns the output in sorted order. No record may have failed.
#[track_caller]
fn finish(project: &Project, run: Running) -> String {
    run.finish().succeeds();
    assert_eq!(project.read("dead"), "");
    let mut lines = project.lines("out");
    lines.sort();
    lines.iter().map(|line| format!("{line}\n")).collect()
}
