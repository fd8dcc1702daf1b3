//! The data directory: durable queues, state, large content, failures and provenance.

mod crashes;
mod cuts;
mod directory;
mod disk;
mod failures;
mod large;
mod queues;
mod repair;
mod trace;

use std::fs;
use std::path::Path;
use std::process::Command;

use headrace_tests::{Finished, Project, binary, cache};
use serde_json::Value;

const DATA: &str = ".headrace/flow";
const MIB: u64 = 1 << 20;
/// Long enough to be kept in a file of its own.
const LARGE: usize = 5 << 20;

/// `in.txt`, through the `fault` plugin with these further keys, into `out.txt`.
fn gated(keys: &str) -> String {
    format!(
        "
        sources:
          in: {{file: {{path: in.txt}}}}
        processors:
          gate: {{from: in, plugin: fault, {keys}}}
        sinks:
          out: {{from: gate, file: {{path: out.txt}}}}"
    )
}

fn following(flow: &str) -> String {
    flow.replace("path: in.txt", "path: in.txt, follow: true")
}

fn objects(finished: Finished) -> Vec<Value> {
    finished.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// `headrace failures ACTION flow.yaml ARGS`.
fn failures(project: &Project, action: &str, args: &[&str]) -> Finished {
    project.headrace(&[&["failures", action, "flow.yaml"], args].concat())
}

fn listed(project: &Project, args: &[&str]) -> Vec<Value> {
    objects(failures(project, "list", &[args, &["--json"]].concat()).succeeds())
}

/// Empty while nothing is known of the record.
fn traced(project: &Project, record: &str) -> Vec<Value> {
    objects(project.headrace(&["trace", "flow.yaml", record, "--json"]))
}

fn retries(project: &Project, record: &str) -> usize {
    traced(project, record).iter().filter(|event| event["types"][0] == "RETRY").count()
}

fn blob_files(project: &Project) -> usize {
    fs::read_dir(project.path(DATA).join("blobs")).unwrap().count()
}

/// Of a file or all that is in a folder. What vanishes meanwhile counts for nothing.
fn size(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

/// Without provenance, which has a limit of its own.
fn queues_size(project: &Project) -> u64 {
    ["headrace.db", "headrace.db-wal"].map(|name| size(&project.path(DATA).join(name))).iter().sum()
}

/// Runs a script, in which `$0` is the binary. `launcher` is a command that runs the shell.
fn shell(project: &Project, launcher: &[&str], script: &str) -> Command {
    let words = [launcher, &["sh", "-c", script]].concat();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).arg(binary());
    command.current_dir(project.root()).env("HEADRACE_CACHE", cache());
    command
}
