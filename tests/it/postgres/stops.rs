//! What ends the run, because reading on would leave a replica wrong.

use super::*;

fn replicated() -> (Postgres, Project, Value, Running) {
    let (postgres, project) = (server(""), Project::new());
    create(&postgres, "items", "id int PRIMARY KEY");
    postgres.sql("INSERT INTO items VALUES (1)");
    let flow = replicating(&postgres.url(), &["items"]);
    let mut host = start(&project, &flow);
    host.wait_for_log(COPIED);
    (postgres, project, flow, host)
}

#[test]
fn a_truncate_or_a_replaced_table_stops_the_source_until_it_is_skipped() {
    let (postgres, project, stopping, host) = replicated();
    let mut skipping = stopping.clone();
    settings(&mut skipping)["truncate"] = json!("skip");
    postgres.sql("INSERT INTO items VALUES (2); TRUNCATE items; INSERT INTO items VALUES (3)");
    host.finish().exits(1).says("the table public.items was truncated").says("`truncate: skip`");
    start(&project, &stopping).finish().exits(1).says("was truncated");
    assert_eq!(postgres.sql("TABLE replica.items ORDER BY id"), ["1", "2"]);

    postgres.sql("TRUNCATE replica.items");
    let mut host = start(&project, &skipping);
    assert_replicated(&mut host, &postgres, &["items"]);
    host.stop().succeeds();

    let mut host = start(&project, &stopping);
    assert_replicated(&mut host, &postgres, &["items"]);
    postgres.sql(
        "DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (4)",
    );
    host.finish().exits(1).says("the table public.items was replaced by another");
    postgres.sql("TRUNCATE replica.items");
    assert_replicated(&mut start(&project, &skipping), &postgres, &["items"]);
}

#[test]
fn a_lost_slot_stops_the_source_and_the_message_says_how_to_start_again() {
    let (postgres, project, flow, host) = replicated();
    let follow_advice = || {
        let log = start(&project, &flow).finish().exits(1).says("the slot `test` is lost").stderr;
        let advice =
            log.split_once("and run `").and_then(|(_, rest)| rest.split_once('`')).unwrap().0;
        postgres.sql(&format!("TRUNCATE replica.items; {advice}"));
        let mut host = start(&project, &flow);
        assert_replicated(&mut host, &postgres, &["items"]);
        host.stop().succeeds();
    };
    let await_release = || {
        headrace_tests::wait_until("the slot", || {
            holds(&postgres, "NOT active FROM pg_replication_slots")
        })
    };
    host.stop().succeeds();
    await_release();
    postgres.sql("SELECT pg_drop_replication_slot('test'); INSERT INTO items VALUES (2)");
    follow_advice();

    await_release();
    postgres.sql("ALTER SYSTEM SET max_slot_wal_keep_size = 0");
    postgres.sql("SELECT pg_reload_conf()");
    headrace_tests::wait_until("the server to give up the slot", || {
        postgres.sql("UPDATE items SET id = id + 10; SELECT pg_switch_wal(); CHECKPOINT");
        holds(&postgres, "wal_status = 'lost' FROM pg_replication_slots")
    });
    follow_advice();
}

#[test]
fn a_large_value_that_the_log_lacks_stops_the_source_until_it_is_omitted() {
    let (postgres, project, mut flow, host) = replicated();
    postgres.sql(
        "ALTER TABLE replica.items ADD n int, ADD body text;
         ALTER TABLE items REPLICA IDENTITY DEFAULT, ADD n int, ADD body text, ALTER body SET STORAGE EXTERNAL;
         UPDATE items SET body = repeat('x', 9000); UPDATE items SET n = 1",
    );
    host.finish().exits(1).says("left a large value of `body` alone");
    settings(&mut flow)["unchanged"] = json!("omit");
    assert_replicated(&mut start(&project, &flow), &postgres, &["items"]);
}
