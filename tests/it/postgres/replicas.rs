//! Replicas end equal to their tables.

use std::fs;

use headrace_tests::{Project, Running, repository};
use serde_json::json;

use super::*;

/// Makes random changes until the table `enough` has a row. Every tenth body is a large value.
const WRITER: &str = "
    DO $$ DECLARE n bigint; BEGIN
        WHILE NOT EXISTS (TABLE enough) LOOP
            n := floor(random() * 4000);
            INSERT INTO notes (id, hits, body) VALUES (n, 0, body(n)) ON CONFLICT (id) DO UPDATE SET hits = notes.hits + 1;
            UPDATE notes SET hits = hits + 1 WHERE id = n / 10 * 10;
            DELETE FROM notes WHERE id = (n * 7) % 4000 AND n % 3 = 0;
            UPDATE notes SET id = nextval('new_ids') WHERE id = (n * 13) % 4000 AND n % 4 = 0;
            INSERT INTO events VALUES (n % 300, 'k' || n % 2, n) ON CONFLICT (id, kind) DO UPDATE SET amount = n;
            UPDATE events SET id = nextval('new_ids') WHERE id = n % 301 AND n % 5 = 0;
            DELETE FROM events WHERE id = n % 299 AND kind = 'k0' AND n % 7 = 0;
            IF n % 11 = 0 THEN ROLLBACK; ELSE COMMIT; END IF;
            PERFORM pg_sleep(0.05);
        END LOOP;
    END $$";

