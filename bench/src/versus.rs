//! This build against another, such as the last release. They take turns on the same input.

use anyhow::Result;

use crate::kafka;
use crate::measure::{Spread, Usage};
use crate::rig::{RECORD, REWRITE, Rig, chain};

const INPUT: &str = "records.jsonl";
const FEWER: &str = "fewer.jsonl";

/// What one run took, in any units.
pub struct Cost {
    pub cpu: f64,
    pub time: f64,
}

impl From<Usage> for Cost {
    fn from(usage: Usage) -> Self {
        Self { cpu: usage.cpu_seconds, time: usage.seconds }
    }
}

pub fn run(rigs: &[&Rig; 2], options: &kafka::Options) -> Result<()> {
    let rig = rigs[0];
    let (records, fewer) = (rig.scaled(2_000_000), rig.scaled(20_000));
    rig.write_records(INPUT, 0..records, RECORD)?;
    rig.write_records(FEWER, 0..fewer, RECORD)?;
    let jq = |input, filter| chain(input, &format!("plugin: jq, with: {{filter: '{filter}'}}"), 1);
    let dedupe = "plugin: dedupe, with: {key: .id, window: 1d}, drop: [duplicate]";
    let flows = [
        ("nine stages that rewrite", chain(INPUT, &format!("plugin: '{REWRITE}'"), 9), records),
        ("`jq`, reshaping", jq(INPUT, "{id, user: .user.id, amount}"), records),
        (
            "`jq`, `reduce range(200)`",
            jq(FEWER, "reduce range(200) as $n (.amount; . + $n)"),
            fewer,
        ),
        ("`dedupe`, each key new", chain(INPUT, dedupe, 1), records),
        ("a durable queue", chain(INPUT, "", 0) + "defaults: {queue: {durable: true}}\n", records),
    ];

    for (title, flow, lines) in flows {
        row(title, &rig.take_turns(rigs, |rig| Ok(rig.run(&flow, lines)?.into()))?);
    }
    kafka::versus(rigs, options)
}

/// `costs` has this build's rounds, and then the other's.
pub fn row(title: &str, costs: &[Vec<Cost>]) {
    let cpu = Spread::ratios(&costs[0], &costs[1], |cost| cost.cpu);
    let time = Spread::ratios(&costs[0], &costs[1], |cost| cost.time);
    println!("| {title} | {cpu:.2} | {time:.2} |");
}
