//! `avro` and `protobuf`, on the bytes that tests/formats/generate.py wrote with the formats' own libraries.
//!
//! The Schema Registry here is a scripted one that fails on purpose. The modules below use Confluent's own clients.

mod confluent;
mod protobuf;
mod registry;
mod unions;
mod validate;

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use headrace_tests::repository;
use serde_json::{Value, json};

use super::server::{Answer, Server};
use super::{Node, Outputs, tombstone};

const AVRO_ORDER: &str = concat!(
    r#"{"id":9223372036854775807,"amount":-12345678901234567890123456.7890,"tax":-19.90,"#,
    r#""placed":"2024-02-29T12:30:45.123456Z","due":"2024-03-31","opens":"09:15:00.250","status":"PAID","#,
    r#""weight":0.1,"seal":"AAH+","tags":{"größe":["S","M"]},"note":9007199254740993,"#,
    r#""parent":{"id":1,"amount":0.0000,"tax":0.05,"placed":"1969-12-31T23:59:59.999999Z","due":"1969-12-31","#,
    r#""opens":"00:00:00.000","status":"NEW","weight":"-Infinity","seal":"/w==","tags":{},"note":null,"parent":null}}"#,
);
const PROTOBUF_ORDER: &str = concat!(
    r#"{"order_id":-9223372036854775808,"serial":18446744073709551615,"placed_at":"2024-02-29T12:30:45.123456789Z","#,
    r#""status":"NEW","weight":0.1,"seal":"AAH+","tags":["größe"]}"#,
);
const PROTOBUF_LINE: &str = r#"{"cents":-9007199254740993}"#;

fn fixture(name: &str) -> Vec<u8> {
    fs::read(repository().join("tests/formats").join(name)).unwrap()
}

fn schema(name: &str) -> String {
    String::from_utf8(fixture(name)).unwrap()
}

fn framed(id: u32, data: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), data].concat()
}

fn binary(bytes: impl AsRef<[u8]>) -> Value {
    json!({"content_base64": BASE64_STANDARD.encode(bytes)})
}

/// The `content` or `key` of each record that got through.
fn bytes(outputs: &Outputs, part: &str) -> Vec<Vec<u8>> {
    let read = |record: &Value| match record[format!("{part}_base64")].as_str() {
        Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap(),
        None => record[part].as_str().unwrap().into(),
    };
    outputs.records("success").iter().map(read).collect()
}

#[test]
fn avro_reads_what_apaches_library_wrote_exactly() {
    let order = framed(7, &fixture("order.avro.bin"));
    let records = [
        &order[..],
        &order[..20],
        &order[5..],
        &[&order[..], b"xy"].concat(),
        &framed(8, &order[5..]),
    ]
    .map(binary);
    let outputs =
        Node::new("avro", json!({"to": "json", "schema": schema("order.avsc"), "schema-id": 7}))
            .run(records);
    assert_eq!(outputs.contents("success"), json!([AVRO_ORDER]));
    let messages =
        ["does not fit its Avro schema", "`framing: none`", "goes on for 2 bytes", "has schema 8"];
    outputs.failed(&messages.map(|message| ("invalid", message)));
}

