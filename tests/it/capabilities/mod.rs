//! What a plugin can reach, spend and say. All that it reaches for is the test's own.

mod bounds;
mod files;
mod http;
mod identity;
mod server;
mod text;

use std::process::Command;

use headrace_tests::{Finished, Project, Running};

fn run_command(project: &Project) -> Command {
    project.command(&["run", "flow.yaml"])
}

/// Runs the probe's flow over these orders.
fn obey_with(command: &mut Command, orders: &[impl AsRef<str>]) -> Finished {
    let mut run = Running::start(command);
    orders.iter().for_each(|order| _ = run.send(format!("{}\n", order.as_ref())));
    run.finish().succeeds()
}

fn obey(project: &Project, orders: &[impl AsRef<str>]) -> Finished {
    obey_with(&mut run_command(project), orders)
}

/// Gives each order, and expects its answer to start with the text beside it.
#[track_caller]
fn expect(project: &Project, cases: &[(impl AsRef<str>, &str)]) -> Finished {
    let run = obey(project, &cases.iter().map(|(order, _)| order).collect::<Vec<_>>());
    let answers = project.lines("out");
    assert_eq!(answers.len(), cases.len(), "{answers:?}{run}");
    for (answer, (order, expected)) in answers.iter().zip(cases) {
        assert!(answer.starts_with(expected), "{}: {answer:?}, not {expected:?}", order.as_ref());
    }
    run
}

/// The content, `error.kind` and `error.message` of each failed record.
fn failures(project: &Project) -> Vec<[String; 3]> {
    let parts = |record: serde_json::Value| {
        let error = &record["attributes"];
        [&record["content"], &error["error.kind"], &error["error.message"]]
            .map(|part| part.as_str().unwrap().to_owned())
    };
    project.json_lines("dead").into_iter().map(parts).collect()
}
