//! Confluent's Python serializers and a stand-in for its registry, which tests/formats/clients.py runs.

use std::process::Command;

use headrace_tests::{Running, cache, repository};
use serde_json::{Value, json};

use crate::plugins::Node;

pub struct Confluent {
    process: Running,
    url: Value,
    answers: usize,
}

impl Confluent {
    pub fn start() -> Self {
        let python = cache().join("formats/bin/python");
        assert!(python.exists(), "run scripts/setup.d/formats");
        let mut command = Command::new(python);
        command.arg(repository().join("tests/formats/clients.py"));
        command
            .env("PYTHONPYCACHEPREFIX", cache().join("formats/bytecode"))
            .env("NO_PROXY", "127.0.0.1");
        let mut confluent =
            Self { process: Running::start(&mut command), url: Value::Null, answers: 0 };
        confluent.url = confluent.next_answer();
        confluent
    }

    /// Calls a function of clients.py with these keyword arguments.
    #[track_caller]
    pub fn call(&mut self, function: &str, arguments: Value) -> Value {
        self.process.send(format!("{}\n", json!([function, arguments])));
        self.next_answer()
    }

    /// A node that uses the registry.
    pub fn node(&self, plugin: &str, mut with: Value) -> Node {
        with["registry"] = self.url.clone();
        Node::new(plugin, with).set("allow", json!({"http": [self.url]}))
    }

    #[track_caller]
    fn next_answer(&mut self) -> Value {
        let line = headrace_tests::wait_for("an answer from Confluent's clients", || {
            assert!(self.process.is_running(), "Confluent's clients have failed");
            let output = self.process.stdout();
            output
                .split_inclusive('\n')
                .nth(self.answers)
                .filter(|it| it.ends_with('\n'))
                .map(str::to_owned)
        });
        self.answers += 1;
        line.parse().unwrap()
    }
}

/// The schema of an Avro record whose fields have these names and types.
pub fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    let fields = fields.iter().map(|(name, schema)| json!({"name": name, "type": schema}));
    json!({"type": "record", "name": name, "fields": Value::from_iter(fields)})
}
