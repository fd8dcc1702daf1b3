//! The `sql` sink on a real PostgreSQL server.

use headrace_tests::Project;
use headrace_tests::postgres::{PASSWORD, Postgres};
use serde_json::{Value, json};

use super::{assert_failed, flow, row, writing};

/// Runs a sink with these further settings to its end.
#[track_caller]
fn write(url: &str, settings: &str, records: impl IntoIterator<Item = Value>) -> Project {
    let project = writing(&format!("sql: {{url: '{url}', {settings}}}"), records);
    project.run().succeeds();
    project
}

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
    let project = write(&postgres.url(), "table: Shop.Items, key: [a, b]", records);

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
fn a_partial_upsert_keeps_the_columns_that_it_leaves_out_even_if_they_are_required() {
    let postgres = Postgres::start();
    postgres.sql(
        "CREATE TABLE stores (id int PRIMARY KEY, name text NOT NULL, city text, visits int,
                              place serial, CHECK (visits IS NULL OR city IS NOT NULL))",
    );
    let records = [
        r#"{"id": 1, "name": "North", "city": "Oslo"}"#,
        r#"{"id": 2, "name": "South", "city": "Rome"}"#,
        r#"{"id": 1, "city": "Bergen"}"#,
        r#"{"id": 3, "city": "Nowhere"}"#,
        r#"{"id": 2}"#,
        r#"{"id": 2, "visits": 1}"#,
        r#"{"id": "02", "visits": 2}"#,
        r#"{"id": 1, "name": "First"}"#,
        r#"{"id": 4, "name": "New"}"#,
        r#"{"id": "01", "name": "Last"}"#,
        r#"{"id": 1, "name": null}"#,
    ];
    let project = write(&postgres.url(), "table: stores, key: id", records.map(row));
    assert_failed(&project, &["not-null constraint", "not-null constraint"]);
    assert_eq!(
        postgres.sql("SELECT id, name, city, visits FROM stores ORDER BY id"),
        ["1|Last|Bergen|NULL", "2|South|Rome|2", "4|New|NULL|NULL"]
    );
}

