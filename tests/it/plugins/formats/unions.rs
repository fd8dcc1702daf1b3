//! An Avro union keeps its branch and its digits, and a map its order.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::confluent::{Confluent, record};
use super::{binary, bytes};
use crate::plugins::{Node, Outputs};

const AMBIGUOUS: (&str, &str) = ("invalid", "fits several branches");
const MOVED: (&str, &str) = ("invalid", "may have been moved");

fn events() -> Value {
    json!([record("Opened", &[("id", json!("int"))]), record("Closed", &[("id", json!("int"))])])
}

fn unframed(to: &str, schema: &Value) -> Node {
    Node::new("avro", json!({"to": to, "framing": "none", "schema": schema}))
}

/// The first output, with its attributes and other content, as a node in between would leave it.
fn edited(outputs: &Outputs, index: usize, content: &str) -> Value {
    let mut record = outputs.records("success").remove(index);
    record["content"] = content.into();
    record
}

#[test]
fn random_unions_come_back_as_confluents_serializer_wrote_them() {
    let mut confluent = Confluent::start();
    for (seed, unions) in [(1, "bare"), (2, "bare"), (3, "named")] {
        let topic = format!("random{seed}");
        let written = confluent
            .call("write_random_avro", json!({"topic": topic, "seed": seed, "count": 150}));
        let written = written.as_array().unwrap();
        let read =
            confluent.node("avro", json!({"to": "json", "unions": unions})).run(written.clone());
        let with = json!({"to": "avro", "unions": unions, "subject": format!("{topic}-value")});
        let mut records = read.failed(&[]).records("success");
        if seed == 2 {
            records = Node::new("jq", json!({"filter": "."})).run(records).records("success");
        }
        let again = confluent.node("avro", with).run(records);
        let again = bytes(again.failed(&[]), "content");
        assert_eq!(again.len(), written.len());
        for (index, (again, written)) in again.iter().zip(written).enumerate() {
            let is_same = written["content_base64"] == BASE64_STANDARD.encode(again);
            assert!(is_same, "seed {seed}: {}", read.records("success")[index]);
        }
    }
}

