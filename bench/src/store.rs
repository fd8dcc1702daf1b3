//! What the data directory costs: durable queues, stored state and provenance.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::measure::{Spread, heading, measure};
use crate::rig::{RECORD, Rig, chain};

const INPUT: &str = "records.jsonl";
const RECORDS: u64 = 2_000_000;
const STORED_KEYS: u64 = 10_000_000;
const DEDUPE: &str = "plugin: dedupe, with: {key: .id, window: 1d}, drop: [duplicate]";

pub fn run(rig: &Rig) -> Result<()> {
    let records = rig.scaled(RECORDS);
    rig.write_records(INPUT, 0..records, RECORD)?;
    heading("The data directory", &["what", "rate", "compared with", "rate", "%"]);
    queue(rig, records)?;
    provenance(rig, records)?;
    dedupe(rig, records)
}

fn queue(rig: &Rig, records: u64) -> Result<()> {
    let flow = chain(INPUT, "", 0) + "defaults: {queue: {durable: true}}\n";
    let bytes = records as usize * RECORD;
    let rates = rig.take_turns(&[true, false], |&queued| {
        let seconds = if queued { rig.run(&flow, records)?.seconds } else { plain(rig, bytes)? };
        Ok(bytes as f64 / 1e6 / seconds)
    })?;
    row(["a durable queue", "appending and syncing 1 MiB at a time"], "MB/s", &rates);
    Ok(())
}

fn plain(rig: &Rig, bytes: usize) -> Result<f64> {
    let (path, piece) = (rig.path("plain"), vec![1; 1 << 20]);
    let (mut file, began) = (File::create(&path)?, Instant::now());
    for _ in 0..bytes.div_ceil(piece.len()) {
        file.write_all(&piece)?;
        file.sync_data()?;
    }
    let seconds = began.elapsed().as_secs_f64();
    fs::remove_file(path)?;
    Ok(seconds)
}

/// The processors of the orders example, between a file and standard output. Kafka would add its
/// own cost to both sides.
fn provenance(rig: &Rig, records: u64) -> Result<()> {
    let rates = rig.take_turns(&[true, false], |on| {
        let flow = format!(
            "provenance: {on}
sources: {{orders: {{file: {{path: {INPUT}}}}}}}
processors:
  decode: {{from: orders, plugin: jq, with: {{filter: '{{id, user: .user.id, amount}}'}}}}
  fresh: {{from: decode, {DEDUPE}}}
sinks: {{out: {{from: fresh, file: {{path: '-'}}}}}}"
        );
        Ok(records as f64 / rig.run(&flow, records)?.seconds)
    })?;
    row(["jq and dedupe, with provenance", "without"], "records/s", &rates);
    Ok(())
}

/// Each turn adds the same new keys: to no state, or to a copy of the same stored ones.
fn dedupe(rig: &Rig, records: u64) -> Result<()> {
    let flow = |input: &str| chain(input, DEDUPE, 1);
    let stored = rig.scaled(STORED_KEYS);
    rig.write_records("stored.jsonl", records..records + stored, RECORD)?;
    rig.run(&flow("stored.jsonl"), stored)?;
    fs::remove_file(rig.path("stored.jsonl"))?;
    fs::rename(rig.path("data"), rig.path("full"))?;

    let rates = rig.take_turns(&[true, false], |&is_full| {
        rig.prepare(&flow(INPUT))?;
        if is_full {
            measure(Command::new("cp").arg("-Rp").args([rig.path("full"), rig.path("data")]))?;
            measure(&mut Command::new("sync"))?;
        }
        let usage = measure(&mut rig.run_command())?;
        ensure!(usage.lines == records, "{} records came out, not {records}", usage.lines);
        Ok(records as f64 / usage.seconds)
    })?;
    row([&format!("dedupe, with {stored} keys stored"), "with none"], "records/s", &rates);
    Ok(())
}

fn row([what, other]: [&str; 2], unit: &str, rates: &[Vec<f64>]) {
    let [ours, theirs] = [0, 1].map(|side| rates[side].iter().copied().collect::<Spread>());
    let share = 100.0 * ours.median() / theirs.median();
    println!("| {what} | {ours} {unit} | {other} | {theirs} {unit} | {share:.0} |");
}
