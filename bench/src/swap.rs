//! How long a stage pauses when its plugin is replaced.
//!
//! One record at a time goes through the flow and back, without a break, so a pause shows as one
//! long round trip. It includes whatever the reload takes from the flow by competing for the CPU.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::measure::{Spread, heading, reap};
use crate::rig::{Order, RECORD, REWRITE, Rig, chain};
use crate::versus::{self, Cost};

/// How long the flow is watched after each swap.
const AFTERWARDS: Duration = Duration::from_millis(100);

/// The longest round trips in milliseconds, and what the host spent on each of all round trips.
struct Trips {
    around_swaps: Spread,
    controls: Spread,
    cpu_seconds_each: f64,
}

pub fn run(rig: &Rig) -> Result<()> {
    let Trips { around_swaps, controls, .. } = swap_under_traffic(rig)?;
    heading("The longest round trip through one stage", &["", "ms"]);
    println!("| around a swap | {around_swaps:.1} |");
    println!("| as long, with no swap | {controls:.1} |");
    Ok(())
}

pub fn versus(rigs: &[&Rig; 2]) -> Result<()> {
    let costs = rigs[0].take_turns(rigs, |rig| {
        let trips = swap_under_traffic(rig)?;
        Ok(Cost { cpu: trips.cpu_seconds_each, time: trips.around_swaps.median() })
    })?;
    versus::row("swaps: the CPU of a round trip, and the time of the pause", &costs);
    Ok(())
}

fn swap_under_traffic(rig: &Rig) -> Result<Trips> {
    // A custom section makes a different file, which must be compiled and configured on its own.
    let original = fs::read(rig.plugins.join(REWRITE))?;
    let versions = [[&original[..], &[0, 2, 1, b'b']].concat(), original];
    for version in &versions {
        fs::write(rig.path("stage.wasm"), version)?;
        rig.prepare(&chain("-", "plugin: ./stage.wasm", 1))?;
    }

    let mut flow = rig
        .run_command()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut input = flow.stdin.take().expect("it is piped");
    let mut output = BufReader::new(flow.stdout.take().expect("it is piped"));
    let log = BufReader::new(flow.stderr.take().expect("it is piped"));
    let (reloaded, reloads) = channel();
    std::thread::spawn(move || {
        log.lines()
            .map_while(Result::ok)
            .filter(|line| line.contains("now runs"))
            .try_for_each(|_| reloaded.send(()))
    });

    let (sent, mut received) = (Order::new(0).json(RECORD) + "\n", String::new());
    let mut trips = 0_u32;
    let mut longest_trip = |is_over: &mut dyn FnMut() -> bool| {
        let (mut longest, began) = (Duration::ZERO, Instant::now());
        while !is_over() {
            let trip = Instant::now();
            input.write_all(sent.as_bytes())?;
            received.clear();
            output.read_line(&mut received)?;
            (longest, trips) = (longest.max(trip.elapsed()), trips + 1);
            ensure!(
                received == sent && began.elapsed().as_secs() < 60,
                "the flow has stopped, or does not reload"
            );
        }
        Ok(longest.as_secs_f64() * 1e3)
    };
    let during = |duration| {
        let began = Instant::now();
        move || began.elapsed() > duration
    };

    longest_trip(&mut during(AFTERWARDS))?;
    let (mut swaps, mut controls) = (Vec::new(), Vec::new());
    for version in versions.iter().cycle().take(rig.scaled(20) as usize) {
        fs::write(rig.path("next.wasm"), version)?;
        fs::rename(rig.path("next.wasm"), rig.path("stage.wasm"))?;
        let began = Instant::now();
        let before = longest_trip(&mut || reloads.try_recv().is_ok())?;
        swaps.push(before.max(longest_trip(&mut during(AFTERWARDS))?));
        controls.push(longest_trip(&mut during(began.elapsed()))?);
    }
    drop(input);
    let (status, cpu_seconds) = reap(flow.id())?;
    ensure!(status == 0, "the flow failed");
    Ok(Trips {
        around_swaps: Spread::from_iter(swaps),
        controls: Spread::from_iter(controls),
        cpu_seconds_each: cpu_seconds / f64::from(trips),
    })
}
