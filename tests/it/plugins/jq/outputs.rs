//! What tells apart several outputs of one record.

use headrace_tests::Project;
use serde_json::json;

use super::Node;

#[test]
fn several_outputs_are_fragments_and_an_only_output_is_not() {
    let outputs = Node::new("jq", json!({"filter": ".[]"})).run(["[1,2]", "[3]", "[4,5]"]);
    let column = |name| outputs.column("success", &format!("/attributes/fragment.{name}"));
    assert_eq!(column("index"), json!(["0", "1", null, "0", "1"]));
    assert_eq!(column("count"), json!(["2", "2", null, "2", "2"]));
    let ids = column("identifier");
    assert!(ids[0] == ids[1] && ids[2].is_null() && ids[3] == ids[4] && ids[0] != ids[3], "{ids}");
}

#[test]
fn the_outputs_of_a_fragment_keep_its_attributes_and_are_numbered_within_it() {
    let node = Node::new("jq", json!({"filter": ".[]"}));
    let attributes = json!({"fragment.identifier": "a", "fragment.index": "7"});
    let once = node.run([json!({"content": "[[1],[2,3]]", "attributes": attributes})]);
    let twice = node.run(once.records("success"));
    let column = |name| twice.column("success", &format!("/attributes/fragment.{name}"));
    assert_eq!(column("identifier"), json!(["a", "a", "a"]));
    assert_eq!(column("index"), json!(["7", "7", "7"]));
    assert_eq!(column("output"), json!(["0", "1.0", "1.1"]));
}

#[test]
fn the_outputs_of_merged_fragments_are_numbered_anew() {
    let merged = json!({"content": "[1,2]", "attributes": {"fragment.identifier": "a"}});
    let outputs = Node::new("jq", json!({"filter": ".[]"})).run([merged]);
    assert_eq!(outputs.column("success", "/attributes/fragment.identifier"), json!(["a", "a"]));
    assert_eq!(outputs.column("success", "/attributes/fragment.index"), json!(["0", "1"]));
}

#[test]
fn one_output_does_not_replace_the_file_of_another() {
    let project = Project::with_flow(
        "sources: {input: {file: {path: list.json, format: whole}}}
processors: {each: {from: input, plugin: jq, with: {filter: '.[]'}}}
sinks:
  output: {from: each, file: {path: out, format: whole, on-conflict: replace}}
  refused: {from: output.failure, file: {path: refused.jsonl}}",
    );
    project.write("list.json", "[1, 2, 3]").run().succeeds();
    assert_eq!(project.read("out/list.json"), "1");
    assert_eq!(project.json_lines("refused.jsonl"), [2, 3]);
}
