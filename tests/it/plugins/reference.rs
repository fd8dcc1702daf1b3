//! `headrace plugins`, and the page that is made from it.

use std::fs;

use headrace_tests::{Project, repository};

fn page() -> String {
    fs::read_to_string(repository().join("docs/plugins.md")).unwrap()
}

#[test]
fn the_list_and_the_reference_page_are_current() {
    let project = Project::new();
    let list = project.headrace(&["plugins"]).succeeds().stdout;
    let names: Vec<_> = list.lines().map(|line| line.split_once("  ").unwrap().0).collect();
    assert_eq!(
        names.join(" "),
        "avro dedupe fault http join jq lookup merge poll protobuf regex route split validate window"
    );

    let printed = project.headrace(&["plugins", "--markdown"]).succeeds().stdout;
    assert!(printed == page(), "run `headrace plugins --markdown > docs/plugins.md`");
    assert!(!printed.contains("|  |\n"), "a property has no description");
}

#[test]
fn each_plugin_has_an_example_that_passes_the_check() {
    for section in page().split("\n## ").skip(1) {
        let example = section.split_once("```yaml\n").and_then(|(_, rest)| rest.split_once("```"));
        let example = example.unwrap_or_else(|| panic!("no example in {section}")).0;
        let input = "input: {file: {path: '-'}}";
        let (sources, inputs, from) = match section.lines().next().unwrap() {
            "join" => {
                ("orders: {file: {path: '-'}}, payments: {file: {path: '*.jsonl'}}", "", "node")
            }
            "poll" => (input, "", "[node, input]"),
            "route" => (input, "from: input", "[node.large, node.foreign]"),
            _ => (input, "from: input", "node"),
        };
        let flow = format!(
            "sources: {{{sources}, rows: {{file: {{path: rows}}}}}}\n\
             tables: {{customers: {{from: rows, key: .id}}}}\n\
             sinks: {{output: {{from: {from}, file: {{path: '-'}}}}}}\n\
             processors:\n  node:\n    {inputs}\n    {}",
            example.replace('\n', "\n    "),
        );
        Project::with_flow(&flow).headrace(&["check", "flow.yaml"]).succeeds();
    }
}
