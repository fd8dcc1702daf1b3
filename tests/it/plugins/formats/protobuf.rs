//! `protobuf` against Confluent's serializers and Google's library.

use serde_json::{Value, json};

use super::confluent::Confluent;
use super::{binary, bytes, framed};
use crate::plugins::Node;

const ORDER: &str = r#"syntax = "proto3";
    message Order {
      map<string, string> labels = 1;
      message Line { string sku = 1; string note = 2; }
      message Refund { int32 cents = 1; double rate = 2; }
    }"#;
const LINE: &str = r#"{"sku":"A1","note":"gift"}"#;
const ENCODED_LINE: &[u8] = b"\x0a\x02A1\x12\x04gift";

fn unframed(to: &str, schema: &str) -> Node {
    Node::new("protobuf", json!({"to": to, "framing": "none", "schema": schema}))
}

#[test]
fn indexes_count_the_messages_in_the_schemas_text() {
    let node = |to| {
        Node::new(
            "protobuf",
            json!({"to": to, "schema": ORDER, "schema-id": 7, "message": "Order.Line"}),
        )
    };
    let line = framed(7, &[&[4, 0, 0], ENCODED_LINE].concat());
    assert_eq!(bytes(&node("protobuf").run([LINE]), "content"), [&line[..]]);

    // The last of these counts the map's entry, and names nothing if it does not.
    let refunds = [2, 4].map(|index| framed(7, &[4, 0, index, 8, 5]));
    let read = node("json").run([&line, &refunds[0], &refunds[1]].map(binary));
    let refund = r#"{"cents":5,"rate":0.0}"#;
    assert_eq!(read.contents("success"), json!([LINE, refund, refund]));
}

