//! The examples that are built from source, run as their flow files say.

use std::fs;
use std::net::TcpListener;

use headrace_tests::{Project, Running, free_port, repository};
use serde_json::{Value, json};

use super::conformance::serve;
use super::{build, copy_sources, lend_tools, patiently};

fn example(name: &str) -> Project {
    let project = Project::new();
    copy_sources(&repository().join("examples").join(name), project.root());
    project
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn one_flow_chains_five_languages() {
    let project = example("five-languages");
    for (step, language) in
        [("mask", "c"), ("parse", "go"), ("locate", "python"), ("route", "js"), ("count", "rust")]
    {
        lend_tools(language, &project.path(step));
        build(&project.path(step)).succeeds();
    }
    let visit = |network: &str, path: &str, query: Value, visit: u32| json!({"network": network, "method": "GET", "status": 200, "path": path, "query": query, "visit": visit});
    assert_eq!(
        json_lines(&patiently(project.root(), &["run", "flow.yaml"]).succeeds().stdout),
        [
            visit("203.0.113.0", "/docs/café", json!({"lang": "fr"}), 1),
            visit("203.0.113.0", "/docs/café", json!({}), 2),
            visit("192.0.2.0", "/", json!({}), 1),
        ]
    );
    let trouble = project.read("trouble.jsonl");
    assert_eq!(trouble.lines().count(), 2, "{trouble}");
    assert!(trouble.contains("/orders") && trouble.contains("this line is damaged"), "{trouble}");
}

#[test]
fn enrichment_waits_while_the_service_is_down() {
    let project = example("enrich");
    lend_tools("python", project.root());
    build(project.root()).succeeds();
    patiently(project.root(), &["check", "flow.yaml"]).succeeds();

    let address = format!("127.0.0.1:{}", free_port());
    // With one attempt, an order that was blamed for the outage would fail at once.
    project.append("flow.yaml", "defaults: {attempts: 1}\n");
    let mut running = Running::start(
        project.command(&["run", "flow.yaml"]).env("SERVICE", format!("http://{address}")),
    );
    running.wait_for_log("the service is down");
    assert_eq!(running.stdout(), "");

    serve(TcpListener::bind(address).unwrap(), |_, path, _| {
        let user = fs::read_to_string(repository().join(format!("examples/enrich/service{path}")));
        Some(user.map_or((404, String::new()), |user| (200, user)))
    });
    let mut orders = json_lines(&running.finish().succeeds().stdout);
    orders.sort_by_key(|order| order["id"].as_u64());
    let ada = json!({"name": "Ada Lovelace", "country": "GB"});
    assert_eq!(
        orders,
        [
            json!({"id": 101, "user": ada}),
            json!({"id": 102, "user": {"name": "Émilie du Châtelet", "country": "FR"}}),
            json!({"id": 103, "user": 9}),
            json!({"id": 104, "user": ada}),
        ]
    );
}
