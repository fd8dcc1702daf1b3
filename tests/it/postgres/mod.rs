//! The `postgres` source, on real servers. A replica is a schema of the same database, so that
//! PostgreSQL itself can compare it with its original.

mod copies;
mod feeds;
mod hosts;
mod refusals;
mod replicas;
mod rows;
mod stops;

use headrace_tests::postgres::Postgres;
use headrace_tests::{Project, Running};
use serde_json::{Value, json};

const COPIED: &str = "the copy has finished";

/// While the table `gate` has a row, a replica is unavailable for ids from that one on.
const GATE: &str = "
    CREATE SCHEMA replica;
    CREATE TABLE gate (first bigint);
    CREATE FUNCTION check_gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF EXISTS (SELECT FROM gate WHERE NEW.id >= first) THEN
            RAISE 'the gate is shut' USING ERRCODE = '55000';
        END IF;
        RETURN NEW;
    END $$";

fn server(settings: &str) -> Postgres {
    let postgres = Postgres::start_with(&format!("wal_level = logical\n{settings}\n"));
    postgres.sql(GATE);
    postgres
}

/// Makes a table, which must have an `id`, and its replica.
fn create(postgres: &Postgres, name: &str, columns: &str) {
    postgres.sql(&format!(
        "CREATE TABLE {name} ({columns});
         ALTER TABLE {name} REPLICA IDENTITY FULL;
         CREATE TABLE replica.{name} ({columns});
         CREATE TRIGGER gate BEFORE INSERT ON replica.{name} FOR EACH ROW EXECUTE FUNCTION check_gate()"
    ));
}

/// A flow from these tables to their replicas. It holds a few hundred small records at a time.
fn replicating(url: &str, tables: &[&str]) -> Value {
    json!({
        "in-flight": "128KiB",
        "sources": {"changes": {"postgres": {"url": url, "tables": tables, "slot": "test"}}},
        "sinks": {"replica": replica_sink(url, "changes", &["id"])},
    })
}

fn replica_sink(url: &str, from: &str, key: &[&str]) -> Value {
    let sql = json!({"url": url, "table": "replica.{{postgres.name}}", "key": key});
    json!({"from": from, "hold": "all", "penalty": "100ms", "yield": "100ms", "sql": sql})
}

/// A flow from these tables to envelopes in `out.jsonl`.
fn printing(url: &str, tables: &[&str]) -> Value {
    let mut flow = replicating(url, tables);
    flow["sinks"] = json!({"out": envelopes("changes", "out.jsonl")});
    flow
}

fn envelopes(from: &str, path: &str) -> Value {
    json!({"from": from, "file": {"path": path, "format": "envelope"}})
}

/// The source's settings in one of those flows.
fn settings(flow: &mut Value) -> &mut Value {
    &mut flow["sources"]["changes"]["postgres"]
}

fn start(project: &Project, flow: &Value) -> Running {
    project.flow(&format!("{flow:#}")).spawn(&["run", "flow.yaml", "--data-dir", "data"])
}

fn holds(postgres: &Postgres, condition: &str) -> bool {
    postgres.sql(&format!("SELECT {condition}")) == ["t"]
}

#[track_caller]
fn await_condition(host: &mut Running, postgres: &Postgres, condition: &str) {
    host.wait_until(condition, || holds(postgres, condition));
}

/// The rows that only one of two tables has, compared as text.
fn difference(one: &str, other: &str) -> String {
    let [one, other] =
        [one, other].map(|table| format!("SELECT whole::text FROM {table} AS whole"));
    format!("({one} EXCEPT ALL {other}) UNION ALL ({other} EXCEPT ALL {one})")
}

/// Waits until the copy and all that has been committed so far have finished in the flow.
#[track_caller]
fn await_slot(host: &mut Running, postgres: &Postgres) {
    let has_reached =
        |lsn: &str| format!("confirmed_flush_lsn >= '{lsn}' FROM pg_replication_slots");
    await_condition(host, postgres, &has_reached("0/1"));
    // This point is beyond the slot's first, so reaching it takes a finished copy.
    let now = postgres.sql("SELECT pg_logical_emit_message(true, 'test', '')").concat();
    await_condition(host, postgres, &has_reached(&now));
}

/// Asserts that the replicas are equal to their tables, once the host has caught up.
#[track_caller]
fn assert_replicated(host: &mut Running, postgres: &Postgres, tables: &[&str]) {
    await_slot(host, postgres);
    for table in tables {
        let rows = difference(table, &format!("replica.{table}"));
        let rows = postgres.sql(&format!("SELECT left(whole, 300) FROM ({rows}) AS rows LIMIT 10"));
        assert_eq!(rows, [""; 0], "in {table}");
    }
}

/// Waits for so many envelopes in `out.jsonl`, and returns all.
#[track_caller]
fn await_records(host: &mut Running, project: &Project, count: usize) -> Vec<Value> {
    host.wait_until("the records", || project.lines("out.jsonl").len() >= count);
    project.json_lines("out.jsonl")
}

/// Each record's operation, key and content.
fn summaries(records: &[Value]) -> Vec<String> {
    let summary = |record: &Value| {
        let parts =
            [&record["attributes"]["postgres.operation"], &record["key"], &record["content"]];
        parts.map(|part| part.as_str().unwrap_or("-")).join(" ")
    };
    records.iter().map(summary).collect()
}
