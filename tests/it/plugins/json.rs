//! `jq`, `route`, `dedupe` and `validate`, and the example that counts.

use headrace_tests::{Project, repository};
use serde_json::{Value, json};

use super::{Node, tombstone};

#[test]
fn jq_transforms_drops_splits_and_fails_records_one_by_one() {
    let outputs =
        Node::new("jq", json!({"filter": ".items[] | select(.n > 0) | {n, twice: (.n * 2)}"})).run(
            [
                json!(r#"{"items": [{"n": 9007199254740993}, {"n": 0}, {"n": 1.50}]}"#),
                json!(r#"{"items": []}"#),
                json!(r#"{"items": [{"n": 1}, 5]}"#),
                tombstone("gone"),
                json!(r#"{"items": "#),
                json!(r#"{"items": [{"n": 2}]}"#),
            ],
        );
    let big = r#"{"n":9007199254740993,"twice":18014398509481986}"#;
    assert_eq!(
        outputs.contents("success"),
        json!([big, r#"{"n":1.50,"twice":3}"#, null, r#"{"n":2,"twice":4}"#])
    );
    outputs.failed(&[
        ("invalid", r#"Cannot index number with string ("n")"#),
        ("invalid", "not JSON: the text ends early"),
    ]);
}

#[test]
fn jq_reads_and_sets_the_key_timestamp_headers_and_attributes() {
    let with = json!({
        "filter": "{id, was: [$key, $timestamp, $headers, $attributes.colour]}",
        "key": ".id",
        "timestamp": "$timestamp + 1",
        "headers": {"trace": "$input.trace", "secret": "null"},
        "attributes": {"colour": "null", "size": ".was | length", "kept": "empty"},
    });
    let header = |name, value: Value| json!({"name": name, "value": value});
    let outputs = Node::new("jq", with).run([json!({
        "content": r#"{"id": 7, "trace": "new"}"#,
        "key": "old",
        "timestamp": 1700000000000u64,
        "attributes": {"colour": "red", "kept": "yes"},
        "headers": [header("trace", json!("a")), header("flag", Value::Null), header("trace", json!("b")), header("secret", json!("s"))],
    })]);
    let output = &outputs.failed(&[]).records("success")[0];
    assert_eq!(
        output["content"],
        r#"{"id":7,"was":["old",1700000000000,{"trace":"b","flag":null,"secret":"s"},"red"]}"#
    );
    assert_eq!((&output["key"], &output["timestamp"]), (&json!("7"), &json!(1700000000001u64)));
    assert_eq!(
        output["headers"],
        json!([header("flag", Value::Null), header("trace", json!("new"))])
    );
    let attributes = ["colour", "size", "kept"].map(|name| output["attributes"][name].as_str());
    assert_eq!(attributes, [None, Some("4"), Some("yes")]);
}

#[test]
fn jq_makes_tombstones_and_can_ask_to_see_them() {
    let filter = r#"if . == null then "deleted \($key)" elif .gone then tombstone end"#;
    let with = json!({"filter": filter, "key": "$input.id // $key", "tombstones": "filter", "output": "text"});
    let outputs = Node::new("jq", with).run([
        json!(r#"{"id":"a","gone":true}"#),
        tombstone("b"),
        json!("{}"),
    ]);
    assert_eq!(outputs.contents("success"), json!([null, "deleted b", "{}"]));
    assert_eq!(outputs.column("success", "/key"), json!(["a", "b", null]));
}

#[test]
fn jq_without_a_filter_keeps_content_that_is_not_json() {
    let record = json!({"content_base64": "/wD+", "key_base64": "/w=="});
    let outputs = Node::new("jq", json!({"input": "text", "key": r#"$key + "!""#})).run([record]);
    assert_eq!(outputs.column("success", "/content_base64"), json!(["/wD+"]));
    assert_eq!(outputs.column("success", "/key_base64"), json!(["/yE="]));
}

#[test]
fn jq_reads_and_writes_content_of_several_megabytes() {
    let long = "x".repeat(5 << 20);
    let outputs = Node::new("jq", json!({"filter": "[.text]"}))
        .run([json!({"text": long}).to_string(), "{}".into()]);
    assert!(outputs.contents("success") == json!([json!([long]).to_string(), "[null]"]));
}

#[test]
fn a_bad_filter_is_refused_with_its_property_and_place() {
    Node::new("jq", json!({"attributes": {"size": ". | lenght"}})).is_refused(
        "`attributes.size` is not a valid jq filter: lenght/0 is not defined at character 5",
    );
    Node::new("jq", json!({})).is_refused("nothing to do");
    Node::new("route", json!({"routes": {"failure": "true"}})).is_refused("cannot name `failure`");
}

#[test]
fn route_takes_the_first_match_or_all_of_them() {
    let records = || {
        [
            json!(r#"{"n": 500}"#),
            json!(r#"{"n": 5}"#),
            json!(r#"{"n": 0}"#),
            tombstone("k"),
            json!("7"),
        ]
    };
    let route = |matches| {
        let routes = json!({"large": ".n > 100", "any": ".n > 0"});
        let node = Node::new("route", json!({"routes": routes, "match": matches}));
        node.relationships(&["large", "any", "unmatched"]).run(records())
    };
    let (first, all) = (route("first"), route("all"));
    assert_eq!(first.contents("large"), json!([r#"{"n": 500}"#]));
    assert_eq!(first.contents("any"), json!([r#"{"n": 5}"#]));
    assert_eq!(first.contents("unmatched"), json!([r#"{"n": 0}"#, null]));
    assert_eq!(all.contents("any"), json!([r#"{"n": 500}"#, r#"{"n": 5}"#]));
    all.failed(&[("invalid", "route large: Cannot index number")]);
}

#[test]
fn dedupe_compares_keys_exactly_and_remembers_them_between_runs() {
    let node = Node::new("dedupe", json!({"key": ".id"})).relationships(&["success", "duplicate"]);
    let long = |end| format!(r#""{}{end}""#, "k".repeat(5000));
    let ids = [
        "9007199254740992",
        "9007199254740993",
        "1",
        r#""1""#,
        &long(1),
        &long(2),
        "1",
        &long(2),
        "null",
    ];
    let records = ids.map(|id| json!(format!(r#"{{"id":{id}}}"#)));
    let outputs = node.run([&[tombstone("k"), tombstone("k")], &records[..]].concat());
    assert_eq!(
        outputs.contents("success"),
        json!([&[Value::Null, Value::Null], &records[..6]].concat())
    );
    assert_eq!(outputs.contents("duplicate"), json!(records[6..8]));
    outputs.failed(&[("invalid", "key is null or missing")]);

    outputs
        .project
        .append("input.jsonl", format!("{}\n", json!({"content": records[0]})))
        .run()
        .succeeds();
    assert_eq!(outputs.contents("duplicate")[2], records[0]);
}

#[test]
fn dedupe_forgets_a_key_after_its_window() {
    let node = Node::new("dedupe", json!({"key": ".", "window": "1ms"}))
        .relationships(&["success", "duplicate"]);
    let outputs = node.run(["1"]);
    outputs.project.append("input.jsonl", "{\"content\": \"1\"}\n").run().succeeds();
    assert_eq!(outputs.contents("success"), json!(["1", "1"]));
}

#[test]
fn validate_passes_bytes_unchanged_and_names_the_failing_path() {
    let schema = json!({"required": ["id"], "properties": {
        "id": {"maximum": 9007199254740992u64},
        "lines": {"items": {"properties": {"price": {"multipleOf": 0.01}, "day": {"format": "date"}}}},
    }});
    let good = r#"{ "id": 9007199254740992, "lines": [{"price": 19.990, "day": "2024-02-29"}] }"#;
    let bad = [
        r#"{"id": 9007199254740993}"#,
        r#"{"id": 1, "lines": [{}, {"day": "2023-02-29"}]}"#,
        "{}",
        "{",
    ];
    let from_windows = "\u{feff}{\"id\": 1}\r\n";
    for schema in [schema.clone(), schema.to_string().into()] {
        let outputs = Node::new("validate", json!({"schema": schema}))
            .run([good, from_windows].into_iter().chain(bad));
        assert_eq!(outputs.contents("success"), json!([good, from_windows]));
        let messages = [
            "/id: 9007199254740993",
            "/lines/1/day: ",
            r#""id" is a required"#,
            "not the expected JSON",
        ];
        outputs.failed(&messages.map(|message| ("invalid", message)));
    }
    Node::new("validate", json!({"schema": {"type": "text"}}))
        .is_refused("not a valid JSON Schema: /type");
}

#[test]
fn the_count_example_counts_by_key_and_minute() {
    let project = Project::new();
    for name in ["flow.yaml", "count.wasm", "clicks.jsonl"] {
        project.write(name, std::fs::read(repository().join("examples/count").join(name)).unwrap());
    }
    let printed = project.run().succeeds().stdout;
    let noon: i64 = 1709208000000;
    let expected = [
        json!({"minute": noon, "key": "/", "count": 3}),
        json!({"minute": noon, "key": "/pricing", "count": 1}),
        json!({"minute": noon + 60_000, "key": "/", "count": 1}),
        json!({"minute": noon + 60_000, "key": "/docs", "count": 2}),
    ];
    assert_eq!(
        Vec::from_iter(printed.lines().map(|line| line.parse::<Value>().unwrap())),
        expected
    );
}
