//! Kafka to Kafka, on a real broker.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use headrace_tests::kafka::kafka;
use rdkafka::producer::{BaseRecord, Producer};

use crate::loops::{self, PRODUCER};
use crate::measure::{Spread, Usage, heading, measure};
use crate::rig::{RECORD, REWRITE, Rig, record};

#[derive(Clone, Copy)]
enum Contender {
    Loop,
    Headrace { delivery: &'static str },
}

pub fn run(rig: &Rig) -> Result<()> {
    let records = rig.scaled(5_000_000);

    let contenders = [
        ("plain rdkafka loop", Contender::Loop),
        ("the same again, as a control", Contender::Loop),
        ("Headrace, one stage", Contender::Headrace { delivery: "at-least-once" }),
        ("Headrace, one stage, exactly once", Contender::Headrace { delivery: "exactly-once" }),
    ];
    let input = fill(records, 4)?;
    let runs =
        rig.take_turns(&contenders, |(_, contender)| copy(rig, *contender, &input, 4, records))?;

    let columns = ["", "us of CPU a record", "thousand records a second", "peak MiB"];
    heading(&format!("Copying {records} records from Kafka to Kafka"), &columns);
    for ((name, _), runs) in contenders.iter().zip(runs) {
        let spread = |figure: fn(&Usage, f64) -> f64| {
            runs.iter().map(|run| figure(run, records as f64)).collect()
        };
        let cpu: Spread = spread(|run, records| run.cpu_seconds * 1e6 / records);
        let rate: Spread = spread(|run, records| records / run.seconds / 1e3);
        println!("| {name} | {cpu:.2} | {rate} | {} |", spread(|run, _| run.peak_mib));
    }
    Ok(())
}

fn fill(records: u64, partitions: i32) -> Result<String> {
    let topic = kafka().topic("input", partitions);
    let producer = loops::producer(&kafka().address)?;
    for number in 0..records {
        let (key, value) = (number.to_string(), record(number, RECORD));
        loops::send(
            &producer,
            BaseRecord::to(&topic).key(key.as_bytes()).payload(value.as_bytes()),
        )?;
    }
    producer.flush(Duration::from_secs(60))?;
    Ok(topic)
}

fn copy(
    rig: &Rig,
    contender: Contender,
    input: &str,
    partitions: i32,
    records: u64,
) -> Result<Usage> {
    let (brokers, output) = (kafka().address.as_str(), kafka().topic("output", partitions));
    let usage = match contender {
        Contender::Loop => {
            let mut command = Command::new(std::env::current_exe()?);
            measure(command.args(["loop", brokers, input, &output, &records.to_string()]))?
        }
        Contender::Headrace { delivery } => {
            let config = PRODUCER.map(|(name, value)| format!("{name}: '{value}'")).join(", ");
            let flow = format!(
                "
delivery: {delivery}
defaults: {{hold: all}}
sources:
  in: {{kafka: {{brokers: '{brokers}', topics: [{input}], group: {output}, until: end}}}}
processors:
  stage: {{from: in, plugin: '{REWRITE}'}}
sinks:
  out: {{from: stage, kafka: {{brokers: '{brokers}', topic: {output}, config: {{{config}}}}}}}
"
            );
            rig.run(&flow, 0)?
        }
    };
    let offsets = kafka().offsets(&output, &output);
    let written = offsets.written() as u64;
    // The markers that end transactions take offsets too.
    let is_exact = !matches!(contender, Contender::Headrace { delivery: "exactly-once" });
    ensure!(
        written == records || (written > records && !is_exact),
        "{written} records came out, not {records}"
    );
    ensure!(kafka().offsets(&output, input).lag() == 0, "the offsets were not committed");
    Ok(usage)
}
