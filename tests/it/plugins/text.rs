//! `regex`, `split` and `merge`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Node, tombstone};

#[test]
fn regex_turns_named_groups_into_json() {
    let node =
        Node::new("regex", json!({"pattern": r"^(?<user>\S+) (?<code>\d+)(?: (?<note>.*))?$"}));
    let outputs = node.run([r#"zoë 007 said "hi""#, "ann 200", "nonsense"]);
    let expected = [
        r#"{"user":"zoë","code":"007","note":"said \"hi\""}"#,
        r#"{"user":"ann","code":"200","note":null}"#,
    ];
    assert_eq!(outputs.contents("success"), json!(expected));
    outputs.failed(&[("invalid", "does not match")]);
}

#[test]
fn regex_replaces_every_match_and_refuses_a_group_that_is_not_there() {
    let replace =
        |with| Node::new("regex", json!({"pattern": r"\d{4}-(?<end>\d{4})", "replace": with}));
    let outputs = replace("*-$end/$${1}x").run(["1111-2222 and 3333-4444", "none"]);
    assert_eq!(outputs.contents("success"), json!(["*-2222/2222x and *-4444/4444x", "none"]));
    replace("$1st").is_refused("names the group `1st`");
    Node::new("regex", json!({"pattern": "(a"})).is_refused("unclosed group");
    Node::new("regex", json!({"pattern": "(a)"})).is_refused("needs a named group");
}

#[test]
fn split_reads_lines_however_they_were_saved() {
    let utf16: Vec<u8> = "\u{feff}é\r\nb\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let utf16 = json!({"content_base64": BASE64_STANDARD.encode(utf16)});
    let outputs = Node::new("split", json!({})).run([
        json!("é\nb\n"),
        json!("\u{feff}é\r\n\r\n \nb"),
        utf16,
        json!(""),
    ]);
    assert_eq!(outputs.failed(&[]).contents("success"), json!(["é", "b"].repeat(3)));
    assert_eq!(
        outputs.column("success", "/attributes/fragment.index"),
        json!(["0", "1"].repeat(3))
    );
    assert_eq!(outputs.column("success", "/attributes/fragment.count"), json!(["2"].repeat(6)));
    let identifiers = outputs.column("success", "/attributes/fragment.identifier");
    assert!(identifiers[0] == identifiers[1] && identifiers[1] != identifiers[2]);
}

#[test]
fn split_cuts_at_a_delimiter_or_into_an_arrays_elements() {
    let outputs = Node::new("split", json!({"delimiter": "||"})).run(["a||||b|c||"]);
    assert_eq!(outputs.contents("success"), json!(["a", "", "b|c"]));

    let array = "[\n  {\"n\": 12345678901234567890.10},\n  \"x\"\n]";
    let outputs = Node::new("split", json!({"format": "json"})).run([array, "[]", "{}", "[1,"]);
    assert_eq!(outputs.contents("success"), json!([r#"{"n":12345678901234567890.10}"#, r#""x""#]));
    outputs.failed(&[("invalid", "not a JSON array"), ("invalid", "not JSON")]);
}

#[test]
fn a_wide_split_keeps_its_order_and_attributes() {
    let lines: Vec<_> = (0..20_000).map(|number| format!("{number:0100}")).collect();
    let outputs = Node::new("split", json!({})).run([lines.join("\n")]);
    assert!(outputs.contents("success") == json!(lines));
    let indexes = Value::from_iter((0..20_000).map(|index| index.to_string()));
    assert!(outputs.column("success", "/attributes/fragment.index") == indexes);
}

fn merge(with: Value, mut batch: Value) -> Node {
    batch["wait"] = json!("1h");
    Node::new("merge", with).set("batch", batch)
}

#[test]
fn merge_joins_lines_by_count_and_attribute() {
    let record = |number: u32| json!({"content": number.to_string(), "attributes": {"odd": (number % 2).to_string()}});
    let outputs = merge(json!({}), json!({"records": 3, "by": "odd"})).run((1..=7).map(record));
    let describe = |record: &Value| {
        json!([record["content"], record["attributes"]["odd"], record["attributes"]["merge.count"]])
    };
    let mut groups: Vec<_> = outputs.records("success").iter().map(describe).collect();
    groups.sort_by_key(Value::to_string);
    assert_eq!(
        json!(groups),
        json!([["1\n3\n5\n", "1", "3"], ["2\n4\n6\n", "0", "3"], ["7\n", "1", "1"]])
    );
}

#[test]
fn merge_gives_no_span_to_lines_from_two_generations_of_a_log() {
    let record = |(generation, line): (&str, &str)| {
        let attributes = json!({"file.generation": generation, "file.line": line});
        json!({"content": line, "attributes": attributes})
    };
    let lines = [("old", "7"), ("old", "8"), ("old", "9"), ("new", "1")];
    let outputs = merge(json!({}), json!({"records": 2})).run(lines.map(record));
    assert_eq!(outputs.contents("success"), json!(["7\n8\n", "9\n1\n"]));
    assert_eq!(outputs.column("success", "/attributes/merge.first"), json!(["7", null]));
    assert_eq!(outputs.column("success", "/attributes/merge.last"), json!(["8", null]));
}

#[test]
fn merge_adds_no_line_end_to_a_record_that_has_one() {
    let records = ["a\n", "b\r\n", "", "c"].map(|content| json!({"content": content}));
    let outputs = merge(json!({}), json!({"records": 4, "wait": "1m"})).run(records);
    assert_eq!(outputs.records("success")[0]["content"], "a\nb\r\n\nc\n");
}

#[test]
fn merge_ends_a_group_at_its_size_or_after_its_wait() {
    let outputs = merge(json!({}), json!({"bytes": "2000B"})).run(vec!["x".repeat(600); 10]);
    let sizes: Vec<_> = outputs
        .records("success")
        .iter()
        .map(|it| it["content"].as_str().unwrap().lines().count())
        .collect();
    assert!(
        sizes.iter().sum::<usize>() == 10 && sizes.iter().all(|&size| size <= 4) && sizes[0] > 1,
        "{sizes:?}"
    );

    let project = Node::new("merge", json!({})).project([""]);
    let mut run = project.flow(&project.read("flow.yaml").replace("input.jsonl", "-")).start();
    run.send("{\"content\": \"alone\"}\n")
        .wait_until("the group", || project.lines("success.jsonl").len() == 1);
    run.finish().succeeds();
}

#[test]
fn merge_fails_a_bad_record_alone_and_keeps_a_tombstone_in_its_place() {
    let records = [
        json!("{ \"n\": 1.10 }"),
        json!("oops"),
        json!("9007199254740993"),
        tombstone("k"),
        json!("3"),
    ];
    let outputs = merge(json!({"format": "json"}), json!({"records": 10})).run(records);
    assert_eq!(
        outputs.contents("success"),
        json!([r#"[{"n":1.10},9007199254740993]"#, null, "[3]"])
    );
    outputs.failed(&[("invalid", "not JSON")]);
}

#[test]
fn merge_writes_csv_whose_cells_stay_text() {
    let rows = [
        r#"{"id":"007","say":"a,\"b\"\n"}"#,
        "[]",
        r#"{"say":"=1+1","id":"-5","more":[1.0]}"#,
        r#"{"id":null}"#,
    ];
    let csv = |with| merge(with, json!({"records": 10})).run(rows);
    let outputs = csv(json!({"format": "csv"}));
    assert_eq!(
        outputs.contents("success"),
        json!(["id,say,more\n007,\"a,\"\"b\"\"\n\",\n-5,'=1+1,[1.0]\n,,\n"])
    );
    outputs.failed(&[("invalid", "not a JSON object")]);

    let outputs = csv(
        json!({"format": "csv", "columns": ["more", "say"], "delimiter": ";", "formulas": "keep"}),
    );
    assert_eq!(
        outputs.contents("success"),
        json!(["more;say\n;\"a,\"\"b\"\"\n\"\n[1.0];=1+1\n;\n"])
    );
}
