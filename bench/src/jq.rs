//! File to file, beside the jq program.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::measure::{Spread, heading, measure};
use crate::rig::{RECORD, Rig, chain};

const INPUT: &str = "records.jsonl";
/// Each filter, and how many records it is given. Only the first is on the fast path.
const FILTERS: [(&str, u64); 6] = [
    ("{id, user: .user.id, amount}", 1_000_000),
    (".user.tier |= ascii_upcase", 200_000),
    ("with_entries(select(.key != \"note\"))", 200_000),
    (".items | sort_by(.count) | map(.sku) | join(\",\")", 200_000),
    (".note | gsub(\"door\"; \"gate\")", 100_000),
    ("reduce range(200) as $n (.amount; . + $n)", 100_000),
];

pub fn run(rig: &Rig) -> Result<()> {
    let columns = ["filter", "Headrace, us of CPU a record", "jq", "Headrace takes, times"];
    heading("From a file to standard output", &columns);
    for (filter, records) in FILTERS {
        let records = rig.scaled(records);
        rig.write_records(INPUT, 0..records, RECORD)?;
        let flow = chain(INPUT, &format!("plugin: jq, with: {{filter: '{filter}'}}"), 1);
        let runs = rig.take_turns(&["Headrace", "jq"], |&contender| {
            if contender == "Headrace" {
                return rig.run(&flow, records);
            }
            let usage = measure(Command::new("jq").args(["-c", filter]).arg(rig.path(INPUT)))?;
            ensure!(usage.lines == records, "jq wrote {} records, not {records}", usage.lines);
            Ok(usage)
        })?;
        let [own, jq] = [0, 1].map(|contender| -> Spread {
            runs[contender].iter().map(|run| run.cpu_seconds * 1e6 / records as f64).collect()
        });
        let ratio = Spread::ratios(&runs[0], &runs[1], |run| run.cpu_seconds);
        println!("| `{}` | {own:.2} | {jq:.2} | {ratio:.2} |", filter.replace('|', "\\|"));
    }
    Ok(())
}
