//! What a diff of a slow candidate costs the flow.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::measure::{Spread, Usage, heading, measure};
use crate::rig::{RECORD, Rig, chain};

/// Counting takes the candidate far longer than the rest of its work, and does not change its result.
const SLOWLY: &str = "(reduce range(1000) as $n (0; . + $n)) as $sum | ";

struct Case {
    name: &'static str,
    plugin: &'static str,
    /// The property that is a filter, and its value.
    filter: (&'static str, &'static str),
    other_keys: &'static str,
}

const CASES: [Case; 2] = [
    Case { name: "`jq`", plugin: "jq", filter: ("filter", "{id, user, amount}"), other_keys: "" },
    Case {
        name: "`dedupe`",
        plugin: "dedupe",
        filter: ("key", ".id"),
        other_keys: ", drop: [duplicate]",
    },
];

pub fn run(rig: &Rig) -> Result<()> {
    let records = rig.scaled(5_000_000);
    rig.write_records("records.jsonl", 0..records, RECORD)?;
    heading(
        "One stage, with a diff of a slow candidate for the whole run",
        &[
            "",
            "thousand records a second, alone",
            "with the diff",
            "times the rate alone",
            "records compared",
        ],
    );
    for Case { name, plugin, filter: (property, filter), other_keys } in CASES {
        let keys = format!("plugin: {plugin}, with: {{{property}: '{filter}'}}{other_keys}");
        let (flow, with) =
            (chain("records.jsonl", &keys, 1), format!("{property}={SLOWLY}{filter}"));
        let runs = rig.take_turns(&[false, true], |&has_diff| match has_diff {
            true => with_diff(rig, &flow, &with, records),
            false => Ok((rig.run(&flow, records)?, 0.0)),
        })?;
        let rate = |(usage, _): &(Usage, f64)| records as f64 / usage.seconds / 1e3;
        let [alone, diffed] =
            [&runs[0], &runs[1]].map(|own| own.iter().map(rate).collect::<Spread>());
        let compared: Spread = runs[1].iter().map(|(_, compared)| *compared).collect();
        let ratio = Spread::ratios(&runs[1], &runs[0], rate);
        println!("| {name} | {alone} | {diffed} | {ratio:.3} | {compared} |");
    }
    Ok(())
}

/// Runs the flow, with a diff from the moment that it can take one. Also returns how many were compared.
fn with_diff(rig: &Rig, flow: &str, with: &str, records: u64) -> Result<(Usage, f64)> {
    rig.prepare(flow)?;
    let socket = rig.path("data/control/socket");
    let mut diff = rig.headrace(&["diff", "flow.yaml", "s1", "--data-dir", "data", "--for", "1h"]);
    diff.args(["--json", "--with", with]).stderr(Stdio::null());
    let differ = std::thread::spawn(move || {
        while !socket.exists() {
            std::thread::sleep(Duration::from_millis(2));
        }
        diff.output()
    });
    let usage = measure(&mut rig.run_command())?;
    ensure!(usage.lines == records, "{} records came out, not {records}", usage.lines);
    let output = differ.join().ok().context("the diff's thread panicked")??;
    let report: Value =
        serde_json::from_slice(&output.stdout).context("the diff gave no report")?;
    ensure!(output.status.success(), "the diff did not find the candidate the same: {report}");
    ensure!(report["skipped"] != 0, "the candidate kept up, so it is not slow: {report}");
    Ok((usage, report["compared"].as_f64().unwrap_or_default()))
}
