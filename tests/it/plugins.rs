//! The bundled plugins, each as the one processor of a flow on files.

mod dedupe_keys;
mod formats;
mod http;
mod http_bodies;
mod http_bulk;
mod join;
mod jq;
mod json;
mod poll;
mod reference;
pub mod server;
mod split;
mod text;
mod window;

use headrace_tests::{Finished, Project};
use serde_json::{Value, json};

/// A processor whose relationships each end in a file of envelopes, as does its `failure`.
struct Node {
    settings: Value,
    relationships: Vec<&'static str>,
}

impl Node {
    fn new(plugin: &str, with: Value) -> Self {
        let settings = json!({"from": "input", "plugin": plugin, "with": with, "penalty": "10ms", "yield": "10ms"});
        Self { settings, relationships: vec!["success"] }
    }

    fn set(mut self, key: &str, value: Value) -> Self {
        self.settings[key] = value;
        self
    }

    fn relationships(self, names: &[&'static str]) -> Self {
        Self { relationships: names.to_vec(), ..self }
    }

    /// `records` are envelopes, or strings that stand for their content.
    fn project(&self, records: impl IntoIterator<Item: Into<Value>>) -> Project {
        let sink = |name: &&str| {
            let file = json!({"path": format!("{name}.jsonl"), "format": "envelope"});
            (format!("to-{name}"), json!({"from": format!("node.{name}"), "file": file}))
        };
        let flow = json!({
            "sources": {"input": {"file": {"path": "input.jsonl", "format": "envelope"}}},
            "processors": {"node": self.settings},
            "sinks": Value::from_iter(self.relationships.iter().chain(&["failure"]).map(sink)),
        });
        let envelope =
            |record: Value| if record.is_string() { json!({"content": record}) } else { record };
        let project = Project::with_flow(&format!("{flow:#}"));
        project.write_lines(
            "input.jsonl",
            records.into_iter().map(|record| envelope(record.into()).to_string()),
        );
        project
    }

    #[track_caller]
    fn run(&self, records: impl IntoIterator<Item: Into<Value>>) -> Outputs {
        let project = self.project(records);
        Outputs { run: project.run().succeeds(), project }
    }

    #[track_caller]
    fn is_refused(&self, message: &str) {
        self.project([""]).headrace(&["check", "flow.yaml"]).exits(2).says(message);
    }
}

struct Outputs {
    project: Project,
    run: Finished,
}

impl Outputs {
    fn records(&self, relationship: &str) -> Vec<Value> {
        self.project.json_lines(&format!("{relationship}.jsonl"))
    }

    /// One part of each record, such as `/key`, with null where it is missing.
    fn column(&self, relationship: &str, pointer: &str) -> Value {
        self.records(relationship).iter().map(|record| record.pointer(pointer).cloned()).collect()
    }

    fn contents(&self, relationship: &str) -> Value {
        self.column(relationship, "/content")
    }

    /// Asserts that just these records failed, in any order: each one's kind, and a part of its message.
    #[track_caller]
    fn failed(&self, expected: &[(&str, &str)]) -> &Self {
        let describe = |record: &Value| {
            let attribute = |name| record["attributes"][name].as_str().unwrap().to_owned();
            (attribute("error.kind"), attribute("error.message"))
        };
        let mut failures: Vec<_> = self.records("failure").iter().map(describe).collect();
        for (kind, part) in expected {
            let found =
                failures.iter().position(|failure| failure.0 == *kind && failure.1.contains(part));
            failures.remove(
                found.unwrap_or_else(|| panic!("no {kind} failure with {part:?} in {failures:#?}")),
            );
        }
        assert_eq!(failures, []);
        self
    }
}

fn tombstone(key: &str) -> Value {
    json!({"content": null, "key": key})
}
