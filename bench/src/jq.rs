//! File to file, beside the jq program.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::measure::{Spread, heading, measure};
use crate::rig::{RECORD, Rig, chain};

const FILTER: &str = "{id, user: .user.id, amount}";

pub fn run(rig: &Rig) -> Result<()> {
    let records = rig.scaled(1_000_000);
    rig.write_records("records.jsonl", 0..records, RECORD)?;
    let flow = chain("records.jsonl", &format!("plugin: jq, with: {{filter: '{FILTER}'}}"), 1);
    let contenders = ["Headrace", "jq"];
    let runs = rig.take_turns(&contenders, |&contender| {
        if contender == "Headrace" {
            return rig.run(&flow, records);
        }
        let usage =
            measure(Command::new("jq").args(["-c", FILTER]).arg(rig.path("records.jsonl")))?;
        ensure!(usage.lines == records, "jq wrote {} records, not {records}", usage.lines);
        Ok(usage)
    })?;

    heading(&format!("`{FILTER}`, from a file to standard output"), &["", "us of CPU a record"]);
    for (contender, runs) in contenders.iter().zip(runs) {
        let cpu: Spread = runs.iter().map(|run| run.cpu_seconds * 1e6 / records as f64).collect();
        println!("| {contender} | {cpu:.2} |");
    }
    Ok(())
}
