//! Confluent's framing and registry, in both directions against its own serializers.

use serde_json::{Value, json};

use super::confluent::{Confluent, record};
use super::{binary, bytes, framed};
use crate::plugins::Node;

fn longs(name: &str, fields: &[&str]) -> Value {
    record(name, &Vec::from_iter(fields.iter().map(|field| (*field, json!("long")))))
}

#[test]
fn an_id_in_a_header_is_read_and_never_passed_on_stale() {
    let mut confluent = Confluent::start();
    confluent.call(
        "register",
        json!({"subject": "out-value", "schema": longs("Sale", &["cents", "qty", "id"])}),
    );
    // Its first five bytes look like the framing of schema 0.
    let value = json!({"a": 0, "b": 0, "c": 0, "d": 0, "e": 0, "qty": 3});
    let schema = longs("Order", &["a", "b", "c", "d", "e", "qty"]);
    let mut theirs = confluent.call(
        "write",
        json!({"kind": "avro", "topic": "in", "schema": schema, "value": value, "header": true}),
    );
    let trace = json!({"name": "trace", "value": null});
    theirs["headers"].as_array_mut().unwrap().push(trace.clone());
    let garbled = json!({"content": "x", "headers": [{"name": "__value_schema_id", "value": "7"}]});

    let read = confluent.node("avro", json!({"to": "json"})).run([theirs.clone(), garbled]);
    assert_eq!(read.contents("success"), json!([value.to_string()]));
    assert_eq!(read.column("success", "/headers"), json!([[trace]]));
    read.failed(&[("invalid", "the header `__value_schema_id` holds no schema id")]);

    // The large id is there because Confluent's deserializer refuses data of under six bytes, even with a header.
    let sale = json!({"qty": 3, "cents": 999, "id": 1u64 << 40});
    let with_old_header = json!({"content": sale.to_string(), "headers": theirs["headers"]});
    for (framing, length) in [("confluent", 14), ("header", 9)] {
        let with = json!({"to": "avro", "subject": "out-value", "framing": framing});
        let written = confluent.node("avro", with).run([with_old_header.clone()]);
        assert_eq!(bytes(&written, "content")[0].len(), length);
        let record = &written.records("success")[0];
        assert_eq!(
            confluent.call("read", json!({"kind": "avro", "topic": "out", "record": record})),
            sale
        );
    }

    let only =
        |id| confluent.node("avro", json!({"to": "json", "schema-id": id})).run([theirs.clone()]);
    only(1).failed(&[("invalid", "and `schema-id` is 1")]);
    assert_eq!(only(2).contents("success"), json!([value.to_string()]));
}

#[test]
fn a_key_has_a_header_of_its_own() {
    let mut confluent = Confluent::start();
    let key = json!({"kind": "avro", "topic": "t", "schema": "\"long\"", "value": 64, "part": "key", "header": true});
    let mut theirs = confluent.call("write", key);
    let of_value = json!({"name": "__value_schema_id", "value": "kept"});
    theirs["headers"].as_array_mut().unwrap().push(of_value.clone());
    let read = confluent.node("avro", json!({"to": "json", "part": "key"})).run([theirs]);
    assert_eq!(read.column("success", "/key"), json!(["64"]));
    assert_eq!(read.column("success", "/headers"), json!([[of_value]]));
}

#[test]
fn a_filter_removes_the_header_of_binary_data_that_it_replaces() {
    let headers =
        ["__key_schema_id", "__value_schema_id"].map(|name| json!({"name": name, "value": "id"}));
    let record = json!({"content": "2", "key": "2", "headers": headers});
    // Each is a node's properties, and the headers that its output has.
    let cases = [
        (json!({"key": "7"}), &headers[1..]),
        (json!({"key": "$key"}), &headers[..]),
        (json!({"input": "text", "output": "text", "filter": "@base64"}), &headers[..1]),
        (json!({"input": "text", "output": "text", "filter": "select($key)"}), &headers[..]),
        (
            json!({"input": "text", "filter": ".", "key": "7", "headers": {"__key_schema_id": "$headers.__key_schema_id"}}),
            &headers[..1],
        ),
    ];
    for (with, kept) in cases {
        let outputs = Node::new("jq", with.clone()).run([record.clone()]);
        assert_eq!(outputs.column("success", "/headers"), json!([kept]), "{with}");
    }
}

