//! Filters in the built plugin, compared with the real jq 1.8.

mod additions;
mod math;
mod random;
mod sizes;

use std::collections::HashMap;
use std::process::Command;

use headrace_tests::{Project, Running, cache, repository};
use serde_json::{Map, Value, json};

use super::Node;

/// A filter, and the JSON texts to run it on.
type Case = (String, Vec<String>);

/// What a filter does with one input.
#[derive(Debug, PartialEq)]
enum Outcome {
    /// The filter does not compile.
    Refused,
    Invalid,
    Outputs(Vec<String>),
}

/// Asserts that each filter gives what `oracle.py` says, and returns how many inputs gave any output.
#[track_caller]
fn agrees_with_the_oracle(cases: &[Case]) -> usize {
    let mut expected = ask_the_oracle(cases).into_iter();
    let (mut runnable, mut wanted) = (Vec::new(), Vec::new());
    for case @ (filter, inputs) in cases {
        let outcomes: Vec<_> = expected.by_ref().take(inputs.len()).collect();
        if outcomes.contains(&Outcome::Refused) {
            Node::new("jq", with(filter)).is_refused("is not a valid jq filter");
        } else {
            runnable.push(case.clone());
            wanted.extend(outcomes);
        }
    }
    let found: Vec<_> = runnable.chunks(100).flat_map(run_in_one_flow).collect();

    assert_eq!(found.len(), wanted.len());
    let differences: Vec<_> = pairs(&runnable)
        .zip(found.iter().zip(&wanted))
        .filter(|(_, (found, expected))| found != expected)
        .map(|((filter, input), (found, expected))| {
            format!("{filter} on {input}\n  gave {found:?}\n  not  {expected:?}")
        })
        .collect();
    assert!(
        differences.is_empty(),
        "{} differ:\n{:.8000}",
        differences.len(),
        differences.join("\n")
    );
    found.iter().filter(|found| matches!(found, Outcome::Outputs(all) if !all.is_empty())).count()
}

fn pairs(cases: &[Case]) -> impl Iterator<Item = (&String, &String)> {
    cases.iter().flat_map(|(filter, inputs)| inputs.iter().map(move |input| (filter, input)))
}

fn ask_the_oracle(cases: &[Case]) -> Vec<Outcome> {
    let mut python = Command::new(cache().join("jq-oracle/bin/python"));
    python.arg(repository().join("tests/it/plugins/jq/oracle.py")).env("TZ", "UTC");
    let mut oracle = Running::start(&mut python);
    oracle.send(json!(Vec::from_iter(pairs(cases))).to_string());
    let answers: Vec<Value> = serde_json::from_str(&oracle.finish().succeeds().stdout).unwrap();
    let outcome = |answer: Value| match answer.as_str() {
        Some("refused") => Outcome::Refused,
        Some("invalid") => Outcome::Invalid,
        _ => Outcome::Outputs(serde_json::from_value(answer).unwrap()),
    };
    answers.into_iter().map(outcome).collect()
}

/// The properties of a node with this filter. A flow file would take `${` for the start of a variable.
fn with(filter: &str) -> Value {
    json!({"filter": filter.replace("${", "$${")})
}

/// Gives each filter a node and a file of its own, and returns the outcome for each input, in order.
fn run_in_one_flow(cases: &[Case]) -> Vec<Outcome> {
    let project = Project::new();
    let (mut sources, mut processors) = (Map::new(), Map::new());
    for (index, (filter, inputs)) in cases.iter().enumerate() {
        let name = format!("in-{index}");
        project.write_lines(&name, inputs);
        let node = json!({"from": name, "plugin": "jq", "with": with(filter)});
        processors.insert(format!("jq-{index}"), node);
        sources.insert(name.clone(), json!({"file": {"path": name}}));
    }
    let all = json!({"from": Vec::from_iter(processors.keys()), "file": {"path": "all", "format": "envelope"}});
    let flow = json!({"sources": sources, "processors": processors, "sinks": {"all": all}, "failures": "all"});
    project.flow(&format!("{flow:#}")).run().succeeds();

    let mut outcomes: HashMap<String, Outcome> = HashMap::new();
    for record in project.json_lines("all") {
        let attribute = |name| record["attributes"][name].as_str();
        let origin =
            format!("{}:{}", attribute("filename").unwrap(), attribute("file.line").unwrap());
        let outcome = outcomes.entry(origin).or_insert(Outcome::Outputs(Vec::new()));
        match (attribute("error.kind"), &mut *outcome) {
            (Some("invalid"), Outcome::Outputs(all)) if all.is_empty() => {
                *outcome = Outcome::Invalid
            }
            (None, Outcome::Outputs(all)) => {
                all.push(record["content"].as_str().unwrap().to_owned())
            }
            _ => panic!("{record} after {outcome:?}"),
        }
    }
    let origins = cases.iter().enumerate().flat_map(|(index, (_, inputs))| {
        (1..=inputs.len()).map(move |line| format!("in-{index}:{line}"))
    });
    origins.map(|origin| outcomes.remove(&origin).unwrap_or(Outcome::Outputs(Vec::new()))).collect()
}

fn case(filter: &str, inputs: impl IntoIterator<Item: Into<Value>>) -> Case {
    (filter.to_owned(), inputs.into_iter().map(|input| input.into().to_string()).collect())
}

/// Each line of everyday.txt is `FILTER @@ INPUT`.
#[test]
fn everyday_filters_give_what_jq_gives() {
    let lines = include_str!("everyday.txt").lines().map(|line| line.split_once(" @@ ").unwrap());
    let cases: Vec<_> =
        lines.map(|(filter, input)| (filter.to_owned(), vec![input.to_owned()])).collect();
    assert!(agrees_with_the_oracle(&cases) > 180);
}

/// jq leaves sorting to the C library, and NaN is less than itself.
#[test]
fn sorting_keeps_the_order_of_nans() {
    let filter = "sort_by(tonumber? // nan), group_by([tonumber? // nan, length])";
    let texts = json!(["a", "3", "bb", "c", "1", "d", "eee", "f", "2", "g"]);
    assert_eq!(agrees_with_the_oracle(&[case(filter, [texts])]), 1);
}

#[test]
fn a_filter_that_needs_more_inputs_or_files_is_refused() {
    for (filter, message) in [
        ("[., input]", "input/0 is not defined"),
        ("input_line_number", "input_line_number/0 is not defined"),
        ("$ARGS", "$ARGS is not defined"),
        (r#"include "a"; ."#, "modules cannot be imported"),
    ] {
        Node::new("jq", json!({"filter": filter})).is_refused(message);
    }
}

#[test]
fn every_plugin_that_takes_a_filter_runs_the_same_jq() {
    let records = [r#"{"n":"7"}"#, r#"{"n":""}"#, r#"{"n":"1 250"}"#];
    let route = Node::new("route", json!({"routes": {"small": ".n | tonumber | IN(1, 7)"}}));
    let dedupe = Node::new("dedupe", json!({"key": ".n | tonumber"}));
    for (node, relationships) in
        [(route, ["small", "unmatched"]), (dedupe, ["success", "duplicate"])]
    {
        let outputs = node.relationships(&relationships).run(records);
        assert_eq!(outputs.contents(relationships[0]), json!([records[0]]));
        outputs.failed(&[("invalid", "cannot be parsed as a number"); 2]);
    }
}
