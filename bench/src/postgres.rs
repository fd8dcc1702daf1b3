//! The first copy of the `postgres` source, beside PostgreSQL's own `COPY` to a file.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::time::Instant;

use anyhow::{Result, ensure};
use headrace_tests::Running;
use headrace_tests::postgres::Postgres;

use crate::measure::{Spread, heading, measure};
use crate::rig::Rig;

const ROWS: u64 = 10_000_000;
const OUTPUT: &str = "rows.txt";

struct Turn {
    rows_a_second: f64,
    peak_mib: f64,
}

pub fn run(rig: &Rig) -> Result<()> {
    let (rows, postgres) = (rig.scaled(ROWS), Postgres::start_with("wal_level = logical\n"));
    postgres.sql(&format!(
        "CREATE TABLE orders AS
         SELECT id, md5(id::text)::uuid AS customer, (id % 99991 / 100.0)::numeric(12, 2) AS amount,
                'EUR' AS currency, id % 3 = 0 AS is_paid,
                timestamptz '2026-01-01' + id * interval '1.001 s' AS placed,
                md5((-id)::text) || ' leave at the door' AS note
         FROM generate_series(1, {rows}::bigint) AS id;
         ALTER TABLE orders ADD PRIMARY KEY (id), REPLICA IDENTITY FULL"
    ));
    // Or the first contender would do this work.
    postgres.sql("VACUUM (FREEZE, ANALYZE) orders");
    postgres.sql("CHECKPOINT");

    let turns = rig.take_turns(&[true, false], |&is_ours| {
        let turn = if is_ours { source(rig, &postgres, rows) } else { copy(rig, &postgres, rows) }?;
        let written = BufReader::new(File::open(rig.path(OUTPUT))?).split(b'\n').count() as u64;
        ensure!(written == rows, "{written} rows were written, not {rows}");
        fs::remove_file(rig.path(OUTPUT))?;
        Ok(turn)
    })?;
    let rate = |turns: &[Turn]| Spread::from_iter(turns.iter().map(|it| it.rows_a_second / 1e3));
    let ratio = Spread::ratios(&turns[0], &turns[1], |turn| turn.rows_a_second);
    let peak = Spread::from_iter(turns[0].iter().map(|turn| turn.peak_mib));
    let columns = ["", "thousand rows a second", "times `COPY`'s", "peak memory, MiB"];
    heading(&format!("A first copy of {rows} rows from PostgreSQL"), &columns);
    println!(
        "| the `postgres` source, to JSON lines | {} | {ratio:.2} | {peak} |",
        rate(&turns[0])
    );
    println!("| `psql`'s `\\copy`, to text | {} | | |", rate(&turns[1]));
    Ok(())
}

fn source(rig: &Rig, postgres: &Postgres, rows: u64) -> Result<Turn> {
    rig.prepare(&format!(
        "sources: {{orders: {{postgres: {{url: '{}', tables: [orders], slot: bench}}}}}}
sinks: {{out: {{from: orders, file: {{path: {OUTPUT}}}}}}}",
        postgres.url()
    ))?;
    let began = Instant::now();
    let mut host = Running::start(&mut rig.run_command());
    host.wait_for_log("the copy has finished");
    let rows_a_second = rows as f64 / began.elapsed().as_secs_f64();
    let peak_mib = host.peak_rss() as f64 / f64::from(1 << 20);
    host.stop().succeeds();
    postgres.sql("SELECT pg_drop_replication_slot('bench'); DROP PUBLICATION bench");
    Ok(Turn { rows_a_second, peak_mib })
}

/// It connects as the source does, with TLS, and syncs its file as the sink does.
fn copy(rig: &Rig, postgres: &Postgres, rows: u64) -> Result<Turn> {
    let mut psql = std::process::Command::new(postgres.psql("postgres").get_program());
    let command = format!("\\copy orders TO '{}'", rig.path(OUTPUT).display());
    let began = Instant::now();
    measure(psql.args(["-Xq", "-d", &postgres.url(), "-c", &command]))?;
    File::open(rig.path(OUTPUT))?.sync_all()?;
    Ok(Turn { rows_a_second: rows as f64 / began.elapsed().as_secs_f64(), peak_mib: 0.0 })
}
