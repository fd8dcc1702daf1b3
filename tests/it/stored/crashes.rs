//! `kill -9`.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use headrace_tests::{Project, wait_until};
use serde_json::{Value, json};

use super::{DATA, LARGE, blob_files, gated, listed, retries, size, traced};

/// `merge` reads from memory, so that state writes wait for records that a crash takes.
const FLOW: &str = "
    defaults: {queue: {durable: true}}
    sources:
      orders: {file: {path: 'orders/*'}}
      uploads: {file: {path: 'uploads/*', format: whole, after: delete}}
    processors:
      split: {from: orders, plugin: split, with: {format: json}}
      fresh: {from: split, plugin: dedupe, with: {key: .id, window: 1d}, drop: [duplicate]}
      merge:
        from: fresh
        plugin: merge
        with: {format: json}
        batch: {records: 70, wait: 20ms}
        queue: {durable: false}
      copy: {from: uploads, plugin: fault}
    sinks:
      out: {from: merge, file: {path: out.jsonl}}
      saved: {from: copy, file: {path: saved, format: whole, on-conflict: replace}}
      original: {from: uploads, file: {path: originals, format: whole, on-conflict: replace}}";

const ORDERS_A_ROUND: u64 = 300;

fn number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

/// Each order has three ids, of which one is also the next order's.
fn orders(numbers: std::ops::Range<u64>) -> impl Iterator<Item = String> {
    numbers
        .map(|nth| json!([{"id": 2 * nth}, {"id": 2 * nth + 1}, {"id": 2 * nth + 2}]).to_string())
}

fn upload(round: u64) -> Vec<u8> {
    vec![b'a' + (round % 26) as u8; LARGE + round as usize]
}

/// HEADRACE_KILLS and HEADRACE_SEED change how often it kills, and when.
#[test]
fn kills_at_random_moments_lose_no_record_and_leave_no_content_file() {
    let mut random = fastrand::Rng::with_seed(number("HEADRACE_SEED", 1));
    let project = Project::with_flow(FLOW);
    let (mut round, mut kills, mut uploads) = (0, 0, Vec::new());
    let mut time_to_output = Duration::ZERO;
    while kills < number("HEADRACE_KILLS", 20) {
        let numbers = round * ORDERS_A_ROUND..(round + 1) * ORDERS_A_ROUND;
        project.write_lines(&format!("orders/{round:05}"), orders(numbers));
        if round % 4 == 0 {
            project.write(&format!("uploads/{round}"), upload(round));
            uploads.push(round);
        }
        // The source needs a file to read.
        project.write("uploads/small", round.to_string());

        // The moments go by the pace of this machine: at any time before the first output, or
        // soon after it.
        let (start, before) = (Instant::now(), size(&project.path("out.jsonl")));
        let mut host = project.start();
        if round < 2 || random.bool() {
            host.wait_until("output", || size(&project.path("out.jsonl")) != before);
            time_to_output = start.elapsed();
            sleep(Duration::from_millis(random.u64(..100)));
        } else {
            sleep(time_to_output.mul_f64(random.f64().sqrt()));
        }
        match host.kill() {
            killed if killed.code.is_none() => kills += 1,
            finished => _ = finished.succeeds(),
        }
        round += 1;
    }

    project.write("uploads/small", "last").run().succeeds();
    let groups = project.json_lines("out.jsonl");
    let records = groups.iter().flat_map(|group| group.as_array().unwrap());
    let ids: BTreeSet<_> = records.map(|record: &Value| record["id"].as_u64().unwrap()).collect();
    let lost: Vec<_> = (0..=2 * round * ORDERS_A_ROUND).filter(|id| !ids.contains(id)).collect();
    assert_eq!(lost, [0; 0]);
    for (round, folder) in uploads.iter().flat_map(|round| [(round, "saved"), (round, "originals")])
    {
        assert!(project.bytes(&format!("{folder}/{round}")) == upload(*round), "{folder}/{round}");
    }
    assert_eq!((blob_files(&project), listed(&project, &[]).len()), (0, 0));

    // No kill lost a key either.
    project.write_lines("orders/again", orders(0..round * ORDERS_A_ROUND));
    project.write("uploads/small", "again").run().succeeds();
    assert_eq!(project.lines("out.jsonl").len(), groups.len());
}

#[test]
fn a_record_that_dedupe_has_seen_is_published_after_a_crash() {
    for durable in [false, true] {
        let flow = |action: &str| {
            format!(
                "
                sources:
                  in: {{file: {{path: 'in*.txt'}}}}
                processors:
                  fresh:
                    from: in
                    plugin: dedupe
                    with: {{key: .}}
                    drop: [duplicate]
                    queue: {{durable: {durable}}}
                  gate: {{from: fresh, plugin: fault, with: {{action: {action}}}, hold: all, penalty: 100ms}}
                sinks:
                  out: {{from: gate, file: {{path: out.txt}}}}"
            )
        };
        let project = Project::with_flow(&flow("transient"));
        let host = project.write("in.txt", "1\n").start();
        // By then there has been time for several checkpoints.
        wait_until("the record to wait behind dedupe", || retries(&project, "in.txt:1") >= 5);
        host.kill();

        project.flow(&flow("pass")).run().succeeds();
        assert_eq!(project.lines("out.txt"), ["1"]);
        project.write("in2.txt", "1\n2\n").run().succeeds();
        assert_eq!(project.lines("out.txt"), ["1", "2"]);
    }
}

#[test]
fn databases_that_a_crash_left_without_tables_are_finished() {
    let project = Project::with_flow(&gated("queue: {durable: true}"));
    std::fs::create_dir_all(project.path(DATA)).unwrap();
    for name in ["headrace.db", "provenance.db"] {
        let database = rusqlite::Connection::open(project.path(DATA).join(name)).unwrap();
        database.execute_batch("PRAGMA auto_vacuum = INCREMENTAL").unwrap();
    }
    project.write("in.txt", "a\n").run().succeeds();
    assert_eq!(traced(&project, "in.txt:1").last().unwrap()["end"], "written");
}
