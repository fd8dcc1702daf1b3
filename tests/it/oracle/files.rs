//! The flow on files.

use headrace_tests::Project;
use serde_json::{Value, json};

use super::flow::flow;
use super::input::{Input, Layout};
use super::rows::{Repeats, Row};
use super::seed;

#[test]
fn one_file() {
    check(seed(1), &["a"], &Layout { orders: &[0], payments: &[0] });
}

#[test]
fn two_files_and_an_empty_one() {
    check(seed(2), &["a", "b", "c"], &Layout { orders: &[0, 0, 0, 2], payments: &[0, 2, 2] });
}

/// Each of `sources` reads one lane's file.
fn check(seed: u64, sources: &[&str], layout: &Layout) {
    let (project, input) = (Project::new(), Input::new(seed, layout));
    let mut flow = flow("kinds.order", "kinds.payment", "1000d");
    for (lane, source) in sources.iter().enumerate() {
        let path = format!("{source}.jsonl");
        let records = input.records.iter().filter(|record| record.lane == lane);
        project.write_lines(&path, records.map(|record| &record.content));
        flow["sources"][source] = json!({"file": {"path": path}});
    }
    let routes = json!({"order": r#".kind == "order""#, "payment": r#".kind == "payment""#});
    flow["processors"]["kinds"] = json!({"from": sources, "plugin": "route", "with": {"routes": routes}, "drop": "unmatched"});
    for sink in ["out", "dead"] {
        flow["sinks"][sink]["file"] =
            json!({"path": format!("{sink}.jsonl"), "format": "envelope"});
    }
    let expected = input.expected(project.flow(&format!("{flow:#}")));

    // The second run has nothing to read, and must not close any window again.
    for _ in 0..2 {
        project.run().succeeds();
        let envelopes =
            [project.json_lines("out.jsonl"), project.json_lines("dead.jsonl")].concat();
        expected.assert_matches(&Vec::from_iter(envelopes.iter().map(row)), Repeats::Forbidden);
    }
}

fn row(envelope: &Value) -> Row {
    let output = match envelope["attributes"]["error.processor"].as_str() {
        Some(node) if envelope["headers"][0].is_null() => format!("{node}.failure"),
        _ => envelope["headers"][0]["value"].as_str().unwrap().to_owned(),
    };
    let content = envelope["content"].as_str().unwrap();
    Row::new(&output, envelope["key"].as_str(), envelope["timestamp"].as_i64(), content)
}
