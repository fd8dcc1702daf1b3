//! The flow on files.

use headrace_tests::Project;
use serde_json::{Value, json};

use super::flow::flow;
use super::input::{Input, Layout};
use super::rows::{Expected, Repeats, Row};
use super::seed;

const THREE: [&str; 3] = ["a", "b", "c"];
const ONE_EMPTY: Layout = Layout { orders: &[0, 0, 0, 2], payments: &[0, 2, 2] };

#[test]
fn one_file() {
    let (project, expected) =
        prepare(seed(1), &["a"], &Layout { orders: &[0], payments: &[0] }, |_| {});
    project.run().succeeds();
    expected.assert_matches(&rows(&project), Repeats::Forbidden);
}

#[test]
fn two_files_and_an_empty_one() {
    let (project, expected) = prepare(seed(2), &THREE, &ONE_EMPTY, |_| {});
    // The second run has nothing to read, and must not close any window again.
    for _ in 0..2 {
        project.run().succeeds();
        expected.assert_matches(&rows(&project), Repeats::Forbidden);
    }
}

#[test]
fn two_files_with_little_room_and_kills() {
    let (project, expected) = prepare(seed(8), &THREE, &ONE_EMPTY, |flow| {
        flow["in-flight"] = json!("256KiB");
        flow["defaults"] = json!({"queue": {"records": 20}});
    });
    for lines in [1000, 3000] {
        let mut running = project.start();
        running.wait_until("part of the output", || project.lines("out.jsonl").len() >= lines);
        running.kill();
    }
    project.run().succeeds();
    expected.assert_matches(&rows(&project), Repeats::Allowed);
}

/// Writes the flow and its input. Each of `sources` reads one lane's file.
fn prepare(
    seed: u64,
    sources: &[&str],
    layout: &Layout,
    adjust: fn(&mut Value),
) -> (Project, Expected) {
    let (project, input) = (Project::new(), Input::new(seed, layout));
    // A lane with something left to read is never idle, however short `idle` is.
    let mut flow = flow("kinds.order", "kinds.payment", "1ms");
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
    adjust(&mut flow);
    let expected = input.expected(project.flow(&format!("{flow:#}")));
    (project, expected)
}

fn rows(project: &Project) -> Vec<Row> {
    let envelopes = ["out.jsonl", "dead.jsonl"].map(|name| project.json_lines(name));
    envelopes.iter().flatten().map(row).collect()
}

fn row(envelope: &Value) -> Row {
    let output = match envelope["attributes"]["error.processor"].as_str() {
        Some(node) if envelope["headers"][0].is_null() => format!("{node}.failure"),
        _ => envelope["headers"][0]["value"].as_str().unwrap().to_owned(),
    };
    let content = envelope["content"].as_str().unwrap();
    Row::new(&output, envelope["key"].as_str(), envelope["timestamp"].as_i64(), content)
}
