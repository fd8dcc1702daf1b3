//! What `dedupe` takes for the same key, when a key has several parts.

use std::process::Command;

use headrace_tests::repository;
use serde_json::json;

use super::Node;

fn dedupe(key: &str) -> Node {
    Node::new("dedupe", json!({"key": key, "window": "100y"}))
        .relationships(&["success", "duplicate"])
}

#[test]
fn a_key_of_nothing_but_nulls_is_invalid_and_the_order_of_members_does_not_matter() {
    let records = [
        r#"{"userId": "u1", "date": "2024-06-01"}"#,
        r#"{"userId": "u2", "user": {"org": null}}"#,
        r#"{"user": {"org": 1, "n": [{"b": 1, "a": 2}]}, "day": 5}"#,
        r#"{"user": {"n": [{"a": 2, "b": 1}], "org": 1}, "day": 5}"#,
        r#"{"day": 5}"#,
    ];
    for key in ["[.user, .day]", "{user, day}", "[.user, .day] | reverse"] {
        let outputs = dedupe(key).run(records);
        assert_eq!(outputs.contents("success"), json!([records[2], records[4]]), "{key}");
        assert_eq!(outputs.contents("duplicate"), json!([records[3]]), "{key}");
        outputs.failed(&[("invalid", "nothing but nulls"); 2]);
    }
}

#[test]
fn a_key_is_the_same_whichever_path_finds_it() {
    // Comparing two arrays is too hard for the fast path.
    let records = [r#"{"id": 1e3, "a": 1, "b": 1}"#, r#"{"id": 1e3, "a": [], "b": []}"#];
    let outputs = dedupe("select(.a == .b).id").run(records);
    assert_eq!(outputs.contents("duplicate"), json!([records[1]]));
}

/// The fixture is the data directory of release 0.1.0 after it had run this node on the first four records.
#[test]
fn keys_that_the_first_release_stored_still_match() {
    let long = format!(r#"{{"id": {{"z": "{}", "a": 1}}}}"#, "k".repeat(300));
    let records = [
        r#"{"id": {"z": 1, "a": 2}}"#,
        r#"{"id": [1e3, 0.0000001]}"#,
        r#"{"id": "é\u0041"}"#,
        &long,
        r#"{"id": 1}"#,
    ];
    let fixture = repository().join("tests/it/plugins/dedupe-0.1.0.tar.gz");
    // The second filter gives the same keys, but is too hard for the fast path.
    for key in [".id", ".id as $id | $id"] {
        let project = dedupe(key).project(records);
        let mut tar = Command::new("tar");
        assert!(
            tar.arg("-xzf").arg(&fixture).current_dir(project.root()).status().unwrap().success()
        );
        project.run().succeeds();
        let count = |name| project.lines(name).len();
        assert_eq!((count("duplicate.jsonl"), count("success.jsonl")), (4, 1), "{key}");
    }
}
