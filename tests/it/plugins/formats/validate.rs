//! `validate`: formats, exact numbers, and Confluent's framing.

use serde_json::{Value, json};

use super::confluent::Confluent;
use super::{binary, bytes, framed};
use crate::plugins::Node;

#[test]
fn every_format_is_checked_in_every_draft() {
    let formats = [
        ("date", json!("2024-02-29"), json!("2023-02-29")),
        ("date-time", json!("2024-02-29T12:00:00Z"), json!("2024-02-29")),
        ("duration", json!("P1D"), json!("1 day")),
        ("email", json!("ann@example.com"), json!("nobody")),
        ("hostname", json!("example.com"), json!("not a host!")),
        ("idn-email", json!("änn@bücher.example"), json!("nobody")),
        ("idn-hostname", json!("bücher.example"), json!("not a host!")),
        ("ipv4", json!("192.0.2.1"), json!("192.0.2.256")),
        ("ipv6", json!("2001:db8::1"), json!("2001:db8:::1")),
        ("iri", json!("https://bücher.example/ä"), json!("/ä")),
        ("iri-reference", json!("/ä"), json!("\\ä")),
        ("json-pointer", json!("/a"), json!("a")),
        ("regex", json!("a+"), json!("(")),
        ("relative-json-pointer", json!("0/a"), json!("/a")),
        ("time", json!("12:00:00Z"), json!("25:00:00Z")),
        ("uri", json!("https://example.com"), json!("/a")),
        ("uri-reference", json!("/a"), json!("\\a")),
        ("uri-template", json!("/{a}"), json!("/{a")),
        ("uuid", json!("f81d4fae-7dec-11d0-a765-00a0c91e6bf6"), json!("f81d4fae")),
        ("int32", json!(-2147483648.0), json!(2147483648u32)),
        ("int64", json!(i64::MAX), json!(1u64 << 63)),
    ];
    let properties =
        Value::from_iter(formats.iter().map(|(name, ..)| (*name, json!({"format": name}))));
    let good =
        Value::from_iter(formats.iter().map(|(name, good, _)| (*name, good.clone()))).to_string();
    let bad = formats.iter().map(|(name, _, bad)| json!({*name: bad}).to_string());
    let paths = formats.each_ref().map(|(name, ..)| format!("/{name}: "));
    for draft in [
        "http://json-schema.org/draft-04/schema#",
        "http://json-schema.org/draft-07/schema#",
        "https://json-schema.org/draft/2020-12/schema",
    ] {
        let node =
            Node::new("validate", json!({"schema": {"$schema": draft, "properties": properties}}));
        let outputs = node.run(bad.clone().chain([good.clone()]));
        assert_eq!(outputs.contents("success"), json!([good]), "{draft}");
        outputs.failed(&paths.each_ref().map(|path| ("invalid", path.as_str())));
    }
}

#[test]
fn a_misspelt_format_is_refused_and_an_unknown_one_is_named() {
    let node = |name| Node::new("validate", json!({"schema": {"items": {"format": name}}}));
    node("dateTime").is_refused("there is no format `dateTime`: write `date-time`");
    let outputs = node("sku").run([r#"["A1"]"#]);
    assert_eq!(outputs.contents("success"), json!([r#"["A1"]"#]));
    outputs.run.says("the format `sku` is not a standard one");
}

#[test]
fn numbers_are_compared_with_all_their_digits() {
    let schema = r#"{"properties": {
        "max": {"maximum": 0.1}, "big": {"maximum": 18446744073709551616}, "min": {"exclusiveMinimum": 0},
        "cents": {"multipleOf": 0.01}, "whole": {"type": "integer"}, "one": {"const": 1}, "set": {"uniqueItems": true}
    }}"#;
    let good = r#"{"max": 0.10, "big": 18446744073709551616, "min": 1e-400, "cents": 12345678901234567890.12,
        "whole": 1e400, "one": 1.0, "set": [18446744073709551616, 18446744073709551617]}"#;
    let bad = [
        ("max", "0.10000000000000000001"),
        ("big", "18446744073709551617"),
        ("big", "1e999999999"),
        ("cents", "12345678901234567890.123"),
        ("whole", "1.00000000000000000001"),
        ("one", "1.00000000000000000001"),
    ];
    let records = bad.map(|(name, number)| format!(r#"{{"{name}": {number}}}"#));
    let outputs = Node::new("validate", json!({"schema": schema}))
        .run(records.into_iter().chain([good.into()]));
    assert_eq!(outputs.contents("success"), json!([good]));
    outputs.failed(&bad.map(|(name, _)| ("invalid", name)));
}

#[test]
fn a_framed_record_is_checked_against_the_registrys_schema() {
    let mut confluent = Confluent::start();
    // A list of `items` is draft 7, which Confluent assumes.
    let line = json!({"items": [{"format": "uuid"}, {"minimum": 1}]});
    confluent.call("register", json!({"subject": "line", "schemaType": "JSON", "schema": line}));
    let order = json!({"$id": "schema://shop/order.json", "properties": {"line": {"$ref": "parts/line.json"}}});
    let references = json!([{"name": "parts/line.json", "subject": "line", "version": 1}]);
    confluent.call("register", json!({"subject": "t-value", "schemaType": "JSON", "schema": order, "references": references}));
    confluent.call("register", json!({"subject": "avro", "schema": "\"long\""}));

    let good = json!({"line": ["f81d4fae-7dec-11d0-a765-00a0c91e6bf6", 1]});
    let values = [
        (&good, false),
        (&good, true),
        (&json!({"line": ["x"]}), false),
        (&json!({"line": [0, 0]}), true),
    ];
    let theirs = values.map(|(value, header)| {
        confluent
            .call("write", json!({"kind": "json", "topic": "t", "value": value, "header": header}))
    });
    let others = [binary(framed(3, b"1")), json!("{}")];
    let checked = confluent.node("validate", json!({})).run(theirs.iter().chain(&others).cloned());
    let messages =
        ["/line/0: ", "/line/1: ", "schema 3 is AVRO, not JSON", "for plain JSON, give `subject`"];
    assert_eq!(
        checked.failed(&messages.map(|message| ("invalid", message))).records("success").len(),
        2
    );
    for record in checked.records("success") {
        assert_eq!(
            confluent.call("read", json!({"kind": "json", "topic": "t", "record": record})),
            good
        );
    }

    let records =
        theirs[..2].iter().cloned().chain([good.to_string().into(), r#"{"line": ["x"]}"#.into()]);
    let plain =
        confluent.node("validate", json!({"subject": "t-value", "output": "json"})).run(records);
    let contents = bytes(plain.failed(&[("invalid", "/line/0: ")]), "content");
    let contents = contents.iter().map(|json| serde_json::from_slice::<Value>(json).unwrap());
    assert_eq!(Vec::from_iter(contents), vec![good; 3]);
    assert_eq!(plain.column("success", "/headers/0"), json!([null, null, null]));

    let own =
        Node::new("validate", json!({"schema": {"required": ["id"]}})).run([theirs[0].clone()]);
    own.failed(&[("invalid", r#""id" is a required"#)]);
}