#[test]
fn a_schema_that_confluents_serializer_registered_gives_the_same_bytes() {
    let mut confluent = Confluent::start();
    let cases = [
        ("Order.Line", LINE, false),
        ("Order.Refund", r#"{"cents":5,"rate":0.1}"#, true),
        ("Order", r#"{"labels":{"a":"b"}}"#, false),
    ];
    for (message, json, header) in cases {
        let value: Value = json.parse().unwrap();
        let theirs = confluent.call(
            "write",
            json!({"kind": "protobuf", "topic": "t", "schema": ORDER, "message": message, "value": value, "header": header}),
        );
        let read = confluent.node("protobuf", json!({"to": "json"})).run([theirs.clone()]);
        assert_eq!(read.failed(&[]).contents("success"), json!([json]));

        let framing = if header { "header" } else { "confluent" };
        let with =
            json!({"to": "protobuf", "subject": "t-value", "message": message, "framing": framing});
        let written = confluent.node("protobuf", with).run(read.records("success"));
        assert_eq!(
            binary(&bytes(&written, "content")[0])["content_base64"],
            theirs["content_base64"]
        );
        let record = &written.records("success")[0];
        assert_eq!(record["headers"][0]["value_base64"], theirs["headers"][0]["value_base64"]);
        let arguments = json!({"kind": "protobuf", "topic": "t", "schema": ORDER, "message": message, "record": record});
        assert_eq!(confluent.call("read", arguments), value);
    }
    let entry = binary(framed(1, &[&[4, 0, 0], ENCODED_LINE].concat()));
    confluent
        .node("protobuf", json!({"to": "json"}))
        .run([entry])
        .failed(&[("invalid", "name no message")]);
}

#[test]
fn a_required_field_must_be_there_at_every_depth() {
    let schema = r#"syntax = "proto2"; import "google/protobuf/any.proto";
        message Order { required int32 id = 1; repeated Line lines = 2; optional google.protobuf.Any extra = 3; }
        message Line { required string sku = 1; }"#;
    let written = unframed("protobuf", schema).run([
        r#"{"id": 0}"#,
        r#"{"id": null}"#,
        r#"{"id": 1, "lines": [{"sku": ""}, {}]}"#,
        r#"{"id": 1, "extra": {"@type": "type.googleapis.com/Line"}}"#,
    ]);
    assert_eq!(bytes(&written, "content"), [[8, 0]]);
    written.failed(
        &[": .id: it is required", ".lines[1].sku: it", ".extra.sku: it"].map(|it| ("invalid", it)),
    );

    let read = unframed("json", schema).run([&[8, 0][..], &[], &[8, 1, 18, 0]].map(binary));
    assert_eq!(read.contents("success"), json!([r#"{"id":0,"lines":[]}"#]));
    read.failed(&[": .id: it is required", ".lines[0].sku: it"].map(|it| ("invalid", it)));
}

#[test]
fn googles_common_types_are_built_in_as_google_defines_them() {
    let types = [
        ("calendar_period", "CalendarPeriod", json!("YEAR")),
        ("color", "Color", json!({"red": 1, "green": 0.5, "blue": 0.25, "alpha": 0.75})),
        ("date", "Date", json!({"year": 2024, "month": 2, "day": 29})),
        (
            "datetime",
            "DateTime",
            json!({"year": 1, "hours": 2, "nanos": 3, "time_zone": {"id": "UTC"}}),
        ),
        ("dayofweek", "DayOfWeek", json!("SUNDAY")),
        ("decimal", "Decimal", json!({"value": "1.50"})),
        (
            "expr",
            "Expr",
            json!({"expression": "a", "title": "b", "description": "c", "location": "d"}),
        ),
        ("fraction", "Fraction", json!({"numerator": -1, "denominator": 3})),
        ("interval", "Interval", json!({"end_time": "2024-02-29T00:00:00Z"})),
        ("latlng", "LatLng", json!({"latitude": 52.520008, "longitude": 13.404954})),
        ("localized_text", "LocalizedText", json!({"text": "a", "language_code": "de"})),
        ("money", "Money", json!({"currency_code": "EUR", "units": -9, "nanos": -5})),
        ("month", "Month", json!("DECEMBER")),
        ("phone_number", "PhoneNumber", json!({"short_code": {"number": "1"}, "extension": "2"})),
        (
            "postal_address",
            "PostalAddress",
            json!({"locality": "a", "recipients": ["b"], "organization": "c"}),
        ),
        ("quaternion", "Quaternion", json!({"x": 1, "y": 2, "z": 3, "w": 4})),
        ("timeofday", "TimeOfDay", json!({"hours": 1, "minutes": 2, "seconds": 3, "nanos": 4})),
    ];
    let (mut imports, mut fields, mut value) = (String::new(), String::new(), json!({}));
    for (number, (file, name, sample)) in (1..).zip(types) {
        imports += &format!(r#"import "google/type/{file}.proto";"#);
        fields += &format!("google.type.{name} {file} = {number};");
        value[file] = sample;
    }
    let schema = format!(r#"syntax = "proto3"; {imports} message All {{ {fields} }}"#);
    let theirs = Confluent::start()
        .call("encode_protobuf", json!({"schema": schema, "message": "All", "value": value}));
    let written = unframed("protobuf", &schema).run([value.to_string()]);
    assert_eq!(written.failed(&[]).column("success", "/content_base64"), json!([theirs]));
}

#[test]
fn a_maps_keys_are_in_order_in_both_directions() {
    let schema = r#"syntax = "proto3"; import "google/protobuf/any.proto"; import "google/protobuf/struct.proto";
        message Outer { int32 z = 1; map<string, Inner> named = 2; google.protobuf.Any any = 3; google.protobuf.Struct free = 4; }
        message Inner { map<int32, string> numbered = 1; }"#;
    let object = |value: &str| {
        format!(
            "{{{}}}",
            Vec::from_iter((0..10).map(|key| format!(r#""{key}":{value}"#))).join(",")
        )
    };
    let numbered = format!(r#""numbered":{}"#, object(r#""a,\"}""#));
    let (named, free) = (object(&format!("{{{numbered}}}")), object("true"));
    let json = format!(
        r#"{{"z":1,"named":{named},"any":{{"@type":"type.googleapis.com/Inner",{numbered}}},"free":{free}}}"#
    );

    let written = unframed("protobuf", schema).run([&json[..]; 5]);
    let encoded = bytes(written.failed(&[]), "content");
    assert_eq!(encoded, vec![encoded[0].clone(); 5]);
    let read = unframed("json", schema).run(written.records("success"));
    assert_eq!(read.contents("success"), json!(vec![json; 5]));
}

#[test]
fn a_64_bit_integer_is_never_rounded() {
    let schema = r#"syntax = "proto3"; import "google/protobuf/wrappers.proto";
        message N { int64 a = 1; repeated uint64 b = 2; google.protobuf.Int64Value c = 3; double d = 4; }"#;
    let written = unframed("protobuf", schema).run([
        r#"{"a": 1e18, "d": 9007199254740993.0}"#,
        r#"{"a": 9007199254740993.0}"#,
        r#"{"b": [1, 18446744073709551616]}"#,
        r#"{"c": -9223372036854775809}"#,
    ]);
    assert_eq!(written.records("success").len(), 1);
    written.failed(
        &["`a` is 9007199254740993.0", "`b` is 1844", "`c` is -9223"].map(|it| ("invalid", it)),
    );
}
