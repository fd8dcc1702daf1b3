//! The flow's `name`, which labels everything and moves nothing.

use headrace_tests::Project;
use serde_json::Value;

use super::Host;

const FLOW: &str = "
sources:
  input: {file: {path: in.txt}}
sinks:
  output: {from: input, file: {path: out.txt}}
";

#[test]
fn a_reload_renames_the_flow_in_the_log_the_metrics_and_the_status() {
    let project = Project::with_flow(&format!("name: orders{}", super::FLOW));
    let mut host = Host::start(&project);
    for (name, next) in [("orders", "name: shop.orders"), ("shop.orders", ""), ("flow", "")] {
        host.wait_for("status", |status| status["flow"] == name);
        let page = host.get("/metrics").body;
        for sample in page.lines().filter(|line| !line.starts_with('#')) {
            assert!(sample.contains(&format!(r#"{{flow="{name}""#)), "{sample}");
        }
        host.process.send("bad\n").wait_for_log(&format!(" flow={name}\n"));
        project.flow(&format!("{next}{}", super::FLOW));
    }
    assert_eq!(project.list(".headrace"), ["flow"]);
}

#[test]
fn a_renamed_flow_goes_on_from_the_same_data_directory() {
    let project = Project::with_flow(FLOW);
    project.write("in.txt", "1\n").run().succeeds();
    project.flow(&format!("name: orders{FLOW}")).append("in.txt", "2\n").run().succeeds();
    assert_eq!(project.lines("out.txt"), ["1", "2"]);
    assert_eq!(project.list(".headrace"), ["flow"]);
}

#[test]
fn every_line_of_a_json_log_has_the_name() {
    let project = Project::new();
    project.write("in.txt", "1\n");
    for (file, top, name) in [("a.yaml", "name: 2024", "2024"), ("a \"}.yaml", "", "a \"}")] {
        project.write(file, format!("{top}{FLOW}"));
        // A plugin's compiling would be logged before the flow has its name.
        project.headrace(&["check", file]).succeeds();
        let log = project.headrace(&["run", file, "--log-format", "json"]).succeeds().stderr;
        assert!(log.lines().count() >= 2, "{log}");
        for line in log.lines() {
            assert_eq!(serde_json::from_str::<Value>(line).unwrap()["flow"], name, "{line}");
        }
    }
}

#[test]
fn a_bad_name_is_refused_at_its_place() {
    for name in ["''", "a b", "../orders", &"a".repeat(101)] {
        let project = Project::with_flow(&format!("name: {name}{FLOW}"));
        let refusal = project.headrace(&["check", "flow.yaml"]).exits(2);
        refusal.says("cannot be a flow's name").says("flow.yaml:1:7");
    }
}