#[test]
fn the_json_is_bare_and_an_attribute_keeps_the_branch_through_an_edit() {
    let read = unframed("json", &events()).run([[0, 14], [2, 14]].map(binary));
    assert_eq!(read.contents("success"), json!([r#"{"id":7}"#, r#"{"id":7}"#]));
    assert_eq!(
        read.column("success", "/attributes/avro.branches"),
        json!([r#"{".":"Opened"}"#, r#"{".":"Closed"}"#])
    );

    let written =
        unframed("avro", &events()).run([0, 1].map(|index| edited(&read, index, r#"{"id": 8}"#)));
    assert_eq!(bytes(&written, "content"), [[0, 16], [2, 16]]);
    assert_eq!(written.column("success", "/attributes/avro.branches"), json!([null, null]));

    let plain = unframed("json", &json!(["null", "string", "long"])).run([binary([4, 14])]);
    assert_eq!(plain.column("success", "/attributes/avro.branches"), json!([null]));
}

#[test]
fn a_branch_is_never_given_to_another_item_of_an_array() {
    let schema = json!({"type": "array", "items": events()});
    let (all_closed, mixed) = ([4, 2, 2, 2, 4, 0], [4, 0, 2, 2, 4, 0]);
    let read = unframed("json", &schema).run([all_closed, mixed].map(binary));
    let written = unframed("avro", &schema).run([
        edited(&read, 0, r#"[{"id":2}]"#),
        edited(&read, 1, r#"[ {"id": 1.0}, {"\u0069d": 2} ]"#),
        edited(&read, 1, r#"[{"id":2}]"#),
        edited(&read, 1, r#"[{"id":2},{"id":1}]"#),
    ]);
    assert_eq!(bytes(&written, "content"), [&[2, 2, 4, 0][..], &mixed]);
    written.failed(&[AMBIGUOUS, AMBIGUOUS]);
}

#[test]
fn a_value_that_was_moved_does_not_take_the_branch_of_its_new_place() {
    let schema = record("E", &[("a", events()), ("b", json!(["Opened", "Closed"]))]);
    let (different, alike) = ([0, 2, 2, 4], [0, 2, 2, 2]);
    let read = unframed("json", &schema).run([different, alike].map(binary));
    let written = unframed("avro", &schema).run([
        edited(&read, 0, r#"{"a":{"id":1},"b":{"id":2}}"#),
        edited(&read, 1, r#"{"a":{"id":1},"b":{"id":1}}"#),
        edited(&read, 0, r#"{"a":{"id":5},"b":{"id":6}}"#),
        edited(&read, 0, r#"{"a":{"Closed":{"id":2}},"b":{"id":2}}"#),
        edited(&read, 0, r#"{"a":{"id":2},"b":{"id":2}}"#),
        edited(&read, 0, r#"{"a":{"id":2},"b":{"id":1}}"#),
    ]);
    assert_eq!(bytes(&written, "content"), [different, alike, [0, 10, 2, 12], [2, 4, 2, 4]]);
    written.failed(&[MOVED, MOVED]);

    // Here the value comes from a field that is no union.
    let schema = record("E", &[("a", events()), ("b", json!("Closed"))]);
    let read = unframed("json", &schema).run([binary([0, 2, 4])]);
    let copied = edited(&read, 0, r#"{"a":{"id":2},"b":{"id":2}}"#);
    unframed("avro", &schema).run([copied]).failed(&[MOVED]);
}

/// Reads a datum, passes it through a `jq` node for each filter, and writes it again.
fn through(filters: &[&str], schema: &Value, datum: &[u8]) -> Outputs {
    let read = unframed("json", schema).run([binary(datum)]);
    let filtered = filters.iter().fold(read, |before, filter| {
        Node::new("jq", json!({"filter": filter})).run(before.failed(&[]).records("success"))
    });
    unframed("avro", schema).run(filtered.failed(&[]).records("success"))
}

#[test]
fn a_value_that_a_filter_moves_and_edits_is_told_from_one_that_it_edits_in_place() {
    let schema = record("E", &[("a", events()), ("b", json!(["Opened", "Closed"]))]);
    let datum = [0, 2, 2, 4];
    // All of these make `a` into {"id": 11}.
    let in_place = r#".a.id += 10, .a.id = .b.id + 9, .a += {id: 11}, {b, a: (.a | .id = 11)}, .a = {id: 11},
        .a |= with_entries(.value += 10), .a = {Closed: (.b | .id += 9)}"#;
    let written = through(&[in_place], &schema, &datum);
    assert_eq!(
        bytes(written.failed(&[]), "content"),
        [vec![[0, 22, 2, 4]; 6], vec![[2, 22, 2, 4]]].concat()
    );
    let moved = r#".a = (.b | .id += 9), (.a = .b | .a.id = 11), .a = .b + {id: 11},
        .a = ($input.b | map_values(11)), .a = (.b | with_entries(.value += 9))"#;
    through(&[moved], &schema, &datum).failed(&[MOVED; 5]);

    let wrap = "{old: .b, all: .}";
    through(&[wrap, ".all.a = .old | .all", ".a.id = 11"], &schema, &datum).failed(&[MOVED]);
    let written = through(&[wrap, ".all", ".a.id = 11"], &schema, &datum);
    assert_eq!(bytes(&written, "content"), [[0, 22, 2, 4]]);
}

#[test]
fn a_value_that_takes_the_place_of_the_same_json_is_seen_to_have_moved() {
    let pair = |union: Value, names: Value| record("E", &[("a", union), ("b", names)]);
    let empty = json!([record("On", &[]), record("Off", &[])]);
    let text = json!(["string", "bytes"]);
    let cases: [(Value, &[u8], &str); 4] = [
        (pair(events(), json!(["Opened", "Closed"])), &[0, 2, 2, 2], ".a = .b"),
        (pair(empty, json!(["On", "Off"])), &[0, 2], ".a = .b"),
        (pair(text.clone(), text), b"\x00\x08AAAA\x02\x06\0\0\0", ".a = .b"),
        (json!({"type": "array", "items": events()}), &[4, 0, 2, 2, 2, 0], "[.[1], .[0]]"),
    ];
    for (schema, datum, filter) in cases {
        let written = through(&[&format!("., ({filter})")], &schema, datum);
        assert_eq!(bytes(&written, "content"), [datum], "{schema}");
        written.failed(&[MOVED]);
    }
}

#[test]
fn an_item_of_a_mixed_array_is_not_edited_into_another_record() {
    let items =
        [record("Opened", &[("id", json!("double"))]), record("Closed", &[("id", json!("long"))])];
    let datum = [&[4, 0][..], &1f64.to_le_bytes(), &[2, 6, 0]].concat();
    through(&[".[].id /= 2"], &json!({"type": "array", "items": items}), &datum)
        .failed(&[("invalid", "[1]: the value was read as Closed and no longer fits it")]);
}

#[test]
fn an_item_from_another_array_does_not_take_the_branch_of_its_new_neighbours() {
    let array = |items: Value| json!({"type": "array", "items": items});
    let schema = record("E", &[("x", array(events())), ("y", array(json!(["Opened", "Closed"])))]);
    let (different, alike) = ([2, 0, 2, 0, 2, 2, 4, 0], [2, 0, 2, 0, 2, 2, 2, 0]);
    let read = unframed("json", &schema).run([different, alike].map(binary));
    let written = unframed("avro", &schema).run([
        edited(&read, 1, r#"{"x":[{"id":1}],"y":[{"id":1}]}"#),
        edited(&read, 0, r#"{"x":[{"id":5}],"y":[]}"#),
        edited(&read, 0, r#"{"x":[{"id":1},{"id":2}],"y":[{"id":2}]}"#),
        edited(&read, 1, r#"{"x":[{"id":1},{"id":1}],"y":[{"id":1}]}"#),
    ]);
    assert_eq!(bytes(&written, "content"), [&alike[..], &[2, 0, 10, 0, 0]]);
    written.failed(&[MOVED, MOVED]);
}

#[test]
fn a_number_may_be_edited_to_equal_one_of_another_branch() {
    let schema = record("E", &[("a", json!(["int", "long"])), ("b", json!(["int", "long"]))]);
    let read = unframed("json", &schema).run([binary([2, 2, 0, 4])]);
    let written = unframed("avro", &schema).run([edited(&read, 0, r#"{"a":2,"b":2}"#)]);
    assert_eq!(bytes(&written, "content"), [[2, 4, 0, 4]]);
}

#[test]
fn a_double_that_is_written_as_a_word_is_told_from_the_same_string() {
    let either = || json!(["double", "string", "bytes"]);
    let schema = record("E", &[("a", either()), ("b", either())]);
    let datum = [&[0][..], &f64::INFINITY.to_le_bytes(), b"\x02\x10Infinity"].concat();
    let read = unframed("json", &schema).run([binary(&datum)]);
    let written = unframed("avro", &schema).run(read.records("success"));
    assert_eq!(bytes(&written, "content"), [datum]);
}

#[test]
fn an_edited_record_becomes_another_only_by_its_name_or_its_fields() {
    let schema = json!([
        record("Opened", &[("id", json!("double"))]),
        record("Closed", &[("id", json!("long"))]),
        record("Paused", &[("id", json!("long")), ("days", json!("int"))]),
    ]);
    let read = unframed("json", &schema).run([binary([2, 6])]);
    let edits = [r#"{"id":1.5}"#, r#"{"id":3,"days":1}"#, r#"{"Opened":{"id":1.5}}"#];
    let written = unframed("avro", &schema).run(edits.map(|json| edited(&read, 0, json)));
    let opened = [&[0][..], &1.5f64.to_le_bytes()].concat();
    assert_eq!(bytes(&written, "content"), [vec![4, 6, 2], opened]);
    written.failed(&[("invalid", "was read as Closed and no longer fits it")]);
}

#[test]
fn an_item_that_needs_no_entry_does_not_take_the_branch_of_the_others() {
    let schema =
        json!({"type": "array", "items": [{"type": "int", "logicalType": "date"}, "long"]});
    let day_and_number = [4, 0, 2, 2, 14, 0];
    let read = unframed("json", &schema).run([binary(day_and_number)]);
    assert_eq!(read.contents("success"), json!([r#"["1970-01-02",7]"#]));
    let written = unframed("avro", &schema).run(read.records("success"));
    assert_eq!(bytes(&written, "content"), [day_and_number]);
}

#[test]
fn the_named_form_is_accepted_and_written_on_request() {
    let mut confluent = Confluent::start();
    let schema = record("shop.Change", &[("event", events()), ("note", json!(["null", "string"]))]);
    let value = json!({"event": {"-type": "shop.Closed", "id": 7}, "note": "late"});
    let theirs = confluent
        .call("write", json!({"kind": "avro", "topic": "t", "schema": schema, "value": value}));
    let named = r#"{"event":{"shop.Closed":{"id":7}},"note":{"string":"late"}}"#;
    let read = confluent.node("avro", json!({"to": "json", "unions": "named"})).run([theirs]);
    assert_eq!(read.contents("success"), json!([named]));

    let half_named = r#"{"event":{"shop.Closed":{"id":7}},"note":"late"}"#;
    let wrong = r#"{"event":{"shop.Closed":{"id":"7"}}}"#;
    let with = json!({"to": "avro", "subject": "t-value"});
    let written =
        confluent.node("avro", with).run([named, half_named, wrong, r#"{"event":{"id":7}}"#]);
    written.failed(&[
        ("invalid", ".event.id: expected a 64-bit integer"),
        (
            "invalid",
            ".event: the value fits several branches of the union (shop.Opened, shop.Closed)",
        ),
    ]);
    assert_eq!(written.records("success").len(), 2);
    for record in written.records("success") {
        let read = confluent.call("read", json!({"kind": "avro", "topic": "t", "record": record}));
        assert_eq!(read, json!({"event": ["shop.Closed", {"id": 7}], "note": "late"}));
    }

    let strict = json!({"to": "avro", "subject": "t-value", "unions": "named"});
    let written = confluent.node("avro", strict).run([named, half_named]);
    written.failed(&[("invalid", ".note: expected an object that names one of null, string")]);
}

#[test]
fn a_bare_value_takes_the_branch_that_keeps_it_or_is_invalid() {
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2});
    let date = json!({"type": "int", "logicalType": "date"});
    let time = json!({"type": "long", "logicalType": "timestamp-millis"});
    let mut with_default = events();
    with_default[1]["fields"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "why", "type": "string", "default": ""}));
    // Each is a union, a value, and the index of the branch that it must take.
    let cases = [
        (json!(["double", "long"]), "9007199254740993", Some(1)),
        (json!(["double", "long"]), "9007199254740993.0", Some(1)),
        (json!(["long", "double"]), "5.0", Some(1)),
        (json!(["float", "int"]), "16777217", Some(1)),
        (json!(["float", "double"]), "0.1", Some(1)),
        (json!(["double", decimal]), "12345678901234567890.12", Some(1)),
        (json!(["int", "long"]), "5", Some(0)),
        (json!([decimal, "string"]), r#""12.5""#, Some(1)),
        (json!([time, "int"]), "5", Some(1)),
        (json!(["bytes", "string"]), r#""not base64""#, Some(1)),
        (with_default.clone(), r#"{"id": 1, "why": ""}"#, Some(1)),
        (with_default, r#"{"id": 1}"#, None),
        (json!(["bytes", "string"]), r#""word""#, None),
        (json!([date, time]), "5", None),
        (json!(["string", {"type": "enum", "name": "E", "symbols": ["A"]}]), r#""A""#, None),
        (json!(["string", {"type": "map", "values": "string"}]), r#"{"string": "x"}"#, None),
    ];
    for (schema, value, branch) in cases {
        let written = unframed("avro", &schema).run([value]);
        let taken = bytes(&written, "content").first().map(|datum| datum[0] / 2);
        assert_eq!(taken, branch, "{value} as {schema}");
        written.failed(branch.is_none().then_some(AMBIGUOUS).as_slice());
    }
}

#[test]
fn deeply_nested_unions_are_not_tried_in_every_combination() {
    let next = |others: Value| [("next", others), ("id", json!("int"))];
    let inner = record("B", &next(json!(["null", "A", "B"])));
    let schema = record("A", &next(json!(["null", "A", inner])));
    let nested = |innermost: &str| {
        (0..50).fold(innermost.to_owned(), |it, _| format!(r#"{{"next":{it},"id":1}}"#))
    };
    let written = unframed("avro", &schema).run([nested("null"), nested("true")]);
    written.failed(&[AMBIGUOUS, ("invalid", "found true")]);
}

#[test]
fn a_maps_keys_are_written_in_order() {
    let json = Vec::from_iter(('a'..='z').rev().map(|key| format!(r#""{key}":0"#))).join(",");
    let written =
        unframed("avro", &json!({"type": "map", "values": "int"})).run([format!("{{{json}}}")]);
    let entries = Vec::from_iter((b'a'..=b'z').flat_map(|key| [2, key, 0]));
    assert_eq!(bytes(&written, "content"), [[&[52][..], &entries, &[0]].concat()]);
}
