//! The input: events from the generator in `examples/nexmark`, in files for DuckDB and in topics.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::producer::BaseRecord;
use serde::Deserialize;

use crate::kafka::loops::plain;
use crate::kafka::native::flush;
use crate::kafka::topics::{Topic, feeder};
use crate::measure::measure;
use crate::rig::{Rig, repository};

/// 92% of events are bids, so persons and auctions are taken from a longer run.
const EVENTS_FOR_BIDS: u64 = 3_000_000;
const EVENTS_FOR_OTHERS: u64 = 12_000_000;
/// In event time. It is Nexmark's own default.
const EVENTS_A_SECOND: &str = "10000";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    Persons,
    Auctions,
    Bids,
    /// The rows of a table.
    Side,
}

impl Stream {
    pub fn name(self) -> &'static str {
        ["persons", "auctions", "bids", "side"][self as usize]
    }
}

pub struct Input {
    pub topic: Topic,
    pub records: u64,
}

pub struct Events(BTreeMap<Stream, Input>);

#[derive(Deserialize)]
struct Event {
    date_time: i64,
}

impl Events {
    pub fn load<'a>(
        rig: &Rig,
        streams: impl Iterator<Item = &'a Stream>,
        partitions: i32,
    ) -> Result<Self> {
        eprintln!("writing Nexmark's events");
        let mut wanted: Vec<_> = streams.copied().collect();
        wanted.sort();
        wanted.dedup();
        // DuckDB's views need every file, so those that no query reads get a few events.
        let events =
            |stream, usual| if wanted.contains(&stream) { rig.scaled(usual) } else { 1000 };
        generate(rig, events(Stream::Bids, EVENTS_FOR_BIDS), &["bids"])?;
        generate(rig, events(Stream::Persons, EVENTS_FOR_OTHERS), &["persons", "auctions"])?;
        let inputs = wanted.iter().map(|&stream| Ok((stream, fill(rig, stream, partitions)?)));
        Ok(Self(inputs.collect::<Result<_>>()?))
    }

    pub fn input(&self, stream: Stream) -> &Input {
        &self.0[&stream]
    }
}

fn generate(rig: &Rig, events: u64, kinds: &[&str]) -> Result<()> {
    let mut cargo = Command::new("cargo");
    cargo.args(["run", "--quiet", "--locked", "--release", "--manifest-path"]);
    cargo.arg(repository().join("examples/nexmark/generate/Cargo.toml"));
    cargo.args(["--", &events.to_string(), EVENTS_A_SECOND]).args(kinds);
    std::fs::create_dir_all(rig.path("events"))?;
    measure(cargo.current_dir(rig.path("events"))).map(drop)
}

/// Events have no keys, and go to the partitions in turn. Each has its time as its timestamp.
fn fill(rig: &Rig, stream: Stream, partitions: i32) -> Result<Input> {
    let (topic, mut records) = (Topic::new(stream.name(), partitions), 0);
    let producer = feeder(Duration::from_millis(100))?;
    let is_table = stream == Stream::Side;
    let file = format!("events/data/{}.{}", stream.name(), if is_table { "csv" } else { "jsonl" });
    for line in BufReader::new(File::open(rig.path(&file))?).lines().skip(usize::from(is_table)) {
        let (line, record) = (line?, BaseRecord::<[u8], [u8]>::to(&topic.name));
        if is_table {
            let (key, value) = line.split_once(',').context("a row has no value")?;
            let value = format!(r#"{{"value":"{value}"}}"#);
            plain::send(&producer, record.key(key.as_bytes()).payload(value.as_bytes()))?;
        } else {
            let Event { date_time } = serde_json::from_str(&line)?;
            let record = record.partition((records % partitions as u64) as i32);
            plain::send(&producer, record.timestamp(date_time).payload(line.as_bytes()))?;
        }
        records += 1;
    }
    flush(&producer)?;
    Ok(Input { topic, records })
}