#[test]
fn tables_that_are_written_to_throughout_end_equal_to_their_replicas() {
    let mut postgres = server("");
    let notes = "id bigint PRIMARY KEY, hits int, body text, size int GENERATED ALWAYS AS (length(body)) STORED";
    create(&postgres, "notes", notes);
    postgres.sql(
        "CREATE TABLE enough ();
         CREATE SEQUENCE new_ids START 10000;
         CREATE FUNCTION body(n bigint) RETURNS text LANGUAGE sql AS
             'SELECT string_agg(md5(n || ''/'' || i), '''') FROM generate_series(1, CASE n % 10 WHEN 0 THEN 150 ELSE 1 END) i';
         INSERT INTO notes SELECT n, 0, body(n) FROM generate_series(0, 3999) n;

         CREATE TABLE events (id bigint, kind varchar(9), amount int, PRIMARY KEY (kind, id)) PARTITION BY RANGE (id);
         CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (150);
         CREATE TABLE late (amount int, kind varchar(9) NOT NULL, id bigint NOT NULL);
         ALTER TABLE events ATTACH PARTITION late DEFAULT;
         INSERT INTO events SELECT n, 'k' || n % 2, n FROM generate_series(0, 299) n;
         CREATE TABLE replica.events (LIKE events INCLUDING ALL)",
    );
    let (url, project) = (postgres.url(), Project::new());
    let mut flow = replicating(&url, &["events", "public.notes"]);
    let routes = json!({"events": "$attributes[\"postgres.name\"] == \"events\""});
    flow["processors"] =
        json!({"sort": {"from": "changes", "plugin": "route", "with": {"routes": routes}}});
    flow["sinks"] = json!({
        "events": replica_sink(&url, "sort.events", &["id", "kind"]),
        "notes": replica_sink(&url, "sort.unmatched", &["id"]),
    });
    let write =
        |postgres: &Postgres| Running::start(postgres.psql("postgres").args(["-c", WRITER]));
    let discard_data = || fs::remove_dir_all(project.path("data")).unwrap();
    let writer = write(&postgres);

    for first in [700, 1500, 2500] {
        postgres.sql(&format!("DELETE FROM gate; INSERT INTO gate VALUES ({first})"));
        let mut host = start(&project, &flow);
        host.wait_for_log("the gate is shut");
        assert!(!host.kill().stderr.contains(COPIED));
        if first == 1500 {
            discard_data();
        }
    }
    postgres.sql("DELETE FROM gate");
    let mut host = start(&project, &flow);
    host.wait_for_log(COPIED);
    for round in 0..3 {
        host.kill();
        if round == 1 {
            discard_data();
        }
        host = start(&project, &flow);
        await_slot(&mut host, &postgres);
        assert!(!host.stderr().contains("copying"));
    }

    postgres.sql(
        "ALTER TABLE notes ADD tags text[]; UPDATE notes SET tags = '{new}' WHERE id % 50 = 0",
    );
    host.wait_for_log("has no column `tags`");
    postgres.sql("ALTER TABLE replica.notes ADD tags text[]");
    postgres.stop();
    drop(writer);
    postgres.start_again();
    let writer = write(&postgres);
    await_slot(&mut host, &postgres);
    postgres.sql("INSERT INTO enough DEFAULT VALUES");
    writer.finish().succeeds();

    assert_replicated(&mut host, &postgres, &["events", "notes"]);
    host.stop().succeeds();
}

#[test]
fn the_example_keeps_a_replica_in_another_database() {
    let (postgres, project) = (server(""), Project::new());
    let read = |name| fs::read_to_string(repository().join("examples/replica").join(name)).unwrap();
    postgres.sql("CREATE DATABASE reports");
    for database in ["postgres", "reports"] {
        postgres.sql_in(database, &read("tables.sql"));
    }
    postgres.sql(
        "INSERT INTO customers VALUES (1, 'Ada', 'null'), (2, 'Bob', NULL), (3, 'Cy', '\"[1]\"')",
    );
    let mut run = project.write("flow.yaml", read("flow.yaml")).command(&[
        "run",
        "flow.yaml",
        "--data-dir",
        "data",
    ]);
    run.env("SOURCE_URL", postgres.url())
        .env("REPLICA_URL", postgres.url_of("headrace", "reports"));
    let mut host = Running::start(&mut run);
    host.wait_for_log(COPIED);
    postgres
        .sql("INSERT INTO orders VALUES (1, 1, 9.90); UPDATE customers SET id = 4 WHERE id = 2");

    await_slot(&mut host, &postgres);
    let contents =
        |database| postgres.sql_in(database, "TABLE customers ORDER BY id; TABLE orders");
    assert_eq!(contents("reports"), contents("postgres"));
    assert_eq!(contents("reports").len(), 4);
    host.stop().succeeds();
}

#[test]
fn omitted_values_stay_in_the_replica_and_a_row_that_would_lose_one_fails() {
    let (postgres, project) = (server(""), Project::new());
    create(&postgres, "notes", "id int PRIMARY KEY, hits int, body text");
    postgres.sql(
        "ALTER TABLE notes REPLICA IDENTITY DEFAULT, ALTER body SET STORAGE EXTERNAL;
         INSERT INTO notes SELECT n, 0, repeat('x', 9000) FROM generate_series(1, 2) n",
    );
    let mut flow = replicating(&postgres.url(), &["notes"]);
    settings(&mut flow)["unchanged"] = json!("omit");
    flow["sinks"]["out"] = envelopes("changes", "out.jsonl");
    flow["sinks"]["failed"] = envelopes("changes.failure", "failed.jsonl");
    let mut host = start(&project, &flow);
    host.wait_for_log(COPIED);

    postgres.sql("UPDATE notes SET hits = 1 WHERE id = 1");
    assert_replicated(&mut host, &postgres, &["notes"]);
    postgres.sql("UPDATE notes SET id = 3 WHERE id = 2");
    await_slot(&mut host, &postgres);
    let records = project.json_lines("out.jsonl");
    assert_eq!(summaries(&records[2..]), [r#"update 1 {"id":1,"hits":1}"#, "delete 2 -"]);
    assert_eq!(summaries(&project.json_lines("failed.jsonl")), [r#"insert 3 {"id":3,"hits":0}"#]);
    host.stop().says("the log lacks its large value of `body`");
}
