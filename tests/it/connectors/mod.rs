//! Every connector but Kafka.

mod compressed;
mod concurrency;
mod data_files;
mod debezium;
mod formats;
mod http;
mod parts;
mod positions;
mod postgres;
mod rotation;
mod sftp;
mod sqlite;
mod streams;
mod torn;
mod whole;
mod writers;

use std::process::Command;

use headrace_tests::{Project, Running};

/// One source and one sink, each given as its connector key and settings. Failures go to
/// `failed.jsonl`.
fn flow(source: &str, sink: &str) -> String {
    format!(
        "
        sources:
          input:
            {source}
        sinks:
          output:
            from: input
            yield: 100ms
            {sink}
          failed:
            file: {{path: failed.jsonl, format: envelope}}
        failures: failed
        "
    )
}

/// Copies what a `file` source with these settings reads to `out.txt`.
fn copying(settings: &str) -> Project {
    Project::with_flow(&flow(&format!("file: {{{settings}}}"), "file: {path: out.txt}"))
}

/// Writes the envelopes in `in.jsonl` to this sink.
fn writing(sink: &str, envelopes: impl IntoIterator<Item = serde_json::Value>) -> Project {
    let project = Project::with_flow(&flow("file: {path: in.jsonl, format: envelope}", sink));
    project.write_lines("in.jsonl", envelopes.into_iter().map(|envelope| envelope.to_string()));
    project
}

/// Runs a script in the project's folder, and returns what it prints.
#[track_caller]
fn shell(project: &Project, script: &str) -> String {
    let mut command = Command::new("sh");
    Running::start(command.args(["-ec", script]).current_dir(project.root()))
        .finish()
        .succeeds()
        .stdout
}

fn named(name: &str, content: &str) -> serde_json::Value {
    serde_json::json!({"content": content, "attributes": {"filename": name}})
}

fn row(json: &str) -> serde_json::Value {
    serde_json::json!({"content": json})
}

/// Asserts that the failures' messages have these texts, one each and in order.
#[track_caller]
fn assert_failed(project: &Project, expected: &[&str]) {
    let failed = project.json_lines("failed.jsonl");
    let messages: Vec<_> =
        failed.iter().map(|one| one["attributes"]["error.message"].as_str().unwrap()).collect();
    let matching = messages.iter().zip(expected).filter(|(message, text)| message.contains(**text));
    assert!(
        messages.len() == expected.len() && matching.count() == expected.len(),
        "expected {expected:#?} in {messages:#?}"
    );
}
