//! What one more stage costs. A slope between two chains leaves the connectors out.

use anyhow::Result;

use crate::measure::{Spread, Usage, heading};
use crate::rig::{RECORD, REWRITE, Rig, chain, plugin_of};

const INPUT: &str = "records.jsonl";

pub fn growth(rig: &Rig) -> Result<()> {
    heading(
        "A stage that reads and rewrites",
        &["record, bytes", "stages", "ns of CPU a record and stage"],
    );
    for (size, records, lengths) in [
        (RECORD, 2_000_000, &[1, 9, 32][..]),
        (100, 2_000_000, &[1, 9]),
        (10_000, 50_000, &[1, 9]),
        (1_000_000, 500, &[1, 9]),
    ] {
        let records = rig.scaled(records);
        rig.write_records(INPUT, 0..records, size)?;
        let runs = run_chains(rig, REWRITE, lengths, records)?;
        for (lengths, runs) in lengths.windows(2).zip(runs.windows(2)) {
            let cost = slope(runs, lengths, records);
            println!("| {size} | {} to {} | {cost} |", lengths[0], lengths[1]);
        }
    }
    Ok(())
}

pub fn languages(rig: &Rig) -> Result<()> {
    heading("A stage on each SDK's per-record function", &["language", "ns of CPU a record"]);
    for (language, records, lengths) in [
        ("rust", 2_000_000, [1, 9]),
        ("c", 2_000_000, [1, 9]),
        ("go", 1_000_000, [1, 5]),
        ("python", 300_000, [1, 3]),
        ("js", 300_000, [1, 3]),
    ] {
        let plugin = if language == "rust" {
            REWRITE.into()
        } else {
            let project = format!("bench/guests/{language}");
            rig.build_plugin(&project)?;
            plugin_of(&project)
        };
        let records = rig.scaled(records);
        rig.write_records(INPUT, 0..records, RECORD)?;
        let runs = run_chains(rig, &plugin.to_string_lossy(), &lengths, records)?;
        println!("| {language} | {} |", slope(&runs, &lengths, records));
    }
    Ok(())
}

/// One lane, whose batches run side by side, through a filter that is bound by CPU.
pub fn concurrency(rig: &Rig) -> Result<()> {
    const FILTER: &str = "{id, sum: (reduce range(200) as $n (.amount; . + $n))}";
    let records = rig.scaled(20_000);
    rig.write_records(INPUT, 0..records, RECORD)?;
    let instances = [1, 2];
    let rates = rig.take_turns(&instances, |instances| {
        let node = format!(
            "plugin: jq, with: {{filter: '{FILTER}'}}, order: any, concurrency: {instances}"
        );
        Ok(records as f64 / rig.run(&chain(INPUT, &node, 1), records)?.seconds)
    })?;

    heading(&format!("`{FILTER}`"), &["concurrency", "records a second", "times that of 1"]);
    for (instances, own) in instances.iter().zip(&rates) {
        let gain = Spread::ratios(own, &rates[0], |&rate| rate);
        println!("| {instances} | {} | {gain:.2} |", own.iter().copied().collect::<Spread>());
    }
    Ok(())
}

fn run_chains(rig: &Rig, plugin: &str, lengths: &[usize], records: u64) -> Result<Vec<Vec<Usage>>> {
    rig.take_turns(lengths, |&stages| {
        rig.run(&chain(INPUT, &format!("plugin: '{plugin}'"), stages), records)
    })
}

/// Between the first two chains, round by round.
pub fn slope(runs: &[Vec<Usage>], lengths: &[usize], records: u64) -> Spread {
    let passes = (lengths[1] - lengths[0]) as f64 * records as f64;
    runs[0]
        .iter()
        .zip(&runs[1])
        .map(|(short, long)| (long.cpu_seconds - short.cpu_seconds) * 1e9 / passes)
        .collect()
}