/// Confluent's deserializer needs the header, and takes no value from the schema that it names.
#[test]
fn edited_json_keeps_its_header_and_is_read_as_it_was_written() {
    let mut confluent = Confluent::start();
    let schema = json!({"required": ["qty"], "properties": {"qty": {"type": "integer"}}});
    confluent
        .call("register", json!({"subject": "t-value", "schemaType": "JSON", "schema": schema}));
    let theirs = confluent
        .call("write", json!({"kind": "json", "topic": "t", "value": {"qty": 3}, "header": true}));
    let filtered = Node::new("jq", json!({"filter": ".qty += 1, {count: .qty}"})).run([theirs]);
    let read = filtered.records("success").into_iter().map(|record| {
        confluent.call("read", json!({"kind": "json", "topic": "t", "record": record}))
    });
    assert_eq!(Value::from_iter(read), json!([{"qty": 4}, {"count": 3}]));

    let checked = confluent.node("validate", json!({})).run(filtered.records("success"));
    assert_eq!(checked.contents("success"), json!([r#"{"qty":4}"#]));
    checked.failed(&[("invalid", r#""qty" is a required"#)]);
}

#[test]
fn ids_and_references_are_those_of_the_subjects_context() {
    let mut confluent = Confluent::start();
    // Both contexts have the ids 1 and 2, for schemas whose fields are in opposite orders.
    for (context, topic, fields) in
        [("", "tests", ["qty", "cents"]), (":.prod:", "sales", ["cents", "qty"])]
    {
        confluent.call(
            "register",
            json!({"subject": format!("{context}line"), "schema": longs("Line", &fields)}),
        );
        let references = json!([{"name": "Line", "subject": "line", "version": 1}]);
        let sale = record("Sale", &[("line", json!("Line"))]);
        let subject = format!("{context}{topic}-value");
        assert_eq!(
            confluent.call(
                "register",
                json!({"subject": subject, "schema": sale, "references": references})
            ),
            2
        );
    }
    let (sale, datum) = (r#"{"line":{"cents":9,"qty":3}}"#, framed(2, &[18, 6]));
    for with in [
        json!({"to": "avro", "subject": ":.prod:sales-value"}),
        json!({"to": "avro", "subject": ":.prod:", "schema-id": 2}),
    ] {
        assert_eq!(bytes(&confluent.node("avro", with).run([sale]), "content"), [&datum[..]]);
    }

    let from = |topic| json!({"content_base64": binary(&datum)["content_base64"], "attributes": {"kafka.topic": topic}});
    let read = confluent.node("avro", json!({"to": "json"})).run([
        from("sales"),
        from("tests"),
        from("other"),
    ]);
    let in_default = r#"{"line":{"qty":9,"cents":3}}"#;
    assert_eq!(read.contents("success"), json!([sale, in_default, in_default]));
    let read =
        confluent.node("avro", json!({"to": "json", "subject": ":.prod:"})).run([binary(&datum)]);
    assert_eq!(read.contents("success"), json!([sale]));

    // A context has no latest version, so nothing may wait for one.
    confluent
        .node("avro", json!({"to": "avro", "subject": ":.prod:"}))
        .is_refused("`subject` names only a context");
    let plain = confluent.node("validate", json!({"subject": ":.prod:"})).run([sale]);
    plain.failed(&[("invalid", "for plain JSON, give `subject`")]);
}

#[test]
fn a_datum_of_bytes_alone_has_no_length_in_confluents_framing() {
    let mut confluent = Confluent::start();
    let long = "x".repeat(300);
    let theirs = ["hi", "", &long].map(|value| {
        confluent.call(
            "write",
            json!({"kind": "avro", "topic": "t", "schema": "\"bytes\"", "value": value}),
        )
    });
    let read = confluent.node("avro", json!({"to": "json"})).run(theirs);
    assert_eq!(read.column("success", "/content")[0], r#""aGk=""#);
    let written = confluent
        .node("avro", json!({"to": "avro", "subject": "t-value"}))
        .run(read.records("success"));
    assert_eq!(
        bytes(&written, "content"),
        ["hi", "", &long].map(|value| framed(1, value.as_bytes()))
    );
    let record = &written.records("success")[0];
    assert_eq!(
        confluent.call("read", json!({"kind": "avro", "topic": "t", "record": record})),
        "aGk="
    );

    let plain = Node::new("avro", json!({"to": "avro", "schema": "bytes", "framing": "none"}))
        .run([r#""aGk=""#]);
    assert_eq!(bytes(&plain, "content"), [b"\x04hi"]);
}

#[test]
fn a_schema_whose_rule_changes_the_data_is_refused() {
    let mut confluent = Confluent::start();
    let schema = record("Person", &[("ssn", json!("string"))]);
    let rule = |kind, type_| json!({"name": "hide", "kind": kind, "mode": "WRITEREAD", "type": type_, "tags": ["PII"]});
    let encrypt_with = |member: &str, value: Value| {
        let mut rule = rule("TRANSFORM", "ENCRYPT");
        rule[member] = value;
        json!({"domainRules": [rule]})
    };
    // Each is a rule set, and whether data may be written and read with it.
    let cases = [
        (json!({"domainRules": [rule("TRANSFORM", "ENCRYPT")]}), false, false),
        (json!({"encodingRules": [rule("TRANSFORM", "ENCRYPT_PAYLOAD")]}), false, false),
        (encrypt_with("onFailure", json!("ERROR,NONE")), false, true),
        (encrypt_with("disabled", json!(true)), true, true),
        (json!({"domainRules": [rule("CONDITION", "CEL")]}), true, true),
    ];
    let refusal = |is_allowed: bool| {
        (!is_allowed).then_some(("invalid", "rule `hide`, which changes the data"))
    };
    for (index, (rules, may_write, may_read)) in cases.into_iter().enumerate() {
        let subject = format!("people{index}");
        confluent.call("register", json!({"subject": subject, "schema": schema}));
        let id = confluent
            .call("register", json!({"subject": subject, "schema": schema, "ruleSet": rules}));
        let mut writers = vec![json!({"to": "avro", "subject": subject})];
        if index == 0 {
            writers.push(json!({"to": "avro", "schema-id": id}));
            writers.push(json!({"to": "avro", "subject": subject, "schema": schema}));
        }
        for with in writers {
            let written = confluent.node("avro", with).run([r#"{"ssn": "1"}"#]);
            assert_eq!(
                written.failed(refusal(may_write).as_slice()).records("success").len(),
                usize::from(may_write)
            );
        }
        let datum = binary(framed(id.as_u64().unwrap() as u32, b"\x021"));
        confluent
            .node("avro", json!({"to": "json"}))
            .run([datum])
            .failed(refusal(may_read).as_slice());
    }
}

#[test]
fn no_record_holds_up_the_node_for_a_schema_that_will_never_come() {
    let mut confluent = Confluent::start();
    let mut records = Vec::new();
    for (name, permanent) in [("Soft", false), ("Hard", true)] {
        confluent.call("register", json!({"subject": name, "schema": longs(name, &["n"])}));
        let references = json!([{"name": name, "subject": name, "version": 1}]);
        let schema = record("Outer", &[("inner", json!(name))]);
        confluent.call(
            "register",
            json!({"subject": format!("{name}-value"), "schema": schema, "references": references}),
        );
        records.push(
            confluent.call(
                "write",
                json!({"kind": "avro", "topic": name, "value": {"inner": {"n": 1}}}),
            ),
        );
        confluent.call("delete", json!({"subject": name, "permanent": permanent}));
    }
    records.extend([framed(1 << 31, b""), framed(u32::MAX, b""), vec![1; 20]].map(binary));
    let read = confluent.node("avro", json!({"to": "json"})).run(records);
    assert_eq!(read.contents("success"), json!([r#"{"inner":{"n":1}}"#]));
    let messages = [
        "Subject 'Hard' not found",
        "schema 2147483648, which",
        "schema 4294967295, which",
        "Schema not found",
    ];
    read.failed(&messages.map(|message| ("invalid", message)));
    confluent
        .node("avro", json!({"to": "avro", "schema-id": 1u32 << 31}))
        .is_refused("larger than any id");
}

#[test]
fn schemas_that_only_older_versions_of_avro_accepted_are_used() {
    let mut confluent = Confluent::start();
    let unit = json!({"type": "enum", "name": "Unit", "symbols": ["kg", "m/s"], "default": "none"});
    let mut references = Vec::new();
    // Both spell out the same enum, and neither has the namespace of the schema that uses them.
    for name in ["Gross", "Net"] {
        confluent.call(
            "register",
            json!({"subject": name, "schema": record(name, &[("unit", unit.clone())])}),
        );
        references.push(json!({"name": name, "subject": name, "version": 1}));
    }
    let schema = json!({"type": "record", "name": "Value", "namespace": "db-1.2024.orders", "doc": ["x"], "fields": [
        {"name": "first-name", "type": "string", "default": null, "doc": null},
        {"name": "größe", "type": ["null", "int"], "default": "null", "aliases": ["size"]},
        {"name": "paid", "type": {"type": "boolean", "logicalType": 5}, "default": "false"},
        {"name": "gross", "type": "Gross", "default": {}},
        {"name": "net", "type": "Net"},
    ]});
    confluent
        .call("register", json!({"subject": "old", "schema": schema, "references": references}));

    let datum = framed(3, &[2, b'A', 2, 14, 1, 0, 2]);
    let json =
        r#"{"first-name":"A","größe":7,"paid":true,"gross":{"unit":"kg"},"net":{"unit":"m/s"}}"#;
    let read = confluent.node("avro", json!({"to": "json"})).run([binary(&datum)]);
    assert_eq!(read.failed(&[]).contents("success"), json!([json]));
    let records = [
        json.to_owned(),
        json.replace(r#""paid":true,"#, ""),
        json.replace("7,", r#"7,"size":8,"#),
    ];
    let written = confluent.node("avro", json!({"to": "avro", "subject": "old"})).run(records);
    assert_eq!(bytes(&written, "content"), [datum]);
    written.failed(&[
        ("invalid", ".paid: it is missing, and the schema's default is wrong"),
        ("invalid", ".size: its field is also given by another name"),
    ]);
}

#[test]
fn a_node_with_a_registry_never_reads_with_a_schema_of_its_own() {
    let mut confluent = Confluent::start();
    let (own, other) = (longs("Sale", &["qty", "cents"]), longs("Sale", &["cents", "qty"]));
    assert_eq!(confluent.call("register", json!({"subject": "own", "schema": own})), 1);
    assert_eq!(confluent.call("register", json!({"subject": "other", "schema": other})), 2);
    confluent
        .node("avro", json!({"to": "json", "schema": own}))
        .is_refused("give `schema` or `registry`");
    confluent
        .node("avro", json!({"to": "json", "schema": own, "subject": "own"}))
        .is_refused("`subject` is not needed");
    let read = confluent
        .node("avro", json!({"to": "json", "subject": "own"}))
        .run([framed(1, &[6, 18]), framed(2, &[18, 6])].map(binary));
    assert_eq!(
        read.failed(&[]).contents("success"),
        json!([r#"{"qty":3,"cents":9}"#, r#"{"cents":9,"qty":3}"#])
    );
}
