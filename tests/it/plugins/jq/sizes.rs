//! Records so large that quadratic work would take minutes, and so meet the node's time limit.

use serde_json::{Map, json};

use super::Node;

fn node(filter: &str) -> Node {
    let limits = json!({"time": "60s", "memory": "1GiB"});
    Node::new("jq", json!({"filter": filter})).set("limits", limits).set("attempts", json!(1))
}

#[test]
fn very_many_headers_attributes_and_members_take_linear_time() {
    let names = || (0..200_000).map(|index| format!("name-{index}"));
    let object: Map<_, _> = names().map(|name| (name, json!("v"))).collect();
    let headers: Vec<_> =
        names().chain(["name-7".into()]).map(|name| json!({"name": name, "value": "v"})).collect();
    let record =
        json!({"content": json!(object).to_string(), "attributes": object, "headers": headers});
    let outputs = node(r#"[$headers, . + . | length] + [$attributes["name-7"]]"#).run([record]);
    assert_eq!(outputs.failed(&[]).contents("success"), json!([r#"[200000,200000,"v"]"#]));
}

#[test]
fn very_many_matches_in_one_text_take_linear_time() {
    let text = json!("wörd ".repeat(100_000)).to_string();
    let filter = r#"[gsub("\\s"; "--"), ([splits(" ")] | join(",")) | length]"#;
    assert_eq!(
        node(filter).run([text]).failed(&[]).contents("success"),
        json!(["[600000,500000]"])
    );
}