#[test]
fn json_text_and_base64_are_read_in_arrays_domains_and_composites_too() {
    let postgres = Postgres::start();
    postgres.sql(
        "CREATE EXTENSION hstore; CREATE EXTENSION ltree;
         CREATE DOMAIN document AS jsonb; CREATE DOMAIN digest AS bytea; CREATE DOMAIN digests AS digest[];
         CREATE TYPE attachment AS (name text, scan digest, doc json);
         CREATE TABLE t (id bytea PRIMARY KEY, a jsonb, b json, c document, d document[], e digest, f digests,
                         g attachment[], h hstore, i ltree)",
    );
    let colour = r#"{"colour": "red", "n": 12345678901234567890.10}"#;
    let records = [
        json!({"id": "AQL/", "a": colour, "b": " [1,  2]", "c": colour, "e": "AAEC\r\nAw=="}),
        json!({"id": "\\x02", "a": "42", "b": "[draft] no JSON", "c": {"k": "{}"}, "e": {"k": "\\"}}),
        json!({"id": "Aw==", "a": null, "b": true, "c": "", "e": ""}),
        json!({"id": "BA==", "d": ["[1]", [2, 3], "x\"", null], "f": [["AQ==", null], ["\\x02", ""]]}),
        json!({"id": "BQ==", "g": [{"name": "AQL/", "scan": "AQL/", "doc": "{}"}], "h": {"a\"": "b\\", "n": 1}}),
        json!({"id": "Bg==", "h": r#"{"a": null}"#, "i": ""}),
        json!({"id": "Bw==", "h": "a=>b"}),
        json!({"id": "CA=="}),
        json!({"id": "plain text"}),
        json!({"id": "CQ==", "e": [1, 2, 255]}),
    ];
    let records = records.map(|record| row(&record.to_string()));
    let tombstone = json!({"content": null, "key": "CA=="});
    let project =
        write(&postgres.url(), "table: t, key: id", records.into_iter().chain([tombstone]));

    assert_failed(&project, &["column `id`: bytes must be", "column `e`: bytes must be"]);
    assert_eq!(
        postgres.sql("SELECT id, a ->> 'n', jsonb_typeof(a), b, jsonb_typeof(c), e FROM t ORDER BY id LIMIT 3"),
        [
            r"\x0102ff|12345678901234567890.10|object| [1,  2]|object|\x00010203",
            r#"\x02|NULL|string|"[draft] no JSON"|object|\x7b226b223a225c5c227d"#,
            r"\x03|NULL|NULL|true|string|\x",
        ]
    );
    assert_eq!(
        postgres.sql("SELECT d[1], d[2], d[3], d[4], f FROM t WHERE d IS NOT NULL"),
        [r#"[1]|[2, 3]|"x\""|NULL|{{"\\x01",NULL},{"\\x02","\\x"}}"#]
    );
    assert_eq!(postgres.sql("SELECT (g[1]).* FROM t WHERE g IS NOT NULL"), [r"AQL/|\x0102ff|{}"]);
    assert_eq!(
        postgres.sql("SELECT h::jsonb, i FROM t WHERE id > '\\x04' ORDER BY id"),
        [r#"{"n": "1", "a\"": "b\\"}|NULL"#, r#"{"a": null}|"#, r#"{"a": "b"}|NULL"#]
    );
}

#[test]
fn a_strict_sink_takes_every_string_as_json_text_and_no_number_as_a_time() {
    let postgres = Postgres::start();
    postgres.sql("CREATE TABLE t (id int, doc jsonb, span interval, days date[])");
    let records = [
        json!({"id": 1, "doc": "42", "span": "1 hour"}),
        json!({"id": 2, "doc": "null"}),
        json!({"id": 3, "doc": "\"{}\""}),
        json!({"id": 4, "doc": "text"}),
        json!({"id": 5, "span": 3600}),
        json!({"id": 6, "days": [200101]}),
    ];
    let records = records.map(|record| row(&record.to_string()));
    let project = write(&postgres.url(), "table: t, strict: true", records);
    assert_failed(&project, &["not JSON text", "`span`: a number", "`days`: a number"]);
    assert_eq!(
        postgres.sql("SELECT doc, jsonb_typeof(doc), span FROM t ORDER BY id"),
        ["42|number|01:00:00", "null|null|NULL", "\"{}\"|string|NULL"]
    );
}

/// Adds an account that is no superuser, and returns its URL.
fn clerk(postgres: &Postgres) -> String {
    postgres.sql(&format!("CREATE ROLE clerk LOGIN PASSWORD '{PASSWORD}'"));
    postgres.url().replace("headrace:", "clerk:")
}

#[test]
fn a_row_that_a_type_a_policy_or_a_trigger_refuses_fails_alone_whatever_the_code() {
    let postgres = Postgres::start();
    let url = clerk(&postgres);
    postgres.sql(
        "CREATE EXTENSION ltree; CREATE EXTENSION hstore;
         CREATE TABLE t (id int PRIMARY KEY, owner text, path ltree, pairs hstore, relation regclass,
                         search text CHECK (search::tsquery IS NOT NULL OR search IS NULL));
         INSERT INTO t VALUES (100, 'other'), (101, 'other'), (102, 'mine');
         GRANT ALL ON t TO clerk;
         ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY reads ON t FOR SELECT USING (true);
         CREATE POLICY writes ON t USING (owner IS DISTINCT FROM 'other');
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN RAISE ''unlucky'' USING ERRCODE = ''ZZ013''; END';
         CREATE TRIGGER refuse BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id = 13) EXECUTE FUNCTION refuse()",
    );
    let rows = [
        r#"{"id": 1, "path": "a.b"}"#,
        r#"{"id": 2, "path": "a..b"}"#,
        r#"{"id": 3, "pairs": "a=b"}"#,
        r#"{"id": 4, "relation": "missing"}"#,
        r#"{"id": 5, "search": "a & & b"}"#,
        r#"{"id": 6, "owner": "other"}"#,
        r#"{"id": 100, "path": "taken"}"#,
        r#"{"id": 13}"#,
        r#"{"id": 7, "owner": "mine"}"#,
    ];
    let deletes = ["101", "102", "103"].map(|key| json!({"content": null, "key": key}));
    let project = write(&url, "table: t, key: id", rows.map(row).into_iter().chain(deletes));
    let policy = "row-level security policy";
    assert_failed(
        &project,
        &[
            "ltree syntax error",
            "yntax error",
            "\"missing\"",
            "tsquery",
            policy,
            policy,
            "unlucky",
            policy,
        ],
    );
    assert_eq!(
        postgres.sql("SELECT id, path FROM t ORDER BY id"),
        ["1|a.b", "7|NULL", "100|NULL", "101|NULL"]
    );
}

#[test]
fn a_missing_grant_or_index_a_broken_trigger_and_a_spent_sequence_fail_no_record() {
    let postgres = Postgres::start();
    let url = clerk(&postgres);
    postgres.sql(
        "CREATE TABLE t (id int, name text, place serial);
         ALTER SEQUENCE t_place_seq MAXVALUE 2; SELECT setval('t_place_seq', 2);
         CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO history VALUES (NEW.id); RETURN NEW; END';
         CREATE TRIGGER audit AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION audit()",
    );
    let sink = format!("sql: {{url: '{url}', table: t, key: id}}");
    let project = writing(&sink, [row(r#"{"id": 1, "name": "Ada"}"#)]);
    let mut run = project.start();
    let steps = [
        ("no unique or exclusion constraint", "CREATE UNIQUE INDEX ON t (id)"),
        ("permission denied for table t", "GRANT ALL ON t TO clerk"),
        ("permission denied for sequence", "GRANT ALL ON t_place_seq TO clerk"),
        ("reached maximum value", "ALTER SEQUENCE t_place_seq NO MAXVALUE"),
        ("\"history\" does not exist", "CREATE TABLE history (id int)"),
        ("permission denied for table history", "GRANT ALL ON history TO clerk"),
    ];
    for (reason, remedy) in steps {
        run.wait_for_log(reason);
        postgres.sql(remedy);
    }
    run.finish().succeeds();
    assert_failed(&project, &[]);
    assert_eq!(postgres.sql("SELECT id, name FROM t"), ["1|Ada"]);
}