#[test]
fn avro_writes_what_apaches_library_wrote_and_rounds_nothing() {
    let changed = |from: &str, to: &str| {
        assert!(AVRO_ORDER.contains(from), "{from}");
        AVRO_ORDER.replacen(from, to, 1)
    };
    let with = json!({"to": "avro", "schema": schema("order.avsc").parse::<Value>().unwrap(), "framing": "none"});
    let outputs = Node::new("avro", with).run([
        AVRO_ORDER.to_owned(),
        changed(r#""status":"NEW","weight":"-Infinity","seal":"/w==","tags":{},"note":null,"parent":null"#, r#""weight":"-Infinity""#),
        changed("-19.90", r#""-19.9""#),
        changed(r#""2024-02-29T12:30:45.123456Z""#, "1709209845123456"),
        changed("12:30:45.123456Z", "13:30:45.123456+01:00"),
        changed("-19.90", "19.999"),
        changed("0.05", "1e10"),
        changed(".123456Z", ".1234567Z"),
        changed("9223372036854775807", "9223372036854775808"),
        changed(r#""M""#, "5"),
        changed(r#""id":1,"#, ""),
        changed(r#""due""#, r#""dew""#),
    ]);
    assert_eq!(bytes(&outputs, "content"), vec![fixture("order.avro.bin"); 5]);
    let messages = [
        ".tax: expected at most 12 digits, 2 of them after the point",
        ".parent.tax: expected at most 12 digits",
        ".placed: 2024-02-29T12:30:45.1234567Z is more precise",
        ".id: expected a 64-bit integer",
        ".tags.größe[1]: expected a string, found 5",
        ".parent.id: it is missing",
        ".dew: shop.Order has no such field",
    ];
    outputs.failed(&messages.map(|message| ("invalid", message)));
}

#[test]
fn avro_keeps_the_last_day_of_the_calendar_and_the_case_of_a_uuid() {
    let time = json!({"type": "long", "logicalType": "timestamp-millis"});
    let uuid = json!({"type": "string", "logicalType": "uuid"});
    let schema = confluent::record("Row", &[("until", time), ("id", json!(["null", uuid]))]);
    let node = |to| Node::new("avro", json!({"to": to, "framing": "none", "schema": schema}));
    let (until, id) = ("9999-12-31T23:59:59.999Z", "F81D4FAE-7DEC-11D0-A765-00A0C91E6BF6");
    let json = |until: &str, id: &str| format!(r#"{{"until":"{until}","id":"{id}"}}"#);
    // The bytes before the UUID's length are those that fastavro writes.
    let datum = |id: &str| {
        [b"\xfe\xef\xfe\xa1\xfa\x9d\x73\x02", &[2 * id.len() as u8][..], id.as_bytes()].concat()
    };

    let read = node("json").run([id, ""].map(datum).map(binary));
    assert_eq!(read.contents("success"), json!([json(until, id), json(until, "")]));
    let written = node("avro").run([
        json(until, id),
        json("9999-12-31T18:59:59.999-05:00", id),
        json("9999-12-31T23:59:59.999", id),
        json(until, ""),
    ]);
    assert_eq!(bytes(&written, "content"), [datum(id), datum(id), datum("")]);
    written.failed(&[("invalid", "needs a time and an offset")]);
}

#[test]
fn avro_writes_a_uuid_string_as_it_was_read() {
    let uuid = json!({"type": "string", "logicalType": "uuid"});
    let schema = json!([uuid, {"type": "enum", "name": "Id", "symbols": ["NONE"]}]);
    let node = |to| Node::new("avro", json!({"to": to, "framing": "none", "schema": schema}));
    let data = ["", "NONE", "6F9619FF8B86D011B42D00C04FC964FF"]
        .map(|id| [&[0, 2 * id.len() as u8][..], id.as_bytes()].concat());
    let read = node("json").run(data.iter().map(binary));
    assert_eq!(bytes(&node("avro").run(read.records("success")), "content"), data);
    // With no attribute, a text that is no UUID prefers another branch.
    assert_eq!(bytes(&node("avro").run([r#""NONE""#]), "content"), [[2, 0]]);
}

#[test]
fn avro_drops_no_offset() {
    // Each is a type, a time that is 1 in it, and an offset.
    let cases = [
        ("int", "time-millis", "00:00:00.001", "+02:00"),
        ("long", "time-micros", "T00:00:00.000001", "-0030"),
        ("long", "local-timestamp-millis", "1970-01-01T00:00:00.001", "+02:00"),
        ("int", "date", "1970-01-02T00:00:00", "-05:00"),
    ];
    for (base, logical, time, offset) in cases {
        let schema = json!({"type": base, "logicalType": logical});
        let written = Node::new("avro", json!({"to": "avro", "framing": "none", "schema": schema}))
            .run(["", "+00:00", offset].map(|offset| format!(r#""{time}{offset}""#)));
        assert_eq!(bytes(&written, "content"), [[2], [2]], "{logical}");
        written.failed(&[("invalid", "has an offset")]);
    }
}

#[test]
fn a_key_is_converted_on_a_tombstone_too() {
    let node =
        |to| Node::new("avro", json!({"to": to, "part": "key", "schema": "long", "schema-id": 3}));
    let encoded = node("avro").run([tombstone("-2"), json!({"content": "kept", "key": "64"})]);
    assert_eq!(bytes(&encoded, "key"), [framed(3, &[3]), framed(3, &[0x80, 1])]);

    let decoded = node("json").run(encoded.records("success").into_iter().chain([json!("no key")]));
    assert_eq!(decoded.column("success", "/key"), json!(["-2", "64", null]));
    assert_eq!(decoded.contents("success"), json!([null, "kept", "no key"]));
}

#[test]
fn protobuf_reads_what_googles_and_confluents_libraries_wrote() {
    let order = fixture("order.protobuf.bin");
    let records =
        [&order[..], &fixture("line.protobuf.bin"), &order[..12], &framed(1, &[2, 18])].map(binary);
    let outputs =
        Node::new("protobuf", json!({"to": "json", "schema": schema("order.proto")})).run(records);
    assert_eq!(outputs.contents("success"), json!([PROTOBUF_ORDER, PROTOBUF_LINE]));
    outputs.failed(&[("invalid", "is not a shop.Order"), ("invalid", "name no message")]);
}

#[test]
fn protobuf_writes_what_googles_and_confluents_libraries_wrote() {
    let node = |message| {
        Node::new(
            "protobuf",
            json!({"to": "protobuf", "schema": schema("order.proto"), "schema-id": 1, "message": message}),
        )
    };
    let outputs = node("Order").run([PROTOBUF_ORDER, r#"{"tags": [1]}"#, r#"{"colour": "red"}"#]);
    assert_eq!(bytes(&outputs, "content"), [fixture("order.protobuf.bin")]);
    outputs.failed(&[("invalid", ".tags[0]: invalid type"), ("invalid", "colour")]);
    assert_eq!(
        bytes(&node("shop.Refund.Line").run([PROTOBUF_LINE]), "content"),
        [fixture("line.protobuf.bin")]
    );
    node("Odrer").is_refused("no message `Odrer`, only Order, Refund");
}

#[test]
fn properties_that_name_no_schema_or_a_bad_one_are_refused() {
    Node::new("avro", json!({"to": "json"})).is_refused("give a `schema`, or a `registry`");
    Node::new("avro", json!({"to": "avro", "schema": "long"})).is_refused("needs the schema's id");
    Node::new("avro", json!({"to": "json", "schema": "lung"})).is_refused("lung");
    Node::new("protobuf", json!({"to": "json", "schema": "\nmessage A { b }"}))
        .is_refused("schema.proto:2:");
    Node::new("protobuf", json!({"to": "json", "imports": {"a.proto": ""}}))
        .is_refused("`imports` are those of `schema`");
}

#[test]
fn a_schema_of_the_flows_own_reads_the_data_of_one_id_unless_it_is_said_to_fit_all() {
    let fields = ["qty", "cents"].map(|name| json!({"name": name, "type": "int"}));
    let avro = json!({"type": "record", "name": "Line", "fields": fields});
    let proto = json!("syntax = 'proto3'; message Line { int32 qty = 1; int32 cents = 2; }");
    // Schema 8 has the two fields the other way round, and the data of schema 9 is cut short.
    for (plugin, schema, own, swapped) in [
        ("avro", avro, &[6, 18][..], &[18, 6][..]),
        ("protobuf", proto, &[0, 8, 3, 16, 9], &[0, 8, 9, 16, 3]),
    ] {
        let line = r#"{"qty":3,"cents":9}"#;
        let cut = [&own[..own.len() - 1], &[0x80]].concat();
        let records = [framed(9, &cut), framed(7, own), framed(8, swapped), framed(7, own)];
        let outputs =
            Node::new(plugin, json!({"to": "json", "schema": schema})).run(records.map(binary));
        assert_eq!(outputs.contents("success"), json!([line, line]));
        outputs.failed(&[
            ("invalid", "the data "),
            ("invalid", "schema 8 and earlier data had schema 7"),
        ]);

        let mut with = json!({"to": "json", "schema": schema, "any-schema-id": true});
        let outputs = Node::new(plugin, with.clone()).run([7, 8].map(|id| binary(framed(id, own))));
        assert_eq!(outputs.contents("success"), json!([line, line]));
        with["schema-id"] = json!(7);
        Node::new(plugin, with).is_refused("`any-schema-id` is only for");
    }
}

/// Is down for its first answers to each request, and wants a login.
fn registry() -> Server {
    let reference = |name, subject| json!([{"name": name, "subject": subject, "version": 1}]);
    Server::start(move |request| {
        let proto = |text: &str| json!({"schemaType": "PROTOBUF", "schema": text});
        let answer = match (request.method.as_str(), request.target.as_str()) {
            _ if request.headers["authorization"] != "Basic YW5uOnB3" => {
                return Answer::status(401);
            }
            _ if request.repeats == 0 => return Answer::status(503),
            ("GET", "/subjects/orders-value/versions/latest")
            | ("POST", "/subjects/orders-value") => {
                json!({"id": 7, "schema": schema("order.avsc")})
            }
            ("GET", "/schemas/ids/7" | "/subjects/shop%2Forder/versions/1?deleted=true") => {
                json!({"schema": schema("order.avsc")})
            }
            ("GET", "/schemas/ids/8") => {
                let list = json!({"type": "array", "items": "shop.Order"});
                json!({"schema": list.to_string(), "references": reference("shop.Order", "shop/order")})
            }
            ("GET", "/subjects/order.proto/versions/1?deleted=true") => {
                proto(&schema("order.proto"))
            }
            ("GET", "/schemas/ids/9") => {
                let mut answer = proto(
                    r#"syntax = "proto3"; import "order.proto"; import "confluent/meta.proto";
                       message Note { shop.Refund.Line line = 1 [(confluent.field_meta) = {doc: "x"}]; }"#,
                );
                answer["references"] = reference("order.proto", "order.proto");
                answer
            }
            _ => {
                return Answer::json(
                    404,
                    json!({"error_code": 40403, "message": "Schema not found"}),
                );
            }
        };
        Answer::json(200, answer)
    })
}

fn with_registry(plugin: &str, registry: &Server, mut with: Value) -> Node {
    with["registry"] = json!(registry.url);
    (with["registry-user"], with["registry-password"]) = (json!("ann"), json!("pw"));
    Node::new(plugin, with).set("allow", registry.allow()).set("attempts", json!(1))
}

#[test]
fn schemas_and_their_references_come_from_a_registry_once_it_is_up() {
    let (registry, order) = (registry(), fixture("order.avro.bin"));
    let list = [&[2][..], &order, &[0]].concat();
    let records =
        [framed(7, &order), framed(8, &list), framed(99, b""), framed(9, b""), framed(7, &order)];
    let outputs = with_registry("avro", &registry, json!({"to": "json"})).run(records.map(binary));
    assert_eq!(
        outputs.contents("success"),
        json!([AVRO_ORDER, format!("[{AVRO_ORDER}]"), AVRO_ORDER])
    );
    outputs
        .failed(&[("invalid", "Schema not found"), ("invalid", "schema 9 is PROTOBUF, not AVRO")]);
    assert_eq!(
        registry.requests().iter().filter(|request| request.target == "/schemas/ids/7").count(),
        2
    );
    outputs.run.says("503 Service Unavailable");

    let note = binary(framed(9, &[0, 0x0a, 2, 0x08, 3]));
    let outputs = with_registry("protobuf", &registry, json!({"to": "json"})).run([note]);
    assert_eq!(outputs.failed(&[]).contents("success"), json!([r#"{"line":{"cents":-2}}"#]));
}

#[test]
fn a_subject_gives_the_id_to_write() {
    let registry = registry();
    let latest = json!({"to": "avro", "subject": "orders-value"});
    let own = json!({"to": "avro", "subject": "orders-value", "schema": schema("order.avsc")});
    for with in [latest, own] {
        let outputs = with_registry("avro", &registry, with).run([AVRO_ORDER]);
        assert_eq!(bytes(outputs.failed(&[]), "content"), [framed(7, &fixture("order.avro.bin"))]);
    }
    let asked: Value = registry.requests().last().unwrap().body.parse().unwrap();
    let parse = |text: &str| text.parse::<Value>().unwrap();
    assert_eq!(parse(asked["schema"].as_str().unwrap()), parse(&schema("order.avsc")));
}
