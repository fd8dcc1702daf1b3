//! How soon a host with much state goes on after `kill -9`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::contender::{Contender, Entry};
use super::job::{Job, Mode};
use super::topics::{Backlog, Sink};
use crate::measure::{Spread, heading};
use crate::rig::Rig;
use crate::service::{Service, Stop};

const KEYS: u64 = 10_000_000;
/// Each host is killed at work, when it has written about this many more records.
const BETWEEN_KILLS: u64 = 30_000;

pub fn run(rig: &Rig) -> Result<()> {
    let keys = rig.scaled(KEYS);
    // Some of the input is dropped, and some must be left for the restarts.
    let backlog = Backlog::fill(keys * 6 / 5 + 2_000_000, 4)?;
    let sink = Sink::new(backlog.topic.partitions)?;
    let entry = Entry { contender: Contender::Headrace, job: Job::Orders, mode: Mode::AtLeastOnce };
    rig.prepare(&entry.flow(&backlog.topic.name, &sink.topic.name, ""))?;
    await_output(&mut Service::start(&mut rig.run_command(), Stop::Signal)?, &sink, keys)?;

    heading(&format!("A restart after a kill, with {keys} keys"), &["", "first record, s"]);
    let seconds = rig.take_turns(&[()], |()| restart(rig, &sink))?.concat();
    println!("| by default | {:.2} |", Spread::from_iter(seconds));
    Ok(())
}

/// Returns the seconds until the host's first output. Dropping the service kills it.
fn restart(rig: &Rig, sink: &Sink) -> Result<f64> {
    // What the last host had sent must not be taken for this one's.
    sleep(Duration::from_millis(300));
    let before = sink.offsets()?;
    let mut host = Service::start(&mut rig.run_command(), Stop::Signal)?;
    await_output(&mut host, sink, before + 1)?;
    let seconds = host.began.elapsed().as_secs_f64();
    await_output(&mut host, sink, before + BETWEEN_KILLS)?;
    Ok(seconds)
}

fn await_output(host: &mut Service, sink: &Sink, records: u64) -> Result<()> {
    let (mut written, mut grew) = (0, Instant::now());
    while written < records {
        host.ensure_going(grew)?;
        sleep(Duration::from_millis(20));
        let offsets = sink.offsets()?;
        if offsets > written {
            (written, grew) = (offsets, Instant::now());
        }
    }
    Ok(())
}
