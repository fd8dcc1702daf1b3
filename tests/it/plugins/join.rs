//! `join`, on two files.

use headrace_tests::Project;
use serde_json::{Value, json};

use super::Outputs;

/// 2026-01-01T10:00:00Z.
const TEN: i64 = 1_767_261_600_000;

const FLOW: &str = "
    sources:
      orders: {file: {path: orders.jsonl}}
      payments: {file: {path: payments.jsonl}}
    processors:
      paid:
        from: [orders, payments]
        plugin: join
        partition-by: {orders: .id, payments: .order}
        event-time: {from: .at}
        with: {within: 1m}
        limits: {output: 1MiB}
    sinks:
      pairs: {from: paid, file: {path: success.jsonl, format: envelope}}
      alone: {from: paid.unmatched, file: {path: unmatched.jsonl, format: envelope}}
      late: {from: paid.late, file: {path: late.jsonl, format: envelope}}
      failed: {from: paid.failure, file: {path: failure.jsonl, format: envelope}}";

fn order(id: i64, seconds: i64) -> Value {
    json!({"id": id, "at": TEN + seconds * 1000})
}

/// Its id is a string, which is the same partition value as the order's number.
fn payment(id: i64, seconds: i64) -> Value {
    json!({"order": id.to_string(), "at": TEN + seconds * 1000})
}

fn run(flow: &str, orders: &[Value], payments: &[Value]) -> Outputs {
    let project = Project::with_flow(flow);
    project.write_lines("orders.jsonl", orders.iter().map(Value::to_string));
    project.write_lines("payments.jsonl", payments.iter().map(Value::to_string));
    Outputs { run: project.run().succeeds(), project }
}

fn pair(order: Value, payment: Value) -> String {
    json!({"orders": order, "payments": payment}).to_string()
}

/// A penalty lets the orders come first, though the result is the same if they do not. Payments come from `slow`.
fn flow_with_slow_payments() -> String {
    FLOW.replace("from: [orders, payments]", "from: [orders, slow]").replace("payments: .", "slow: .").replace(
        "processors:",
        "processors:\n      slow: {from: payments, plugin: fault, with: {action: transient, times: 1}, penalty: 1s}",
    )
}

#[test]
fn records_are_paired_within_the_limit_and_the_others_are_unmatched_or_late() {
    let orders = [order(1, 0), order(2, 1), order(3, 100), order(1, 89)];
    let payments =
        [payment(1, 0), payment(3, 40), payment(1, 60), payment(2, 62), json!({"at": TEN})];
    let outputs = run(FLOW, &orders, &payments);

    let mut pairs = outputs.records("success");
    pairs.sort_by_key(|pair| pair["timestamp"].as_i64());
    let expected = [(1, 0, 0), (1, 0, 60), (3, 100, 40)].map(|(id, ordered, paid)| {
        (
            pair(order(id, ordered), payment(id, paid)),
            id.to_string(),
            TEN + ordered.max(paid) * 1000,
        )
    });
    let found = pairs.iter().map(|pair| json!([pair["content"], pair["key"], pair["timestamp"]]));
    assert_eq!(Value::from_iter(found), json!(expected));
    assert!(pairs.iter().all(|pair| pair["attributes"].as_object().is_none_or(|it| it.is_empty())));

    let alone = [pair(order(2, 1), Value::Null), pair(Value::Null, payment(2, 62))];
    assert_eq!(outputs.contents("unmatched"), json!(alone));
    assert_eq!(outputs.column("unmatched", "/timestamp"), json!([TEN + 1000, TEN + 62_000]));
    assert_eq!(outputs.column("unmatched", "/attributes/file.line"), json!(["2", "4"]));
    assert_eq!(outputs.contents("late"), json!([order(1, 89).to_string()]));
    outputs.failed(&[("invalid", "`partition-by: .order`: the value is null or missing")]);
}

#[test]
fn a_record_may_have_more_pairs_than_fit_in_one_trigger() {
    let padded = |mut record: Value, nth: usize| {
        record["nth"] = format!("{nth:20000}").into();
        record
    };
    let orders: Vec<_> = (0..60).map(|nth| padded(order(1, 0), nth)).collect();
    let payments: Vec<_> = (0..2).map(|nth| padded(payment(1, 0), nth)).collect();
    let outputs = run(&flow_with_slow_payments(), &orders, &payments);
    let mut found: Vec<String> =
        serde_json::from_value(outputs.failed(&[]).contents("success")).unwrap();
    found.sort();
    let all = orders
        .iter()
        .flat_map(|order| payments.iter().map(move |it| json!({"orders": order, "slow": it})));
    assert!(found == Vec::from_iter(all.map(|pair| pair.to_string())), "{} pairs", found.len());
    assert_eq!(outputs.contents("unmatched"), json!([]));
}

#[test]
fn more_records_may_be_near_in_time_than_one_trigger_can_read() {
    let orders: Vec<_> = (0..10_000).map(|id| order(id, 0)).collect();
    let outputs = run(&flow_with_slow_payments(), &orders, &[payment(-1, 1), payment(9999, 1)]);
    let expected = json!({"orders": order(9999, 0), "slow": payment(9999, 1)});
    assert_eq!(outputs.failed(&[]).contents("success"), json!([expected.to_string()]));

    let unmatched = outputs.records("unmatched");
    let [.., last_order, payment] = &unmatched[..] else { panic!("{unmatched:?}") };
    let names =
        |record: &Value| Vec::from_iter(record["attributes"].as_object().unwrap().keys().cloned());
    assert_eq!((unmatched.len(), &payment["key"]), (10_000, &json!("-1")));
    assert!(names(last_order).iter().all(|name| names(payment).contains(name)));
    assert!(!names(payment).iter().any(|name| name.starts_with("join.")));
}

#[test]
fn a_later_window_waits_for_unmatched_records() {
    let flow = FLOW.replace("alone: {from: paid.unmatched", "alone: {from: [count, count.late]").replace(
        "processors:",
        "processors:\n      count: {from: paid.unmatched, plugin: window, partition-by: '\"all\"', \
         with: {size: 10s, values: {n: count}}}",
    );
    let orders: Vec<_> = (0..5000).map(|id| order(id, id)).collect();
    let payments: Vec<_> = (0..5000).step_by(2).map(|id| payment(id, id + 30)).collect();
    let outputs = run(&flow, &orders, &payments);
    let count =
        |record: &Value| record["content"].as_str().unwrap().parse::<Value>().unwrap()["n"].clone();
    assert_eq!(Vec::from_iter(outputs.records("unmatched").iter().map(count)), vec![5; 500]);
}

#[test]
fn a_join_needs_two_inputs() {
    let flow = FLOW
        .replace("[orders, payments]", "orders")
        .replace("{orders: .id, payments: .order}", ".id");
    let flow = flow.replace("from: paid.late", "from: [paid.late, payments]");
    Project::with_flow(&flow).headrace(&["check", "flow.yaml"]).exits(2).says("`from`");
}
