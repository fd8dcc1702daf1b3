//! What the source refuses, before it creates anything.

use headrace_tests::postgres::PASSWORD;

use super::*;

/// Asserts that the run fails with this text and creates nothing, and returns the log.
#[track_caller]
fn refused(postgres: &Postgres, url: &str, tables: &[&str], text: &str) -> String {
    let created = || {
        postgres.sql("SELECT slot_name FROM pg_replication_slots UNION ALL SELECT pubname FROM pg_publication")
    };
    let before = created();
    let log = start(&Project::new(), &printing(url, tables)).finish().exits(1).says(text).stderr;
    assert_eq!(created(), before);
    log
}

/// Runs the SQL that a message asks for.
#[track_caller]
fn follow_advice(postgres: &Postgres, log: &str) {
    postgres.sql(log.split_once("un `").and_then(|(_, rest)| rest.split_once('`')).unwrap().0);
}

#[test]
fn tables_that_cannot_be_followed_are_refused() {
    let postgres = server("");
    postgres.sql(
        "CREATE TABLE good (id int PRIMARY KEY);
         CREATE TABLE keyless (id int UNIQUE);
         CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
         CREATE TABLE computed (n int, id int GENERATED ALWAYS AS (n + 1) STORED PRIMARY KEY);
         CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY);
         CREATE TABLE anonymous (id int PRIMARY KEY); ALTER TABLE anonymous REPLICA IDENTITY NOTHING;
         CREATE VIEW shown AS TABLE good;
         CREATE TABLE whole (id int PRIMARY KEY, body text) PARTITION BY HASH (id);
         CREATE TABLE even PARTITION OF whole FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE odd PARTITION OF whole FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
    );
    let url = postgres.url();
    for (table, text) in [
        ("missing", "the database `postgres` has no table `missing`"),
        ("\"GOOD\"", "has no table `\"GOOD\"`"),
        ("public.good", "`tables` has public.good twice"),
        ("keyless", "the table public.keyless has no primary key"),
        ("deferred", "the primary key of public.deferred is deferrable"),
        ("computed", "has a generated column"),
        ("scratch", "is unlogged"),
        ("anonymous", "the replica identity of public.anonymous is not its primary key"),
        ("shown", "public.shown is not an ordinary or partitioned table"),
    ] {
        refused(&postgres, &url, &["good", table], text);
    }
    follow_advice(
        &postgres,
        &refused(&postgres, &url, &["whole"], "the column `body` of public.even"),
    );
    refused(&postgres, &url, &["whole", "odd"], "both public.whole and its partition public.odd");

    postgres.sql("SELECT pg_create_logical_replication_slot('test', 'pgoutput')");
    refused(&postgres, &url, &["whole"], "there is a slot `test`, and no publication");
    postgres.sql(
        "CREATE PUBLICATION test FOR TABLE good WHERE (id > 0) WITH (publish_via_partition_root)",
    );
    refused(
        &postgres,
        &url,
        &["good"],
        "the publication `test` is not one that the source can use",
    );
}

#[test]
fn each_missing_setting_and_right_is_named_with_the_sql_that_gives_it() {
    let mut postgres = Postgres::start_with("max_replication_slots = 1\n");
    postgres.sql(&format!(
        "CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}';
         CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1);
         ALTER TABLE items ENABLE ROW LEVEL SECURITY"
    ));
    let url = postgres.url_of("reader", "postgres");
    follow_advice(&postgres, &refused(&postgres, &url, &["items"], "its `wal_level` is `replica`"));
    postgres.stop();
    postgres.start_again();
    for text in [
        "may not read public.items",
        "row-level security",
        "does not own public.items",
        "may not read the log",
    ] {
        follow_advice(&postgres, &refused(&postgres, &url, &["items"], text));
    }
    postgres.sql("SELECT pg_create_physical_replication_slot('standby')");
    refused(&postgres, &url, &["items"], "no replication slot to spare");
    postgres.sql("SELECT pg_drop_replication_slot('standby')");

    let project = Project::new();
    let mut host = start(&project, &printing(&url, &["items"]));
    host.wait_for_log(COPIED);
    postgres.sql("DELETE FROM items");
    assert_eq!(
        summaries(&await_records(&mut host, &project, 2)),
        [r#"copy 1 {"id":1}"#, "delete 1 -"]
    );
}

#[test]
fn bad_settings_fail_the_check() {
    for (key, value, text) in [
        ("url", json!("mysql://localhost/shop"), "`url` must be `postgres://"),
        ("tables", json!([]), "`tables` is empty"),
        ("tables", json!(["a.b.c"]), "`a.b.c` in `tables` is neither a name nor `schema.name`"),
        ("tables", json!(["\"a"]), "is neither a name"),
        ("slot", json!("My-Slot"), "lower-case letters, digits and underscores, not `My-Slot`"),
        ("slot", Value::Null, "it needs a `slot`"),
    ] {
        let mut flow = printing("postgres://localhost/shop", &["items"]);
        settings(&mut flow)[key] = value;
        let checked = Project::with_flow(&format!("{flow:#}")).headrace(&[
            "check",
            "flow.yaml",
            "--data-dir",
            "data",
        ]);
        checked.exits(2).says(text);
    }
}
