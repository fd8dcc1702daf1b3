//! Copies and transactions that are interrupted, and tables that are added later.

use std::collections::BTreeSet;

use super::*;

/// Puts `dedupe` in front of the replica. A row that its state has counted, and that is read again, ends
/// in `twice.jsonl`. One that is passed over without being counted is missing from the replica.
fn counting(url: &str, holds_back: Option<&str>) -> Value {
    let mut flow = replicating(url, &["items"]);
    let fault = json!({"action": "transient", "match": holds_back.unwrap_or("nothing")});
    flow["processors"] = json!({
        "hold": {"from": "changes", "plugin": "fault", "penalty": "1h", "with": fault},
        "count": {"from": "hold", "plugin": "dedupe", "with": {"key": ".id"}},
    });
    flow["sinks"]["replica"]["from"] = json!("count");
    flow["sinks"]["twice"] = envelopes("count.duplicate", "twice.jsonl");
    flow
}

fn insert(ids: &str) -> String {
    format!("INSERT INTO items SELECT n, 'item ' || n || '.' FROM generate_series({ids}) n")
}

#[test]
fn state_counts_each_row_once_through_kills_in_a_copy_and_in_a_large_transaction() {
    let (postgres, project) = (server("logical_decoding_work_mem = 64kB"), Project::new());
    create(&postgres, "items", "id int PRIMARY KEY, name text");
    postgres.sql(&insert("1, 4000"));
    let flow = counting(&postgres.url(), None);
    let kill_at = |first: u32| {
        postgres.sql(&format!("DELETE FROM gate; INSERT INTO gate VALUES ({first})"));
        let mut host = start(&project, &flow);
        host.wait_for_log("the gate is shut");
        host.kill();
        postgres.sql("DELETE FROM gate");
    };
    kill_at(1500);
    postgres.sql(&insert("-100, 0"));
    kill_at(3000);
    let mut host = start(&project, &flow);
    assert_replicated(&mut host, &postgres, &["items"]);
    host.stop().succeeds();

    // It is many times both `in-flight` and the server's memory for decoding.
    postgres.sql(&insert("4001, 10000"));
    let after = postgres.sql("SELECT pg_current_wal_insert_lsn()").concat();
    kill_at(6000);
    kill_at(8000);
    assert!(holds(
        &postgres,
        &format!("confirmed_flush_lsn < '{after}' FROM pg_replication_slots")
    ));
    let mut host = start(&project, &flow);
    assert_replicated(&mut host, &postgres, &["items"]);
    assert_eq!(project.read("twice.jsonl"), "");
    assert!(holds(&postgres, "sum(spill_txns) > 0 FROM pg_stat_replication_slots"));
}

#[test]
fn a_restart_reads_only_the_records_that_were_held() {
    let (postgres, project) = (server(""), Project::new());
    create(&postgres, "items", "id int PRIMARY KEY, name text");
    postgres.sql(&insert("1, 100"));
    let url = postgres.url();
    let mut host = start(&project, &counting(&url, Some("7.")));
    await_condition(&mut host, &postgres, "count(*) = 90 FROM replica.items");
    postgres.sql(&insert("101, 150"));
    postgres.sql(&format!(
        "DO $$ BEGIN FOR i IN 151..200 LOOP {}; COMMIT; END LOOP; END $$",
        insert("i, i")
    ));
    await_condition(&mut host, &postgres, "count(*) = 180 FROM replica.items");
    assert!(!host.stop().stderr.contains(COPIED));

    // What had finished must also outlast a run that gets no further.
    let mut host = start(&project, &counting(&url, Some("7.")));
    postgres.sql(&insert("201, 201"));
    await_condition(&mut host, &postgres, "count(*) = 181 FROM replica.items");
    host.stop();

    let mut flow = counting(&url, None);
    flow["sinks"]["out"] = envelopes("changes", "out.jsonl");
    let mut host = start(&project, &flow);
    assert_replicated(&mut host, &postgres, &["items"]);
    let key = |record: &Value| record["key"].as_str().unwrap().parse::<u32>().unwrap();
    let keys: Vec<_> = project.json_lines("out.jsonl").iter().map(key).collect();
    assert_eq!(keys, Vec::from_iter((7..200).step_by(10)));
    assert_eq!(project.read("twice.jsonl"), "");
}

