//! The `sql` sink on SQLite.

use headrace_tests::Project;
use rusqlite::Connection;
use serde_json::json;

use super::{assert_failed, flow, row, writing};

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

/// Writes these rows to a table `t` with these columns and the key `id`.
#[track_caller]
fn upsert(columns: &str, rows: &[&str]) -> Project {
    let rows = rows.iter().map(|json| row(json));
    let project = writing("sql: {url: 'sqlite:data.db', table: t, key: id}", rows);
    database(&project).execute(&format!("CREATE TABLE t ({columns})"), []).unwrap();
    project.run().succeeds();
    project
}

#[test]
fn a_partial_upsert_keeps_the_columns_that_it_leaves_out_even_if_they_are_required() {
    let rows = [
        r#"{"id": 1, "name": "North", "city": "Oslo"}"#,
        r#"{"id": "1", "city": "Bergen"}"#,
        r#"{"id": 2, "city": "Nowhere"}"#,
        r#"{"id": 1}"#,
        r#"{"id": 3, "name": "New"}"#,
    ];
    let project = upsert("name TEXT NOT NULL, id INTEGER PRIMARY KEY, city TEXT", &rows);
    assert_failed(&project, &["NOT NULL constraint failed"]);
    assert_eq!(
        query(&project, "SELECT json_array(id, name, city) FROM t"),
        [r#"[1,"North","Bergen"]"#, r#"[3,"New",null]"#]
    );
}

#[test]
fn an_empty_string_is_null_only_where_a_number_a_date_or_a_boolean_belongs() {
    let project = upsert(
        "id INT UNIQUE, a STRING, b UUID, c JSON, d ENUM, e, f DECIMAL(9, 2), g DATETIME, h BOOLEAN, i BIGINT",
        &[
            r#"{"id": 1, "a": "", "b": "", "c": "", "d": "", "e": "", "f": "", "g": "", "h": "", "i": ""}"#,
        ],
    );
    assert_eq!(
        query(&project, "SELECT json_array(a, b, c, d, e, f, g, h, i) FROM t"),
        [r#"["","","","","",null,null,null,null]"#]
    );
}

#[test]
fn a_blob_column_gets_bytes_and_a_value_that_sqlite_would_change_is_refused() {
    let rows = [
        r#"{"id": 1, "scan": "AQL/", "code": "12"}"#,
        r#"{"id": 2, "scan": "\\x0102FF", "code": "nan"}"#,
        r#"{"id": 3, "scan": "", "code": "x007"}"#,
        r#"{"id": 4, "scan": "plain text"}"#,
        r#"{"id": 5, "code": "007"}"#,
        r#"{"id": 6, "total": 12345678901234567890123}"#,
        r#"{"id": 7, "total": 1e999}"#,
    ];
    let project = upsert("id INTEGER PRIMARY KEY, scan BLOB, code STRING, total NUMERIC", &rows);
    assert_failed(
        &project,
        &[
            "column `scan`: bytes must be",
            "declare the column as TEXT",
            "64-bit integer",
            "a double",
        ],
    );
    assert_eq!(
        query(&project, "SELECT quote(scan) || code FROM t"),
        ["X'0102FF'12", "X'0102FF'nan", "X''x007"]
    );
}

#[test]
fn a_column_for_exact_numbers_rounds_none() {
    let rows = [
        r#"{"id": 1, "price": "1234567890123.450", "count": "9007199254740993"}"#,
        r#"{"id": 2, "price": 0.10000000000000001, "ratio": 0.12345678901234567890123}"#,
        r#"{"id": 3, "price": "12345678901234567.89"}"#,
        r#"{"id": 4, "price": 12345678901234567.89}"#,
        r#"{"id": 5, "count": "9007199254740993.0"}"#,
    ];
    let columns = "id INTEGER PRIMARY KEY, price DECIMAL(20, 2), count BIGINT, ratio REAL";
    let project = upsert(columns, &rows);
    assert_failed(&project, &["SQLite would round"; 3]);
    assert_eq!(
        query(&project, "SELECT printf('%.2f %d', price, count) FROM t"),
        ["1234567890123.45 9007199254740993", "0.10 0"]
    );
}

#[test]
fn large_records_that_are_queued_are_not_all_loaded_at_once() {
    const FILES: u64 = 40;
    const SIZE: u64 = 5 << 20;
    let project = Project::with_flow(&flow(
        "file: {path: 'in/*', format: whole, follow: true, settle: 0s}",
        "sql: {url: 'sqlite:data.db', table: t}",
    ));
    let content = json!({"v": "x".repeat(SIZE as usize)}).to_string();
    (0..FILES).for_each(|n| _ = project.write(&format!("in/{n}"), &content));
    let database = database(&project);

    // The records pile up while the table is missing. The trigger spares the disk their content.
    let mut run = project.start();
    run.wait_for_log("there is no table");
    let stored = || project.list(".headrace/flow/blobs").len() as u64;
    run.wait_until("every record to be queued", || stored() >= FILES);
    let setup = "CREATE TABLE sizes (size INT); CREATE VIEW t (v) AS SELECT '';
        CREATE TRIGGER measure INSTEAD OF INSERT ON t BEGIN INSERT INTO sizes VALUES (length(NEW.v)); END";
    database.execute_batch(&format!("BEGIN; {setup}; COMMIT")).unwrap();
    let total = || query(&project, "SELECT '' || total(size) FROM sizes");
    run.wait_until("every row", || total() == [format!("{}.0", FILES * SIZE)]);
    assert!(run.peak_rss() < FILES * SIZE * 3 / 4, "{} MiB", run.peak_rss() >> 20);
}
