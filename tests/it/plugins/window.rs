//! `window`, and the times and partition values that `event-time` and `partition-by` give it.

use serde_json::{Value, json};

use super::{Node, Outputs, tombstone};

/// 2026-01-01T10:00:00Z.
const TEN: i64 = 1_767_261_600_000;

fn window(with: Value) -> Node {
    let node = Node::new("window", with).relationships(&["success", "late"]);
    node.set("partition-by", json!(".country")).set("event-time", json!({"from": ".at"}))
}

/// An order so many seconds after ten.
fn order(country: &str, seconds: i64, cents: impl Into<Value>) -> String {
    json!({"country": country, "at": TEN + seconds * 1000, "cents": cents.into()}).to_string()
}

/// These members of each window. A time is cut down to its minutes and seconds.
fn members(outputs: &Outputs, names: &[&str]) -> Value {
    let row = |record: &Value| {
        let window: Value = record["content"].as_str().unwrap().parse().unwrap();
        let member = |&name: &&str| match name {
            "start" | "end" => json!(window[name].as_str().unwrap()[14..19]),
            _ => window[name].clone(),
        };
        Value::from_iter(names.iter().map(member))
    };
    outputs.records("success").iter().map(row).collect()
}

#[test]
fn each_window_comes_out_once_and_a_record_that_missed_it_is_late() {
    let values = json!({"orders": "count", "cents": "sum(.cents)", "largest": "max(.cents)"});
    let outputs = window(json!({"size": "1m", "values": values})).run([
        order("FR", 5, 0.1),
        order("DE", 0, 900),
        order("DE", 69, 1),
        order("FR", 59, 0.2),
        order("DE", 70, Value::Null),
        order("DE", 59, 5),
    ]);
    let expected = [
        r#"{"key":"DE","start":"2026-01-01T10:00:00Z","end":"2026-01-01T10:01:00Z","orders":1,"cents":900,"largest":900}"#,
        r#"{"key":"FR","start":"2026-01-01T10:00:00Z","end":"2026-01-01T10:01:00Z","orders":2,"cents":0.3,"largest":0.2}"#,
        r#"{"key":"DE","start":"2026-01-01T10:01:00Z","end":"2026-01-01T10:02:00Z","orders":2,"cents":1,"largest":1}"#,
    ];
    assert_eq!(outputs.contents("success"), json!(expected));
    assert_eq!(outputs.column("success", "/key"), json!(["DE", "FR", "DE"]));
    assert_eq!(
        outputs.column("success", "/timestamp"),
        json!([TEN + 59_999, TEN + 59_999, TEN + 119_999])
    );
    assert_eq!(outputs.failed(&[]).contents("late"), json!([order("DE", 59, 5)]));
}

#[test]
fn a_record_is_in_every_hopping_window_or_in_none() {
    let values = json!({"sum": "sum(.cents)", "kinds": "distinct(.cents)"});
    let records = [order("DE", 10, 1), order("DE", 45, 1), order("DE", 29, 7), order("DE", 31, 2)];
    let outputs = window(json!({"size": "1m", "step": "30s", "values": values})).run(records);
    let expected = json!([["59:30", 1, 1], ["00:00", 4, 2], ["00:30", 3, 2]]);
    assert_eq!(members(&outputs, &["start", "sum", "kinds"]), expected);
    assert_eq!(outputs.contents("late"), json!([order("DE", 29, 7)]));
}

#[test]
fn a_record_between_two_sessions_joins_them() {
    let values = json!({"first": "first(.cents)", "last": "last(.cents)", "top": "top(1; .cents)"});
    let records =
        [(0, 1), (0, 9), (8, 9), (4, 3), (8, 4), (13, 5)].map(|(at, cents)| order("DE", at, cents));
    let outputs = window(json!({"gap": "5s", "values": values})).run(records.clone());
    let top = |index: usize| [records[index].parse::<Value>().unwrap()];
    let expected = json!([["00:00", "00:13", 1, 4, top(1)], ["00:13", "00:18", 5, 5, top(5)]]);
    assert_eq!(members(&outputs, &["start", "end", "first", "last", "top"]), expected);
}

#[test]
fn a_day_is_that_of_its_zone() {
    let records = ["2025-10-26T00:00:00+02:00", "2025-10-26 23:59:59.999+01"];
    let outputs = window(json!({"size": "1d", "zone": "Europe/Berlin", "values": {"n": "count"}}))
        .run(records.map(|at| json!({"country": ["DE", 1], "at": at}).to_string()));
    let day =
        r#"{"key":"[\"DE\",1]","start":"2025-10-25T22:00:00Z","end":"2025-10-26T23:00:00Z","n":2}"#;
    assert_eq!(outputs.contents("success"), json!([day]));
}