#[test]
fn rows_that_are_deleted_or_moved_between_two_attempts_at_a_copy_end_right() {
    let (postgres, project) = (server("autovacuum = off"), Project::new());
    create(&postgres, "items", "id int PRIMARY KEY, name text");
    postgres.sql(&insert("1, 6000"));
    let flow = replicating(&postgres.url(), &["items"]);
    // The first gives other rows the addresses of finished ones. The second gives every row a new address,
    // and the third makes every row look newly written.
    let rewrite = "ALTER TABLE items ALTER name TYPE varchar(99)";
    for (first, upkeep) in [(2000, "VACUUM items"), (3000, "VACUUM FULL items"), (4000, rewrite)] {
        postgres.sql(&format!("DELETE FROM gate; INSERT INTO gate VALUES ({first})"));
        project.flow(&format!("{flow:#}"));
        let mut host =
            project.spawn(&["run", "flow.yaml", "--data-dir", "data", "--drain", "100ms"]);
        host.wait_for_log("the gate is shut");
        host.stop();
        assert!(holds(&postgres, "count(*) > 500 FROM replica.items"));
        postgres.sql(&format!(
            "DELETE FROM items WHERE id < {first} AND id % {} = 0",
            first / 1000 + 1
        ));
        postgres.sql(upkeep);
        postgres.sql(&format!(
            "UPDATE items SET name = 'moved' WHERE id BETWEEN {first} + 1000 AND {first} + 1400"
        ));
    }
    postgres.sql("DELETE FROM gate");
    assert_replicated(&mut start(&project, &flow), &postgres, &["items"]);
}

#[test]
fn a_table_that_is_added_later_is_copied_alone_and_misses_no_open_transaction() {
    let (postgres, project) = (server(""), Project::new());
    postgres.sql(
        "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1);
         CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (10)",
    );
    let url = postgres.url();
    let mut host = start(&project, &printing(&url, &["a"]));
    host.wait_for_log(COPIED);

    let mut session = Running::start(&mut postgres.psql("postgres"));
    session.send("BEGIN; INSERT INTO b VALUES (11); INSERT INTO a VALUES (2);\n\\warn written\n");
    session.wait_for_log("written");
    project.flow(&format!("{:#}", printing(&url, &["a", "b"])));
    host.wait_for_log("the transactions that are open");
    session.send("COMMIT;\n");
    session.finish().succeeds();
    host.wait_for_log_times(COPIED, 2);
    postgres.sql("INSERT INTO b VALUES (12)");
    await_slot(&mut host, &postgres);
    let seen = |record: &Value| {
        format!("{} {}", record["attributes"]["postgres.operation"], record["key"]).replace('"', "")
    };
    let seen: Vec<_> = project.json_lines("out.jsonl").iter().map(seen).collect();
    assert_eq!(seen, ["copy 1", "copy 10", "copy 11", "insert 2", "insert 12"]);
    assert_eq!(postgres.sql("SELECT slot_name FROM pg_replication_slots"), ["test"]);

    project.flow(&format!("{:#}", printing(&url, &["b"])));
    await_condition(
        &mut host,
        &postgres,
        "array_agg(tablename) = '{b}' FROM pg_publication_tables",
    );
    host.stop().succeeds();
}

#[test]
fn the_rows_of_one_copy_command_have_origins_of_their_own_that_trace_finds() {
    let (postgres, project) = (server(""), Project::new());
    postgres.sql("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1), (2)");
    let mut flow = printing(&postgres.url(), &["items"]);
    let fault = json!({"action": "invalid", "match": "2"});
    flow["processors"] = json!({"picky": {"from": "changes", "plugin": "fault", "with": fault, "drop": ["success"]}});
    let mut host = start(&project, &flow);
    host.wait_for_log(COPIED);
    postgres.sql("COPY items FROM PROGRAM 'seq 3 9'");
    let records = await_records(&mut host, &project, 9);
    host.stop().says("public.items[copy]#2");

    let origin = |record: &Value| {
        let [stream, part, position] = ["stream", "part", "position"]
            .map(|name| record["attributes"][format!("source.{name}")].as_str().unwrap());
        format!("{stream}[{part}]#{position}")
    };
    assert_eq!(BTreeSet::from_iter(records.iter().map(origin)).len(), 9);
    let run = |args: &[&str]| {
        project.headrace(&[args, &["--data-dir", "data"]].concat()).succeeds().stdout
    };
    assert!(
        run(&["failures", "list", "flow.yaml", "--origin", "public.items"])
            .contains("public.items[copy]#2")
    );
    let change = origin(&records[5]);
    let trace = run(&["trace", "flow.yaml", &change]);
    assert!(
        change.starts_with("public.items[log]#")
            && trace.contains(&change)
            && trace.contains("picky"),
        "{trace}"
    );
}

#[test]
fn old_rows_are_copied_again_when_transaction_ids_have_wrapped_around() {
    let (mut postgres, project) = (server("autovacuum = off"), Project::new());
    create(&postgres, "items", "id int PRIMARY KEY, name text");
    postgres.sql(
        "DO $$ BEGIN FOR i IN 1..500 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$",
    );
    postgres.sql(&insert("1, 1000"));
    let writer: u32 = postgres.sql("SELECT xmin FROM items LIMIT 1").concat().parse().unwrap();
    postgres.sql("VACUUM (FREEZE) items");
    // The rows' writer then has the id of a transaction that is yet to come.
    postgres.wrap_transaction_ids_to(writer - 400);
    postgres.sql("INSERT INTO gate VALUES (500)");

    let flow = replicating(&postgres.url(), &["items"]);
    start(&project, &flow).wait_for_log("the gate is shut");
    postgres.sql("DELETE FROM gate");
    assert_replicated(&mut start(&project, &flow), &postgres, &["items"]);
}
