//! One turn of one contender on one query.
//!
//! A job reads its own repartitioned records at another pace than its input, so no part of the run
//! stands for the whole. All of it is measured, and Kafka Streams gets a run before that to warm up.

use std::collections::VecDeque;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use headrace_tests::kafka::kafka;

use super::Query;
use super::events::{Events, Stream};
use super::expected::Expected;
use super::serial::SerialShares;
use crate::kafka::contender::{Contender, sinks, streams_command};
use crate::kafka::job::{Mode, name};
use crate::kafka::topics::{Sink, Topic};
use crate::rig::{Rig, repository};
use crate::service::{Service, Stop};

/// How often Kafka Streams commits at least once, and so empties its caches.
const COMMIT_INTERVAL: Duration = Duration::from_secs(2);
/// A job has finished when it has used less than [`IDLE`] of a core for this long.
const QUIET: Duration = Duration::from_secs(3);
const IDLE: f64 = 0.06;

pub struct Trial {
    /// Input records a second.
    pub rate: f64,
    /// CPU seconds for a million input records, without a JVM's compiling.
    pub cpu: f64,
    pub peak_mib: f64,
    /// Only Headrace has these.
    pub serial: Option<SerialShares>,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    cpu_seconds: f64,
}

pub fn run(
    rig: &Rig,
    (contender, query, mode): (Contender, Query, Mode),
    events: &Events,
    expected: &Expected,
) -> Result<Trial> {
    let streams = query.streams().iter().filter(|&&stream| stream != Stream::Side);
    let records: u64 = streams.clone().map(|&stream| events.input(stream).records).sum();
    let partitions = events.input(query.streams()[0]).topic.partitions;
    let sink = Sink::new(partitions)?;
    // Waits until so many input records are committed. `group` gives the group that reads a stream.
    let read = |service: &mut Service, group: &dyn Fn(Stream) -> String, wanted: u64| {
        let offsets = |&it: &Stream| kafka().offsets(&group(it), &events.input(it).topic.name);
        let (groups, began): (Vec<_>, _) = (streams.clone().map(offsets).collect(), Instant::now());
        let (mut done, mut moved) = (0, began);
        while done < wanted {
            service.ensure_going(moved)?;
            sleep(Duration::from_millis(100));
            let now = groups.iter().map(|group| group.done() as u64).sum();
            if now > done {
                (done, moved) = (now, Instant::now());
            }
        }
        anyhow::Ok(())
    };

    let (mut service, start);
    if contender == Contender::Streams {
        let topics = query.streams().iter().map(|&it| events.input(it).topic.name.as_str());
        let (from, warm_up) = (Vec::from_iter(topics).join(","), Topic::new("warm", partitions));
        let mut command = streams_command(rig, &name(query), mode)?;
        if mode == Mode::AtLeastOnce {
            command.arg(format!("commit.interval.ms={}", COMMIT_INTERVAL.as_millis()));
        }
        service = Service::start(&mut command, Stop::CloseInput)?;
        service.tell(&format!("{from} {}", warm_up.name))?;
        read(&mut service, &|_| warm_up.name.clone(), records / 2)?;
        service.tell("")?;
        await_quiet(&mut service)?;
        start = sample(&service)?;
        service.tell(&format!("{from} {}", sink.topic.name))?;
        read(&mut service, &|_| sink.topic.name.clone(), records)?;
    } else {
        let group = |stream: Stream| format!("{}-{}", sink.topic.name, stream.name());
        rig.prepare(&flow(query, mode, events, &group, &sink.topic.name)?)?;
        service = Service::start(&mut rig.run_command(), Stop::Signal)?;
        start = Sample { at: service.began, cpu_seconds: 0.0 };
        read(&mut service, &group, records)?;
    }
    // The shares are those of a busy host, so they are taken before the wait for it to fall quiet.
    let is_headrace = contender == Contender::Headrace;
    let serial = is_headrace.then(|| SerialShares::of(rig, &service)).transpose()?;
    let (end, peak_mib) = (await_quiet(&mut service)?, service.peak_mib()?);
    service.stop()?;
    expected.check(&sink)?;
    Ok(Trial {
        rate: records as f64 / (end.at - start.at).as_secs_f64(),
        cpu: (end.cpu_seconds - start.cpu_seconds) * 1e6 / records as f64,
        peak_mib,
        serial,
    })
}

fn sample(service: &Service) -> Result<Sample> {
    let cpu_seconds = service.cpu_seconds()? - service.compiling_seconds()?;
    Ok(Sample { at: Instant::now(), cpu_seconds })
}

/// Returns the moment at which the service fell quiet.
fn await_quiet(service: &mut Service) -> Result<Sample> {
    let (mut samples, began) = (VecDeque::from([sample(service)?]), Instant::now());
    loop {
        service.ensure_going(began)?;
        sleep(Duration::from_millis(100));
        let now = sample(service)?;
        samples.push_back(now);
        if let Some(first) = samples.pop_front_if(|first| now.at - first.at >= QUIET)
            && now.cpu_seconds - first.cpu_seconds < IDLE * QUIET.as_secs_f64()
        {
            return Ok(first);
        }
    }
}

fn flow(
    query: Query,
    mode: Mode,
    events: &Events,
    group: &dyn Fn(Stream) -> String,
    output: &str,
) -> Result<String> {
    let mut flow = format!("delivery: {}\ndefaults: {{hold: all}}\nsources:\n", name(mode));
    for &stream in query.streams() {
        let (brokers, topic) = (&kafka().address, &events.input(stream).topic.name);
        let group =
            if stream == Stream::Side { "" } else { &format!(", group: {}", group(stream)) };
        let name = stream.name();
        flow +=
            &format!("  {name}: {{kafka: {{brokers: '{brokers}', topics: [{topic}]{group}}}}}\n");
    }
    if query == Query::Q0 {
        return Ok(flow + &sinks("bids", output));
    }
    if query.streams().contains(&Stream::Side) {
        flow += "tables: {rows: {from: side}}\n";
    }
    let file = repository().join(format!("bench/nexmark/{}.yaml", name(query)));
    flow += "processors:\n";
    flow.extend(fs::read_to_string(file)?.lines().map(|line| format!("  {line}\n")));
    Ok(flow + &sinks("result", output))
}
