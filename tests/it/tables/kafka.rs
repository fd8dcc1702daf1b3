//! Tables that topics fill, on a real broker.

use std::time::Duration;

use headrace_tests::kafka::{Message, kafka, unique};
use headrace_tests::{Signal, SystemClock};
use rdkafka::producer::Producer;

use super::*;

/// A directory whose table is a new topic, by the records' own keys, and that topic's name.
fn of_topic(partitions: i32) -> (Directory, String) {
    let topic = kafka().topic("people", partitions);
    let config = json!({"topic.metadata.refresh.interval.ms": 500});
    let source = json!({"brokers": kafka().address, "topics": [topic], "config": config});
    (Directory::new(json!({"kafka": source})), topic)
}

fn row(key: &str, content: impl Into<Value>) -> Message {
    Message::keyed(key, content.into().to_string())
}

fn tombstone(key: &str) -> Message {
    Message { value: None, ..Message::keyed(key, "") }
}

/// Has the flow read its keys from one topic and write to others, and returns their names.
fn between_topics(directory: &mut Directory, delivery: &str) -> [String; 3] {
    let [input, output, dead] = ["in", "out", "dead"].map(|name| kafka().topic(name, 2));
    let (flow, brokers) = (&mut directory.flow, &kafka().address);
    let source =
        json!({"brokers": brokers, "topics": [input], "group": unique("group"), "until": "end"});
    flow["sources"]["in"] = json!({"kafka": source});
    flow["sinks"] = json!({
        "out": {"from": "find", "kafka": {"brokers": brokers, "topic": output}},
        "dead": {"kafka": {"brokers": brokers, "topic": dead}},
    });
    (flow["failures"], flow["delivery"]) = (json!("dead"), json!(delivery));
    [input, output, dead]
}

#[test]
fn on_a_cold_start_no_record_overtakes_a_table_of_a_million_rows() {
    const ROWS: u64 = 1_000_000;
    let (mut directory, topic) = of_topic(4);
    let [input, output, _] = between_topics(&mut directory, "at-least-once");
    let writer = kafka().writer(&[]);
    for first in (0..ROWS).step_by(50_000) {
        writer.write(&topic, (first..first + 50_000).map(|id| row(&id.to_string(), id * 3)));
    }
    // The first orders ask for the rows that are loaded last.
    let wanted = (0..ROWS).rev().step_by(997);
    kafka().produce(&input, wanted.clone().map(|id| Message::new(json!({"id": id}).to_string())));

    directory.start().finish().succeeds().says("the table has loaded, with 1000000 rows");
    let outputs = kafka().values(&output);
    assert_eq!(outputs.len(), wanted.count());
    for output in outputs.iter().map(|text| serde_json::from_str::<Value>(text).unwrap()) {
        assert_eq!(output["row"], output["id"].as_u64().unwrap() * 3);
    }
}

