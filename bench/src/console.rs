//! What an open console and a scrape every second cost.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::measure::{Spread, Usage, heading, measure};
use crate::rig::{RECORD, Rig, chain};
use crate::versus;

/// What the page asks for each second while it shows a node, and the scrape.
const REQUESTS: [&str; 4] = ["/api/v1/status", "/api/v1/history", "/api/v1/nodes/s1", "/metrics"];
/// The live sample, which stays open.
const SAMPLE: &str = "/api/v1/nodes/s1/tap?rate=2";

pub fn run(rig: &Rig) -> Result<()> {
    let (flow, records) = write_input(rig)?;
    let contenders =
        [("nobody watching", false), ("the same again, as a control", false), ("watched", true)];
    let runs = rig.take_turns(&contenders, |&(_, is_watched)| {
        if is_watched { watched(rig, &flow, records) } else { rig.run(&flow, records) }
    })?;

    heading(
        "Three jq stages, with the console open and a scrape every second",
        &["", "thousand records a second", "times the first row's"],
    );
    let rate = |run: &Usage| records as f64 / run.seconds / 1e3;
    for ((name, _), own) in contenders.iter().zip(&runs) {
        let rates: Spread = own.iter().map(rate).collect();
        println!("| {name} | {rates} | {:.3} |", Spread::ratios(own, &runs[0], rate));
    }
    Ok(())
}

pub fn versus(rigs: &[&Rig; 2]) -> Result<()> {
    let (flow, records) = write_input(rigs[0])?;
    let costs = rigs[0].take_turns(rigs, |rig| Ok(watched(rig, &flow, records)?.into()))?;
    versus::row("three `jq` stages, watched", &costs);
    Ok(())
}

/// Returns the flow that reads the input, and the number of records.
fn write_input(rig: &Rig) -> Result<(String, u64)> {
    let records = rig.scaled(3_000_000);
    rig.write_records("records.jsonl", 0..records, RECORD)?;
    Ok((chain("records.jsonl", "plugin: jq, with: {filter: '{id, user, amount}'}", 3), records))
}

fn watched(rig: &Rig, flow: &str, records: u64) -> Result<Usage> {
    rig.prepare(flow)?;
    let address = format!("127.0.0.1:{}", headrace_tests::free_port());
    let mut command = rig.run_command();
    command.args(["--admin", &address]);
    let (stop, stopped) = channel::<()>();
    let watcher = std::thread::spawn(move || {
        let (mut answered, mut wait, mut sample) = (0, Duration::from_millis(200), None);
        while stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
            answered += usize::from(REQUESTS.iter().all(|path| get(&address, path).is_ok()));
            sample = sample.or_else(|| ask(&address, SAMPLE).ok());
            wait = Duration::from_secs(1);
        }
        answered
    });
    let usage = measure(&mut command)?;
    drop(stop);
    ensure!(watcher.join().is_ok_and(|answered| answered > 0), "the console never answered");
    ensure!(usage.lines == records, "{} records came out, not {records}", usage.lines);
    Ok(usage)
}

fn ask(address: &str, path: &str) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(address)?;
    write!(stream, "GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n")?;
    Ok(stream)
}

fn get(address: &str, path: &str) -> Result<()> {
    let mut response = Vec::new();
    ask(address, path)?.read_to_end(&mut response)?;
    ensure!(response.starts_with(b"HTTP/1.1 200"), "{path} was refused");
    Ok(())
}
