//! What the data directory costs: durable queues, stored state and provenance.

use std::fs::{self, File};
use std::io::Write;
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

fn dedupe(rig: &Rig, records: u64) -> Result<()> {
    let flow = |input: &str| chain(input, DEDUPE, 1);
    let empty = |_: &()| Ok(records as f64 / rig.run(&flow(INPUT), records)?.seconds);
    let empty = rig.take_turns(&[()], empty)?.concat();

    // The last run has left the first keys stored.
    let add = |first: u64| {
        let input = format!("from-{first}.jsonl");
        rig.write_records(&input, first..first + records, RECORD)?;
        fs::write(rig.path("flow.yaml"), flow(&input))?;
        let usage = measure(&mut rig.run_command())?;
        ensure!(usage.lines == records, "{} records came out, not {records}", usage.lines);
        fs::remove_file(rig.path(&input))?;
        Ok(records as f64 / usage.seconds)
    };
    let filling = (STORED_KEYS / RECORDS - 1) as usize;
    let firsts = (1..).map(|nth| nth * records).take(filling + empty.len());
    let full = firsts.map(add).collect::<Result<Vec<_>>>()?.split_off(filling);
    let what = format!("dedupe, with {} keys or more stored", rig.scaled(STORED_KEYS));
    row([&what, "with none"], "records/s", &[full, empty]);
    Ok(())
}

fn row([what, other]: [&str; 2], unit: &str, rates: &[Vec<f64>]) {
    let [ours, theirs] = [0, 1].map(|side| rates[side].iter().copied().collect::<Spread>());
    let share = 100.0 * ours.median() / theirs.median();
    println!("| {what} | {ours} {unit} | {other} | {theirs} {unit} | {share:.0} |");
}
