//! One turn of one contender: it works a backlog off, and then follows a steady input.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use headrace_tests::kafka::kafka;

use super::contender::Entry;
use super::job::Mode;
use super::latency::{self, Latency};
use super::topics::{Backlog, Sink, Topic};
use crate::rig::Rig;
use crate::service::Service;

/// The shares of the output between which a contender counts as warm. Before, a JVM runs slow
/// code. After, partitions run out and nothing more is fetched.
const WARM: [f64; 2] = [0.4, 0.95];

pub struct Trial {
    /// Input records a second, when warm.
    pub rate: f64,
    /// CPU seconds for a million input records, when warm.
    pub warm_cpu: f64,
    /// The same from the start of the process to its last output.
    pub whole_cpu: f64,
    /// The same in each fifth of the run, which shows whether the cost has levelled off.
    pub fifths: [f64; 5],
    pub peak_mib: f64,
    /// From the start of the process until a record can be read.
    pub first_seconds: f64,
    pub latency: Option<Latency>,
}

/// A moment at which the output had just grown.
#[derive(Clone, Copy, Default)]
struct Sample {
    /// Of the expected output.
    share: f64,
    seconds: f64,
    /// Without a JVM's compiling, which would end in a longer run.
    cpu_seconds: f64,
}

/// Latency is measured for `steady`, unless that is zero.
pub fn run(rig: &Rig, entry: Entry, backlog: &Backlog, steady: Duration) -> Result<Trial> {
    let (input, expected) = (&backlog.topic, backlog.expected(entry.job));
    let sink = Sink::new(input.partitions)?;
    let group = kafka().offsets(&sink.topic.name, &input.name);
    let mut service = entry.start(rig, input, &sink.topic)?;
    let samples = watch(&mut service, &sink, expected.records)?;
    let (whole_seconds, peak_mib) = (service.cpu_seconds()?, service.peak_mib()?);
    // Markers were counted as output, so a last transaction may be still to come.
    let waiting = Instant::now();
    while entry.mode == Mode::ExactlyOnce && group.lag() > 0 {
        service.ensure_going(waiting)?;
        sleep(Duration::from_millis(20));
    }

    let latency = if steady.is_zero() {
        service.stop()?;
        None
    } else {
        let (input, sink) = (Topic::new("steady", input.partitions), Sink::new(input.partitions)?);
        let mut service = entry.restart(rig, service, &input, &sink.topic)?;
        let latency = latency::measure(&mut service, entry.job, &input, &sink, steady)?;
        service.stop()?;
        Some(latency)
    };
    sink.check(expected)?;
    ensure!(group.lag() == 0, "the offsets were not committed");

    let millions = backlog.records as f64 / 1e6;
    let between = |shares| pace(&samples, shares, millions);
    let warm = between(WARM);
    Ok(Trial {
        rate: 1e6 / warm.seconds,
        warm_cpu: warm.cpu_seconds,
        whole_cpu: whole_seconds / millions,
        fifths: [0.2, 0.4, 0.6, 0.8, 1.0].map(|to| between([to - 0.2, to]).cpu_seconds),
        peak_mib,
        first_seconds: samples[1].seconds,
        latency,
    })
}

/// From the start, until the output has as many offsets as records are expected.
fn watch(service: &mut Service, sink: &Sink, expected: u64) -> Result<Vec<Sample>> {
    let (mut samples, mut written, mut grew) = (vec![Sample::default()], 0, Instant::now());
    while written < expected.max(1) {
        service.ensure_going(grew)?;
        // Each question takes a little from the broker, and more with more partitions.
        let rest = if written == 0 { 10 } else { 25 + sink.topic.partitions as u64 / 2 };
        sleep(Duration::from_millis(rest));
        let offsets = sink.offsets()?;
        if offsets > written {
            (written, grew) = (offsets, Instant::now());
            samples.push(Sample {
                share: written as f64 / expected as f64,
                seconds: service.began.elapsed().as_secs_f64(),
                cpu_seconds: service.cpu_seconds()? - service.compiling_seconds()?,
            });
        }
    }
    Ok(samples)
}

/// What a million input records took, between the nearest samples that enclose two shares.
fn pace(samples: &[Sample], [from, to]: [f64; 2], millions: f64) -> Sample {
    let from = samples[samples.partition_point(|sample| sample.share <= from) - 1];
    let to = samples[samples.partition_point(|sample| sample.share < to)];
    let share = to.share - from.share;
    Sample {
        share,
        seconds: (to.seconds - from.seconds) / (share * millions),
        cpu_seconds: (to.cpu_seconds - from.cpu_seconds) / (share * millions),
    }
}
