//! Tables, and the `lookup` plugin that reads them.

mod cases;
mod check;
mod edits;
mod files;
mod kafka;

use headrace_tests::{Project, Running, wait_for};
use serde_json::{Value, json};

const LOADED: &str = "the table has loaded";

/// A flow that looks the keys on its standard input up in the table `people`, which `log` fills.
struct Directory {
    /// The flow file, which is written as JSON at each start.
    flow: Value,
    project: Project,
}

impl Directory {
    fn new(source: Value) -> Self {
        let with = json!({"table": "people", "key": ".id", "into": "row", "missing": "keep"});
        let flow = json!({
            "sources": {"log": source, "in": {"file": {"path": "-"}}},
            "tables": {"people": {"from": "log"}},
            "processors": {
                "find": {
                    "from": "in",
                    "plugin": "lookup",
                    "allow": {"tables": ["people"]},
                    "with": with,
                    "drop": ["unmatched"],
                },
            },
            "sinks": {"out": {"from": "find", "file": {"path": "out.jsonl"}}},
        });
        Self { flow, project: Project::new() }
    }

    /// Its table is `people.jsonl`, by `.id`.
    fn of_file() -> Self {
        let mut directory = Self::new(json!({"file": {"path": "people.jsonl", "settle": "100ms"}}));
        directory.flow["tables"]["people"]["key"] = json!(".id");
        directory
    }

    /// Adds a processor in front of the table.
    fn before_table(&mut self, name: &str, mut processor: Value) -> &mut Self {
        let from = &mut self.flow["tables"]["people"]["from"];
        processor["from"] = std::mem::replace(from, json!(name));
        self.flow["processors"][name] = processor;
        self
    }

    fn save(&self) -> &Project {
        self.project.flow(&format!("{:#}", self.flow))
    }

    fn start(&self) -> Running {
        self.save().start()
    }

    /// Replaces `people.jsonl` in one step.
    fn replace_file(&self, lines: impl IntoIterator<Item: AsRef<str>>) -> &Self {
        self.project.write_lines(".next", lines).rename(".next", "people.jsonl");
        self
    }

    /// The rows of these keys, with null for each that has none.
    #[track_caller]
    fn ask(&self, host: &mut Running, keys: &[&str]) -> Vec<Value> {
        let before = self.project.lines("out.jsonl").len();
        host.send(keys.iter().map(|key| format!("{}\n", json!({"id": key}))).collect::<String>());
        host.wait_until("the answers", || {
            let written = self.project.read("out.jsonl");
            written.matches('\n').count() >= before + keys.len()
        });
        self.project.json_lines("out.jsonl")[before..].iter().map(|it| it["row"].clone()).collect()
    }

    /// Asks until the key has this row.
    #[track_caller]
    fn await_row(&self, host: &mut Running, key: &str, row: &Value) {
        wait_for(&format!("{row} for {key}"), || (self.ask(host, &[key])[0] == *row).then_some(()));
    }

    /// Waits until `headrace status --json` says of the node what is wanted, and returns that.
    #[track_caller]
    fn await_node(&self, name: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("the right status of {name}"), || {
            let printed = self.project.headrace(&["status", "flow.yaml", "--json"]).stdout;
            let status: Value = serde_json::from_str(&printed).ok()?;
            let nodes = status["nodes"].as_array()?;
            nodes.iter().find(|node| node["name"] == name && is_wanted(node)).cloned()
        })
    }

    /// How many records the table's source has read in this run, once the table has loaded.
    #[track_caller]
    fn records_read(&self) -> u64 {
        self.await_node("people", |node| node["table"]["loaded"] == true);
        self.await_node("log", |_| true)["received"]["records"].as_u64().unwrap()
    }

    /// The folders that hold rows or state.
    fn trees(&self) -> Vec<String> {
        self.project.list(".headrace/flow/state")
    }
}

fn person(id: &str, name: &str) -> Value {
    json!({"id": id, "name": name})
}

fn lines(people: &[&Value]) -> Vec<String> {
    people.iter().map(ToString::to_string).collect()
}