#[test]
fn a_bad_record_fails_alone_and_counts_nowhere() {
    let values = json!({"orders": "count", "cents": "sum(.cents)"});
    let at = |at: Value| json!(json!({"country": "DE", "at": at, "cents": 1}).to_string());
    let outputs = window(json!({"size": "1m", "values": values})).run([
        json!(order("DE", 1, "a lot")),
        json!(order("DE", 2, 10)),
        json!(json!({"at": TEN}).to_string()),
        at(Value::Null),
        at(json!(TEN / 1000)),
        at(json!("2999-01-01T00:00:00Z")),
        at(json!("2026-01-01T10:00:00")),
        json!("not JSON"),
        tombstone("DE"),
        json!(order("DE", 3, "2.50")),
        json!(order("FR", 4, [1])),
    ]);
    outputs.failed(&[
        ("invalid", r#"`values.cents: sum(.cents)`: "a lot" is not a number"#),
        ("invalid", "[1] is not a number"),
        ("invalid", "`partition-by: .country`: the value is null or missing"),
        ("invalid", "`event-time.from: .at`: the value is null or missing"),
        ("invalid", "`event-time.unit: s`"),
        ("invalid", "more than `event-time.ahead` (1h) past the clock"),
        ("invalid", "has no offset"),
        ("invalid", "the record is not JSON"),
        ("invalid", "the record is a tombstone"),
    ]);
    assert_eq!(members(&outputs, &["key", "orders", "cents"]), json!([["DE", 2, 12.5]]));
}

#[test]
fn a_key_a_header_and_a_timestamp_need_no_json() {
    let record = |key, timestamp: Value| json!({"content": "<xml/>", "key": key, "timestamp": timestamp, "headers": [{"name": "h", "value": key}]});
    let records = [
        record("a", json!(TEN)),
        record("b", json!(TEN)),
        record("a", Value::Null),
        record("a", json!(TEN)),
    ];
    for by in ["lane", "$key", "$headers.h | ascii_downcase"] {
        let node = window(json!({"size": "1m", "values": {"n": "count"}}));
        let outputs =
            node.set("partition-by", json!(by)).set("event-time", json!({})).run(records.clone());
        outputs.failed(&[("invalid", "the record has no timestamp")]);
        assert_eq!(members(&outputs, &["key", "n"]), json!([["a", 2], ["b", 1]]), "{by}");
    }
}

#[test]
fn a_later_run_does_not_open_a_window_again() {
    let project =
        window(json!({"size": "1m", "values": {"n": "count"}})).project([order("DE", 1, 1)]);
    project.run().succeeds();
    for record in [order("DE", 2, 1), order("DE", 60, 1)] {
        project.append("input.jsonl", format!("{}\n", json!({"content": record})));
    }
    let outputs = Outputs { run: project.run().succeeds(), project };
    assert_eq!(members(&outputs, &["start", "n"]), json!([["00:00", 1], ["01:00", 1]]));
    assert_eq!(outputs.contents("late"), json!([order("DE", 2, 1)]));
}

#[test]
fn more_windows_than_one_tick_can_close_all_come_out() {
    let records = (0..25_000).map(|nth| order(&format!("{nth:05}"), 0, nth));
    let outputs = window(json!({"size": "1m", "values": {"cents": "sum(.cents)"}})).run(records);
    assert!(members(&outputs, &["cents"]) == Value::from_iter((0..25_000).map(|nth| [nth])));
}

#[test]
fn properties_that_make_no_window_are_refused() {
    for (with, message) in [
        (json!({}), "give `size`"),
        (json!({"size": "1m", "gap": "1m"}), "`gap` makes sessions"),
        (json!({"size": "0s"}), "`size` must be at least 1ms"),
        (json!({"size": "1m", "step": "2m"}), "`step` is longer than `size`"),
        (json!({"size": "1month", "step": "1d"}), "months differ in length"),
        (json!({"size": "1d", "zone": "Berlin"}), "`Berlin` is not a time zone"),
        (json!({"size": "1m", "values": {"n": "avg(.n)"}}), "`values.n` is `avg(.n)`, but must be"),
        (
            json!({"size": "1m", "values": {"n": "sum(.n |)"}}),
            "`values.n` is not a valid jq filter",
        ),
        (json!({"size": "1m", "values": {"n": "top(0; .n)"}}), "the N of `top`"),
        (json!({"size": "1m", "values": {"end": "count"}}), "choose another name"),
    ] {
        window(with).is_refused(message);
    }
}
