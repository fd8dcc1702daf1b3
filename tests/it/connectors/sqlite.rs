//! The `sql` sink on SQLite.

use headrace_tests::Project;
use rusqlite::Connection;
use serde_json::json;

use super::{assert_failed, row, writing};

fn database(project: &Project) -> Connection {
    Connection::open(project.path("data.db")).unwrap()
}

/// The first value of each row.
fn query(project: &Project, sql: &str) -> Vec<String> {
    let database = database(project);
    let mut statement = database.prepare(sql).unwrap();
    statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[test]
fn rows_are_upserted_and_deleted_in_order_with_values_as_data() {
    let records = [
        row(r#"{"id": 1, "name": "x'); DROP TABLE t; --", "n": 9007199254740993, "ok": true}"#),
        row(r#"{"ID": "2", "name": "007", "n": "", "ok": "FALSE"}"#),
        row(r#"{"id": 3, "name": {"a": [1.10]}, "n": "12"}"#),
        row(r#"{"id": 3, "ok": false}"#),
        row(r#"{"id": 4}"#),
        row(r#"{"id": 5}"#),
        json!({"content": null, "key": "4"}),
        json!({"content": null, "key": r#"{"id": 5}"#}),
    ];
    let setup =
        "CREATE TABLE IF NOT EXISTS t (id INTEGER PRIMARY KEY, name TEXT, n INTEGER, ok BOOLEAN)";
    let project = writing(
        &format!("sql: {{url: 'sqlite:data.db', table: t, key: id, setup: '{setup}'}}"),
        records,
    );
    project.run().succeeds();
    assert_failed(&project, &[]);
    assert_eq!(
        query(&project, "SELECT json_array(id, name, n, ok) FROM t"),
        [
            r#"[1,"x'); DROP TABLE t; --",9007199254740993,1]"#,
            r#"[2,"007",null,0]"#,
            r#"[3,"{\"a\": [1.10]}",12,0]"#
        ]
    );
}

#[test]
fn each_bad_row_fails_alone() {
    let mut records: Vec<_> =
        (0..500).map(|id| row(&format!(r#"{{"id": {id}, "n": {id}}}"#))).collect();
    records[10] = row("[1]");
    records[20] = row(r#"{"id": 20, "n\" = 1; --": 1}"#);
    records[30] = row(r#"{"n": 1}"#);
    records[40] = json!({"content": null});
    records[250] = row(r#"{"id": 250, "n": -1}"#);
    records[499] = row(r#"{"id": 499, "n": 99999999999999999999}"#);
    let project = writing("sql: {url: 'sqlite:data.db', table: t, key: [id]}", records);
    database(&project)
        .execute("CREATE TABLE t (id INTEGER PRIMARY KEY, n INT CHECK (n >= 0))", [])
        .unwrap();
    project.run().succeeds();
    let expected = [
        "not a JSON object",
        "has no column",
        "key column `id`",
        "no key",
        "CHECK",
        "does not fit",
    ];
    assert_failed(&project, &expected);
    assert_eq!(query(&project, "SELECT '' || count(*) FROM t"), ["494"]);
}

#[test]
fn a_missing_database_or_table_is_waited_for_and_a_tables_name_is_data() {
    let record = json!({"content": r#"{"v": "kept"}"#, "attributes": {"kind": "a.\"b"}});
    let project = writing("sql: {url: 'sqlite:data.db', table: 't_{{kind}}'}", [record, row("{}")]);
    let mut run = project.start();
    run.wait_for_log("there is no such file");
    let database = database(&project);
    run.wait_for_log("there is no table");
    database.execute(r#"CREATE TABLE "t_a.""b" (v)"#, []).unwrap();
    run.finish().succeeds();
    assert_eq!(query(&project, r#"SELECT v FROM "t_a.""b""#), ["kept"]);
    assert_failed(&project, &["no attribute `kind`"]);
}

#[test]
fn a_row_that_makes_an_expression_fail_fails_alone() {
    let records = [r#"{"v": {"a": 1}}"#, r#"{"v": "no JSON"}"#, r#"{"v": {"a": 2}}"#].map(row);
    let project = writing("sql: {url: 'sqlite:data.db', table: t}", records);
    database(&project).execute("CREATE TABLE t (v TEXT CHECK (v ->> 'a' > 0))", []).unwrap();
    project.run().succeeds();
    assert_failed(&project, &["malformed JSON"]);
    assert_eq!(query(&project, "SELECT '' || (v ->> 'a') FROM t"), ["1", "2"]);
}

#[test]
fn a_bare_key_deletes_a_number_from_a_column_without_a_type() {
    let rows = ["1", r#""2""#, "3", "7"].map(|id| row(&format!(r#"{{"id": {id}}}"#)));
    let keys = ["1", "2", r#"{"id": "3"}"#, "007"];
    let records = rows.into_iter().chain(keys.map(|key| json!({"content": null, "key": key})));
    let project = writing("sql: {url: 'sqlite:data.db', table: t, key: id}", records);
    database(&project).execute("CREATE TABLE t (id PRIMARY KEY)", []).unwrap();
    project.run().succeeds();
    assert_eq!(query(&project, "SELECT quote(id) FROM t ORDER BY id"), ["3", "7"]);
}
