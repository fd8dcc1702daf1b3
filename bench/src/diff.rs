//! What a diff of a slow candidate costs the flow, given a spare core.
//!
//! The flow would use every core, so it is kept off the last one, and the candidate's thread is moved there.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use headrace_tests::{wait_for, wait_until};
use serde_json::Value;

use crate::measure::{Spread, Usage, heading, measure};
use crate::rig::{RECORD, Rig, chain};
use crate::service::{Service, Stop};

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

enum SpareCore {
    Idle,
    /// With work that has nothing to do with the flow. This is the control, since the benchmark's own
    /// reading of the output would otherwise have that core to itself.
    Busy,
    Diffing,
}

pub fn run(rig: &Rig) -> Result<()> {
    let records = rig.scaled(5_000_000);
    rig.write_records("records.jsonl", 0..records, RECORD)?;
    heading(
        "One stage, with a diff of a slow candidate for the whole run",
        &[
            "",
            "thousand records a second, alone",
            "beside other work",
            "with the diff",
            "times the rate beside other work",
            "records compared",
        ],
    );
    for Case { name, plugin, filter: (property, filter), other_keys } in CASES {
        let keys = format!("plugin: {plugin}, with: {{{property}: '{filter}'}}{other_keys}");
        let (flow, with) =
            (chain("records.jsonl", &keys, 1), format!("{property}={SLOWLY}{filter}"));
        let runs =
            rig.take_turns(&[SpareCore::Idle, SpareCore::Busy, SpareCore::Diffing], |spare| {
                rig.prepare(&flow)?;
                match spare {
                    SpareCore::Idle => Ok((run_flow(rig, records)?, 0.0)),
                    SpareCore::Busy => Ok((beside_other_work(rig, records)?, 0.0)),
                    SpareCore::Diffing => with_diff(rig, &with, records),
                }
            })?;
        let rate = |(usage, _): &(Usage, f64)| records as f64 / usage.output_seconds / 1e3;
        let [idle, busy, diffed] =
            [0, 1, 2].map(|nth| Spread::from_iter(runs[nth].iter().map(rate)));
        let compared: Spread = runs[2].iter().map(|(_, compared)| *compared).collect();
        let ratio = Spread::ratios(&runs[2], &runs[1], rate);
        println!("| {name} | {idle} | {busy} | {diffed} | {ratio:.2} | {compared} |");
    }
    Ok(())
}

fn beside_other_work(rig: &Rig, records: u64) -> Result<Usage> {
    let mut other = Command::new("taskset");
    other.args(["-c", &spare_core()?.to_string(), "jq", "-n", "until(false; .)"]);
    let _killed_when_dropped = Service::start(&mut other, Stop::Signal)?;
    run_flow(rig, records)
}

/// Runs the flow, with a diff from the moment that it can take one. Also returns how many were compared.
fn with_diff(rig: &Rig, with: &str, records: u64) -> Result<(Usage, f64)> {
    let socket = rig.path("data/control/socket");
    let mut diff = rig.headrace(&["diff", "flow.yaml", "s1", "--data-dir", "data", "--for", "1h"]);
    diff.args(["--json", "--with", with]).stderr(Stdio::null());
    let pid_file = rig.path("pid");
    let differ = std::thread::spawn(move || {
        wait_until("the host to start", || socket.exists());
        let diff = diff.stdout(Stdio::piped()).spawn()?;
        let pid = fs::read_to_string(pid_file)?;
        let thread = wait_for("the candidate's thread", || thread_named(pid.trim(), "diff"));
        measure(Command::new("taskset").args(["-pc", &spare_core()?.to_string(), &thread]))?;
        anyhow::Ok(diff.wait_with_output()?)
    });
    let usage = run_flow(rig, records)?;
    let output = differ.join().ok().context("the diff's thread panicked")??;
    let report: Value =
        serde_json::from_slice(&output.stdout).context("the diff gave no report")?;
    ensure!(output.status.success(), "the diff did not find the candidate the same: {report}");
    ensure!(report["skipped"] != 0, "the candidate kept up, so it is not slow: {report}");
    Ok((usage, report["compared"].as_f64().unwrap_or_default()))
}

/// Runs the prepared flow on all cores but the spare one. The file `pid` gets its process id.
fn run_flow(rig: &Rig, records: u64) -> Result<Usage> {
    let (host, mut shell) = (rig.run_command(), Command::new("sh"));
    let cores = format!("0-{}", spare_core()? - 1);
    shell.args(["-c", r#"echo $$ >pid && exec taskset -c "$@""#, "sh", &cores]);
    let usage =
        measure(shell.arg(host.get_program()).args(host.get_args()).current_dir(rig.path("")))?;
    ensure!(usage.lines == records, "{} records came out, not {records}", usage.lines);
    Ok(usage)
}

fn spare_core() -> Result<usize> {
    let cores = std::thread::available_parallelism()?.get();
    ensure!(cores > 1, "this benchmark needs two cores");
    Ok(cores - 1)
}

/// The id of a process's thread.
fn thread_named(pid: &str, name: &str) -> Option<String> {
    let mut threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    let comm = |thread: &fs::DirEntry| fs::read_to_string(thread.path().join("comm"));
    let thread = threads.find(|thread| comm(thread).is_ok_and(|comm| comm.trim() == name))?;
    thread.file_name().into_string().ok()
}
