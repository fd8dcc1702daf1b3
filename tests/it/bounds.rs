//! The budget and the bounds of queues, while nothing gets through.

use headrace_tests::Project;
use serde_json::Value;

const MIB: u64 = 1024 * 1024;

/// Waits until the status of the node with this name is as wanted, and returns it.
#[track_caller]
fn await_node(project: &Project, name: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    headrace_tests::wait_for(&format!("the right status of {name}"), || {
        let status = project.headrace(&["status", "flow.yaml", "--json"]).stdout;
        let status: Value = serde_json::from_str(&status).ok()?;
        let mut nodes = status["nodes"].as_array()?.iter();
        nodes.find(|node| node["name"] == name && is_wanted(node)).cloned()
    })
}

#[test]
fn transient_records_stay_within_twice_the_budget() {
    const BUDGET: u64 = 32 * MIB;
    let project = Project::with_flow(&format!(
        "
        in-flight: {BUDGET} B
        sources:
          input: {{file: {{path: 'in/*', follow: true}}}}
        processors:
          fault: {{from: input, plugin: fault, with: {{action: transient}}, penalty: 1h}}
        sinks:
          output: {{from: fault, file: {{path: out.txt}}}}
        "
    ));
    // The plugin is compiled beforehand, since that takes more memory than any record here.
    project.write("in/first", "record\n").headrace(&["check", "flow.yaml"]).succeeds();
    let mut run = project.start();
    run.wait_for_log("transient");
    let idle = run.rss();

    project.write_lines("many", (0..400_000).map(|number| format!("{number:020}")));
    project.rename("many", "in/many");
    await_node(&project, "fault", |node| {
        let queue = &node["queue"];
        queue["penalized"] == queue["records"] && queue["bytes"].as_u64() > Some(BUDGET * 3 / 4)
    });
    let grown = run.rss().saturating_sub(idle);
    assert!(grown < 2 * BUDGET, "{} MiB", grown / MIB);
}

#[test]
fn a_sink_that_is_down_or_refuses_everything_keeps_its_bound() {
    let down = "sql: {url: 'sqlite:out.db', table: missing}";
    let refusing = "file: {path: out, format: whole, name: '{{missing}}'}";
    for (connector, tries, enough) in [(down, "yields", 100), (refusing, "penalties", 5000)] {
        let project = Project::with_flow(&format!(
            "
            sources:
              input: {{file: {{path: in.txt}}}}
            sinks:
              output:
                from: input
                {connector}
                queue: {{records: 50}}
                hold: all
                penalty: 1ms
                yield: 1ms
            "
        ));
        let _run = project.write_lines("in.txt", vec!["{}"; 20_000]).start();
        await_node(&project, "output", |node| node[tries].as_u64() > Some(enough));
        let source = await_node(&project, "input", |_| true);
        let read = source["received"]["records"].as_u64().unwrap();
        assert!(read <= 150, "{read} records were read for {connector}");
    }
}