#[test]
fn an_exactly_once_flow_reads_a_table_and_writes_its_dead_letters() {
    let (mut directory, topic) = of_topic(2);
    let [input, output, dead] = between_topics(&mut directory, "exactly-once");
    kafka().produce(&topic, [row("a", 1), Message::new("no key")]);
    kafka().produce(&input, [Message::new(r#"{"id":"a"}"#)]);
    for _ in 0..2 {
        directory.start().finish().succeeds();
    }
    assert_eq!(kafka().values(&output), [r#"{"id":"a","row":1}"#]);
    let [letter] = &kafka().read(&dead)[..] else { panic!("not one dead letter") };
    assert_eq!(letter.text(), "no key");
    assert!(letter.headers.iter().any(|(_, value)| value.as_deref() == Some(b"people")));
}

#[test]
fn a_reader_behind_a_crossing_waits_for_the_table() {
    let (mut directory, topic) = of_topic(1);
    let [input, output, _] = between_topics(&mut directory, "at-least-once");
    directory.before_table("slow", json!({"plugin": "jq", "with": {"filter": "."}, "rate": 10}));
    directory.flow["processors"]["find"]["partition-by"] = json!(".id");
    kafka().produce(&topic, (0..50).map(|id| row(&id.to_string(), id)));
    kafka().produce(&input, [Message::new(r#"{"id":49}"#)]);
    directory.start().finish().succeeds();
    assert_eq!(kafka().values(&output), [r#"{"id":49,"row":49}"#]);
}

#[test]
fn a_table_follows_updates_tombstones_and_new_partitions() {
    let (directory, topic) = of_topic(2);
    kafka().produce(&topic, [row("a", 1), row("b", 2), row("a", 3), row("c", 4), tombstone("c")]);
    let mut host = directory.start();
    assert_eq!(directory.ask(&mut host, &["a", "b", "c"]), [json!(3), json!(2), Value::Null]);

    kafka().produce(&topic, [tombstone("a"), tombstone("never")]);
    directory.await_row(&mut host, "a", &Value::Null);
    kafka().grow_topic(&topic, 3);
    kafka().produce(&topic, [Message { partition: Some(2), ..row("d", 5) }]);
    directory.await_row(&mut host, "d", &json!(5));
    directory.await_node("people", |node| node["table"]["rows"] == 2);
    assert!(!host.finish().succeeds().stderr.contains("rebuilding"));
}

#[test]
fn a_tombstone_deletes_by_its_own_key_and_a_record_that_fails_leaves_the_old_row() {
    let (mut directory, topic) = of_topic(1);
    let schema =
        json!({"type": "record", "name": "P", "fields": [{"name": "id", "type": "string"}]});
    let with = json!({"to": "json", "schema": schema, "framing": "none"});
    directory.before_table("decode", json!({"plugin": "avro", "with": with}));
    directory.flow["tables"]["people"]["key"] = json!(".id");
    let avro = |key: &str, id: u8| Message::keyed(key, [2, id]);
    let damaged = Message::keyed("a", [40]);
    kafka().produce(&topic, [avro("x", b'a'), avro("y", b'b'), damaged, tombstone("b")]);

    let mut host = directory.start();
    let rows = directory.ask(&mut host, &["a", "b", "x"]);
    assert_eq!(rows, [json!({"id": "a"}), Value::Null, Value::Null]);
    assert_eq!(directory.await_node("people", |_| true)["table"]["failed"], 1);
    host.finish();
}

#[test]
fn a_restart_reads_only_what_is_new() {
    let (directory, topic) = of_topic(3);
    kafka().produce(&topic, (0..100).map(|id| row(&id.to_string(), id)));
    directory.start().finish().succeeds();

    kafka().produce(&topic, [row("1", "new"), tombstone("2")]);
    let mut host = directory.start();
    assert_eq!(directory.ask(&mut host, &["1", "2", "3"]), [json!("new"), Value::Null, json!(3)]);
    assert_eq!(directory.records_read(), 2);
    host.kill();

    let host = directory.start();
    assert_eq!(directory.records_read(), 0);
    host.finish().succeeds().says("with 99 rows");
}

#[test]
fn a_table_is_rebuilt_after_twelve_hours_away() {
    let (directory, topic) = of_topic(1);
    kafka().produce(&topic, [row("a", 1)]);
    // Each run that reads to the end begins the twelve hours anew.
    for (time, records) in [("+0", 1), ("+11h", 0), ("+22h", 0), ("+35h", 1)] {
        let (clock, mut command) =
            (SystemClock::at(time), directory.save().command(&["run", "flow.yaml"]));
        let host = Running::start(clock.govern(&mut command));
        assert_eq!(directory.records_read(), records, "at {time}");
        host.finish().succeeds();
    }
}

#[test]
fn a_table_is_rebuilt_if_records_were_deleted_before_it_read_them() {
    let (directory, topic) = of_topic(1);
    kafka().produce(&topic, [row("a", 1)]);
    directory.start().finish().succeeds();
    kafka().produce(&topic, [tombstone("a"), row("b", 2)]);
    kafka().delete_records(&topic, 2);

    let mut host = directory.start();
    assert_eq!(directory.ask(&mut host, &["a", "b"]), [Value::Null, json!(2)]);
    host.finish().succeeds().says("Kafka no longer has the records");
}

#[test]
fn a_replaced_topic_replaces_the_rows_whether_or_not_a_host_runs() {
    let (directory, topic) = of_topic(1);
    let replace = |rows: Vec<Message>| {
        kafka().delete_topic(&topic);
        kafka().create_topic(&topic, 1, &[]);
        kafka().produce(&topic, rows);
    };
    kafka().produce(&topic, [row("a", 1)]);
    directory.start().finish().succeeds();

    replace(vec![row("b", 2), row("c", 3)]);
    let mut host = directory.start();
    assert_eq!(directory.ask(&mut host, &["a", "b"]), [Value::Null, json!(2)]);

    // The host is frozen meanwhile, so it never sees the topic missing or too short for its offset.
    host.signal(Signal::STOP);
    replace(vec![row("d", 4), row("e", 5), row("f", 6)]);
    host.signal(Signal::CONT);
    directory.await_row(&mut host, "f", &json!(6));
    assert_eq!(directory.ask(&mut host, &["b", "d"]), [Value::Null, json!(4)]);
    host.finish().succeeds().says(&format!("the topic {topic} was replaced"));
}

#[test]
fn a_missing_topic_is_waited_for_and_an_empty_one_has_loaded() {
    let topic = unique("later");
    let source = json!({"brokers": kafka().address, "topics": [topic]});
    let directory = Directory::new(json!({"kafka": source}));
    let mut host = directory.start();
    host.wait_for_log(&format!("the topic {topic} does not exist"));
    kafka().create_topic(&topic, 2, &[]);
    assert_eq!(directory.ask(&mut host, &["a"]), [Value::Null]);
    host.finish().succeeds();
}

#[test]
fn loading_waits_for_the_records_behind_an_open_transaction_and_skips_aborted_ones() {
    const PATIENCE: Duration = Duration::from_secs(60);
    let (directory, topic) = of_topic(1);
    let writer = kafka().writer(&[("transactional.id", &unique("writer"))]);
    writer.0.init_transactions(PATIENCE).unwrap();
    kafka().produce(&topic, [row("a", 1)]);
    writer.0.begin_transaction().unwrap();
    writer.write(&topic, [row("b", 2)]);
    kafka().produce(&topic, [row("c", 3)]);

    let mut host = directory.start();
    let table = directory.await_node("people", |node| node["table"]["rows"] == 1);
    assert_eq!(table["table"]["loaded"], false);
    writer.0.abort_transaction(PATIENCE).unwrap();
    assert_eq!(directory.ask(&mut host, &["a", "b", "c"]), [json!(1), Value::Null, json!(3)]);
    host.finish().succeeds();
}

#[test]
fn a_replayed_failure_does_not_replace_a_later_row() {
    let (mut directory, topic) = of_topic(1);
    let filter = r#"if . == "old" then error else . end"#;
    directory.before_table("shape", json!({"plugin": "jq", "with": {"filter": filter}}));
    kafka().produce(&topic, [row("a", "old"), row("a", "new")]);
    directory.start().finish();

    directory.flow["processors"]["shape"]["with"]["filter"] = json!(".");
    let mut host = directory.start();
    host.wait_for_log(LOADED);
    directory.project.headrace(&["failures", "replay", "flow.yaml", "--all"]).succeeds();
    host.wait_for_log("failures were replayed").wait_for_log_times(LOADED, 2);
    assert_eq!(directory.ask(&mut host, &["a"]), ["new"]);
    host.finish().succeeds();
}

#[test]
fn a_miss_that_is_retried_finds_a_row_that_came_later() {
    let (mut directory, topic) = of_topic(1);
    let find = &mut directory.flow["processors"]["find"];
    (find["with"]["missing"], find["penalty"], find["hold"]) =
        (json!("retry"), json!("100ms"), json!("transient"));
    let mut host = directory.start();
    host.send("{\"id\":\"a\"}\n");
    directory.await_node("find", |node| node["penalties"].as_u64() > Some(3));
    kafka().produce(&topic, [row("a", 1)]);
    host.finish().succeeds();
    assert_eq!(directory.project.lines("out.jsonl"), [r#"{"id":"a","row":1}"#]);
}
