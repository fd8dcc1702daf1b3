//! The `sql` sink on a real PostgreSQL server.

use headrace_tests::kafka::{Message, kafka, unique};
use headrace_tests::postgres::{PASSWORD, Postgres};
use headrace_tests::{Project, Running, repository};
use serde_json::json;

use super::{assert_failed, flow, row, writing};

#[test]
fn values_are_cast_rows_keep_their_order_and_a_bad_one_fails_alone() {
    let postgres = Postgres::start();
    postgres.sql(
        r#"CREATE SCHEMA shop; CREATE TABLE shop.items (a int, "B" text, price numeric CHECK (price > 0),
           day date, ok bool, tags text[], doc jsonb, code varchar(3), PRIMARY KEY (a, "B"))"#,
    );
    let mut records = vec![
        row(
            r#"{"a": "1", "b": "'; --", "price": "1.10", "day": "2024-02-29", "ok": "yes", "code": "007"}"#,
        ),
        row(
            r#"{"a": 2, "b": "", "price": 12345678901234567890.12, "day": "", "tags": ["x,y"], "doc": {"k": 1}}"#,
        ),
        row(r#"{"a": 3, "b": "gone"}"#),
        json!({"content": null, "key": r#"{"B": "gone", "a": 3}"#}),
        json!({"content": null, "key": "3"}),
        row(r#"{"a": 4, "b": "", "code": "long"}"#),
        row(r#"{"a": 4, "b": "", "day": "2023-02-29"}"#),
    ];
    let price = |n: i32| if n == 150 { -1 } else { n };
    records.extend(
        (1..=300).map(|n| {
            row(&format!(r#"{{"a": {}, "b": "n", "price": {}}}"#, 10 + n % 100, price(n)))
        }),
    );
    let project = writing(
        &format!("sql: {{url: '{}', table: Shop.Items, key: [a, b]}}", postgres.url()),
        records,
    );
    project.run().succeeds();

    assert_failed(
        &project,
        &["JSON object of the key columns", "too long", "out of range", "check constraint"],
    );
    assert_eq!(
        postgres.sql("SELECT * FROM shop.items WHERE a < 10 ORDER BY a"),
        [
            "1|'; --|1.10|2024-02-29|t|NULL|NULL|007",
            r#"2||12345678901234567890.12|NULL|NULL|{"x,y"}|{"k": 1}|NULL"#
        ]
    );
    assert_eq!(
        postgres.sql("SELECT count(*), min(price), max(price) FROM shop.items WHERE a >= 10"),
        ["100|201|300"]
    );
}

#[test]
fn a_missing_table_an_outage_a_denied_login_and_a_wrong_certificate_fail_no_record() {
    let mut postgres = Postgres::start();
    let to = |url: &str| {
        let project = Project::with_flow(&flow(
            "file: {path: '-'}",
            &format!("sql: {{url: '{url}', table: t, key: id}}"),
        ));
        let mut run = project.start();
        run.send("{\"id\": 1}\n");
        (run, project)
    };
    let verified = format!(
        "{}?sslmode=verify-full&sslrootcert={}",
        postgres.url(),
        postgres.certificate().display()
    );
    let (mut run, project) = to(&verified.replace("127.0.0.1", "localhost"));
    run.wait_for_log("there is no table `t`");
    postgres.sql("CREATE TABLE t (id int PRIMARY KEY)");
    run.wait_until("the row", || postgres.sql("SELECT id FROM t") == ["1"]);
    postgres.stop();
    run.send("{\"id\": 2}\n").wait_for_log("error connecting to server");
    postgres.start_again();
    assert!(!run.finish().succeeds().stderr.contains(PASSWORD));
    assert_eq!(postgres.sql("SELECT id FROM t ORDER BY id"), ["1", "2"]);
    assert_failed(&project, &[]);

    let refusals = [
        (postgres.url().replace(PASSWORD, "wrong"), "password authentication failed"),
        (postgres.url() + "?sslmode=verify-ca", "certificate verify failed"),
        (verified, "IP address mismatch"),
    ];
    for (url, reason) in refusals {
        let (mut run, project) = to(&url);
        run.wait_for_log(reason);
        assert_failed(&project, &[]);
    }
}

#[test]
fn the_debezium_example_holds_a_change_until_it_can_be_applied() {
    let postgres = Postgres::start();
    postgres.sql("CREATE TABLE customers (id bigint PRIMARY KEY, name text)");
    let change = |id: u64, op: &str, after: serde_json::Value| {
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
    std::fs::copy(repository().join("examples/debezium/flow.yaml"), project.path("flow.yaml"))
        .unwrap();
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
