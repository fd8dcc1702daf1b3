//! How long a record takes at a steady rate: from when it is due to be sent to the input, until a
//! reader of committed records has its output.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::job::{Digest, Input, Job};
use super::native::flush;
use super::topics::{Sink, Topic, add, compare, feeder, since_1970};
use crate::service::Service;

const RECORDS_A_MILLISECOND: u64 = 20;
/// The input comes in steps of so many milliseconds.
const STEP: u64 = 2;
/// Records that are sent first, to learn when the contender is ready.
const SCOUTS: u64 = 200;
/// How long the input runs before latencies count.
const SETTLE: Duration = Duration::from_millis(1500);

/// In milliseconds.
#[derive(Clone, Copy)]
pub struct Latency {
    pub p50: f64,
    pub p99: f64,
}

pub fn measure(
    service: &mut Service,
    job: Job,
    input: &Topic,
    sink: &Sink,
    steady: Duration,
) -> Result<Latency> {
    let producer = feeder(Duration::ZERO)?;
    let (mut reader, mut found) = (sink.reader()?, Digest::default());
    // Gives the latency of each record that was due at `from` or later.
    let mut read_until = |expected: Digest, from: i64| -> Result<Vec<f64>> {
        let (mut latencies, began) = (Vec::new(), Instant::now());
        while found.records < expected.records {
            service.ensure_going(began + steady)?;
            let batch = reader.read(Duration::from_millis(100))?;
            let now = since_1970().as_secs_f64() * 1e3;
            for message in batch {
                add(message, &mut found);
                let due = message.timestamp();
                latencies.extend((due >= from).then_some(now - due as f64));
            }
        }
        compare(found, expected).map(|()| latencies)
    };

    let mut expected = Digest::default();
    let now = since_1970().as_millis() as i64;
    for scout in (0..SCOUTS).map(|number| Input::new(number, now)) {
        scout.send(&producer, &input.name)?;
        scout.expect(job, &mut expected);
    }
    read_until(expected, now)?;

    // All is made beforehand, so that sending takes little from the contender.
    let first = since_1970().as_millis() as u64 + 100 + steady.as_millis() as u64 / 10;
    let (per_step, length) = (STEP * RECORDS_A_MILLISECOND, (SETTLE + steady).as_millis() as u64);
    let due = |step: u64| first + step * STEP;
    let inputs: Vec<_> = (0..length * RECORDS_A_MILLISECOND)
        .map(|nth| Input::new(SCOUTS + nth, due(nth / per_step) as i64))
        .collect();
    inputs.iter().for_each(|input| input.expect(job, &mut expected));

    let mut latencies = thread::scope(|scope| {
        let feeding = scope.spawn(|| {
            for (step, records) in (0..).zip(inputs.chunks(per_step as usize)) {
                sleep(Duration::from_millis(due(step)).saturating_sub(since_1970()));
                records.iter().try_for_each(|record| record.send(&producer, &input.name))?;
            }
            flush(&producer)
        });
        let latencies = read_until(expected, first as i64 + SETTLE.as_millis() as i64);
        feeding.join().expect("feeding does not panic").and(latencies)
    })?;
    latencies.sort_by(f64::total_cmp);
    let percentile = |percent: usize| latencies[latencies.len() * percent / 100];
    Ok(Latency { p50: percentile(50), p99: percentile(99) })
}
