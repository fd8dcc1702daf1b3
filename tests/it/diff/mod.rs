//! `headrace diff`, on a running flow and on a file.

mod exports;
mod files;
mod live;
mod tapped;

use headrace_tests::{Finished, Project, Running};
use serde_json::{Value, json};

/// Writes the date as year, month and day, which the input has as day, month and year.
const DATES: &str = r#"plugin: jq, with: {filter: '{id, due: {date: (.date | split("/") | "\(.[2])-\(.[1])-\(.[0])")}}'}"#;
/// The same, with the day and the month swapped.
const SWAPPED: &str =
    r#"filter={id, due: {date: (.date | split("/") | "\(.[2])-\(.[0])-\(.[1])")}}"#;

/// A flow from standard input to `out.txt`, through a processor `work` with these keys.
fn flow(processor: &str) -> Project {
    Project::with_flow(&format!(
        "
        sources:
          input: {{file: {{path: '-'}}}}
        processors:
          work: {{from: input, {processor}}}
        sinks:
          output: {{from: work, file: {{path: out.txt}}}}
        "
    ))
}

/// Twelve orders of March, of which only the third is the same with its day and month swapped.
fn orders() -> Vec<String> {
    (1..=12)
        .map(|day| json!({"id": day, "date": format!("{day:02}/03/2026")}).to_string())
        .collect()
}

fn text(lines: &[String]) -> String {
    lines.iter().map(|line| format!("{line}\n")).collect()
}

fn start(project: &Project) -> Running {
    await_socket(project, project.start())
}

fn await_socket(project: &Project, mut host: Running) -> Running {
    host.wait_until("the control socket", || project.exists(".headrace/flow/control/socket"));
    host
}

/// Starts a diff of `work`, and waits until it is shown the node's sessions.
fn begin_diff(project: &Project, args: &[&str]) -> Running {
    let mut diff = project.spawn(&[&["diff", "flow.yaml", "work"], args].concat());
    diff.wait_for_log("comparing the records of work");
    diff
}

/// A diff of `work` on these lines.
fn diff_file(project: &Project, lines: &[String], args: &[&str]) -> Finished {
    project.write_lines("in.txt", lines);
    project.headrace(&[&["diff", "flow.yaml", "work", "--input", "in.txt"], args].concat())
}

#[track_caller]
fn report(finished: &Finished) -> Value {
    serde_json::from_str(&finished.stdout).unwrap_or_else(|error| panic!("{error}{finished}"))
}

/// How many were the same, different and failed.
#[track_caller]
fn counts(report: &Value) -> [u64; 3] {
    ["same", "different", "failed"].map(|name| report[name].as_u64().unwrap())
}

fn paths(report: &Value) -> Vec<&str> {
    let groups = report["differences"].as_array().unwrap();
    groups.iter().map(|group| group["path"].as_str().unwrap()).collect()
}

/// Sales of two countries, five seconds apart, of which every fiftieth comes too late.
fn sales(numbers: std::ops::Range<u64>) -> Vec<String> {
    let sale = |number: u64| {
        let delay = if number % 50 == 49 { 200_000 } else { 0 };
        let at = 1_700_000_040_000 + number * 5000 - delay;
        json!({"country": (["DE", "FR"][number as usize % 2]), "cents": number, "at": at})
            .to_string()
    };
    numbers.map(sale).collect()
}

const WINDOW: &str = "plugin: window, partition-by: .country, drop: [late], \
    event-time: {from: .at, grace: 0s, idle: 1h}, with: {size: 1m, values: {cents: sum(.cents)}}";
