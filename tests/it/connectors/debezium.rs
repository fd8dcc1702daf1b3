//! The flow in `examples/debezium`, on a real PostgreSQL server.

use std::fs;

use headrace_tests::kafka::{Message, kafka, unique};
use headrace_tests::postgres::Postgres;
use headrace_tests::{Project, Running, repository};
use serde_json::{Value, json};

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

/// Starts the example with a file of envelopes in place of Kafka.
fn replay(project: &Project, events: &str, url: &str) -> Running {
    let mut flow: Value = serde_saphyr::from_str(&read("examples/debezium/flow.yaml")).unwrap();
    flow["sources"]["changes"] = json!({"file": {"path": events, "format": "envelope"}});
    project.flow(&format!("{flow:#}"));
    Running::start(project.command(&["run", "flow.yaml"]).env("DATABASE_URL", url))
}

#[test]
fn the_events_that_debezium_really_sends_make_an_exact_copy() {
    let postgres = Postgres::start();
    let contents = || {
        ["kinds", "large", "dated"].map(|name| postgres.sql(&format!("TABLE {name} ORDER BY id")))
    };
    postgres.sql(&(read("tests/debezium/tables.sql") + &read("tests/debezium/changes.sql")));
    let source = contents();
    assert_eq!(source.each_ref().map(Vec::len), [6, 1, 1]);
    postgres.sql("TRUNCATE kinds, large, dated");

    let (project, events) = (Project::new(), repository().join("tests/debezium/events.jsonl.zst"));
    replay(&project, events.to_str().unwrap(), &postgres.url()).finish().succeeds();
    assert_eq!(contents(), source);
}

#[test]
fn a_change_that_would_make_the_copy_wrong_is_held() {
    let postgres = Postgres::start();
    postgres.sql(
        "CREATE TABLE t (id int PRIMARY KEY, span interval, tags text[]);
         INSERT INTO t VALUES (1, NULL, '{red}')",
    );
    let event = |op: &str, after: Value| {
        let key = after.get("id").map(|id| json!({"id": id}).to_string());
        let content = json!({"op": op, "after": after, "source": {"table": "t"}});
        json!({"key": key, "content": content.to_string()}).to_string()
    };
    let unchanged = ["__debezium_unavailable_value"];
    let events = [
        event("c", json!({"id": 2, "span": 3_600_000_000u64})),
        event("c", json!({"id": 3, "tags": unchanged})),
        event("t", Value::Null),
        event("u", json!({"id": 1, "span": "P0Y0M0DT1H0M0S", "tags": unchanged})),
    ];
    let project = Project::new();
    let mut run =
        replay(project.write_lines("events.jsonl", events), "events.jsonl", &postgres.url());
    for reason in ["does not say its unit", "the key of a row changed", "the table t was truncated"]
    {
        run.wait_for_log(reason);
    }
    run.wait_until("only the update", || postgres.sql("TABLE t") == ["1|01:00:00|{red}"]);
}

#[test]
fn a_change_and_its_offset_are_held_until_it_can_be_applied() {
    let postgres = Postgres::start();
    postgres.sql("CREATE TABLE customers (id bigint PRIMARY KEY, name text)");
    let change = |id: u64, op: &str, after: Value| {
        let payload = json!({"op": op, "after": after, "source": {"table": "customers"}});
        let wrap =
            |payload| if id == 2 { json!({"schema": {}, "payload": payload}) } else { payload };
        Message::keyed(wrap(json!({"id": id})).to_string(), wrap(payload).to_string())
    };
    let (topic, group) = (kafka().topic("debezium", 1), unique("replica"));
    let changes = [
        change(1, "r", json!({"id": 1, "name": "Ada"})),
        change(2, "c", json!({"id": 2, "name": "Bo"})),
        change(1, "u", json!({"id": 1, "name": "Ada L", "city": "London"})),
        change(1, "u", json!({"id": 1, "name": "__debezium_unavailable_value"})),
        change(2, "d", json!(null)),
        Message { value: None, ..change(2, "d", json!(null)) },
        change(3, "c", json!({"id": 3, "name": "Cy"})),
    ];
    kafka().produce(&topic, changes);

    let project = Project::new();
    project.write("flow.yaml", read("examples/debezium/flow.yaml"));
    let settings = [
        ("BROKERS", &kafka().address),
        ("TOPIC", &topic),
        ("GROUP", &group),
        ("DATABASE_URL", &postgres.url()),
    ];
    let mut run = Running::start(project.command(&["run", "flow.yaml"]).envs(settings));
    let rows = || postgres.sql("SELECT * FROM customers ORDER BY id");
    run.wait_until("the other rows", || rows() == ["1|Ada", "3|Cy"]);
    run.wait_until("a commit up to the held change", || {
        kafka().offsets(&group, &topic).done() == 2
    });

    postgres.sql("ALTER TABLE customers ADD city text");
    run.wait_until("no lag", || kafka().offsets(&group, &topic).lag() == 0);
    assert_eq!(rows(), ["1|Ada L|London", "3|Cy|NULL"]);
    run.stop().succeeds();
}
